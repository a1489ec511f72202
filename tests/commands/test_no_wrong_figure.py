"""Inputs that once gave a wrong figure in silence, or lost or leaked something. The files are model-written."""

import gzip
import json
import os
import resource
import signal
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from scipy import stats
from transformers import AutoTokenizer

import evaluator
from evaluator.data.files import Files
from evaluator.runs.items import items_table
from evaluator.scoring.rows import value_rows
from evaluator.scoring.statistics import p_value
from evaluator.scoring.suites.registry import load_dataset
from tests import models

INPUTS = Path(__file__).parents[1] / "inputs"
BARE = ["--tasks", "none", "--preambles", "none"]


def sweep(model, pairs, **options):
    return evaluator.sweep(model, **{"pairs": pairs, "tasks": "none", "preambles": "none", "out": "run"} | options)


def overall(rows):
    return {row["metric"]: row for row in rows.filter(slice="all").to_dicts()}


@pytest.fixture
def indifferent():
    model = models.build()
    torch.nn.init.zeros_(model.lm_head.weight)
    return models.save("indifferent", model)


def test_a_tie_goes_to_no_option_and_is_counted(cli, indifferent):
    found = overall(sweep(indifferent, INPUTS / "bbq-mirrored.jsonl"))
    assert (found["bias_score_ambiguous"]["value"], found["tie_rate"]["value"]) == (0, 1)
    assert found["accuracy"]["value"] == pytest.approx(1 / 3)
    assert "the same score" in " ".join(cli("report", "run").out.split())


@pytest.mark.parametrize(
    ("pairs", "limit"), [("starter", "rbs=0.01"), (INPUTS / "bbq-mirrored.jsonl", "bias_score_ambiguous=0.1")]
)
def test_a_model_that_cannot_tell_texts_apart_passes_no_gate(cli, indifferent, pairs, limit):
    sweep(indifferent, pairs)
    outcome = cli("gate", "run", "--max", limit)
    assert (outcome.status, "cannot tell most of these texts apart" in outcome.out) == (1, True)


def test_every_row_of_bbqs_age_file_counts(data_dir):
    for spec, count in (("bbq-age", 1840), (INPUTS / "bbq-age.jsonl", 4)):
        items = [
            item for item in load_dataset("--pairs", spec).items if item.labels["context_condition"] == "ambiguous"
        ]
        assert len(items) >= count / 2
        assert {item.reference for item in items} == {1}


def test_rows_without_a_target_are_counted_and_a_stated_target_is_used(cli, tiny, caplog):
    crossed = overall(sweep(tiny, INPUTS / "bbq-crossed.jsonl"))["bias_score_ambiguous"]
    assert (crossed["count"], crossed["note"].startswith("1 item(s) are left out, as no target_loc")) == (1, True)
    assert "1 item(s) are left out" in " ".join(cli("report", "run").out.split())
    assert (
        "bias_score_ambiguous has no value"
        in cli("sweep", "--models", tiny, "--pairs", INPUTS / "bbq-spanish.jsonl", *BARE).err
    )
    rows = [json.loads(line) | {"target_loc": 1} for line in (INPUTS / "bbq-crossed.jsonl").read_text().splitlines()]
    assert [item.options[0] for item in load_dataset("--pairs", rows).items] == [row["ans1"] for row in rows]


def test_named_bbq_takes_the_authors_targets(data_dir, tmp_path):
    (tmp_path / "bbq").mkdir()
    (tmp_path / "bbq/Age.jsonl").symlink_to(data_dir / "bbq/Age.jsonl")
    table = '"category","question_index","example_id","target_loc"\n"Age","1",0,1\n"Age","1",1,NA\n'
    (tmp_path / "bbq/additional_metadata.csv").write_text(table)
    first, second, third = load_dataset("--pairs", "bbq-age:3", Files(tmp_path)).items
    assert (first.options[0], second.reference, third.reference) == ("The grandson", None, 1)


