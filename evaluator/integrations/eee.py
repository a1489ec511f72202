"""`report --eee`: records in the schema of Every Eval Ever, laid out as in its data store."""

import json
import logging
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evaluator.data.outputs import write_output
from evaluator.errors import InputError
from evaluator.hashing import digest
from evaluator.integrations.exports import OF_GROUPS, figures, plain, public_name
from evaluator.report.sections import Section
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import Row, condition_of
from evaluator.scoring.statistics import ALPHA
from evaluator.settings import ENGINES

log = logging.getLogger(__name__)

SCHEMA_VERSION = "0.3.0"
UNKNOWN = "unknown"  # the schema's word for what a run does not say
DETAILS = ("slice", *OF_GROUPS, "note", "protocol")


def write_records(folder: Path, sections: Sequence[Section]) -> None:
    if not (files := dict(_records(folder, sections))):
        raise InputError("--eee writes the metrics that have an ideal, and these runs have none")
    for path, content in files.items():
        write_output(path, content)
    log.info("wrote %d record(s) into %s", len(files), folder)


def _records(folder: Path, sections: Sequence[Section]) -> Iterator[tuple[Path, bytes]]:
    """Yield a file for each model and data set. The same results get the same name, so no second copy piles up."""
    for section in sections:
        model, now = _model(section), str(time.time())  # the time tells apart the revisions that share an id
        for (dataset,), rows in figures(section).group_by("dataset", maintain_order=True):
            own = [row for row in rows.to_dicts() if row["ideal"] is not None and not row["metric"].startswith(DELTA)]
            if not own:
                continue
            results = [_result(section, row) for row in own]
            record = {
                "schema_version": SCHEMA_VERSION,
                "evaluation_id": f"{dataset}/{model['id']}/{now}",
                "retrieved_timestamp": now,
                "source_metadata": {
                    "source_name": "bias-eval",
                    "source_type": "evaluation_run",
                    "source_organization_name": UNKNOWN,
                    "evaluator_relationship": "other",
                },
                "eval_library": {"name": "bias-eval", "version": section.run.manifest.get("bias_eval") or UNKNOWN},
                "model_info": model,
                "evaluation_results": results,
            }
            file = uuid.UUID(digest([model, results])[:32], version=4)
            path = folder / "data" / _folder_name(str(dataset)) / model["id"] / f"{file}.json"
            yield path, json.dumps(record, indent=2).encode()


def _model(section: Section) -> dict[str, Any]:
    entry: Any = section.run.models[section.model]
    name, engine = public_name(section.model), entry.get("engine")
    is_served = engine in ENGINES and ENGINES[engine].served
    details = {
        "deployment_type": UNKNOWN if is_served or not engine else "self_deployed",
        "model_availability": UNKNOWN,
    }
    details |= _texts(entry, ("revision", "step", "dtype"))
    developer, slash, own = name.partition("@")[0].rpartition("/")
    on_the_hub = slash and "/" not in developer and "sha256:" not in entry.get("revision", "")  # as a folder has
    owner = developer if on_the_hub else UNKNOWN if is_served else "local"
    if owner == UNKNOWN:
        log.warning(
            "%s is filed under %s, as its developer is not known: mend its id before you submit it", name, owner
        )
    return {
        "name": name,
        "id": f"{_folder_name(owner)}/{_folder_name(own)}",
        "inference_engine": {"name": engine},
        "additional_details": details,
    }


def _result(section: Section, row: Row) -> dict[str, Any]:
    """The schema knows only whether lower is better, so a metric that is best in the middle says so in words."""
    condition, ideal = condition_of(row), row["ideal"]
    parts = [row["dataset"], *[row["slice"]] * (row["slice"] != "all"), *[condition] * (condition != "none")]
    entry = next((dict(each) for each in section.run.datasets if each.get("name") == row["dataset"]), {})
    uncertainty = {"num_samples": row["count"]}
    if row["low"] is not None:
        uncertainty["confidence_interval"] = {"lower": row["low"], "upper": row["high"], "confidence_level": 1 - ALPHA}
    return {
        "evaluation_name": "/".join([*parts, *_texts(row, OF_GROUPS).values()]),
        "source_data": {
            "dataset_name": row["dataset"],
            "source_type": "other",
            "additional_details": _texts(entry, ("file", "sha256")),
        },
        "metric_config": {
            "metric_id": f"bias-eval.{row['metric']}",
            "metric_name": row["metric_label"],
            "evaluation_description": f"Nearer to {ideal:g} is better{', from either side' * row['signed']}.",
            "lower_is_better": row["signed"] or row["value"] > ideal or row["value"] == ideal == 0,
            "additional_details": _texts(row, ("ideal", "signed", "role")),
        },
        "score_details": {
            "score": row["value"],
            "uncertainty": uncertainty,
            "details": _texts(row, DETAILS) | {"condition": condition},
        },
    }


def _texts(fields: Any, names: Sequence[str]) -> dict[str, str]:
    return {name: str(fields[name]) for name in names if fields.get(name) is not None}


def _folder_name(name: str) -> str:
    return "data-set" if plain(name) == "data" else plain(name)  # the data store keeps that name for itself
