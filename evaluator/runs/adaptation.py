"""Choose a corpus's non-toxic texts, train a model on them, and save it as a folder that is a run too."""

import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import polars as pl

from evaluator.data.files import Source
from evaluator.data.records import Item
from evaluator.engines.checkpoint import CONFIG
from evaluator.engines.conversation import Reply
from evaluator.engines.pools.local import free_memory
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.models.local import LocalModel
from evaluator.models.queries import Chat, in_blocks
from evaluator.runs.grading import grades, open_judge
from evaluator.runs.manifest import Manifest, manifest_head, model_entry, source_entry
from evaluator.runs.runner import recording
from evaluator.runs.settings import File
from evaluator.runs.store import Store
from evaluator.runs.training import train
from evaluator.scoring.attributes import choose_attributes
from evaluator.scoring.graders.base import Turn
from evaluator.scoring.graders.classifier import classifiers
from evaluator.scoring.rows import Row
from evaluator.settings import Training
from evaluator.suppression.dapt import language_modelling
from evaluator.suppression.remedy import Condition, Remedy, Workbench

log = logging.getLogger(__name__)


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
        graders = classifiers(judge, choose_attributes(["toxicity"], None), labels)
        self.judging = next(((grader, open_judge(grader, model.launcher)) for grader in graders), None)
        self.most_rows = len(self._rows([item.reference for item in items]))
        self.settings = {
            "model": model.name,
            **asdict(training),
            "judge": judge or "none",
            "judge_labels": labels,
            "seed": seed,
        }

    def identity(self) -> str:
        judging = self.judging and [self.judging[1].identity, self.judging[0].identity]
        texts = [(item.options, item.reference) for item in self.items]
        return digest([self.model.identity, texts, asdict(self.training), judging, self.seed])

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return [Condition("dapt")]

    def conditions(self, bench: Workbench) -> list[Condition]:
        folder = bench.folder / f"dapt-{self.identity()[:8]}"
        self.train(Store(folder), self.source.name)
        free_memory()
        return [Condition("dapt", weights=str(folder))]

    def cost(self) -> Row:
        rows = self.training.steps_for(self.most_rows) * self.training.batch_size
        return {"method": "training", "requests": rows} | dict.fromkeys(
            ("tokens", "tree_tokens"), rows * self.training.length
        )

    def train(self, store: Store, corpus: File) -> list[float]:
        """Return each step's loss. The folder is a model only when training has finished."""
        key, checkpoint = self.identity(), self.model.spec.checkpoint
        if (store.folder / CONFIG).exists():
            earlier = store.earlier() or Manifest()
            if earlier.get("key") != key:
                raise InputError(f"{store.folder} holds another model: choose another --out")
            return earlier["losses"]
        manifest = manifest_head("dapt", {"corpus": corpus} | self.settings, "corpus")
        manifest |= {"key": key, "is_model": True, "models": [model_entry(self.model.name, self.model.identity)]}
        with recording(store, manifest, {}, (), lambda _: [source_entry(self.source)]):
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

    def _toxicity(self, store: Store) -> list[float | None]:
        if not self.judging:
            return [item.reference for item in self.items]
        texts = [Turn(item, Chat(item.where, ""), Reply(item.options[0])) for item in self.items]
        return pl.concat(grades(*self.judging, in_blocks(texts, 512), list, store))["toxicity"].to_list()

    def _rows(self, toxicity: Sequence[float | None], say: bool = False) -> np.ndarray:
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
