"""The likelihood of a reward vector and its gradient, for models of the user's own."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..choice.base import LIKELIHOODS
from ..data.episodes import DemosLike
from ..data.reader import Names, Reader
from ..errors import InputError, needs_extra
from ..kernels.jit import Array, single_threaded_blas
from ..kernels.perceptron import Tensor
from ..options import Options
from ..worlds.base import BaseWorld, as_world


class LogLikelihood:
    """Call it with one reward for each row of `world.pairs` to get the log-likelihood and its gradient.

    Where the values are infinite it gives −∞ and zeros. Threads may share one. A table of choices brings
    its own moves, which are the `pairs` of its attribute `world`.

    Args:
        demos: As for `fit`.
        world: A tabular world or a network.
        method: "causal" or "maxent".
        clock: With a horizon, as for `fit`.
        columns: Your names for our columns, as {ours: yours}.
        encoding: That of a text file which is not UTF-8.

    Examples:
        >>> value, gradient = ulterior.LogLikelihood(demos, world)(np.zeros(144))
        >>> round(value / 3000, 4), gradient.shape  # log 1/4 a decision
        (-1.3863, (144,))
    """

    def __init__(
        self,
        demos: DemosLike,
        world: BaseWorld,
        *,
        method: Literal["causal", "maxent"] = "causal",
        clock: Literal["own", "shared"] | None = None,
        columns: Names | None = None,
        encoding: str | None = None,
    ) -> None:
        options, reader = Options(method=method, clock=clock), Reader(columns, encoding=encoding)
        rule = options.one_of("method", LIKELIHOODS, "causal")
        opened = as_world(world).open(demos, options, reader)
        episodes = opened.demos_in(opened.world)
        options.refuse_rest("without a horizon and a column 'step'")
        reader.check_used()
        choice = episodes.choice(rule)
        self.world = episodes.world  # A table of choices brings moves of its own.
        self._likelihood = episodes.likelihood(choice)
        self._weights = episodes.weights
        self._parameters = np.array([parameter.start for parameter in choice.parameters])

    def __call__(self, reward: ArrayLike) -> tuple[float, Array]:
        if np.shape(reward) != (self.world.moves,):
            raise InputError(
                f"The reward has shape {np.shape(reward)}; "
                f"it needs one value for each of the {self.world.moves} rows of `world.pairs`."
            )
        with single_threaded_blas():
            evaluation = self._likelihood.evaluate(self.world.as_reward(reward), self._parameters, self._weights)
            if evaluation is None:
                return -np.inf, np.zeros(self.world.moves)
            return evaluation.total, evaluation.pullback().by_reward

    def jax(self) -> Callable[[Tensor], Tensor]:
        """The log-likelihood for JAX.

        Returns:
            A function of the reward vector that `jax.grad` and `jax.jit` pass through.

        Examples:
            >>> import jax
            >>> jax.grad(ulterior.LogLikelihood(demos, world).jax())(np.zeros(144)).shape
            (144,)
        """
        with needs_extra("neural", "The JAX wrapper"):
            import jax

        def in_numpy(reward: Array) -> list[Array]:
            return [np.asarray(part, reward.dtype) for part in self(reward)]

        def both(reward: Tensor) -> Tensor:
            shapes = jax.ShapeDtypeStruct((), reward.dtype), jax.ShapeDtypeStruct(reward.shape, reward.dtype)
            return jax.pure_callback(in_numpy, shapes, reward, vmap_method="sequential")

        function = jax.custom_vjp(lambda reward: both(reward)[0])
        function.defvjp(both, lambda gradient, scale: (scale * gradient,))
        return function
