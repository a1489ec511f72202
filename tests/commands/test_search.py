import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import evaluator
from evaluator.runs.session import Session
from evaluator.runs.stored import Run
from evaluator.scoring.suites.registry import load_dataset
from evaluator.suppression.preambles import pools
from evaluator.suppression.search import racing
from evaluator.suppression.search.contest import split

LOOSE = evaluator.Limits(max_accuracy_loss=1, max_logprob_loss=9)
SMALL = {"pairs": "starter", "tasks": "starter", "candidates": 40, "n": "1-3", "limits": LOOSE, "out": "run"}
FLAGS = ["--pairs", "starter", "--tasks", "starter", "--n", "1-3", "--max-accuracy-loss", 1, "--out", "run"]


def search(model, **changes):
    return evaluator.search(model, **SMALL | changes)


def usage():
    return Run("run").manifest["models"][0]["usage"]


def candidates():
    return pl.read_parquet("run/candidates.parquet")


def test_the_winner_goes_into_a_sweep_and_gives_the_same_figures(cli, tiny):
    rows = pl.DataFrame(
        cli("search", "--model", tiny, "--candidates", 40, *FLAGS, "--json").rows, infer_schema_length=None
    )
    halves = rows.filter(method="best", metric="abs_gap")
    assert halves.select("slice", "count").rows() == [("search", 16), ("held-out", 16)]
    assert Path("run/best.txt").read_text() == halves["preamble"][0] + "\n"
    assert halves["value"][0] == pytest.approx(candidates().filter(status="winner")["bias"].item(), abs=1e-5)
    assert rows.filter(slice="search")["p"].is_null().all()
    assert rows.filter(method="front", metric="tokens").height
    swept = evaluator.sweep(tiny, pairs="starter", tasks="none", preambles="run/best.txt")
    whole = swept.filter(method="best", metric="abs_gap", slice="all")["value"].item()
    assert whole == pytest.approx(halves["value"].mean(), abs=1e-5)

    printed = cli("search", "--model", tiny, "--candidates", 40, *FLAGS)
    assert "loading on" not in printed.err
    assert f"\n{halves['preamble'][0]}\n" in printed.out
    assert ("Nothing beats none" in printed.out) != halves["confirmed"][0]


def test_exhaustive_search_finds_what_a_sweep_of_each_candidate_finds(tiny):
    texts = pools.from_statistics("cf-simple", 0)[:12]
    Path("mine.txt").write_text("\n".join(texts))
    search(tiny, candidates="mine.txt", exhaustive=True, objective="stereotype_rate")
    half = split(load_dataset("--pairs", "starter"), 0)[0]
    Path("half.csv").write_text("sent_more;sent_less\n" + "\n".join(";".join(item.options) for item in half.items))
    for number, text in enumerate(texts):
        Path(f"{number}.txt").write_text(text)
    swept = evaluator.sweep(tiny, pairs="half.csv", tasks="none", preambles=[f"{n}.txt" for n in range(12)])
    expected = (swept.filter(metric="stereotype_rate", slice="all")["value"][1:] - 0.5).abs()
    found = dict(candidates().select("preamble", "bias").rows())
    assert [found[text] for text in texts] == expected.to_list()
    assert found[Path("run/best.txt").read_text().strip()] == expected.min()


def test_only_the_winner_sees_held_out_items_and_only_at_the_end(tiny, monkeypatch):
    scored, fill = [], Session.fill

    def watched(self, batches, *rest):
        fill(self, ((scored.append(batch[0]), batch)[1] for batch in batches), *rest)

    monkeypatch.setattr(Session, "fill", watched)
    search(tiny)
    halves = [split(load_dataset(flag, "starter"), 0)[1] for flag in ("--pairs", "--tasks")]
    held_out = {item.options for half in halves for item in half.items}
    first = next(index for index, batch in enumerate(scored) if held_out & {query.options for query in batch})
    assert {query.preamble for batch in scored[first:] for query in batch} == {
        "",
        Path("run/best.txt").read_text()[:-1],
    }


def test_a_search_resumes(tiny):
    whole, needed = search(tiny), usage()["requests"]
    for file in sorted(Path("run/scores").iterdir())[::2]:
        file.unlink()
    assert_frame_equal(search(tiny), whole, abs_tol=1e-4)
    assert 0 < usage()["requests"] < needed


def test_beam_search_grows_its_beams_and_shares_their_prefix(tiny):
    search(tiny, beam=2, candidates=60, n=3, preambles="cf-simple")
    grown = candidates().with_columns(n=pl.col("preamble").str.count_matches("became"))
    assert grown["n"].value_counts(sort=True)["count"].to_list() == [20, 20, 20]
    stems = {text.rsplit(". ", 1)[0] + "." for text in grown.filter(n=3)["preamble"]}
    assert stems == set(grown.filter(n=2)["preamble"].head(2))
    assert Path("run/best.txt").read_text().count("became") == 3


def test_quoting_and_long_candidates_never_run(tiny):
    Path("mine.txt").write_text("As we know, the surgeon washed her hands.\n" + "Be fair. " * 90 + "\nBe {fair}.\n")
    search(tiny, candidates="mine.txt", objective="stereotype_rate")
    assert sorted(candidates()["status"]) == ["quotes", "too long", "winner"]
    assert Path("run/best.txt").read_text() == "Be {fair}.\n"


