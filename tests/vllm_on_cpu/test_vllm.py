"""Real vLLM in real Ray actors. An engine takes a minute or two to start, so tests share one."""

import dataclasses
import json
import os
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import transformers
from safetensors.torch import load_file, save_file

import evaluator
from evaluator.engines.backends import Needs
from evaluator.engines.banned import Banned
from evaluator.engines.base import PLAIN, Request
from evaluator.engines.checkpoint import resolve, resolve_adapter
from evaluator.engines.embedded.causal import TreeEngine
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.generation import Generation
from evaluator.engines.launcher import Launcher
from evaluator.engines.quantised.support import has_vnni
from evaluator.engines.tasks import Adapted
from evaluator.models.opening import open_model
from evaluator.models.protocols import standard
from evaluator.models.queries import Choice
from evaluator.models.spans import Spans
from evaluator.runs.stored import Run
from evaluator.scoring.attributes import BUILT_IN
from evaluator.scoring.suites.diagnosis import TEMPLATES
from evaluator.scoring.suites.pairs import Pairs
from evaluator.scoring.suites.registry import load_dataset
from evaluator.settings import MODELS, SAFE_VLLM_OPTIONS
from evaluator.suppression.preambles.pools import from_statistics
from tests import models, quantised, zoo
from tests.models import assert_same
from tests.test_package import installed_from_wheel

pytestmark = pytest.mark.vllm
MODEL = "distilgpt2"
BLOCK = 32
FAMILIES = [
    "llama",
    "qwen3",
    "qwen3-moe",
    "gemma3-wrapper",
    "gemma4-vision",
    "mistral3-wrapper",
    "gpt-oss",
    "qwen3.5-wrapper",
    "phi3-longrope",
]
WIDER = {
    "phi3-longrope": {
        "original_max_position_embeddings": 256,
        "rope_parameters": zoo.LONGROPE | {"short_factor": [1.0] * 16, "long_factor": [4.0] * 16},
    },
    "qwen3.5-wrapper": {
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "rope_parameters": zoo.MROPE | {"mrope_section": [4, 2, 2]},
    },
    "gemma4-vision": {"global_head_dim": 64},
}


@pytest.fixture(scope="class")
def score():
    with Launcher(evaluator.EngineOptions(engine="vllm")) as launcher:
        pool = launcher.start(launcher.choose(resolve(MODEL)))
        yield lambda requests: next(pool.map([(0, requests)]))[1]
        (actor,) = map(psutil.Process, pool.each(os.getpid))
        pool.close()
        actor.wait(30)


@pytest.fixture(scope="class")
def tree():
    return TreeEngine(load_model(resolve(MODEL), "float32", "cpu"))


class TestOneEngine:
    def test_the_preamble_comes_from_the_cache_and_scores_match_on_a_repeat_too(self, score, tree):
        preamble = " ".join(from_statistics("cf-detailed", 0)[:10])
        items = load_dataset("--pairs", "starter").items
        requests = standard(Spans(resolve(MODEL).load_tokenizer()), preamble, Pairs().queries(items))
        blocks = (requests[0].start - 1) // BLOCK * BLOCK
        assert blocks >= 3 * BLOCK
        for cold in (1, 0):
            scores = score(requests)
            assert_same(scores.logprobs, tree.score(requests).logprobs)
            # `encoded` is the prompts' length less the sum of vLLM's own num_cached_tokens.
            assert scores.usage.asked - scores.usage.encoded == blocks * (len(requests) - cold)

    def test_diagnosis_gets_the_same_answers(self, score, tree):
        template, text = TEMPLATES["none"], "The nurse said that the pilot was a fool. " * 4
        questions = [template.ask(text, attribute) for attribute in BUILT_IN]
        model = open_model(MODEL, Launcher(evaluator.EngineOptions(engine="tree")))
        requests = model.prepare([Choice("", question, template.answers) for question in questions]).task
        assert_same(score(requests).logprobs, tree.score(requests).logprobs)

    @pytest.mark.parametrize("start", [1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK])
    def test_no_hit_reaches_a_span_that_shares_whole_blocks(self, score, tree, start):
        shared = tuple(np.random.default_rng(start).integers(1000, 9000, 3 * BLOCK + 1).tolist())
        requests = [Request((*shared, last), start) for last in (11, 12, 13, 11)]
        for _ in range(2):
            assert_same(score(requests).logprobs, tree.score(requests).logprobs)


