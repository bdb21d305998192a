"""Continuous logs whose measurement happens to take three values, and to move by a sure rule.

A constant, the measurement and its square then span every function of the state, and the regression of the next
state has no noise. So the projected model is the tabular one.
"""

import numpy as np
import polars as pl

from .tabular import Tabular, draw_discount

ACTIONS = ["keep", "mend"]


class Logged(Tabular):
    has_what_if = False

    @property
    def tolerance(self):
        """The regression's ridge shrinks the next values a little, unless they do not count."""
        return 0.15 if self.discount else 1e-5


def draw_world(draw):
    if "preferences" not in draw or "evidence=both" in draw:
        draw.trait("choices in logs")
    wear = np.sort(draw.rng.uniform(0, 1, 3)) + np.arange(3) / 2
    draw.options |= {"continuous": "wear", "use": "worn=wear * (action == 'keep'), mended=(action == 'mend')"}

    def table(rows):
        state, action, following = rows.select("state", "action", "next_state").to_numpy().T
        return rows.select(
            "episode", "step", wear=wear[state], action=pl.Series(ACTIONS)[action], next_wear=wear[following]
        )

    return Logged(
        truth={"worn": -0.8, "mended": -1.0},
        P=np.eye(3)[[[1, 0], [2, 0], [2, 1]]],
        features={"worn": np.outer(wear, [1, 0])[None], "mended": np.outer([1, 1, 1], [0, 1])[None]},
        discount=draw_discount(draw),
        starts=np.arange(3),
        states=list(wear),
        actions=ACTIONS,
        table=table,
    )
