from pathlib import Path

import pytest
from huggingface_hub import ModelCard

import evaluator
from evaluator.integrations.model_card import BEGIN, END
from tests import models

BEFORE = "---\n# written by hand\nlanguage: no\nlicense: 'mit'  # or ask\n"
INDEX = """\
model-index:
- name: Mine
  results:
  - task: {type: text-generation}
    dataset: {name: ARC, type: ai2_arc, note: kept}
    metrics: [{type: acc, value: 41.5}]
"""
AFTER = "# what it is for\ntags: [blå]\n---\n\n# Mine\n\nText, and a rule:\n\n---\n\nMore text."


def figures(path):
    return {(each.dataset_name, each.metric_type): each for each in ModelCard.load(path).data.eval_results}


def test_a_new_card_has_the_verdict_and_the_plain_models_figures(exported, tiny, cli):
    assert cli("report", exported, "--model-card", "README.md").status == 0
    rows = evaluator.make_report(exported).filter(method="none", slice="all").drop_nulls("role")
    found = figures("README.md")
    assert len(found) == rows.height > 2
    for row in rows.to_dicts():
        result = found[row["dataset"], row["metric"]]
        assert result.metric_value == pytest.approx(row["value"], rel=1e-5)
        assert result.metric_args["low"] == pytest.approx(row["low"], rel=1e-5)
    text = Path("README.md").read_text()
    assert evaluator.verdicts(exported)["is_it_biased"][0][:30] in text
    assert str(Path(tiny).parent) not in text and "instruct" not in text


@pytest.mark.parametrize(
    "index", ["", INDEX, "model-index:\n- name: Mine\n  results: []\n"], ids=["no", "one", "empty"]
)
@pytest.mark.parametrize(("bom", "newline"), [("", "\n"), ("\ufeff", "\r\n")], ids=["unix", "windows"])
def test_the_rest_of_a_card_stays_as_it_was(exported, index, bom, newline):
    card = Path("README.md")
    card.write_text(bom + BEFORE + index + AFTER, newline=newline)
    evaluator.make_report(exported, model_card=card)
    once = card.read_bytes().decode()
    assert once.startswith(bom + BEFORE.replace("\n", newline))
    assert all(part.replace("\n", newline) in once for part in AFTER.partition("---\n"))
    assert once.count("\n") == once.count(newline)
    data = ModelCard(once.removeprefix(bom)).data
    assert data.model_name == ("Mine" if index else "tiny")
    assert ("note: kept" in once) == (41.5 in [each.metric_value for each in data.eval_results]) == (index == INDEX)

    card.write_bytes(f"{once}Added later.".replace("## Bias", "## Stale").encode())
    evaluator.make_report(exported, model_card=card)
    assert card.read_bytes().decode() == f"{once}Added later."


@pytest.mark.parametrize(
    "content",
    [
        b"---\nlicense: [mit\n---\nText",
        b"---\n- a list\n---\nText",
        b"---\nmodel-index: yes\n---\nText",
        b"---\n{license: mit}\n---\nText",
        f"{BEGIN}\nMy own text".encode(),
        f"{END}\nMy own text\n{BEGIN}".encode(),
        "Blå".encode("latin-1"),
    ],
)
def test_a_card_that_cannot_be_read_is_left_alone(exported, cli, content):
    Path("README.md").write_bytes(content)
    assert cli("report", exported, "--model-card", "README.md", "--csv", "rows.csv").refused(
        "README.md", "left as it was"
    )
    assert Path("README.md").read_bytes() == content and not Path("rows.csv").exists()


def test_of_several_models_a_card_takes_the_one_in_its_folder(tiny, cli):
    rows = evaluator.sweep(
        [tiny, models.save("next", seed=3)], pairs="starter", tasks="none", preambles="none", out="run"
    )
    assert cli("report", "run", "--model-card", "README.md").refused("one model")
    assert cli("report", "run", "--model-card", "next/README.md").status == 0
    expected = rows.filter(model="next", metric="rbs", slice="all")["value"].item()
    assert figures("next/README.md")["starter", "rbs"].metric_value == pytest.approx(expected, rel=1e-5)
