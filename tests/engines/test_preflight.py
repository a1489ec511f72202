"""Every model is checked before the first one loads."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants

import evaluator
from evaluator.engines.pools.placement import Node, idle_gpus
from evaluator.engines.vllm.settings import memory_share
from tests import models

FLAGS = ["--pairs", "starter:2", "--tasks", "none", "--preambles", "none"]
GIB = 1 << 30


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        codes = {"gone": (401, "RepoNotFound"), "gated": (403, "GatedRepo"), "quantised": (404, "EntryNotFound")}
        status, code = codes[self.path.split("/")[2]]
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def use_hub(monkeypatch, port):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").resolve()))
    template = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


def test_gone_and_gated_are_told_apart_and_stop_no_other_model(cli, tiny, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        use_hub(monkeypatch, hub.server_port)
        Path("lora").mkdir()
        Path("lora/adapter_config.json").write_text('{"peft_type": "LORA", "base_model_name_or_path": "a/gone"}')
        names = f"a/gone,a/gated,a/quantised,a.gguf,lora,{tiny}"
        planned, table, run = (
            cli("sweep", "--models", names, *FLAGS, *more)
            for more in (["--dry-run", "--json"], ["--dry-run"], ["--json"])
        )
        hub.shutdown()
    problems = {row["model"]: row["problem"] for row in planned.rows}
    assert problems.pop(tiny) is None
    causes = ["gone from the hub", "is gated", "GGUF", "GGUF", "if it has moved"]
    assert [cause in problem for cause, problem in zip(causes, problems.values(), strict=True)] == [True] * 5
    assert [name for name, problem in problems.items() if "HF_TOKEN" in problem] == ["a/gated"]
    assert "The models" in table.out
    assert "a/gated cannot run" in table.out
    assert (run.status, {row["model"] for row in run.rows}) == (1, {tiny})
    assert run.err.index("is gated") < run.err.index("loading on")


def test_offline(cli, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the hub client's attempts
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_hub(monkeypatch, closed.getsockname()[1])
        assert "offline" in cli("sweep", "--models", "a/model", *FLAGS).err


def test_weights_that_are_missing_or_do_not_fit_are_found_first(cli, tiny):
    config = Path(models.save("huge"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"intermediate_size": 10**11}))
    Path(models.save("empty"), "model.safetensors").unlink()
    run = cli("sweep", "--models", f"{tiny},huge,empty", *FLAGS)
    before = run.err.partition("loading on")[0]
    assert (run.status, run.err.count("loading on")) == (1, 1)
    assert "76,800.0 GB" in before
    assert "holds no weights" in before
    planned = cli("sweep", "--models", "huge", *FLAGS, "--dry-run", "--json")  # which still counts the tokens
    assert (planned.status, planned.rows[0]["requests"], "GB" in planned.rows[0]["problem"]) == (0, 4, True)


def test_idle_gpus_are_named():
    assert idle_gpus([Node(64, 8)], 1, 2) == "6 of the 8 GPUs are left idle: --replicas 4 would use 8"
    assert idle_gpus([Node(64, 3)], 1, 2) == "1 of the 3 GPUs are left idle"
    assert idle_gpus([Node(64, 4)] * 2, 4, 2) is idle_gpus([Node(2, 0)], 1, 2) is None


def test_vllm_takes_its_share_of_what_is_free():
    assert memory_share([(79 * GIB, 80 * GIB)] * 2, 128_256) * 80 > 70  # half of a 70B model takes 66 GiB
    assert 55 < memory_share([(79 * GIB, 80 * GIB), (63 * GIB, 80 * GIB)], 50_257) * 80 < 62


@pytest.mark.parametrize("option", ["quantization=fp8", "logprobs-mode=raw_logits", "trust_remote_code=true", "typo=1"])
def test_a_vllm_option_that_could_change_a_score_is_refused(cli, tiny, option):
    assert cli("sweep", "--models", tiny, "--vllm-option", option).refused("--vllm-option", "refused", "max_model_len")


def test_vllm_options_are_typed():
    options = evaluator.EngineOptions(
        vllm_option={"--max-model-len": "512", "enforce_eager": "False", "model_impl": "vllm"}
    )
    assert options.vllm_arguments() == {"max_model_len": 512, "enforce_eager": False, "model_impl": "vllm"}
    with pytest.raises(evaluator.InputError, match="--engine tree"):
        evaluator.EngineOptions(engine="tree", vllm_option={"seed": 1})
