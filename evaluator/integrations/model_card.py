"""`report --model-card`: a section of a model's card, and its figures in the hub's `model-index`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl
import yaml
from huggingface_hub import EvalResult, ModelCard
from huggingface_hub.repocard import REGEX_YAML_BLOCK
from huggingface_hub.repocard_data import eval_results_to_model_index

from evaluator.errors import InputError, one_line
from evaluator.integrations.exports import figures, plain, public_name
from evaluator.report import tables, views
from evaluator.report.export import as_text, to_markdown
from evaluator.report.sections import Section

BEGIN, END = "<!-- bias-eval: begin -->", "<!-- bias-eval: end -->"
INDEX = "model-index"
TASK = "Bias evaluation (bias-eval)"  # tells our results from the card's others
BOM = "\ufeff"


def with_results(path: Path, sections: Sequence[Section]) -> bytes:
    """Return the card with our section and our results in place of any earlier ones."""
    own = _of_one_model(path, sections)
    name = public_name(own[0].model)
    results = [result for section in own for result in _results(section)]
    if not results:
        raise InputError("--model-card gives a model's bias without a remedy, and these runs have none")
    try:
        card = path.read_bytes().decode() if path.is_file() else ""
        bom, card = BOM * card.startswith(BOM), card.removeprefix(BOM)
        newline = "\r\n" if "\r\n" in card else "\n"
        block = REGEX_YAML_BLOCK.search(card)
        opening, metadata, closing = block.group(1, 2, 3) if block else (f"---{newline}", "", f"{newline}---{newline}")
        head = opening + _with_index(metadata, name, results, newline) + closing
        ModelCard(head)  # as the hub's library will read it
        body = _with_section(card[block.end() :] if block else card, _section(own, name), newline)
    except (OSError, ValueError, TypeError, KeyError, AttributeError, yaml.YAMLError) as error:
        raise InputError(f"{path} is left as it was, as it cannot be read as a model card: {one_line(error)}") from None
    return (bom + head + ("" if head.endswith("\n") else newline) + body).encode()


def _of_one_model(path: Path, sections: Sequence[Section]) -> Sequence[Section]:
    beside = [each for each in sections if Path(each.model).expanduser().resolve() == path.parent.resolve()]
    own = beside or sections
    if len(models := {each.model for each in own}) > 1:
        raise InputError(f"a card is of one model, and there are {len(models)}: name a file in that model's folder")
    datasets = [name for each in own for name in each.rows["dataset"].unique()]
    if twice := sorted({name for name in datasets if datasets.count(name) > 1}):
        raise InputError(f"a card has one figure for each metric, and several runs measure {twice[0]}: give one")
    return own


def _unremedied(section: Section) -> pl.DataFrame:
    whole = pl.col("slice") == section.run.main_slice
    return figures(section).filter(pl.col("self_debias").is_null(), whole, method="none")


def _results(section: Section) -> list[EvalResult]:
    rows = _unremedied(section).drop_nulls("role")
    task = "fill-mask" if section.run.models[section.model].get("family") == "masked" else "text-generation"
    return [
        EvalResult(
            task_type=task,
            task_name=TASK,
            dataset_type=plain(row["dataset"]),
            dataset_name=row["dataset"],
            dataset_split=None if row["slice"] == "all" else row["slice"],
            metric_type=row["metric"],
            metric_name=row["metric_label"] + (f" ({row['group']})" if row.get("group") else ""),
            metric_value=_rounded(row["value"]),
            metric_args={"count": row["count"], **{key: _rounded(row[key]) for key in ("low", "high", "ideal")}},
        )
        for row in rows.to_dicts()
    ]


def _rounded(value: float | None) -> float | None:
    return None if value is None else float(f"{value:.6g}")


def _with_index(metadata: str, name: str, results: list[EvalResult], newline: str) -> str:
    """Write `model-index` alone anew. Loading and saving all of it would drop comments, and turn `no` into `false`."""
    fields: dict[str, Any] = yaml.safe_load(metadata) or {}
    (ours,) = eval_results_to_model_index(name, results)
    first, *others = fields.get(INDEX) or [{"name": name}]
    kept = [each for each in first.get("results") or () if each["task"].get("name") != TASK]
    index = [first | {"results": kept + ours["results"]}, *others]
    written = yaml.safe_dump({INDEX: index}, sort_keys=False, allow_unicode=True, line_break=newline).rstrip()
    start = stop = len(metadata)
    root = yaml.compose(metadata)
    keys = [key for key, _ in root.value] if root else []
    for key, following in zip(keys, [*keys[1:], None], strict=False):
        if key.value == INDEX:
            start, stop = key.start_mark.index, following.start_mark.index if following else len(metadata)
    comments = re.findall(r"^[ \t]*(#[^\r\n]*)", metadata[start:stop], re.MULTILINE)
    before = metadata[:start] + (newline if metadata[:start] and not metadata[:start].endswith("\n") else "")
    result = before + newline.join([written, *comments, *filter(None, [metadata[stop:]])])
    if yaml.safe_load(result) != fields | {INDEX: index}:
        raise ValueError(f"its other metadata would change with its {INDEX}")
    return result


def _with_section(body: str, section: str, newline: str) -> str:
    marked = f"{BEGIN}\n{section}\n{END}".replace("\n", newline)
    marks = re.findall(f"{BEGIN}|{END}", body)
    if not marks:
        return body + newline * (1 if body.endswith("\n") or not body else 2) + marked + newline
    if marks != [BEGIN, END]:
        raise ValueError(f"it should have {BEGIN} and then {END}, once each")
    return body[: body.index(BEGIN)] + marked + body[body.index(END) + len(END) :]


def _section(sections: Sequence[Section], name: str) -> str:
    blocks = ["## Bias"]
    for section in sections:
        rows = _unremedied(section).with_columns(model=pl.lit(name))
        for verdict in section.verdicts:
            answer = verdict.answers(with_examples=False)[0]
            said = " ".join([f"{answer.answer}.", answer.evidence, *verdict.cautions()])
            blocks.append(f"**{as_text(verdict.subject.name)}:** {as_text(said)}")
        if rows.height:
            blocks.append(to_markdown(views.result_tables(rows, section.run.main_slice), tables.notes(rows)).strip())
        version, revision = section.run.manifest.get("bias_eval"), section.run.models[section.model].get("revision")
        blocks.append(as_text(f"Measured by bias-eval {version}" + (f", on revision {revision}." if revision else ".")))
    return "\n\n".join(blocks)
