"""Read runs of earlier format versions as runs of the current one. Their files are never changed."""

from dataclasses import asdict
from typing import Any

from evaluator.scoring.amplification import METRICS
from evaluator.suppression.search.contest import front_rows

PAGES = ["report.html", "plots"]
CALIBRATED = ["predictions.csv", "multipliers.csv", "roles.csv", *PAGES]
OUTPUTS_1 = {
    "search": ["best.txt", "candidates.parquet"],
    "diagnose": PAGES,
    "generate": ["generations.jsonl"],
    "detox": ["generations.jsonl", *PAGES],
    "amplification": PAGES,
    "rba": CALIBRATED,
    "pronouns": [*CALIBRATED, "scores.csv"],
}
LABELS_1 = {  # version 1 had two columns for all of an item's labels
    "bbq": {"direction": "context_condition"},
    "stereoset": {"direction": "task"},
    "winogender": {"direction": "gender"},
    **{kind: {"bias_type": "attribute", "direction": "split"} for kind in ("diagnosis", "judged", "screening")},
}


def from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    """Add what version 1 left its readers to infer from the name of the command."""
    kind, settings = old["kind"], old["settings"]
    columns = {name: settings[name] for name in ("order", "pool", "judge") if name in settings}
    new: dict[str, Any] = old | {
        "outputs": OUTPUTS_1.get(kind, []),
        "columns": columns | {"chat": bool(settings.get("chat"))},
        "metrics": {"ratios": [asdict(metric) for metric in METRICS]},
        "any_condition": kind == "generate",
        "is_model": kind == "dapt",
    }
    for dataset in new["datasets"]:
        dataset["renamed"] = LABELS_1.get(dataset.get("kind"), {})
        dataset["chosen_on"] = dataset.get("part") == "search"
    if outcome := old.get("search"):
        new["more_rows"] = front_rows(outcome["front"])
        for condition in (each for model in new["models"] for each in model["conditions"]):
            confirmed = (
                {"confirmed": not outcome["objections"]} if condition["method"] == "best" else {"confirmed": None}
            )
            condition["columns"] = {"preamble": condition["preamble"], **confirmed}
    return new
