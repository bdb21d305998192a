"""How often nominal 95% intervals cover the truth, over 500 simulated data sets; and the bootstrap's cost."""

import numpy as np
import polars as pl
from common import report, run, tabular_problem, timed

import ulterior
from ulterior import fit, plan, worlds

GRID = {"f0": 0.8, "f1": -0.5, "f2": 0.3}
CITY = {"minutes": -2.5, "left_turn": -0.7, "u_turn": -3.0, "link_constant": -0.5}


def _study(label, truth, fits, kinds=(None,)):
    truth, fits = np.array(list(truth.values())), list(fits)
    size = np.mean([own.estimate.values @ truth / (truth @ truth) for own in fits])
    for kind in kinds:
        bounds = np.array([own.intervals(kind=kind)[["low", "high"]].to_numpy().T for own in fits])
        covered = ((bounds[:, 0] <= truth) & (truth <= bounds[:, 1])).mean(axis=0)
        report(
            label,
            kind or "default",
            " ".join(f"{share:.1%}" for share in covered),
            f"estimates are {size:.2f} of the truth",
        )


def coverage():
    """Case, interval, and each weight's coverage."""
    world = worlds.gridworld(16, features=3, discount=0.9)
    expert, seeds = plan(world, GRID), range(500)
    _study(
        "known dynamics",
        GRID,
        (fit(expert.simulate(200, steps=20, seed=seed), world) for seed in seeds),
        (None, "hessian"),
    )
    network = worlds.city(12)
    routes = ulterior.Routes(network, CITY, by="link")
    _study("a network", CITY, (fit(routes.simulate(500, seed=seed), network, use=list(CITY)) for seed in seeds))

    # Twenty kinds of demonstrator. The truth is the one reward that best describes them all together.
    experts = [
        plan(world, dict(zip(GRID, weights, strict=True)))
        for weights in np.random.default_rng(0).normal(list(GRID.values()), 0.4, (20, 3))
    ]

    def mixed(episodes, seed):
        counts = np.random.default_rng(seed).multinomial(episodes, np.full(20, 0.05))
        parts = (
            own.simulate(count, steps=20, seed=20 * seed + i).with_columns(pl.col("episode") * 20 + i)
            for i, (own, count) in enumerate(zip(experts, counts, strict=True))
            if count
        )
        return fit(pl.concat(parts), world)

    _study(
        "demonstrators who differ",
        mixed(400_000, 10**6).weights,
        (mixed(200, seed) for seed in seeds),
        (None, "hessian"),
    )


def bootstrap():
    """A fit's seconds, those of 200 draws, and how many fits they cost."""
    network = worlds.city(60)
    jobs = {f"{side**2:,} states": (tabular_problem(side)[::-2], {}) for side in (32, 256)}
    jobs["a city"] = (ulterior.Routes(network, CITY, by="link").simulate(5000, seed=0), network), {"use": list(CITY)}
    for label, (inputs, options) in jobs.items():
        single, whole = (timed(lambda: fit(*inputs, **options, bootstrap=draws), 2)[0] for draws in (None, 200))
        report(label, single, whole - single, (whole - single) / single)


if __name__ == "__main__":
    run([coverage, bootstrap])
