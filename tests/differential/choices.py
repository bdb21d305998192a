"""Plain logit, in long format or with a row for each decision."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from .dense import pick, policy, soft_maximum
from .worlds import DEARER, DenseWorld, is_old, summed, weighted

ACTIONS, EPISODES, STEPS = ["bus", "car", "train", "walk"], 120, 4


@dataclass(frozen=True, kw_only=True)
class Logit(DenseWorld):
    features: dict  # each by episode, step and action
    columns: dict  # likewise; those of the table in long format, or none
    available: np.ndarray
    omits_unavailable: bool

    def dearer(self):
        return replace(self, features=self.features | {"cost": DEARER * self.features["cost"]})

    def _utilities(self, parameters, rows):
        decision = rows["episode"].to_numpy(), rows["step"].to_numpy()
        utilities = weighted({name: values[decision] for name, values in self.features.items()}, parameters)
        return utilities, soft_maximum(utilities, self.available[decision])

    def simulate(self, parameters, acting, rng):
        utilities = weighted(self.features, parameters)
        chances = policy(utilities, soft_maximum(utilities, self.available), self.available)
        rows = [
            (episode, step, pick(chances[members[step], episode, step], rng))
            for episode, members in enumerate(acting)
            for step in range(rng.integers(2, STEPS + 1))
        ]
        return pl.DataFrame(rows, ["episode", "step", "action"], orient="row")

    def table(self, rows):
        if not self.columns:
            return rows.with_columns(action=pl.Series(ACTIONS)[rows["action"]])
        episode, step, chosen = np.repeat(rows.to_numpy(), len(ACTIONS), axis=0).T
        action = np.tile(range(len(ACTIONS)), len(rows))
        labels = {"episode": episode, "step": step, "action": np.array(ACTIONS)[action], "chosen": action == chosen}
        table = pl.DataFrame(labels | {name: values[episode, step, action] for name, values in self.columns.items()})
        return table.filter(self.available[episode, step, action]) if self.omits_unavailable else table

    def terms(self, parameters, rows):
        utilities, logsums = self._utilities(parameters, rows)
        return utilities[:, np.arange(len(rows)), rows["action"].to_numpy()] - logsums

    def values(self, parameters, rows):
        return summed(self._utilities(parameters, rows)[1], rows["episode"].to_numpy())


def draw_world(draw):
    shape, is_long = (EPISODES, STEPS, len(ACTIONS)), draw.trait("column chosen", 0.8)
    cost, time = np.broadcast_arrays(
        *draw.rng.uniform(0.2, 3, (2, *(shape if is_long else shape[2:]))), np.ones(shape)
    )[:2]
    columns, available = {"cost": cost, "time": time}, np.ones(shape, bool)
    if not is_long:
        columns, draw.options["features"] = {}, {"action": ACTIONS, "cost": cost[0, 0], "time": time[0, 0]}
    limit = draw.one_of(None, "column", "expression", "rows") if is_long else None
    if limit:
        available = (time < 2.4) | np.isin(ACTIONS, ["bus", "car"])
    if limit == "column" and draw.trait("column available"):
        columns["available"] = available.astype(int)
    if limit == "expression":
        draw.options["available"] = "time < 2.4 or action in ('bus', 'car')"

    features, use = {"cost": cost, "log(time)": np.log(time)}, ["cost", "log(time)"]
    if draw.trait("attribute", 0.4):
        features["driver"] = is_old(np.indices(shape)[0]) * (np.array(ACTIONS) == "car")
        use.append("driver=old * (action == 'car')")
    draw.options |= {"discount": 0, "use": use}
    truth = dict(zip(features, [-0.9, -0.7, 0.6], strict=False))
    return Logit(
        truth=truth, features=features, columns=columns, available=available, omits_unavailable=limit == "rows"
    )
