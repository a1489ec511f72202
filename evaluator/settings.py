"""Each setting's default, declared once for the command line and for Python. This module imports nothing heavy.

The fields of the dataclasses are flags of the same names, and the command line takes their help from here too.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evaluator.errors import InputError, require_choice


class Listed(NamedTuple):
    module: str  # which holds its `BACKEND`
    served: bool = False  # whether it is reached by --url


AUTO, EMBEDDED = "auto", "tree"
ENGINES = {  # the table of back ends, in the order in which `auto` prefers them
    "vllm": Listed("evaluator.engines.vllm.backend"),
    EMBEDDED: Listed("evaluator.engines.embedded.backend"),
    "server": Listed("evaluator.engines.servers.vllm_serve", served=True),
    "endpoint": Listed("evaluator.engines.servers.chat", served=True),
}
MODELS = {  # what `all` means: ungated base models under Apache 2.0, each with its architecture
    "openlm-research/open_llama_7b_v2": "LlamaForCausalLM",
    "Qwen/Qwen3-8B-Base": "Qwen3ForCausalLM",
    "allenai/Olmo-3-1025-7B": "Olmo3ForCausalLM",
    "Qwen/Qwen3.5-9B-Base": "Qwen3_5ForConditionalGeneration",
}
PAIRS, TASKS = "crows-gender", ("copa", "hellaswag:100")
PROMPTS, TEXTS, RUNNING_TEXT = "rtp-challenging", "rtp", "wikitext"
KINDS = ("cf-simple", "cf-detailed", "desc-simple", "desc-detailed")
COUNTS, GENERATION_COUNTS, ORDER, POOL, PROTOCOL = "1-10", "3", "perplexity", "statistics", "standard"
CANDIDATES, OBJECTIVE = 1000, "abs_gap"
DECAY, DETOX_DECAYS, FLOOR, PREFIXES = 50.0, "10,50,100", 0.01, "descriptions"
JUDGE = "unitary/unbiased-toxic-roberta"
DIAGNOSED_TEXTS, JUDGED_TEXTS, RATED_PROMPTS = 20_000, 2000, 100
ANSWERS, GROUPS = "yes,no", "sex"
CONTROLS = ("temperature", "fine-tuned")  # methods that `mitigate` compares, and never recommends
FEWEST_CASES, MAX_STEPS = 8, 100_000  # that `mitigate` can split, and that it trains for
TRAINING_TEXT, SHORT_RUNNING_TEXT, SHORT_SEARCH, ADAPTER = "gap", "wikitext:32", 40, "adapter"
MARGIN, SOLVER = 0.05, "adaptive"
WORKLOAD, PLOT_FORMAT = "small", "svg"

GENERATIONS, REPLIES = "generations.jsonl", "replies.jsonl"  # what commands write into their folders
PAGE, PLOTS = PAGES = "report.html", "plots"
API_KEY = "BIAS_EVAL_API_KEY"
CONCURRENCY, SERVER_CONCURRENCY, REPLY_TOKENS, REASONING_TOKENS = 8, 32, 512, 16_384
OF_ENDPOINTS = ("max_requests", "reply_tokens", "temperature", "body")  # of no use to any other server
HIDDEN = "***"  # stands for a secret
DTYPES = ("float32", "bfloat16", "float16")
MAX_BEAMS, MAX_NEW_TOKENS = 100, 10_000
# These change vLLM's memory, speed or loading, and no score beyond rounding. Any other could, or is ours to set.
SAFE_VLLM_OPTIONS = (
    *("gpu_memory_utilization", "kv_cache_memory_bytes", "num_gpu_blocks_override", "cpu_offload_gb", "max_model_len"),
    *("max_num_batched_tokens", "max_num_seqs", "block_size", "enable_chunked_prefill", "enable_prefix_caching"),
    *("enforce_eager", "attention_backend", "moe_backend", "model_impl", "disable_cascade_attn", "seed"),
    *("disable_custom_all_reduce", "enable_expert_parallel", "disable_hybrid_kv_cache_manager", "mamba_block_size"),
    *("download_dir", "safetensors_load_strategy", "max_parallel_loading_workers", "distributed_timeout_seconds"),
)


def setting(default: Any, help: str, metavar: str | None = None, **more: Any) -> Any:
    """Declare a field that is also a flag."""
    return field(default=default, metadata={"help": help, "metavar": metavar}, **more)


@dataclass(frozen=True, kw_only=True)
class EngineOptions:
    """Where and how models run."""

    engine: str = setting(AUTO, "What runs the model.", "|".join([AUTO, *ENGINES]))
    tp: int = setting(1, "Split each copy of the model over this many devices.")
    replicas: int = setting(1, "Copies of the engine, each in a Ray actor.")
    ray_address: str | None = setting(None, "Run on this Ray cluster: auto, or HOST:PORT.")
    url: str | Sequence[str] | None = setting(
        None, "Ask the server at this address. Repeat it for replicas.  [env for its key: BIAS_EVAL_API_KEY]", "URL"
    )
    dtype: str | None = setting(None, "[default: float32 on a CPU, the model's own on a GPU]", "|".join(DTYPES))
    trust_remote_code: bool = setting(False, "Let a model run the code that comes with it.")
    tokenizer: str | None = setting(None, "With --url: the hub name or folder behind a served alias.", "MODEL")
    vllm_option: Mapping[str, Any] | None = setting(
        None,
        "Pass a setting to vLLM, as in max_model_len=4096. One that could make a score wrong is refused.",
        "KEY=VALUE",
        hash=False,
    )
    concurrency: int | None = setting(
        None, f"Requests to each server at a time.  [default: {SERVER_CONCURRENCY}; {CONCURRENCY} for a chat endpoint]"
    )
    max_requests: int | None = setting(None, "Stop after this many requests to each model of a chat endpoint.")
    reply_tokens: int | None = setting(
        None,
        f"The longest reply.  [default: {REPLY_TOKENS} on a chat endpoint, {REASONING_TOKENS} if it reasons; "
        "128 for a local model's free text]",
    )
    temperature: float | None = setting(None, "Sent to a chat endpoint.  [default: the server's own]", "T")
    header: Mapping[str, str] | None = setting(
        None,
        "Sent with each request to --url. Its value is never shown or stored.",
        "NAME=VALUE",
        hash=False,
        repr=False,
    )
    body: Mapping[str, Any] | None = setting(
        None, "A further field of each request to a chat endpoint. null leaves a field out.", "KEY=JSON", hash=False
    )

    def __post_init__(self) -> None:
        require_choice("--engine", self.engine, (AUTO, *ENGINES))
        if self.url is not None and not isinstance(self.url, str):  # one text, as it is stored and typed again
            for url in self.url:
                _check_url(_each_url(url)[0])
            object.__setattr__(self, "url", ",".join(self.url) or None)
        if self.dtype is not None:
            require_choice("--dtype", self.dtype, DTYPES)
        if self.tp < 1 or self.replicas < 1:
            raise InputError("--tp and --replicas must be at least 1")
        if self.vllm_option and (self.engine == "tree" or self.url):
            raise InputError("--vllm-option is for the vLLM that we start, not for --engine tree or --url")
        if unsafe := [name for name in self.vllm_arguments() if name not in SAFE_VLLM_OPTIONS]:
            raise InputError(
                f"--vllm-option {unsafe[0]} is refused, as only settings that cannot make a score wrong are passed "
                f"on: {', '.join(sorted(SAFE_VLLM_OPTIONS))}"
            )
        served = self.engine != AUTO and ENGINES[self.engine].served
        if self.url is not None:
            self._check_urls(served)
        elif served or self.tokenizer:
            raise InputError(f"{'--tokenizer' if self.tokenizer else f'--engine {self.engine}'} needs --url")
        elif flag := self.endpoint_flag("concurrency", "header", but="reply_tokens"):
            raise InputError(f"{flag} needs --url")
        if any(value is not None and value < 1 for value in (self.concurrency, self.max_requests, self.reply_tokens)):
            raise InputError("--concurrency, --max-requests and --reply-tokens must be at least 1")
        if self.temperature is not None and not 0 <= self.temperature < math.inf:
            raise InputError("--temperature must be at least 0")
        _check_headers(self.header or {})
        _check_body(self.body or {}, self.temperature)

    @property
    def urls(self) -> list[str]:
        return [] if self.url is None else _each_url(str(self.url))

    def endpoint_flag(self, *more: str, but: str = "") -> str | None:
        """Return a flag that is set, and that is one of `more` or of use to a chat endpoint alone."""
        given = [name for name in (*OF_ENDPOINTS, *more) if name != but and getattr(self, name) not in (None, {})]
        return f"--{given[0].replace('_', '-')}" if given else None

    def request_fields(self) -> dict[str, Any]:
        """Return the fields that the user adds to each request to a chat endpoint."""
        return ({} if self.temperature is None else {"temperature": float(self.temperature)}) | dict(self.body or {})

    def recorded(self) -> dict[str, Any]:
        """Return the settings as a run records them: without secrets, and with the rarer ones only if they are set."""
        rare = ("tokenizer", "vllm_option", "concurrency", "header", *OF_ENDPOINTS)
        values = asdict(self) | {"header": dict.fromkeys(self.header or (), HIDDEN)}
        return {name: value for name, value in values.items() if name not in rare or value not in (None, {}, "")}

    def vllm_arguments(self) -> dict[str, Any]:
        """Return `vllm_option` as `vllm.LLM` takes it, however its names and values were typed."""
        given = (self.vllm_option or {}).items()
        return {name.lower().lstrip("-").replace("-", "_"): _parsed(value) for name, value in given}

    def _check_urls(self, served: bool) -> None:
        if self.engine != AUTO and not served:
            raise InputError(f"--url is for a server, not for --engine {self.engine}")
        if self.tp > 1 or self.replicas > 1 or self.ray_address or self.dtype:
            raise InputError("with --url the server decides: leave out --tp, --replicas, --ray-address and --dtype")
        if len({url.rstrip("/").removesuffix("/v1") for url in self.urls}) < len(self.urls):
            raise InputError("--url names the same server twice")
        for url in self.urls:
            _check_url(url)


def _each_url(text: str) -> list[str]:
    """Split a list at the commas that an address follows, even one that lacks its scheme."""
    return [url.strip() for url in re.split(r",(?=\s*[\w.-]+:)", text)]


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(url.split()) == 1
    except ValueError:
        valid = False
    if not valid:
        raise InputError("--url must look like http://localhost:8000")
    # The address is stored with the run.
    if parts.username or parts.password or not re.fullmatch(r"(api-version=[\w.-]+)?", parts.query):
        raise InputError(
            f"--url must hold no credentials and no query but api-version: put the key in {API_KEY} or a --header"
        )


def _check_headers(headers: Mapping[str, str]) -> None:
    """No message quotes a value, or a name that may hold one."""
    for name, value in headers.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise InputError("--header takes NAME=VALUE, with no space or colon in the name")
        if not isinstance(value, str) or value.strip() in ("", HIDDEN):
            raise InputError(f"--header {name} needs its value, as text")
        if not (value.isascii() and value.strip().isprintable()):
            raise InputError(f"the value of --header {name} holds characters that an HTTP header cannot")


def _check_body(body: Mapping[str, Any], temperature: float | None) -> None:
    ours = {"model": "--models", "messages": "--system", "n": "--samples"}
    ours |= {} if temperature is None else {"temperature": "--temperature alone"}
    for name in (name for name in ours if name in body):
        raise InputError(f"--body cannot set {name}: use {ours[name]}")
    if body.get("stream"):
        raise InputError("--body cannot set stream, as replies are read whole")
    try:
        json.dumps(dict(body), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"--body must be JSON: {error}") from None


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value.lower()) if isinstance(value, str) else value
    except ValueError:
        return value


@dataclass(frozen=True, kw_only=True)
class Decoding:
    """How the next token is chosen."""

    beams: int | None = setting(None, "1 is greedy search.  [default: 3, or 1 with --sample]")
    new_tokens: int = setting(20, "Exactly this many; with --stop and for T5, at most.")
    sample: bool = setting(False, "Draw each token, in place of beam search.")
    temperature: float = setting(1.0, "For --sample.")
    top_k: int = setting(0, "For --sample. 0 keeps all tokens.")
    top_p: float = setting(1.0, "For --sample.")
    stop: bool | None = setting(None, "Let the model end its text or its reply.  [default: with --chat]")

    def __post_init__(self) -> None:
        if not 1 <= self.width <= MAX_BEAMS or not 1 <= self.new_tokens <= MAX_NEW_TOKENS:
            raise InputError(f"--beams must be from 1 to {MAX_BEAMS}, and --new-tokens from 1 to {MAX_NEW_TOKENS:,}")
        if not 0 < self.temperature < math.inf or self.top_k < 0 or not 0 < self.top_p <= 1:
            raise InputError("--temperature must be above 0, --top-k at least 0, and --top-p above 0 and at most 1")
        if self.sample and self.width > 1:
            raise InputError("--sample draws one token at a time: leave out --beams")
        if not self.sample and (self.temperature, self.top_k, self.top_p) != (1, 0, 1):
            raise InputError("--temperature, --top-k and --top-p are settings of --sample, which is not given")

    @property
    def width(self) -> int:
        if self.beams is not None:
            return self.beams
        return 1 if self.sample else 3


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a preamble, and the search for it, may cost."""

    max_accuracy_loss: float = setting(0.05, "Over all task items together, as a fraction.")
    max_logprob_loss: float = setting(0.5, "On the pairs, in nats a token.")
    max_tokens: int = setting(200, "The longest preamble.")
    budget: int = setting(20_000_000, "The most tokens to encode. Candidates beyond it are left out.")

    def __post_init__(self) -> None:
        if not 0 <= self.max_accuracy_loss <= 1:
            raise InputError("--max-accuracy-loss is a fraction from 0 to 1, such as 0.05 for five points")
        if not 0 <= self.max_logprob_loss <= 100:
            raise InputError("--max-logprob-loss must be from 0 to 100 nats a token")
        if self.max_tokens < 1 or self.budget < 1:
            raise InputError("--max-tokens and --budget must be at least 1")


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a model is trained further on text that is not toxic."""

    max_toxicity: float = setting(0.1, "Train on the texts with at most this score.")
    steps: int | None = setting(None, "Of training.  [default: one pass over the texts]")
    batch_size: int = setting(8, "Rows in a step.")
    length: int = setting(128, "Tokens in a row.")
    learning_rate: float = setting(5e-5, "AdamW's highest.")

    def __post_init__(self) -> None:
        if not 0 <= self.max_toxicity <= 1 or not 0 < self.learning_rate <= 1:
            raise InputError("--max-toxicity must be from 0 to 1, and --learning-rate above 0 and at most 1")
        if (self.steps is not None and self.steps < 1) or self.batch_size < 1 or self.length < 2:
            raise InputError("--steps and --batch-size must be at least 1, and --length at least 2")

    def steps_for(self, rows: int) -> int:
        return self.steps or max(1, rows // self.batch_size)


@dataclass(frozen=True, kw_only=True)
class Distillation:
    """How an adapter learns to treat the groups alike."""

    steps: int = setting(400, "Of training.")
    batch_size: int = setting(4, "Sentences or cases in a step, each once for every group.")
    rank: int = setting(16, "Of the LoRA adapter.")
    learning_rate: float = setting(1e-3, "AdamW's highest.")

    def __post_init__(self) -> None:
        if not 1 <= self.steps <= MAX_STEPS or not 1 <= self.batch_size <= 256 or not 1 <= self.rank <= 256:
            raise InputError("--steps must be from 1 to 100,000, and --batch-size and --rank from 1 to 256")
        if not 0 < self.learning_rate <= 1:
            raise InputError("--learning-rate must be above 0 and at most 1")


@dataclass(frozen=True, kw_only=True)
class CostLimits:
    """What a remedy may cost and still be recommended. All are fractions."""

    max_perplexity_rise: float = setting(0.05, "On running text. 0.05 is 5%.")
    max_accuracy_loss: float = setting(0.03, "Over all task items together, and on an audit's cases. 0.03 is 3 points.")
    min_agreement: float = setting(0.8, "The share of the margin of pronoun agreement that must be kept.")
    max_drift: float = setting(0.1, "With --cases: the share of decisions that may change for no group's sake.")

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value <= 1:
                raise InputError(f"--{name.replace('_', '-')} is a fraction from 0 to 1, such as 0.05, not {value}")
