"""The simulator, as the layers above see it."""

from dataclasses import replace
from typing import Self

from ...data.features import Selection
from ...data.reader import Reader
from ...errors import InputError
from ...options import Options
from ..base import BaseWorld, Behaviour, Learned
from .behaviour import SimulatorBehaviour
from .stage import Stage

_TRAIN_INSTEAD = "A simulator's model has no what-if. Train a fresh agent in the changed environment instead."


class Simulator(Stage):
    """A world that can only be run."""

    def __repr__(self) -> str:
        return f"Simulator({self.outline})"

    @classmethod
    def for_fit(cls, options: Options) -> Self:
        features = options.take("features")
        if features is not None and not callable(features):
            raise InputError("In a simulator, `features` is a function of the observation, given in Python.")
        with_actions = options.one_of("inputs", ("state", "state-action"), "state") == "state-action"
        world = cls.of(options.take("env"))
        return replace(world, with_actions=with_actions, needs_features=features is not None, feature_function=features)

    def attached(self, options: Options) -> Self:
        features = options.take("features") if self.needs_features else None
        return replace(self, custom=options.take("env"), feature_function=features)

    def behaviour(self, learned: Learned) -> Behaviour:
        return SimulatorBehaviour(self, learned)

    def changed(self, options: Options, reader: Reader) -> BaseWorld:
        raise InputError(_TRAIN_INSTEAD)

    def adopt(self, new: BaseWorld, selection: Selection) -> BaseWorld:
        raise InputError(_TRAIN_INSTEAD)
