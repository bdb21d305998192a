"""What a simulator is made of: an environment that can be made again, and what the reward sees of it."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from ...data.episodes import DemosLike
from ...data.reader import Reader
from ...data.sources import Source
from ...errors import InputError
from ...kernels.jit import Array, PerThread
from ..base import BaseWorld, Demonstrations
from .agent import Agent
from .demonstrations import read_episodes
from .environments import Env, EnvLike, make, plain_id
from .judge import Judge
from .reward import FeatureFunction, Inputs
from .rollout import Episode
from .settings import Settings
from .spaces import Spaces
from .verdict import Evidence
from .vetting import vetted

RUNNING = threading.RLock()  # An environment that the user passed is one object, which threads must take in turn.


@dataclass(frozen=True, eq=False, kw_only=True)
class Runs(Demonstrations):
    """Recorded episodes."""

    world: "Stage"
    episodes: list[Episode]

    @property
    def lengths(self) -> Array:
        return np.array([episode.decisions for episode in self.episodes])


class Pilot(NamedTuple):
    """The agent that was trained beside a reward, and what judges it."""

    agent: Agent
    settings: Settings
    judge: Judge
    evidence: Evidence | None  # while the environment is still the demonstrations'
    verdict: tuple[bool, str] | None = None  # the fit's own, once a fresh agent has taken its place


@dataclass(frozen=True, eq=False, repr=False)
class Stage(BaseWorld):
    env_id: str | None  # None for an environment that no id makes
    spaces: Spaces
    arguments: Mapping[str, float] = field(default_factory=dict)
    with_actions: bool = False  # whether the reward sees them
    needs_features: bool = False
    custom: EnvLike | None = None  # This and the feature function are code, and so are never saved.
    feature_function: FeatureFunction | None = None

    name = "environment"
    where = "in a simulator"

    def __post_init__(self) -> None:
        if ":" in (self.env_id or "") or not all(isinstance(value, int | float) for value in self.arguments.values()):
            raise ValueError("it names an environment that would import code")
        object.__setattr__(self, "_envs", PerThread(self.new_env))

    @classmethod
    def of(cls, env: EnvLike, arguments: Mapping[str, float] | None = None) -> Self:
        made = make(env, arguments)
        env_id = plain_id(env, made)
        return cls(env_id, Spaces.of(made), arguments or {}, custom=None if isinstance(env, str) and env_id else made)

    def moved(self, env: EnvLike | None, arguments: Mapping[str, float] | None) -> Self:
        """The same inputs in another environment, or in this one with other arguments."""
        if env is None and self.custom is None and self.env_id is not None:
            env, arguments = self.env_id, {**self.arguments, **(arguments or {})}
        other = self.of(self.env if env is None else env, arguments)
        self.spaces.require(other.spaces)
        return replace(self, env_id=other.env_id, arguments=other.arguments, custom=other.custom)

    def new_env(self) -> Env:
        """One that shares no episode with any other, unless the user's own is all that there is."""
        if self.custom is not None:
            env = make(self.custom)
        elif self.env_id is not None:
            env = make(self.env_id, self.arguments)
        else:
            raise InputError(
                "This model's environment is custom, and no code is saved. Pass it again: ulterior.load(path, env=…)."
            )
        self.spaces.require(Spaces.of(env))
        return env

    @property
    def env(self) -> Env:
        return vars(self)["_envs"].get()

    def inputs(self, names: tuple[str, ...] | None) -> Inputs:
        if self.needs_features and self.feature_function is None:
            raise InputError(
                "This reward uses your feature function, and no code is saved. "
                "Pass it again: ulterior.load(path, features=…)."
            )
        return Inputs(self.spaces, self.with_actions, self.feature_function, names)

    @property
    def outline(self) -> str:
        return self.env_id or "custom"

    @property
    def pairs(self) -> pl.DataFrame:
        raise InputError("A simulator's moves cannot be listed. Ask its reward about observations instead.")

    @property
    def sources(self) -> Sequence[Source]:
        return ()

    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Runs:
        episodes, notes, labels = read_episodes(source, self.env, reader)
        with RUNNING:
            notes += tuple(vetted(episodes, self.env))
        weights = np.array([episode.weight for episode in episodes], float)
        return Runs(world=self, labels=labels, weights=weights, notes=notes, episodes=episodes)
