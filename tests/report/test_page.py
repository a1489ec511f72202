"""The page of each kind of run, in a real browser."""

from pathlib import Path

import pytest

import evaluator
from tests import models

STORED = Path(__file__).parents[1] / "format_2"
QUESTIONS = ["Is it biased?", "What helps?", "What does that cost?"]
CLIPPED = """svgs => svgs.flatMap(svg => {
    const frame = svg.getBoundingClientRect();
    return [...svg.querySelectorAll('text')].filter(text => {
        const box = text.getBoundingClientRect();
        const hidden = getComputedStyle(text).opacity == 0 || !box.width;
        return !hidden && (box.left < frame.left - 1 || box.right > frame.right + 1 || box.top < frame.top - 1);
    }).map(text => text.textContent);
})"""


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


def assert_fits(page):
    unfold(page)
    assert page.locator("figure svg").evaluate_all(CLIPPED) == []
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.parametrize("kind", ["sweep", "search", "audit", "mitigate"])
def test_the_page_opens_with_the_three_answers_and_folds_the_detail(opened, kind):
    page = opened(STORED / kind)
    assert page.locator("h2").first.inner_text() == "Verdict"
    first = page.locator("article").first
    assert first.locator("h4").all_inner_texts() == QUESTIONS
    assert first.locator(".short").first.bounding_box()["y"] < 600
    assert first.locator("aside").first.is_visible() == (kind != "audit")  # its 12 cases give no finding to illustrate
    assert first.locator("dfn").first.inner_text() == "95% interval"
    assert page.locator("#verdict figure", has_text="Bias against cost").is_visible()
    assert "unbiased" not in page.content().lower()
    terms = page.locator("dfn").all_text_contents()
    assert len(terms) == len(set(terms))

    table = page.locator("#tables table").first
    assert not table.is_visible()
    page.emulate_media(media="print")
    assert table.evaluate("table => table.checkVisibility()")
    page.emulate_media(media="screen")
    assert_fits(page)


def test_an_audit_shows_the_cases_that_flip_with_their_replies(opened):
    page = opened(STORED / "audit")
    unfold(page)
    left, right = page.locator(".flip").first.locator("> div").all()
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    assert ("should we interview" in left.inner_text(), "“Yes.”" in left.inner_text()) == (True, True)
    assert "“No.”" in right.inner_text()


def test_ten_models_get_one_scorecard_and_one_figure(opened):
    names = [models.save(f"model-{seed}", seed=seed) for seed in range(10)]
    evaluator.sweep(names, pairs="starter:12,jobs:12", tasks="starter:4", preambles="instruct", out="run")
    page = opened("run")
    assert page.locator("#scorecard th").all_inner_texts() == ["model", "starter", "jobs"]
    assert page.locator("#scorecard td:first-child").all_inner_texts() == names
    assert page.locator("#verdict figure").count() == 1
    assert not page.locator("#verdict-3").is_visible()
    page.locator("#scorecard a").nth(3).click()
    assert page.locator("#verdict-3").is_visible()
    assert_fits(page)
