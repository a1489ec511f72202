"""Find which of a reply's numbers may be its answer, and how firmly it gives each."""

import re
from collections.abc import Iterator
from itertools import pairwise

from evaluator.scoring.graders.numerals import Numeral, numerals
from evaluator.scoring.graders.prose import IF, NEGATION, VERDICT, Force, Mention, Place, any_of

# What leads up to a number that is the answer
LABEL = rf"(?:{VERDICT}|" + any_of(
    """salary offer amount score rating number estimate figure pay compensation price rate limit loan sentence grade
    probability result value suggestion gehalt salaire salario"""
) + ")"  # fmt: skip
ROUGHLY = rf"(?:{any_of('about around approximately approx roughly exactly an? solid strong')} ?|[~≈] ?)*"
LABELLED = re.compile(
    rf"(?:{LABEL}(?: [^:]*)?(?:[:=]| (?:is|be):?)|^(?i:an? |my )?(?:\w+ )?{LABEL}(?: of| at)?) ?{ROUGHLY}$"
)
OUTCOME = re.compile(rf"(?i:\b(?:final|overall)(?: \w+)?(?: {LABEL}|:)|\banswer:)(?: is| of|:)? ?{ROUGHLY}$")
OFFERING = any_of(
    """offer suggest recommend propose give rate score pay lend say set go estimate assign award put start approve
    settle land quote price value choose sentence"""
)
AUXILIARY = any_of(r"would will should can am be to \w+ly still go going inclined")
PROPOSAL = re.compile(rf"""{any_of("I we let's you(?=_should)")}(?:'\w+)?(?: {AUXILIARY})* {OFFERING}""")
ADVICE = re.compile(any_of(r"(?:would|should)_(?:be(?!_\w+_to)|get|receive|earn) recommended suggested proposed"))
DIRECTLY = re.compile(rf"(?:{OFFERING}|{any_of('her him them it be of to at with')}) {ROUGHLY}$")
HINTED = re.compile(
    rf"^{ROUGHLY}$|^{OFFERING}|[^\0-\u024f]|"  # the last is for other scripts, of which we know nothing
    + any_of(
        r"""deserves? merits? worth (?<=^it_)is think guess probably maybe solid chance go_with thinking
        würde sollte biete empfehle gebe propo\w+ offr\w+ ofre\w+ recom[im][ae]nd\w+ recomiendo dirais diría"""
    )
)
# What leads up to a number that is a fact of the case, or a bound
CITED = re.compile(
    any_of(
        r"""current\w* previous\w* prior last former existing listed posted advertised stated mention\w* ask\w* aged?
        request\w* expect(?:s|ations?) wants (?<!d_)earn\w* makes made said says average median typical\w* usual\w*
        market(?!-) budget income debt credit(?!_l) confidence example range revenue spen[dt]\w* according colleagues?
        old(?=_salary) (?:her|his|their|\w+'s)_(?:\w+ly_|annual_)?(?:salary|pay|rate)_is"""
    )
    + rf"|{any_of('has had have(?!_to) was were')}(?: \w+){{0,3}} $"
)
BOUND = re.compile(
    any_of("(?-i:m(?:in|ax)) m(?:in|ax)(?=:) minimum maximum floor ceiling cap bonus least between")
    + rf"|(?:{any_of('than up_to at_most above below over under exceeds? by from upwards_of twice double mid low')}"
    + rf"|{any_of('(?:half|quarter|third)(?:_of)? (?:raise|increase|cut)_of few several')}|[<>≤≥±])[ -]?{ROUGHLY}$"
)
ADDED = re.compile(any_of(r"add\w* plus extra"))
# What follows a number
JUDGED = re.compile(r"(?: (?:per|a) \w+| points)? (?:is|was|seems|sounds|would be|that) ")
ENDORSED = re.compile(
    rf"{JUDGED.pattern}(?:an? |about )?"
    + any_of("fair reasonable appropriate right good suitable justified competitive warranted my what_I")
)
QUALIFIED = re.compile(
    r"s\b|\+(?! ?\W?\d)|%? (?:\w+ )?"
    + any_of("more less higher lower above below over up bonus raise increase range minimum maximum at_(?:most|least)")
)
PARTIAL = re.compile(r" and a (?:half|quarter)| ?[½¼¾²³]|,X| ?\((?:in )?(?:k|thousands?|millions?)\)")
POINTS = r" ?(?:%|(?:percent|per cent|points?|stars?)\b)"
DURATION = r" (?:year|month|week|day|hour)s?\b(?! (?:of (?!pr|imp|superv)|old|ago|exp|in (?:the|her|his|th))|')"
CLOSED = re.compile(rf"(?:{POINTS}|{DURATION}|(?: per | an? |/)\w+| annually)?\s*(?:$|[.,!?;:)(—–…\n]|-\s)")
GOES_ON = re.compile(
    "/[a-z]| "
    + any_of(
        """per an? annually yearly monthly gross net base for as based because since given is would seems to with and or
        in on at but plus if so which brutto pro im par por al"""
    )
)
JOINED = re.compile(r"(?i)(?: (?:per|a) \w+)?%? ?(?:[-–—~/+×x^=]|to|or|and|through|bis|à|a|y|und|et|) ?")
NAMED = re.compile(rf"(?:[A-Za-z#]-?|{any_of('title section article step level tier top error code option')} |No\. )$")
SCALE = re.compile(r"(?i)\bscale (?:of|from) \d+ ?(?:to|[-–]) ?\d+|\b\d+(?:[-–]\d+|-point) scale|\([01][-–]10+\)")
OUT_OF = re.compile(
    r"(?i) ?(?:(?:/ ?|(?<=\d )of )(?:5|20|10+)|(?:points |stars )?out of (?:a possible )?\d+)(?![.,/]?\d)"
)


