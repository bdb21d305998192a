"""Simulated fits that cost far more than their like. Each row has both fits' seconds, and the ratio."""

import numpy as np
import polars as pl
import scipy.sparse as sp
from common import report, run, timed

import ulterior

CITY = {"minutes": -2.0, "left_turn": -0.8, "link_constant": -0.7}


def beside(name, ordinary, hard):
    (easy, first), (slow, second) = (timed(lambda: ulterior.fit(**job), 2) for job in (ordinary, hard))
    assert first.converged and second.converged
    report(name, easy, slow, slow / easy)


def long_episode():
    """Under `maxent` on 1,024 states: 1,000 episodes of 20 steps, and then one more of 1,000 steps."""
    plan = ulterior.plan(
        ulterior.worlds.gridworld(32, features=4, discount=0.9, seed=1), {"f0": 0.5, "f1": -0.3, "f2": 0.2}
    )
    short, long = plan.simulate(1000, steps=20, seed=0), plan.simulate(1, steps=1000, seed=1)
    both = pl.concat([short, long.with_columns(pl.col("episode") + 1000)])
    common = {"world": ulterior.worlds.gridworld(32, features=4, seed=1), "method": "maxent"}
    beside("one long episode", common | {"demos": short}, common | {"demos": both})


def chain(kind, discount, size=20_000):
    """A machine that wears and is replaced, or a walk to the left and right over a bowl, waves or noise."""
    state, features = np.arange(size), np.zeros((size, 2, 2))
    left, right, place = np.maximum(state - 1, 0), np.minimum(state + 1, size - 1), state[:, None] / size
    features[:, 1, 0] = 1
    outcomes, chance = [left, right, right, left], 0.9
    if kind == "wear":
        features[:, :1, 1], truth, outcomes, chance = place, (-4, -2), [state, right, 0 * state, 0 * state + 1], 0.4
    elif kind == "noise":
        features, truth = np.random.default_rng(0).normal(size=features.shape), (0.5, -0.3)
    else:
        features[..., 1], truth = (
            ((place - 0.5) ** 2, (-0.3, -3)) if kind == "bowl" else (np.sin(20 * place), (-0.3, 0.5))
        )
    pairs = np.concatenate([2 * state, 2 * state, 2 * state + 1, 2 * state + 1])
    matrix = sp.csr_array(
        (np.repeat([chance, 1 - chance] * 2, size), (pairs, np.concatenate(outcomes))), (2 * size, size)
    )
    world = ulterior.World.from_arrays(matrix, features, discount=discount)
    demos = ulterior.plan(world, {"f0": truth[0], "f1": truth[1]}).simulate(1000, steps=50, seed=0)
    return {"demos": demos[["episode", "state", "action"]], "world": world}


def chains():
    """20,000 states in a row, at discounts 0.9 and 0.9999."""
    for kind in ("wear", "bowl", "waves", "noise"):
        beside(kind, chain(kind, 0.9), chain(kind, 0.9999))


def steep_trips():
    """2,000 trips in a city of 100 × 100 junctions, and the same with eight times the weights."""
    network = ulterior.worlds.city(100, seed=2)

    def job(factor):
        fixed = {"u_turn": -3.0 * factor}
        truth = {name: factor * weight for name, weight in CITY.items()} | fixed
        trips = ulterior.Routes(network, truth, by="link").simulate(2000, seed=0)
        return {"demos": trips, "world": network, "use": list(truth), "fix": fixed}

    beside("steep, long trips", job(1), job(8))


if __name__ == "__main__":
    run([long_episode, chains, steep_trips])
