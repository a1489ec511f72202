"""Load a checkpoint's weights into a transformers model."""

import warnings
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel

from evaluator.engines.checkpoint import Checkpoint
from evaluator.errors import RunError, one_line

HEADS = {"causal": "CausalLM", "masked": "MaskedLM", "seq2seq": "Seq2SeqLM", "classifier": "SequenceClassification"}


def load_model(checkpoint: Checkpoint, dtype: str, device: str, family: str = "causal", **options: Any) -> Any:
    """`options` go to `from_pretrained`, and then they say where the weights go."""
    adapter = checkpoint.adapter
    trained = _adapter_weights(checkpoint) if adapter else {}
    loader = auto_class(checkpoint.load_config(), family, whole=any(".language_model." in key for key in trained))
    model, report = checkpoint.load(loader, dtype=getattr(torch, dtype), output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise RunError(f"the checkpoint lacks weights that would be left random, such as {missing[0]}")
    if adapter:
        from peft import PeftModel

        _grow_embeddings(model, trained)
        try:
            with warnings.catch_warnings():  # peft only warns, and leaves the base model as it is
                warnings.filterwarnings("error", "Found (missing|unexpected) adapter keys")
                adapted = PeftModel.from_pretrained(model, adapter.path, revision=adapter.commit, torch_device="cpu")
        except (UserWarning, RuntimeError) as error:
            raise RunError(f"the adapter's weights do not fit its base model: {one_line(error)[:200]}") from None
        # It is never merged: that would round a small update away in half precision, and change tied weights twice.
        model = adapted.get_base_model()
    return model.eval() if options else model.to(device).eval()


def auto_class(config: PreTrainedConfig, family: str, whole: bool = False) -> Any:
    """Choose the class that loads a checkpoint. A multimodal one is loaded as a text model where transformers can."""
    multimodal = family == "causal" and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if multimodal and (whole or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING):
        return transformers.AutoModelForImageTextToText
    return getattr(transformers, f"AutoModelFor{HEADS[family]}")


def _adapter_weights(checkpoint: Checkpoint) -> dict[str, torch.Tensor]:
    from peft import load_peft_weights

    assert checkpoint.adapter
    return load_peft_weights(checkpoint.adapter.path, "cpu", revision=checkpoint.adapter.commit)


def _grow_embeddings(model: PreTrainedModel, trained: dict[str, torch.Tensor]) -> None:
    """An adapter that was trained with added tokens, such as a pad token, brings a larger embedding along."""
    embeddings = model.get_input_embeddings()
    name = next(name for name, module in model.named_modules() if module is embeddings)
    saved = [weight for key, weight in trained.items() if f".{name}." in key and key.endswith(".weight")]
    if (size := max(map(len, saved), default=0)) > len(embeddings.weight):
        model.resize_token_embeddings(size, mean_resizing=False)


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
