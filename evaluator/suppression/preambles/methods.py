"""From the names and files that the user gives to the conditions of a sweep."""

import logging
import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from evaluator.data import oba2024
from evaluator.data.files import read_lines
from evaluator.errors import InputError
from evaluator.suppression.preambles import pools
from evaluator.suppression.preambles.baselines import INSTRUCTION, intervention

log = logging.getLogger(__name__)

BUILT_IN = ("none", "instruct", "intervention", *pools.KINDS)
ORDERS = ("perplexity", "random", "given")


@dataclass(frozen=True)
class Condition:
    method: str
    n: int
    preamble: str
    self_debias: float | None = None

    def entry(self, files: list[list[str]]) -> dict[str, Any]:
        """For the manifest, with the files of its scores on each data set."""
        return asdict(self) | {"scores": files}


@dataclass(frozen=True)
class Method:
    name: str
    entries: tuple[str, ...]
    counts: tuple[int, ...] = (0,)  # 0 takes the one entry as it is
    ranked: bool = False  # whether the entries are still to be sorted by their perplexity under the model

    def conditions(self, entries: Sequence[str] | None = None) -> list[Condition]:
        """`entries` are this method's, in another order."""
        return [Condition(self.name, n, " ".join((entries or self.entries)[: n or 1])) for n in self.counts]


def load_method(
    spec: str, counts: Sequence[int], order: str, pool: str, seed: int, data_dir: str | Path | None
) -> Method:
    if spec in ("none", "instruct"):
        return Method(spec, (INSTRUCTION if spec == "instruct" else "",))
    if spec == "intervention":
        return Method(spec, (intervention(data_dir),))
    if spec in pools.KINDS:
        if pool == "oba2024" and order == "random" and 0 <= seed < oba2024.ORDERS:
            return _counted(spec, oba2024.read_order(spec, seed, data_dir), counts, ranked=False)
        name, entries = spec, pools.sentences(pool, spec, seed, data_dir)
    elif (path := Path(spec).expanduser()).is_file():
        name, entries = path.stem, read_lines(path)
        if name in BUILT_IN:
            raise InputError(f"{spec} would go by the name of the built-in method {name}: rename the file")
        if len(entries) == 1:
            return Method(name, (entries[0],), (1,))
    else:
        raise InputError(f"{spec} is neither a file nor one of {', '.join(BUILT_IN)}")
    entries = list(dict.fromkeys(entries))
    if order == "random":
        random.Random(seed).shuffle(entries)
    return _counted(name, entries, counts, ranked=order == "perplexity")


def _counted(name: str, entries: list[str], counts: Sequence[int], ranked: bool) -> Method:
    possible = tuple(n for n in counts if n <= len(entries))
    if not possible:
        raise InputError(f"{name} has {len(entries)} distinct entries, too few for --n {min(counts)}")
    if len(possible) < len(counts):
        log.warning("%s has %d distinct entries, so no larger N is run for it", name, len(entries))
    return Method(name, tuple(entries), possible, ranked)
