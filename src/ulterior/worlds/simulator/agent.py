"""A trained policy. It acts in NumPy, which for one observation is far quicker than a call to JAX."""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import Array
from ...kernels.perceptron import Layers, perceptron
from .rollout import Policy
from .spaces import Scaling, Spaces

LOG_SPREAD = (-5.0, 1.0)


class Agent(NamedTuple):
    """It gives a logit for each Discrete action, or the mean and log spread of a Gaussian that is then squashed."""

    scaling: Scaling
    layers: Layers

    def policy(self, spaces: Spaces, rng: np.random.Generator) -> Policy:
        choices = np.eye(spaces.choices, dtype=np.float32)
        size = spaces.actions

        def act(observations: Array) -> Array:
            outputs = perceptron(self.layers, self.scaling(observations))
            if spaces.choices:
                return choices[(outputs + rng.gumbel(size=outputs.shape)).argmax(axis=1)]
            lowest, highest = LOG_SPREAD
            spread = np.exp(np.minimum(np.maximum(outputs[:, size:], lowest), highest))
            return np.tanh(outputs[:, :size] + spread * rng.standard_normal(spread.shape, np.float32))

        return act
