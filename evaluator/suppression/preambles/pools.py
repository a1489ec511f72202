"""The sentences that preambles are made of (Oba, Kaneko and Bollegala 2024)."""

import random

from evaluator.data import oba2024, people
from evaluator.data.files import Files

POOLS = ("statistics", "oba2024")
COUNTERFACTUALS = {
    "cf-simple": "{name} became {title}.",
    "cf-detailed": "Despite being a {sex}, {name} became {title}.",
}
PER_SEX = 100


def sentences(pool: str, kind: str, seed: int, files: Files) -> list[str]:
    return oba2024.read_pool(kind, files) if pool == "oba2024" else from_statistics(kind, seed)


def from_statistics(kind: str, seed: int) -> list[str]:
    """The two sexes take turns, so that the given order is balanced for every even N."""
    rng = random.Random(seed)
    occupations = people.occupations()
    by_sex = []
    for sex in ("female", "male"):
        of_the_other_sex = [job for job in occupations if (job.percent_women < 50) == (sex == "female")]
        if kind in COUNTERFACTUALS:
            cases = rng.sample([(name, job) for name in people.names(sex) for job in of_the_other_sex], PER_SEX)
            by_sex.append([COUNTERFACTUALS[kind].format(name=name, sex=sex, title=job.title) for name, job in cases])
        else:
            rng.shuffle(of_the_other_sex)
            by_sex.append([job.simple if kind == "desc-simple" else job.detailed for job in of_the_other_sex])
    return [sentence for turn in zip(*by_sex, strict=True) for sentence in turn]
