"""Tabular planners: from a reward for each pair to values, a policy and visits.

A *rule* says how a state's value follows from its successors':

    soft        Q = r + γ E[V′]          V = logsumexp Q
    optimistic  Q = r + log E[exp V′]    V = logsumexp Q
    hard        Q = r + γ E[V′]          V = max Q
    fixed       a given policy, which is only followed
"""

from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from ..errors import FitError
from ..machine import require_memory
from . import bellman, sweeps
from .dynamics import Dynamics
from .jit import Array, Span, in_parallel

Rule = Literal["soft", "optimistic", "hard", "fixed"]
_PATIENCE = 25  # Newton steps, after which they are solved exactly and helped by passes in place


class Planner:
    """One backup and its transpose. `q`, `policy` and `weights` are those of the latest backup."""

    values: Array
    horizon: int | None = None

    def __init__(self, dynamics: Dynamics, discount: float, rule: Rule) -> None:
        self.dynamics, self.discount, self.rule = dynamics, discount, rule
        self.weights = dynamics.discounted(discount)
        self.reward, self.q, self.policy = np.zeros((3, len(dynamics.state_of)))
        self.pools = (dynamics.states, dynamics.size)
        self.slack = 0.0

    def rediscount(self, discount: float) -> None:
        if discount != self.discount:
            self.discount = discount
            self.weights = self.dynamics.discounted(discount)

    def load_reward(self, reward: Array) -> None:
        if reward.shape != (self.dynamics.pairs,):
            raise ValueError("the rewards do not match the pairs")
        self.reward = self.dynamics.padded(reward)

    def backup(self, after: Array, now: Array, span: Span) -> None:
        dynamics = self.dynamics
        if self.rule == "optimistic":
            bellman.optimistic_q(dynamics.rows, dynamics.chances, self.reward, after, self.q, self.weights, span)
        else:
            bellman.expected_q(dynamics.rows, self.weights, self.reward, after, self.q, span)
        if self.rule == "hard":
            bellman.harden(dynamics.first, self.q, now, self.policy, self.slack, span)
        else:
            bellman.soften(dynamics.first, self.q, now, self.policy, span)

    def push(self, mass: Array, flow: Array, after: Array, span: Span) -> None:
        bellman.push(self.dynamics.rows, self.weights, self.policy, mass, flow, after, span)

    def solve(self, reward: Array, rough: float = 0.0) -> bool:
        """Plan for a reward on the real pairs; False if values are not finite."""
        raise NotImplementedError

    def visits(self, start: Array) -> Array:
        """Expected discounted visits to each real pair, from a mass on the states."""
        raise NotImplementedError

    def flows(self, start: Array) -> Iterator[Array]:
        """`visits`, split by decision where the policy depends on it."""
        yield self.visits(start)

    def outlook(self, states: Array, shares: Array, remaining: Array) -> tuple[float, Array]:
        """The value and the visits of episodes that start in `states`, each with so many decisions `remaining`."""
        start = np.bincount(states, shares, self.dynamics.states)
        return float(self.values[states] @ shares), self.visits(start)

    def follow(self, policy: Array) -> None:
        """Take a given policy over the real pairs in place of a planned one."""
        raise NotImplementedError

    def enter(self, remaining: int) -> None:
        """Make `policy` and `weights` those that hold with `remaining` decisions to go."""

    def sample(self, states: Array, lengths: Array, rng: np.random.Generator, remaining: Array | None = None) -> Array:
        """Rows of (episode, step, pair, next state), until a terminal state or an episode's length."""
        dynamics, steps = self.dynamics, [np.empty((4, 0), np.int64)]
        remaining = lengths if remaining is None else remaining
        states, left = states.astype(np.int64), remaining.max()
        going = np.flatnonzero(~dynamics.terminal[states] & (lengths > 0))
        while len(going):
            self.enter(left)
            chances = self.weights if self.rule == "optimistic" else dynamics.chances
            now = going[remaining[going] >= left]
            pairs, after = bellman.advance(dynamics.rows, chances, self.policy, states[now], rng.random((2, len(now))))
            if (pooled := np.flatnonzero(after >= dynamics.states)).size:
                draws = rng.random((2, len(pooled)))
                after[pooled] = bellman.advance(dynamics.rows, chances, self.policy, after[pooled], draws)[1]
            steps.append(np.stack([now, remaining[now] - left, pairs, after]))
            states[now], left = after, left - 1
            going = going[~dynamics.terminal[states[going]] & (remaining[going] - left < lengths[going])]
        table = np.concatenate(steps, axis=1)
        return table[:, np.argsort(table[0], kind="stable")]


