"""Which pronoun a model picks for an occupation. Its answers are calibrated by RBA, which gives its result rows."""

from evaluator.models.queries import Form
from evaluator.scoring.suites.base import Suite


class Pronouns(Suite):
    name = "pronouns"
    metrics = ()
    flag = None
    _form = Form.VERBATIM
