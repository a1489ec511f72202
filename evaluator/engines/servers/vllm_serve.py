"""The back end for running `vllm serve`s, which score the token ids that we give them."""

from evaluator.engines.backends import Backend, Needs
from evaluator.engines.checkpoint import Checkpoint, family_of
from evaluator.engines.servers.inspection import inspect_replicas, require_vllm
from evaluator.engines.servers.pool import ServerPool
from evaluator.engines.servers.routes import Routes
from evaluator.engines.servers.scoring import ServerReplica
from evaluator.engines.site import Site
from evaluator.engines.spec import EngineSpec, Server
from evaluator.engines.tasks import Capability
from evaluator.errors import InputError, RunError


def _spec(checkpoint: Checkpoint, needs: Needs, site: Site) -> EngineSpec:
    options = site.options
    try:
        family = family_of(checkpoint.load_config())
    except (OSError, ValueError, RunError):  # a served model need not have a config that we can read
        family = "causal"
    needs.require(BACKEND.can, family, "a server: leave out --url, and")
    tokenizer, aliased = checkpoint.load_tokenizer(), bool(options.tokenizer)
    replicas = inspect_replicas(options, checkpoint.name, tokenizer, aliased)
    if flag := options.endpoint_flag():
        raise InputError(f"{flag} is for a chat endpoint: leave it out, or use --engine endpoint")
    # The first address names the run's server even while it is down, so that the same command goes on.
    identity = {"url": Routes(options.urls[0]).url, "model": replicas[0].model}
    identity["probe"] = " ".join(f"{value:.3f}" for value in replicas[0].probe)
    context = min((each.context for each in replicas if each.context), default=None)
    servers = tuple(Server(each.url, each.model, each.block) for each in replicas)
    return EngineSpec(
        checkpoint, BACKEND.name, "server", "the server's", context, server=identity, servers=servers, libraries=()
    )


def _pool(spec: EngineSpec, site: Site) -> ServerPool:
    concurrency, headers, several = site.options.concurrency, site.options.header, len(spec.servers) > 1
    return ServerPool(
        [
            ServerReplica(Routes(each.url, each.model, several, headers), each.block, concurrency)
            for each in spec.servers
        ]
    )


BACKEND = Backend(
    "server",
    frozenset({Capability.PROMPT_LOGPROBS}),
    spec=_spec,
    pool=_pool,
    recognise=lambda site: require_vllm(site.options),
)
