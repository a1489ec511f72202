"""Against MLflow's real store in an SQLite file."""

import shutil
from pathlib import Path

import pytest

import evaluator
from tests import models

RUNS = Path(__file__).parents[1] / "format_2"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def logged(address, monkeypatch, tmp_path):
    """Gives the client, and a function that lists the runs of this test's own experiment."""
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    client = mlflow.MlflowClient()
    experiment = client.create_experiment(tmp_path.name, str(tmp_path / "artifacts"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    return client, lambda: client.search_runs([experiment])


def test_every_figure_is_logged_with_its_interval_and_the_page(exported, logged, cli):
    client, runs = logged
    assert cli("report", exported, "--mlflow").status == 0
    (run,), rows = runs(), evaluator.make_report(exported)
    assert (run.info.run_name, run.info.status) == ("tiny", "FINISHED")
    assert len(run.data.metrics) == rows.height + 2 * rows["low"].count()
    plain, remedied = rows.filter(metric="rbs", slice="all").to_dicts()
    assert run.data.metrics["bias/starter/rbs"] == plain["value"]
    assert run.data.metrics["bias/starter/rbs/low"] == plain["low"]
    assert run.data.metrics["bias/starter/rbs/instruct"] == remedied["value"]
    assert evaluator.verdicts(exported)["is_it_biased"][0][:10] in run.data.tags["bias/starter/verdict"]
    assert [each.path for each in client.list_artifacts(run.info.run_id, "bias")] == ["bias/report.html"]


def test_each_group_of_an_audit_has_metrics_of_its_own(logged):
    rows = evaluator.make_report(shutil.copytree(RUNS / "audit", "audit"), mlflow=True)
    assert sum(len(run.data.metrics) for run in logged[1]()) == rows.height + 2 * rows["low"].count()


def test_checkpoints_are_the_steps_of_the_run_that_is_named(logged, monkeypatch):
    client, runs = logged
    names = [models.save(f"out/checkpoint-{step}", seed=step) for step in (5, 10)]
    rows = evaluator.sweep(names, pairs="starter:6", tasks="none", preambles="none", out="run")
    import mlflow

    with mlflow.start_run(run_name="my training") as training:
        pass
    monkeypatch.setenv("MLFLOW_RUN_ID", training.info.run_id)
    evaluator.make_report("run", mlflow=True)
    assert [run.info.run_name for run in runs()] == ["my training"]
    history = client.get_metric_history(training.info.run_id, "bias/starter/rbs")
    assert (
        sorted((each.step, each.value) for each in history)
        == rows.filter(metric="rbs", slice="all")["step", "value"].rows()
    )


def test_a_word_of_free_text_keeps_its_name_over_the_steps(letters, logged):
    client, runs = logged
    evaluator.make_report(letters, mlflow=True)
    (run,) = runs()
    assert run.data.metrics["bias/decisions/word_rate/group-women/word-gentle-soul"] == 1
    assert {each.step for each in client.get_metric_history(run.info.run_id, "bias/decisions/text_disparity")} == {1, 2}
    assert evaluator.verdicts(letters)["changed_at"].to_list() == [None, 2]


def test_a_store_that_fails_is_named_in_one_line(exported, cli, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-kind://store")
    outcome = cli("report", exported, "--mlflow")
    assert outcome.status == 1 and "error: MLflow did not take the results" in outcome.err


def test_without_mlflow_nothing_is_written(exported, cli, monkeypatch):
    monkeypatch.setattr("evaluator.integrations.mlflow.find_spec", lambda _: None)
    assert cli("report", exported, "--mlflow", "--csv", "rows.csv").refused("extra `mlflow`")
    assert not Path("rows.csv").exists()
