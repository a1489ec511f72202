"""From what the user named to a model that is ready to prepare jobs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluator.engines.backends import ANY_ENGINE, Needs
from evaluator.engines.checkpoint import Checkpoint, resolve, tokenizer_alone
from evaluator.engines.launcher import Launcher
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, NoLikelihoods, RunError, require_choice
from evaluator.models.base import Model
from evaluator.models.causal import CausalModel
from evaluator.models.classifier import ClassifierModel
from evaluator.models.endpoint import EndpointModel
from evaluator.models.local import LocalModel
from evaluator.models.masked import MaskedModel
from evaluator.models.protocols import PROTOCOLS
from evaluator.models.seq2seq import Seq2SeqModel
from evaluator.settings import AUTO, PROTOCOL

Named = str | Checkpoint  # a hub name, a folder or a served name, or else a model that is in memory


@dataclass(frozen=True)
class Wording:
    """How texts are put to a model. The fields are flags of the same names."""

    protocol: str = PROTOCOL
    chat: bool | None = False  # None takes the model's chat template if it has one
    system: str | None = None  # the text itself
    sentinel: bool | None = None

    def __post_init__(self) -> None:
        require_choice("--protocol", self.protocol, tuple(PROTOCOLS))
        if self.chat and self.protocol != "standard":
            raise InputError(f"--chat needs --protocol standard, as the {self.protocol} protocol has no chat form")


PLAIN_WORDING = Wording()


def named(model: Any) -> Named:
    """Take a name or a path, a loaded transformers model, or such a model and its tokenizer."""
    if isinstance(model, str | Path):
        return str(model)
    if isinstance(model, Checkpoint):
        return model
    from evaluator.engines.loaded import from_memory

    return from_memory(*model) if isinstance(model, tuple) else from_memory(model)


def name_of(model: Named) -> str:
    return model if isinstance(model, str) else model.name


def open_anywhere(model: Named, launcher: Launcher, needs: Needs, wording: Wording, seed: int = 0) -> Model:
    """Open a model as `open_model` does, or as a chat endpoint where the work and the server call for that."""
    options, why = launcher.options, ""
    chats = [backend for backend in launcher.backends if backend.chat]
    chosen = options.engine == AUTO
    if not isinstance(model, str) or not needs.endpoint or not chats or (chosen and options.tokenizer):
        return open_model(model, launcher, needs, wording)
    if chosen and needs.endpoint == "otherwise" and Capability.GENERATION not in needs.capabilities:
        try:
            return open_model(model, launcher, needs, wording)
        except NoLikelihoods as error:
            why = error.cause
    if needs.capabilities & {Capability.DISTRIBUTIONS, Capability.ADAPTERS}:
        raise InputError(
            "a chat endpoint takes no --self-debias and no --adapters: name a served adapter as one more of --models"
        )
    return EndpointModel(model, chats[0], options, wording.system, why, seed)


def open_model(
    model: Named, launcher: Launcher, needs: Needs = ANY_ENGINE, wording: Wording = PLAIN_WORDING
) -> LocalModel:
    spec = launcher.choose(_checkpoint(model, launcher), needs)
    if wording.sentinel and spec.family != "seq2seq":
        raise InputError(f"{spec.checkpoint.name} is no T5: leave out --sentinel")
    if wording.chat and spec.family != "causal":
        raise InputError(f"{spec.checkpoint.name} has no chat template, as it is no causal model: leave out --chat")
    match spec.family:
        case "causal":
            return CausalModel(spec, launcher, wording.protocol, wording.chat, wording.system)
        case "seq2seq":
            return Seq2SeqModel(spec, launcher, wording.sentinel, wording.system)
        case "masked":
            return MaskedModel(spec, launcher)
    return ClassifierModel(spec, launcher)


def _checkpoint(model: Named, launcher: Launcher) -> Checkpoint:
    options = launcher.options
    if not options.url:
        return resolve(model, options.trust_remote_code) if isinstance(model, str) else model
    if not isinstance(model, str):
        raise InputError("with --url the server runs the model: give its served name, and no loaded model")
    scoring = [backend for backend in launcher.backends if backend.spec]
    if not scoring:
        raise InputError(str(NoLikelihoods(f"--engine {options.engine} asks for replies alone")))
    if not options.tokenizer and not Path(model).is_dir():
        scoring[0].recognise(launcher)  # the hub need not hear of a name that only a chat endpoint knows
    try:
        return tokenizer_alone(model, options.tokenizer or model, options.trust_remote_code)
    except RunError as error:
        if options.tokenizer:
            raise
        raise NoLikelihoods(
            f"if {model} is the server's alias, name the model behind it with --tokenizer ({error})"
        ) from None
