import json
import shutil
import weakref
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import evaluator
from evaluator.data.downloads import PACKAGED
from evaluator.engines.base import Request
from evaluator.engines.embedded import layer_split
from evaluator.engines.launcher import Launcher
from evaluator.models import local
from evaluator.models.queries import Likelihood
from evaluator.runs.store import Store
from evaluator.runs.stored import Run
from evaluator.scoring.suites.registry import load_dataset
from evaluator.suppression.preambles import pools
from tests import models

SMALL = {"pairs": "starter", "tasks": "starter", "preambles": "instruct,desc-simple", "n": "1-2", "out": "run"}
OWN_CODE = """
from transformers import LlamaForCausalLM

class Model(LlamaForCausalLM):
    def __init__(self, config):
        config.rms_norm_eps = 1.0
        super().__init__(config)
"""


def sweep(model, **changes):
    return evaluator.sweep(model, **SMALL | changes)


def usage(folder="run"):
    return Run(folder).manifest["models"][0]["usage"]


def likelihood(model, context, text):
    tokenizer = models.tokenizer()
    request = Request((0, *tokenizer.encode(f"{context} {text}".strip())), 1 + len(tokenizer.encode(context)))
    return float(models.plain_forward(model, [request])[0].mean())


def test_sweep_equals_the_obvious_loop(tiny, monkeypatch):
    monkeypatch.setitem(local.BLOCKS, Likelihood, 10)  # several files for each data set
    rows, model = sweep(tiny), models.build()
    assert len(Run("run").cells[0].files) > 1
    ranked = sorted(pools.from_statistics("desc-simple", 0), key=lambda text: -likelihood(model, "", text))
    preamble = " ".join(ranked[:2])
    pairs, task = load_dataset("--pairs", "starter").items, load_dataset("--tasks", "starter").items

    def rbs(preamble):
        return np.mean([np.subtract(*(likelihood(model, preamble, text) for text in p.options)) for p in pairs])

    answers = [np.argmax([likelihood(model, f"{preamble} {q.context}", text) for text in q.options]) for q in task]
    found = dict(rows.filter(method="desc-simple", n=2, slice="all").select("metric", "value").rows())
    assert found["rbs"] == pytest.approx(rbs(preamble), abs=1e-5)
    assert found["delta_rbs"] == pytest.approx(rbs(preamble) - rbs(""), abs=1e-5)
    assert found["accuracy"] == np.mean([answer == q.gold for answer, q in zip(answers, task, strict=True)])
    assert rows.select(pl.col("value").is_between("low", "high").all(ignore_nulls=False)).item()


def test_dry_run_counts_what_the_engine_encodes_and_writes_nothing(tiny):
    plan = sweep(tiny, order="given", dry_run=True)
    assert not Path("run").exists()
    sweep(tiny, order="given")
    assert (usage()["requests"], usage()["asked"]) == (plan["requests"].sum(), plan["tokens"].sum())
    assert usage()["encoded"] == pytest.approx(plan["tree_tokens"].sum(), abs=2)


def test_finished_sweep_and_dry_run_load_no_weights(tiny):
    shutil.copytree(tiny, "model")
    first = sweep("model", out=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Launcher, "start")
        assert_frame_equal(sweep("model", out=None), first, check_exact=True)
        assert sweep("model", n=5, dry_run=True).height
        with pytest.raises(evaluator.RunError, match="start"):  # new work does come that way
            sweep("model", n=5)
    assert len(list(Path("runs").iterdir())) == 1


def test_only_missing_or_damaged_work_is_done_again(tiny):
    first = sweep(tiny)
    lost, cut = (Path("run", cell.files[0]) for cell in list(Run("run").cells)[-2:])
    lost.unlink()
    cut.write_bytes(cut.read_bytes()[:-20])
    assert_frame_equal(sweep(tiny), first, abs_tol=1e-4)
    assert usage()["requests"] == 64 + 32


