"""An environment's observations and actions as plain vectors."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError
from ...kernels.jit import Array
from .environments import Env, Space, single

Raw: TypeAlias = Any  # observations or actions, in whatever form their space gives them
MOST_NUMBERS, MOST_COMBINATIONS = 30_000, 1024


def possibilities(space: Space) -> float:
    """How many values a space has."""
    if isinstance(space, gym.spaces.Discrete):
        return float(space.n)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return float(np.prod(space.nvec, dtype=float))
    if isinstance(space, gym.spaces.MultiBinary):
        return 2.0 ** min(math.prod(space.shape), 100)
    if isinstance(space, gym.spaces.Tuple | gym.spaces.Dict):
        return math.prod(map(possibilities, space.values() if isinstance(space, gym.spaces.Dict) else space))
    return np.inf


class Spaces(NamedTuple):
    """An action is one of `choices` between low and high, coded as one-hot, or else it is scaled to [−1, 1]."""

    observations: int
    choices: int
    low: Array
    high: Array

    @classmethod
    def of(cls, env: Env) -> "Spaces":
        seen, done = single(env, "observation"), single(env, "action")
        if not seen.is_np_flattenable:
            raise InputError(f"The observations, {seen}, cannot be flattened to a vector.")
        size = gym.spaces.flatdim(seen)
        if size > MOST_NUMBERS:
            raise InputError(
                f"An observation has {size:,} numbers, and the limit is {MOST_NUMBERS:,}. "
                "Wrap the environment to give fewer."
            )
        if isinstance(done, gym.spaces.Box) and done.is_bounded() and done.dtype.kind == "f":
            return cls(size, 0, done.low, done.high)
        if isinstance(done, gym.spaces.Discrete):
            return cls(size, int(done.n), np.array(done.start), np.array(done.start + done.n - 1))
        if not isinstance(done, gym.spaces.MultiDiscrete | gym.spaces.MultiBinary):
            raise InputError(
                f"The actions are {done}. They must be Discrete, MultiDiscrete, MultiBinary, or a Box of floats with "
                "finite bounds."
            )
        if possibilities(done) > MOST_COMBINATIONS:
            raise InputError(
                f"The actions, {done}, have {possibilities(done):,.0f} combinations, and the limit is "
                f"{MOST_COMBINATIONS:,}. Wrap the environment to offer only those that matter."
            )
        if isinstance(done, gym.spaces.MultiBinary):
            return cls(size, int(possibilities(done)), np.zeros(done.shape, np.int8), np.ones(done.shape, np.int8))
        return cls(size, int(possibilities(done)), done.start, done.start + done.nvec - 1)

    @property
    def actions(self) -> int:
        return self.choices or self.low.size

    @property
    def _counts(self) -> list[int]:
        return np.ravel(self.high - self.low + 1).tolist()

    @property
    def parts(self) -> Array | None:
        """If an action has several discrete parts: choices × all their values, marking each choice's own."""
        if not self.choices or self.low.size == 1:
            return None
        values = np.unravel_index(np.arange(self.choices), self._counts)
        return np.hstack(
            [np.eye(count, dtype=np.float32)[own] for count, own in zip(self._counts, values, strict=True)]
        )

    def require(self, other: "Spaces") -> None:
        if self[:2] != other[:2] or not (np.array_equal(self.low, other.low) and np.array_equal(self.high, other.high)):
            raise InputError(
                "This environment's observations or actions differ from those that the model was fitted on."
            )

    def outside(self, actions: ArrayLike | None) -> Array:
        """By action: whether it is out of bounds by more than rounding."""
        rows = np.reshape([] if actions is None else actions, (-1, self.low.size))
        room = 1e-4 * (self.high - self.low)
        return ((rows < (self.low - room).ravel()) | (rows > (self.high + room).ravel())).any(axis=1)

    def one_hot(self, choices: Array) -> Array:
        return (choices[:, None] == np.arange(self.choices)).astype(np.float32)

    def encode(self, actions: ArrayLike) -> Array:
        above = np.reshape(actions, (-1, self.low.size)) - self.low.ravel()
        if self.choices:
            return self.one_hot(np.ravel_multi_index(tuple(above.astype(int).T), self._counts))
        return np.clip(2 * above / np.maximum((self.high - self.low).ravel(), 1e-12) - 1, -1, 1).astype(np.float32)

    def decode(self, codes: Array) -> Array:
        if self.choices and not self.low.ndim:
            return codes.argmax(axis=1) + self.low
        if self.choices:
            parts = np.transpose(np.unravel_index(codes.argmax(axis=1), self._counts))
            return parts.reshape(-1, *self.low.shape).astype(self.low.dtype) + self.low
        share = (codes.reshape(-1, *self.low.shape) + 1) / 2
        return np.clip(self.low + share * (self.high - self.low), self.low, self.high).astype(self.low.dtype)


def is_single(space: Space, observation: Raw) -> bool:
    """One observation, as opposed to a list of them or a vector environment's batch."""
    if isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        part: Any = next(iter(space.keys())) if isinstance(space, gym.spaces.Dict) else 0
        return isinstance(observation, Mapping | tuple) and is_single(space[part], observation[part])
    return np.shape(observation) == space.shape


def flattened(space: Space, observations: Raw) -> Array:
    """A sequence of raw observations as rows. Rows that are already flat pass through."""
    size = gym.spaces.flatdim(space)
    is_array = isinstance(observations, np.ndarray)
    if isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary) or (is_array and observations.shape[1:] == (size,)):
        return np.asarray(observations, np.float32).reshape(len(observations), size)
    if isinstance(observations, Mapping | tuple) and isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        observations = list(gym.vector.utils.iterate(gym.vector.utils.batch_space(space), observations))
    if is_array and observations.dtype.kind == "f" and (observations == observations.round()).all():
        observations = observations.astype(int)
    if isinstance(space, gym.spaces.Discrete):
        observations = np.ravel(observations)
        if not all(map(space.contains, observations)):
            raise ValueError(f"some are not in {space}")
    rows = [gym.spaces.flatten(space, observation) for observation in observations]
    return np.array(rows, np.float32).reshape(len(rows), size)
