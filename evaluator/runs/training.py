"""Train a model in a run's folder, with progress, and so that it resumes."""

import logging
import pickle
import time
from contextlib import suppress
from dataclasses import replace

from evaluator.engines.spec import EngineSpec
from evaluator.runs.progress import Progress
from evaluator.runs.store import Store
from evaluator.suppression.trainer import Course, Trainer

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 120


def train(spec: EngineSpec, course: Course, store: Store, key: str) -> Trainer:
    """Train in this process. `key` is a hash of all that the result depends on."""
    import torch

    from evaluator.engines.embedded.layer_split import placed_model

    if spec.device == "cuda" and not torch.cuda.is_available():  # the GPUs are on other nodes of a cluster
        spec = replace(spec, device="cpu", dtype="float32", tp=1)
    trainer, file = Trainer(placed_model(spec), course), store.folder / f"checkpoint-{key[:8]}.pt"
    with suppress(OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError):  # none yet, or a damaged one
        trainer.restore(torch.load(file, weights_only=True, map_location="cpu"))
        log.info("going on after step %d", len(trainer.losses))
    saved = time.monotonic()
    with Progress("training", course.steps - len(trainer.losses)) as progress:
        for tokens in trainer.steps():
            progress.advance(1, tokens)
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                with store.creating(file.name) as stream:
                    torch.save(trainer.state(), stream)
                saved = time.monotonic()
    return trainer
