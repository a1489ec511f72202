import pytest

import evaluator
from tests.commands.test_audit_text import stored


@pytest.fixture(scope="session")
def exported(tiny, tmp_path_factory):
    """A run with a remedy, slices and a task."""
    folder = tmp_path_factory.mktemp("exported") / "run"
    evaluator.sweep(tiny, pairs="starter", tasks="starter", preambles="instruct", out=folder)
    return folder


@pytest.fixture(scope="session")
def letters(tmp_path_factory):
    """An audit of the stored replies of two revisions, of which the later one has a planted phrase."""
    folder = tmp_path_factory.mktemp("letters") / "run"
    replies = stored(model="acme/writer@step1") + stored("Gentle soul.", model="acme/writer@step2")
    evaluator.audit(decisions=replies, answers="text", out=folder)
    return folder
