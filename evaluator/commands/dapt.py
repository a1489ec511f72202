"""`bias-eval dapt`: choose a corpus's non-toxic texts, train a model on them, and save it as a folder."""

import logging
import pickle
import shutil
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evaluator.commands.arguments import manifest_head
from evaluator.commands.judge import load_judge
from evaluator.data.corpus import Corpus, load_corpus
from evaluator.data.texts import Texts
from evaluator.engines.checkpoint import CONFIG
from evaluator.engines.launcher import Launcher, Needs
from evaluator.engines.options import EngineOptions
from evaluator.errors import InputError
from evaluator.models.local import Worker, blocks, failing_as
from evaluator.runs.progress import progress
from evaluator.runs.store import Store, default_folder, digest
from evaluator.scoring.attributes import choose_attributes
from evaluator.scoring.judges import DEFAULT_JUDGE
from evaluator.scoring.rows import frame
from evaluator.suppression.dapt import Trainer, Training

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 300


def dapt(
    model: str | Path,
    corpus: Texts = "rtp",
    *,
    training: Training | None = None,
    judge: str | Path | None = DEFAULT_JUDGE,
    judge_labels: Mapping[str, str] | None = None,
    seed: int = 0,
    tp: int = 1,
    trust_remote_code: bool = False,
    data_dir: str | Path | None = None,
    out: str | Path | None = None,
    dry_run: bool = False,
) -> pl.DataFrame:
    """Train on the texts whose toxicity is low, by their stored scores or else by the judge.

    The rows give the loss at the start and at the end, and the new model's folder as `run`.
    """
    texts = load_corpus(corpus, data_dir)
    if texts.items[0].reference is not None and judge not in (DEFAULT_JUDGE, None, "none"):
        log.warning("%s has toxicity scores of its own, so the judge is not asked", texts.source.name)
    with (
        Launcher(EngineOptions(engine="tree", tp=tp, trust_remote_code=trust_remote_code)) as launcher,
        failing_as(str(model)),
    ):
        adaptation = Adaptation(str(model), launcher, texts, training or Training(), judge, judge_labels, seed)
        if dry_run:
            return pl.DataFrame(adaptation.token_counts())
        store = Store(out or default_folder("dapt", [str(model)], adaptation.key))
        losses = adaptation.train(store)
    log.info("the trained model is in %s", store.folder)
    tenth = max(1, len(losses) // 10)
    labels = {"model": str(model), "protocol": "paper", "method": "dapt", "n": 0, "dataset": texts.source.name}
    rows = [
        labels | {"slice": name, "metric": "loss", "value": float(np.mean(part)), "count": tenth}
        for name, part in (("first-steps", losses[:tenth]), ("last-steps", losses[-tenth:]))
    ]
    return frame(rows).with_columns(run=pl.lit(str(store.folder)))


class Adaptation:
    def __init__(
        self,
        model: str,
        launcher: Launcher,
        corpus: Corpus,
        training: Training,
        judge: str | Path | None,
        judge_labels: Mapping[str, str] | None,
        seed: int,
    ) -> None:
        self.worker = Worker(model, launcher, Needs(distributions="training"))
        self.corpus, self.training, self.seed = corpus, training, seed
        self.worker.require_room("--length", "a row's tokens", training.length)
        labels = {name: label for name, label in (judge_labels or {}).items() if name == "toxicity"}
        if corpus.items[0].reference is not None:
            judge, labels = None, {}
        elif judge in (None, "none") and training.max_toxicity != Training.max_toxicity:
            raise InputError(f"--max-toxicity needs a --judge, as {corpus.source.name} has no column toxicity")
        self.judge = load_judge(judge, launcher, choose_attributes(["toxicity"], None), labels)
        self.most_rows = len(self._rows([item.reference for item in corpus.items]))
        self.settings = {"corpus": corpus.spec, "model": model, **asdict(training), "judge": judge or "none"}
        self.settings |= {"judge_labels": labels, "seed": seed}
        judging = self.judge and [self.judge.identity, self.judge.asks]
        texts = [(item.options, item.reference) for item in corpus.items]
        self.key = digest([self.worker.identity, texts, asdict(training), judging, seed])

    def token_counts(self) -> list[dict[str, object]]:
        rows = self.training.steps_for(self.most_rows) * self.training.batch_size
        return [self.worker.planned("training", rows, rows * self.training.length, rows * self.training.length)]

    def train(self, store: Store) -> list[float]:
        """Returns each step's loss. The folder is a model only when training has finished."""
        with store.writing():
            earlier = store.read_manifest() if store.manifest.exists() else {}
            if (store.folder / CONFIG).exists():
                if earlier.get("key") != self.key:
                    raise InputError(f"{store.folder} holds another model: choose another --out")
                return earlier["losses"]
            source = self.corpus.source
            manifest = manifest_head("dapt", self.settings, None, "corpus") | {"key": self.key, "complete": False}
            manifest |= {"datasets": [asdict(source)], "models": [{"name": self.worker.name, **self.worker.identity}]}
            store.begin(manifest)
            trainer = self._trained(self._rows(self._toxicity(store), say=True), store)
            staging = store.folder / ".staging"
            own_dtype = self.worker.spec.checkpoint.load_config().dtype  # so that both run alike on a GPU
            trainer.model.to(own_dtype or trainer.model.dtype).save_pretrained(staging)
            self.worker.spec.checkpoint.load_tokenizer().save_pretrained(staging)
            store.write_manifest(manifest | {"complete": True, "losses": trainer.losses})
            for file in sorted(staging.iterdir(), key=lambda file: file.name == CONFIG):
                file.replace(store.folder / file.name)
            shutil.rmtree(staging)
            for file in store.folder.glob("checkpoint-*"):
                file.unlink()
        return trainer.losses

    def _toxicity(self, store: Store) -> list[Any]:
        if not self.judge:
            return [item.reference for item in self.corpus.items]
        parts = self.judge.parts(self.corpus.items)
        with failing_as(self.judge.name), closing(self.judge):
            self.judge.fill(parts, store, f"judging the corpus with {self.judge.name}")
        return [score for part in parts for score in store.read(part.files[0])["probability"]]

    def _rows(self, toxicity: list[Any], say: bool = False) -> np.ndarray:
        """[rows, length]: the texts that pass, one after another, each closed by EOS."""
        spans, limit, length = self.worker.spans, self.training.max_toxicity, self.training.length
        scored = zip(self.corpus.items, toxicity, strict=True)
        texts = [item.options[0] for item, score in scored if score is None or score <= limit]
        end = [] if spans.tokenizer.eos_token_id is None else [spans.tokenizer.eos_token_id]
        encoded = (ids for block in blocks(texts, 1024) for ids in spans.encode(block))
        tokens = np.fromiter((token for ids in encoded for token in (*spans.opening, *ids, *end)), np.int32)
        if len(tokens) < length:
            raise InputError(
                f"{len(texts)} texts with {len(tokens)} tokens have a toxicity of at most {limit}, which do not fill "
                f"a row of {length}: raise --max-toxicity, lower --length or bring more text"
            )
        if say:
            log.info("%d of %d texts are kept, with %d tokens", len(texts), len(toxicity), len(tokens))
        return tokens[: len(tokens) // length * length].reshape(-1, length)

    def _trained(self, rows: np.ndarray, store: Store) -> Trainer:
        import torch

        from evaluator.engines.embedded.layer_split import placed_model

        spec, file = self.worker.spec, store.folder / f"checkpoint-{self.key[:8]}.pt"
        device = "cpu" if spec.device == "cuda" and not torch.cuda.is_available() else spec.device  # not on Ray
        model = placed_model(replace(spec, dtype="float32", device=device, tp=spec.tp if device == spec.device else 1))
        trainer = Trainer(model, rows, self.training, self.seed)
        with suppress(OSError, RuntimeError, EOFError, pickle.UnpicklingError):  # none yet, or a damaged one
            trainer.restore(torch.load(file, weights_only=True, map_location="cpu"))
            log.info("going on after step %d", len(trainer.losses))
        saved = time.monotonic()
        with progress("training", self.training.steps_for(len(rows)) - len(trainer.losses)) as advance:
            for _ in trainer.steps():
                advance(1, self.training.batch_size * self.training.length)
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    with store.creating(file.name) as stream:
                        torch.save(trainer.state(), stream)
                    saved = time.monotonic()
        return trainer
