"""Where episodes go, step by step and with no discount: the actions that they take, and the states they are in."""

from collections.abc import Iterator

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...data.lookup import places_in_runs
from ...kernels.jit import Array
from ...kernels.planners import Planner
from ..forecasts import course_keys
from ..starts import Starts
from .history import base_states
from .planning import decisions_left
from .process import Process


def onward(world: Process, planner: Planner, mass: Array) -> Array:
    """The mass on the states after one decision."""
    dynamics = world.dynamics
    matrix = dynamics.matrix
    if planner.rule == "optimistic":
        matrix = sp.csr_array((planner.weights, matrix.indices, matrix.indptr), matrix.shape)
    after = (np.pad(mass, (0, dynamics.pools))[dynamics.state_of] * planner.policy) @ matrix
    if dynamics.pools:
        after[: dynamics.states] += (after[dynamics.states :] @ matrix[dynamics.pairs :])[: dynamics.states]
    return after[: dynamics.states] * ~world.terminal


class Course:
    def __init__(self, world: Process, starts: Starts, steps: int) -> None:
        self.world = world
        self.starts = starts
        self.steps = steps
        base = world.base
        parts = pl.DataFrame() if base.parts is None else base.parts
        numbers = [part.cast(pl.Float64, strict=False) for part in parts]
        numbers = [part for part in numbers if not part.filter(~base.terminal).null_count()]
        by_state = np.array([part.fill_null(0).to_numpy() for part in numbers]).reshape(-1, len(base.states))
        self.columns = by_state[:, base_states(world)]
        self.actions, self.action_of = world.actions, world.action_of
        if world.ground:  # A cell is no kind of action.
            here = base_states(world)[world.state_of]
            self.actions, self.action_of = pl.Series(["stay", "move"]), 1 * (world.action_of != here)
        self.keys = course_keys(steps, self.actions, [part.name for part in numbers])

    def _masses(self, planner: Planner) -> Iterator[tuple[int, Array]]:
        """Steps, and who is where at each, with the planner's policy set for them."""
        world, starts = self.world, self.starts
        shares, size = starts.weights / starts.weights.sum(), len(world.states)
        remaining = decisions_left(world, starts) if planner.horizon else np.full(len(shares), self.steps)
        if starts.visited is not None:
            episode, states = starts.visited
            steps = places_in_runs(episode)
            for step in range(min(steps.max() + 1, self.steps)):
                planner.enter(1)
                yield step, np.bincount(states[steps == step], shares[episode[steps == step]], size)
            return
        for left in np.unique(remaining):
            mass = np.bincount(starts.first, shares * (remaining == left), size) * ~world.terminal
            entry = 0 if world.horizon is None else world.horizon - left
            for step in range(entry, min(entry + left, self.steps)):
                if mass.sum() < 1e-12:
                    break
                planner.enter(entry + left - step)
                yield step, mass
                mass = onward(world, planner, mass)

    def quantities(self, mass: Array, policy: Array) -> Array:
        """At one step."""
        taken = mass[self.world.state_of] * policy[: self.world.moves]
        return np.append(np.bincount(self.action_of, taken, len(self.actions)), self.columns @ mass)

    def totals(self, planner: Planner) -> Array:
        """Steps × quantities, for one episode on average."""
        totals = np.zeros((self.steps, len(self.actions) + len(self.columns)))
        for step, mass in self._masses(planner):
            totals[step] += self.quantities(mass, planner.policy)
        return totals
