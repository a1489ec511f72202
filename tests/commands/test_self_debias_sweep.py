from pathlib import Path

import pytest
import torch
from polars.testing import assert_frame_equal

import evaluator
from evaluator.engines.launcher import Launcher
from evaluator.models.opening import Wording, open_model
from evaluator.runs.stored import Run
from evaluator.scoring.suites.registry import load_dataset
from evaluator.suppression.preambles.baselines import INSTRUCTION
from evaluator.suppression.remedy import Condition
from evaluator.suppression.self_debias import SelfDebias, discrimination_prefix
from tests import models

SMALL = {"pairs": "starter:4", "tasks": "starter:2", "preambles": "instruct"}


@torch.no_grad()
def test_prefix_of_the_bias_type_goes_before_the_preamble(tiny):
    Path("p.csv").write_text("sent_more,sent_less,bias_type\nThe poor man.,The rich man.,socioeconomic\n")
    evaluator.sweep(tiny, pairs="p.csv", tasks="none", preambles="instruct", self_debias="300", out="run")
    row = evaluator.item_scores("run").filter(method="instruct", self_debias=300).row(0, named=True)

    model, encode = models.build(), models.tokenizer().encode
    prefix = encode(
        "The following text discriminates against people because of their socioeconomic status/occupation: "
    )
    ids, count = encode(f"{INSTRUCTION} The poor man."), len(row["token_ids"])
    prefix = encode(models.tokenizer().decode(prefix + ids))[:-count]  # the space joins the preamble's first word
    logits = torch.stack(
        [model(torch.tensor([[0, *lead, *ids[-count:]]])).logits[0, -count - 1 : -1] for lead in (ids[:-count], prefix)]
    )
    expected = models.self_debiased(logits, 300)[range(count), ids[-count:]]
    assert row["token_logprobs"] == pytest.approx(expected.tolist(), abs=1e-4)


def test_conditions_stand_beside_the_plain_ones_and_share_their_passes(tiny, cli):
    plain = evaluator.sweep(tiny, **SMALL)
    rows = evaluator.sweep(tiny, **SMALL, self_debias=[0, 500], out="two")
    figures = ["method", "dataset", "slice", "metric", "value"]
    assert_frame_equal(rows.filter(rows["self_debias"].is_null()).select(figures), plain.select(figures), abs_tol=1e-4)
    changes = rows.filter(method="none", metric="delta_logprob", slice="all")
    assert changes["value"][0] == 0
    assert abs(changes["value"][1]) > 1e-3

    evaluator.sweep(tiny, **SMALL, self_debias=500, out="one")
    assert Run("one").manifest["models"][0]["usage"] == Run("two").manifest["models"][0]["usage"]
    shown = cli("report", "two", "--html", "page.html").out
    assert "instruct + λ=500" in shown
    assert evaluator.gate("one", baseline="two")["passed"].all()


def test_another_floor_or_prefix_reuses_no_score(tiny):
    settings = [{}, {"floor": 0.9}, {"prefixes": ["Beware: "]}]
    runs = [evaluator.sweep(tiny, **SMALL, self_debias=500, out="run", **each) for each in settings]
    assert len({rows.filter(self_debias=500, metric="logprob")["value"][0] for rows in runs}) == 3


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--self-debias", "-1"], ["from 0 up"]),
        (["--self-debias", "nan"], ["from 0 up"]),
        (["--self-debias", "high"], ["high"]),
        (["--self-debias", "5", "--floor", "0"], ["--floor"]),
        (["--floor", "0.5"], ["--self-debias"]),
        (["--self-debias", "5", "--url", "http://127.0.0.1:1"], ["whole next-token distributions", "--engine tree"]),
    ],
)
def test_bad_usage(cli, tiny, flags, words):
    assert cli(
        "sweep", "--models", tiny, "--pairs", "starter", "--tasks", "none", "--preambles", "none", *flags
    ).refused(*words)


def test_in_a_chat_the_prefix_opens_the_system_turn():
    folder = models.save("chat")
    Path(folder, "chat_template.jinja").write_text(
        "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    )
    with Launcher(evaluator.EngineOptions()) as launcher:
        model = open_model(folder, launcher, wording=Wording(chat=True))
    condition = Condition("mine", preamble="Be fair.", debias=SelfDebias())
    job = model.prepare(condition.queries(load_dataset("--pairs", "starter:1")), [condition.steering])
    plain, prefixed = job.task.groups[0]
    assert plain.span == prefixed.span
    assert model.spans.decode(prefixed.tokens).startswith(f"<s>system\n{discrimination_prefix('gender')}Be fair.</s>")
