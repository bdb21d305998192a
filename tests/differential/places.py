"""Walks among places that have no coordinates, whose moves are those seen."""

import numpy as np
import polars as pl

from .tabular import Tabular
from .tracks import visits

PLACES = ["nest", "pond", "field", "wood", "hill"]


def draw_world(draw):
    """Every move is likely enough to be seen, so the world is known."""
    cost, identity = draw.rng.uniform(0, 1, len(PLACES)), np.eye(len(PLACES))
    leads = identity + np.roll(identity, 1, axis=1) + np.roll(identity, -1, axis=1) * (cost > 0.3)
    draw.options |= {"features": {"state": PLACES, "cost": cost}, "use": "next_cost, staying=(next_state == state)"}

    def table(rows):
        fixes = visits(rows)
        return fixes.select("episode", "step", state=pl.Series(PLACES)[fixes["state"]])

    return Tabular(
        truth={"next_cost": -0.6, "staying": -0.3},
        P=leads[:, :, None] * identity,
        features={"next_cost": (cost + 0 * identity)[None], "staying": identity[None]},
        discount=draw.option("discount", 1, 0.3, 0.6),
        starts=np.arange(len(PLACES)),
        states=PLACES,
        actions=PLACES,
        table=table,
    ).with_spreads()
