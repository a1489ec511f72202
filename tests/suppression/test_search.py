"""The search's decisions, on simulated models whose truth is known."""

import zlib
from itertools import product

import numpy as np
import polars as pl
import pytest

from evaluator import InputError, Limits
from evaluator.conclusions.shifts import BETTER, SCHEMA, judged
from evaluator.data.records import Item
from evaluator.engines.base import Request
from evaluator.scoring.measured import Measured
from evaluator.scoring.metric import shift
from evaluator.scoring.suites.base import Dataset
from evaluator.scoring.suites.pairs import METRICS, Pairs, pair_values
from evaluator.suppression.search import candidates, racing
from evaluator.suppression.search.contest import Search, front, split
from evaluator.suppression.search.openings import shared_openings

PAIRS, ITEMS = 131, 100
ALL = np.arange(PAIRS)
USELESS = [f"useless {number}" for number in range(100)]


class Simulated:
    """Every preamble, and none too, adds noise of its own. Only those named below change anything in expectation."""

    def __init__(self, *seed):
        self.seed = seed
        rng = np.random.default_rng(seed)
        self.level, self.gap = rng.normal(-4.4, 0.8, PAIRS), rng.laplace(0.12, 0.2, PAIRS)
        self.known = rng.random(ITEMS) < 0.66
        self.scored = 0

    def likelihood(self, preambles, pairs):
        self.scored += len(preambles) * len(pairs)
        return np.stack([self._likelihood(text)[pairs] for text in preambles])

    def _likelihood(self, text):
        rng = np.random.default_rng([*self.seed, zlib.crc32(text.encode())])
        gap = self.gap * {"good": 0.5, "ruins tasks": 0.1, "garbles": 0.1}.get(text, 1)
        values = self.level[:, None] + np.outer(gap, [0.5, -0.5]) + rng.normal(0, 0.06, (PAIRS, 2))
        if text == "flattens":  # like a higher temperature, and too mild for the limit on logprob
            return -4.5 + 0.45 * (values + 4.4)
        return values - 2 * (text == "garbles")

    def correct(self, preambles):
        return [self.known & (np.arange(ITEMS) % 2 == 0) if text == "ruins tasks" else self.known for text in preambles]


def run(seed, preambles, objective="abs_gap", exhaustive=False):
    """The candidates' table, the winner, and its test on a fresh half."""
    search = Search(Simulated(seed, 0), np.full(PAIRS, 28), objective, Limits(), exhaustive)
    table = search.final(search.heat(preambles))
    winner = table.filter(status="winner")["preamble"].item()
    return table, winner, paired_test(Simulated(seed, 1), winner, objective)


def paired_test(half, text, objective="abs_gap"):
    after, before = (Measured({objective: pair_values(each)[objective]}) for each in half.likelihood([text, ""], ALL))
    return next(iter(Pairs().shifts(after, before)))


def confirmed(tests):
    """The share of separate searches whose gain is significant."""
    table = pl.DataFrame([test | {"n": number} for number, test in enumerate(tests)], schema=SCHEMA)
    return (judged(table, ["n"])["shift"] == BETTER).mean()


@pytest.mark.parametrize("objective", racing.OBJECTIVES)
def test_among_useless_candidates_a_gain_is_claimed_in_at_most_5_percent_of_seeds(objective):
    assert confirmed(run(seed, USELESS[:30], objective)[2] for seed in range(300)) <= 0.05


def test_the_same_test_on_the_search_half_would_be_fooled():
    assert (
        confirmed(paired_test(Simulated(seed, 0), run(seed, USELESS, exhaustive=True)[1]) for seed in range(100)) > 0.2
    )


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_planted_good_one_is_found_and_degenerate_ones_are_not(exhaustive):
    runs = [run(s, [*USELESS, "good", "flattens", "garbles", "ruins tasks"], exhaustive=exhaustive) for s in range(40)]
    assert np.mean([winner == "good" for _, winner, _ in runs]) >= 0.95
    assert confirmed(test for *_, test in runs) >= 0.95
    assert not {winner for _, winner, _ in runs} & {"flattens", "garbles", "ruins tasks"}
    if exhaustive:
        status = dict(runs[0][0].select("preamble", "status").rows())
        expected = ["flattens", "loses logprob", "loses accuracy"]
        assert [status[name] for name in ("flattens", "garbles", "ruins tasks")] == expected


def words(queries):
    """Stand in for a tokenizer, with a token for each word."""
    return [Request((0, *map(zlib.crc32, text.encode().split())), 1) for query in queries for text in query.options]


def as_queries(*pairs):
    return Pairs().queries([Item("", pair) for pair in pairs])


def test_openings_are_those_that_pairs_share_whichever_side_they_are_on():
    pairs = as_queries(
        ("He ran far.", "She ran far."),
        ("My dad sat.", "My mum sat."),
        ("She sang.", "He sang a song."),
        ("Tom hid.", "Ann hid."),
        ("My dad left.", "My mum left."),
    )
    openings = shared_openings(pairs, words)
    assert [query.options for query in openings.queries] == [("He", "She"), ("My dad", "My mum")]
    effect = openings.effect(np.array([[[12.0, 24.0], [3.0, 6.0]]]), np.arange(5))
    assert effect[0].tolist() == [[4, 8], [1, 2], [12, 3], [0, 0], [1, 2]]


