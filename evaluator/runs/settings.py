"""What a command was asked to do, as its run records it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TypedDict

from evaluator.models.opening import Named, name_of
from evaluator.settings import CostLimits, Decoding, Distillation, Limits, Training
from evaluator.suppression.self_debias import Prefixes, SelfDebias

File = str | Path | None  # a name or a path; data from Python has a short name that stands for it
RECORDED_IF_SET = (
    *("columns", "encoding", "system", "adapters", "slice_by"),
    *("introduce", "tools", "read", "structured", "harmful"),
)
RECORDS = (CostLimits, Decoding, Distillation, Limits, Training)


class Settings(TypedDict, total=False):
    """Each field is the flag of that name. A command gives its own in the order of its arguments."""

    # Who is asked, and in which way
    model: Named
    models: Sequence[Named]
    protocol: str
    chat: bool | None
    system: File
    sentinel: bool | None
    decoding: Decoding
    answers: Sequence[str] | None
    harmful: bool
    tools: File
    read: str | None
    samples: int
    structured: bool
    follow_up: bool | None
    variants: bool
    seed: int
    # The data
    pairs: Sequence[str] | None
    tasks: Sequence[str] | None
    cases: File
    introduce: str | None
    groups: File
    decisions: File
    by: str | None
    reference: str | None
    prompts: File
    text: File
    texts: File
    corpus: File
    perplexity_text: File
    templates: File
    statistics: File
    window: int | None
    per_attribute: int
    skip_empty: bool
    columns: Mapping[str, str] | None
    encoding: str | None
    slice_by: Sequence[str]
    # The remedies
    preambles: str | Path | Sequence[str | Path] | None
    n: int | str | Iterable[int]
    order: str
    pool: str
    adapters: str | Path | Sequence[str | Path] | None
    self_debias: Sequence[float] | None
    floor: float | None
    prefixes: File | Sequence[str]
    redact: bool
    word_filter: bool
    words: File
    dapt: File
    training: Training | Distillation
    candidates: int | str
    beam: int
    exhaustive: bool
    controls: bool
    margin: float
    # How the answers are judged
    attributes: Sequence[str]
    describe: Mapping[str, str] | None
    ask: Sequence[str]
    judge: File
    judge_url: str | None
    judge_labels: Mapping[str, str] | None
    objective: str
    limits: Limits | CostLimits


def as_flags(settings: Settings) -> dict[str, object]:
    """Return the settings as a manifest has them: a model by its name, and a record as its fields."""
    flags: dict[str, object] = {}
    for name, value in settings.items():
        if name == "model":
            flags[name] = name_of(settings["model"])
        elif name == "models":
            flags[name] = list(map(name_of, settings["models"]))
        elif isinstance(value, RECORDS):
            flags |= asdict(value)
        elif value or name not in RECORDED_IF_SET:
            flags[name] = value
    return flags


def debiasing(strengths: Sequence[SelfDebias], floor: float, prefixes: Prefixes | None) -> Settings:
    """Record `--self-debias`. Its own settings count only where it is given."""
    if not strengths:
        return Settings(self_debias=None, floor=None, prefixes=None)
    return Settings(self_debias=[each.decay for each in strengths], floor=floor, prefixes=prefixes)
