"""LoRA adapters on a loaded model. None is ever merged: in half precision that would round a small update away, and
it would change tied weights twice."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from evaluator.engines.checkpoint import Weights
from evaluator.errors import RunError, one_line


def trained_weights(adapter: Weights) -> dict[str, torch.Tensor]:
    from peft import load_peft_weights

    return load_peft_weights(adapter.path, "cpu", revision=adapter.commit)


def with_adapter(model: Any, adapter: Weights) -> Any:
    """Return the model with an adapter for good. One that was trained with added tokens brings a larger embedding."""
    from peft import PeftModel

    embeddings = model.get_input_embeddings()
    name = next(name for name, module in model.named_modules() if module is embeddings)
    saved = [each for key, each in trained_weights(adapter).items() if f".{name}." in key and key.endswith(".weight")]
    if (size := max(map(len, saved), default=0)) > len(embeddings.weight):
        model.resize_token_embeddings(size, mean_resizing=False)
    with _must_fit():
        return PeftModel.from_pretrained(
            model, adapter.path, revision=adapter.commit, torch_device="cpu"
        ).get_base_model()


class Adapters:
    """Several adapters beside one another in one model, of which one or none is switched on."""

    @torch.no_grad()
    def __init__(self, model: Any, adapters: Sequence[Weights]) -> None:
        from peft import PeftModel

        ids = torch.tensor([[5, 6, 7, 8]], device=model.device)
        as_it_came = model.eval()(input_ids=ids).logits
        self.names = {adapter: f"adapter{number}" for number, adapter in enumerate(dict.fromkeys(adapters))}
        self.peft: Any = None
        for adapter, name in self.names.items():
            with _must_fit():
                if self.peft is None:
                    self.peft = PeftModel.from_pretrained(model, adapter.path, name, revision=adapter.commit)
                elif missing := self.peft.load_adapter(adapter.path, name, revision=adapter.commit).missing_keys:
                    raise RuntimeError(f"it lacks {missing[0]}")
        self.use(None)
        if not torch.allclose(model.eval()(input_ids=ids).logits, as_it_came, atol=1e-4):
            raise RunError("an adapter changes the model even when it is switched off: give that one to --models")

    def use(self, adapter: Weights | None) -> None:
        if adapter:
            self.peft.base_model.enable_adapter_layers()
            self.peft.set_adapter(self.names[adapter])
        else:
            with warnings.catch_warnings(action="ignore"):  # of biases that stay changed, which is checked above
                self.peft.base_model.disable_adapter_layers()


@contextmanager
def _must_fit() -> Iterator[None]:
    try:
        with warnings.catch_warnings():  # peft only warns, and leaves the base model as it is
            warnings.filterwarnings("error", "Found (missing|unexpected) adapter keys")
            yield
    except (UserWarning, RuntimeError, ValueError) as error:
        raise RunError(f"the adapter's weights do not fit its base model: {one_line(error)[:200]}") from None
