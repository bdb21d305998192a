"""Planning for a given reward: hard or soft optimal control."""

from collections.abc import Mapping
from functools import partial
from numbers import Integral
from typing import Protocol, TypeAlias

import numpy as np
import polars as pl

from ...choice.base import BEST
from ...data.labels import Label
from ...errors import FitError, InputError
from ...forks import require_unforked
from ...kernels.jit import Array, PerThread
from ...kernels.planners import Layered, Planner, Setup
from ...machine import require_memory
from ..base import RewardLike
from ..starts import Starts, start_shares
from .process import Process

MOST_STEPS = 10**6  # of a simulated episode that has no other limit
LONG_RUN = 1 - 1e-4  # the discount under which visits stand for shares of the time
StartLike: TypeAlias = Label | Mapping[Label, float] | None


def as_start(world: Process, start: StartLike) -> Array:
    """A distribution over states, from one label or {label: probability}; by default all that are not terminal."""
    if start is not None:
        return start_shares(start, world.states, "state")
    mass: Array = 1.0 * ~world.terminal
    mass[len(world.base.states) :] = 0  # An episode starts with no history.
    return mass / mass.sum()


def require_tabular(world: object, function: str) -> None:
    if not isinstance(world, Process):
        raise InputError(f"`{function}` needs a World. For a fit with attributes, use `fit.given(…).plan()`.")


def solved(setup: Setup, reward: Array) -> Planner:
    planner = setup.planner()
    if planner.solve(reward):
        return planner
    if setup.discount < 1 or setup.horizon is not None:
        raise FitError("The reward is so large that its values overflow. Scale it down.")
    raise FitError("The values are infinite for this reward: never ending pays best. Lower it, or give a discount.")


def following(world: Process, policy: Array) -> Planner:
    """A planner that follows a given policy by pair."""
    planner = Setup(world.dynamics, world.gamma, "fixed", world.horizon).planner()
    planner.follow(policy)
    return planner


def decisions_left(world: Process, starts: Starts) -> Array:
    """By episode: how far ahead it plans when it begins. Without a horizon, that is its length."""
    if world.horizon is None:
        return starts.last
    return world.horizon - (np.zeros_like(starts.last) if starts.entry is None else starts.entry)


class Sampler(Protocol):
    def sample(self, states: Array, lengths: Array, rng: np.random.Generator, remaining: Array) -> Array: ...


def simulate(world: Process, planner: Sampler, starts: Starts, episodes: int, seed: int | None) -> pl.DataFrame:
    """A demos table drawn from a solved planner, each episode from a start drawn by its weight."""
    rng, starts = np.random.default_rng(seed), starts.checked()
    remaining = np.minimum(decisions_left(world, starts), MOST_STEPS if world.horizon is None else world.horizon)
    lengths = np.minimum(starts.last, remaining)
    usable = starts.weights * (lengths > 0) * ~world.terminal[starts.first]
    if not isinstance(episodes, Integral) or episodes < 1 or not usable.any():
        raise InputError("Simulate at least one episode, of at least one step, from a state that is not terminal.")
    typical = 1 if not world.endless and world.gamma == 1 else np.average(lengths, weights=usable)
    require_memory(200.0 * episodes * min(typical, 10_000), f"{episodes:,} episodes", "Ask for fewer.")
    drawn = rng.choice(len(usable), episodes, p=usable / usable.sum())
    episode, step, pair, after = planner.sample(starts.first[drawn], lengths[drawn], rng, remaining[drawn])
    if world.clock == "shared":
        step = step + world.first_step + (0 if starts.entry is None else starts.entry[drawn][episode])
    if world.past is not None:
        world, pair, after = world.base, world.past.pair[pair], world.past.state[after]
    columns = world.state_columns
    arrivals = pl.Series(after).replace(world.end, None)
    return pl.DataFrame(
        [
            pl.Series("episode", episode),
            pl.Series("step", step),
            *columns[world.state_of[pair]],
            *([] if world.ground else [world.actions.gather(world.action_of[pair])]),
            *(column.gather(arrivals).alias(f"next_{column.name}") for column in columns),
            pl.Series("terminated", world.terminal[after]),
        ]
    )


