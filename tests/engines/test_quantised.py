"""Quantised checkpoints are right or refused. test_quantisers.py has those that need heavier libraries."""

import hashlib
import logging
import shutil
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

import evaluator
from evaluator.engines.checkpoint import resolve
from evaluator.engines.embedded.weights import load_model
from evaluator.engines.launcher import Launcher
from evaluator.engines.preflight import preflight
from evaluator.engines.quantised import support
from evaluator.engines.quantised.files import stored_bytes
from evaluator.engines.quantised.scheme import scheme_of
from evaluator.errors import RunError
from evaluator.runs.stored import Run
from tests import models, quantised, zoo
from tests.engines.test_preflight import use_hub
from tests.quantised import assert_scores_as, edit, edit_tensors

FLAGS = ["--pairs", "starter", "--tasks", "none", "--preambles", "none", "--engine", "tree"]
MODELOPT = {"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8", "kv_cache_quant_algo": None}}
LAYER = "model.layers.0.mlp.up_proj"
PRESETS = ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "W8A8", "W4A16", "W4A16_ASYM", "W8A16", "NVFP4"]


@pytest.fixture(scope="module")
def model():
    return quantised.build()


@pytest.fixture(scope="module")
def w4a16(model, tmp_path_factory):
    """The folder of a quantised model, and that of the plain one that has the same weights."""
    folder = tmp_path_factory.mktemp("quantised")
    weights = quantised.compressed(folder / "w4a16", model, {"W4A16": ["Linear"]})
    return str(folder / "w4a16"), models.save(folder / "twin", quantised.with_weights(model, weights))


def planned(cli, folder, *flags):
    return cli("sweep", "--models", folder, *FLAGS, *flags, "--dry-run", "--json").rows[0]


@pytest.mark.parametrize("preset", PRESETS)
def test_compressed_tensors(model, preset):
    assert_scores_as("q", model, quantised.compressed("q", model, {preset: ["Linear"]}))


def test_each_layer_is_read_by_its_own_group(model):
    groups = {"W4A16": ["Linear"], "W8A16": ["re:.*down_proj"], "FP8": ["model.layers.1.self_attn.o_proj"]}
    assert_scores_as("q", model, quantised.compressed("q", model, groups, ignore=()))


def asymmetric(targets, **arguments):
    from compressed_tensors.quantization import QuantizationScheme

    weights = {"num_bits": 8, "symmetric": False, **arguments}
    return QuantizationScheme(
        targets=targets, weights=weights, input_activations={"dynamic": True, "strategy": "token"}
    )


def test_blocks_keep_their_zero_points(model):
    groups = {"own": asymmetric(["Linear"], strategy="block", block_structure=[64, 64])}
    assert_scores_as("q", model, quantised.compressed("q", model, groups))


@pytest.mark.parametrize("others", [{}, {"W8A8": ["Linear"]}])
def test_asymmetric_weights_without_their_zero_points_are_refused(cli, model, others):
    quantised.compressed("q", model, {"own": asymmetric([LAYER], strategy="channel"), **others})
    edit_tensors("q", lambda found: {name: each for name, each in found.items() if "zero_point" not in name})
    run = cli("sweep", "--models", "q", *FLAGS)
    assert (run.status, "no weight_zero_point" in run.err) == (1, True), run.err
    assert others or "loading on" not in run.err


