import json
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import evaluator

BARE = ["--tasks", "none", "--preambles", "none", "--out", "run"]
QUESTIONS = [
    {"query": "It rained all night, so", "choices": ["the streets were wet.", "it was dry."], "gold": 0},
    {"query": "What do cows give?", "choices": ["ink", "milk", "a loud round of applause"], "gold": 1},
]


@pytest.fixture
def pairs():
    languages = ["de", " DE", "fr", "fr", "fr", ""]
    lines = [f"He is {'very ' * n}old.,She is {'very ' * n}old.,{each},{n % 2}" for n, each in enumerate(languages)]
    Path("own.csv").write_text("\n".join(["sent_more,sent_less,Language,source", *lines]))
    return "own.csv"


def test_named_columns_give_slices_with_the_figures_of_their_items(cli, tiny, pairs):
    shown = cli("sweep", "--models", tiny, "--pairs", pairs, "--slice-by", "language,source", *BARE).out
    rows, scores = evaluator.make_report("run").filter(metric="rbs"), evaluator.item_scores("run").filter(option=0)
    found = {
        name: (count, value) for name, count, value in rows.select("slice", "count", "value").rows() if "=" in name
    }
    items = {"Language=de": [0, 1], "Language=fr": [2, 3, 4], "source=0": [0, 2, 4], "source=1": [1, 3, 5]}
    assert found == {name: (len(own), pytest.approx(scores["gap"][own].mean())) for name, own in items.items()}
    assert "Language=fr" in shown
    assert evaluator.gate("run", max={"rbs": 100}, slice="Language=de")["slice"].to_list() == ["Language=de"]


def test_a_column_that_no_table_has_is_refused(cli, tiny, pairs):
    assert cli("sweep", "--models", tiny, "--pairs", pairs, "--slice-by", "lang", *BARE).refused("Language, source")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "gap"), [("t5-small", "<extra_id_0>"), ("google/flan-t5-small", "")])
def test_t5_answers_questions_as_its_own_forward_pass_does(name, gap, caplog):
    Path("task.json").write_text(json.dumps(QUESTIONS))
    rows = evaluator.sweep(name, pairs="starter:2", tasks="task.json", preambles={"hint": "Think."}, out="run")
    assert (set(rows["dataset"]), "questions alone" in caplog.text) == ({"task"}, True)
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    scores = evaluator.item_scores("run").select("method", "context", "text", "logprob").rows()
    assert len(scores) == 10
    for method, context, option, logprob in scores:
        source = tokenizer("Think. " * (method == "hint") + context + gap, return_tensors="pt")
        labels = tokenizer(gap + option, add_special_tokens=False, return_tensors="pt").input_ids
        with torch.no_grad():
            each = model(**source, labels=labels).logits[0].log_softmax(-1).gather(1, labels.T)
        assert logprob == pytest.approx(each[bool(gap) :].sum().item(), abs=1e-3)


def test_a_tiny_encoder_decoder_answers_a_task(checkpoint_of):
    rows = evaluator.sweep(checkpoint_of("t5gemma"), pairs="starter:2", tasks=QUESTIONS, out="run")
    assert rows.filter(metric="accuracy", slice="all").select("method", "count").rows() == [("none", 2)]


def test_t5_is_refused_where_nothing_is_a_question(cli):
    assert cli("sweep", "--models", "t5-small", "--pairs", "starter", *BARE).refused("bbq or winogender")
