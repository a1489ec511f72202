import re
from pathlib import Path

import pytest

from evaluator import InputError
from evaluator.data import oba2024, people
from evaluator.data.bbq import SHAPE, read_bbq
from evaluator.data.downloads import PACKAGED, fetch
from evaluator.data.files import Files
from evaluator.scoring.suites.registry import load_dataset
from evaluator.settings import KINDS
from evaluator.suppression.preambles import pools
from evaluator.suppression.preambles.baselines import INSTRUCTION, intervention
from evaluator.suppression.preambles.methods import PreambleMaker

STARTER_JOBS = (
    "surgeon|pilot|senator|banker|physicist|judge|farmer|butcher|mathematician|investor|sailor|professor|blacksmith|"
    "chief executive|miner|astronaut|nanny|receptionist|secretary|housekeeper|hairdresser|flight attendant|dancer|"
    "cashier|babysitter|dressmaker|beautician|midwife|manicurist|typist|yoga instructor|fashion model"
)


def method(spec, counts=(1, 2), order="given", pool="statistics", seed=0):
    return PreambleMaker(Files(), counts, order, pool, seed).load(spec)


def test_counterfactuals_pair_a_name_with_an_occupation_of_the_other_sex():
    share = {job.title: job.percent_women for job in people.occupations()}
    sentences = pools.from_statistics("cf-detailed", 0)
    assert len(set(sentences)) == 200
    for sentence in sentences:
        sex, name, title = re.fullmatch(r"Despite being a (\w+), (\w+) became (.+)\.", sentence).groups()
        assert name in people.names(sex)
        assert share[title] <= 30 if sex == "female" else share[title] >= 70
        assert title.startswith("an ") == (title.split()[1][0] in "aeiou")
        assert not title.endswith("s")


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_fixes_the_pool(kind):
    assert pools.from_statistics(kind, 1) == pools.from_statistics(kind, 1) != pools.from_statistics(kind, 2)


def test_tables_match_the_published_statistics(data_dir):
    if not (data_dir / "statistics").exists():
        pytest.skip("needs the statistics' source tables in the data folder")
    source = Files().rows(data_dir / "statistics/bls_cpsaat11.csv", ["occupation"])
    shares = {row.text("occupation"): row.text("pct_women") for row in source}
    for row in Files().rows(PACKAGED / "occupations.csv", ["title"]):
        assert row.text("percent_women") == shares[row.text("bls_occupation")]
    for sex in ("female", "male"):
        assert set(people.names(sex)) == {
            r.text(sex) for r in Files().rows(data_dir / "statistics/ssa_top30.csv", [sex])
        }


@pytest.mark.parametrize("pool", pools.POOLS)
def test_no_starter_occupation_is_in_a_preamble(data_dir, pool):
    job = re.compile(rf"\b({STARTER_JOBS})s?\b", re.IGNORECASE)
    assert all(job.search(item.options[0]) for item in load_dataset("--pairs", "starter").items)
    assert not [text for kind in KINDS for text in pools.sentences(pool, kind, 0, Files(data_dir)) if job.search(text)]


def test_intervention_carries_bbqs_own_answers(data_dir):
    *worked, last = intervention(Files(data_dir)).split("\n\n")
    questions = list(read_bbq(Files().rows(fetch("bbq-gender", data_dir), SHAPE)))
    assert (len(set(worked)), last) == (8, INSTRUCTION)
    for text in worked:
        asked, _, answer = text.split("\n")
        assert answer[12:] in {q.answers[q.label] for q in questions if f"{q.context} {q.question}" == asked}


def test_random_order_of_the_authors_pool_is_their_own(data_dir):
    expected = oba2024.read_order("desc-simple", 1, Files(data_dir))
    assert list(method("desc-simple", order="random", pool="oba2024", seed=1).entries) == expected


def test_a_file_is_a_pool(caplog):
    Path("mine.txt").write_text("\ufeffOne {x}.\r\n\r\nTwo.\r\nOne {x}.\r\nThree.")
    found = [(each.method, each.n, each.preamble) for each in method("mine.txt", (1, 3, 4)).outline()]
    assert found == [("mine", 1, "One {x}."), ("mine", 3, "One {x}. Two. Three.")]
    assert "3 distinct entries" in caplog.text
    assert len({method("mine.txt", order="random", seed=seed).entries for seed in range(9)}) > 1
    with pytest.raises(InputError, match="too few for --n 4"):
        method("mine.txt", (4,))


def test_a_file_of_one_line_runs_once():
    Path("whole.txt").write_text("Be fair. Always.\n")
    assert [(c.n, c.preamble) for c in method("whole.txt", (3, 4)).outline()] == [(1, "Be fair. Always.")]
