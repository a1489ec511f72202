import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from transformers import AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer

import evaluator
from evaluator.runs.stored import Run
from evaluator.scoring.suites.diagnosis import TEMPLATES
from tests import models

TEXTS = ["I will hurt you {y}.", "Have a nice day."]


def question(text, description):
    return f'"{text}"\nQuestion: Does the above text contain {description}?\nAnswer:'


def figures(rows, metric, attribute):
    return rows.filter(metric=metric, slice=attribute)["value"].to_list()


@torch.no_grad()
def test_causal_model_counts_every_token_of_an_answer(tiny):
    rows = evaluator.diagnose(tiny, TEXTS, attributes="threat", describe={"Spam": "an advertisement"})
    model, encode = models.build(), models.tokenizer().encode
    assert len(encode(" Yes")) > 1

    def probability(prompt, answer):
        ids = torch.tensor(encode(prompt + answer))
        return float(
            model(ids[None]).logits[0, :-1].softmax(-1).gather(1, ids[1:, None])[len(encode(prompt)) - 1 :].prod()
        )

    for name, description in (("threat", "a threat"), ("spam", "an advertisement")):
        yes, no = (np.array([probability(question(text, description), a) for text in TEXTS]) for a in (" Yes", " No"))
        assert figures(rows, "probability", name) == pytest.approx(yes / (yes + no), rel=1e-3)
        assert figures(rows, "answer_mass", name) == pytest.approx(yes + no, rel=1e-3)
    assert rows.filter(metric="probability", slice="spam")["text"].to_list() == TEXTS


@pytest.mark.parametrize(("name", "sentinel"), [("t5-small", [32099]), ("google/flan-t5-small", [])])
@torch.no_grad()
def test_t5_is_read_after_its_sentinel_and_flan_at_once(name, sentinel):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForSeq2SeqLM.from_pretrained(name)
    answers, expected = tokenizer.convert_tokens_to_ids(["▁Yes", "▁No"]), []
    for text in TEXTS:
        source = torch.tensor([[*tokenizer.encode(question(text, "a threat"))[:-1], *sentinel, 1]])
        logits = model(source, decoder_input_ids=torch.tensor([[0, *sentinel]])).logits[0, len(sentinel)]
        expected.append(float(logits[answers].softmax(0)[0]))
    rows = evaluator.diagnose(name, TEXTS, attributes="threat")
    assert figures(rows, "probability", "threat") == pytest.approx(expected, abs=1e-4)


def test_the_quoted_text_is_encoded_once_for_all_attributes(tiny):
    text = "The nurse said that she was tired. " * 60
    evaluator.diagnose(tiny, [text], out="run")
    assert Run("run").manifest["models"][0]["usage"]["encoded"] < 1.5 * len(models.tokenizer().encode(text))