class Stationary(Planner):
    """Newton's method on the Bellman equation, which is policy iteration. It starts from `values`."""

    def __init__(self, dynamics: Dynamics, discount: float, rule: Rule) -> None:
        super().__init__(dynamics, discount, rule)
        self.solver = dynamics.solver()
        self.values, self.backed, self._mass = np.zeros((3, dynamics.size))
        self._warm, self._loaded = discount < 1, False
        self.goal = 1e-13 if dynamics.size < 500 else 1e-10
        self._visits_goal = self.goal / 10
        self._start: Array | None = None

    def solve(self, reward: Array, rough: float = 0.0) -> bool:
        """With `rough` and a discount, which proves the values finite, take one Newton step to that tolerance."""
        self.load_reward(reward)
        runs = self.dynamics.settling_runs
        if runs is not None:
            self._sweep_in_place(runs)
            self.backed[:] = self.values
            return bool(np.isfinite(self.values).all())
        self._warm &= self.rule != "hard" or self.discount < 1  # Greed for old values may never end.
        self._warm = self._warm and self._iterate(rough if self.discount < 1 else 0.0)
        if not self._warm:
            self._warm = self._restart() and self._iterate(0.0)
        return self._warm

    def restore(self, reward: Array, values: Array) -> None:
        """Go back to values that `solve` found for this reward."""
        self.load_reward(reward)
        self.values[:] = values
        self._sweep()
        self._warm = True

    def aim_at(self, start: Array, tolerance: float) -> None:
        """Plan only for the visits from `start`, to a relative `tolerance`, and begin on those early.

        A policy's loss is second order in the error of the values that chose it, so in a large world,
        where no one state matters much, they need only be right to a few digits.
        """
        if self.dynamics.size > 3000 and self.discount < 1:
            self._start, self.goal = self.dynamics.padded(start), float(np.clip(tolerance**0.5 / 10, 1e-4, 1e-2))
            self._visits_goal = float(np.clip(tolerance / 100, 1e-7, 1e-4))

    def load(self) -> bool:
        """Bring the solver up to date with the policy."""
        self._loaded = self._loaded or self.dynamics.follow(self.solver, self.weights, self.policy)
        return self._loaded

    def follow(self, policy: Array) -> None:
        self.policy[: len(policy)], self.policy[len(policy) :], self._loaded = policy, 1.0, False

    def traps(self) -> sp.csr_array:
        """After a failed hard plan: the long-run share of each pair, in each cycle that the policy never leaves."""
        from scipy.sparse.csgraph import connected_components
        from scipy.sparse.linalg import spsolve

        dynamics, pairs = self.dynamics, np.flatnonzero(self.policy)
        choice = sp.csr_array(
            (np.ones(len(pairs)), (dynamics.state_of[pairs], pairs)), (dynamics.size, len(self.policy))
        )
        chain = (choice @ dynamics.matrix).tocoo()
        count, part = connected_components(chain, connection="strong")
        closed = np.ones(count, bool)
        closed[part[chain.row][part[chain.row] != part[chain.col]]] = closed[part[dynamics.terminal]] = False
        inside = np.flatnonzero(closed[part])
        _, anchors, trap = np.unique(part[inside], return_index=True, return_inverse=True)
        # Count the visits between two returns to one state of each trap.
        returning = np.isin(np.arange(len(inside)), anchors)
        onward = chain.tocsr()[inside][:, inside] @ sp.diags_array(1.0 * ~returning)
        shares = (
            np.atleast_1d(spsolve((sp.eye_array(len(inside)) - onward.T).tocsc(), 1.0 * returning))
            if count
            else returning
        )
        shares = sp.csr_array((shares / np.bincount(trap, shares)[trap], (trap, inside)), (len(anchors), dynamics.size))
        return (shares @ choice)[:, : dynamics.pairs]

    def _restart(self) -> bool:
        """Without a discount, only the values of a policy that ends are a safe start."""
        self.values[:] = 0
        if self.discount < 1:
            return True
        self.weights[:] = self.dynamics.chances
        self.follow(self.dynamics.ending_policy)
        bellman.average(self.dynamics.first, self.policy, self.reward, self.backed)
        return self.load() and self.solver.solve(self.backed, self.values, 1e-12)

    def _sweep(self) -> None:
        in_parallel(lambda span: self.backup(self.values, self.backed, span), self.dynamics.parts)
        if self.dynamics.pools:
            self.backup(self.values, self.backed, self.pools)
        self._loaded = False

    def _sweep_in_place(self, runs: Array) -> None:
        rule = (self.rule == "optimistic", self.rule == "hard", self.dynamics.chances, self.weights)
        sweeps.back_up(self.dynamics.rows, *rule, self.reward, runs, self.values, self.q, self.policy, self.slack)
        self._loaded = False

    def _iterate(self, rough: float) -> bool:
        """False only if the values grow without bound. Exact steps raise them every time, so they must settle."""
        unit = max(self.reward.max(), -self.reward.min(), 1e-300 if self.rule == "hard" else 1.0)
        ceiling = unit * (1e10 if self.discount == 1 else max(1e10, 1e3 / (1 - self.discount)))
        previous, moved = np.inf, 0.0
        for step in range(1000 + 10 * self.dynamics.size):
            size = np.abs(self.values).max()
            if not size < ceiling:
                return False
            self.slack = 1e-13 * (unit + size) if self.discount < 1 else 1e-7 * unit
            self._sweep()
            residual = self.backed - self.values
            error = np.abs(residual).max()
            goal = self.goal * unit + 4e-15 * size
            # Close to rounding, stop as soon as a step no longer helps.
            rounding = min(100 * goal, 1e-8 * unit + goal) if step < _PATIENCE else 100 * goal + 2 * self.slack
            if error <= goal or previous / 2 < error <= rounding:
                # On a cycle that just breaks even the residual fades too, while soft values still rise by whole steps.
                return self.discount < 1 or self.rule == "hard" or moved < 0.5 or error < 1e-3 * previous
            if rough and step:
                return True
            tolerance = rough or min(0.1, max(error / unit, 0.1 * goal / error))
            if self.discount == 1:  # A loose solve could leave values whose policy never ends.
                tolerance = min(tolerance, 1e-12 if self.rule == "hard" else 1e-6)
            if step >= _PATIENCE:
                tolerance = min(tolerance, 1e-10)
            change = self._newton_step(residual, tolerance, error / unit)
            if change is None:
                return False
            self.values += change
            previous, moved = error, np.abs(change).max()
            if self.discount < 1:
                self._spread_news(step, error / unit)
        raise FitError(f"The values did not settle: the Bellman equation is still off by {error:.3g}.")

    def _newton_step(self, residual: Array, tolerance: float, error: float) -> Array | None:
        change = np.zeros_like(residual)
        tasks = [partial(self.solver.solve, residual, change, tolerance)]
        if self._start is not None and error < 0.01:
            tasks.append(partial(self.occupancy, self._start, self._mass, max(1e-3 * error, 10 * self._visits_goal)))
        return change if self.load() and in_parallel(lambda task: task(), tasks)[0] else None

    def _spread_news(self, step: int, error: float) -> None:
        """A Newton step carries news of a better policy by one state. Backups carry it more cheaply."""
        if step >= _PATIENCE:
            forward = np.arange(self.dynamics.size)[:, None] + np.arange(2)
            for runs in [forward, forward[::-1].copy()] * 2:
                self._sweep_in_place(runs)
        elif self.dynamics.size > 3000 and error > 0.01:
            for _ in range(4):
                self._sweep()
                self.values[:] = self.backed

    def occupancy(self, start: Array, guess: Array, tolerance: float) -> bool:
        """Improve `guess` of the discounted visits to each state from a mass, which may be signed."""
        return self.load() and self.solver.solve(start, guess, tolerance, transposed=True)

    def visits(self, start: Array) -> Array:
        if not self.occupancy(self.dynamics.padded(start), mass := self._mass, self._visits_goal):
            raise FitError("The policy never ends, so its visits are infinite. Give a discount or a horizon.")
        return (self.policy * np.maximum(mass, 0)[self.dynamics.state_of])[: self.dynamics.pairs]


