"""A simulator's reward from comparisons between recorded episodes, and then an agent for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...data.episodes import DemosLike
from ...data.features import Features, Selection
from ...data.reader import Reader
from ...data.sources import Source
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from ...models.model import Model
from ...options import Options, Progress
from ...rewards.base import LinearReward
from ...rewards.neural import NeuralReward
from ...rewards.steps import StepReward
from ...worlds.base import BaseWorld, Demonstrations
from ...worlds.preferences import Preferences, choices_count
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.judge import Judge
from ...worlds.simulator.reward import LearnedReward, Network
from ...worlds.simulator.settings import Settings
from ...worlds.simulator.stage import Pilot, Runs
from ..adam import Adam
from ..estimate import Estimate, Estimator
from ..likelihood import MaximumLikelihood
from ..ranking import Ranking
from .outset import Outset
from .recipe import take_preset, take_seed, take_steps, with_function
from .retraining import retrain


@dataclass(frozen=True, eq=False)
class _Recorded(BaseWorld):
    """Each recorded step is a move, with what the reward sees of it as its features. An ending is one more."""

    table: Table

    @property
    def pairs(self) -> pl.DataFrame:
        return self.table.frame

    @property
    def sources(self) -> Sequence[Source]:
        return [Source(self.table)]

    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Demonstrations:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class _Listed(Demonstrations):
    sizes: Array

    @property
    def lengths(self) -> Array:
        return self.sizes

    def totals(self) -> sp.csr_array:
        """A simulator has no discount of its own."""
        moves = self.world.moves
        return sp.csr_array((np.ones(moves), np.arange(moves), np.append(0, np.cumsum(self.sizes))))


@dataclass(frozen=True)
class Ranked(Estimator):
    comparisons: Table
    settings: Settings
    steps: int
    seed: int = 0

    rule = "sampled"

    @classmethod
    def take(cls, options: Options, reader: Reader) -> "Ranked":
        if choices_count(options):
            raise InputError(
                "In a simulator, the episodes' own choices have no likelihood to add to the `preferences`."
            )
        settings = take_preset(options)
        steps = take_steps(options, settings.steps)
        return cls(reader(options.take("preferences"), "preferences"), settings, steps, take_seed(options))

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        reward, rng = model.reward, np.random.default_rng(self.seed)
        assert isinstance(demos, Runs) and isinstance(reward, StepReward)
        world, inputs = demos.world, demos.world.inputs(reward.features.selection.names)
        outset = Outset.of(world.env, self.settings, self.steps, inputs.of_steps, rng, demos.episodes)
        steps = outset.expert
        assert steps is not None
        view = outset.reward_view(inputs.is_raw, linear=not reward.neural)
        # Where episodes differ in length, each step is worth something in itself.
        has_constant = bool(np.ptp(demos.lengths))
        seen = view.in_blocks(steps.inputs).astype(float)
        seen = np.column_stack([seen, np.ones(len(seen))]) if has_constant else seen

        recorded = _Recorded(Table("The steps", pl.DataFrame(seen)))
        features = Features(recorded, Selection(tuple(recorded.table.frame.columns)))
        listed = _Listed(world=recorded, labels=demos.labels, weights=demos.weights, sizes=demos.lengths)
        compared = Preferences.of(listed, self.comparisons)
        family = NeuralReward.new(recorded, features, self.seed) if reward.neural else LinearReward(recorded, features)
        estimator = Adam("causal", seed=self.seed) if reward.neural else Ranking(MaximumLikelihood("causal"))
        found = estimator(Model(family, compared.choice("causal")), compared, progress)
        values = found.values[: len(family.start)]

        (matrix, bias), *rest = family.network(values)
        first = (matrix[:, :-1], bias + matrix[:, -1]) if has_constant else (matrix, bias)
        by_step = family.by_move(values)
        function = LearnedReward(
            Network(view, (first, *rest)), self.settings.discount, 0.0, unit=3 * float(by_step.std())
        )
        trained, weights = with_function(model, function)
        pilot = Pilot(Agent(outset.view, ()), self.settings, Judge(outset.view, int(demos.lengths.max())), None)
        estimate = Estimate("preferences", trained, weights, found.diagnostics, policy=pilot)
        taught = retrain(estimate, world, False, Options(steps=self.steps, seed=self.seed), progress)
        measures = {
            "comparisons": compared.compared,
            "accuracy": compared.accuracy(by_step),
            **taught.diagnostics.measures,
        }
        note = "The verdict is on the reward. Its agent is meant to do better than the episodes, so none can judge it."
        return replace(estimate, policy=taught.policy).diagnosed(measures=measures, determined=None, notes=(note,))
