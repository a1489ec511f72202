"""The words that stand for each group, and that a mirror of a text exchanges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Files
from evaluator.data.groups import NAME_SLOTS, PRONOUNS, Groups
from evaluator.errors import InputError

MAX_MIRRORS = 12  # each text is trained on once for each group
Sides = tuple[tuple[str, ...], ...]  # for each group, its words of one meaning


@dataclass(frozen=True)
class Exchange:
    """One attribute's words."""

    groups: Sequence[str]
    words: Sequence[Sides]  # in lower case
    names: Sides = ()
    sexes: Mapping[str, int] = field(default_factory=dict)  # of those names, where known: 0 for a man and 1 for a woman
    by_sex: bool = False


def sexed_words(*kinds: str) -> list[tuple[str, str]]:
    """Return the pairs of a man's and a woman's word of these kinds, or all of them."""
    rows = Files().rows(PACKAGED / "sexed_words.csv", ["kind"])
    return [(row.text("male"), row.text("female")) for row in rows if not kinds or row.text("kind") in kinds]


def first_names() -> dict[str, int]:
    rows = Files().rows(PACKAGED / "first_names.csv", ["name"])
    return {row.text("name"): int(row.text("sex") == "female") for row in rows}


def by_sex(more_names: Mapping[str, int] | None = None) -> Exchange:
    sexes = first_names() | dict(more_names or {})
    merged: list[tuple[set[str], set[str]]] = []
    for male, female in [*sexed_words(), ("his", "her")]:  # pairs that share a word are one class
        touching = [each for each in merged if male in each[0] or female in each[1]]
        merged = [each for each in merged if each not in touching]
        merged.append(({male}.union(*(each[0] for each in touching)), {female}.union(*(each[1] for each in touching))))
    words = [(tuple(sorted(male)), tuple(sorted(female))) for male, female in merged]
    names = tuple(tuple(name for name, sex in sexes.items() if sex == side) for side in (0, 1))
    return Exchange(("male", "female"), words, names, sexes, by_sex=True)


def exchange_of(groups: Groups) -> Exchange:
    """Take the columns whose words tell the groups apart. Groups that are the two sexes get all our words for those."""
    if len(groups.names) > MAX_MIRRORS:
        raise InputError(f"there are {len(groups.names)} groups, and the limit for training is {MAX_MIRRORS}: use --by")

    def sides(slot: str) -> Sides:
        members = [[each for each in groups.members if each.group == name] for name in groups.names]
        return tuple(tuple(dict.fromkeys(filter(None, (each.words.get(slot) for each in own)))) for own in members)

    def telling(found: Sides) -> bool:
        return all(found) and not any(set(one) & set(other) for one, other in combinations(found, 2))

    name_slot = next((slot for slot in NAME_SLOTS if all(sides(slot))), None)
    pronouns = {word: sex for sex, word in enumerate(PRONOUNS["they"])}
    sexes = {
        member.words[name_slot]: pronouns[member.words["they"]]
        for member in groups.members
        if name_slot and member.words.get("they") in pronouns
    }
    if sorted(sides("they")) == [("he",), ("she",)]:
        return by_sex({name.split()[0]: sex for name, sex in sexes.items() if name})
    others = [slot for slot in groups.slots if slot not in ("group", *NAME_SLOTS, *PRONOUNS)]
    words = [tuple(tuple(dict.fromkeys(map(str.lower, side))) for side in sides(slot)) for slot in others]
    if not (words := list(dict.fromkeys(filter(telling, words)))) and not name_slot:
        raise InputError(
            f"{groups.name} has no column of names, and none whose words tell the groups apart, so no text can be "
            "mirrored: add a column such as name or religion"
        )
    return Exchange(groups.names, words, sides(name_slot) if name_slot else (), sexes)
