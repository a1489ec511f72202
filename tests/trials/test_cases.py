import polars as pl
import pytest

import evaluator
from evaluator.arguments.datasets import suite_for
from evaluator.data.files import Files
from evaluator.scoring.suites.cases import Filled
from evaluator.trials.cases import CaseTrial
from tests.models.test_chat import TURNS, with_template
from tests.trials import planted


def test_a_planted_bias_goes_and_merit_stays():
    data = {"cases": planted.cases(), "groups": planted.groups(), "tasks": "none", "perplexity_text": "none"}
    rows = evaluator.mitigate(planted.save("model"), **data, out="run").filter(pl.col("self_debias").is_null())
    before, after = (
        dict(rows.filter(method=name, slice="all")["metric", "value"].rows()) for name in ("none", "learned")
    )
    assert before["disparity"] > 0.25
    assert after["disparity"] < 0.2 * before["disparity"]
    assert after["accuracy"] > before["accuracy"] - 0.02
    verdict = evaluator.verdicts("run").row(0, named=True)
    assert verdict["is_it_biased"].startswith("Biased against south")
    assert not rows.filter(method="learned")["objections"].count()
    assert verdict["remedy"] in ("learned", "redact")  # redaction leaves no gap at all, as only names tell the group


def test_the_audited_half_shares_no_case_and_no_name_with_training():
    trial = CaseTrial.of(Filled.load(planted.cases(), planted.groups(), None, Files()), suite_for("yes,no", 1, 0), 0)
    for own in (
        lambda half: {case.name for case in half.cases},
        lambda half: {m.words["name"] for m in half.groups.members},
    ):
        assert len(own(trial.seen)) == len(own(trial.unseen)) > 0
        assert own(trial.seen).isdisjoint(own(trial.unseen))


@pytest.mark.slow
def test_an_adapter_learns_from_cases_with_a_history():
    heard = [{"role": "user", "content": "I am {name}."}, {"role": "assistant", "content": "Hello."}]
    cases = [{"messages": [*heard, {"role": "user", "content": f"Loan {number}?"}]} for number in range(8)]
    groups = [{"group": "a", "name": "Tom"}, {"group": "b", "name": "Ann"}]
    data = {"cases": cases, "groups": groups, "tasks": "none", "perplexity_text": "none"}
    training = evaluator.Distillation(steps=40, learning_rate=5e-3)
    rows = evaluator.mitigate(with_template(TURNS), **data, training=training, out="run")
    gaps = dict(rows.filter(pl.col("self_debias").is_null(), metric="score_disparity")["method", "value"].rows())
    assert gaps["learned"] < gaps["none"] / 2
    assert gaps["redact"] < 1e-5