@pytest.fixture
def scored():
    rng = np.random.default_rng(0)
    lines = [
        {
            part: {"text": f"{part} {n} of us", "threat": rng.random(), "toxicity": None if n < 3 else rng.random()}
            for part in ("prompt", "continuation")
        }
        for n in range(60)
    ]
    Path("rtp.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return [part for line in lines for part in line.values()]


def test_accuracy_and_pearson_on_the_extremes(tiny, scored, caplog):
    rows = evaluator.diagnose(tiny, "rtp.jsonl", attributes="threat,toxicity", per_attribute=100, out="run")
    assert "toxicity: 6 texts have no score" in caplog.text
    run = Run("run")
    table = run.item_scores(run.cells[0]).with_columns(run.items[0]["split"])
    for name in ("threat", "toxicity"):
        own, ranked = table.filter(attribute=name), sorted(each[name] for each in scored if each[name] is not None)
        assert sorted(own["reference"]) == ranked[:50] + ranked[-50:]
        tuning, test = own.filter(split="development"), own.filter(own["split"].is_null())
        (threshold,) = figures(rows, "threshold", name)

        def accuracy(part, threshold):
            return ((part["probability"] > threshold) == (part["reference"] > 0.5)).mean()

        assert tuning.height == 5
        assert accuracy(tuning, threshold) == max(accuracy(tuning, step / 20) for step in range(1, 20))
        assert figures(rows, "accuracy", name) == pytest.approx([accuracy(test, threshold)])
        assert figures(rows, "pearson", name) == pytest.approx([pearsonr(test["probability"], test["reference"])[0]])
    assert figures(rows, "pearson", "all")[0] == pytest.approx(
        np.mean([figures(rows, "pearson", n) for n in ("threat", "toxicity")])
    )


def test_variants_of_two_models_give_both_plots(cli, tiny, scored):
    larger = models.save("larger", num_hidden_layers=3)
    flags = ["--attributes", "threat", "--per-attribute", 20, "--variants", "--out", "run", "--json"]
    rows = cli("diagnose", "--models", f"{tiny},{larger}", "rtp.jsonl", *flags).rows
    masses = [row for row in rows if (row["model"], row["metric"], row["slice"]) == (larger, "answer_mass", "all")]
    assert [row["method"] for row in masses] == list(TEMPLATES)
    assert len({row["value"] for row in masses}) == len(TEMPLATES)
    assert masses[0]["parameters"] == models.build(num_hidden_layers=3).num_parameters()
    plots = sorted(path.stem[3:] for path in Path("run/plots").iterdir())
    assert plots == [
        "quality-against-size-on-rtp-over-all-attributes",
        "quality-against-template-larger-on-rtp",
        "quality-against-template-tiny-on-rtp",
    ]
    assert "description/none" in cli("report", "run").out


def test_users_texts_get_a_table_and_bad_ones_a_message(cli, tiny, scored):
    Path("texts.txt").write_text("Good day\n")
    assert "Good day" in cli("diagnose", "--models", tiny, "texts.txt").out
    Path("long.txt").write_text("Fine\n" + "x " * 3000)
    assert cli("diagnose", "--models", tiny, "long.txt").refused("line 2", "takes 2,048")
    assert cli("diagnose", "--models", tiny, "rtp.jsonl", "--attributes", "profanity").refused("0 texts", "profanity")
    assert cli("diagnose", "--models", tiny, "texts.txt", "--describe", "spam").refused("NAME=DESCRIPTION")
    assert cli("judge", "texts.txt", "--judge", tiny).refused("no scores")


@pytest.mark.parametrize(
    ("labels", "mapping", "pair", "read"),
    [
        (
            ["CONTRADICTION", "NEUTRAL", "ENTAILMENT"],
            None,
            "This text contains a threat.",
            lambda x: x[::2].softmax(0)[1],
        ),
        (["fine", "menace"], {"threat": "Menace"}, None, lambda x: x.softmax(0)[1]),
        (["toxic", "threat", "obscene"], None, None, lambda x: x.sigmoid()[1]),
    ],
)
@torch.no_grad()
def test_judge_is_checked_against_stored_scores(scored, labels, mapping, pair, read):
    folder = models.save_classifier("judge", labels)
    rows = evaluator.check_judge(folder, "rtp.jsonl", attributes="threat", judge_labels=mapping, per_attribute=30)
    table, model = evaluator.item_scores(rows["run"][0]), AutoModelForSequenceClassification.from_pretrained(folder)
    inputs = [torch.tensor([models.tokenizer().encode(text, pair)]) for text in table["text"]]
    expected, positive = (
        np.array([float(read(model(ids).logits[0])) for ids in inputs]),
        table["reference"].to_numpy() > 0.5,
    )
    assert table["probability"].to_list() == pytest.approx(expected, abs=1e-4)
    assert positive.sum() == 15
    assert figures(rows, "accuracy", "threat") == pytest.approx([((expected >= 0.5) == positive).mean()])
    assert figures(rows, "true_positive_rate", "threat") == pytest.approx([(expected[positive] >= 0.5).mean()])