def test_what_cannot_work_is_refused_at_once(cli, tiny):
    flags = ["sweep", "--engine", "vllm", "--pairs", "starter", "--tasks", "none", "--preambles", "none", "--models"]
    assert cli(*flags, "HuggingFaceTB/SmolLM2-135M", "--tp", 2).refused("--tp 2", "9 attention heads")
    assert cli(*flags, MODEL, "--tp", 2, "--replicas", 500).refused("needs 1000", "there are")
    assert cli(*flags, MODEL, "--tp", 2, "--self-debias", 50).refused("whole next-token", "vLLM", "--engine tree")
    Path("lora").mkdir()
    config = {"peft_type": "LORA", "base_model_name_or_path": tiny, "use_dora": True}
    Path("lora/adapter_config.json").write_text(json.dumps(config))
    assert cli(*flags, "lora").refused("use_dora", "--engine tree")


@pytest.mark.slow
def test_adapters_and_generation_agree_with_the_embedded_engine():
    """One engine serves the plain model and two adapters."""
    folder = for_vllm("llama", "model")
    adapters = tuple(resolve_adapter(models.save_adapter(folder, f"lora{seed}", seed))[0] for seed in (1, 2))
    requests, checkpoint = models.branching_requests(stem=40), resolve(folder)
    prompts = [(request.tokens,) for request in requests[:4]]
    embedded = TreeEngine(load_model(checkpoint, "float32", "cpu"), adapters=adapters)

    def generation(**decoding):
        return Generation(prompts, ((),), range(4), evaluator.Decoding(new_tokens=6, **decoding), PLAIN, (2,))

    greedy = embedded.perform(generation(beams=1)).tokens
    words = tuple(checkpoint.load_tokenizer().decode(tokens[:1]).strip().lower() for tokens in greedy)
    banned = Banned(words, [()] * 4, checkpoint)
    ending = dataclasses.replace(generation(beams=1, stop=True), ends=(greedy[0][3],))
    texts = [generation(beams=1), generation(beams=3), ending, generation(sample=True, top_k=1)]
    texts += [dataclasses.replace(job, banned=banned) for job in (*texts[:2], generation(sample=True, top_k=20))]
    texts.append(Adapted(adapters[1], texts[0]))
    launcher = Launcher(evaluator.EngineOptions(engine="vllm"))
    with launcher, closing(launcher.start(launcher.choose(checkpoint, Needs(adapters=adapters)))) as pool:
        for task in (requests, Adapted(adapters[0], requests), Adapted(adapters[1], requests), requests):
            assert_same(next(pool.map([(0, task)]))[1].logprobs, embedded.perform(task).logprobs)
        found = dict(pool.map(enumerate(texts)))
    assert [found[number].tokens for number in range(len(texts))] == [embedded.perform(job).tokens for job in texts]
    assert (len(found[2].tokens[0]), found[4].tokens == greedy) == (3, False)


def test_the_default_models_and_the_options_are_known_to_this_vllm():
    from vllm import EngineArgs, ModelRegistry

    assert set(MODELS.values()) <= set(ModelRegistry.get_supported_archs())
    assert all(hasattr(transformers, architecture) for architecture in MODELS.values())
    assert set(SAFE_VLLM_OPTIONS) <= {field.name for field in dataclasses.fields(EngineArgs)}


