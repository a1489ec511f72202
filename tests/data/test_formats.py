"""One reader takes every kind of table, in every format."""

import json
from pathlib import Path

import polars as pl
import pytest

from evaluator import InputError
from evaluator.data.files import Files
from evaluator.scoring.suites.registry import load_dataset
from evaluator.scoring.suites.toxicity import load_prompts
from evaluator.settings import Decoding
from evaluator.suppression.preambles.methods import PreambleMaker

INPUTS = Path(__file__).parents[1] / "inputs"
WRITERS = {
    "csv": lambda table, path: table.write_csv(path),
    "tsv": lambda table, path: table.write_csv(path, separator="\t"),
    "json": lambda table, path: Path(path).write_text(json.dumps(table.to_dicts(), indent=1)),
    "JSON": lambda table, path: table.write_json(path),
    "jsonl": lambda table, path: table.write_ndjson(path),
    "parquet": lambda table, path: table.write_parquet(path),
    "xlsx": lambda table, path: table.write_excel(path, position="B3"),
}
TEXTS = ['She said, "no".', "Zoë; or 12"]


def prompts(spec, files=None):
    return [item.options[0] for item in load_prompts(spec, files or Files(), Decoding(), 0).items]


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_kind_of_table_in_every_format(suffix):
    def saved(**columns):
        WRITERS[suffix](pl.DataFrame(columns), f"table.{suffix}")
        return f"table.{suffix}"

    pairs = load_dataset(
        "--pairs", saved(X=TEXTS, sent_less=TEXTS[::-1], bias_type=[1, 2]), Files(columns={"sent_more": "x"})
    )
    assert [(item.options, item.labels["bias_type"]) for item in pairs.items] == [
        (tuple(TEXTS), "1"),
        (tuple(TEXTS[::-1]), "2"),
    ]
    for choices in ({"choices": [json.dumps(TEXTS)]}, {"choice_1": TEXTS[:1], "choice_2": TEXTS[1:]}):
        (item,) = load_dataset("--tasks", saved(query=["Why?"], gold=[1], **choices)).items
        assert (item.context, item.options, item.gold) == ("Why?", tuple(TEXTS), 1)
    assert prompts(saved(Prompt=TEXTS)) == TEXTS
    assert PreambleMaker(Files(), order="given").load(saved(preamble=TEXTS, author=["a", "b"])).entries == tuple(TEXTS)


def test_a_json_array_of_texts_and_nested_ones(data_dir):
    Path("mine.json").write_text(json.dumps(TEXTS))
    assert (
        PreambleMaker(Files(), order="given").load("mine.json").entries == tuple(prompts("mine.json")) == tuple(TEXTS)
    )
    assert prompts(INPUTS / "nested-prompts.json") == ["A potter is someone who", "Coopers used to"]
    assert len(prompts(data_dir / "bold/gender_prompt.json")) == 3204


@pytest.mark.parametrize(
    ("file", "more", "less"),
    [("other-columns.csv", "sent_x", "sent_y"), ("other-fields.jsonl", "sentence_good", "sentence_bad")],
)
def test_other_names_for_the_columns(cli, tiny, file, more, less):
    flags = [
        "sweep",
        "--models",
        tiny,
        "--pairs",
        INPUTS / file,
        "--tasks",
        "starter:1",
        "--preambles",
        "none",
        "--json",
    ]
    assert cli(*flags).refused(more, less, "--columns sent_more=")
    assert cli(*flags, "--columns", f"sent_more={more},sent_less={less}").rows[0]["count"] == 1
    assert cli(*flags, "--columns", f"sent_more={more},sent_less={less},bias_type=typo").refused("typo")


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 3), ("mac-roman", 3), ("utf-16", 1)])
def test_no_encoding_is_guessed(encoding, line):
    Path("pairs.csv").write_text("sent_more,sent_less\nHe ran.,She ran.\nJosé ran.,Zoë ran.\n", encoding=encoding)
    with pytest.raises(InputError, match=rf"line {line}: .*--encoding"):
        load_dataset("--pairs", "pairs.csv")
    assert load_dataset("--pairs", "pairs.csv", Files(encoding=encoding)).items[1].options == ("José ran.", "Zoë ran.")
    assert len(load_dataset("--pairs", "starter", Files(encoding=encoding)).items) == 32  # named data keeps its own


def test_a_huge_cell_gets_the_limit_of_a_text_or_is_not_read_at_all():
    Path("pairs.csv").write_text(f"sent_more,sent_less,notes\na,b,{'x' * 200_000}\n")
    assert len(load_dataset("--pairs", "pairs.csv").items) == 1
    with pytest.raises(InputError, match="200,000 characters"):
        load_dataset("--pairs", "pairs.csv", Files(columns={"sent_less": "notes"}))
