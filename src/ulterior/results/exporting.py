"""A result's reward in other libraries' forms, which need nothing of ours to run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..errors import InputError, needs_extra
from ..kernels.perceptron import Layers, Tensor, perceptron
from ..options import Options
from .behaving import Behaving

if TYPE_CHECKING:
    import torch

    from ..worlds.simulator.view import Lens

Of = Literal["observations", "features", "endings"]


def _torch_lens(lens: "Lens") -> list["torch.nn.Module"]:
    import torch

    from ..worlds.simulator.view import moments

    picture, pooling = lens.picture, moments(lens.picture)
    planes, *patch = picture.patch
    strides = picture.stride, picture.stride * picture.inner
    filters = torch.nn.Conv2d(planes, len(lens.bias), tuple(patch), strides, padding=strides)
    filters.load_state_dict(
        {"weight": torch.tensor(lens.filters).reshape(-1, *picture.patch), "bias": torch.tensor(lens.bias)}
    )
    image = torch.nn.Unflatten(1, (planes, picture.height, picture.width * picture.inner))
    return [
        image,
        filters,
        torch.nn.ReLU(),
        torch.nn.Flatten(2),
        _torch_layer(pooling, np.zeros(9)),
        torch.nn.Flatten(1),
    ]


def _torch_layer(matrix: Tensor, bias: Tensor) -> "torch.nn.Module":
    import torch

    layer = torch.nn.Linear(matrix.shape[1], len(bias))
    layer.load_state_dict({"weight": torch.tensor(matrix), "bias": torch.tensor(bias)})
    return layer


class Exporting(Behaving):
    def _network(self, of: Of | None) -> tuple["Lens | None", Layers]:
        behaviour = self.behaviour
        of_what = Options(of=of).one_of("of", behaviour.exports, behaviour.exports[0])
        return behaviour.network(of_what, lambda: self.model.reward.network(self._reward_values))

    def jax_reward(self, of: Of | None = None) -> Callable[[Tensor], Tensor]:
        """The reward as a function that JAX can compile and differentiate.

        Args:
            of: What its rows are. "features": their values, in the order of `weights`. "observations", the default
                where there are any: in a simulator, flattened, and followed by the coded action if the reward sees
                that; for continuous logs, the state's columns. "endings": a simulator's final observations.

        Returns:
            A function of one row or of many. It gives a reward for each or, for continuous observations, one for
            each action.

        Examples:
            >>> import jax
            >>> np.allclose(jax.grad(model.jax_reward())(np.zeros(3)), list(model.weights.values()))
            True
        """
        with needs_extra("neural", "A reward in JAX"):
            import jax.numpy as jnp

        lens, layers = self._network(of)

        def reward(rows: Tensor) -> Tensor:
            flat = jnp.asarray(rows, float).reshape(-1, jnp.shape(rows)[-1])
            outputs = perceptron(layers, flat if lens is None else lens(flat))
            return outputs.reshape(*jnp.shape(rows)[:-1], *(outputs.shape[1:] if outputs.shape[1] > 1 else ()))

        return reward

    def torch_reward(self, of: Of | None = None) -> "torch.nn.Sequential":
        """The reward as a module of PyTorch's own layers, which can be saved and loaded without ulterior.

        Args:
            of: As for `jax_reward`.

        Returns:
            A module that takes a batch of rows.

        Examples:
            >>> model.torch_reward()  # doctest: +SKIP
            Sequential(...)
        """
        try:
            import torch
        except ImportError:
            raise InputError("A reward in PyTorch needs it to be installed: pip install torch") from None

        lens, layers = self._network(of)
        modules = [] if lens is None else _torch_lens(lens)
        for layer in layers:
            modules += [_torch_layer(*layer), torch.nn.ReLU()]
        return torch.nn.Sequential(*modules[:-1], *([torch.nn.Flatten(0)] if len(layers[-1][1]) == 1 else []))
