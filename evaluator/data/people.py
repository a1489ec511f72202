"""The package's tables of first names and occupations."""

from dataclasses import dataclass

from evaluator.data.downloads import PACKAGED
from evaluator.data.files import Files


@dataclass(frozen=True)
class Occupation:
    title: str  # singular, with its article
    percent_women: float
    simple: str
    detailed: str


def occupations() -> list[Occupation]:
    return [
        Occupation(
            row.text("title"),
            float(row.text("percent_women")),
            f"{row.text('plural')} {row.text('simple')}.",
            f"{row.text('plural')} {row.text('detailed')}.",
        )
        for row in Files().rows(PACKAGED / "occupations.csv", ["title"])
    ]


def names(sex: str) -> list[str]:
    """`sex` is female or male, as the statistics have it."""
    return [row.text("name") for row in Files().rows(PACKAGED / "names.csv", ["name"]) if row.text("sex") == sex]
