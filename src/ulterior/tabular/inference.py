"""Control as inference: the posterior over trajectories when every step is optimal.

Each step has an optimality variable with p(O_t | s, a) ∝ exp r(s, a), and every available action
has prior weight 1, so p(τ | optimal) = p(s₀) Π P(s′ | s, a) exp(Σ r) / Z.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..data.labels import locate
from ..errors import InputError, require_memory
from ..kernels.jit import Array
from ..kernels.planners import Planner, planner
from .planning import Plan, as_reward, as_start, solved
from .world import World


class Posterior(Plan):
    """Messages are logarithms. `policy` is p(a | s, optimal); `simulate` draws from p(τ | optimal)."""

    def __init__(self, world: World, solution: Planner, start: Any) -> None:
        super().__init__(world, solution)
        with np.errstate(divide="ignore"):
            self._log_start = np.log(as_start(world, start))
        self._first = self._log_start + np.atleast_2d(self.backward)[0]

    @property
    def backward(self) -> Array:
        """log β_t(s) = log p(O_t, O_t+1, … | s_t = s); the same for every t if there is no horizon."""
        return self.values

    @property
    def log_z(self) -> float:
        return float(np.logaddexp.reduce(self._first))

    def forward(self, steps: int | None = None) -> Array:
        """log α_t(s) = log p(s_t = s, O_0, …, O_t−1) for t = 0 … steps. An ended path stays where it ended."""
        world = self.world
        if (steps := world.horizon if steps is None else steps) is None or not 0 <= steps <= (world.horizon or steps):
            raise InputError("Say how many `steps` to follow, and no more than the horizon if there is one.")
        require_memory(16.0 * steps * len(world.states), f"Messages for {steps:,} steps", "Follow fewer.")
        moves, terminal = world.dynamics.unpooled().tocsc(), world.dynamics.terminal[: len(world.states)]
        gains, sources = (np.log(moves.data) + self.planner.reward[moves.indices], world.state_of[moves.indices])
        reached = np.flatnonzero(np.diff(moves.indptr))
        messages = np.full((steps + 1, len(terminal)), -np.inf)
        messages[0] = self._log_start
        for now, after in pairwise(messages):
            after[reached] = np.logaddexp.reduceat(now[sources] + gains, moves.indptr[reached])
            after[terminal] = np.logaddexp(after[terminal], now[terminal])
        return messages

    def marginals(self, steps: int | None = None) -> Array:
        """p(s_t = s | optimal) = α_t β_t / Z, for t = 0 … steps."""
        forward, backward = self.forward(steps), self.backward
        return np.exp(forward + (backward if backward.ndim == 1 else backward[: len(forward)]) - self.log_z)

    def log_probability(self, states: Sequence[Any], actions: Sequence[Any]) -> float:
        """log p(τ | optimal), dynamics included. An unfinished τ is summed over its continuations."""
        world, steps = self.world, len(actions)
        if len(states) - steps not in (0, 1) or not len(states) or steps > (world.horizon or steps):
            raise InputError("A trajectory has as many states as actions, or one more, and fits in the horizon.")
        state = locate(states, world.states, "state")
        pair = world.pair(state[:steps], locate(actions, world.actions, "action"))
        if (pair < 0).any():
            return -np.inf
        known, timed = len(state) - 1, world.horizon is not None
        chances = world.dynamics.unpooled(pair[:known])[np.arange(known), state[1:]] if known else np.ones(0)
        if known == steps:
            rest = (self.backward[known] if timed else self.backward)[state[-1]]
        else:
            rest = (self.action_values[known] if timed else self.action_values)[pair[-1]]
        with np.errstate(divide="ignore"):
            gains = np.log(chances).sum() + self.planner.reward[pair[:known]].sum()
        return float(self._log_start[state[0]] + gains + rest - self.log_z)

    def _posterior_start(self, start: Any) -> Any:
        if start is not None:
            return start
        return dict(zip(self.world.states, np.exp(self._first - self.log_z), strict=True))

    def visits(self, start: Any = None) -> Array:
        """Σ_t p(s_t, a_t | optimal) by pair."""
        return super().visits(self._posterior_start(start))

    def simulate(self, episodes: int, *, steps: int | None = None, start: Any = None, seed: int | None = None) -> Any:
        """Trajectories drawn from p(τ | optimal), lucky outcomes and all, as a demos table."""
        return super().simulate(episodes, steps=steps, start=self._posterior_start(start), seed=seed)


def infer(world: World, reward: Any, *, start: Any = None) -> Posterior:
    """Condition on optimality, over paths of the world's horizon or to its terminal states.

    `start` is the prior over first states: a label or {label: probability}; by default uniform.
    """
    if world.gamma < 1:
        raise InputError("Optimality variables take no discount. Give the world a horizon or terminal states instead.")
    world.require_ending()
    solution = planner(world.dynamics, 1.0, "optimistic", world.horizon)
    return Posterior(world, solved(solution, as_reward(world, reward)), start)
