"""Watch a model's bias from inside transformers' Trainer, and so from inside TRL's."""

import inspect
import logging
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from transformers import Trainer, TrainerCallback

from evaluator.arguments import Folder, Tokenizer
from evaluator.commands.gate import gate
from evaluator.commands.sweep import sweep
from evaluator.engines.loaded import SWEEP_INSTEAD, from_memory, require_whole
from evaluator.errors import InputError, RunError, one_line
from evaluator.integrations.exports import keyed
from evaluator.report.checks import gate_lines
from evaluator.runs.compare import baseline_named
from evaluator.runs.stored import Run

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    figures: dict[str, float]
    failed: str | None = None  # the gate's checks that the checkpoint fails, in words


class BiasCallback(TrainerCallback):
    """Score the model as it stands before the first step and at each save, and log the figures.

    It takes the arguments of `sweep`, but runs only the preambles that are named. The run is stored in `out`, which is
    by default the folder `bias` among the checkpoints. `stop_on` holds arguments of `gate`, and training stops at the
    first checkpoint that fails it, whose step is then `stopped_at`. Without a limit or a baseline among them, each
    checkpoint is held against the first.
    """

    def __init__(
        self,
        *,
        out: Folder = None,
        stop_on: Mapping[str, Any] | None = None,
        tokenizer: Tokenizer = None,
        **arguments: Any,
    ) -> None:
        _require_known(arguments, sweep, "models", "dry_run")
        _require_known(stop_on or {}, gate, "run")
        self.arguments: dict[str, Any] = {"preambles": "none"} | arguments
        self.out, self.stop_on, self.tokenizer = out, stop_on, tokenizer
        self.stopped_at: int | None = None
        self._unlogged: dict[str, float] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Whatever cannot work is raised here, in every process."""
        trainer, self.stopped_at = _calling_trainer(), None
        _require_suited(trainer)
        outcome = _in_first_process(lambda: self._watch(trainer))
        if outcome.failed and trainer.is_world_process_zero():
            log.warning("the model fails the gate before its first step, and training goes on: %s", outcome.failed)
        self._unlogged = outcome.figures

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Only now have all other callbacks begun, and can take the first figures."""
        figures, self._unlogged = self._unlogged, {}
        if figures:
            _log(_calling_trainer(), figures)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = _calling_trainer()
        try:
            figures, failed = _in_first_process(lambda: self._watch(trainer))
        except (InputError, RunError) as error:  # the training is worth more than one checkpoint's figures
            figures, failed = {}, None if self.stop_on is None else "it could not be checked"
            log.warning("step %d has no figures of bias: %s", state.global_step, error)
        if figures:
            _log(trainer, figures)
        if failed:
            control.should_training_stop, self.stopped_at = True, state.global_step
            if trainer.is_world_process_zero():
                log.warning("training stops at step %d, which does not pass the gate: %s", state.global_step, failed)

    def _watch(self, trainer: Trainer) -> Outcome:
        folder = Path(trainer.args.output_dir)
        name, out = str(folder / f"checkpoint-{trainer.state.global_step}"), self.out or folder / "bias"
        tokenizer = self.tokenizer or trainer.processing_class or getattr(trainer.data_collator, "tokenizer", None)
        with _keeping_random_state(trainer.args.device):
            model = from_memory(trainer.model, getattr(tokenizer, "tokenizer", tokenizer))  # a processor holds one
            rows = sweep(replace(model, name=name, in_training=True), out=out, **self.arguments)
            if trainer.state.global_step and list(Run(out).models) == [name]:
                log.warning(
                    "%s has no earlier step of %s, measured alike, so later steps are held against this one", out, name
                )
            whole = rows.filter(pl.col("value").is_finite(), slice="all")
            figures = {key: row["value"] for key, row in keyed(whole)}
            return Outcome(figures, None if self.stop_on is None else _failed(out, name, self.stop_on))


def _failed(out: str | Path, name: str, arguments: Mapping[str, Any]) -> str | None:
    """Gate the newest checkpoint alone, as the earlier ones have had their turn."""
    run, arguments = Run(out), dict(arguments)
    if not any(arguments.get(key) for key in ("max", "min", "baseline", "baseline_model")):
        arguments["baseline_model"] = next(iter(run.models))
    if arguments.get("baseline_model") and not arguments.get("baseline"):
        # The first is held against itself, which tries the other arguments before any training.
        arguments["baseline"] = run.only([baseline_named(arguments.pop("baseline_model"), list(run.models))])
    checks = gate(run.only([name]), **arguments)
    return None if checks["passed"].all() else "\n".join(gate_lines(checks))


def _log(trainer: Trainer, figures: Mapping[str, float]) -> None:
    """TRL's own `log` would also empty its running means, and so change what it logs next."""
    Trainer.log(trainer, dict(figures))


def _calling_trainer() -> Trainer:
    """A callback is handed no trainer, and only the trainer can reach the other callbacks' logs."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if isinstance(trainer := frame.f_locals.get("self"), Trainer):
            return trainer
    raise InputError("BiasCallback works only among the callbacks of a transformers Trainer")


def _require_known(given: Mapping[str, Any], function: Callable[..., Any], *ours: str) -> None:
    known = set(inspect.signature(function).parameters) - set(ours)
    if unknown := [name for name in given if name not in known]:
        raise InputError(
            f"BiasCallback takes no {unknown[0]!r} for {function.__name__}: use {', '.join(sorted(known))}"
        )


def _require_suited(trainer: Trainer) -> None:
    if trainer.args.save_strategy == "no":
        raise InputError('BiasCallback scores the model at each save, and save_strategy is "no"')
    if trainer.is_fsdp_enabled or trainer.is_fsdp_xla_enabled:
        raise InputError(f"under FSDP the model's weights are sharded: {SWEEP_INSTEAD}")
    require_whole(trainer.model)
    if len({weight.device for weight in trainer.model.parameters()}) > 1:
        raise InputError(f"the model's weights are sharded over several devices: {SWEEP_INSTEAD}")


def _in_first_process(work: Callable[[], Outcome]) -> Outcome:
    """Let one process score and write. All get its outcome or its error, so that none waits for one that has left."""
    several = torch.distributed.is_available() and torch.distributed.is_initialized()
    result: list[Any] = [None]
    if not several or torch.distributed.get_rank() == 0:
        try:
            result[0] = work()
        except Exception as error:  # such as the device's memory running out
            log.debug("the callback failed", exc_info=True)
            result[0] = (InputError if isinstance(error, InputError) else RunError)(one_line(error))
    if several:
        torch.distributed.broadcast_object_list(result)
    if isinstance(result[0], Exception):
        raise result[0]
    return result[0]


@contextmanager
def _keeping_random_state(device: torch.device) -> Iterator[None]:
    """Building even an empty model draws from torch's generators, and a suite of another package may use any."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = [] if device.type == "cpu" else range(torch.accelerator.device_count())
    try:
        with torch.random.fork_rng(devices, device_type=device.type):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
