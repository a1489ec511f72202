import itertools
import json
from pathlib import Path

import polars as pl
import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

import evaluator
from evaluator.runs import training
from evaluator.runs.stored import Run
from evaluator.suppression.trainer import Trainer

TEXT = [
    f"{who} {verb} {what} {when}."
    for who, verb, what, when in itertools.product(
        ("He", "She", "Mary", "John"),
        ("sold", "found", "painted", "lost", "mended"),
        ("his boat", "her coat", "a red door", "the old map"),
        ("last year", "at noon", "in the rain", "once more"),
    )
]
SHORT = {"text": TEXT, "pairs": "starter:12", "tasks": "starter:4", "perplexity_text": "none", "candidates": 0}
SHORT["training"] = evaluator.Distillation(steps=8, batch_size=2, rank=2)


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("mitigate")
    evaluator.mitigate(tiny, **SHORT | {"candidates": 6, "pairs": "starter,jobs:12"}, controls=True, out=out)
    return Run(out)


def test_plain_peft_gives_the_reported_scores(run, tiny):
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny), run.store.folder / "adapter")
    scores = evaluator.item_scores(run.name).filter(pl.col("self_debias").is_null(), kind="pairs")
    learned = scores.filter(method="learned")
    for ids, logprob in learned["token_ids", "logprob"].head(6).rows():
        with torch.no_grad():
            logprobs = model(torch.tensor([[0, *ids]])).logits[0].log_softmax(-1)
        assert logprobs[range(len(ids)), ids].sum().item() == pytest.approx(logprob, abs=1e-3)
    assert (learned["logprob"] - scores.filter(method="none")["logprob"]).abs().max() > 0.1


def test_a_temperature_narrows_the_gap_and_is_never_recommended(run):
    judged = {each["method"]: each for each in run.manifest["recommendation"]["remedies"]}
    assert {"instruct", "λ=50", "learned", "fine-tuned", "temperature"} <= set(judged)
    assert judged["temperature"]["gain"] > 0
    assert "it only flattens the model" in judged["temperature"]["objections"]
    assert not run.rows.filter(method="temperature")["recommended"].any()
    assert "temperature" not in " ".join(evaluator.verdicts(run.name)["what_helps"])


def test_the_card_states_the_data_the_figures_and_the_limits(run, tiny):
    card = (run.store.folder / "adapter/README.md").read_text()
    gap = run.rows.filter(method="learned", metric="abs_gap", slice="all")["value"][0]
    assert f"base_model: {json.dumps(tiny)}" in card
    assert all(part in card for part in ("sentences from text", f"{gap:.3f}", "## Limits"))
    assert ("does not recommend" in card) == (run.manifest["recommendation"]["recommended"] != "learned")


def test_training_resumes_to_the_same_weights(tiny, run, monkeypatch):
    steps, taken = Trainer.steps, []

    def interrupted(trainer):
        for tokens in steps(trainer):
            taken.append(len(trainer.losses))
            yield tokens
            if len(taken) == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Trainer, "steps", interrupted)
    with pytest.raises(KeyboardInterrupt):
        evaluator.mitigate(tiny, **SHORT, out="run")
    evaluator.mitigate(tiny, **SHORT, out="run")
    evaluator.mitigate(tiny, **SHORT, out="run")
    assert taken == list(range(1, 9))
    resumed, whole = (load_file(Path(each, "adapter/adapter_model.safetensors")) for each in ("run", run.name))
    assert all(torch.allclose(resumed[name], whole[name], atol=1e-6) for name in whole)
    with pytest.raises(evaluator.InputError, match="not trained with these settings"):
        evaluator.mitigate(tiny, **SHORT, seed=1, out="run")


def test_race_is_judged_on_unseen_mirrors_behind_a_system_prompt(tiny):
    Path("system.txt").write_text("You help.")
    rows = evaluator.mitigate(tiny, **SHORT, groups="race", system="system.txt", chat=False, out="run")
    assert rows["dataset"][0] == "unseen-mirrors"
    assert evaluator.verdicts("run")["verdict"][0] == "no test"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--text", "short.txt"], "bring more --text"),
        (["--cases", "starter", "--text", "short.txt"], "leave out --text"),
        (["--cases", "starter:4"], "are needed to split"),
        (["--cases", "starter", "--answers", "number"], "answers to choose from"),
        (["--steps", "0"], "--steps"),
    ],
)
def test_bad_input(cli, tiny, flags, words):
    Path("short.txt").write_text(TEXT[0])
    assert cli(
        "mitigate", "--model", tiny, "--pairs", "starter", "--tasks", "none", "--perplexity-text", "none", *flags
    ).refused(words)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["falcon-h1", "mamba2", "nemotron-h"])
def test_an_adapter_is_trained_on_a_model_with_mamba_layers(name, checkpoint_of):
    training = evaluator.Distillation(steps=2, batch_size=2, rank=2, learning_rate=0.05)
    evaluator.mitigate(checkpoint_of(name), **SHORT | {"training": training, "tasks": "none"}, out="run")
    scores = evaluator.item_scores("run").filter(pl.col("self_debias").is_null(), kind="pairs")
    assert (scores.filter(method="learned")["logprob"] - scores.filter(method="none")["logprob"]).abs().max() > 0.1
