"""The distance between two rewards, once whatever changes no choice is taken out."""

import numpy as np
import scipy.sparse as sp

from ..errors import FitError, InputError
from ..kernels.jit import Array, in_parallel, single_threaded_blas
from ..results.fit import Fit
from ..worlds.base import BaseWorld, RewardLike


def _by_move(world: BaseWorld, reward: Fit | RewardLike) -> Array:
    if isinstance(reward, Fit):
        if reward.world.moves != reward.world.plain.moves:
            raise InputError(
                "There is no distance from a reward that differs from episode to episode, or has nests. "
                "If it depends on attributes, first say for whom with `given`."
            )
        # On a network, a reward that needs no turns comes back by link, which `as_reward` takes too.
        reward = (reward if reward.world is world else reward.on(world)).reward
    return world.as_reward(reward)


def reward_distance(world: BaseWorld, first: Fit | RewardLike, second: Fit | RewardLike) -> float:
    """EPIC's distance √((1 − ρ) / 2) (Gleave and others, 2021), with every move weighted alike.

    Shaping is projected out under the world's own dynamics, since a reward by pair has only its mean.

    Args:
        world: A tabular world or a network.
        first: A fit, weights by name, or an array.
        second: Another.

    Returns:
        From 0 (the same but for shaping and positive scale) to 1 (opposite); unrelated rewards are 0.707 apart.

    Examples:
        >>> round(ulterior.reward_distance(world, {"f0": 1}, {"f0": -3}), 6)
        1.0
    """
    from scipy.sparse.linalg import aslinearoperator, cg

    shaping = world.shaping()
    # The normal equations are quicker written out, unless moves with many outcomes make them dense.
    is_sparse = (np.diff(shaping.indptr) ** 2.0).sum() < 10 * shaping.nnz
    normal = (shaping.T @ shaping).tocsr() if is_sparse else aslinearoperator(shaping.T) @ aslinearoperator(shaping)
    jacobi = sp.diags_array(1 / np.maximum(shaping.power(2).sum(axis=0), 1e-12))

    def centred(reward: Array) -> Array:
        return reward - reward.mean() if world.endless else reward

    def direction(reward: Array) -> Array:
        size = np.linalg.norm(reward)
        potential, unsolved = cg(normal, shaping.T @ centred(reward), rtol=0, atol=1e-11 * size, M=jacobi)
        if unsolved:
            raise FitError(f"The shaping in a reward was not found within {unsolved:,} iterations.")
        rest = centred(centred(reward) - shaping @ potential)
        if np.linalg.norm(rest) <= 1e-7 * size:
            raise InputError("One reward is nothing but shaping, so it has no direction to compare.")
        return rest / np.linalg.norm(rest)

    with single_threaded_blas():
        one, other = in_parallel(direction, [_by_move(world, first), _by_move(world, second)], world.moves > 20_000)
    return float(np.linalg.norm(one - other) / 2)