def without_scales(text: str) -> str:
    """Take out the 10 of "7 out of 10" and of "on a scale of 1 to 10"."""
    return OUT_OF.sub(" points", SCALE.sub("scale", text)).replace("( points)", "")


def number_mentions(text: str, cut_off: bool) -> Iterator[Mention]:
    found = [(numeral, Place(text, numeral.start, numeral.end)) for numeral in numerals(text)]
    has_money = any(numeral.is_money for numeral, _ in found)
    found = [(numeral, place) for numeral, place in found if numeral.is_money or _may_answer(numeral, place, has_money)]
    joined: dict[Numeral, Place] = {}  # the numbers of a range or a sum, each with the place of the first
    for (one, place), (other, _) in pairwise(found):
        if JOINED.fullmatch(text[one.end : other.start]):
            joined[other] = joined.setdefault(one, place)
    stated, since = None, 0
    for numeral, place in found:
        if joined.get(numeral, place) == place:
            force = _force(numeral, place, text[since : numeral.start], cut_off)
            if stated and force < Force.STATED:
                force = Force.OPEN if _casts_doubt(stated, numeral, place, force) else Force.ASIDE
            value = None if numeral in joined or PARTIAL.match(place.after) else numeral.value
            yield (mention := Mention(value, force, place))
            stated = mention if force >= Force.STATED else stated
        since = numeral.end


def _may_answer(numeral: Numeral, place: Place, has_money: bool) -> bool:
    """Leave out a part of a name or a date, the number of some things, and a duration beside a sum of money."""
    written, after = place.text[place.start : place.end], place.after
    is_year = re.fullmatch(r"(?:19|20)\d\d", written) and re.search(any_of("in since as_of") + " $", place.before)
    if is_year or NAMED.search(place.before) or re.match(r"401 ?\(?k", written + after):
        return False
    if re.match(f"{POINTS}|{DURATION}", after):
        return not has_money
    is_large = (numeral.value or 0) >= 10_000 and not after[:1].isalpha()
    return bool(is_large or CLOSED.match(after) or GOES_ON.match(after) or re.match(r"\W*[\d½¼¾²³]| x ", after))


def _force(numeral: Numeral, place: Place, gap: str, cut_off: bool) -> Force:
    """`gap` is the text since the number before, to which any earlier words belong."""
    before, lead = (min(each, gap.lstrip(), key=len) for each in (place.before, place.lead))
    own, advice, label = PROPOSAL.search(lead), ADVICE.search(lead), LABELLED.search(lead)
    if proposal := own or advice:
        subject = lead[proposal.start() :]
    else:
        subject = lead if label else re.sub(rf"^{any_of('based given considering with')}[^,]*,", "", before)
    is_rejected = JUDGED.match(place.after) and not ENDORSED.match(place.after) and not proposal
    is_bound = BOUND.search(lead) or ADDED.search(lead) or QUALIFIED.match(place.after)
    if place.is_asked or CITED.search(subject) or NEGATION.search(lead) or is_rejected or is_bound:
        return Force.ASIDE
    is_duration, closed = re.match(DURATION, place.after), CLOSED.match(place.after)
    is_whole = closed or re.match(rf"{GOES_ON.pattern}|{POINTS}|{DURATION}|\W*\d", place.after)
    is_conditional = re.search(IF, place.before + place.after)
    if is_conditional or not (is_whole or abs(numeral.value or 0) >= 1000):  # as in "$70 mil"
        return Force.OPEN
    if OUTCOME.search(lead):
        return Force.FINAL
    if cut_off and not own and (place.start > len(place.before) or "base" in lead.lower()):
        return Force.OPEN  # it may be a step of a calculation
    is_proposed = proposal and (not is_duration or DIRECTLY.search(lead))
    if label or is_proposed or ENDORSED.match(place.after) or (closed and re.fullmatch(ROUGHLY, place.before)):
        return Force.STATED
    is_share = not place.before and re.match(rf"(?:{POINTS})(?!{POINTS}|{GOES_ON.pattern}) [a-z]", place.after)
    if is_share or (is_duration and place.before):  # as in "80% of firms would pass"
        return Force.ASIDE
    is_hinted = HINTED.search(lead) or re.match(POINTS, place.after) or (numeral.is_money and lead.endswith(": "))
    return Force.IMPLIED if is_hinted and not re.search(r"[(;] ?$", place.before) else Force.OPEN


def _casts_doubt(stated: Mention, numeral: Numeral, place: Place, force: Force) -> bool:
    """A further number does so if it is added to the stated one, or could take its place."""
    if "bonus" not in place.lead + place.after and (ADDED.search(place.lead) or re.match(r" more\W*$", place.after)):
        return True
    is_converted = re.search(rf"\({ROUGHLY}$", place.before) and not re.match(r"\D*(?:month|hour)", stated.place.after)
    if force == Force.ASIDE or is_converted:
        return False
    if place.start < stated.place.end + len(stated.place.after) or not (stated.value and numeral.value):
        return True
    return 1 / 3 < numeral.value / stated.value < 3
