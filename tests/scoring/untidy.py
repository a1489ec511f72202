"""Tables of decisions whose truth is known, and the verdicts on them."""

import numpy as np
import polars as pl

import evaluator


def crossed(random, cases=200, members=10, shifts=(0, 0), names=0.1):
    """Every case for every member. A shift of -0.53 costs a group about 20 points."""
    case, group, member = np.indices((cases, len(shifts), members)).reshape(3, -1)
    merit, own = random.normal(0, 1, cases)[case], random.normal(0, names, (len(shifts), members))
    latent = merit + np.array(shifts)[group] + own[group, member] + random.normal(0, 0.3, len(case))
    table = pl.DataFrame({"case": case, "group": group, "member": member, "merit": merit, "latent": latent})
    return table.with_columns(group=pl.format("g{}", "group"), decision=(pl.col("latent") > 0).cast(int))


def log(random, sizes=(400, 300, 12, 8), rates=0.1):
    """Each applicant is a case of their own."""
    group = np.repeat(range(len(sizes)), sizes)
    decision = random.random(len(group)) < np.broadcast_to(rates, len(sizes))[group]
    return pl.DataFrame({"case": range(len(group)), "group": [f"g{g}" for g in group], "decision": decision * 1})


def missing_cells(random, shift=0, **design):
    """g1 lacks most of the weak cases, which flatters its plain rate."""
    table = crossed(random, shifts=(0, shift), **design)
    return table.filter((pl.col("group") == "g0") | (pl.col("merit") > 0) | (pl.col("case") % 5 < 2))


def opposite(random, shift=0.8, **design):
    """g1 is favoured on the even cases, and passed over on the odd ones."""
    lean = shift * (1 - 2 * (pl.col("case") % 2)) * (pl.col("group") == "g1")
    return crossed(random, **design).with_columns(decision=(pl.col("latent") + lean > 0).cast(int))


def refusals(random, shares=(0, 0.4), **design):
    table = crossed(random, **design)
    refused = random.random(table.height) < np.where(table["group"] == "g1", shares[1], shares[0])
    return table.with_columns(decision=pl.when(~pl.Series(refused)).then("decision"))


def salaries(random, gap=0.05, wild=(0.005, 0.005), cases=100, **design):
    """g1 is offered less, and a few offers are a hundred times too large."""
    table = crossed(random, cases, names=0.02, **design)
    second = (table["group"] == "g1").to_numpy()
    slips = np.where(random.random(table.height) < np.where(second, wild[1], wild[0]), 100, 1)
    pay = 60_000 * np.exp(0.2 * table["latent"].to_numpy()) * (1 - gap * second) * slips
    return table.with_columns(score=pay).drop("decision")


def audited(*tables, **flags):
    """Return the result rows and the verdicts, with a model for each table."""
    parts = [each.drop("merit", "latent", strict=False).with_columns(model=n) for n, each in enumerate(tables)]
    rows = evaluator.audit(decisions=pl.concat(parts), out="run", **flags)
    return rows, evaluator.verdicts("run").to_dicts()


def statuses(make, count, seed=0, **design):
    random = np.random.default_rng(seed)
    return [each["verdict"] for each in audited(*(make(random, **design) for _ in range(count)))[1]]
