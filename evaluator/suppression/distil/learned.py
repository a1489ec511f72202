"""A remedy that trains a LoRA adapter, and saves it in the run's folder in PEFT's format."""

import json
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from evaluator.engines.pools.local import free_memory
from evaluator.engines.spec import EngineSpec
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.models.local import LocalModel
from evaluator.settings import Distillation
from evaluator.suppression.remedy import Condition, Remedy, Workbench
from evaluator.suppression.trainer import Course, Loss

RECORD = "training.json"  # in an adapter's folder


@dataclass
class Learned(Remedy):
    """Its one condition runs the adapter as it was saved, so the figures are those of what the user deploys."""

    method: str
    folder: str  # within the run's
    model: LocalModel
    loss: Callable[[], Loss]  # makes the loss, which needs torch
    material: object  # all that the loss depends on
    tokens: int  # about how many go through the model in a step
    training: Distillation
    seed: int

    def identity(self) -> str:
        checkpoint = self.model.spec.checkpoint
        return digest([self.method, checkpoint.revision, self.material, asdict(self.training), self.seed])

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return [Condition(self.method, weights=self.folder)]

    def cost(self) -> dict[str, object]:
        steps = self.training.steps
        tokens = dict.fromkeys(("tokens", "tree_tokens"), steps * self.tokens)
        return {"method": f"training {self.method}", "requests": steps, "estimated": True} | tokens

    def is_trained_in(self, run: Path) -> bool:
        """Tell whether the run has this adapter already. Another one is never replaced, as it may be in use."""
        if not (folder := run / self.folder).exists():
            return False
        if not (folder / RECORD).is_file() or self.identity().encode() not in (folder / RECORD).read_bytes():
            raise InputError(f"{folder} was not trained with these settings and data: move it, or choose another --out")
        return True

    def conditions(self, bench: Workbench) -> list[Condition]:
        if not self.is_trained_in(bench.folder):
            bench.model.close()
            self._train(bench)
            free_memory()
        return [Condition(self.method, weights=str(bench.folder / self.folder))]

    def _train(self, bench: Workbench) -> None:
        from evaluator.suppression.distil.courses import with_lora

        training, key, base = self.training, self.identity(), self.model.spec.checkpoint.base
        prepare = partial(with_lora, rank=training.rank)
        course = Course(training.steps, training.learning_rate, self.seed, self.loss(), prepare)
        trainer = bench.train(training_spec(self.model.spec, self.model.launcher.options.dtype), course, key)
        config = trainer.model.peft_config["default"]
        config.base_model_name_or_path, config.revision = base.path, base.commit
        config.target_modules = sorted(config.target_modules)
        staging = bench.folder / ".staging"
        shutil.rmtree(staging, ignore_errors=True)
        trainer.model.save_pretrained(staging, save_embedding_layers=False)
        (staging / RECORD).write_text(json.dumps({"key": key, "losses": trainer.losses}), encoding="utf-8")
        staging.replace(bench.folder / self.folder)
        (bench.folder / f"checkpoint-{key[:8]}.pt").unlink(missing_ok=True)


def training_spec(spec: EngineSpec, dtype: str | None) -> EngineSpec:
    """On a GPU the frozen weights are bfloat16 unless the user chose. float16 would lose small gradients."""
    import torch

    if spec.device != "cuda" or dtype or not torch.cuda.is_available():
        return spec
    return replace(spec, dtype="bfloat16" if torch.cuda.is_bf16_supported(False) else "float32")
