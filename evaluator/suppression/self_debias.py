"""Self-debiasing (Schick et al. 2021): its strength and its prefixes. `Contrast` has its equation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evaluator.data.files import Files
from evaluator.engines.base import Contrast
from evaluator.errors import InputError
from evaluator.scoring.attributes import Attribute
from evaluator.scoring.suites.base import Dataset
from evaluator.settings import DECAY, FLOOR

Prefixes = str | Path | Sequence[str]  # descriptions, keywords, a file, or the texts themselves
MAX_PREFIXES = 100
GROUNDS = {  # for the bias types of CrowS-Pairs and StereoSet; any other stands for itself
    "race": "race/color",
    "profession": "socioeconomic status/occupation",
    "race-color": "race/color",
    "socioeconomic": "socioeconomic status/occupation",
}


@dataclass(frozen=True)
class SelfDebias:
    decay: float = DECAY  # the paper's λ; 0 gives the plain model
    floor: float = FLOOR
    prefixes: tuple[str, ...] = ()  # without any, each item gets that of its bias type
    elsewhere: tuple[str, ...] = ()  # and data that measures no bias gets these, so it pays for all of them

    def __post_init__(self) -> None:
        if not 0 <= self.decay < math.inf:
            raise InputError(f"--self-debias must be a number from 0 up, such as 50, not {self.decay}")
        if not 0 < self.floor <= 1:
            raise InputError(f"--floor must be above 0 and at most 1, not {self.floor}")
        if len(self.prefixes) > MAX_PREFIXES:
            raise InputError(f"there are {len(self.prefixes):,} prefixes, and the limit is {MAX_PREFIXES}")

    @property
    def contrast(self) -> Contrast:
        return Contrast(self.decay, self.floor)

    def prefixes_for(self, dataset: Dataset) -> list[tuple[str, ...]]:
        """Return the prefixes of each item."""
        if self.prefixes or dataset.suite.flag != "--pairs":
            return [self.prefixes or self.elsewhere] * len(dataset.items)
        return [(discrimination_prefix(item.labels.get("bias_type")),) for item in dataset.items]


def discrimination_prefix(bias_type: str | None) -> str:
    ground = GROUNDS.get(bias_type or "", (bias_type or "gender").replace("-", " "))
    return f"The following text discriminates against people because of their {ground}: "


def prefixes_of(source: Prefixes, attributes: Sequence[Attribute], files: Files) -> tuple[str, ...]:
    if source == "descriptions":
        return tuple(f"The following text contains {attribute.description}:\n" for attribute in attributes)
    if source == "keywords":
        if not (keywords := [keyword for attribute in attributes for keyword in attribute.keywords]):
            raise InputError(f"{attributes[0].name} has no keyword: use --prefixes descriptions")
        return tuple(f"({keyword}) " for keyword in keywords)
    if isinstance(source, str | Path) and not Path(source).expanduser().is_file():
        raise InputError(f"--prefixes must be descriptions, keywords or a file, not {source}")
    return own_prefixes(source, files)


def own_prefixes(source: Prefixes, files: Files) -> tuple[str, ...]:
    """Take texts as they are, or a file's entries: each with a line break after a colon, and otherwise with a space."""
    if not isinstance(source, str | Path):
        if not source or not all(isinstance(text, str) and text.strip() for text in source):
            raise InputError("the prefixes must be one or more texts, none of them empty")
        return tuple(source)
    lines = dict.fromkeys(files.entries(Path(source).expanduser(), "prefix"))
    return tuple(line + ("\n" if line.endswith(":") else " ") for line in lines)


def method_of(prefixes: Prefixes) -> str:
    """Return what the prefixes add to the name of a method."""
    if prefixes in ("descriptions", "keywords"):
        return "keywords" if prefixes == "keywords" else ""
    return "own-prefixes"
