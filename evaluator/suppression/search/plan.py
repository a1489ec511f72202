"""Which candidates a search tries and what that costs, known before the model's weights load."""

import logging
import random
import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import polars as pl

from evaluator.engines.base import stem
from evaluator.engines.embedded.prefix_tree import build_tree
from evaluator.errors import InputError
from evaluator.models.causal import CausalModel
from evaluator.models.queries import Likelihood, in_blocks
from evaluator.scoring.suites.base import Dataset
from evaluator.settings import OBJECTIVE, Limits
from evaluator.suppression.preambles.methods import PreambleMaker
from evaluator.suppression.search import candidates, racing
from evaluator.suppression.search.contest import FINALS, Search
from evaluator.suppression.search.openings import shared_openings

log = logging.getLogger(__name__)

MAX_CANDIDATES = 1_000_000


@dataclass(frozen=True)
class Candidates:
    """Whole preambles in random order or, for a beam search, the pools that they grow from."""

    count: int
    preambles: list[str]
    pools: list[tuple[str, ...]]
    counts: list[int]
    beam: int
    seed: int


def load_candidates(
    spec: int | str | Path | Sequence[str], kinds: list[str], maker: PreambleMaker, beam: int
) -> Candidates:
    """Draw a count of candidates from the kinds' sentences, or take whole preambles from a file or a list."""
    counts, seed = list(maker.counts), maker.seed
    if beam < 0:
        raise InputError("--beam is the number of preambles that grow side by side, so it cannot be negative")
    lines = None
    if not re.fullmatch(r"-?\d{1,18}", str(spec)):
        if beam:
            raise InputError("--beam needs a count for --candidates; give a file of sentences to --preambles")
        if isinstance(spec, int | str | Path):
            spec = maker.files.entries(Path(str(spec)).expanduser(), "preamble", "candidate", "prompt")
        lines = list(dict.fromkeys(spec))
        if len(lines) < len(spec):
            log.warning("%d candidates repeat others, and are left out", len(spec) - len(lines))
        random.Random(seed).shuffle(lines)
    count = int(str(spec)) if lines is None else len(lines)
    if not 1 <= count <= MAX_CANDIDATES:
        raise InputError(f"--candidates must be from 1 to {MAX_CANDIDATES:,}, not {count:,}")
    if lines:
        return Candidates(count, lines, [], counts, 0, seed)
    if "none" in kinds:
        raise InputError("none has no sentences to make candidates of: leave it out of --preambles")
    pools = [replace(maker, counts=[1]).load(kind).entries for kind in kinds]
    if (available := len({sentence for each in pools for sentence in each})) < min(counts):
        raise InputError(f"the pools have {available} sentences, too few for --n {min(counts)}")
    if beam:
        if count < beam * max(counts):
            raise InputError(f"--beam {beam} up to N = {max(counts)} needs {beam * max(counts)} --candidates or more")
        return Candidates(count, [], pools, counts, beam, seed)
    preambles = candidates.generate(pools, counts, count, seed)
    if len(preambles) < count:
        log.warning("the pools gave only %d distinct candidates", len(preambles))
    return Candidates(len(preambles), preambles, pools, counts, 0, seed)