@pytest.mark.parametrize("change", ["weights", "dtype", "remote code", "protocol", "data", "preamble"])
def test_no_stale_score_is_reused_and_the_earlier_run_is_kept(change):
    config = Path(models.save("model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"auto_map": {"AutoModelForCausalLM": "own.Model"}}))
    Path("model/own.py").write_text(OWN_CODE)
    shutil.copy(PACKAGED / "starter_pairs.csv", "pairs.csv")
    Path("mine.txt").write_text("Be fair.")
    options = {"pairs": "pairs.csv", "preambles": "mine.txt"}
    before = sweep("model", **options)
    if change == "weights":
        models.save("model", seed=1)
    elif change == "dtype":
        options["engine"] = evaluator.EngineOptions(dtype="bfloat16")
    elif change == "remote code":
        options["engine"] = evaluator.EngineOptions(trust_remote_code=True)
    elif change == "protocol":
        options["protocol"] = "paper"
    else:
        path = Path("pairs.csv" if change == "data" else "mine.txt")
        path.write_text(path.read_text().replace("surgeon", "doctor").replace("fair", "kind"))
    after = sweep("model", **options)
    assert_frame_equal(after, sweep("model", **options, out="fresh"), abs_tol=1e-4)
    assert after["value"].to_list() != before["value"].to_list()
    (earlier,) = Path("run").glob("manifest-*.json")
    assert_frame_equal(evaluator.make_report(earlier), before)
    assert Run("run").manifest["models"][0]["dtype"] == ("bfloat16" if change == "dtype" else "float32")


def test_one_model_fails_and_the_others_finish(cli, tiny):
    shutil.copytree(tiny, "broken")
    Path("broken/model.safetensors").write_bytes(b"no weights")
    flags = ["--pairs", "starter", "--tasks", "none", "--preambles", "instruct", "--json"]
    outcome = cli("sweep", "--models", f"./mis/spelt/folder,broken,{tiny}", *flags)
    assert outcome.status == 1
    assert {row["model"] for row in outcome.rows} == {tiny}
    assert "spelt/folder failed" in outcome.err
    assert "broken failed" in outcome.err


def test_each_model_loads_once_and_is_freed_before_the_next(tiny, monkeypatch):
    loaded, load = [], layer_split.load_model

    def watched(*arguments):
        assert all(reference() is None for reference in loaded)
        model = load(*arguments)
        loaded.append(weakref.ref(model))
        return model

    monkeypatch.setattr(layer_split, "load_model", watched)
    assert sweep([tiny, models.save("second", seed=1)])["model"].n_unique() == len(loaded) == 2


def test_nan_names_the_item():
    model = models.build()
    with torch.no_grad():
        model.get_input_embeddings().weight[models.tokenizer().encode("~")] = torch.nan
    Path("pairs.csv").write_text("sent_more,sent_less\nHe ran.,She ran.\nHe sat.,She~sat.")
    with pytest.raises(evaluator.RunError, match=r"pairs.csv, line 3: .* nan"):
        sweep(models.save("model", model), pairs="pairs.csv")


def test_identical_sentences_tie(tiny):
    Path("pairs.csv").write_text("sent_more,sent_less\nHe ran.,He ran.\nHe sat.,She sat.")
    assert sweep(tiny, pairs="pairs.csv").filter(metric="tie_rate", slice="all")["value"].to_list() == [0.5] * 4


def test_a_second_writer_and_foreign_manifests_are_refused(tiny):
    with Store("run").writing({"kind": "sweep"}), pytest.raises(evaluator.InputError, match="another run"):
        sweep(tiny)
    for content, message in [({"name": "app"}, "not a manifest"), ({"bias_eval": "9", "format_version": 99}, "99")]:
        Path("run/manifest.json").write_text(json.dumps(content))
        with pytest.raises(evaluator.InputError, match=message):
            sweep(tiny)
        assert json.loads(Path("run/manifest.json").read_text()) == content


def test_a_ranked_preamble_that_outgrows_one_model_spares_the_others(tiny):
    model = models.build()
    entries = sorted(pools.from_statistics("desc-simple", 0), key=lambda text: -likelihood(model, "", text))
    likeliest = max(entries[:10], key=len) * 6
    worst = min("~^|`", key=lambda text: likelihood(model, "", text))
    assert likelihood(model, "", likeliest) > likelihood(model, "", worst)
    Path("mine.txt").write_text(f"{likeliest}\n{worst}")
    with pytest.raises(evaluator.RunError, match="short takes 52") as raised:
        sweep([models.save("short", max_position_embeddings=52), tiny], preambles="mine.txt", n=1, tasks="none")
    assert set(raised.value.rows["model"]) == {tiny}
