"""Control as inference: the posterior over trajectories when every step is optimal.

Each step has an optimality variable with p(O_t | s, a) ∝ exp r(s, a), and every available action
has prior weight 1, so p(τ | optimal) = p(s₀) Π P(s′ | s, a) exp(Σ r) / Z.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...data.labels import Label, locate
from ...errors import InputError
from ...kernels.jit import Array
from ...machine import require_memory
from ..base import RewardLike
from .planning import Plan, StartLike, as_start, require_tabular
from .process import Process


class Posterior(Plan):
    """A plan whose `policy` is p(a | s, optimal), and whose `simulate` draws from p(τ | optimal), luck and all."""

    def __init__(self, world: Process, reward: RewardLike, start: StartLike) -> None:
        super().__init__(world, world.setup("maxent"), reward)
        with np.errstate(divide="ignore"):
            self._log_start = np.log(as_start(world, start))
        self._first = self._log_start + np.atleast_2d(self.backward)[0]

    def _start(self, start: StartLike) -> Array:
        return np.exp(self._first - self.log_z) if start is None else super()._start(start)

    @property
    def backward(self) -> Array:
        """log β_t(s) = log p(O_t, O_t+1, … | s_t = s); the same for every t if there is no horizon.

        Examples:
            >>> ulterior.infer(ulterior.worlds.gridworld(3, horizon=4), {"f0": 1}).backward.shape
            (5, 9)
        """
        return self.values

    @property
    def log_z(self) -> float:
        """The log of the total weight of all trajectories.

        Examples:
            >>> round(ulterior.infer(ulterior.worlds.gridworld(3, horizon=1), {"f0": 0}).log_z, 4)  # log 4
            1.3863
        """
        return float(np.logaddexp.reduce(self._first))

    def forward(self, steps: int | None = None) -> Array:
        """log α_t(s) = log p(s_t = s, O_0, …, O_t−1). An ended path stays where it ended.

        Args:
            steps: The last t; by default the horizon.

        Returns:
            An array of (steps + 1) × states.

        Examples:
            >>> ulterior.infer(ulterior.worlds.gridworld(3, horizon=4), {"f0": 1}).forward(2).shape
            (3, 9)
        """
        world = self.world
        steps = world.horizon if steps is None else steps
        if steps is None or not 0 <= steps <= (world.horizon or steps):
            raise InputError("Say how many steps to follow, and no more than the horizon if there is one.")
        require_memory(16.0 * steps * len(world.states), f"Messages for {steps:,} steps", "Follow fewer.")
        arrivals = world.dynamics.unpooled().tocsc()
        gains = np.log(arrivals.data) + self.planner.reward[arrivals.indices]
        sources = world.state_of[arrivals.indices]
        reached = np.flatnonzero(np.diff(arrivals.indptr))
        messages = np.full((steps + 1, len(world.states)), -np.inf)
        messages[0] = self._log_start
        for now, after in pairwise(messages):
            after[reached] = np.logaddexp.reduceat(now[sources] + gains, arrivals.indptr[reached])
            after[world.terminal] = np.logaddexp(after[world.terminal], now[world.terminal])
        return messages

    def marginals(self, steps: int | None = None) -> Array:
        """p(s_t = s | optimal) = α_t β_t / Z.

        Args:
            steps: The last t; by default the horizon.

        Returns:
            An array of (steps + 1) × states, whose rows sum to 1.

        Examples:
            >>> posterior = ulterior.infer(ulterior.worlds.gridworld(3, horizon=4), {"f0": 1})
            >>> print(posterior.marginals()[2].sum().round(6))
            1.0
        """
        forward, backward = self.forward(steps), self.backward
        if backward.ndim == 2:
            backward = backward[: len(forward)]
        return np.exp(forward + backward - self.log_z)

    def log_probability(self, states: Sequence[Label], actions: Sequence[Label]) -> float:
        """log p(τ | optimal), dynamics included. An unfinished τ is summed over its continuations.

        Args:
            states: The states in order, with or without the final one.
            actions: The actions taken in them.

        Returns:
            The log probability; −∞ if an action is not available.

        Examples:
            >>> posterior = ulterior.infer(ulterior.worlds.gridworld(3, horizon=4), {"f0": 0}, start=0)
            >>> round(posterior.log_probability([0], ["east"]), 4)
            -1.3863
        """
        world, steps = self.world, len(actions)
        if len(states) - steps not in (0, 1) or not len(states) or steps > (world.horizon or steps):
            raise InputError("A trajectory has as many states as actions, or one more, and fits in the horizon.")
        state = locate(states, world.states, "state")
        pair = world.pair(state[:steps], locate(actions, world.actions, "action"))
        if (pair < 0).any():
            return -np.inf
        known = len(state) - 1  # decisions whose outcome is given
        chances = world.dynamics.unpooled(pair[:known])[np.arange(known), state[1:]] if known else np.ones(0)
        onward, last = (self.backward, state[-1]) if known == steps else (self.action_values, pair[-1])
        rest = onward[last] if world.horizon is None else onward[known, last]
        with np.errstate(divide="ignore"):
            gains = np.log(chances).sum() + self.planner.reward[pair[:known]].sum()
        return float(self._log_start[state[0]] + gains + rest - self.log_z)


def infer(world: Process, reward: RewardLike, *, start: StartLike = None) -> Posterior:
    """Condition on optimality, over paths of the world's horizon or to its terminal states.

    Args:
        world: A tabular world with no discount.
        reward: As for `plan`.
        start: The prior over first states: a label or {label: probability}; by default uniform.

    Returns:
        A plan that also has `backward`, `log_z`, `forward()`, `marginals()` and `log_probability()`.

    Examples:
        >>> posterior = ulterior.infer(ulterior.worlds.gridworld(3, horizon=4), {"f0": 1}, start=0)
        >>> posterior.simulate(2, seed=0).shape
        (8, 6)
    """
    require_tabular(world, "infer")
    if world.gamma < 1:
        raise InputError("Optimality variables take no discount. Give the world a horizon or terminal states instead.")
    world.require_ending()
    return Posterior(world, reward, start)
