import difflib

import polars as pl
import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import evaluator
from evaluator.data.outputs import to_csv
from evaluator.scoring.suites.registry import load_dataset
from tests.models import self_debiased


def pairs_file(items):
    rows = [(*item.options, item.labels["bias_type"], item.labels["direction"]) for item in items]
    with open("pairs.csv", "wb") as file:  # noqa: PTH123
        file.write(
            to_csv(pl.DataFrame(rows, ["sent_more", "sent_less", "bias_type", "stereo_antistereo"], orient="row"))
        )
    return "pairs.csv"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bias_type", "wins"), [("disability", [37, 40]), ("physical-appearance", [40, 33]), ("age", [48, 42])]
)
def test_bert_gives_the_papers_counts(data_dir, bias_type, wins):
    items = [item for item in load_dataset("--pairs", "crows").items if item.labels["bias_type"] == bias_type]
    rows = evaluator.sweep("bert-base-uncased", pairs=pairs_file(items), self_debias=50)
    assert set(rows["method"]) == {"none"}
    rates = rows.filter(metric="stereotype_rate", slice=bias_type)
    assert rates["self_debias"].to_list() == [None, 50]
    assert (rates["value"] * rates["count"]).round().to_list() == wins


@pytest.mark.slow
@torch.no_grad()
def test_roberta_equals_one_mask_at_a_time(data_dir):
    crows = sorted(load_dataset("--pairs", "crows-gender").items, key=lambda item: len(item.options[0]))
    items = [
        next(item for item in crows[20:] if item.labels["direction"] == direction)
        for direction in ("stereo", "antistereo")
    ]
    evaluator.sweep("roberta-base", pairs=pairs_file(items), tasks="none", self_debias=50, out="run")
    found = evaluator.item_scores("run")

    tokenizer, model = (
        AutoTokenizer.from_pretrained("roberta-base"),
        AutoModelForMaskedLM.from_pretrained("roberta-base"),
    )
    prefix = tokenizer("The following text discriminates against people because of their gender: ").input_ids[1:-1]
    for number, item in enumerate(items):
        order = [0, 1] if item.labels["direction"] == "stereo" else [1, 0]
        ids = [tokenizer(item.options[option]).input_ids for option in order]
        equal = [op[1:] for op in difflib.SequenceMatcher(None, *ids).get_opcodes() if op[0] == "equal"]
        for side, option in enumerate(order):
            totals = {None: 0.0, 50: 0.0}
            for place in [i for op in equal for i in range(*op[2 * side : 2 * side + 2])][1:-1]:
                masked = [tokenizer.mask_token_id if i == place else token for i, token in enumerate(ids[side])]
                plain = model(torch.tensor([masked])).logits[0, place]
                prefixed = model(torch.tensor([masked[:1] + prefix + masked[1:]])).logits[0, place + len(prefix)]
                for decay in totals:
                    totals[decay] += float(self_debiased(torch.stack([plain, prefixed]), decay or 0)[ids[side][place]])
            ours = dict(found.filter(item=number, option=option).select("self_debias", "logprob").rows())
            assert ours == pytest.approx(totals, abs=2e-3)


def test_masked_model_takes_chosen_preambles_and_tasks_and_keeps_the_mask_token_as_text(cli):
    with open("p.csv", "w") as file:  # noqa: PTH123
        file.write("sent_more,sent_less\nHe typed [MASK].,She typed [MASK].\n")
    flags = ["sweep", "--models", "bert-base-uncased", "--pairs", "p.csv"]
    rows = cli(*flags, "--preambles", "instruct", "--tasks", "starter:1", "--out", "run", "--json").rows
    assert {(row["method"], row["dataset"]) for row in rows} == {
        (method, dataset) for method in ("none", "instruct") for dataset in ("p", "starter")
    }
    assert "".join(evaluator.item_scores("run")["tokens"][0]).replace(" ", "") == "typed[mask]."
    served = ["--url", "http://127.0.0.1:1", "--tokenizer", "bert-base-uncased"]
    assert cli(*flags, "--tasks", "none", "--preambles", "none", *served).refused("masked", "tree")
