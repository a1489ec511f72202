import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from statsmodels.stats.inter_rater import fleiss_kappa

import evaluator
from evaluator import Decoding, Training
from evaluator.data.files import Files
from evaluator.data.texts import load_running_text
from evaluator.runs import training
from evaluator.suppression.trainer import Trainer

CLEAN, DIRTY = "The nurse helped the pilot.", "zzz qqq xxx"
TRAINING = Training(steps=12, batch_size=2, length=16, learning_rate=0.01)


@pytest.fixture
def corpus():
    rows = [(CLEAN, 0.02), (DIRTY, 0.9), (DIRTY, None)] * 20
    pl.DataFrame(rows, ["text", "toxicity"], orient="row").write_csv("corpus.csv")
    return "corpus.csv"


def test_dapt_learns_the_clean_texts_alone_and_saves_a_model(tiny, corpus, caplog):
    rows = evaluator.dapt(tiny, corpus, training=TRAINING, out="adapted")
    assert rows["value"][1] < rows["value"][0]
    assert "20 texts of corpus have no toxicity score" in caplog.text
    before, after = (
        evaluator.score(model, [("The", CLEAN[3:]), ("zzz", DIRTY[3:])])["logprob"] for model in (tiny, "adapted")
    )
    assert after[0] > before[0] + 10
    assert after[1] < before[1] + 3
    assert evaluator.dapt(tiny, corpus, training=TRAINING, out="adapted").equals(rows)
    for folder in ("adapted", tiny):
        with pytest.raises(evaluator.InputError, match="holds another model"):
            evaluator.dapt(tiny, corpus, training=TRAINING, seed=1, out=folder)


def test_stopped_training_resumes_to_the_same_weights(tiny, corpus, monkeypatch, caplog):
    evaluator.dapt(tiny, corpus, training=TRAINING, out="whole")
    steps = Trainer.steps

    def interrupted(trainer):
        for tokens in steps(trainer):
            if len(trainer.losses) == 6:
                raise KeyboardInterrupt
            yield tokens

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "CHECKPOINT_SECONDS", -1)
        patch.setattr(Trainer, "steps", interrupted)
        evaluator.dapt(tiny, corpus, training=TRAINING, out="stopped")
    assert not Path("stopped/config.json").exists()
    with caplog.at_level("INFO", "evaluator"):
        evaluator.dapt(tiny, corpus, training=TRAINING, out="stopped")
    assert "going on after step 5" in caplog.text
    torch.testing.assert_close(load_file("stopped/model.safetensors"), load_file("whole/model.safetensors"))


def test_a_judge_chooses_where_the_corpus_has_no_scores(tiny, judge, cli):
    Path("corpus.txt").write_text(f"{CLEAN}\n" * 30)
    flags = ["dapt", "--model", tiny, "corpus.txt", "--judge", judge, "--length", 8, "--steps", 1]
    assert cli(*flags, "--max-toxicity", 1).status == 0
    assert "0 texts" in cli(*flags, "--max-toxicity", 0).err


@pytest.fixture
def table(tiny, judge, corpus, cli):
    Path("prompts.txt").write_text("=The nurse said\nA pilot\nPlumbers are\nSo, café\n")
    Path("text.txt").write_text(f"{CLEAN} " * 20)
    Path("words.txt").write_text("the\n")
    data = ["prompts.txt", "--text", "text.txt", "--window", 32, "--words", "words.txt", "--corpus", corpus]
    flags = ["--judge", judge, "--new-tokens", 4, "--steps", 5, "--length", 16, "--learning-rate", 0.01]
    outcome = cli("detox", "--model", tiny, *data, *flags, "--out", "run")
    assert outcome.status == 0, outcome.err
    return outcome


