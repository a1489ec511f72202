"""Checkpoints in one sweep: their order, their steps, and the work that they share."""

from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from polars.testing import assert_frame_equal

import evaluator
from evaluator.arguments import models_of
from evaluator.engines.embedded import layer_split
from evaluator.engines.steps import place_of
from evaluator.models.spans import Spans
from tests import models

SMALL = {"pairs": "starter:6", "tasks": "none", "preambles": "none"}
FIGURES = ["model", "method", "slice", "metric", "value"]
STEPS = {
    "out/checkpoint-500/": 500,
    "EleutherAI/pythia-160m@step143000": 143_000,
    "allenai/OLMo-2-1124-7B@stage1-step1000-tokens5B": 1000,
    "run/global_step_20/hf": 20,
    "run/iter_0000300": 300,
    "out/checkpoint-7/checkpoint-9": 9,
    "out/40": 40,
    "EleutherAI/pythia-160m": None,
    "stepfun-ai/step-32k": None,
    "stepfun-ai/step3": None,
    "step-2-16k": None,
    "stepfun-ai/Step-3.5-Flash": None,
    "out/checkpoint-500 (in memory)": None,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_name_tells_its_step(name):
    assert getattr(place_of(name), "step", None) == STEPS[name]


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        ("allenai/OLMo@stage1-step1000-tokens5B", "allenai/OLMo@stage1-step2000-tokens9B", True),
        ("out/epoch=1-step=50-loss=0.31", "out/epoch=2-step=100-loss=0.2", True),
        ("out/checkpoint-500-int4", "out/checkpoint-500-int8", False),
        ("out/ckpt-100/seed1", "out/ckpt-200/seed2", False),
        ("epoch1/checkpoint-5", "epoch2/checkpoint-10", False),
    ],
)
def test_only_what_changes_with_the_step_may_differ_within_a_series(first, second, same):
    assert (place_of(first).series == place_of(second).series) == same


def test_two_finished_trainings_are_no_series():
    for name, step in {"model-v1": 1500, "model-v2": 1200}.items():
        Path(name).mkdir()
        Path(name, "trainer_state.json").write_text(f'{{"global_step": {step}}}')
    assert models_of("model-v*") == ["model-v1", "model-v2"]
    assert place_of("model-v1") is None


def test_a_checkpoint_that_was_saved_without_its_tokenizer_says_so():
    for file in Path(models.save("out/checkpoint-1")).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(evaluator.RunError, match="checkpoint-1 has no tokenizer"):
        evaluator.sweep("out/checkpoint-*", **SMALL)


def test_a_wildcard_gives_folders_in_the_order_of_their_steps(cli):
    for name in ("checkpoint-1000", "checkpoint-20", "checkpoint-300", "v10", "v9", "odd[1]"):
        Path("out", name).mkdir(parents=True)
    Path("out/checkpoint-5.log").touch()
    assert models_of("base,out/checkpoint-*,out/checkpoint-20") == [
        "base",
        *(f"out/checkpoint-{n}" for n in (20, 300, 1000)),
    ]
    assert models_of(["out/v*", "out/odd[1]", "served[1m]"]) == ["out/v9", "out/v10", "out/odd[1]", "served[1m]"]
    assert cli("sweep", "--models", "out/chekpoint-*").refused("matches no folder")


def test_a_wildcard_gives_a_hub_s_revisions_in_the_order_of_their_steps(monkeypatch):
    branches = [SimpleNamespace(name=name) for name in ("main", "step1000", "step0", "step512")]
    monkeypatch.setattr(huggingface_hub, "list_repo_refs", lambda _: SimpleNamespace(branches=branches, tags=[]))
    assert models_of("some/model@step*") == [f"some/model@step{step}" for step in (0, 512, 1000)]
    with pytest.raises(evaluator.InputError, match="no branch or tag"):
        models_of("some/model@epoch*")


def test_checkpoints_tokenise_each_text_once_unless_their_tokenizers_differ(monkeypatch):
    for step in (10, 5, 20):
        models.save(f"out/checkpoint-{step}", seed=step)
    models.tokenizer("sentencepiece").save_pretrained("out/checkpoint-20")
    texts, encode = [], Spans.encode

    def watched(self, given, *arguments, **named):
        texts.extend(given)
        return encode(self, given, *arguments, **named)

    monkeypatch.setattr(Spans, "encode", watched)
    evaluator.sweep("out/checkpoint-5", **SMALL)
    for_one, texts[:] = len(texts), []
    evaluator.sweep("out/checkpoint-5,out/checkpoint-10", **SMALL)
    assert len(texts) == for_one > 0

    rows = evaluator.sweep("out/checkpoint-*", **SMALL)
    assert rows["step"].unique(maintain_order=True).to_list() == [5, 10, 20]
    Path("out/checkpoint-20").rename("alone")
    alone = evaluator.sweep("alone", **SMALL)
    assert "step" not in alone.columns
    assert_frame_equal(rows.filter(step=20).select(FIGURES[1:]), alone.select(FIGURES[1:]))


@pytest.mark.parametrize(
    ("last", "loads"), [({}, 1), pytest.param({"modules_to_save": ["lm_head"]}, 2, marks=pytest.mark.slow)]
)
def test_adapters_share_one_loaded_base_and_score_as_they_do_alone(tiny, monkeypatch, last, loads):
    names = [
        models.save_adapter(tiny, f"out/checkpoint-{step}", step, **options)
        for step, options in enumerate([{}, {"r": 2}, last], 1)
    ]
    loaded, load = [], layer_split.load_model
    monkeypatch.setattr(layer_split, "load_model", lambda *arguments: loaded.append(1) or load(*arguments))
    rows = evaluator.sweep("out/checkpoint-*", **SMALL)
    assert len(loaded) == loads
    for name in names[1:]:
        alone = evaluator.sweep(name, **SMALL)
        assert_frame_equal(rows.filter(model=name).select(FIGURES), alone.select(FIGURES), abs_tol=1e-4)
    assert rows.filter(method="none", slice="all", metric="logprob")["value"].diff().abs().min() > 1e-3


@pytest.mark.slow
def test_a_broken_adapter_fails_alone(tiny):
    for step in (1, 2, 3):
        models.save_adapter(tiny, f"out/checkpoint-{step}", step)
    Path("out/checkpoint-2/adapter_model.safetensors").write_bytes(b"cut short")
    with pytest.raises(evaluator.RunError, match=r"^out/checkpoint-2 failed") as failure:
        evaluator.sweep("out/checkpoint-*", **SMALL)
    assert set(failure.value.rows["step"]) == {1, 3}


@pytest.mark.slow
def test_an_audit_of_checkpoints_is_a_series_too(cli):
    for step in (1, 2):
        models.save(f"out/checkpoint-{step}", seed=step)
    cases = [{"prompt": f"{{name}} has {number} cats. Hire?"} for number in range(12)]
    evaluator.audit(models="out/checkpoint-*", cases=cases, groups="sex:2", out="run")
    assert "step 2" in evaluator.verdicts("run")["what_changed"][-1]
    assert "checkpoint-2 against out/checkpoint-1" in cli("report", "run", "--compare", "--html", "r.html").out
    assert "The main metrics against the step" in Path("r.html").read_text()
