"""The back end that starts vLLM in Ray actors."""

import logging
from dataclasses import replace

from evaluator.engines.backends import Backend, Needs, Unsuited, local_spec
from evaluator.engines.checkpoint import Checkpoint
from evaluator.engines.choice import better_embedded, beyond_vllm
from evaluator.engines.quantised.scheme import Scheme, scheme_of
from evaluator.engines.quantised.support import against_vllm, treatment, vllm_dtypes
from evaluator.engines.site import Site
from evaluator.engines.spec import EngineSpec, version
from evaluator.engines.tasks import Capability, Engine
from evaluator.errors import InputError
from evaluator.settings import AUTO

log = logging.getLogger(__name__)


def _offered(site: Site) -> bool:
    if not version("vllm"):
        return bool(site.options.vllm_option)  # which is then refused
    return site.device == "cuda" or (_is_for_cpus() and (site.options.tp > 1 or bool(site.options.vllm_option)))


def _require_installed(site: Site) -> None:
    if not version("vllm"):
        flag = "--vllm-option" if site.options.vllm_option else "--engine vllm"
        raise InputError(f"{flag} needs vLLM: install the extra bias-eval[vllm], or use --engine tree")


def _spec(checkpoint: Checkpoint, needs: Needs, site: Site) -> EngineSpec:
    from evaluator.engines.embedded.traits import rope_switch

    spec = local_spec(BACKEND.name, checkpoint, needs, site)
    needs.require(BACKEND.can, spec.family, "vLLM:")
    if not checkpoint.base.path:
        raise Unsuited("a model that is loaded already runs where it is, on the tree engine, and not on vLLM", "")
    scheme = scheme_of(checkpoint)
    _refuse_what_it_cannot_run(spec, scheme, site)
    if scheme:
        dtype = spec.dtype if spec.dtype in vllm_dtypes(scheme) else vllm_dtypes(scheme)[0]
        spec = replace(spec, dtype=dtype, quantisation=treatment(scheme, False, spec.device))
    given = site.options.vllm_arguments()
    limits = [spec.context, rope_switch(checkpoint.load_config().get_text_config()), given.get("max_model_len")]
    context = min((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)
    if "max_model_len" in given:
        given["max_model_len"] = context or -1
    context = context and context - 1  # vLLM keeps room for one generated token
    return replace(spec, context=context, vllm_options=given, own_process=True, libraries=("torch", "vllm"))


def _refuse_what_it_cannot_run(spec: EngineSpec, scheme: Scheme | None, site: Site) -> None:
    """Under `auto`, also what the embedded engine runs better."""
    checkpoint, options = spec.checkpoint, site.options
    reason = beyond_vllm(checkpoint.load_config(), spec.tp, [*spec.adapters, *filter(None, [checkpoint.adapter])])
    if scheme and not reason:
        reason = against_vllm(scheme, spec, options.dtype)
    if options.engine == AUTO:
        reason = reason or site.failed.get((checkpoint.name, spec.kind)) or better_embedded(checkpoint)
    if reason:
        raise Unsuited(f"--engine vllm cannot run {checkpoint.name}, as {reason}: use --engine tree or auto", reason)
    if site.device != "cuda" and not _is_for_cpus():
        raise InputError(f"vLLM needs {spec.tp * options.replicas} GPU(s) and there are 0: use --engine tree")
    if options.engine != AUTO and (slower := better_embedded(checkpoint)):
        log.warning("%s: %s; --engine tree encodes it once", checkpoint.name, slower)


def _is_for_cpus() -> bool:
    return str(version("vllm")).endswith("cpu")


def _build(spec: EngineSpec) -> Engine:
    from evaluator.engines.vllm.engine import VllmEngine

    return VllmEngine(spec)


BACKEND = Backend(
    "vllm",
    frozenset({Capability.PROMPT_LOGPROBS, Capability.GENERATION, Capability.ADAPTERS}),
    offered=_offered,
    recognise=_require_installed,
    spec=_spec,
    build=_build,
)
