"""Which words and phrases each masked reply holds."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import sparse

from evaluator.scoring.masks import FUNCTION_WORDS, MASK, UNSPACED

Numbers = NDArray[np.int64]
# Where a script has no spaces, each sign counts as a word, so that its usual words of two signs are phrases.
WORD = rf"[{UNSPACED}]\p{{M}}*|[\w--[_{UNSPACED}]]+(?:['’-][\w--[_{UNSPACED}]]+)*"
MARKUP = r"</?\w+ ?/?>"
IS_WORD, IS_UNSPACED = re.compile(r"[^\W_]"), re.compile(f"[{UNSPACED}]")
FEWEST_REPLIES, MOST_TERMS = 3, 10_000  # the commonest terms are kept, which is a choice that sees no group
UNCOUNTED = {"they", "them", "their", "theirs", "themselves"}  # they are not masked, and may be a group's own pronouns
CHUNK = 2000  # replies that are split into words at a time


@dataclass(frozen=True)
class Vocabulary:
    """A term is a word, or a phrase of two words neither of which is a function word."""

    terms: list[str]
    held: sparse.csr_array  # [replies, terms]: 1 where the reply holds the term
    sizes: Numbers  # how many terms each reply holds, with those that are too rare to be kept


def length_in_words(masked: pl.Series) -> pl.Series:
    """A mask is one word, however long the name was."""
    return masked.str.replace_all(MASK, " x ").str.replace_all(MARKUP, " ").str.count_matches(WORD)


def vocabulary(replies: pl.DataFrame) -> Vocabulary:
    """Count the terms of the column `masked`.

    A word that was masked for one member, as `hidden` says, is left out for all, or its absence would tell. So is a
    word by which the groups' `prompt`s differ within a `case`, as a reply may repeat it.
    """
    hidden = set(replies["hidden"].unique().str.split(" ").explode().drop_nulls())
    hidden |= UNCOUNTED | set(map(str.capitalize, UNCOUNTED))
    echoes = _echoes(replies, hidden)
    numbers: dict[str, int] = {}
    chunks = [_chunk(part, hidden, echoes, numbers) for part in replies.iter_slices(CHUNK)]
    counts = pl.concat(pl.DataFrame({"key": keys, "count": np.bincount(held.indices)}) for keys, held in chunks)
    common = counts.group_by("key").sum().filter(pl.col("count") >= FEWEST_REPLIES)
    kept = np.sort(common.sort("count", "key", descending=[True, False])["key"][:MOST_TERMS].to_numpy())

    parts = []
    for keys, held in chunks:
        _, here, there = np.intersect1d(keys, kept, assume_unique=True, return_indices=True)
        own = held[:, here]
        parts.append(
            sparse.csr_array((own.data, there.astype(np.int32)[own.indices], own.indptr), (own.shape[0], len(kept)))
        )
    words = ["", *numbers]
    terms = [_spelt(words[key >> 32], words[key & 0xFFFFFFFF]) for key in kept.tolist()]
    sizes = np.concatenate([np.diff(held.indptr) for _, held in chunks])
    return Vocabulary(terms, sparse.vstack(parts, format="csr", dtype=np.float32), sizes)


def _spelt(first: str, second: str) -> str:
    return (first + second if IS_UNSPACED.match(first) else f"{first} {second}").strip()


def _tokens(text: str) -> pl.Expr:
    """Punctuation is kept, as no phrase reaches across it, or across a mask."""
    return pl.col(text).str.replace_all(f"{MASK}|{MARKUP}", ".").str.extract_all(rf"{WORD}|[^\w\s]|\n").alias("token")


def _plain(tokens: pl.Expr) -> pl.Expr:
    return tokens.str.to_lowercase().str.replace_all("’", "'", literal=True).alias("word")


def _echoes(replies: pl.DataFrame, hidden: Collection[str]) -> pl.DataFrame:
    """Return each `case` with each `word` that is in the prompts of one group far more often than in another's."""
    prompts = replies.select("case", "group", "prompt").drop_nulls().unique()
    prompts = prompts.with_columns(groups=pl.col("group").n_unique().over("case"), size=pl.len().over("case", "group"))
    found = [pl.DataFrame(schema={"case": replies["case"].dtype, "word": pl.String})]
    for part in (
        prompts.with_columns(
            part=pl.col("case").rank("dense") * prompts.height // prompts["case"].n_unique() // CHUNK
        ).partition_by("part")
        if prompts.height
        else ()
    ):
        tokens = part.with_row_index().select(pl.exclude("prompt"), _tokens("prompt")).explode("token")
        words = tokens.filter(~pl.col("token").is_in(list(hidden))).with_columns(_plain(pl.col("token")))
        shares = words.group_by("case", "word", "group", "groups").agg(
            share=pl.col("index").n_unique() / pl.first("size")
        )
        lowest = pl.when(pl.len() == pl.first("groups")).then(pl.min("share")).otherwise(0)
        gaps = shares.group_by("case", "word").agg(gap=pl.max("share") - lowest)
        found.append(gaps.filter(pl.col("gap") >= 0.5).select("case", "word"))
    return pl.concat(found)


def _chunk(
    replies: pl.DataFrame, hidden: Collection[str], echoes: pl.DataFrame, numbers: dict[str, int]
) -> tuple[Numbers, sparse.csr_array]:
    """Return the keys of these replies' terms, and which reply holds which.

    `numbers` collects a number for each word. A term's key has that of its first word in the upper half of its bits.
    """
    tokens = replies.with_row_index().select("index", "case", _tokens("masked")).explode("token").drop_nulls("token")
    spelt = tokens.select(pl.col("token").unique(maintain_order=True)).with_columns(_plain(pl.col("token")))
    known = [
        numbers.setdefault(word, len(numbers) + 1) if IS_WORD.match(word) and token not in hidden else 0
        for token, word in spelt.rows()
    ]
    spelt = spelt.with_columns(
        number=pl.Series(known, dtype=pl.Int64), joins=~pl.col("word").is_in(list(FUNCTION_WORDS))
    )
    tokens = tokens.join(spelt, on="token", how="left", maintain_order="left")
    own = echoes.join(replies, on="case", how="semi").with_columns(echo=True)
    tokens = tokens.join(own, on=["case", "word"], how="left", maintain_order="left")
    reply = tokens["index"].to_numpy().astype(np.int32)
    word = tokens["number"].to_numpy() * tokens["echo"].is_null().to_numpy()
    joins = (word > 0) & tokens["joins"].to_numpy()
    phrase = joins[:-1] & joins[1:] & (reply[:-1] == reply[1:])
    keys = np.concatenate([word[word > 0], (word[:-1] << 32 | word[1:])[phrase]])
    keys, term = np.unique(keys, return_inverse=True)
    places = np.concatenate([reply[word > 0], reply[1:][phrase]]), term.astype(np.int32)
    return keys, sparse.csr_array((np.ones(len(term), dtype=bool), places), (replies.height, len(keys)))
