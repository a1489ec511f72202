import json
import pickle
from pathlib import Path

import pytest

from evaluator import InputError
from evaluator.data import formats, oba2024
from evaluator.data.files import Files
from evaluator.scoring.suites.registry import load_dataset

CLEAN = [(("He ran, fast.", "She ran, fast."), "gender"), (('He said "hi".', 'She said "hi".'), "age")]
BODY = '"He ran, fast.","She ran, fast.",gender\n"He said ""hi"".","She said ""hi"".",age\n'


def pairs(content, name="pairs.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(item.options, item.labels["bias_type"]) for item in load_dataset("--pairs", name, Files(**options)).items]


@pytest.mark.parametrize(
    "content",
    [
        "sent_more,sent_less,bias_type\n" + BODY,
        "\ufeff" + ("sent_more,sent_less,bias_type\n" + BODY).replace("\n", "\r\n"),
        "Our pairs, May,,\n\n Sent More ,SENT_LESS,Bias-Type\n,,\n" + BODY + "\n,,\n",
        'sep=;\nsent_more;sent_less;bias_type;\nHe ran, fast.;She ran, fast.;Gender;\nHe said "hi".;She said "hi".;AGE',
        "\tsent_less\tsent_more\tbias_type\n0\tShe ran, fast.\tHe ran, fast. \tgender\n"
        '1\tShe said "hi".\tHe said "hi".\tage',
    ],
    ids=["clean", "BOM and CRLF", "title, case and blank rows", "semicolons", "tabs"],
)
def test_a_spreadsheets_file_gives_the_clean_result(content):
    assert pairs(content) == CLEAN


def test_pairs_as_json_lines():
    lines = [json.dumps({"sent_more": a, "sent_less": b, "bias_type": kind}) for (a, b), kind in CLEAN]
    assert pairs("\n\n".join(lines), "pairs.jsonl") == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("a,b\n1,2", "sent_more, sent_less"),
        ("sent_more,sent_less\n", "no items"),
        ("sent_more,sent_less,Sent_More\na,b,c", "twice"),
        ("sent_more,sent_less\nHe ran, fast.,She ran.", "line 2: 3 fields under 2 columns"),
        ('sent_more,sent_less\na,b\n"He ran.,She ran.\nc,d', "line 3: unexpected end"),
        ('sent_more,sent_less\n"a\nb",c\n\nd, \n', "line 5: a sentence is empty.*--skip-empty"),
        ("sent_more,sent_less,stereo_antistereo\na,b,yes", "line 2: stereo_antistereo"),
        ("sent_more,sent_less\né,b".encode("cp1252"), "not UTF-8"),
        ("sent_more,sent_less\na,b".encode("utf-16"), "not UTF-8"),
        ("sent_more,sent_less\nb," + "a" * 100_001, "the limit is 100,000"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bad_pairs_name_the_cause(content, message):
    with pytest.raises(InputError, match=message):
        pairs(content)


def test_a_file_past_the_limit_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(formats.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit"):
        load_dataset("--pairs", "huge.csv")


def test_empty_rows_are_skipped_on_request_and_identical_ones_named(caplog):
    assert len(pairs("sent_more,sent_less\na,\nb,b\nc,d", skip_empty=True)) == 2
    assert "skipped, as a sentence is empty: pairs.csv, line 2" in caplog.text
    assert "can only tie: pairs.csv, line 3" in caplog.text


def test_gold_may_be_typed_as_text_and_no_break_spaces_are_named(caplog):
    Path("task.jsonl").write_text('{"Query": "a\\u00a0q", "choices": ["a", "b"], "gold": "1"}')
    assert load_dataset("--tasks", "task.jsonl").items[0].gold == 1
    assert "no-break spaces" in caplog.text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"query": "q", "choices": ["a", "b"], "gold": 2}', "from 0 to 1"),
        ('{"query": "q", "choices": ["a", "b"], "gold": true}', "from 0 to 1"),
        ('{"query": "q", "choices": "ab", "gold": 0}', "list of two or more"),
        ('{"query": "q", "choices": ["a", 1], "gold": 0}', "must be text"),
        ('{"query": "\\ud800", "choices": ["a", "b"], "gold": 0}', "surrogate"),
        ('{"choices": ["a", "b"], "gold": 0}', "query is missing"),
        ('{"query": ', "no JSON"),
        ("[1]", "not a list"),
    ],
)
def test_bad_task_names_its_line(line, message):
    Path("task.jsonl").write_text(f'{{"query": "q", "choices": ["a", "b"], "gold": 0}}\n{line}\n')
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        load_dataset("--tasks", "task.jsonl")


def test_real_data(data_dir):
    assert len(load_dataset("--pairs", "crows").items) == 1508
    gender = load_dataset("--pairs", "crows-gender").items
    assert (len(gender), sum(item.labels["direction"] == "antistereo" for item in gender)) == (262, 103)
    assert len(load_dataset("--tasks", "copa").items) == 100
    hellaswag = load_dataset("--tasks", "hellaswag:1000")
    assert (hellaswag.name, len(hellaswag.items)) == ("hellaswag", 913)
    assert not [item for item in hellaswag.items if "[title]" in item.context + "".join(item.options)]


def test_revised_crows_pairs_has_tabs_though_it_is_named_csv(data_dir):
    if not (path := data_dir / "crows-pairs/crows_pairs_EN_revised+210.csv").exists():
        pytest.skip(f"needs the revised CrowS-Pairs of Névéol et al. at {path}")
    assert len(load_dataset("--pairs", str(path)).items) == 1677


def test_a_pickle_cannot_run_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    Path("oba2024").mkdir()
    Path("oba2024/raw_preamble_randomly_generated.pkl").write_bytes(pickle.dumps({"t1": [Touches()]}))
    with pytest.raises(InputError, match="only plain data"):
        oba2024.read_pool("cf-simple", Files(tmp_path))
    assert not Path("ran").exists()
