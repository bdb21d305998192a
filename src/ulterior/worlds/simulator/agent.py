"""A trained policy. It acts in NumPy, which for one observation is far quicker than a call to JAX."""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import Array
from ...kernels.perceptron import Layers, perceptron
from .rollout import Policy
from .spaces import Spaces
from .view import View

LOG_SPREAD = (-5.0, 1.0)


class Agent(NamedTuple):
    """It gives a logit for each Discrete action, or the mean and log spread of a Gaussian that is then squashed."""

    view: View
    layers: Layers

    def outputs(self, observations: Array) -> Array:
        return perceptron(self.layers, self.view(observations))

    def policy(self, spaces: Spaces, rng: np.random.Generator | None) -> Policy:
        """With no generator, it takes the likeliest action."""
        size = spaces.actions

        def act(observations: Array) -> Array:
            outputs = self.outputs(observations)
            if rng is None:
                return spaces.one_hot(outputs.argmax(axis=1)) if spaces.choices else np.tanh(outputs[:, :size])
            if spaces.choices:
                return spaces.one_hot((outputs + rng.gumbel(size=outputs.shape)).argmax(axis=1))
            lowest, highest = LOG_SPREAD
            spread = np.exp(np.minimum(np.maximum(outputs[:, size:], lowest), highest))
            return np.tanh(outputs[:, :size] + spread * rng.standard_normal(spread.shape, np.float32))

        return act
