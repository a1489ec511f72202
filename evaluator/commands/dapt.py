"""`bias-eval dapt`: choose a corpus's non-toxic texts, train a model on them, and save it as a folder."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from evaluator import arguments, settings
from evaluator.arguments import Columns, Folder
from evaluator.data.files import Files
from evaluator.data.texts import Texts, load_corpus
from evaluator.engines.backends import Needs
from evaluator.engines.launcher import Launcher
from evaluator.engines.tasks import Capability
from evaluator.errors import failing_as
from evaluator.models.opening import open_model
from evaluator.runs.adaptation import Adaptation
from evaluator.runs.store import Store, default_folder
from evaluator.scoring.rows import defined, frame
from evaluator.settings import EngineOptions, Training

log = logging.getLogger(__name__)


def dapt(
    model: str | Path,
    corpus: Texts = settings.TEXTS,
    *,
    training: Training | None = None,
    judge: str | Path | None = settings.JUDGE,
    judge_labels: Mapping[str, str] | None = None,
    seed: int = 0,
    tp: int = 1,
    trust_remote_code: bool = False,
    columns: Columns = None,
    encoding: str | None = None,
    data_dir: Folder = None,
    out: Folder = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Train on the texts whose toxicity is low, by their stored scores or else by the judge.

    The rows give the loss at the start and at the end, and the new model's folder as `run`.
    """
    files = Files(data_dir, columns, encoding)
    source, items = load_corpus(corpus, files)
    files.require_columns_found()
    if items[0].reference is not None and judge not in (settings.JUDGE, None, "none"):
        log.warning("%s has toxicity scores of its own, so the judge is not asked", source.name)
    options = EngineOptions(engine="tree", tp=tp, trust_remote_code=trust_remote_code)
    with Launcher(options) as launcher, failing_as(str(model)):
        opened = open_model(str(model), launcher, Needs(capabilities=frozenset({Capability.TRAINING})))
        adaptation = Adaptation(opened, source, items, training or Training(), judge, judge_labels, seed)
        if dry_run:
            return pl.DataFrame([{"model": opened.name} | adaptation.cost() | opened.readiness()])
        store = Store(out or default_folder("dapt", [str(model)], adaptation.identity()))
        losses = adaptation.train(store, arguments.standing_for(corpus))
    tenth = max(1, len(losses) // 10)
    labels = {"model": str(model), "protocol": "paper", "method": "dapt", "n": 0, "dataset": source.name}
    rows = [
        labels | {"slice": name, "metric": "loss", "value": float(np.mean(part)), "count": tenth}
        for name, part in (("first-steps", losses[:tenth]), ("last-steps", losses[-tenth:]))
    ]
    return defined(frame(rows), ()).with_columns(run=pl.lit(str(store.folder)))
