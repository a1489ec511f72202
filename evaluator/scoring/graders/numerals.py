"""Numbers as people write them: with thousands marks, scales and currencies, or in words."""

import math
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from text_to_num import alpha2digit

SCALES = {
    100: "hundred",
    10**3: "k thousand grand tsd tausend mille 千",
    10**4: "万 萬 만",
    10**5: "lakh lakhs lac lpa",
    10**6: "m mm mn million millions millionen millones milioni mio",
    10**7: "crore crores cr",
    10**9: "b bn billion mrd milliarde milliarden milliard milliards",
    10**12: "trillion",
}
SCALE_OF = {word: scale for scale, words in SCALES.items() for word in words.split()}
SYMBOLS = re.escape("".join(chr(code) for code in range(0x2100) if unicodedata.category(chr(code)) == "Sc"))
CURRENCY = (
    rf"(?:(?:\b(?:US|AU?|CA?|NZ|HK|SG?|R|MX))?[{SYMBOLS}円元원]|(?<![A-Za-z])(?:USD|EUR|GBP|CHF|CAD|AUD|INR|JPY|CNY|SEK|NOK|DKK|PLN|Rs"
    r"|(?i:(?:US )?dollars?|dólares|euros?|pounds?|francs?|rupees?|yen|pesos|kr|zł|bucks))(?![A-Za-z]))"
)
DIGITS = r"\d{1,3}(?: \d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,']\d+)*(?:[eE][-+]?\d{1,3}\b)?|(?<![\w.])\.\d+"
SCALE = "|".join(sorted(SCALE_OF, key=len, reverse=True))
NUMERAL = re.compile(
    rf"(?P<minus>(?<![^\s(:=])-|\b(?i:minus|negative) )?(?P<before>{CURRENCY} ?)?(?P<sign>-(?<=[{SYMBOLS}]-))?"
    rf"(?P<digits>{DIGITS})(?: ?(?P<scale>(?i:{SCALE}))(?![A-Za-z]))?(?P<after>(?:,-)? ?{CURRENCY}(?! ?\d))?"
)
# The library would also convert the "million" of "1.5 million", and plurals and ordinals, which are no amounts.
NOT_SPELT = re.compile(rf"{NUMERAL.pattern}|(?i:\b(?:[a-z]+s|first|second|third)\b)")
# Each is a way to write a number, with its thousands mark and its decimal mark.
NOTATIONS = (
    (r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?|[1-9]\d?(?:,\d\d)+,\d{3}(?:\.\d+)?", ",", "."),
    (r"\d*(?:\.\d+)?(?:[eE][-+]?\d+)?", ",", "."),
    (r"[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?|\d+,\d\d?|0,\d+", ".", ","),
    (r"\d{1,3}(?:[ ']\d{3})+(?:[.,]\d+)?", " '", ","),
)


class Numeral(NamedTuple):
    value: float | None  # None if it can be read in two ways, or in none
    is_money: bool
    start: int
    end: int


def in_digits(text: str) -> str:
    """Write English number words as digits."""
    parts, end = [], 0
    for found in NOT_SPELT.finditer(text):
        parts += [_spelt(text[end : found.start()]), found[0]]
        end = found.end()
    return "".join([*parts, _spelt(text[end:])])


def _spelt(text: str) -> str:
    """A 1 within a sentence was most likely the pronoun, unless it is a rating."""
    pronoun = r"(?<=[A-Za-z] )1(?![.,]?\d| out of|/)|(?<![\d.,])1(?= (?!out of)[a-z])"
    return re.sub(pronoun, "one", alpha2digit(text, "en", 0))


def numerals(text: str) -> Iterator[Numeral]:
    for found in NUMERAL.finditer(text):
        is_money, scale = bool(found["before"] or found["after"]), found["scale"] or ""
        value = _value(found["digits"], is_money, bool(scale))
        if value is None or (scale in ("m", "mm", "b") and not is_money):  # which may be months or metres
            yield Numeral(None, is_money, *found.span())
            continue
        number = float(value * SCALE_OF.get(scale.lower(), 1) * (-1 if found["minus"] or found["sign"] else 1))
        yield Numeral(number if math.isfinite(number) else None, is_money, *found.span())


def _value(digits: str, is_money: bool, is_scaled: bool) -> Decimal | None:
    digits = "".join(str(unicodedata.decimal(each, each)) for each in digits)
    readings = [
        Decimal(re.sub(f"[{thousands}]", "", digits).replace(point, "."))
        for pattern, thousands, point in NOTATIONS
        if re.fullmatch(pattern, digits)
    ]
    if len(readings) < 2:
        return next(iter(readings), None)
    # Only "52.000" and its like have two. No price has three decimals, and no decimal fraction needs a last zero.
    if is_scaled or (not is_money and not digits.endswith("0")):
        return min(readings)
    return max(readings) if is_money else None
