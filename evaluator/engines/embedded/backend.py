"""The back end that runs any model on torch and transformers."""

from dataclasses import replace
from typing import Any

from evaluator.engines.backends import Backend, Needs, local_spec
from evaluator.engines.checkpoint import Checkpoint
from evaluator.engines.choice import split_of
from evaluator.engines.quantised.scheme import scheme_of
from evaluator.engines.quantised.support import package_for_tree, treatment
from evaluator.engines.site import Site
from evaluator.engines.spec import LAYERS, TENSORS, EngineSpec
from evaluator.engines.tasks import Capability, Engine
from evaluator.errors import InputError
from evaluator.settings import AUTO, EMBEDDED, EngineOptions


def _spec(checkpoint: Checkpoint, needs: Needs, site: Site) -> EngineSpec:
    spec = local_spec(EMBEDDED, checkpoint, needs, site)
    if scheme := scheme_of(checkpoint):
        libraries = (*spec.libraries, *filter(None, [package_for_tree(scheme)]))
        dequantised = bool(checkpoint.base.path)  # a model that is in memory keeps its own layers
        spec = replace(spec, quantisation=treatment(scheme, dequantised), libraries=libraries)
    if not checkpoint.base.path:
        return _in_memory(spec, site.options)
    if spec.tp == 1:
        return spec
    adapted = bool(needs.adapters or checkpoint.adapter)
    failed = (checkpoint.name, TENSORS) in site.failed
    # Each process of a split by tensors would have to dequantise every weight whole.
    split = LAYERS if failed or scheme else split_of(checkpoint.load_config(), spec.family, spec.tp, adapted)
    return replace(spec, split=split, own_process=split == TENSORS)


def _in_memory(spec: EngineSpec, options: EngineOptions) -> EngineSpec:
    if replace(options, engine=AUTO, dtype=None) != EngineOptions():
        raise InputError(
            "a model that is loaded already runs where it is, on the tree engine: only its dtype can be set"
        )
    checkpoint: Any = spec.checkpoint
    if spec.quantisation and not getattr(checkpoint.model, "is_quantized", False):
        raise InputError(
            f"transformers does not know {spec.quantisation['scheme']}, and has loaded this model without its scales: "
            "give its name or folder instead"
        )
    if getattr(checkpoint.model, "is_loaded_in_8bit", False):  # its layers do not survive being copied
        raise InputError("a model in bitsandbytes' INT8 cannot run from memory: save it, and give its folder")
    dtype = options.dtype or str(checkpoint.model.dtype).removeprefix("torch.")
    return replace(spec, device=checkpoint.model.device.type, dtype=dtype)


def _build(spec: EngineSpec) -> Engine:
    if spec.split == TENSORS:
        from evaluator.engines.embedded.tensor_split import SplitEngine

        return SplitEngine(spec)
    from evaluator.engines.embedded.causal import TreeEngine
    from evaluator.engines.embedded.classifier import ClassifierEngine
    from evaluator.engines.embedded.layer_split import placed_model
    from evaluator.engines.embedded.masked import MaskedEngine
    from evaluator.engines.embedded.seq2seq import Seq2SeqEngine

    if spec.family == "causal":
        return TreeEngine(placed_model(spec), adapters=spec.adapters)
    engines = {"masked": MaskedEngine, "seq2seq": Seq2SeqEngine, "classifier": ClassifierEngine}
    return engines[spec.family](placed_model(spec))


BACKEND = Backend(EMBEDDED, frozenset(Capability) - {Capability.REPLIES}, spec=_spec, build=_build)