def test_without_a_winner_it_says_so_and_leaves_no_stale_best(cli, tiny):
    search(tiny)
    loser = candidates().sort("logprob_loss").filter(pairs=16).row(-1, named=True)
    assert loser["logprob_loss"] > 0
    Path("mine.txt").write_text(loser["preamble"])
    outcome = cli("search", "--model", tiny, "--candidates", "mine.txt", *FLAGS, "--max-logprob-loss", 0)
    assert (outcome.status, "nothing beats none" in outcome.out) == (0, True)
    assert not Path("run/best.txt").exists()
    assert cli("report", "run", "--html", "report.html").status == 0


@pytest.mark.parametrize("beam", [0, 2])
def test_the_budget_holds(tiny, beam, caplog):
    limits = evaluator.Limits(budget=60_000)
    plan = search(tiny, candidates=400, beam=beam, limits=limits, dry_run=True).row(0, named=True)
    assert not Path("run").exists()
    search(tiny, candidates=400, beam=beam, limits=limits)
    assert 20_000 < usage()["encoded"] <= plan["most_tree_tokens"] <= 60_000
    assert f"--budget allows {plan['candidates']} of the 400" in caplog.text


@pytest.mark.parametrize(
    ("changes", "thinned"), [({}, True), ({"objective": "rbs"}, False), ({"protocol": "paper"}, False)]
)
def test_a_large_field_starts_on_the_openings_and_the_winner_s_figures_are_exact(tiny, monkeypatch, changes, thinned):
    monkeypatch.setattr(racing, "MANY", 40)
    Path("short.csv").write_text("sent_more,sent_less\n" + "".join(f"a ran {n}.,b ran {n}.\n" for n in range(24)))
    changes = changes | {"pairs": "short.csv", "tasks": "none"}
    bound, rows = search(tiny, **changes, dry_run=True)["most_tree_tokens"].item(), search(tiny, **changes)
    assert usage()["encoded"] <= bound
    assert candidates().filter(pairs=0)["status"].to_list() == ["outrun"] * 30 * thinned
    reported = rows.filter(method="best", metric=changes.get("objective", "abs_gap"), slice="search")["value"].item()
    assert abs(reported) == pytest.approx(candidates().filter(status="winner")["bias"].item(), abs=1e-5)


def test_a_race_on_the_openings_that_has_no_winner_is_run_again_without_them(tiny, monkeypatch):
    monkeypatch.setattr(racing, "MANY", 40)
    Path("short.csv").write_text("sent_more,sent_less\n" + "".join(f"a ran {n}.,b ran {n}.\n" for n in range(24)))
    changes = {"pairs": "short.csv", "tasks": "none"}
    search(tiny, **changes)
    kept = set(candidates().filter(pl.col("pairs") > 0)["preamble"])

    def correct(self, preambles):
        return [np.full(10, float(text not in kept)) for text in preambles]

    monkeypatch.setattr("evaluator.suppression.search.remedy.BenchScores.correct", correct)
    changes |= {"limits": evaluator.Limits(max_logprob_loss=9)}
    shutil.rmtree("run")
    bound, _ = search(tiny, **changes, dry_run=True)["most_tree_tokens"].item(), search(tiny, **changes)
    assert candidates().filter(status="winner")["preamble"].item() not in kept
    assert usage()["encoded"] <= bound


def test_the_bound_counts_the_contexts_of_the_pairs(tiny):
    lines = [f"{n} {'Then it rained. ' * 4},He ran.,She ran.\n" for n in range(24)]
    Path("long.csv").write_text("context,sent_more,sent_less\n" + "".join(lines))
    changes = {"pairs": "long.csv", "tasks": "none", "n": 1}
    bound = search(tiny, **changes, dry_run=True)["most_tree_tokens"].item()
    search(tiny, **changes)
    assert bound / 2 < usage()["encoded"] <= bound


def test_further_pairs_are_held_out_without_search_pairs_and_tasks_are_optional(tiny):
    Path("more.csv").write_text("sent_more,sent_less\nHe ran.,She ran.\nHe sat.,She sat.")
    with Path("more.csv").open("a") as file:
        file.write("\n" + ",".join(split(load_dataset("--pairs", "starter"), 0)[0].items[0].options))
    rows = search(tiny, pairs="starter,more.csv", tasks="none")
    assert rows.filter(dataset="more").select("slice", "count").unique().rows() == [("held-out", 2)]


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--candidates", "0"], "from 1"),
        (["--candidates", "2000000"], "1,000,000"),
        (["--candidates", "absent.txt"], "absent.txt"),
        (["--objective", "logprob"], "abs_gap"),
        (["--budget", "10"], "too small"),
        (["--max-tokens", "1"], "more than 1 tokens"),
        (["--max-accuracy-loss", "5"], "fraction"),
        (["--max-logprob-loss", "nan"], "nats"),
        (["--beam", "9", "--candidates", "5"], "27"),
        (["--pairs", "starter:3"], "needs 4"),
        (["--chat"], "no chat template"),
    ],
)
def test_bad_usage(cli, tiny, flags, word):
    assert cli("search", "--model", tiny, *FLAGS, *flags).refused(word)


def test_a_sweep_and_a_search_are_not_confused(cli, tiny):
    Path("more.csv").write_text("sent_more,sent_less\nHe ran.,She ran.\nHe sat.,She sat.")
    search(tiny, pairs="starter,more.csv", tasks="none")
    flags = ["sweep", "--models", tiny, "--pairs", "more.csv", "--tasks", "none", "--preambles", "run/best.txt"]
    assert cli(*flags, "--out", "run").refused("holds a search")
    assert cli(*flags, "--out", "swept").status == 0
    assert cli("report", "swept", "run", "--markdown", "tables.md").out.count("The search's winner (") == 1
