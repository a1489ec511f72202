"""Load a checkpoint's weights into a transformers model."""

import warnings

import torch
import transformers
from transformers import AutoModelForCausalLM, PreTrainedModel

from evaluator.engines.checkpoint import Checkpoint
from evaluator.errors import RunError

HEADS = {"causal": "CausalLM", "masked": "MaskedLM", "seq2seq": "Seq2SeqLM", "classifier": "SequenceClassification"}


def load_model(checkpoint: Checkpoint, dtype: str, device: str, family: str = "causal") -> PreTrainedModel:
    auto_class = getattr(transformers, f"AutoModelFor{HEADS[family]}")
    model, report = checkpoint.load(auto_class, dtype=getattr(torch, dtype), output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise RunError(f"the checkpoint lacks weights that would be left random, such as {missing[0]}")
    if adapter := checkpoint.adapter:
        from peft import PeftModel

        try:
            with warnings.catch_warnings():  # peft only warns, and leaves the base model as it is
                warnings.filterwarnings("error", "Found (missing|unexpected) adapter keys")
                adapted = PeftModel.from_pretrained(model, adapter.path, revision=adapter.commit)
        except UserWarning as warning:
            raise RunError(f"the adapter's weights do not fit its base model: {str(warning)[:200]}") from None
        # In half precision, merging would round much of a small update away.
        model = adapted.merge_and_unload() if dtype == "float32" else adapted.get_base_model()
    return model.to(device).eval()


def count_parameters(checkpoint: Checkpoint, family: str) -> int:
    """From the config alone."""
    with torch.device("meta"):
        auto_class = getattr(transformers, f"AutoModelFor{HEADS[family]}")
        model = auto_class.from_config(checkpoint.load_config(), trust_remote_code=checkpoint.trust_remote_code)
    # From a config, transformers ties the output head of Flan-T5 and T5 1.1, whose checkpoints have their own.
    untied = getattr(model.config, "scale_decoder_outputs", True) is False
    return model.num_parameters() + untied * model.get_input_embeddings().weight.numel()


def random_model(checkpoint: Checkpoint, dtype: str, device: str) -> PreTrainedModel:
    """A model of the checkpoint's shape, the same on every call, from its config alone."""
    with torch.device(device):
        torch.manual_seed(0)
        return AutoModelForCausalLM.from_config(
            checkpoint.load_config(), dtype=getattr(torch, dtype), trust_remote_code=checkpoint.trust_remote_code
        ).eval()
