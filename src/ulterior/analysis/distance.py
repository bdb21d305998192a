"""The distance between two rewards, once whatever changes no choice is taken out."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from ..errors import FitError, InputError
from ..kernels.jit import Array, in_parallel, single_threaded_blas
from ..network.network import Network
from ..reading import AnyWorld, as_reward
from ..results.fit import Fit


def _shaping(world: AnyWorld) -> sp.csr_array:
    """Moves × potentials: the changes of reward that change no choice."""
    if isinstance(world, Network):
        routing = world.routing("link" if world.nodes is None else "node")
        arcs, shape = np.flatnonzero(routing.move >= 0), (world.moves, routing.size)
        enter, leave = (
            sp.csr_array((np.ones(len(arcs)), (routing.move[arcs], ends[arcs])), shape)
            for ends in (routing.head, routing.tail)
        )
        return enter - leave
    leave = sp.csr_array(
        (np.ones(world.moves), (np.arange(world.moves), world.state_of)), (world.moves, len(world.states))
    )
    return (world.gamma * world.dynamics.unpooled() - leave)[:, np.unique(world.state_of)]


def _by_move(world: AnyWorld, reward: Any) -> Array:
    if isinstance(reward, Fit):
        reward = (reward if reward.world is world else reward.on(world)).reward
        if len(reward) != world.moves and not isinstance(world, Network):
            raise InputError("The rewards have different histories, so they have no moves in common.")
    return as_reward(world, reward)


def reward_distance(world: AnyWorld, first: Any, second: Any) -> float:
    """From 0 (the same but for shaping and positive scale) to 1 (opposite); unrelated rewards are 0.707 apart.

    This is EPIC's distance √((1 − ρ) / 2) (Gleave and others, 2021) with every move weighted alike.
    Shaping is projected out under the world's own dynamics, since a reward by pair has only its mean.
    A reward is a fit, weights by name, or an array.
    """
    from scipy.sparse.linalg import aslinearoperator, cg

    shaping, endless = _shaping(world), not isinstance(world, Network) and not world.dynamics.terminal.any()
    # The normal equations are quicker written out, unless moves with many outcomes make them dense.
    sparse = (np.diff(shaping.indptr) ** 2.0).sum() < 10 * shaping.nnz
    normal = (shaping.T @ shaping).tocsr() if sparse else aslinearoperator(shaping.T) @ aslinearoperator(shaping)
    jacobi = sp.diags_array(1 / np.maximum(shaping.power(2).sum(axis=0), 1e-12))

    def direction(reward: Array) -> Array:
        rest, size = reward - reward.mean() * endless, np.linalg.norm(reward)
        potential, unsolved = cg(normal, shaping.T @ rest, rtol=0, atol=1e-11 * size, M=jacobi)
        if unsolved:
            raise FitError("The shaping in a reward could not be found: the discount may be too close to 1.")
        rest -= shaping @ potential
        rest -= rest.mean() * endless
        if np.linalg.norm(rest) <= 1e-7 * size:
            raise InputError("One reward is nothing but shaping, so it has no direction to compare.")
        return rest / np.linalg.norm(rest)

    with single_threaded_blas():
        units = in_parallel(direction, [_by_move(world, own) for own in (first, second)], world.moves > 20_000)
    return float(np.linalg.norm(units[0] - units[1]) / 2)
