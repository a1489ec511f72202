"""Load a checkpoint's weights into a transformers model."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from evaluator.engines.checkpoint import Checkpoint, Weights
from evaluator.engines.embedded.adapters import trained_weights, with_adapter
from evaluator.errors import RunError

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
    model, report = checkpoint.load(loader, dtype=getattr(torch, dtype), output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise RunError(f"the checkpoint lacks weights that would be left random, such as {missing[0]}")
    if checkpoint.adapter:
        model = with_adapter(model, checkpoint.adapter)
    return model.eval() if options else model.to(device).eval()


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
