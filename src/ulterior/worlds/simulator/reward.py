"""A learned reward as a function of what it sees of a step."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ...errors import InputError, listing
from ...kernels.jit import Array
from ...kernels.perceptron import Layers, Tensor, perceptron
from .spaces import Spaces
from .view import View

FeatureFunction: TypeAlias = Callable[..., Mapping[str, float] | ArrayLike]


class Inputs(NamedTuple):
    """What a reward sees of a step: the observation, perhaps the action, or the user's features of those."""

    spaces: Spaces
    with_actions: bool
    features: FeatureFunction | None = None
    names: tuple[str, ...] | None = None  # of the features, once they are known

    @property
    def is_raw(self) -> bool:
        """Whether it is the observation and nothing else."""
        return self.features is None and not self.with_actions

    def named(self, observation: Array, action: Array | None) -> dict[str, float]:
        assert self.features is not None
        given = [self.spaces.decode(action[None])[0]] if self.with_actions and action is not None else []
        try:
            values = self.features(observation, *given)
        except Exception as error:
            also = ", and the action" if given else ""
            error.add_note(
                f"The feature function is given gymnasium.spaces.flatten's {len(observation)} numbers{also}."
            )
            raise
        if not isinstance(values, Mapping):
            values = dict(values) if hasattr(values, "keys") else {f"f{i}": x for i, x in enumerate(np.ravel(values))}  # type: ignore[arg-type]
        if self.names is not None and values.keys() != set(self.names):
            raise InputError(
                f"The feature function gives {listing(values)}, and the reward needs {listing(self.names)}."
            )
        return {name: values[name] for name in self.names or values}

    def __call__(self, observations: Array, actions: Array | None) -> Array:
        if self.features is None:
            return np.hstack([observations, actions]) if self.with_actions and actions is not None else observations
        rows = [
            list(self.named(seen, None if actions is None else actions[i]).values())
            for i, seen in enumerate(observations)
        ]
        values = np.array(rows, np.float32)
        if not np.isfinite(values).all():
            raise InputError("The feature function must give finite values for every step.")
        return values

    def of_steps(self, observations: Array, actions: Array | None, paid: Array | None) -> Array:
        """As a `Learner` calls it. What the environment `paid` goes no further than this."""
        return self(observations, actions)


class Network(NamedTuple):
    """One number for each row, on NumPy's arrays or on JAX's."""

    view: View
    layers: Layers

    def __call__(self, rows: Tensor) -> Tensor:
        return perceptron(self.layers, self.view(rows))[:, 0]


class LearnedReward(NamedTuple):
    """An ending leads to an absorbing state, which pays the same at each step for ever after."""

    step: Network  # of the inputs
    discount: float
    absorbing: float  # what that state pays, where the demonstrations end or else where the learner does
    last: Network | None = None  # of the final observation: what it pays there
    unit: float = 1.0  # about its range, for which a learner's temperature is set

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.step(inputs)

    @property
    def weights(self) -> Array:
        """A linear reward's weights, in its inputs' own units."""
        [(matrix, _)] = self.step.layers
        return (matrix[0] / self.step.view.scale).astype(float)

    def worth(self, absorbing: Tensor) -> Tensor:
        """What an ending adds to its step's reward."""
        return absorbing * self.discount / (1 - self.discount)

    def absorbing_at(self, finals: Tensor) -> Tensor:
        return 0 * finals[:, 0] + self.absorbing if self.last is None else self.last(finals)

    def ending_at(self, finals: Tensor) -> Tensor:
        return self.worth(self.absorbing_at(finals))