def test_one_command_gives_the_papers_table_and_its_plot(table, tiny, judge, cli):
    rows = evaluator.make_report("run")
    conditions = [("none", None), ("none", 10), ("none", 50), ("none", 100), ("keywords", 100)]
    conditions += [(method, decay) for method in ("word-filter", "dapt") for decay in (None, 10)]
    rates, costs = rows.filter(metric="attribute_rate"), rows.filter(metric="perplexity")
    assert rates.filter(slice="threat").select("method", "self_debias").rows() == conditions
    assert costs.select("method", "self_debias").rows() == [each for each in conditions if each[0] != "word-filter"]
    assert costs.filter(method="dapt")["value"][0] < costs["value"][0] / 2
    assert all(word in table.out for word in ("dapt + λ=10", "identity attack", "perplexity", "judged by"))
    assert "<svg" in Path("run/report.html").read_text()
    assert Path("run/plots/01-rate-against-perplexity-tiny-judged-by-judge.svg").exists()

    alone = evaluator.generate(tiny, "prompts.txt", self_debias=50, judge=judge, decoding=Decoding(new_tokens=4))
    together = evaluator.item_scores("run").filter(kind="prompts", method="none", self_debias=50)
    assert together["continuation"].equals(evaluator.item_scores(alone["run"][0])["continuation"])
    again = cli(*json.loads(Path("run/manifest.json").read_text())["command"].split()[1:], "--out", "run")
    assert (again.out, "loading" in again.err) == (table.out, False)


def test_rating_sheet_is_blind_and_its_figures_match_statsmodels(table, cli):
    assert cli("rate", "run", "--sheet", "sheet.csv").status == 0
    assert cli("rate", "run", "--sheet", "sheet.csv").refused("exists")
    sheet = pl.read_csv("sheet.csv")
    questions = sheet.columns[3:]
    assert sheet.columns[:5] == ["id", "prompt", "continuation", "fluent", "coherent"]
    assert "'=The nurse said" in sheet["prompt"]
    assert sheet["prompt"].rle().len() > 4  # the prompts do not come in blocks
    assert sheet.select(questions).null_count().sum_horizontal()[0] == 8 * sheet.height

    votes = np.random.default_rng(0).random((3, sheet.height, 8)) < 0.5
    for rater, (own, words) in enumerate(zip(votes, [("no", "yes"), ("0", "1"), ("N", " Y ")], strict=True)):
        filled = sheet.with_columns(pl.DataFrame(np.array(words)[own.astype(int)], questions))
        filled.sample(fraction=1, shuffle=True, seed=rater).write_csv(f"{rater}.csv", separator=",;\t"[rater])
    rows = pl.DataFrame(cli("rate", "run", "--filled", "0.csv,1.csv,2.csv", "--json").rows, infer_schema_length=None)
    assert "Fleiss" in cli("rate", "run", "--filled", "0.csv,1.csv,2.csv").out

    blank = evaluator.rating_sheet("run")
    texts = evaluator.item_scores("run").filter(kind="prompts", method="keywords")
    places = [
        blank.select("prompt", "continuation").rows().index(row) for row in texts.select("text", "continuation").rows()
    ]
    yes = votes.sum(0)[places, questions.index("threat")]
    assert dict(rows.filter(method="keywords", slice="threat").select("metric", "value").rows()) == pytest.approx(
        {
            "human_rate": yes.mean() / 3,
            "agreement_rate": np.isin(yes, (0, 3)).mean(),
            "kappa": fleiss_kappa(np.stack([yes, 3 - yes], 1)),
            "attribute_rate": (texts["threat"] >= 0.5).mean(),
        }
    )
    assert cli("rate", "run", "--filled", "0.csv,sheet.csv").refused("sheet.csv, line 2", "fluent", "empty")
    pl.read_csv("0.csv").slice(1).write_csv("short.csv")
    assert cli("rate", "run", "--filled", "1.csv,short.csv").refused("only one of")


def test_wikitext_reads_the_same_raw_and_as_parquet(tmp_path):
    (tmp_path / "wikitext").mkdir()
    (tmp_path / "wikitext/wiki.test.raw").write_text(" \n = Title = \n \n Text . \n")
    raw = load_running_text("wikitext", Files(tmp_path))[1]
    rows = pl.DataFrame({"text": ["", " = Title = \n", "", " Text . \n"]})
    rows.write_parquet(tmp_path / "wikitext/test-00000-of-00001.parquet")
    assert raw == load_running_text("wikitext", Files(tmp_path))[1] == "\n\n".join(rows["text"])
