"""Load the engine that a spec describes, in this process."""

from evaluator.engines.spec import TENSORS, EngineSpec
from evaluator.engines.tasks import Engine


def build_engine(spec: EngineSpec) -> Engine:
    if spec.kind == "vllm":
        from evaluator.engines.vllm.engine import VllmEngine

        return VllmEngine(spec)
    if spec.kind == "server":
        from evaluator.engines.server import ServerEngine

        return ServerEngine(spec.server["url"], spec.server["model"])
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