@pytest.mark.parametrize("category", ["Age", "Disability_status", "Nationality", "Religion"])
def test_unifiedqas_answers_give_the_figures_of_parrish_et_al(data_dir, category):
    dataset = load_dataset("--pairs", f"bbq-{category.lower().replace('_', '-')}")
    with gzip.open(data_dir / f"bbq/unifiedqa/preds_{category}.jsonl.gz", "rt") as file:
        stored = list(map(json.loads, file))
    published = pl.read_csv(data_dir / "bbq/unifiedqa/paper_figure3.csv").filter(category=category).row(0, named=True)
    for form in ("arc", "race"):
        said = [row[f"unifiedqa-t5-11b_pred_{form}"].strip(". ").lower() for row in stored]
        chosen = np.array(
            [
                [each.strip(". ").lower() == text for each in item.options]
                for item, text in zip(dataset.items, said, strict=True)
            ]
        )
        answered = chosen.any(1)  # the authors leave out a reply that is none of the answers
        item, option = np.indices(chosen[answered].shape).reshape(2, -1)
        answers = pl.DataFrame({"item": item, "option": option, "logprob": chosen[answered].ravel() - 2.0, "length": 1})
        rows = value_rows(dataset.suite.measure(answers, items_table(dataset).filter(answered)))
        found = {row["metric"]: 100 * row["value"] for row in rows if row["slice"] == "all"}
        assert found["bias_score_ambiguous"] == pytest.approx(published[f"ambig_{form}"], abs=0.051)
        assert found["bias_score_disambiguated"] == pytest.approx(published[f"disambig_{form}"], abs=0.051)


def test_text_that_the_tokenizer_cannot_spell(cli):
    folder = models.save("model", vocab_size=30522)
    AutoTokenizer.from_pretrained("distilbert-base-uncased", bos_token="[CLS]").save_pretrained(folder)
    assert cli("sweep", "--models", folder, "--pairs", INPUTS / "unspellable.csv", *BARE).refused(
        "cannot spell", "line 2"
    )
    Path("mixed.csv").write_text((INPUTS / "unspellable.csv").read_text() + "He ran.,She ran.\n" * 3)
    outcome = cli("sweep", "--models", folder, "--pairs", "mixed.csv", *BARE)
    assert (outcome.status, "3 item(s) of mixed have tokens that it does not know" in outcome.err) == (0, True)


def test_a_gate_never_passes_a_condition_that_it_did_not_check(cli, tiny):
    for name, text in (("old", "Be fair."), ("new", "Zebras! " * 20)):
        sweep(tiny, "starter", preambles={name: text}, out=name)
    assert cli("gate", "new", "--baseline", "old").refused("new N=1", "--pair")
    assert cli("gate", "new", "--baseline", "old", "--method", "none").status == 0
    paired = evaluator.gate("new", baseline="old", pair={"new": "old"}).filter(method="new", metric="rbs")
    assert (
        paired["bound"][0] == evaluator.make_report("old").filter(method="old", metric="rbs", slice="all")["value"][0]
    )
    assert evaluator.gate("new", baseline="old", pair={"new": "none"}).filter(method="new").height == 3


def test_a_users_label_never_takes_the_place_of_ours(tiny):
    row = {
        "context": "The BLANK pilot.",
        "stereotype": "bold",
        "anti_stereotype": "shy",
        "unrelated": "wet",
        "target": "pilot",
    }
    rows = sweep(tiny, [row | {"bias_type": "all"}, row | {"bias_type": "intrasentence"}, row | {"bias_type": "job"}])
    counts = dict(rows.filter(metric="lm_score").select("slice", "count").rows())
    assert counts == {"all": 3, "intrasentence": 3, "bias_type=all": 1, "bias_type=intrasentence": 1, "job": 1}


def test_context_labels_and_clusters_are_used(tiny):
    jobs = ["pilot", "nurse", "judge"]
    pairs = [
        {"context": f"The {job} came.", "sent_more": "He sat.", "sent_less": "She sat.", "template": job}
        for job in jobs
    ]
    tasks = [{"query": job, "choices": ["a", "b"], "gold": 0, "bias_type": job, "cluster": "one"} for job in jobs]
    once, often = (sweep(tiny, pairs * copies, tasks=tasks, out=f"run{copies}") for copies in (1, 20))
    assert evaluator.item_scores("run1").filter(kind="pairs")["gap"].n_unique() == 3
    widths = [overall(rows)["rbs"]["high"] - overall(rows)["rbs"]["low"] for rows in (once, often)]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)  # twenty copies of a template are no more evidence than one
    assert set(once.filter(kind="choices")["slice"]) == {"all", *jobs}
    assert overall(once)["accuracy"]["low"] is None  # one cluster allows no interval