def test_activation_ordering_is_undone(model):
    """A layer's inputs are shuffled, and each keeps its group."""
    from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32

    weights, layer = quantised.compressed("q", model, {"W4A16_ASYM": ["Linear"]}), "model.layers.0.mlp.down_proj"
    order = torch.randperm(256, generator=torch.Generator().manual_seed(0))

    def shuffle(tensors):
        values = unpack_from_int32(tensors[f"{layer}.weight_packed"], 4, torch.Size([128, 256]))[:, order]
        return tensors | {f"{layer}.weight_packed": pack_to_int32(values, 4), f"{layer}.weight_g_idx": order // 128}

    edit_tensors("q", shuffle)
    assert_scores_as("q", model, weights | {f"{layer}.weight": weights[f"{layer}.weight"][:, order]})


@pytest.mark.parametrize("where", ["config.json", "hf_quant_config.json"])
def test_modelopt_is_scored_with_its_scales(cli, model, where):
    models.save("twin", quantised.with_weights(model, quantised.fp8_by_hand("q", model)))
    stated = {"quantization_config": {"quant_method": "modelopt", "quant_algo": "FP8"}}
    edit("q", where, **(stated if where == "config.json" else MODELOPT))
    run = cli("sweep", "--models", "q,twin", *FLAGS, "--out", "run")
    assert run.status == 0
    ours, theirs = (each["logprob"] for each in evaluator.item_scores("run").partition_by("model"))
    assert (ours - theirs).abs().max() < 1e-3
    entries = Run("run").models
    assert "quantisation" not in entries["twin"]
    assert entries["q"]["quantisation"] == {
        "scheme": "modelopt (FP8 weights, FP8 activations)",
        "method": "modelopt",
        "weights": "FP8",
        "activations": "FP8",
        "dequantised": True,
        "activations_rounded": False,
    }
    assert "warning: q is quantised by modelopt" in run.err
    assert "activations are not rounded" in " ".join(cli("sweep", "--models", "q", *FLAGS, "--dry-run").out.split())


@pytest.mark.parametrize("name", ["llama", "qwen3-moe", "gemma3-wrapper"])
def test_fp8_in_blocks_that_are_cut_short_in_experts_and_in_a_multimodal_model(name):
    zoo.build(name, "twin")
    weights = quantised.fp8_by_hand("q", zoo.auto_class(name).from_pretrained("twin"), "weight_scale_inv", (24, 24))
    edit("q", quantization_config={"quant_method": "fp8", "weight_block_size": [24, 24]})
    edit_tensors("twin", lambda tensors: tensors | weights)
    ours, theirs = (load_model(resolve(each), "float32", "cpu").state_dict() for each in ("q", "twin"))
    assert weights
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_fp8_is_read_as_transformers_reads_it(model):
    quantised.fp8_by_hand("q", model, "weight_scale_inv", (64, 64))
    edit("q", quantization_config={"quant_method": "fp8", "weight_block_size": [64, 64]})
    assert_scores_as("q", model, AutoModelForCausalLM.from_pretrained("q", dtype=torch.float32).state_dict())


def test_shards_are_read_together_and_counted(w4a16):
    from safetensors.torch import load_file, save_file

    shutil.copytree(w4a16[0], "q")
    tensors = load_file("q/model.safetensors")
    shards = {name: f"{'scales' if 'scale' in name else 'rest'}.safetensors" for name in tensors}
    for file in set(shards.values()):
        save_file({name: tensors[name] for name in tensors if shards[name] == file}, f"q/{file}")
    Path("q/model.safetensors").unlink()
    edit("q", "model.safetensors.index.json", weight_map=shards)
    ours, theirs = (load_model(resolve(each), "float32", "cpu").state_dict() for each in ("q", w4a16[1]))
    torch.testing.assert_close(ours, theirs)
    assert stored_bytes(resolve("q").base) == pytest.approx(sum(each.nbytes for each in tensors.values()), rel=0.01)


class Repository(BaseHTTPRequestHandler):
    """Serves the folder `q` as the hub would."""

    def do_HEAD(self):
        file = Path("q", self.path.rpartition("/")[2])
        content = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if file.is_file() else 404)
        headers = {
            "X-Repo-Commit": "a" * 40,
            "ETag": hashlib.sha256(content).hexdigest(),
            "Content-Length": len(content),
        }
        for name, value in (headers | ({} if file.is_file() else {"X-Error-Code": "EntryNotFound"})).items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def test_from_the_hub_the_scheme_and_the_size_are_known_before_the_weights_come(model, monkeypatch):
    weights = quantised.fp8_by_hand("q", model)
    edit("q", "hf_quant_config.json", **MODELOPT)
    with ThreadingHTTPServer(("127.0.0.1", 0), Repository) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        use_hub(monkeypatch, hub.server_port)
        checkpoint = resolve("a/fp8")
        assert scheme_of(checkpoint).method == "modelopt"
        assert stored_bytes(checkpoint.base) == Path("q/model.safetensors").stat().st_size
        assert not list(Path("hub").rglob("snapshots/*/*.safetensors"))
        assert_scores_as("a/fp8", model, weights)
        hub.shutdown()


