"""Planning for a given reward: hard or soft optimal control."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ..data.features import reward_vector
from ..data.labels import locate
from ..errors import FitError, InputError, require_memory
from ..interfaces import Starts
from ..kernels.jit import Array
from ..kernels.planners import Layered, Planner, planner
from .world import World

MOST_STEPS = 10**6  # of a simulated episode that has no other limit


def as_reward(world: World, reward: Any) -> Array:
    """One reward a pair, from weights by name or an array by pair, by state, or states × actions."""
    if isinstance(reward, Mapping):
        return reward_vector(world, reward)
    values, size = np.asarray(reward, float), len(world.states)
    if values.shape in ((size,), (size - (world.end >= 0),)) and len(values) != world.moves:
        values = values[world.state_of]
    elif values.ndim == 2 and size - 1 <= len(values) <= size and values.shape[1] == len(world.actions):
        values = values[world.state_of, world.action_of]
    if values.shape != (world.moves,):
        raise InputError(
            f"The reward has shape {values.shape}. Give weights by name, or an array of {world.moves} "
            f"pairs, {size} states, or {size} × {len(world.actions)}."
        )
    if not np.isfinite(values).all():
        raise InputError(f"The reward for {world.describe(int(np.isfinite(values).argmin()))} is not finite.")
    return np.array(values)


def as_start(world: World, start: Any) -> Array:
    """A distribution over states, from one label or {label: probability}; by default all that are not terminal."""
    if start is None:
        mass: Array = 1.0 * ~world.dynamics.terminal[: len(world.states)]
        mass[len(world.base.states) :] = 0  # An episode starts with no history.
    else:
        shares = start if isinstance(start, Mapping) else {start: 1.0}
        mass = np.bincount(locate(shares, world.states, "state"), list(shares.values()), len(world.states))
    if not (mass >= 0).all() or not 0 < mass.sum() < np.inf:
        raise InputError("The start must give states probabilities that are not negative and not all 0.")
    return mass / mass.sum()


def solved(plan: Planner, reward: Array) -> Planner:
    if not plan.solve(reward):
        raise FitError("The values are infinite for this reward: never ending pays best. Lower it, or give a discount.")
    return plan


def following(world: World, policy: Array) -> Planner:
    """A planner that follows a given policy by pair."""
    plan = planner(world.dynamics, world.gamma, "fixed", world.horizon)
    plan.follow(policy)
    return plan


def simulate(world: World, plan: Planner, starts: Starts, episodes: int, seed: int | None) -> pl.DataFrame:
    """A demos table drawn from a solved planner, each episode from a start drawn by its weight."""
    rng, starts = np.random.default_rng(seed), starts.checked()
    usable = starts.weights * (starts.last > 0) * ~world.dynamics.terminal[starts.first]
    if episodes < 1 or not usable.any():
        raise InputError("Simulate at least one episode, of at least one step, from a state that is not terminal.")
    length = 1 if world.dynamics.terminal.any() and world.gamma == 1 else np.average(starts.last, weights=usable)
    require_memory(200.0 * episodes * min(length, 10_000), f"{episodes:,} episodes", "Ask for fewer.")
    drawn = rng.choice(len(usable), episodes, p=usable / usable.sum())
    lengths = np.minimum(starts.last[drawn], world.horizon or MOST_STEPS)
    remaining = np.full(episodes, world.horizon) if world.horizon else lengths
    episode, step, pair, after = plan.sample(starts.first[drawn], lengths, rng, remaining)
    if (past := world.past) is not None:
        world, pair, after = past.base, past.pair[pair], past.state[after]
    names = world.states.clone().scatter(world.end, None) if world.end >= 0 else world.states
    return pl.DataFrame(
        [
            pl.Series("episode", episode),
            pl.Series("step", step),
            *world.coding.split(world.states)[world.state_of[pair]],
            world.actions.gather(world.action_of[pair]),
            *world.coding.split(names, "next_")[after],
            pl.Series("terminated", world.dynamics.terminal[after]),
        ]
    )


class Plan:
    """Values and a policy for one reward. With a horizon, arrays have a first axis for the step."""

    def __init__(self, world: World, solution: Planner) -> None:
        self.world, self.planner = world, solution

    def _by_step(self, name: str) -> Array:
        plan = self.planner
        if not isinstance(plan, Layered):
            return getattr(plan, name)[: self.world.moves].copy()
        require_memory(8.0 * plan.horizon * self.world.moves, "A policy for every step", "Use a discount instead.")
        return np.array([getattr(plan, name)[: self.world.moves].copy() for _ in plan.layers()][::-1])

    @property
    def values(self) -> Array:
        """V by state; with a horizon H, (H + 1) × states, and 0 at step H."""
        values = self.planner.values[..., : len(self.world.states)]
        return np.array(values[::-1] if values.ndim == 2 else values)

    @property
    def action_values(self) -> Array:
        """Q by pair."""
        return self._by_step("q")

    @property
    def policy(self) -> Array:
        """π(a | s) by pair."""
        return self._by_step("policy")

    def table(self) -> pl.DataFrame:
        """State, action and probability, and the step if there is a horizon."""
        policy, pairs = self.policy, self.world.pairs
        if policy.ndim == 1:
            return pairs.with_columns(probability=policy)
        step, pair = np.divmod(np.arange(policy.size), len(pairs))
        return pl.DataFrame([pl.Series("step", step), *pairs[pair], pl.Series("probability", policy.ravel())])

    def visits(self, start: Any = None) -> Array:
        """Expected visits to each pair, Σ γᵗ p(s_t, a_t), from a start state or {state: probability}."""
        return self.planner.visits(as_start(self.world, start))

    def simulate(
        self, episodes: int, *, steps: int | None = None, start: Any = None, seed: int | None = None
    ) -> pl.DataFrame:
        """A demos table. Episodes stop at a terminal state, the horizon, or after `steps` decisions."""
        world, mass, horizon = self.world, as_start(self.world, start), getattr(self.planner, "horizon", None)
        if steps is None and horizon is None and world.gamma < 1:
            raise InputError("With a discount, episodes need not end by themselves. Say how many `steps` to take.")
        length = min(limit for limit in (steps, horizon, MOST_STEPS) if limit is not None)
        return simulate(
            world, self.planner, Starts(np.arange(len(mass)), np.full(len(mass), length), mass), episodes, seed
        )

    def agreement(self, steps: Array, pairs: Array) -> Array:
        """For each decision, whether it took a best action. Where all are equally good, that is left to chance."""
        q, owner = np.atleast_2d(self.action_values), self.world.state_of
        values = np.atleast_2d(self.values)[: len(q), owner]
        best = q >= values - 1e-7 * np.abs(q).max()
        choices = self.world.dynamics.choices[owner]
        shares = np.array([layer / np.where(np.bincount(owner, layer)[owner] == choices, choices, 1) for layer in best])
        return shares[np.minimum(steps, len(q) - 1), pairs]


def plan(world: World, reward: Any, *, soft: bool = True) -> Plan:
    """Plan for a reward, paid when the action is taken; a terminal state is worth 0.

    Soft control has Q = r + γ E[V′], V = logsumexp Q and π = exp(Q − V). Hard control has V = max Q,
    and of equally good actions takes one. `reward` is weights by feature name, or an array by pair,
    by state, or states × actions.
    """
    world.require_ending()
    solution = planner(world.dynamics, world.gamma, "soft" if soft else "hard", world.horizon)
    return Plan(world, solved(solution, as_reward(world, reward)))
