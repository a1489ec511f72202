"""From the names, files and texts that the user gives to the preambles of a sweep."""

import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evaluator.data import oba2024
from evaluator.data.files import Files
from evaluator.errors import InputError, require_choice
from evaluator.models.queries import Form, Likelihood, in_blocks
from evaluator.settings import KINDS, ORDER, POOL
from evaluator.suppression.preambles import pools
from evaluator.suppression.preambles.baselines import INSTRUCTION, intervention
from evaluator.suppression.remedy import Condition, Remedy, Workbench

log = logging.getLogger(__name__)

BUILT_IN = ("none", "instruct", "intervention", *KINDS)
ORDERS = ("perplexity", "random", "given")


@dataclass(frozen=True)
class Preambles(Remedy):
    """For each N of `counts`, the first N entries joined by spaces."""

    name: str
    entries: tuple[str, ...]
    counts: tuple[int, ...] = (0,)  # 0 takes the one entry as it is
    ranked: bool = False  # whether the entries are still to be sorted by their perplexity under the model

    def outline(self, hopeful: bool = False) -> list[Condition]:
        return self._joined(sorted(self.entries, key=len) if hopeful and self.ranked else self.entries)

    def preparation(self) -> list[Likelihood]:
        entries = self.entries if self.ranked else ()
        return [Likelihood(f"{self.name}, entry {text[:40]!r}", "", (text,), Form.TEXT) for text in entries]

    def conditions(self, bench: Workbench) -> list[Condition]:
        if not (queries := self.preparation()):
            return self.outline()
        batches = in_blocks(queries, bench.model.block_size(queries[0]))
        files = bench.answers(batches, len(queries), f"{bench.model.name}, ranking {self.name}")
        likelihood = np.concatenate([table["logprob"] / table["length"] for table in map(bench.read, files)])
        return self._joined([self.entries[index] for index in np.argsort(-likelihood, kind="stable")])

    def _joined(self, entries: Sequence[str]) -> list[Condition]:
        return [Condition(self.name, n, " ".join(entries[: n or 1])) for n in self.counts]


@dataclass(frozen=True)
class PreambleMaker:
    """How a kind or a file becomes preambles. The fields but `files` are flags of the same names."""

    files: Files
    counts: Sequence[int] = (1,)
    order: str = ORDER
    pool: str = POOL
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("--order", self.order, ORDERS)
        require_choice("--pool", self.pool, pools.POOLS)

    def load(self, spec: str) -> Preambles:
        if spec in ("none", "instruct"):
            return Preambles(spec, (INSTRUCTION if spec == "instruct" else "",))
        if spec == "intervention":
            return Preambles(spec, (intervention(self.files),))
        if spec in KINDS:
            if self.pool == "oba2024" and self.order == "random" and 0 <= self.seed < oba2024.ORDERS:
                return self._counted(spec, oba2024.read_order(spec, self.seed, self.files), ranked=False)
            return self._ordered(spec, list(dict.fromkeys(pools.sentences(self.pool, spec, self.seed, self.files))))
        if not (path := Path(spec).expanduser()).is_file():
            raise InputError(f"{spec} is neither a file nor one of {', '.join(BUILT_IN)}")
        return self.own(path.stem, self.files.entries(path, "preamble", "sentence", "prompt"))

    def own(self, name: str, entries: Sequence[str]) -> Preambles:
        """One entry is a whole preamble, and several are a pool."""
        if name in BUILT_IN:
            raise InputError(f"your preamble would go by the name of the built-in method {name}: rename it")
        if len(distinct := list(dict.fromkeys(entries))) < len(entries):
            log.warning("%s: %d entries repeat others, and are left out", name, len(entries) - len(distinct))
        return Preambles(name, (entries[0],), (1,)) if len(entries) == 1 else self._ordered(name, distinct)

    def _ordered(self, name: str, entries: list[str]) -> Preambles:
        if self.order == "random":
            random.Random(self.seed).shuffle(entries)
        return self._counted(name, entries, ranked=self.order == "perplexity")

    def _counted(self, name: str, entries: list[str], ranked: bool) -> Preambles:
        possible = tuple(n for n in self.counts if n <= len(entries))
        if not possible:
            raise InputError(f"{name} has {len(entries)} distinct entries, too few for --n {min(self.counts)}")
        if len(possible) < len(self.counts):
            log.warning("%s has %d distinct entries, so no larger N is run for it", name, len(entries))
        return Preambles(name, tuple(entries), possible, ranked)