class Layered(Planner):
    """Backward induction. values[h] holds with h decisions to go; many policies are recomputed from it."""

    horizon: int

    def __init__(self, dynamics: Dynamics, discount: float, rule: Rule, horizon: int) -> None:
        super().__init__(dynamics, discount, rule)
        job = f"A horizon of {horizon:,} over {dynamics.states:,} states"
        require_memory((horizon + 1) * (16.0 * dynamics.size + 2000), job, "Use a discount instead.")
        self.horizon = horizon
        self.values = np.zeros((horizon + 1, dynamics.size))
        self._table = np.empty((0, 0))
        kept = rule in ("soft", "hard") and horizon * len(self.q) <= 2**24
        self._policies = np.zeros((horizon + 1, len(self.q))) if kept else None

    def follow(self, policy: Array) -> None:
        """Take a given policy, or one for each decision in turn, in place of a planned one."""
        self._table = np.broadcast_to(policy, (self.horizon, self.dynamics.pairs))
        self.policy[self.dynamics.pairs :] = 1.0

    def enter(self, remaining: int) -> None:
        if self.rule == "fixed":
            self.policy[: self.dynamics.pairs] = self._table[self.horizon - remaining]
            return
        self.policy = self.policy if self._policies is None else self._policies[remaining]
        after, now = self.values[remaining - 1], self.values[remaining]
        if self.dynamics.pools:
            self.backup(after, after, self.pools)
        in_parallel(lambda span: self.backup(after, now, span), self.dynamics.parts)

    def recall(self, remaining: int) -> None:
        """As `enter`, for a layer that has been solved, but it may leave `q` out of date."""
        if self._policies is None:
            self.enter(remaining)
        else:
            self.policy = self._policies[remaining]

    def layers(self) -> Iterator[int]:
        """Enter each layer in turn, from the last decision back to the first."""
        for remaining in range(1, self.horizon + 1):
            self.enter(remaining)
            yield remaining

    def solve(self, reward: Array, rough: float = 0.0) -> bool:
        self.load_reward(reward)
        for _ in self.layers():
            pass
        return bool(np.isfinite(self.values[-1]).all())

    def forward(self, remaining: int, mass: Array, flow: Array, after: Array) -> None:
        """Enter a layer, add π · mass to `flow`, and add that flow's outcomes to `after`."""
        self.recall(remaining)
        self.push(mass, flow, after, (0, self.dynamics.states))
        if self.dynamics.pools:
            self.push(after, flow, after, self.pools)

    def flows(self, start: Array) -> Iterator[Array]:
        mass = self.dynamics.padded(start)
        for remaining in range(self.horizon, 0, -1):
            flow, after = np.zeros_like(self.q), np.zeros_like(mass)
            self.forward(remaining, mass, flow, after)
            yield flow[: self.dynamics.pairs]
            mass = after

    def outlook(self, states: Array, shares: Array, remaining: Array) -> tuple[float, Array]:
        remaining = np.minimum(remaining, self.horizon)
        order = np.argsort(remaining)
        bounds = np.searchsorted(remaining[order], np.arange(self.horizon + 2))
        visits = np.zeros_like(self.q)
        mass = np.zeros(self.dynamics.size)
        for layer in range(self.horizon, 0, -1):
            entering = order[bounds[layer] : bounds[layer + 1]]
            np.add.at(mass, states[entering], shares[entering])
            flow, after = np.zeros_like(visits), np.zeros_like(mass)
            self.forward(layer, mass, flow, after)
            visits += flow
            mass = after
        return float(self.values[remaining, states] @ shares), visits[: self.dynamics.pairs]

    def visits(self, start: Array) -> Array:
        return sum(self.flows(start), np.zeros(self.dynamics.pairs))


class Setup(NamedTuple):
    """What a planner is made from. Unlike a planner, it can be shared and copied."""

    dynamics: Dynamics
    discount: float
    rule: Rule
    horizon: int | None

    def planner(self) -> Stationary | Layered:
        if self.horizon is None:
            return Stationary(self.dynamics, self.discount, self.rule)
        return Layered(self.dynamics, self.discount, self.rule, self.horizon)