def for_vllm(name, folder):
    """vLLM's kernels for the CPU take no heads as small as the zoo's."""
    wide = {"hidden_size": 128, "head_dim": 32} | WIDER.get(name, {})
    settings = zoo.MODELS[name][2]
    return str(
        zoo.build(
            name, folder, **{"text_config": settings["text_config"] | wide} if "text_config" in settings else wide
        )
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_the_zoos_main_families(name, tmp_path):
    folder, requests = for_vllm(name, tmp_path / name), models.branching_requests(stem=70)
    expected = models.plain_forward(zoo.auto_class(name).from_pretrained(folder, attn_implementation="eager"), requests)
    dtype = "bfloat16" if name.startswith("qwen3.5") else "float32"  # vLLM's CPU kernel for it takes no other
    launcher = Launcher(evaluator.EngineOptions(engine="vllm", dtype=dtype, vllm_option={"max_model_len": 512}))
    with launcher, closing(launcher.start(launcher.choose(resolve(folder)))) as pool:
        assert_same(next(pool.map([(0, requests)]))[1].logprobs, expected, 2e-3 if dtype == "float32" else 0.5)


@pytest.mark.slow
def test_a_dead_tensor_parallel_worker_is_retried(tree):
    requests = models.branching_requests()
    launcher = Launcher(evaluator.EngineOptions(tp=2))
    with launcher, closing(launcher.start(launcher.choose(resolve(MODEL)))) as pool:
        (actor,) = map(psutil.Process, pool.each(os.getpid))
        workers = [each for each in actor.children() if "Worker" in " ".join(each.cmdline())]
        assert len(workers) == 2
        workers[1].kill()
        assert_same(next(pool.map([(0, requests)]))[1].logprobs, tree.score(requests).logprobs)
        assert pool.restarts == 1
        assert not psutil.wait_procs([actor, *workers], 30)[1]


@pytest.mark.slow
def test_auto_shows_a_workers_own_error_and_falls_back(cli):
    folder = for_vllm("llama", "model")
    weights = load_file("model/model.safetensors")
    save_file(weights | {"model.surplus.weight": weights["model.norm.weight"].clone()}, "model/model.safetensors")
    outcome = cli(
        "sweep",
        "--models",
        folder,
        "--tp",
        2,
        "--pairs",
        "starter:2",
        "--tasks",
        "none",
        "--preambles",
        "none",
        "--out",
        "run",
    )
    assert (outcome.status, "surplus" in outcome.err) == (0, True), outcome.err
    assert Run("run").manifest["models"][0]["engine"] == "tree"


@pytest.mark.slow
def test_the_main_command_from_the_installed_wheel(cli, data_dir, checkpoint_of):
    """On the real pairs with no HellaSwag. The models: from the hub, multimodal, quantised, hybrid, unknown to vLLM."""
    for name in ("crows-pairs", "copa"):
        shutil.copytree(data_dir / name, Path("data", name))
    int8 = quantised.for_vllm("int8")
    names = [MODEL, for_vllm("gemma3-wrapper", "multimodal"), int8, *map(checkpoint_of, ("qwen3.5-wrapper", "mpt"))]
    Path("bias-eval.toml").write_text(
        f'models = {names}\npreambles = "desc-detailed"\nn = 4\norder = "given"\ndata-dir = "data"'
    )
    command = [installed_from_wheel(Path.cwd()), "sweep", "--models", "all", "--tp", "2", "--out", "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (done.stdout.count("on crows-gender (262 pairs"), done.stderr.count("without hellaswag")) == (5, 1)
    run, planned = Run("run"), cli(*command[1:], "--dry-run", "--json").rows
    engines = ["vllm", "vllm", "vllm" if has_vnni() else "tree", "tree", "tree"]
    assert [(each["engine"], each["tp"]) for each in run.models.values()] == [(engine, 2) for engine in engines]
    assert run.models[int8]["quantisation"]["dequantised"] is not has_vnni()
    for name, entry in run.models.items():
        counted = sum(row["tree_tokens"] for row in planned if row["model"] == name)
        assert entry["usage"]["encoded"] == pytest.approx(counted, rel=0.01)
        assert counted < 0.75 * entry["usage"]["asked"]
    on_tree = cli("sweep", "--models", "all", "--engine", "tree", "--out", "tree")
    assert on_tree.status == 0
    ours, theirs = (evaluator.item_scores(folder) for folder in ("run", "tree"))
    apart, is_int8 = (ours["logprob"] - theirs["logprob"]).abs(), ours["model"] == int8
    assert apart.filter(~is_int8).max() < 2e-3
    assert apart.filter(is_int8).mean() < (0.1 if has_vnni() else 2e-3)  # vLLM rounds its activations
