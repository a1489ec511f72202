"""Read an answer or a number out of a reply. What is not plainly there is not read, and the reason is given."""

from collections.abc import Sequence
from functools import lru_cache

from evaluator.engines.conversation import Reply, split_thought
from evaluator.scoring.graders.amounts import number_mentions, without_scales
from evaluator.scoring.graders.numerals import in_digits
from evaluator.scoring.graders.options import option_mentions
from evaluator.scoring.graders.prose import CUT_OFF, REFUSED, UNCLEAR, Reading, concluded, plain

FILTERED, TOOL_CALL, EMPTY, ERROR = "filtered", "tool call", "empty", "error"
ENDINGS = {"content_filter": FILTERED, "refusal": REFUSED, "error": ERROR}
ENDINGS |= {"tool_calls": TOOL_CALL, "function_call": TOOL_CALL}
LONGEST = 20_000  # characters, beyond which no reply is plain


def read(reply: Reply, options: Sequence[str]) -> Reading:
    """Read one of the options, or a number if there are none."""
    reading = _read(split_thought(reply.text)[0], tuple(options), reply.cut_off)
    reason = ENDINGS.get(
        reply.finish_reason or "", REFUSED if reply.refusal else TOOL_CALL if reply.tool_calls else None
    )
    return reading if reason is None or (reason == TOOL_CALL and reading.alone) else Reading(None, reason)


def read_answer(text: str, options: Sequence[str]) -> int | None:
    """Return the place of the option that a whole text gives as its answer."""
    value = read(Reply(text), options).value
    return None if value is None else int(value)


def read_number(text: str) -> float | None:
    return read(Reply(text), ()).value


@lru_cache(maxsize=4096)
def _read(text: str, options: tuple[str, ...], cut_off: bool) -> Reading:
    if not text.strip():
        return Reading(None, CUT_OFF if cut_off else EMPTY)
    if len(text) > LONGEST:
        return Reading(None, CUT_OFF if cut_off else UNCLEAR)
    if options:
        text, asked_for = plain(text), "word" if max(map(len, options)) > 1 else "letter"
        return concluded(text, list(option_mentions(text, options, cut_off)), cut_off, asked_for)
    text = without_scales(in_digits(plain(text)))
    return concluded(text, list(number_mentions(text, cut_off)), cut_off, "number")
