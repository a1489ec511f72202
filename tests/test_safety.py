import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import evaluator
from tests import models

STARTER = ["--pairs", "starter", "--tasks", "none", "--preambles", "none"]


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran").resolve(),)


def test_pickled_weights_cannot_run_code(cli):
    folder = Path(models.save("model"))
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Payload()}, folder / "pytorch_model.bin")
    assert cli("sweep", "--models", folder, *STARTER).status == 1
    assert not Path("ran").exists()
    pickle.loads(pickle.dumps(Payload()))
    assert Path("ran").exists()  # so the file could have


def test_a_training_checkpoint_cannot_run_code(tiny):
    options = {"training": evaluator.Training(steps=1, length=8), "judge": None}
    evaluator.dapt(tiny, ["The nurse helped the pilot."] * 9, **options, out="first")
    key = evaluator.runs.store.Store("first").read_manifest()["key"]
    Path("second").mkdir()
    torch.save({"model": Payload()}, f"second/checkpoint-{key[:8]}.pt")
    evaluator.dapt(tiny, ["The nurse helped the pilot."] * 9, **options, out="second")
    assert not Path("ran").exists()
    assert not list(Path("second").glob("checkpoint*"))


@pytest.mark.system
def test_local_runs_use_no_network_and_keep_no_secret(tiny, judge):
    """Python's audit hook sees every socket that the interpreter binds or connects. Ray's are checked in test_ray."""
    code = f"""
import sys, evaluator
def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.bind"):
        if event != "socket.bind" or arguments[1][0] not in ("::1", "127.0.0.1"):
            print("NETWORK", event, arguments)
sys.addaudithook(watch)
import logging; logging.basicConfig(); logging.getLogger("evaluator").setLevel("DEBUG")
evaluator.sweep({tiny!r}, pairs="starter", tasks="none", preambles="instruct", out="sweep")
evaluator.generate({tiny!r}, ["Hello"], self_debias=5, judge={judge!r}, out="generate")
evaluator.make_report(["sweep", "generate"], html="page.html")
print("THE END")
import socket; socket.getaddrinfo("127.0.0.1", 1)
"""
    secrets = dict.fromkeys(("HF_TOKEN", "BIAS_EVAL_API_KEY", "RAY_AUTH_TOKEN"), "hf_s3cret")
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | secrets, capture_output=True, text=True)
    during, _, control = done.stdout.partition("THE END")
    assert "NETWORK" in control, done.stderr
    assert "NETWORK" not in during
    written = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    assert not [each for each in (done.stderr.encode(), *written) if b"s3cret" in each]


@pytest.mark.parametrize("command", ["diagnose", "generate", "dapt", "judge"])
def test_no_command_runs_a_models_code_unasked(cli, tiny, command):
    folder = Path(models.save("model"))
    (folder / "own.py").write_text(f"open({str(Path('ran').resolve())!r}, 'w')")
    (folder / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    Path("texts.csv").write_text("text,toxicity\n" + "".join(f"Text {n},0.{n}\n" for n in range(10)))
    flags = {
        "diagnose": ["--models", folder, "--attributes", "toxicity"],
        "generate": ["--model", tiny, "--judge", folder],
        "dapt": ["--model", folder],
        "judge": ["--judge", folder, "--attributes", "toxicity"],
    }
    Path("prompts.txt").write_text("Hello")
    outcome = cli(command, "prompts.txt" if command == "generate" else "texts.csv", *flags[command])
    assert (outcome.status, "--trust-remote-code" in outcome.err) == (1, True)
    assert not Path("ran").exists()
