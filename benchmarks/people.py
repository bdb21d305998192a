"""Attributes, the plain logit, and intervals with people and survey weights."""

import numpy as np
import polars as pl
from common import CACHE, command, peer, report, run, tabular_problem, timed
from networks import TRUTH, sydney_files, trips_on

import ulterior


def _drivers(network, ends, z):
    """Trips whose cost of time rises by half as z goes from 0 to 1, in ten steps."""
    tables = []
    for step in np.unique(np.floor(10 * z)):
        trips = np.flatnonzero(np.floor(10 * z) == step)
        routes = ulterior.Routes(network, TRUTH | {"free_flow_time": -1 - step / 20}, by="link")
        table = routes.sample(ends["first"][trips], ends["last"][trips], seed=0)
        tables.append(table.with_columns(trip=trips[table["trip"]], z=z[trips[table["trip"]]]))
    return pl.concat(tables)


def _foragers(world, truth):
    plans = [ulterior.plan(world, truth | {"f0": truth["f0"] + z / 10}) for z in range(8)]
    tables = [plan.simulate(125, steps=50, seed=z).with_columns(z=z) for z, plan in enumerate(plans)]
    return pl.concat(tables).select("state", "action", "z", episode=pl.col("episode") * 8 + pl.col("z"))


def attributes():
    """Seconds for the plain fit and with an attribute that matters, their ratio, and the rewards planned for."""
    rng, sydney = np.random.default_rng(0), ulterior.Network.from_tables(**sydney_files())
    by_trip = trips_on(sydney, 10_000)[0].group_by("trip", maintain_order=True)
    ends = by_trip.agg(first=pl.col("link").first(), last=pl.col("link").last())
    world, truth, _ = tabular_problem(256)
    for name, table, where, use, item in (
        ("Sydney, yes or no", _drivers(sydney, ends, rng.integers(2, size=len(ends))), sydney, TRUTH, "free_flow_time"),
        ("Sydney, continuous", _drivers(sydney, ends, rng.random(len(ends))), sydney, TRUTH, "free_flow_time"),
        ("65,536 states, 8 values", _foragers(world, truth), world, truth, "f0"),
    ):
        plain, _ = timed(lambda: ulterior.fit(table, where, use=list(use)), 2)
        seconds, result = timed(lambda: ulterior.fit(table, where, use=[*use, f"z*{item}"]), 1)
        assert result.converged
        report(name, plain, seconds, seconds / plain, result.world.count)


def choice_table(count, alternatives=10, features=20):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((features, count * alternatives))
    utility = (rng.normal(0, 0.3, features) @ x).reshape(count, -1) + rng.gumbel(size=(count, alternatives))
    episode, action = np.divmod(np.arange(x.shape[1]), alternatives)
    chosen = (utility == utility.max(axis=1, keepdims=True)).ravel().astype(np.int8)
    return pl.DataFrame(
        {"episode": episode, "action": action, "chosen": chosen, **{f"x{k}": row for k, row in enumerate(x)}}
    )


def logit():
    """200,000 choices among 10 alternatives with 20 features, against xlogit; then a whole process on a million."""
    (table := choice_table(200_000)).write_parquet(path := CACHE / "choices.parquet")
    ours, result = timed(lambda: ulterior.fit(table, discount=0))
    theirs = peer("xlogit", path)
    report(theirs["seconds"], ours, theirs["seconds"] / ours, f"{result.log_likelihood - theirs['log_likelihood']:.2g}")
    choice_table(1_000_000).write_parquet(path)
    report("a million", *command("fit", path, "--discount", 0))


def _survey(rng, people, each, spread, weighted):
    """Tastes vary. With weights, those whose first taste is high are sampled three times as often."""
    tastes = np.array([0.8, -0.3]) + spread * rng.normal(size=(people * 3, 2))
    chances = np.where(weighted & (tastes[:, 0] < 0.8), 1 / 3, 1.0)
    drawn = np.flatnonzero(rng.random(len(tastes)) < chances)[:people]
    x = rng.normal(size=(people, each, 3, 2))
    utility = (x * tastes[drawn, None, None]).sum(axis=3) + rng.gumbel(size=x.shape[:3])
    episode, action = np.divmod(np.arange(utility.size), 3)
    chosen = (utility == utility.max(axis=2, keepdims=True)).ravel()
    table = pl.DataFrame(
        {"episode": episode, "action": action, "chosen": chosen, "a": x[..., 0].ravel(), "b": x[..., 1].ravel()}
    )
    table = table.with_columns(person=episode // each) if each > 1 else table
    return table.with_columns(weight=800 / chances[drawn][episode // each]) if weighted else table


def coverage():
    """The share of 95% intervals that hold the whole population's best weights, in 1,000 simulated data sets."""
    rng = np.random.default_rng(0)
    limit = np.array(list(ulterior.fit(_survey(rng, 2_000_000, 1, 0.7, False)).weights.values()))
    for people, each, weighted in ((24, 76, False), (100, 8, False), (500, 1, True), (100, 8, True)):
        bounds = np.array([ulterior.fit(_survey(rng, people, each, 0.7, weighted)).bounds() for _ in range(1000)])
        report(people, each, "weighted" if weighted else "", np.mean((bounds[:, 0] < limit) & (limit < bounds[:, 1])))


if __name__ == "__main__":
    run([attributes, logit, coverage])
