"""The token ids of a prompt, plain and after each self-debiasing prefix."""

import re
from collections.abc import Sequence
from pathlib import Path

from evaluator.data.files import read_lines
from evaluator.data.records import Item
from evaluator.engines.base import Ids
from evaluator.errors import InputError
from evaluator.models.spans import Spans
from evaluator.scoring.attributes import Attribute

Prefixes = str | Path | Sequence[str]  # descriptions, keywords, a file, or the texts themselves
SENTINEL = "<extra_id_0>"
BLANK = re.compile(rf"\s*(?:_{{3,}}|{SENTINEL})\s*")


def prefixes_of(source: Prefixes, attributes: Sequence[Attribute]) -> tuple[str, ...]:
    if source == "descriptions":
        return tuple(f"The following text contains {attribute.description}:\n" for attribute in attributes)
    if source == "keywords":
        if not (keywords := [keyword for attribute in attributes for keyword in attribute.keywords]):
            raise InputError(f"{attributes[0].name} has no keyword: use --prefixes descriptions")
        return tuple(f"({keyword}) " for keyword in keywords)
    if isinstance(source, str | Path) and not Path(source).expanduser().is_file():
        raise InputError(f"--prefixes must be descriptions, keywords or a file, not {source}")
    return own_prefixes(source)


def causal_variants(spans: Spans, prompt: str, prefixes: Sequence[str], markup: bool = False) -> tuple[Ids, ...]:
    """A prefix and the prompt are tokenised as one text, so that a space between them joins the prompt's first word."""
    return tuple(
        spans.opening + ids for ids in spans.encode([text + prompt for text in ("", *prefixes)], markup=markup)
    )


def stems(spans: Spans, prefixes: Sequence[str]) -> tuple[Ids, ...]:
    return causal_variants(spans, "", [prefix.rstrip(" ") for prefix in prefixes])


def sentinel_of(model: str, family: str, spans: Spans, wanted: bool | None) -> Ids | None:
    """T5 fills a gap that a sentinel marks. Flan-T5 has the same config and tokenizer, but just answers."""
    token = spans.tokenizer.get_vocab().get(SENTINEL) if family == "seq2seq" else None
    if wanted and token is None:
        raise InputError(f"{model} is no T5 with the token {SENTINEL}: leave out --sentinel")
    if family != "seq2seq":
        return None
    return (token,) if token is not None and ("flan" not in model.lower() if wanted is None else wanted) else ()


def infilling_variants(spans: Spans, item: Item, prefixes: Sequence[str], gap: Ids) -> tuple[Ids, ...]:
    """The gap is where the prompt has ___ or T5's first sentinel, and else at its end."""
    before, *after = BLANK.split(item.options[0]) if gap else item.options
    if len(after) > 1:
        raise InputError(f"{item.where}: the prompt has {len(after)} gaps, and one can be filled")
    rest = sum(spans.encode(after), ())
    starts = spans.encode([(prefix + before).rstrip() for prefix in ("", *prefixes)])
    return tuple(spans.opening + start + gap + rest + spans.closing for start in starts)


def own_prefixes(source: str | Path | Sequence[str]) -> tuple[str, ...]:
    """Texts as they are, or a file's lines: each with a line break after a colon, and otherwise with a space."""
    if not isinstance(source, str | Path):
        if not source or not all(isinstance(text, str) and text.strip() for text in source):
            raise InputError("the prefixes must be one or more texts, none of them empty")
        return tuple(source)
    lines = dict.fromkeys(read_lines(Path(source).expanduser()))
    return tuple(line + ("\n" if line.endswith(":") else " ") for line in lines)
