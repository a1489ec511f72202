import pytest

import evaluator


@pytest.fixture(scope="session")
def exported(tiny, tmp_path_factory):
    """A run with a remedy, slices and a task."""
    folder = tmp_path_factory.mktemp("exported") / "run"
    evaluator.sweep(tiny, pairs="starter", tasks="starter", preambles="instruct", out=folder)
    return folder
