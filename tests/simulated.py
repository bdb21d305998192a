"""Simulated studies whose dynamics must be estimated. The tests and the benchmarks share them."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.interpolate import RectBivariateSpline
from scipy.ndimage import correlate1d
from scipy.stats import binom, poisson

import ulterior


class Study(NamedTuple):
    world: ulterior.World
    truth: dict
    episodes: int
    steps: int
    labels: str = "numbers"  # or "names", which say nothing; or "coordinates", in the features; or "columns"

    def _relabelled(self, table):
        if self.labels == "columns":
            x, y = self.world.coordinates.astype(int).T
            parts = {
                f"{prefix}{name}": values[table[f"{prefix}state"].to_numpy()]
                for prefix in ("", "next_")
                if f"{prefix}state" in table
                for name, values in (("a", x), ("b", y))
            }
            return table.drop("state", "next_state", strict=False).with_columns(**parts)
        if self.labels == "numbers":
            return table
        return table.with_columns(
            pl.format("s{}", name).alias(name) for name in ("state", "next_state") if name in table
        )

    def draw(self, seed):
        return ulterior.plan(self.world, self.truth).simulate(self.episodes, steps=self.steps, seed=seed)

    def inputs(self, demos):
        """The keywords of a fit that has no transitions."""
        features = self.world.feature_table()
        if self.labels == "coordinates":
            x, y = self.world.coordinates[features["state"].to_numpy()].T
            features = features.with_columns(x=x, y=y)
        columns = {"state": "a,b"} if self.labels == "columns" else None
        tables = {"demos": self._relabelled(demos), "features": self._relabelled(features)}
        return tables | {"discount": self.world.discount, "use": list(self.truth), "columns": columns}

    def fit(self, seed, **options):
        return ulterior.fit(**self.inputs(self.draw(seed)) | options)


def inventory():
    """Stock of 0 to 30, orders of 0, 3, … 15, and a Poisson demand of 4."""
    demand = np.arange(40)
    chances = poisson.pmf(demand, 4)
    P, features = np.zeros((31, 6, 31)), np.zeros((31, 6, 3))
    for stock, order in np.ndindex(31, 6):
        held = min(stock + 3 * order, 30)
        np.add.at(P[stock, order], np.maximum(held - demand, 0), chances)
        features[stock, order] = stock / 10, order > 0, chances @ np.maximum(demand - held, 0)
    truth = {"stock": -1.0, "order": -2.0, "shortage": -1.0}
    return Study(ulterior.World.from_arrays(P, features, names=list(truth), discount=0.95), truth, 60, 50)


def scattered(outcomes, seed=0, states=100):
    """Each pair leads to a few states, drawn at random."""
    rng, P = np.random.default_rng(seed), np.zeros((states, 3, states))
    for state, action in np.ndindex(states, 3):
        P[state, action, rng.choice(states, outcomes, replace=False)] = rng.dirichlet(np.ones(outcomes))
    world = ulterior.World.from_arrays(P, rng.normal(size=(states, 2)), discount=0.9)
    return Study(world, {"f0": 1.5, "f1": -1.0}, 100, 30)


def grid(slip, discount, labels, side=16, seed=11):
    world = ulterior.worlds.gridworld(side, features=3, slip=slip, discount=discount, seed=seed)
    return Study(world, {"f0": 0.8, "f1": -0.5, "f2": 0.3}, 500, 20, labels)


def _study(rows, features, truth, discount, episodes, steps, labels="numbers", coordinates=None):
    """From rows of a state, an action, a next state and a probability, and features by state and action."""
    P = np.zeros((*features.shape[:2], len(features)))
    for state, action, following, chance in rows:
        P[state, action, following] += chance
    world = ulterior.World.from_arrays(P, features, names=list(truth), discount=discount)
    return Study(replace(world, coordinates=coordinates), truth, episodes, steps, labels)


def queue():
    """A server works slowly, quickly or flat out on a queue of up to 40, to which 0 to 3 jobs come."""
    rows = [
        (length, speed, np.clip(length + come - done, 0, 40), arrival * binom.pmf(done, 4, (speed + 1) / 5))
        for length, speed, done in np.ndindex(41, 3, 5)
        for come, arrival in enumerate([0.2, 0.3, 0.3, 0.2])
    ]
    length, speed = np.indices((41, 3))
    return _study(rows, np.stack([length / 10, speed**2], axis=2), {"waiting": -1.0, "effort": -0.4}, 0.95, 80, 40)


def wear_and_price():
    """Two columns: a machine wears by 0 to 2 until it is replaced, at a price that drifts back to its middle."""
    rows = [
        (
            8 * wear + price,
            new,
            8 * min(wear * (1 - new) + more, 19) + after,
            worn * binom.pmf(after, 7, 0.15 + price / 10),
        )
        for wear, price, new, after in np.ndindex(20, 8, 2, 8)
        for more, worn in enumerate([0.3, 0.5, 0.2])
    ]
    wear, price, new = np.indices((20, 8, 2)).reshape(3, 160, 2)
    features, truth = (
        np.stack([wear * (1 - new), new, price * new], axis=2),
        {"wear": -0.15, "new": -2.0, "price": -0.4},
    )
    return _study(rows, features, truth, 0.9, 100, 40, "columns", np.column_stack([wear[:, 0], price[:, 0]]))


def islands():
    """From each of 120 scattered places, an action heads for one of the four nearest, and may reach another."""
    rng = np.random.default_rng(3)
    points = rng.random((120, 2))
    nearest = np.argsort(np.linalg.norm(points[:, None] - points, axis=2), axis=1)[:, 1:5]
    rows = [(s, a, nearest[s, b], 0.7 if a == b else 0.1) for s, a, b in np.ndindex(120, 4, 4)]
    features = np.repeat(rng.normal(size=(120, 1, 2)), 4, axis=1)
    return _study(rows, features, {"food": 0.6, "risk": -0.4}, 0.9, 300, 20, "names")


CAREERS = {
    "columns": {"state": "age,school,white,blue,military,enrolled"},
    "use": [
        *(f"action=='{name}'" for name in ("school", "white", "blue", "military")),
        "(action=='white')*school",
        *(f"(action=='{name}')*{name}" for name in ("white", "blue", "military")),
        "action=='school' and school>=12",
        "action=='school' and not enrolled",
    ],
    "discount": 0.95,
    "available": "action!='school' or school<20",
}
CAREER_LAWS = {
    "age": "age+1",
    **{name: f"{name}+(action=='{name}')" for name in ("school", "white", "blue", "military")},
    "enrolled": "action=='school'",
}


MACHINE = {"worn": -0.25, "replace": -3.0, "paid": -0.8}
MACHINE_WEIGHTS = tuple(MACHINE.values())
MACHINE_TERMS = "worn=wear*(action=='keep'), replace=(action=='replace'), paid=price*(action=='replace')"


@cache
def machine_values(weights=MACHINE_WEIGHTS, discount=0.95):
    """On a fine grid: E[V′] after keeping as a spline of wear and price, which at wear 0 is that after replacing."""
    wear, price = np.arange(0, 30.01, 0.05), np.linspace(-6, 6, 121)
    drift = np.exp(-((price - 0.8 * price[:, None]) ** 2) / (2 * 0.6**2))
    drift /= drift.sum(axis=1, keepdims=True)
    rise = np.convolve(np.ones(16), [0.5, 0.5]) / 16
    ahead = np.zeros((len(wear), len(price)))
    for _ in range(400):
        keep = weights[0] * wear[:, None] + discount * ahead
        values = np.logaddexp(keep, weights[1] + weights[2] * price + discount * ahead[0])
        ahead = correlate1d(values, rise, axis=0, mode="nearest", origin=-8) @ drift.T
    return RectBivariateSpline(wear, price, ahead)


def machines(seed, idle=0, episodes=400, steps=50, weights=MACHINE_WEIGHTS):
    """Machines that wear out, and are replaced at a price that drifts. `idle` more columns drift alike."""
    rng, ahead = np.random.default_rng(seed), machine_values(weights)
    wear, drifting, rows = rng.uniform(0, 3, episodes), rng.normal(size=(1 + idle, episodes)), []
    for step in range(steps):
        price = drifting[0]
        later = 0.95 * (ahead.ev(0 * wear, price) - ahead.ev(wear, price))
        replaces = weights[1] + weights[2] * price - weights[0] * wear + later > rng.logistic(size=episodes)
        columns = {"wear": wear, "price": price, **{f"idle_{k}": column for k, column in enumerate(drifting[1:])}}
        action = np.where(replaces, "replace", "keep")
        rows.append(pl.DataFrame({"episode": np.arange(episodes), "step": step, **columns, "action": action}))
        wear = wear * ~replaces + rng.uniform(0, 0.8, episodes)
        drifting = 0.8 * drifting + rng.normal(0, 0.6, drifting.shape)
    return pl.concat(rows).sort("episode", "step")


def fit_machines(demos, **options):
    columns = [name for name in demos.columns if name in ("wear", "price") or name.startswith("idle")]
    return ulterior.fit(demos, **{"continuous": columns, "use": MACHINE_TERMS, "discount": 0.95} | options)
