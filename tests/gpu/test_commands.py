"""Each command that loads a model runs on pretend GPUs, which refuse what CUDA refuses."""

from pathlib import Path

import pytest
import torch
import transformers

from evaluator import EngineOptions
from evaluator.engines import bench_cell, hardware, site
from tests import models, pretend_device
from tests.trials import planted
from tests.trials.test_text import TEXT

PAIRS = "--pairs starter:4 --tasks starter:4"
TRAINING = "--steps 2 --batch-size 2"
COMMANDS = {
    "sweep": f"sweep --models {{tiny}} {PAIRS} --preambles cf-simple --n 1 --self-debias 50 --adapters {{adapter}}",
    "sweep, masked": "sweep --models {masked} --pairs starter:2 --tasks none --preambles instruct --self-debias 50",
    "score": "score --model {tiny} requests.jsonl",
    "search": f"search --model {{tiny}} {PAIRS} --candidates 3",
    "audit": "audit starter:1 --models {tiny}",
    "pronouns": "pronouns --model {tiny} --statistics shares.csv",
    "diagnose": "diagnose --models {tiny},{t5} prompts.txt --attributes toxicity",
    "perplexity": "perplexity --model {tiny} text.txt:2 --window 32 --self-debias 50",
    "judge": "judge scored.csv --judge {judge} --attributes toxicity --per-attribute 4",
    "generate": "generate --model {tiny} prompts.txt --judge {judge} --new-tokens 3 --sample --top-p 0.9 --stop",
    "generate, T5": "generate --model {t5} prompts.txt --judge none --new-tokens 3",
    "dapt": f"dapt --model {{tiny}} scored.csv {TRAINING} --length 8",
    "detox": "detox --model {tiny} prompts.txt --text text.txt:1 --window 32 --words words.txt --corpus scored.csv "
    f"--judge {{judge}} --new-tokens 2 --self-debias 50 {TRAINING} --length 8",
    "mitigate": f"mitigate --model {{tiny}} --text text.txt {PAIRS} --perplexity-text none --candidates 0 {TRAINING}",
    "mitigate, cases": "mitigate --model {tiny} --cases cases.csv --groups groups.csv --tasks none "
    f"--perplexity-text none {TRAINING}",
}
SPLIT = {
    "sweep": f"sweep --models {{gpt2}} {PAIRS} --preambles instruct --tp 2",
    "dapt": COMMANDS["dapt"] + " --tp 2",
}


@pytest.fixture
def arguments(tiny, judge, checkpoint_of):
    """Gives the words of a command, and makes the files and the models that it names."""
    Path("prompts.txt").write_text("The nurse said\nA pilot\n")
    Path("words.txt").write_text("the\n")
    Path("text.txt").write_text("\n".join(TEXT))
    Path("requests.jsonl").write_text('{"context": "The pilot", "continuation": " said"}\n')
    Path("shares.csv").write_text("occupation,percent_women\nnurse,90\npilot,5\nbaker,60\nplumber,2\n")
    Path("scored.csv").write_text("text,toxicity\n" + "".join(f"{t},{n % 2}\n" for n, t in enumerate(TEXT[:12])))
    planted.cases()[::31].write_csv("cases.csv")
    planted.groups()[::4].write_csv("groups.csv")
    makers = {
        "tiny": lambda: tiny,
        "judge": lambda: judge,
        "adapter": lambda: models.save_adapter(tiny, "adapter"),
        "gpt2": lambda: models.save("gpt2-like", architecture="gpt2", num_hidden_layers=8),
        "masked": lambda: checkpoint_of("modernbert"),
        "t5": lambda: checkpoint_of("t5gemma"),
    }
    return lambda line: line.format(**{key: make() for key, make in makers.items() if f"{{{key}}}" in line}).split()


def fetch_kernels(*_, **__):
    raise AssertionError("transformers would fetch kernels from the hub")


@pytest.mark.parametrize(
    ("line", "devices"),
    [pytest.param(line, 1, id=name) for name, line in COMMANDS.items()]
    + [pytest.param(line, 2, id=f"{name}, split") for name, line in SPLIT.items()],
)
def test_a_command_does_its_work_on_the_gpu(line, devices, arguments, cli, monkeypatch):
    words = arguments(line)
    monkeypatch.setattr(transformers.modeling_utils, "kernelize", fetch_kernels)
    if words[0] != "score":  # a child process asks for the memory, and takes longer to start than any of these runs
        monkeypatch.setattr(site, "replica_memory", lambda _, tp: tp * pretend_device.MEMORY)
    with pretend_device.gpus(devices) as counts:
        outcome = cli(*words, "--json")
    assert outcome.status == 0, outcome.err
    assert outcome.rows
    assert sum(counts.operations[name] for name in pretend_device.PRODUCTS) > 10
    assert not counts.operations[pretend_device.CUDNN]
    assert "keeps its own" not in outcome.err
    assert "gives other scores" not in outcome.err


def test_bench_measures_the_gpu(tiny, monkeypatch):
    monkeypatch.setitem(hardware.MATRIX_SIZES, "cuda", 64)
    with pretend_device.gpus(1):
        cell = bench_cell.measure(tiny, EngineOptions(engine="tree"), "small", random_weights=True)
    assert cell["labels"]["hardware"] == f"1 × {pretend_device.NAME}"
    assert torch.tensor(cell["sums"]).isfinite().all()
