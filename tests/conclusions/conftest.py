from tests.conclusions.planted import planted, swept  # noqa: F401
