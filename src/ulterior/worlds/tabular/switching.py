"""What an agent does whose intention switches. It follows the policy of the one that it has, and foresees no switch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse.linalg import LinearOperator, gmres

from ...data.reader import Reader
from ...errors import FitError, InputError
from ...kernels.jit import Array
from ...kernels.planners import Planner
from ...options import Options
from ..base import Parameters
from ..forecasts import Forecaster, Outlook
from ..starts import Starts
from . import planning
from .behaviour import TabularBehaviour
from .course import Course, onward
from .history import base_states
from .process import Process


class Chain(NamedTuple):
    first: Array
    rates: Array  # places × from × to, on arriving there; one place stands for all


def place_of(world: Process, places: int) -> Array:
    """By state: its place among so many, which are the states with no history."""
    if not places:
        return np.zeros(len(world.states), np.int32)
    if places != len(world.base.states):
        raise InputError("The rates of switching belong to the fitted states, and this world has others.")
    return base_states(world).astype(np.int32)


class _Switcher:
    """It samples as a planner does. Masses are intentions × states."""

    def __init__(self, world: Process, planners: Sequence[Planner], chain: Chain) -> None:
        self.world = world
        self.planners = planners
        self.first = chain.first
        places = len(chain.rates) if len(chain.rates) > 1 else 0
        self.rates = chain.rates[place_of(world, places)]
        self.policies = np.array([planner.policy[: world.moves] for planner in planners])

    def step(self, masses: Array) -> Array:
        after = [onward(self.world, planner, mass) for planner, mass in zip(self.planners, masses, strict=True)]
        return np.einsum("js,sjk->ks", after, self.rates)

    def visits(self, start: Array) -> Array:
        """Intentions × pairs, discounted."""
        begun = np.outer(self.first, start)

        def less_onward(masses: Array) -> Array:
            return masses - self.world.gamma * self.step(masses.reshape(begun.shape)).ravel()

        masses, unsolved = gmres(LinearOperator((begun.size,) * 2, less_onward), begun.ravel(), rtol=1e-11, restart=100)
        if unsolved:
            raise FitError("The switching agent's visits could not be found. Lower the discount.")
        return masses.reshape(begun.shape)[:, self.world.state_of] * self.policies

    def sample(self, states: Array, lengths: Array, rng: np.random.Generator, remaining: Array) -> Array:
        states, going = states.astype(np.int64), np.arange(len(states))
        steps: list[Array] = []
        chances = np.tile(self.first, (len(states), 1))
        while len(going):
            intentions = (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(going), 1))).sum(axis=1)
            pairs, after = np.empty((2, len(going)), np.int64)
            for intention, planner in enumerate(self.planners):
                if (held := intentions == intention).any():
                    pairs[held], after[held] = planner.sample(states[going[held]], np.ones(held.sum(), int), rng)[2:]
            steps.append(np.stack([going, np.full(len(going), len(steps)), pairs, after]))
            states[going] = after
            goes_on = ~self.world.terminal[after] & (lengths[going] > len(steps))
            going, chances = going[goes_on], self.rates[after[goes_on], intentions[goes_on]]
        table = np.concatenate(steps, axis=1)
        return table[:, np.argsort(table[0], kind="stable")]


class SwitchingBehaviour(TabularBehaviour):
    """Its reward is intentions × pairs, and its `Chain` stands among the rule's parameters."""

    def _switcher(self, rewards: Array, parameters: Parameters) -> _Switcher:
        chain = parameters["chain"]
        assert isinstance(chain, Chain)
        return _Switcher(self.world, [planning.solved(self._setup, np.array(reward)) for reward in rewards], chain)

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        switcher = self._switcher(self.learned.reward, self.learned.parameters)
        return planning.simulate(self.world, switcher, self._lasting(steps), episodes, seed)

    def _start(self, starts: Starts) -> Array:
        if starts.visited is not None:
            raise InputError("At discount 0 a what-if takes the logged states as given, and so has no switches.")
        return (
            np.bincount(starts.first, starts.weights / starts.weights.sum(), len(self.world.states))
            * ~self.world.terminal
        )

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        """The value is that of what each decision earns under its own intention, with its entropy."""
        start = self._start(self._starts(options.take("start")))

        def predict(rewards: Array, parameters: Parameters) -> Outlook:
            switcher = self._switcher(rewards, parameters)
            visits = switcher.visits(start)
            value = np.vdot(visits, rewards - np.log(np.maximum(switcher.policies, 1e-300)))
            return Outlook(float(value), visits.sum(axis=0))

        return Forecaster(self.world.pairs, predict)

    def course(self, options: Options, reader: Reader, steps: int) -> Forecaster:
        starts = self._starts(options.take("start"))
        course, start = Course(self.world, starts, steps), self._start(starts)

        def predict(rewards: Array, parameters: Parameters) -> Outlook:
            switcher, totals = self._switcher(rewards, parameters), []
            masses = np.outer(switcher.first, start)
            for _ in range(steps):
                totals.append(np.sum(list(map(course.quantities, masses, switcher.policies)), axis=0))
                masses = switcher.step(masses)
            return Outlook(0.0, np.ravel(totals))

        return Forecaster(course.keys, predict)
