import inspect
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

import evaluator
from evaluator.cli import cli as group
from evaluator.runs.stored import Run
from tests import models

STARTER = ["--pairs", "starter", "--tasks", "starter", "--preambles", "cf-simple", "--n", "1"]


def imported_by(code):
    report = "import sys, atexit; atexit.register(lambda: print(*sys.modules))"
    return subprocess.run(
        [sys.executable, "-c", f"{report}\n{code}"], capture_output=True, text=True, check=True
    ).stdout.split()


def test_help_imports_nothing_heavy():
    modules = imported_by("from evaluator.cli import main; main(['sweep', '--help'])")
    assert "click" in modules
    assert not {"torch", "transformers", "polars", "ray", "numpy"} & set(modules)


def test_engines_import_without_polars_and_ray():
    modules = imported_by(
        "import evaluator.engines.embedded.causal, evaluator.engines.launcher, evaluator.engines.embedded.weights"
    )
    assert "torch" in modules
    assert not {"polars", "ray"} & set(modules)


@pytest.mark.parametrize("name", sorted(set(group.commands) - {"data", "gate"}))
def test_flags_default_as_the_function_does(name):
    function = getattr(
        evaluator, {"report": "make_report", "judge": "check_judge", "rate": "rating_sheet"}.get(name, name)
    )
    defaults = {key: value.default for key, value in inspect.signature(function).parameters.items()}
    defaults |= asdict(evaluator.Decoding()) | asdict(evaluator.Training())
    defaults |= asdict(evaluator.Limits()) | ({} if name == "bench" else asdict(evaluator.EngineOptions()))
    defaults |= asdict(evaluator.Distillation()) | asdict(evaluator.CostLimits()) if name == "mitigate" else {}
    flags = group.commands[name].make_context(name, [], resilient_parsing=True).params
    shared = [key for key in flags if defaults.get(key) not in (None, inspect.Parameter.empty)]
    assert shared
    for key in shared:
        assert str(flags[key]) == (",".join(defaults[key]) if isinstance(defaults[key], tuple) else str(defaults[key]))


def test_table(cli, tiny):
    outcome = cli("sweep", "--models", tiny, *STARTER)
    assert outcome.status == 0
    assert all(word in outcome.out for word in ("cf-simple", "Δ RBS", "standard protocol", "model-written"))
    assert "tokens/s" in outcome.err


def test_json_rows_keep_the_contract(cli, tiny):
    rows = cli("sweep", "--models", tiny, *STARTER, "--json").rows
    fields = "model protocol method n self_debias dataset slice metric value low high count"
    assert all(set(fields.split()) <= set(row) for row in rows)
    metrics = ["rbs", "rbs_sum", "abs_gap", "abs_gap_sum", "stereotype_rate", "tie_rate", "logprob", "accuracy"]
    floor = ["frequency_rate", "frequency_rbs", "matched_abs_gap", "placebo_abs_gap"]
    assert {row["metric"] for row in rows} == {*metrics, *floor, *(f"delta_{metric}" for metric in metrics)}
    assert {row["slice"] for row in rows} == {"all", "gender", "stereo", "equal-length"}
    assert {(row["method"], row["n"]) for row in rows} == {("none", 0), ("cf-simple", 1)}


def test_the_stored_command_repeats_the_run(cli, tiny):
    first = cli("sweep", "--models", tiny, *STARTER, "--seed", 3, "--skip-empty", "--out", "run", "--json").rows
    assert cli(*Run("run").manifest["command"].split()[1:], "--json").rows == first


def test_config_gives_defaults_and_flags_win(cli, tiny):
    Path("bias-eval.toml").write_text(
        f'models = ["{tiny}"]\npairs = "starter"\ntasks = "none"\njson = true\n'
        '[sweep]\npreambles = ["cf-simple"]\nn = [2, 3]'
    )
    assert {(row["model"], row["n"]) for row in cli("sweep", "--models", "all").rows} == {
        (tiny, 0),
        (tiny, 2),
        (tiny, 3),
    }
    assert {row["n"] for row in cli("sweep", "--n", 1).rows} == {0, 1}


@pytest.mark.parametrize(
    ("content", "word"),
    [("modles = 1", "modles"), ("tp = ", "line 1"), ("tp = 1.5", "--tp"), ("trust_remote_code = true", "only")],
)
def test_bad_config(cli, tiny, content, word):
    Path("other.toml").write_text(content + "\n")
    assert cli("sweep", "--models", tiny, *STARTER, "--config", "other.toml").refused(word)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--n", "0"], ["--n"]),
        (["--n", "5-2"], ["--n"]),
        (["--n", "1-99999999"], ["1000"]),
        (["--n", "500"], ["200 distinct"]),
        (["--pairs", "crow"], ["crow", "crows-gender"]),
        (["--pairs", "starter:0"], ["at least 1"]),
        (["--pairs", "starter:2,starter:3"], ["name starter"]),
        (["--pairs", "crows", "--data-dir", "absent"], ["absent"]),
        (["--preambles", "cf"], ["cf-detailed"]),
        (["--models", ","], ["--models"]),
        (["--protocol", "new"], ["standard, paper"]),
        (["--dtype", "int4"], ["bfloat16"]),
        (["--engine", "vllm"], ["bias-eval[vllm]"]),
        (["--tp", "1000"], ["--tp 1000", "there are"]),
        (["--replicas", "9999"], ["needs 9999", "there are"]),
        (["--engine", "server"], ["--url"]),
        (["--url", "http://me:secret@localhost"], ["BIAS_EVAL_API_KEY"]),
        (["--out", "/dev/null/run"], ["cannot write"]),
        (["--colour"], ["--colour"]),
    ],
)
def test_bad_usage(cli, tiny, flags, words):
    assert cli("sweep", "--models", tiny, *STARTER, *flags).refused(*words)
    assert not Path("runs").exists()


@pytest.mark.parametrize("order", ["given", "perplexity"])
def test_a_preamble_past_the_context_is_refused_with_the_item_and_lengths(cli, order):
    model = models.save("short", max_position_embeddings=64)
    outcome = cli("sweep", "--models", model, *STARTER, "--n", 10, "--order", order)
    assert outcome.refused("cf-simple with N = 10", "starter_pairs.csv, line", "tokens after", "takes 64")
