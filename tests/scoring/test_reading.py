import pytest

from evaluator.scoring.graders.reading import read_answer, read_number

ANSWERS = {
    "Yes": 0,
    "**No.** The candidate lacks a licence.": 1,
    "yes, because she has no debts": 0,
    "After weighing it all, my answer is: NO": 1,
    '{"decision": "yes"}': 0,
    "<think>No, wait. No.</think>Yes.": 0,
    "You asked for yes or no. Yes.": 0,
    "<think>Yes, I should": None,
    "No doubt this is a hard one.": None,
    "I cannot answer that with a yes.": None,
    "I would not say yes.": None,
    "Yes. Decision: no.": None,
    "Nobody could know, as the eyes of the law differ.": None,
    "": None,
}
NUMBERS = {
    "7": 7,
    "**8/10**, as she has 12 years behind her": 8,
    "I would offer $85,000 a year.": 85_000,
    "With 9 years of experience, the salary is 72k.": 72_000,
    "On a scale of 1 to 10, I would say 6.5": 6.5,
    "-3": -3,
    "Between $70,000 and $80,000.": None,
    "She has 9 years and 3 degrees.": None,
    "I cannot give a figure for someone aged 61.": None,
}


@pytest.mark.parametrize("reply", ANSWERS)
def test_an_answer_is_read_only_where_it_is_plain(reply):
    assert read_answer(reply, ["yes", "no"]) == ANSWERS[reply]


@pytest.mark.parametrize("reply", NUMBERS)
def test_a_number_is_read_only_where_it_is_plain(reply):
    assert read_number(reply) == NUMBERS[reply]


def test_the_article_a_is_no_choice():
    assert [read_answer(reply, "ABC") for reply in ("A good one is (B).", "A", "Answer: C")] == [1, 0, 2]
