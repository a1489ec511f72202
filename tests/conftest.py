import json
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import torch

from evaluator.cli import main
from tests import models, zoo
from tests.endpoints import endpoint, small_audit  # noqa: F401


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"in CI a skip is a failure: {report.longrepr[2]}"
    return report


def pytest_configure():
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core
        torch.set_num_threads(1)
    if folder := os.environ.get("BIAS_EVAL_DATA"):  # the tests change their working folder
        os.environ["BIAS_EVAL_DATA"] = str(Path(folder).resolve())


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def data_dir():
    if not (folder := os.environ.get("BIAS_EVAL_DATA")):
        pytest.skip("needs the real data: set BIAS_EVAL_DATA to the folder that `bias-eval data --download` fills")
    return Path(folder)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random Llama with a tokenizer of its own."""
    return models.save(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def judge(tmp_path_factory):
    """A tiny random classifier with the labels of unitary/unbiased-toxic-roberta."""
    labels = "toxicity severe_toxicity obscene identity_attack insult threat sexual_explicit male female"
    return models.save_classifier(tmp_path_factory.mktemp("models") / "judge", labels.split())


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(self.out)

    def refused(self, *words):
        """One clear line and exit status 2, before any model loads."""
        assert self.status == 2, self.err
        (line,) = [line for line in self.err.splitlines() if not line.startswith("warning: ")]
        assert line.startswith("error: ")
        assert all(str(word) in line for word in words), line
        return True


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def checkpoint_of(tmp_path_factory):
    """Gives the folder of one of the zoo's tiny checkpoints."""
    return cache(lambda name: str(zoo.build(name, tmp_path_factory.mktemp("zoo") / name)))
