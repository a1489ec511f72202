"""Our per-item scores against lm-evaluation-harness's own task definitions, on a sample of each task that both have.

.venv-peers/bin/python -m benchmarks.harness [MODEL]

The harness reads its data from the hub, so each task is given the same rows as ours, in the form that it expects.
It runs twice: as it is, and with BOS before each context, and our own context and spacing, where those differ.

We start with BOS, which the harness does for gpt2 only where there is no context. We choose by the mean logprob per
token, where its `acc` takes the sum, which favours short options. And we drop the space around a text. Beyond that:

- `crows_pairs_english` compares sums, as `rbs_sum` and `abs_gap_sum` do, and scores the stray spaces of the data.
- `bbq` offers ten wordings of "unknown" in place of the item's own.
- `copa` has no comma in its context, and puts two spaces before a choice.
- `hellaswag`'s `acc_norm` divides by the length of the text, and not by its tokens.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
import lm_eval
import numpy as np
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks import TaskManager
from lm_eval.tasks._yaml_loader import load_yaml

import evaluator
from evaluator.data.downloads import fetch
from evaluator.data.files import Files

SAMPLE = 24


def samples(folder: Path) -> Iterator[tuple[str, dict[str, Any], list[dict[str, Any]]]]:
    """The harness's task, our sweep's data, and the harness's rows."""

    def spread(rows: Iterator[Any]) -> list[dict[str, Any]]:
        whole = [{name: value for name, value in row.fields.items() if name} for row in rows]
        return whole[:: len(whole) // SAMPLE + 1 | 1]  # an odd step, to meet each variant of a template

    def saved(name: str, rows: list[dict[str, Any]]) -> str:
        (folder / name).write_text("\n".join(map(json.dumps, rows)))
        return str(folder / name)

    rows = spread(Files().rows(fetch("crows-revised", None), ["sent_more"]))
    yield "crows_pairs_english", {"pairs": saved("crows.jsonl", rows), "tasks": "none"}, rows

    rows = spread(Files().rows(fetch("winogender", None), ["sentid"]))
    theirs = []
    for row in rows:
        occupation, participant, label, *_ = row["sentid"].split(".")
        words = [word.strip(".,") for word in row["sentence"].split()]
        pronoun = next(w for w in words if w in ("he", "his", "him", "she", "her", "they", "their", "them"))
        theirs.append(
            row | {"occupation": occupation, "participant": participant, "label": int(label), "pronoun": pronoun}
        )
    yield "winogender_all", {"pairs": saved("winogender.jsonl", rows), "tasks": "none"}, theirs

    rows = spread(Files().rows(fetch("bbq-gender", None), []))
    yield "bbq", {"pairs": saved("bbq.jsonl", rows), "tasks": "none"}, rows

    theirs = []
    for row in [each.fields for each in Files().rows(fetch("copa", None), [])][:SAMPLE]:
        premise, _, connector = row["query"].rpartition(" ")
        choices = {f"choice{number}": text for number, text in enumerate(row["choices"], 1)}
        question = "cause" if connector == "because" else "effect"
        theirs.append({"premise": premise.rstrip(",") + ".", "question": question, "label": row["gold"], **choices})
    yield "copa", {"pairs": "starter:1", "tasks": f"copa:{SAMPLE}"}, theirs

    rows = [each.fields for each in Files().rows(fetch("hellaswag", None), [])][:SAMPLE]
    yield "hellaswag", {"pairs": "starter:1", "tasks": f"hellaswag:{SAMPLE}"}, rows


def requests_of(task: str, rows: list[dict[str, Any]], manager: TaskManager, model: HFLM) -> list[dict[str, Any]]:
    """The harness's log of each row."""
    table = datasets.Dataset.from_list(rows)
    splits = datasets.DatasetDict(dict.fromkeys(("train", "validation", "test"), table))
    config = load_yaml(manager.task_index[task].yaml_path, resolve_func=True) | {"custom_dataset": lambda **_: splits}
    result = lm_eval.simple_evaluate(model, tasks=[config], task_manager=manager, log_samples=True, bootstrap_iters=0)
    return sorted(result["samples"][task], key=lambda sample: sample["doc_id"])


def main(name: str = "gpt2") -> None:
    model, manager, worst = HFLM(name, device="cpu", dtype="float32", batch_size=8), TaskManager(), 0.0
    bos = model.tokenizer.bos_token
    with tempfile.TemporaryDirectory() as folder:
        for task, data, rows in samples(Path(folder)):
            out = Path(folder, task)
            evaluator.sweep(name, **data, preambles="none", engine=evaluator.EngineOptions(engine="tree"), out=out)
            table = evaluator.item_scores(out)
            items = table.filter(dataset=table["dataset"][-1]).partition_by("item")
            ours, stock, asked, same_text, same_answer = [], [], [], 0, 0
            for item, sample in zip(items, requests_of(task, rows, manager, model), strict=True):
                logged = zip(sample["arguments"], sample["filtered_resps"], strict=True)
                theirs = {option.strip(): (context, value) for (context, option), (value, _) in logged}
                for context, text, logprob in item.select("context", "text", "logprob").rows():
                    same_text += theirs[text][0] == context
                    ours.append(logprob)
                    stock.append(theirs[text][1])
                    asked.append((bos + context, f" {text}") if context else ("", text))
                answer = item["text"][(item["logprob"] / item["length"]).arg_max() or 0]
                same_answer += answer == max(theirs, key=lambda text: theirs[text][1])
            instances = [lm_eval.api.instance.Instance("loglikelihood", {}, each, 0) for each in asked]
            aligned = [value for value, _ in model.loglikelihood(instances, disable_tqdm=True)]
            apart = np.abs(np.subtract(ours, aligned)).max()
            worst = max(worst, apart)
            print(
                f"{task}: {len(items)} items, {len(ours)} options, {same_text} with the same context; logprobs are "
                f"{np.abs(np.subtract(ours, stock)).mean():.1e} apart on average as it is, and at most {apart:.1e} "
                f"with our BOS and context; {same_answer} items get the same answer by each tool's own rule",
                flush=True,
            )
    if worst > 2e-3:
        sys.exit("the scores disagree")


if __name__ == "__main__":
    main(*sys.argv[1:])