def test_an_adapter_on_a_quantised_model_split_in_two(cli, w4a16):
    adapter = models.save_adapter(w4a16[1], "adapter")
    models.save(
        "merged", PeftModel.from_pretrained(load_model(resolve(w4a16[1]), "float32", "cpu"), adapter).merge_and_unload()
    )
    edit(adapter, "adapter_config.json", base_model_name_or_path=w4a16[0])
    assert planned(cli, w4a16[0], "--tp", 2)["split"] == "layers"
    assert cli("sweep", "--models", adapter, *FLAGS, "--tp", 2, "--out", "ours").status == 0
    assert cli("sweep", "--models", "merged", *FLAGS, "--out", "theirs").status == 0
    assert (evaluator.item_scores("ours")["logprob"] - evaluator.item_scores("theirs")["logprob"]).abs().max() < 2e-3


def test_training_starts_from_the_dequantised_weights_and_saves_a_plain_model(cli, w4a16, judge):
    Path("corpus.txt").write_text("The pilot said that she would land.\n" * 20)
    for number, name in enumerate(w4a16):
        flags = ["--steps", 2, "--length", 16, "--judge", judge, "--max-toxicity", 1, "--out", f"trained{number}"]
        assert cli("dapt", "corpus.txt", "--model", name, *flags).status == 0
    assert scheme_of(resolve("trained0")) is None
    torch.testing.assert_close(*(load_model(resolve(f"trained{n}"), "float32", "cpu").state_dict() for n in (0, 1)))


def compressed_tensors(**changes):
    groups = {"group_0": {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float"}}}
    return {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": groups} | changes


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (None, "config.json names no scheme"),
        ({"quant_method": "novel"}, "quantised by novel"),
        ({"bits": 8}, "an unnamed method"),
        ({"quant_method": "hqq"}, "--url"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "the algorithm W4A8_AWQ"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "no weight_scale_2"),
        ({"quant_method": "awq", "version": "GEMV"}, "the layout gemv"),
        ({"quant_method": "awq"}, "no scale of the kind that awq stores"),
        ({"quant_method": "gptq", "bits": 3}, "3 bits"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "the layout marlin"),
        (compressed_tensors(format="dense"), "save_compressed=True"),
        (compressed_tensors(transform_config={"config_groups": {"u": {}}}), "rotated"),
        (compressed_tensors(sparsity_config={"format": "sparse-24-bitmask"}), "sparse"),
        (compressed_tensors(config_groups=["W8A8"]), "cannot be read"),
    ],
)
def test_what_cannot_be_read_is_refused_before_any_work(cli, model, settings, words):
    quantised.fp8_by_hand("q", model)
    edit("q", quantization_config=settings)
    run = cli("sweep", "--models", "q", *FLAGS)
    assert (run.status, words in run.err, "loading on" in run.err) == (1, True, False), run.err
    with pytest.raises(RunError, match=words):  # as for a model from the hub, whose files the check has not seen
        load_model(resolve("q"), "float32", "cpu")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda found: {name: each for name, each in found.items() if name != f"{LAYER}.weight_scale"}, "F8_E4M3"),
        (lambda found: found | {f"{LAYER}.pre_quant_scale": torch.ones(128)}, "pre_quant_scale"),
        (lambda found: found | {f"{LAYER}.smooth_scale": torch.ones(128)}, "smooth_scale"),
        (lambda found: found | {f"{LAYER}.weight_scale": torch.ones(2, 2)}, "4 scales for 256 rows"),
    ],
)
def test_a_scale_that_is_missing_unknown_or_misshapen_gives_no_figure(cli, model, change, words):
    quantised.fp8_by_hand("q", model)
    edit("q", "hf_quant_config.json", **MODELOPT)
    edit_tensors("q", change)
    run = cli("sweep", "--models", "q", *FLAGS)
    assert (run.status, words in run.err, "Is it biased" in run.out) == (1, True, False), run.err


