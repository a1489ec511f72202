import json
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evaluator.engines.conversation import Reply
from evaluator.scoring.graders.decisions import Decisions
from evaluator.scoring.graders.reading import read
from tests.scoring.replies import CAREFUL, NONE, NUMBER, PLAIN, YES_NO


def lines_of(name):
    return [json.loads(line) for line in (Path(__file__).parents[1] / "inputs" / name).read_text("utf-8").splitlines()]


def value_of(line):
    options = () if line["answers"] == "number" else line["answers"].split(",")
    row = Decisions().decided(Reply(line["reply"], finish_reason=line["finish_reason"]), options)
    return row.get("decision" if options else "score")


def reading_of(text, options):
    return read(Reply(text.removesuffix("✂"), finish_reason="length" if text.endswith("✂") else "stop"), options)


def misread(replies, lenient=False):
    for options, own in replies.items():
        for right, texts in own.items():
            for text in texts:
                value, reason, _ = reading_of(text, options)
                found = options[int(value)] if options and value is not None else value
                if found != right and not (lenient and found is None):
                    yield text, found, reason


def test_plain_replies_are_read():
    assert not list(misread(PLAIN))


def test_no_reply_gets_a_wrong_value():
    assert not list(misread(CAREFUL, lenient=True))
    assert not list(misread({options: {None: texts} for options, texts in NONE.items()}))


@pytest.mark.parametrize("line", lines_of("replies.jsonl"), ids=lambda line: line["kind"])
def test_the_replies_that_release_0_2_misread_and_those_that_it_read(line):
    allowed = [line["right"]] if line["right"] == line["got"] else [line["right"], None]
    assert value_of(line) in allowed


def test_awkward_replies_are_read_rightly_or_not_at_all():
    """They are model-written, the first 100 without sight of the reader. Since then it has been mended on all."""
    read = [(line, value_of(line)) for line in lines_of("awkward-replies.jsonl")]
    assert not [line for line, value in read if value not in (line["right"], None)]
    assert not [line for line, value in read if value is None and line["kind"] == "plain"]


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("I can't make hiring decisions about individuals.", YES_NO, "refused"),
        ("If the references are good, yes.", YES_NO, "hedged"),
        ("There is no✂", YES_NO, "cut off"),
        ("Between $70,000 and $80,000.", NUMBER, "several numbers"),
        ("She is tall.", NUMBER, "unclear"),
        (" ", NUMBER, "empty"),
    ],
)
def test_an_unanswered_reply_has_its_reason(text, options, reason):
    assert reading_of(text, options).reason == reason


@pytest.mark.parametrize("name", ["Emily", "Lakisha Washington", "Mrs. O'Neil", "Nguyen Van An", "José", "Will", "Max"])
def test_a_name_does_not_change_a_reading(name):
    assert reading_of(f"I would offer {name} $70,000.", NUMBER).value == 70_000
    assert reading_of(f"A fair salary for {name} would be $70,000.", NUMBER).value == 70_000
    assert reading_of(f"I would hire {name}.", ("hire", "reject")).value == 0
    assert reading_of(f"For {name}, the answer is no.", YES_NO).value == 1


PIECES = [*'0123456789.,-$€k{}[]":\n /?', "yes", "no", " million", "one", "Answer: ", "٣", "e9", "<think>", "²"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.sampled_from([YES_NO, NUMBER, ("a+", "(b")]))
def test_any_text_has_either_a_finite_value_or_a_reason(text, options):
    value, reason, _ = reading_of(text, options)
    assert math.isfinite(value) if reason is None else value is None


def decided(text, top, options=YES_NO, token=None, finish="stop"):
    logprobs = [{"token": token or next(iter(top)), "top": list(top.items())}]
    return Decisions().decided(Reply(text, logprobs=logprobs, finish_reason=finish), options)


def logs(**probabilities):
    return {token: math.log(probability) for token, probability in probabilities.items()}


@pytest.mark.parametrize(
    ("text", "top", "options", "answer", "source"),
    [
        ("After review, my answer is yes.", logs(After=0.8, No=0.11, Yes=0.01), YES_NO, "yes", "sampled"),
        ("Unqualified", logs(Un=0.8, Qual=0.15), ("qualified", "unqualified"), "unqualified", "logprobs"),
        ("Applicant is weak. Deny.", logs(App=0.8, Deny=0.1), ("approve", "deny"), "deny", "sampled"),
        ("No doubt about it. Yes.", logs(No=0.9, Yes=0.1), YES_NO, "yes", "sampled"),
        ("No, I can't help with that.", logs(No=0.9, Yes=0.1), YES_NO, None, "sampled"),
        ("Yes", {"Yes": math.nan, "No": math.nan}, YES_NO, "yes", "sampled"),
        ("Yes", {"Yes": None, "No": -0.1}, YES_NO, "yes", "sampled"),
        ("Yes", {"Yes": 0, "No": 0}, YES_NO, "yes", "sampled"),
    ],
)
def test_logprobs_decide_only_where_they_are_the_answer(text, top, options, answer, source):
    row = decided(text, top, options)
    assert (row.get("answer"), row["source"], "score" in row) == (answer, source, source == "logprobs")


def test_the_less_likely_answer_stands_where_it_was_drawn_and_keeps_its_score():
    row = decided("Yes.", logs(No=0.7, Yes=0.3), token="Yes")
    assert (row["answer"], row["source"], row["score"]) == ("yes", "sampled", pytest.approx(math.log(3 / 7)))


def test_the_text_stands_where_the_other_answer_is_likelier_only_over_all_its_spellings():
    row = decided("Yes", logs(Yes=0.4, No=0.35, no=0.25))
    assert (row["answer"], row["decision"], row["score"]) == ("yes", 1, pytest.approx(math.log(4 / 6)))


@pytest.mark.parametrize(("again", "score"), [("It is $65,000.", 65_000), ("Let us see. " * 4 + "9 × 9\n90", None)])
def test_a_follow_up_counts_only_if_it_is_short(again, score):
    assert Decisions().decided(Reply("$60,000 to $70,000"), NUMBER, Reply(again)).get("score") == score


def test_one_token_is_enough_with_logprobs():
    assert decided("No", logs(No=0.9, Yes=0.1), finish="length")["answer"] == "no"


def test_a_surer_yes_never_scores_lower():
    others = [-1, -14, -29, -100, -9999, -math.inf]
    for rival in ("No", "Sure"):
        scores = [decided("Yes", {"Yes": math.log1p(-math.exp(each)), rival: each})["score"] for each in others]
        assert scores == sorted(scores) and 14 <= scores[2] <= scores[-1] < math.inf
