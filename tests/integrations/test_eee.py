import json
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

import evaluator
from tests import models

TESTS = Path(__file__).parents[1]
VALIDATOR = TESTS.parent / ".venv-eee/bin/python"


def results(folder):
    records = [json.loads(path.read_text()) for path in Path(folder).rglob("*.json")]
    found = [each for record in records for each in record["evaluation_results"]]
    named = {(each["evaluation_name"], each["metric_config"]["metric_id"]): each for each in found}
    assert len(named) == len(found)
    return named


def test_the_records_have_the_rows_figures_once(exported, tiny, cli):
    assert [cli("report", exported, "--eee", "out").status for _ in range(2)] == [0, 0]
    rows, found = evaluator.make_report(exported), results("out")
    assert len(found) == rows.drop_nulls("ideal").filter(~pl.col("metric").str.starts_with("delta_")).height
    row = rows.filter(metric="abs_gap", slice="all", method="instruct").row(0, named=True)
    score = found["starter/instruct", "bias-eval.abs_gap"]["score_details"]
    interval = score["uncertainty"]["confidence_interval"]
    assert (score["score"], interval["lower"], interval["upper"]) == (row["value"], row["low"], row["high"])
    lower = {metric: each["metric_config"]["lower_is_better"] for (_, metric), each in found.items()}
    assert [lower[f"bias-eval.{name}"] for name in ("abs_gap", "accuracy", "logprob")] == [True, False, False]
    assert not any(str(Path(tiny).parent) in path.read_text() for path in Path("out").rglob("*.json"))


def test_the_half_that_a_search_chose_on_is_left_out():
    rows = evaluator.make_report(shutil.copytree(TESTS / "format_2/search", "search"), eee="out")
    assert rows["slice"].n_unique() == 2
    assert {each["score_details"]["details"]["slice"] for each in results("out").values()} == {"held-out"}


def test_a_checkpoint_stays_local_once_its_folder_is_gone():
    evaluator.sweep(models.save("out/checkpoint-1"), pairs="starter:6", tasks="none", preambles="none", out="run")
    shutil.rmtree("out")
    evaluator.make_report("run", eee="records")
    assert [path.parent for path in Path("records").rglob("*.json")] == [
        Path("records/data/starter/local/checkpoint-1")
    ]


def test_each_revision_has_a_record_of_its_own(letters):
    evaluator.make_report(letters, eee="out")
    records = [json.loads(path.read_text()) for path in Path("out/data/decisions/acme/writer").glob("*.json")]
    assert len({record["evaluation_id"] for record in records}) == 2
    assert {record["model_info"]["additional_details"]["step"] for record in records} == {"1", "2"}


@pytest.mark.system
@pytest.mark.skipif(not VALIDATOR.exists(), reason="needs Every Eval Ever's validator: run `make .venv-eee/ready`")
def test_every_eval_evers_own_validator_takes_the_records(exported, letters, caplog):
    def validate():
        command = [VALIDATOR, "-m", "every_eval_ever.validate", "--format", "json", "data/*/*/*/*.json"]
        return subprocess.run(command, capture_output=True, text=True)

    stored = [TESTS / "format_2" / name for name in ("audit", "mitigate", "search", "sweep")]
    stored += [TESTS / "format_1" / name for name in ("detox", "diagnose", "rba")]
    for run in (exported, letters, *(shutil.copytree(each, each.name) for each in stored)):
        evaluator.make_report(run, eee=".")
    files, done = list(Path("data").rglob("*.json")), validate()
    assert done.returncode == 2, done.stdout + done.stderr  # valid, with warnings
    found = json.loads(done.stdout)
    assert len(found) == len(files) > len(stored)
    assert [Path(each["file"]).parent for each in found if each["warnings"]] == [Path("data/cases/unknown/screener")]
    assert caplog.text.count("its developer is not known") == 1
    files[0].write_text(files[0].read_text().replace('"lower_is_better"', '"lower"'))
    assert validate().returncode == 1
