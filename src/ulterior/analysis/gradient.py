"""The likelihood of a reward vector and its gradient, for models of the user's own."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..data.tables import Reader
from ..errors import InputError, needs_extra
from ..kernels.jit import Array
from ..reading import AnyWorld, as_reward, demonstrations
from ..results.fit import LIKELIHOODS


class LogLikelihood:
    """Call it with one reward for each row of `world.pairs` to get (log-likelihood, gradient).

    Each call starts from the last one's plan. Where the values are infinite it gives (−∞, zeros).
    """

    def __init__(
        self, demos: Any, world: AnyWorld, *, method: str = "causal", columns: Mapping[str, Any] | None = None
    ) -> None:
        if method not in LIKELIHOODS:
            raise InputError(f"The method is {method!r}; only 'causal' and 'maxent' have a likelihood.")
        self.world = world
        self._likelihood = demonstrations(demos, world, Reader(columns)).likelihood(method)

    def __call__(self, reward: Any) -> tuple[float, Array]:
        if np.shape(reward) != (self.world.moves,):
            raise InputError(
                f"The reward has shape {np.shape(reward)}; "
                f"it needs one value for each of the {self.world.moves} rows of `world.pairs`."
            )
        if not np.isfinite(value := self._likelihood.evaluate(as_reward(self.world, reward))):
            return -np.inf, np.zeros(self.world.moves)
        return value, self._likelihood.gradient()

    def jax(self) -> Callable[[Any], Any]:
        """The log-likelihood as a function that `jax.grad` and `jax.jit` pass through."""
        with needs_extra("neural", "The JAX wrapper"):
            import jax

        def both(reward: Any) -> Any:
            shapes = jax.ShapeDtypeStruct((), reward.dtype), jax.ShapeDtypeStruct(reward.shape, reward.dtype)
            return jax.pure_callback(
                lambda r: [np.asarray(part, r.dtype) for part in self(r)], shapes, reward, vmap_method="sequential"
            )

        function = jax.custom_vjp(lambda reward: both(reward)[0])
        function.defvjp(both, lambda gradient, scale: (scale * gradient,))
        return function
