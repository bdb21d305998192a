"""Tracks of positions with no actions, on a small landscape."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from .tabular import Tabular, draw_discount

WIDTH = 100


@dataclass(frozen=True, kw_only=True)
class Landscape(Tabular):
    """An action is the cell to go to."""

    column = "cover"


def visits(rows):
    """With a row for where each episode ends."""
    last = rows.unique("episode", keep="last").with_columns(pl.col("step") + 1, state="next_state")
    return pl.concat([rows, last]).sort("episode", "step")


def _turn_cosines(centres):
    """By (earlier cell or none, cell) and next cell. A turn beside a stay, or at the start, is a right angle."""
    steps = centres - centres[:, None]
    lengths = np.abs(steps)
    directions = steps / np.where(lengths, lengths, 1)
    cosines = (directions.conj()[:, :, None] * directions).real
    return np.vstack([0 * cosines[0], *cosines])


def draw_world(draw):
    has_turns = draw.option("history", 0.25, 1)
    x, y = (np.indices((3, 2 if has_turns else 3)).reshape(2, -1) + 0.5) * WIDTH
    centres, cover = x + 1j * y, draw.rng.normal(size=len(x))
    lengths = np.abs(centres - centres[:, None])
    reach = draw.one_of(150, 200, 230)
    features = {"next_cover": cover + 0 * lengths, "far": lengths / WIDTH}
    use = ["next_cover", f"far=step_length / {WIDTH}"]
    name, values = draw.one_of(("stay", lengths == 0), ("log_step_length", np.log(np.maximum(lengths, 1))))
    draw.options |= {
        "features": pl.DataFrame({"x": x, "y": y, "cover": cover}),
        "bins": {"x": WIDTH, "y": WIDTH},
        "reach": reach,
        "use": [*use, name, "cos_turn_angle"] if has_turns else [*use, name],
    }

    def table(rows):
        fixes = visits(rows)
        cell, (across, up) = fixes["state"].to_numpy(), draw.rng.uniform(-0.49, 0.49, (2, len(fixes))) * WIDTH
        return fixes.select("episode", "step", x=x[cell] + across, y=y[cell] + up)

    labels = [f"{across:g}|{up:g}" for across, up in zip(x, y, strict=True)]
    world = Landscape(
        truth={"next_cover": -0.6, "far": -0.8, name: 0.1},
        P=(lengths <= reach)[:, :, None] * np.eye(len(x)),
        features={name: values[None] for name, values in (features | {name: values}).items()},
        discount=draw_discount(draw),
        starts=np.arange(len(x)),
        states=labels,
        actions=labels,
        table=table,
    ).with_spreads()
    return world.remembering().with_feature("cos_turn_angle", _turn_cosines(centres), 0.5) if has_turns else world
