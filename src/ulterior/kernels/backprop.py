"""The parts of a perceptron that need JAX: its first layers, and its gradient."""

from functools import partial

from ..errors import needs_extra
from .perceptron import WIDTH, Layers, Tensor, perceptron, unflatten

with needs_extra("neural", "A neural reward"):
    import equinox
    import jax
    import jax.numpy as jnp
    import optax  # noqa: F401 (training needs it, and its absence should show now)


def new_layers(key: Tensor, inputs: int, outputs: int, width: int = WIDTH) -> Layers:
    """Two hidden layers."""
    return [(layer.weight, layer.bias) for layer in equinox.nn.MLP(inputs, outputs, width, 2, key=key).layers]


def seeded_layers(seed: int, inputs: int) -> Layers:
    return new_layers(jax.random.key(seed), inputs, 1)


def on_device(values: Tensor) -> Tensor:
    return jnp.asarray(values)


@partial(jax.jit, static_argnums=1)
def outputs(vector: Tensor, widths: tuple[int, ...], blocks: Tensor) -> Tensor:
    """The one output for each row of blocks × rows × inputs."""
    layers = unflatten(vector, widths)
    return jax.lax.map(lambda block: perceptron(layers, block)[:, 0], blocks).ravel()


@partial(jax.jit, static_argnums=1)
def gradient(vector: Tensor, widths: tuple[int, ...], blocks: Tensor, slopes: Tensor) -> Tensor:
    """The gradient of Σ slopes · outputs, a block at a time."""
    layers = unflatten(vector, widths)

    def add(total: Tensor, part: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        block, slope = part
        by_layer = jax.grad(lambda layers: perceptron(layers, block)[:, 0] @ slope)(layers)
        return total + jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(by_layer)]), None

    return jax.lax.scan(add, jnp.zeros_like(vector), (blocks, slopes))[0]
