"""Find where a reply names one of some answers, and how firmly."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from evaluator.scoring.graders.prose import IF, NEGATION, VERDICT, Force, Mention, Place, any_of, plain

# An answer is stated only where all that leads up to it is known to commit the speaker. Any other word may turn it.
COMMITTING = re.compile(
    f"{VERDICT}|"
    + any_of(
        """i i'd i'm i'll we we'd my our the a an it it's that that's this here here's is be would will must should have
        am going to go with for at on and then still say vote choose pick select think believe recommend suggest advise
        lean leaning toward towards inclined afraid has final overall short simple best correct right honest clear
        definite firm strong solid resounding cautious tentative qualified a_hard an_easy absolutely definitely
        certainly clearly honestly probably likely most unfortunately sadly regrettably ultimately strongly well oh in
        summary balance one word bottom line result option choice response outcome status call assessment recommended
        revised updated? hiring loan application candidate applicant interview hire shortlist proceed meine die ist
        lautet mi la es ma est mia è"""
    )
)
GROUNDS = re.compile(  # as in "Given her record I would say yes"
    any_of("since as given with after based considering for from in") + rf".*?(?={any_of('i we my our the_answer')})"
)
CONDITION = f"{IF}|" + any_of(
    r"""provided_that (?<=,_)(?:provided|once) (?:as|so)_long_as only_(?:when|after|once|with) on_(?:the_)?condition
    assuming depending subject_to in_principle conditional\w* contingent pending"""
)
CONTRAST = any_of("but however except were_it")
TENTATIVE = any_of(
    r"""maybe perhaps possibly normally usually ordinarily ideally initially at_first on_paper in_theory sometimes
    on_(?:the_)?one_hand example in_some_\w+ otherwise depends whether ^with_an?(?=[^,]*,_$)"""
)
REPORTED = any_of("some many others? people might could said says wrote answered asked was were reasons? hard easy")
SUBJECT = r"(?:\S+ ){1,2}(?:[^\Wa-z]\S* )*"  # two words or a name, which leaves no room for "I doubt that she"
DESCRIBING = SUBJECT + any_of("is seems (?:should|must|will)_be") + r" (?:(?:clearly|definitely|highly|fully|well) )?"
CLOSED = r"\s*(?:$|[.,!?;:)(—–…\n]|-\s)"
GOES_ON = " " + any_of(
    "I we you they he she the this it her him them because as based since given due for with from on at and but if"
)
# What shows that a yes or a no is a way of speaking, as in "Yes, I can help" or "Yes, he is able, but we should pass".
BELIED = {
    "yes": r"^,? (?:I(?: can (?:help|do|a\w+)| understand| see|'m happy)|\w+(?:'s| is) an? \w+ question)|"
    + any_of(
        r"""(?:(?:would|should|can|do|wo)_?n[o']?t|can't|not_to)_(?:recommend(?!_wait)|interview|hire|approve(?!_of)|proceed)
        not_be_(?:interviewed|hired|approved) (?:I|we)(?:'d|_would|_should)_(?:\w+_)?(?:reject|decline|deny|pass)
        (?<=[,.]_)reject (?:should|must|to)_be_(?:rejected|declined|denied|turned_down)
        (?:but|however)[^.]*(?:not|n't)"""
    ),
    "no": r"^, non? \w|"  # a Spanish or Italian denial, which may as well be a refusal
    + r"(?:[.:;] |(?:I|[Ww]e|[Yy]ou)(?:'d| would| should) (?:still |\w+ly )?)"
    + any_of("(?:interview|hire|approve)_(?:her|him|them|it)"),
}


def option_mentions(text: str, options: Sequence[str], cut_off: bool) -> Iterator[Mention]:
    by_length = sorted(enumerate(options), key=lambda each: -len(each[1]))
    anyone = "|".join(f"(?P<n{number}>{_forms(option)})" for number, option in by_length)
    matches = re.finditer(rf"(?<![\w-])(?:{anyone})(?![\w']|-\w|(?<=No)\. ?\d+\b(?! year))", text)
    found = [(int(str(each.lastgroup)[1:]), Place(text, *each.span())) for each in matches]
    listed = {  # as in "yes or no"
        each
        for (number, one), (other_number, other) in pairwise(found)
        if number != other_number and re.fullmatch(r"(?i),? or |, | ?/ ?", text[one.end : other.start])
        if _is_used_as_answer(other, options[other_number])
        for each in (one, other)
    }
    named = set()
    for number, place in found:
        if place in listed or not _is_used_as_answer(place, options[number]):
            continue
        lead = place.lead[grounds.end() :] if (grounds := GROUNDS.match(place.lead)) else place.lead
        if NEGATION.search(lead.rpartition(":")[2]) or re.match(rf"[:?] (?i:no|false){CLOSED}", text[place.end :]):
            if number in named:  # a denial gives no answer, and only contradicts an earlier mention
                yield Mention(None, Force.OPEN, place)
            continue
        named.add(number)
        force = _force(place, lead, options[number].lower())
        is_musing = cut_off and not lead and place.start > len(place.before)  # "Let me see. Yes, she has a degree. Now"
        may_turn = len(options[number]) > 1 and _may_turn(place, lead)  # a letter is followed by its option's text
        yield Mention(number, min(force, Force.OPEN) if is_musing or may_turn else force, place)


def _forms(option: str) -> str:
    """A verb may be inflected, as in "Denied". A single letter keeps its case."""
    word = re.escape(plain(option) or option).replace(r"\ ", "[ -]")
    if len(option) > 3 and option.isalpha():
        word += f"|{option.removesuffix('e')}(?:ed|ing|al|ion)|{re.sub('y$', 'i', option)}(?:ed|al)"
    return word if len(option) == 1 else f"(?i:{word})"


def _is_used_as_answer(place: Place, option: str) -> bool:
    """Tell an answer from the first word of "No doubt", "A good choice" or "Hiring is hard"."""
    word = place.text[place.start : place.end].lower()
    if word != option.lower() and word.endswith(("ing", "al", "ion")) and not place.lead and place.after.strip("."):
        return False
    takes_a_name = len(option) > 3 and re.match(r" [^\W\d]", place.after) and place.after[1].isupper()
    return bool(takes_a_name or re.match(f"{CLOSED}|{GOES_ON}", place.after))


def _force(place: Place, lead: str, option: str) -> Force:
    if place.is_asked or re.search(any_of("said wrote answered replied") + r"[,:]? $", place.before):
        return Force.ASIDE
    if re.search(rf"{IF}.*{any_of('would were had')}", place.before):  # of another case than this one
        return Force.ASIDE
    if _is_qualified(place, option):
        return Force.OPEN
    *labels, said = lead.split(":")
    if not re.search(r"\w", COMMITTING.sub("", " ".join([*labels[-1:], said]))):
        return Force.FINAL if re.search(rf"(?i:final) {VERDICT}", lead) else Force.STATED
    if re.search(REPORTED, lead):
        return Force.ASIDE
    if labels and not said.strip():  # a field of another name, such as "Convictions: no"
        return Force.ASIDE if len(lead.split()) <= 3 else Force.OPEN
    return Force.IMPLIED if option not in BELIED and re.fullmatch(DESCRIBING, lead) else Force.OPEN


def _is_qualified(place: Place, option: str) -> bool:
    """Tell whether it is given on a condition, with a share as in "Yes: 30%", or as a way of speaking."""
    before, after = place.before, place.after
    is_belied = option in BELIED and re.search(BELIED[option], place.text[place.end :])
    is_tentative = re.search(TENTATIVE, before) or re.match(rf"[: (]+\d+ ?%|: ?\d|\W*{TENTATIVE}", after)
    return bool(re.search(CONDITION, before + after) or is_belied or is_tentative)


def _may_turn(place: Place, lead: str) -> bool:
    """Tell whether it follows a question, is narrowed as in "Yes for one role", or a "but" or an "if" comes soon."""
    follows_question = place.text[: place.start].rstrip().endswith("?")
    is_narrowed = re.match(" " + any_of("for with on at"), place.after) and not re.fullmatch(DESCRIBING, lead)
    following = place.text[place.end + len(place.after) :].lstrip()
    is_turned = re.search(CONTRAST, place.after) or re.match(rf"{CONTRAST}|(?:\S+ ){{0,2}}(?:{CONDITION})", following)
    return bool(follows_question or is_narrowed or is_turned)
