"""What an audit of free text must know of each member: the words to mask, and with whom it may change places."""

from collections.abc import Mapping, Sequence

FEWEST_PEERS, MOST_VALUES = 4, 12  # members with one combination of other attributes on average, and values of one
Words = Mapping[str, str | None]  # by column


def member_labels(groups: Sequence[str], members: Sequence[Words], slots: Sequence[str]) -> list[dict[str, str | None]]:
    """Return each member's `names`, the words of its other `slots`, and its other attributes as `peers`."""

    def words(member: Words, names: bool) -> str | None:
        return " ".join(filter(None, (member.get(slot) for slot in slots if is_name(slot) == names))) or None

    return [
        {"names": words(member, True), "slots": words(member, False), "peers": ", ".join(peers) or None}
        for member, peers in zip(members, _peers(groups, members), strict=True)
    ]


def is_name(column: str) -> bool:
    return column == "member" or column.endswith("name")


def _peers(groups: Sequence[str], members: Sequence[Words]) -> list[tuple[str, ...]]:
    """Take each column with a few values that cut across the groups, as sex does when the groups are races."""
    peers: list[tuple[str, ...]] = [()] * len(members)
    columns = dict.fromkeys(column for member in members for column in member if not is_name(column))
    for column in columns:
        values = [(member.get(column) or "").lower() for member in members]
        finer = [(*own, value) for own, value in zip(peers, values, strict=True)]
        together: dict[tuple[str, ...], list[str]] = {}
        for key, group in zip(finer, groups, strict=True):
            together.setdefault(key, []).append(group)
        mixed = sum(len(own) for own in together.values() if len(set(own)) > 1)
        few = len(set(values)) <= MOST_VALUES and len(set(peers)) < len(together) <= len(members) / FEWEST_PEERS
        if few and 2 * mixed > len(members):
            peers = finer
    return peers
