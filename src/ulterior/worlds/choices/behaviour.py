"""What is chosen from each choice set, under a fitted reward."""

import numpy as np
import polars as pl

from ...data.reader import Reader
from ...data.sources import Source
from ...errors import InputError
from ...kernels import logit
from ...kernels.jit import Array, ranges
from ...machine import require_memory
from ...options import Options
from ..base import Behaviour, Parameters
from ..forecasts import Forecaster, Outlook, course_keys
from ..measures import Cells
from .sets import ChoiceSets


class ChoiceBehaviour(Behaviour):
    world: ChoiceSets

    def _solve(self, reward: Array) -> tuple[Array, Array]:
        """Each move's probability, and each decision's logsum."""
        first = self.world.first
        chances, terms = np.empty(first[-1]), np.empty(len(first) - 1)
        logit.choose(first, first[:-1], np.array(reward), (0, len(terms)), chances, terms)
        return chances, reward[first[:-1]] - terms

    @property
    def _shares(self) -> Array:
        """By decision: its episode's share of them all."""
        weights = self.learned.starts.weights
        return weights[self.world.episode] / weights.sum()

    def policy(self) -> pl.DataFrame:
        return self.world.pairs.with_columns(probability=self._solve(self.learned.reward)[0])

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        """In long format. Each episode faces the choice sets of a fitted one."""
        world, starts, rng = self.world, self.learned.starts, np.random.default_rng(seed)
        if steps is not None:
            raise InputError("`steps` has no effect here: each episode faces the choices that a fitted one did.")
        require_memory(200.0 * episodes * world.moves / len(starts.last), f"{episodes:,} episodes", "Ask for fewer.")
        drawn = rng.choice(len(starts.last), episodes, p=starts.weights / starts.weights.sum())
        decisions = ranges(np.searchsorted(world.episode, drawn), starts.last[drawn])
        sizes = np.diff(world.first)[decisions]
        moves = ranges(world.first[decisions], sizes)
        utility = self.learned.reward[moves] + rng.gumbel(size=len(moves))
        best = np.maximum.reduceat(utility, np.cumsum(sizes) - sizes)
        table = world.pairs[moves].with_columns(
            episode=np.repeat(np.repeat(np.arange(episodes), starts.last[drawn]), sizes),
            chosen=(utility == np.repeat(best, sizes)).astype(np.int8),
        )
        selection = self.learned.features.selection
        columns = Source(world.table).in_use(world.mentions(selection), selection.text_columns)
        return table.hstack(columns[moves if world.rows is None else world.rows[moves]]) if columns.width else table

    def cells(self) -> Cells:
        world, tally = self.world, self.learned.tally
        assert tally is not None
        chances, _ = self._solve(self.learned.reward)
        offered = self.learned.starts.weights[world.episode][world.decision_of]
        return Cells.by_chance(world.action_of, chances, offered, tally.by_move(world.moves))

    def _counting(self, keys: pl.DataFrame, key_of: Array) -> Forecaster:
        shares = self._shares

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            chances, logsums = self._solve(reward)
            return Outlook(
                float(shares @ logsums), np.bincount(key_of, shares[self.world.decision_of] * chances, len(keys))
            )

        return Forecaster(keys, predict)

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        """Choices of each action, for one episode on average."""
        return self._counting(self.world.action.labels.to_frame("action"), self.world.action_of)

    def course(self, options: Options, reader: Reader, steps: int) -> Forecaster:
        world = self.world
        step = np.minimum(world.step, steps)[world.decision_of]
        keys = course_keys(steps + 1, world.action.labels, [])
        whole = self._counting(keys, step * len(world.action.labels) + world.action_of)
        wanted = steps * len(world.action.labels)

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            value, amounts, _ = whole.predict(reward, parameters)
            return Outlook(value, amounts[:wanted])

        return Forecaster(keys[:wanted], predict)
