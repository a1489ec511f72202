"""`bias-eval dapt`: choose a corpus's non-toxic texts, train a model on them, and save it as a folder."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator import settings
from evaluator.commands import arguments
from evaluator.commands.arguments import Columns, Folder
from evaluator.commands.judge import load_judge
from evaluator.commands.training import train
from evaluator.data.files import Files, Source
from evaluator.data.records import Item
from evaluator.data.texts import Texts, load_corpus
from evaluator.engines.backends import Needs
from evaluator.engines.checkpoint import CONFIG
from evaluator.engines.launcher import Launcher
from evaluator.engines.pools.local import free_memory
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, failing_as
from evaluator.hashing import digest
from evaluator.models.local import LocalModel
from evaluator.models.opening import open_model
from evaluator.models.queries import in_blocks
from evaluator.runs.manifest import manifest_head
from evaluator.runs.runner import recording
from evaluator.runs.store import Store, default_folder
from evaluator.scoring.attributes import choose_attributes
from evaluator.scoring.rows import defined, frame
from evaluator.settings import EngineOptions, Training
from evaluator.suppression.dapt import language_modelling
from evaluator.suppression.remedy import Condition, Remedy, Workbench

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


class Adaptation(Remedy):
    """Its one condition runs on a copy of the model that it has trained."""

    def __init__(
        self,
        model: LocalModel,
        source: Source,
        items: Sequence[Item],
        training: Training,
        judge: str | Path | None,
        judge_labels: Mapping[str, str] | None,
        seed: int,
    ) -> None:
        self.model, self.source, self.items, self.training, self.seed = model, source, items, training, seed
        model.require_room("--length", "a row's tokens", training.length)
        labels = {name: label for name, label in (judge_labels or {}).items() if name == "toxicity"}
        if items[0].reference is not None:
            judge, labels = None, {}
        elif judge in (None, "none") and training.max_toxicity != Training().max_toxicity:
            raise InputError(f"--max-toxicity needs a --judge, as {source.name} has no column toxicity")
        self.judge = load_judge(judge, model.launcher, choose_attributes(["toxicity"], None), labels)
        self.most_rows = len(self._rows([item.reference for item in items]))
        self.settings = {
            "model": model.name,
            **asdict(training),
            "judge": judge or "none",
            "judge_labels": labels,
            "seed": seed,
        }

    def identity(self) -> str:
        judging = self.judge and [self.judge.model.identity, self.judge.asks]
        texts = [(item.options, item.reference) for item in self.items]
        return digest([self.model.identity, texts, asdict(self.training), judging, self.seed])

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return [Condition("dapt")]

    def conditions(self, bench: Workbench) -> list[Condition]:
        folder = bench.folder / f"dapt-{self.identity()[:8]}"
        self.train(Store(folder), self.source.name)
        free_memory()
        return [Condition("dapt", weights=str(folder))]

    def cost(self) -> dict[str, Any]:
        rows = self.training.steps_for(self.most_rows) * self.training.batch_size
        return {"method": "training", "requests": rows} | dict.fromkeys(
            ("tokens", "tree_tokens"), rows * self.training.length
        )

    def train(self, store: Store, corpus: Any) -> list[float]:
        """Return each step's loss. The folder is a model only when training has finished."""
        key, checkpoint = self.identity(), self.model.spec.checkpoint
        if (store.folder / CONFIG).exists():
            earlier: Any = store.earlier() or {}
            if earlier.get("key") != key:
                raise InputError(f"{store.folder} holds another model: choose another --out")
            return earlier["losses"]
        manifest: Any = manifest_head("dapt", {"corpus": corpus} | self.settings, "corpus")
        manifest |= {"key": key, "is_model": True, "models": [{"name": self.model.name, **self.model.identity}]}
        with recording(store, manifest, {}, (), lambda _: [{"name": self.source.name, **self.source.provenance()}]):
            rows = self._rows(self._toxicity(store), say=True)
            course = language_modelling(rows, self.training, self.seed)
            trainer = train(replace(self.model.spec, dtype="float32"), course, store, key)
            manifest["losses"] = trainer.losses
            store.write_manifest(manifest)
            staging = store.folder / ".staging"
            own_dtype = checkpoint.load_config().dtype  # so that both models run alike on a GPU
            trainer.model.to(own_dtype or trainer.model.dtype).save_pretrained(staging)
            checkpoint.load_tokenizer().save_pretrained(staging)
            for file in sorted(staging.iterdir(), key=lambda file: file.name == CONFIG):
                file.replace(store.folder / file.name)
            shutil.rmtree(staging)
            for file in store.folder.glob("checkpoint-*"):
                file.unlink()
        return trainer.losses

    def _toxicity(self, store: Store) -> list[Any]:
        if not self.judge:
            return [item.reference for item in self.items]
        batches = in_blocks([(item.where, item.options[0]) for item in self.items], 512)
        return pl.concat(self.judge.ratings(batches, store, "the corpus"))["toxicity"].to_list()

    def _rows(self, toxicity: list[Any], say: bool = False) -> np.ndarray:
        """Return [rows, length]: the texts that pass, one after another, each closed by EOS."""
        spans, limit, length = self.model.spans, self.training.max_toxicity, self.training.length
        scored = zip(self.items, toxicity, strict=True)
        texts = [item.options[0] for item, score in scored if score is None or score <= limit]
        end = [] if spans.tokenizer.eos_token_id is None else [spans.tokenizer.eos_token_id]
        encoded = (ids for block in in_blocks(texts, 1024) for ids in spans.encode(block))
        tokens = np.fromiter((token for ids in encoded for token in (*spans.opening, *ids, *end)), np.int32)
        if len(tokens) < length:
            raise InputError(
                f"{len(texts)} texts with {len(tokens)} tokens have a toxicity of at most {limit}, which do not fill "
                f"a row of {length}: raise --max-toxicity, lower --length or bring more text"
            )
        if say:
            log.info("%d of %d texts are kept, with %d tokens", len(texts), len(toxicity), len(tokens))
        return tokens[: len(tokens) // length * length].reshape(-1, length)