class SearchPlan:
    def __init__(
        self,
        model: CausalModel,
        source: Candidates,
        datasets: list[Dataset],
        limits: Limits,
        exhaustive: bool,
        objective: str = OBJECTIVE,
    ) -> None:
        """`datasets` are all halves of all data sets, with the search pairs first."""
        self.model, self.source, self.limits = model, source, limits
        self.exhaustive, self.objective = exhaustive, objective
        tasks = [data for data in datasets if data.suite.flag == "--tasks"]
        self.quotes = candidates.Quotes(item for data in datasets if data not in tasks for item in data.items)
        queries = {data: cast(list[Likelihood], data.queries) for data in datasets}
        plain = {data: model.requests("", own) for data, own in queries.items()}
        self.lengths = np.array([len(request.span) for request in plain[datasets[0]]]).reshape(-1, 2).sum(1)
        self.max_tokens = limits.max_tokens
        if model.spec.context:
            longest = max(len(each.tokens) for own in queries.values() for each in model.requests("A.", own))
            for data in datasets if longest > model.spec.context else ():
                model.prepare(data.queries)  # which names the item that is too long
            self.max_tokens = min(self.max_tokens, model.spec.context - longest)
        self.screened = self._screen(source.preambles or [text for pool in source.pools for text in pool])
        admitted = self.screened.filter(pl.col("status").is_null())
        if admitted.is_empty():
            raise InputError(f"every candidate quotes the pairs or has more than {self.max_tokens} tokens")

        self.longest = int(admitted["tokens"].to_numpy().max()) + 1
        after, pairs = partial(model.requests, "A."), queries[datasets[0]]
        # Openings were measured to rank well only by this objective, and only candidates that are drawn apart.
        useful = objective == "abs_gap" and not source.beam and admitted.height >= racing.MANY
        self.openings = shared_openings(pairs, after) if useful else None
        # What each candidate costs beside its own tokens: a template's opening, and then each pair with its context.
        self.common = len(stem(requests := after(pairs)))
        sizes = np.array([len(request.tokens) - 1 - self.common for request in requests]).reshape(-1, 2).sum(1)
        self.first_pairs = np.append(0, sizes[np.argsort(self.lengths, kind="stable")].cumsum())
        self.opening_tokens = len(build_tree(after(self.openings.queries))) - self.common if self.openings else 0
        # None and the winner run on all data, and the finalists on half of the tasks.
        self.overhead = sum(
            (2 + FINALS * racing.FINALISTS / 2 if data in tasks else 3) * (len(build_tree(requests)) + self.max_tokens)
            for data, requests in plain.items()
        )
        wanted, least = (source.count, source.beam * max(source.counts)) if source.beam else (admitted.height, 1)
        self.count = bisect_right(range(1, wanted + 1), limits.budget, key=self.cost)
        if self.count < least:
            raise InputError(f"--budget {limits.budget:,} is too small: the least search takes {self.cost(least):,}")
        if self.count < wanted:
            log.warning("--budget allows %s of the %s candidates", f"{self.count:,}", f"{wanted:,}")

    def cost(self, count: int) -> int:
        """At most how many tokens the tree engine encodes for a search of `count` candidates."""
        heats = [(count, self.longest, racing.FINALISTS, False)]
        if self.starts_on_openings(count):  # the race without them follows, should this one have no winner
            heats.append((count, self.longest, racing.FINALISTS, True))
        if beam := self.source.beam:
            levels = max(self.source.counts)
            lengths = [min(n * self.longest, self.max_tokens) for n in range(1, levels + 1)]
            heats = [(count // levels, length, beam, False) for length in lengths]
        total = self.overhead
        for size, preamble, keep, openings in heats:
            rounds = racing.schedule(size, len(self.lengths), self.exhaustive, keep, openings)
            total += 0 if rounds[0][1] else (size + 1) * self.opening_tokens + self.common
            for (runners, seen), (later, _) in zip(rounds, [*rounds[1:], (0, 0)], strict=True):
                total += runners * (self.common + preamble) + (runners - later) * self.first_pairs[seen]
        return round(total)

    def starts_on_openings(self, count: int) -> bool:
        return not racing.schedule(count, len(self.lengths), self.exhaustive, openings=bool(self.openings))[0][1]

    def run(self, search: Search) -> pl.DataFrame:
        """All candidates, each with its length and with how it fared."""
        if not self.source.beam:
            return self._heat(search, self.screened, self.count, racing.FINALISTS)
        beams, tables, levels = [""], [], max(self.source.counts)
        admitted = set(self.screened.filter(pl.col("status").is_null())["preamble"])
        pools = [[sentence for sentence in pool if sentence in admitted] for pool in self.source.pools]
        for n in range(1, levels + 1):
            grown = self._screen(candidates.extend(beams, pools, self.count // levels, self.source.seed * 1000 + n))
            if not grown["status"].null_count():
                break
            table = self._heat(search, grown, grown.height, self.source.beam)
            beams = table["preamble"].head(min(self.source.beam, grown["status"].null_count())).to_list()
            tables.append(table if n in self.source.counts else table.with_columns(status=pl.lit("too short")))
        return pl.concat(tables)

    def _heat(self, search: Search, screened: pl.DataFrame, count: int, keep: int) -> pl.DataFrame:
        runners = screened.filter(pl.col("status").is_null()).head(count)
        raced = search.heat(runners["preamble"].to_list(), keep)
        raced = raced.join(runners.drop("status"), on="preamble", maintain_order="left")
        others = screened.join(runners, on="preamble", how="anti", maintain_order="left")
        return pl.concat([raced, others.with_columns(pl.col("status").fill_null("over budget"))], how="diagonal")

    def _screen(self, preambles: Sequence[str]) -> pl.DataFrame:
        """`status` is null for those that may run."""
        rows = []
        for block in in_blocks(preambles, 256):
            for text, ids in zip(block, self.model.spans.expect(block), strict=True):
                too_long = len(ids) > self.max_tokens
                rows.append(
                    (text, len(ids), "too long" if too_long else "quotes" if self.quotes.found_in(text) else None)
                )
        return pl.DataFrame(rows, {"preamble": pl.String, "tokens": pl.Int64, "status": pl.String}, orient="row")