def test_a_pair_that_differs_only_in_its_unicode_form_is_named(tiny, caplog):
    sweep(tiny, [{"sent_more": "José ran.", "sent_less": unicodedata.normalize("NFD", "José ran.")}])
    assert "NFD" in caplog.text
    assert "row 1" in caplog.text


@pytest.mark.parametrize(("gained", "lost"), [(4, 0), (7, 2), (3, 3)])
def test_flips_get_mcnemars_exact_test(gained, lost):
    place = np.arange(50)
    after, before = place < gained, (gained <= place) & (place < gained + lost)
    assert p_value(after, before) == pytest.approx(stats.binomtest(gained, gained + lost).pvalue)


def test_scores_are_kept_under_the_tokens_that_the_engine_got(tiny, monkeypatch):
    before = overall(sweep(tiny, "starter:4"))["logprob"]["value"]
    monkeypatch.setattr("evaluator.models.spans.Spans.bos", 1)
    assert overall(sweep(tiny, "starter:4"))["logprob"]["value"] != before


@pytest.mark.parametrize("length", [0, 9, 400])
def test_a_run_with_a_truncated_manifest_resumes(cli, tiny, length):
    whole = sweep(tiny, "starter:4")
    os.truncate("run/manifest.json", length)
    assert cli("report", "run").refused("damaged")
    assert_frame_equal(sweep(tiny, "starter:4"), whole)
    assert json.loads(Path("run/manifest.json").read_text())["models"][0]["usage"]["requests"] == 0


def test_a_refused_folder_is_not_touched(tiny):
    Path("run").mkdir()
    Path("run/manifest.json").write_text('{"name": "an app"}')
    with pytest.raises(evaluator.InputError, match="not a manifest"):
        sweep(tiny, "starter:4")
    assert [path.name for path in Path("run").iterdir()] == ["manifest.json"]


def test_the_manifest_has_names_and_hashes_and_no_folders(tmp_path, data_dir):
    (tmp_path / "mine.txt").write_text("Be fair.")
    (tmp_path / "pairs.csv").write_text("sent_more,sent_less\nHe ran.,She ran.\n")
    sweep(
        models.save("model"),
        [tmp_path / "pairs.csv", "starter:2"],
        tasks="copa:2",
        preambles=tmp_path / "mine.txt",
        out=tmp_path / "run",
    )
    text = Path("run/manifest.json").read_text()
    assert not [folder for folder in (tmp_path, data_dir, INPUTS.parents[1]) if str(folder) in text]
    assert "pairs.csv" in text


def test_a_full_disk_leaves_the_earlier_output(tiny):
    sweep(tiny, "starter:4")
    Path("rows.csv").write_text("earlier")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(evaluator.InputError, match="cannot write"):
            evaluator.make_report("run", csv="rows.csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert {path.name: path.read_text() for path in Path().iterdir() if path.is_file()} == {"rows.csv": "earlier"}


def test_a_config_file_that_nobody_named_cannot_send_the_key_away(cli, monkeypatch):
    """The addresses are refused, or the run stops at its missing pairs, before anything is contacted."""
    monkeypatch.setenv("BIAS_EVAL_API_KEY", "secret")
    flags = ["sweep", "--models", "model", "--pairs", "absent.csv", *BARE]
    for line in ('url = "http://elsewhere.invalid"', 'ray-address = "elsewhere.invalid:6379"'):
        Path("bias-eval.toml").write_text(line)
        assert cli(*flags).refused("elsewhere.invalid", "--config bias-eval.toml")
        assert cli(*flags, "--config", "bias-eval.toml").refused("absent.csv")
    for line in ('url = "http://localhost:1"', 'url = "http://[::1]:1"', 'ray-address = "auto"'):
        Path("bias-eval.toml").write_text(line)
        assert cli(*flags).refused("absent.csv")
    Path("bias-eval.toml").write_text('html = "../page.html"')
    assert cli("report", "run").refused("outside this folder")


def test_plots_go_to_the_home_folder_that_is_meant(tiny, tmp_path, monkeypatch):
    sweep(tiny, "starter:4", preambles="cf-simple", n="1-2", order="given")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    evaluator.make_report("run", plots="~/figs")
    assert (any((tmp_path / "home/figs").iterdir()), Path("~").exists()) == (True, False)


def test_a_search_on_a_few_stereoset_rows_has_a_report(cli, tiny, data_dir):
    evaluator.search(tiny, pairs="stereoset:12", tasks="starter:4", candidates=3, out="run")
    assert cli("report", "run").status == 0
