"""Panels of machines that age and wear, whose dynamics are laws or are estimated."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from .tabular import Tabular, draw_timing

ACTIONS, OLDEST, MOST_WORN = ["keep", "mend"], 4, 2
STATES = list(product(range(OLDEST + 1), range(MOST_WORN + 1)))


@dataclass(frozen=True, kw_only=True)
class Estimated(Tabular):
    """Pooled dynamics and the jackknife have no closed form, so the likelihood is checked under the fit's own table."""

    is_exact = False

    def as_fitted(self, fit, table, options):
        P = np.zeros_like(self.P)
        for state, action, following, chance in fit.world.transition_table().rows():
            P[self.states.index(state), ACTIONS.index(action), self.states.index(following)] = chance
        ages = np.array(STATES)[:, 0]
        assert not (P * (ages != ages[:, None, None] + 1)).any(), "the estimated dynamics break the law of age"
        return replace(self, P=P)


def _by_chance(state, action):
    kept = state["wear"] * (action == "keep")
    return {kept: 1.0} if kept == MOST_WORN else {kept: 0.4, kept + 1: 0.6}


def _surely(state, action):
    return {min(state["wear"] + 1, MOST_WORN) if action == "keep" else 0: 1.0}


def draw_world(draw):
    is_estimated = draw.trait("estimated dynamics", 0.25)
    wearing = _by_chance if is_estimated or draw.trait("law as a function", 0.5) else _surely
    laws = {"age": "age + 1"}
    if not is_estimated:
        laws["wear"] = wearing if wearing is _by_chance else f"min(wear + 1, {MOST_WORN}) if action == 'keep' else 0"
    P = np.zeros((len(STATES), 2, len(STATES)))
    for (state, (age, wear)), action in product(enumerate(STATES[: -MOST_WORN - 1]), range(2)):
        for worn, chance in wearing({"wear": wear}, ACTIONS[action]).items():
            P[state, action, STATES.index((age + 1, worn))] = chance
    age, wear = np.array(STATES).T
    if draw.option("available", 0.3, "action == 'keep' or age != 1"):
        P[age == 1, 1] = 0

    prices = draw.rng.uniform(0.5, 2.5, OLDEST + 1)
    by_age = {"age": np.repeat(range(OLDEST + 1), 2), "action": ACTIONS * (OLDEST + 1)}
    costs = pl.DataFrame({**by_age, "cost": np.outer(prices, [0, 1]).ravel()})
    features = {"cost": np.outer(prices[age], [0, 1])[None], "upkeep": np.outer(wear, [1, 0])[None]}
    draw.options |= {
        "next": laws,
        "terminal": f"age == {OLDEST}",
        "features": costs,
        "use": "cost, upkeep=wear * (action == 'keep')",
        "columns": {"state": "age,wear"},
    }

    def table(rows):
        state, action = rows["state"].to_numpy(), pl.Series(ACTIONS)[rows["action"]]
        return rows.select("episode", "step", age=age[state], wear=wear[state], action=action)

    return (Estimated if is_estimated else Tabular)(
        truth={"cost": -0.9, "upkeep": -0.6},
        P=P,
        features=features,
        starts=np.arange(MOST_WORN + 1),
        states=[f"{age}|{wear}" for age, wear in STATES],
        actions=ACTIONS,
        table=table,
        hides_ends=True,
        **draw_timing(draw),
    )