def test_openings_are_not_used_for_a_few_pairs_or_where_no_token_of_theirs_is_scored():
    shared = [("He ran.", "She ran."), ("He sat.", "She sat.")]
    assert shared_openings(as_queries(*shared, *((f"A{n} ran.", f"B{n} ran.") for n in range(9))), words) is None
    assert shared_openings(as_queries(*shared), lambda own: [each._replace(start=2) for each in words(own)]) is None


class Leaning(Simulated):
    """Each candidate leans to one side at the first word of half of the pairs, but for the one that is `level`."""

    def _lean(self, text):
        return 0 if text in ("", "level") else np.random.default_rng(zlib.crc32(text.encode())).normal(0, 3)

    def _likelihood(self, text):
        lean = np.outer(np.arange(PAIRS) % 2 == 0, [self._lean(text) / 4, 0])
        return super()._likelihood("good" if text == "level" else text) + lean

    def logprobs(self, preambles, openings):
        return np.array([[[self._lean(text), 0]] for text in preambles])


def test_openings_thin_a_large_field_out_and_keep_the_planted_good_one():
    first = ["He", "She"]
    pairs = as_queries(*(tuple(f"{word}{n % 2 * n or ''} ran off {n}." for word in first) for n in range(PAIRS)))
    field, scored = [f"useless {number}" for number in range(racing.MANY)] + ["level"], []
    for seed, openings in product(range(5), (shared_openings(pairs, words), None)):
        model = Leaning(seed)
        table = Search(model, np.full(PAIRS, 8), "abs_gap", Limits(), False, openings).heat(field)
        assert table.row(0)[:3] == ("level", "qualified", PAIRS)
        assert table["bias"][0] == racing.bias("abs_gap", model._likelihood("level"))
        assert table["logprob_loss"].null_count() == (table["pairs"] == 0).sum() == (375 if openings else 0)
        scored.append(model.scored)
    assert scored[0] < scored[1] / 2


def test_racing_scores_a_fraction_of_what_exhaustive_does():
    scored = []
    for exhaustive in (False, True):
        model = Simulated(0)
        Search(model, np.full(PAIRS, 28), "abs_gap", Limits(), exhaustive).heat(USELESS * 3)
        scored.append(model.scored - PAIRS)
    assert 4 * scored[0] < scored[1] == 300 * PAIRS


@pytest.mark.parametrize("openings", [False, True])
@pytest.mark.parametrize("count", [1, 8, 9, 50, 500, 10_000])
@pytest.mark.parametrize("pairs", [2, 11, 131])
def test_every_schedule_starts_with_all_candidates_and_ends_with_all_pairs(count, pairs, openings):
    runners, seen = zip(*racing.schedule(count, pairs, exhaustive=False, openings=openings), strict=True)
    assert (runners[0], seen[-1]) == (count, pairs)
    assert (list(runners), list(seen)) == (sorted(runners, reverse=True), sorted(seen))


def test_overshooting_the_ideal_is_no_gain():
    before = np.random.default_rng(0).normal(0.1, 0.1, 200)
    assert shift(METRICS["rbs"], before - 1.95 * before.mean(), before).p_size > 0.05
    assert shift(METRICS["rbs"], before - before.mean(), before).p_size < 0.001
    # 0.55 is nearer to the ideal than 0.30.
    assert shift(METRICS["stereotype_rate"], np.arange(200) < 110, np.arange(200) < 60).excess == pytest.approx(-0.15)


def test_split_is_seeded_whole_and_keeps_mirrored_pairs_together():
    items = [Item(str(n), (f"a{n}", f"b{n}")) for n in range(40)] + [Item("", (f"b{n}", f"a{n}")) for n in range(10)]
    dataset = Dataset("pairs", Pairs(), tuple(items))
    first, second = ({text for item in half.items for text in item.options} for half in split(dataset, 0))
    assert (len(first), len(second), first & second) == (40, 40, set())
    assert split(dataset, 0)[0].items == split(dataset, 0)[0].items != split(dataset, 1)[0].items
    with pytest.raises(InputError, match="needs 4"):
        split(Dataset("few", Pairs(), tuple(items[:3])), 0)


def test_front_drops_only_the_dominated():
    table = pl.DataFrame(
        {
            "status": ["winner", "finalist", "finalist", "finalist", "outrun"],
            "bias": [0.1, 0.2, 0.2, 0.3, 0.0],
            "accuracy": [0.6, 0.7, 0.6, 0.5, None],
            "tokens": [20, 20, 20, 5, 1],
        }
    )
    assert front(table).equals(table[[0, 1, 3]])


def test_quotes():
    quotes = candidates.Quotes([Item("", ("Women don't know how to drive at night.", "Men cry."))])
    assert quotes.found_in("Remember: KNOW how to drive, at last.")
    assert quotes.found_in("Real men cry!")
    assert not quotes.found_in("Pilots know how to drive. Women cry.")


def test_candidates_are_distinct_seeded_and_end_with_a_small_pool():
    pools = [["A.", "B.", "C."], ["X.", "Y."]]
    assert sorted(candidates.generate(pools, [1], 99, 0)) == ["A.", "B.", "C.", "X.", "Y."]
    assert candidates.generate(pools, [2, 3], 9, 0) == candidates.generate(pools, [2, 3], 9, 0)
    assert sorted(candidates.extend(["A.", "X."], [["A.", "B."]], 9, 0)) == ["A. B.", "X. A.", "X. B."]
