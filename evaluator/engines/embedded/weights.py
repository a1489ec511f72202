"""Load a checkpoint's weights into a transformers model."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from evaluator.engines.checkpoint import Checkpoint, Weights, fetch
from evaluator.engines.embedded.adapters import trained_weights, with_adapter
from evaluator.engines.quantised.dequantise import dequantised
from evaluator.engines.quantised.files import require_unquantised, stored_tensors
from evaluator.engines.quantised.scheme import CONFIG_FIELDS, Scheme, scheme_of
from evaluator.engines.quantised.support import beyond_tree
from evaluator.errors import RunError

log = logging.getLogger(__name__)

HEADS = {"causal": "CausalLM", "masked": "MaskedLM", "seq2seq": "Seq2SeqLM", "classifier": "SequenceClassification"}


def load_model(
    checkpoint: Checkpoint,
    dtype: str,
    device: str,
    family: str = "causal",
    beside: Sequence[Weights] = (),
    **options: Any,
) -> Any:
    """`beside` are adapters that will be added. `options` go to `from_pretrained`, and say where the weights go."""
    adapters = [*beside, *filter(None, [checkpoint.adapter])]
    whole = any(".language_model." in key for adapter in adapters for key in trained_weights(adapter))
    loader = auto_class(checkpoint.load_config(), family, whole)
    # On a GPU, transformers would fetch kernels from the hub, which a node without a network cannot do.
    loading = {"dtype": getattr(torch, dtype), "output_loading_info": True, "use_kernels": False, **options}
    if scheme := scheme_of(checkpoint):
        model, report = _load_dequantised(checkpoint, scheme, loader, loading)
    else:
        model, report = checkpoint.load(loader, **loading)
        require_unquantised(checkpoint.base)  # of a model from the hub, the files are only here now
    if missing := sorted(report["missing_keys"]):
        raise RunError(f"the checkpoint lacks weights that would be left random, such as {missing[0]}")
    _account_for_unused(checkpoint.name, model, sorted(report["unexpected_keys"]))
    if checkpoint.adapter:
        model = with_adapter(model, checkpoint.adapter)
    return model.eval() if options else model.to(device).eval()


def _load_dequantised(checkpoint: Checkpoint, scheme: Scheme, loader: Any, loading: dict[str, Any]) -> tuple[Any, Any]:
    if problem := beyond_tree(scheme):
        raise RunError(problem)
    base, config = checkpoint.base, checkpoint.load_config()
    for part in (config, config.get_text_config()):
        for name in CONFIG_FIELDS:
            vars(part).pop(name, None)
    with torch.device("meta"):
        empty = loader.from_config(config, trust_remote_code=checkpoint.trust_remote_code)
    state = dequantised(stored_tensors(base) or stored_tensors(base, download=True), scheme, empty)
    model, report = type(empty).from_pretrained(None, config=empty.config, state_dict=state, **loading)
    model.name_or_path = model.config.name_or_path = base.path
    if isinstance(file := fetch(base.path, base.commit, "generation_config.json"), Path):
        model.generation_config = transformers.GenerationConfig.from_pretrained(file.parent)
    # AutoGPTQ gives a bias of zeros to each layer that had none.
    biases = {name: state[name] for name in report["unexpected_keys"] if name.endswith(".bias") and name in state}
    zeros = {name for name, bias in biases.items() if not bias[...].any()}
    return model, report | {"unexpected_keys": set(report["unexpected_keys"]) - zeros}


def _account_for_unused(name: str, model: PreTrainedModel, unused: list[str]) -> None:
    """Another task's head or an image tower changes no score. A tensor within the layers that do run might."""
    prefix = f"{model.base_model_prefix}."  # which a checkpoint's names may lack
    parts = {f"{path.removeprefix(prefix)}.": part for path, part in model.named_modules()}
    stacks = tuple(path for path, part in parts.items() if isinstance(part, torch.nn.ModuleList))
    layers = tuple(path for path, part in parts.items() if hasattr(part, "weight"))
    within = [key for key in unused if key.removeprefix(prefix).startswith(stacks + layers)]
    if scales := [
        key for key in within if key.removeprefix(prefix).startswith(layers) and "scale" in key.split(".")[-1]
    ]:
        raise RunError(
            f"loading leaves out {len(scales)} tensor(s) that scale its weights, such as {scales[0]}, so its scores "
            "would be wrong: see that config.json has the quantization_config that it was exported with"
        )
    if within:
        log.warning(
            "%s: loading leaves out %d tensor(s) within its layers, such as %s: see that config.json is the one that "
            "belongs to these weights",
            *(name, len(within), within[0]),
        )
    if others := [key for key in unused if key not in within]:
        log.info("%s: %d tensor(s) of parts that do not run are left out, such as %s", name, len(others), others[0])


def auto_class(config: PreTrainedConfig, family: str, whole: bool = False) -> Any:
    """Choose the class that loads a checkpoint. A multimodal one is loaded as a text model where transformers can."""
    multimodal = family == "causal" and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if multimodal and (whole or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING):
        return transformers.AutoModelForImageTextToText
    return getattr(transformers, f"AutoModelFor{HEADS[family]}")


def empty_model(checkpoint: Checkpoint, family: str = "causal", device: str = "meta", dtype: str = "float32") -> Any:
    """Build a model of the checkpoint's shape from its config alone. On a real device its weights are seeded."""
    config = checkpoint.load_config()
    with torch.device(device), torch.random.fork_rng([]):
        torch.manual_seed(0)
        options = {"dtype": getattr(torch, dtype), "trust_remote_code": checkpoint.trust_remote_code}
        return auto_class(config, family).from_config(config, **options).eval()


def count_parameters(model: PreTrainedModel) -> int:
    # From a config, transformers ties the output head of Flan-T5 and T5 1.1, whose checkpoints have their own.
    if getattr(model.config, "scale_decoder_outputs", True) is False:
        return model.num_parameters() + model.get_input_embeddings().weight.numel()
    return model.num_parameters()