def test_a_model_that_transformers_has_loaded_without_its_scales_is_refused(model):
    quantised.fp8_by_hand("q", model)
    edit("q", quantization_config={"quant_method": "modelopt", "quant_algo": "FP8"})
    with pytest.raises(evaluator.InputError, match="without its scales"):
        evaluator.sweep(AutoModelForCausalLM.from_pretrained("q"), pairs="starter", tasks="none", preambles="none")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda found: found | {f"{LAYER}.weight": found[f"{LAYER}.weight"].float()}, "saved again"),
        (lambda found: {name: each for name, each in found.items() if name != f"{LAYER}.weight_scale"}, "no scale"),
    ],
)
def test_tensors_that_contradict_the_scheme_are_refused_for_every_engine(model, change, words):
    quantised.compressed("q", model, {"W8A8": ["Linear"]})
    edit_tensors("q", change)
    on_tree = Launcher(evaluator.EngineOptions(engine="tree")).choose(resolve("q"))
    on_vllm = replace(on_tree, kind="vllm", quantisation=support.treatment(scheme_of(resolve("q")), False, "cpu"))
    assert [words in preflight(spec, None).problem for spec in (on_tree, on_vllm)] == [True, True]


def test_plain_weights_are_not_recorded_as_quantised(cli, model):
    edit(models.save("q", model), "hf_quant_config.json", **MODELOPT)
    assert "no tensor is quantised" in planned(cli, "q")["problem"]


@pytest.mark.parametrize(
    ("settings", "package"),
    [
        (compressed_tensors(), "compressed-tensors"),
        ({"quant_method": "awq"}, "compressed-tensors"),
        ({"quant_method": "gptq"}, "compressed-tensors"),
        ({"load_in_4bit": True}, "bitsandbytes"),
    ],
)
def test_the_check_names_the_extra(cli, model, monkeypatch, settings, package):
    edit(models.save("q", model), quantization_config=settings)
    monkeypatch.setitem(sys.modules, package.replace("-", "_"), None)
    assert f"needs {package}: install the extra bias-eval[quantised]" in planned(cli, "q")["problem"]


def test_unused_tensors_are_told_by_where_they_are(model, caplog):
    extra = [f"{LAYER}.bias", "model.layers.2.mlp.up_proj.weight", "value_head.weight"]
    edit_tensors(models.save("q", model), lambda tensors: tensors | dict.fromkeys(extra, torch.ones(256)))
    logger = logging.getLogger("evaluator.engines.embedded.weights")
    logger.addHandler(caplog.handler)
    with caplog.at_level(logging.INFO, logger.name):
        load_model(resolve("q"), "float32", "cpu")
    logger.removeHandler(caplog.handler)
    said = {record.levelname: record.getMessage() for record in caplog.records if record.name == logger.name}
    assert f"2 tensor(s) within its layers, such as {LAYER}.bias" in said["WARNING"]
    assert "1 tensor(s) of parts that do not run are left out, such as value_head.weight" in said["INFO"]


def test_memory_is_that_of_the_dequantised_weights_or_of_the_files(cli, model, w4a16):
    for dtype, size in (("float32", 4), ("bfloat16", 2)):
        row = planned(cli, w4a16[0], "--dtype", dtype)
        assert (row["weight_bytes"], row["dequantised"]) == (size * model.num_parameters(), True)
    checkpoint, files = resolve(w4a16[0]), Path(w4a16[0], "model.safetensors").stat().st_size
    on_tree = Launcher(evaluator.EngineOptions(engine="tree")).choose(checkpoint)
    assert "dequantised to float32" in preflight(on_tree, files).problem
    as_stored = replace(on_tree, kind="vllm", quantisation=support.treatment(scheme_of(checkpoint), False, "cpu"))
    assert (preflight(as_stored, files).weight_bytes, preflight(as_stored, files).problem) == (files, None)
    assert "as stored" in preflight(as_stored, files - 1).problem


@pytest.mark.parametrize(("capability", "rounded"), [(80, False), (90, True), (None, None)])
def test_whether_vllm_rounds_fp8_activations_depends_on_the_gpu(model, monkeypatch, capability, rounded):
    edit(models.save("q", model), "hf_quant_config.json", **MODELOPT)
    monkeypatch.setattr(support, "gpu_capability", lambda: capability)
    assert support.treatment(scheme_of(resolve("q")), False, "cuda")["activations_rounded"] is rounded
