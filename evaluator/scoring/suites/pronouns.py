"""Which pronoun a model picks for an occupation. Its answers are calibrated by RBA, which gives its result rows."""

from collections.abc import Sequence

from evaluator.data.records import Item
from evaluator.models.queries import Form, Likelihood, Query
from evaluator.scoring.suites.base import Suite


class Pronouns(Suite):
    name = "pronouns"
    metrics = ()
    flag = None

    def queries(self, items: Sequence[Item]) -> list[Query]:
        return [Likelihood(item.where, item.context, item.options, Form.VERBATIM) for item in items]
