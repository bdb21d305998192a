"""What is chosen at continuous states, logged or new, under a fitted reward."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from ...choice.projected import Projected, Solution, softmax
from ...data.features import Features
from ...data.reader import Reader
from ...errors import FitError, InputError, listing
from ...kernels.jit import Array
from ...kernels.perceptron import Layers, after_affine, side_by_side
from ...options import Options
from ..base import Behaviour, Parameters
from ..forecasts import Forecaster, Outlook, course_keys
from ..measures import Cells
from .states import States


def _solved(planner: Projected, reward: Array) -> Solution:
    solution = planner.solve(reward)
    if solution is None:
        raise FitError("No values were found for this reward: it leads far from the states that were logged.")
    return solution


def _as_rows(observations: ArrayLike, names: tuple[str, ...]) -> tuple[Array, bool]:
    """Observations × columns, and whether a single one was given."""
    with suppress(ValueError):  # Their lengths differ.
        rows = np.atleast_2d(observations)
        if rows.shape[1:] == (len(names),):
            return rows, np.ndim(observations) == 1
    raise InputError(f"An observation is {listing(names)}, in that order or by name.")


class ContinuousBehaviour(Behaviour):
    world: States
    exports = ("observations", "features")

    @cached_property
    def _solution(self) -> Solution:
        return _solved(self.world.planner(), self.learned.reward)

    @cached_property
    def _ahead(self) -> Array:
        """Actions × basis functions: the discounted value to expect after each action."""
        return self.world.discount * self.world.regression.onward @ self._solution.coefficients

    @cached_property
    def _chances(self) -> Array:
        """By move."""
        return self.world.planner().choose(self.learned.reward, self._solution)[1].T.ravel()

    def at(self, observations: object) -> tuple[States, bool]:
        """The world of some new states, and whether a single one was given."""
        columns = self.world.columns
        if isinstance(observations, Mapping):
            is_single = all(map(np.isscalar, observations.values()))
            observations = {name: np.atleast_1d(values) for name, values in observations.items()}
        elif isinstance(observations, np.ndarray | list | tuple):
            rows, is_single = _as_rows(observations, columns.names)
            observations = dict(zip(columns.names, rows.T, strict=True))
        else:
            is_single = False
        return self.world.only(columns.clean(Reader()(observations, "observations"))), is_single

    def chances_in(self, world: States) -> Array:
        """Actions × the states of a world that `at` made."""
        reward = self.learned.reward_of(Features(world, self.learned.features.selection).values)
        q = reward.reshape(len(world.table), -1).T + self._ahead @ world.values.T
        return softmax(q if world.barred is None else np.where(world.barred, -np.inf, q))[0]

    def act(self, observation: object, rng: np.random.Generator | None, best: bool) -> object:
        world, is_single = self.at(observation)
        chances = self.chances_in(world)
        if best:
            codes = chances.argmax(axis=0)
        else:
            draws = (rng or np.random.default_rng()).random(chances.shape[1])
            codes = (chances.cumsum(axis=0)[:-1] <= draws).sum(axis=0)
        is_binned = world.action_width is not None and world.actions.dtype == pl.String
        actions = world.actions.cast(pl.Float64) if is_binned else world.actions
        return actions[int(codes[0])] if is_single else actions.gather(codes).to_numpy()

    def policy(self) -> pl.DataFrame:
        return self.world.pairs.with_columns(probability=self._chances)

    def policy_at(self, observations: object) -> pl.DataFrame:
        world, _ = self.at(observations)
        return world.pairs.with_columns(probability=self.chances_in(world).T.ravel())

    def network(self, of: str, of_features: Callable[[], Layers]) -> tuple[None, Layers]:
        """Each action's features must be affine in the observation, which is found out at the anchors."""
        if of == "features":
            return None, of_features()
        world = self.world
        inputs = world.table.frame[world.anchors][list(world.columns.continuous)].to_numpy()
        inputs = np.column_stack([inputs, np.ones(len(inputs))])
        features = self.learned.features.values.reshape(-1, len(world.table), len(world.actions))[:, world.anchors]
        networks = []
        for of_action in features.T:
            slopes = np.linalg.lstsq(inputs, of_action)[0]
            if (np.abs(inputs @ slopes - of_action) > 1e-7 * self.learned.features.scale).any():
                raise InputError(
                    "Some features are more than a sum of continuous columns for each action, which plain layers "
                    "cannot work out. Export the reward with `of='features'`, and give it their values."
                )
            networks.append(after_affine(of_features(), slopes[:-1].T, slopes[-1]))
        return None, side_by_side(networks)

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        raise InputError(
            "A fit to continuous logs knows only averages over what follows an action, so it cannot draw episodes. "
            "`what_if` gives their shares step by step, and `act` drives a simulator of your own."
        )

    def cells(self) -> Cells:
        world, tally = self.world, self.learned.tally
        assert tally is not None
        observed = tally.by_move(world.moves)
        offered = np.bincount(world.row_of, observed)[world.row_of]
        return Cells.by_chance(world.action_of, self._chances, offered, observed)

    @property
    def _start(self) -> Array:
        first, _, weights, *_ = self.learned.starts
        return np.bincount(first, weights / weights.sum(), len(self.world.table))

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        """Discounted choices of each action, for one episode on average."""
        planner, start = self.world.planner(), self._start

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            solution = _solved(planner, reward)
            _, chances, values = planner.choose(reward, solution)
            visits = planner.pullback(solution, (chances * start)[:, None])
            return Outlook(float(start @ values), visits.sum(axis=(1, 2)))

        return Forecaster(self.world.actions.to_frame("action"), predict)

    def course(self, options: Options, reader: Reader, steps: int) -> Forecaster:
        world, start = self.world, self._start
        planner, undiscounted = world.planner(), world.planner(discount=1.0)
        measurements = world.table.frame[list(world.columns.continuous)].to_numpy().T

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            _, everywhere, values = planner.choose(reward, solution := _solved(planner, reward))
            totals = [np.append(everywhere @ start, measurements @ start)]
            mass = undiscounted.step(undiscounted.basis, everywhere * start)
            quantities = np.vstack([solution.chances, measurements[:, world.anchors]])
            for _ in range(1, steps):
                totals.append(quantities @ mass)
                mass = undiscounted.step(undiscounted.anchored, solution.chances * mass)
            return Outlook(float(start @ values), np.ravel(totals))

        return Forecaster(course_keys(steps, world.actions, world.columns.continuous), predict)