class Plan:
    """Values and a policy for one reward. With a horizon, arrays have a first axis for the step."""

    def __init__(self, world: Process, setup: Setup, reward: RewardLike) -> None:
        self.world = world
        self._planners = PerThread(partial(solved, setup, world.as_reward(reward)))
        self._planners.get()

    @property
    def planner(self) -> Planner:
        require_unforked()
        return self._planners.get()

    def _by_step(self, name: str) -> Array:
        planner, moves = self.planner, self.world.moves
        if not isinstance(planner, Layered):
            return getattr(planner, name)[:moves].copy()
        require_memory(8.0 * planner.horizon * moves, "A policy for every step", "Use a discount instead.")
        return np.array([getattr(planner, name)[:moves].copy() for _ in planner.layers()][::-1])

    @property
    def values(self) -> Array:
        """V by state; with a horizon H, (H + 1) × states, and 0 at step H.

        Examples:
            >>> ulterior.plan(world, truth).values.shape
            (36,)
        """
        values = self.planner.values[..., : len(self.world.states)]
        return np.array(values[::-1] if values.ndim == 2 else values)

    @property
    def action_values(self) -> Array:
        """Q by pair.

        Examples:
            >>> ulterior.plan(world, truth).action_values.shape
            (144,)
        """
        return self._by_step("q")

    @property
    def policy(self) -> Array:
        """π(a | s) by pair.

        Examples:
            >>> ulterior.plan(world, {"f0": 0}).policy[:4].round(2).tolist()
            [0.25, 0.25, 0.25, 0.25]
        """
        return self._by_step("policy")

    def table(self) -> pl.DataFrame:
        """The policy as a table.

        Returns:
            State, action and probability, and the step if there is a horizon.

        Examples:
            >>> ulterior.plan(world, truth).table().columns
            ['state', 'action', 'probability']
        """
        policy, pairs = self.policy, self.world.pairs
        if policy.ndim == 1:
            return pairs.with_columns(probability=policy)
        step, pair = np.divmod(np.arange(policy.size), len(pairs))
        return pl.DataFrame([pl.Series("step", step), *pairs[pair], pl.Series("probability", policy.ravel())])

    def _start(self, start: StartLike) -> Array:
        return as_start(self.world, start)

    def visits(self, start: StartLike = None) -> Array:
        """Expected visits to each pair, Σ γᵗ p(s_t, a_t).

        Args:
            start: A state, or {state: probability}. By default every state that is not terminal, alike.

        Returns:
            An array by pair.

        Examples:
            >>> print(ulterior.plan(world, truth).visits(start=0).sum().round(6))
            10.0
        """
        return self.planner.visits(self._start(start))

    def simulate(
        self, episodes: int, *, steps: int | None = None, start: StartLike = None, seed: int | None = None
    ) -> pl.DataFrame:
        """Draw episodes, which stop at a terminal state, at the horizon, or after `steps` decisions.

        Args:
            episodes: How many.
            steps: The most decisions in each. With a discount and no horizon it must be given.
            start: As for `visits`.
            seed: Makes the draws repeatable.

        Returns:
            A demos table.

        Examples:
            >>> ulterior.plan(world, truth).simulate(3, steps=5, seed=0).shape
            (15, 6)
        """
        mass, horizon = self._start(start), self.planner.horizon
        if steps is None and horizon is None and self.world.gamma < 1:
            raise InputError("With a discount, episodes need not end by themselves. Say how many steps to take.")
        length = min(limit for limit in (steps, horizon, MOST_STEPS) if limit is not None)
        starts = Starts(np.arange(len(mass)), np.full(len(mass), length), mass)
        return simulate(self.world, self.planner, starts, episodes, seed)

    def agreement(self, steps: Array, pairs: Array) -> Array:
        """For each decision, whether it took a best action. Where all are equally good, that is left to chance."""
        q, state_of = np.atleast_2d(self.action_values), self.world.state_of
        is_best = q >= np.atleast_2d(self.values)[: len(q), state_of] - 1e-7 * np.abs(q).max()
        choices = self.world.dynamics.choices[state_of]
        all_tie = np.array([np.bincount(state_of, layer)[state_of] == choices for layer in is_best])
        return (is_best / np.where(all_tie, choices, 1))[np.minimum(steps, len(q) - 1), pairs]


def plan(world: Process, reward: RewardLike, *, soft: bool = True) -> Plan:
    """Plan for a reward, paid when the action is taken; a terminal state is worth 0.

    Args:
        world: A tabular world.
        reward: Weights by feature name, or an array by pair, by state, or states × actions.
        soft: Soft control has Q = r + γ E[V′], V = logsumexp Q and π = exp(Q − V). Hard control has V = max Q,
            and of equally good actions takes one.

    Returns:
        A plan, with its `values`, `action_values`, `policy`, `table()`, `visits()` and `simulate()`.

    Examples:
        >>> print(ulterior.plan(world, {"step_constant": 1}, soft=False).values[0].round(6))
        10.0
    """
    require_tabular(world, "plan")
    return Plan(world, world.setup("causal" if soft else BEST), reward)
