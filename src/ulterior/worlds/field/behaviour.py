"""What an animal does in a landscape, under a fitted reward."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ...choice.field import Backup, plan, solve_linear
from ...data.reader import Reader
from ...errors import FitError
from ...kernels.jit import Array
from ...machine import require_memory
from ...options import Options
from ..base import Behaviour, Parameters
from ..forecasts import Forecaster, Outlook
from ..starts import start_shares
from ..tabular.drawing import draw_points
from ..tabular.planning import LONG_RUN
from .cells import Cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class FieldBehaviour(Behaviour):
    world: Cells

    def _planned(self, reward: Array, discount: float, values: Array | None = None) -> Backup:
        backup = plan(self.world.grid, reward, discount, values)
        if backup is None:
            raise FitError("The reward varies so much over the landscape that its values overflow.")
        return backup

    @cached_property
    def _backup(self) -> Backup:
        return self._planned(self.learned.reward, self.world.discount)

    def _start(self, cells: Array, weights: Array) -> Array:
        headings = self.world.grid.headings
        return np.bincount(cells * headings, weights / weights.sum(), len(self.world.cells) * headings)

    def _by_cell(self, mass: Array) -> Array:
        return np.maximum(mass, 0).reshape(len(self.world.cells), -1).sum(axis=1)

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        rng, starts, grid = np.random.default_rng(seed), self.learned.starts.checked(), self.world.grid
        chances = starts.weights * (starts.last > 0)
        drawn = rng.choice(len(chances), episodes, p=chances / chances.sum())
        lengths = starts.last[drawn] if steps is None else np.full(episodes, steps)
        require_memory(
            100.0 * lengths.sum() + 50.0 * episodes * len(grid.offsets), f"{episodes:,} episodes", "Ask for fewer."
        )
        states, rows = starts.first[drawn].astype(np.int64) * grid.headings, []
        for step in range(lengths.max()):
            going = np.flatnonzero(lengths > step)
            logits, targets = self._backup.logits(states[going])
            after = targets[np.arange(len(going)), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
            rows.append(np.stack([going, np.full(len(going), step), states[going], after]))
            states[going] = after
        table = np.hstack(rows)
        episode, step, state, after = table[:, np.argsort(table[0], kind="stable")]
        here, there = (self.world.parts[part // grid.headings] for part in (state, after))
        return (
            pl.DataFrame({"episode": episode, "step": step})
            .hstack(here)
            .hstack(there.select(pl.all().name.prefix("next_")))
        )

    def places(self) -> pl.DataFrame:
        table = pl.DataFrame({"state": self.world.cells, "preference": self.world.staying(self.learned.reward)})
        if self.learned.tally is not None:
            table = table.with_columns(visits=self.learned.tally.by_move(self.world.moves)[: len(table)])
        return table.sort("preference", descending=True, maintain_order=True)

    @cached_property
    def _time_spent(self) -> Array:
        starts = self.learned.starts.checked()
        start = (1 - LONG_RUN) * self._start(starts.first, starts.weights)
        shares = self._by_cell(solve_linear(self._backup.onward, LONG_RUN, start, None, 1e-5))
        return shares / shares.sum()

    def occupancy(self) -> pl.DataFrame:
        return self.world.parts.with_columns(share=self._time_spent)

    def draw_occupancy(self, ax: "Axes") -> None:
        parts = self.world.parts
        draw_points(
            ax, parts.to_numpy(), self._time_spent, "share of the time", parts.columns, self.world.ground.is_geographic
        )

    def details(self, gaps: int) -> dict[str, object]:
        return {"reach": self.world.ground.reach}

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        """Discounted visits to each cell."""
        starts, given = self.learned.starts, options.take("start")
        if given is None:
            start = self._start(starts.checked().first, starts.weights)
        else:
            shares = start_shares(given, self.world.cells, "cell")
            start = self._start(np.arange(len(shares)), shares)

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            discount = parameters.get("discount", self.world.discount)
            backup = self._planned(reward, discount, self._backup.values)
            entered = backup.onward(solve_linear(backup.onward, discount, start, None, 1e-10))
            return Outlook(float(start @ backup.values), self._by_cell(entered))

        return Forecaster(self.world.cells.to_frame("state"), predict)
