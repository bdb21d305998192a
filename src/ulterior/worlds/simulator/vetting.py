"""Whether demonstrations can have come from an environment. Scaled ones would teach an agent nonsense."""

import gymnasium as gym
import numpy as np

from ...errors import InputError
from ...kernels.jit import Array
from .environments import Env, single
from .rollout import Episode, episodes, random_policy
from .spaces import Spaces

_REMEDY = "If they were standardised or rescaled, give the raw ones, or an environment that is wrapped the same way."
_STRAY = 0.05  # the share of steps out of bounds that passes, since some environments overstep their own


def _refuse_out_of_bounds(seen: Array, env: Env) -> None:
    flat = gym.spaces.flatten_space(single(env, "observation"))
    assert isinstance(flat, gym.spaces.Box)
    low, high = flat.low.astype(float), flat.high.astype(float)
    room = 1e-3 * np.where(np.isfinite(high - low), high - low, 0)
    shares = ((seen < low - room) | (seen > high + room)).mean(axis=0)
    worst = int(shares.argmax())
    if shares[worst] > _STRAY:
        raise InputError(
            f"In {shares[worst]:.0%} of the demonstrations' steps, obs_{worst} lies outside the environment's bounds, "
            f"{low[worst]:.3g} to {high[worst]:.3g}. {_REMEDY}"
        )


def vetted(shown: list[Episode], env: Env) -> list[str]:
    """Notes on how the demonstrations differ from the environment's own episodes, if they are not refused."""
    seen = np.concatenate([episode.observations for episode in shown])
    _refuse_out_of_bounds(seen, env)
    first_steps = episodes(env, random_policy(Spaces.of(env), np.random.default_rng(0)), 30, 0, 1)
    resets = np.array([episode.observations[0] for episode in first_steps])
    starts = np.array([episode.observations[0] for episode in shown])
    # Only a column that varies from reset to reset shows how far it may.
    width = np.ptp(resets, axis=0)
    is_far = (np.abs(starts - resets.mean(axis=0)) > 2 * width) & (width > 0)
    if is_far.any(axis=1).mean() < 0.8:
        return []
    worst = int(is_far.sum(axis=0).argmax())
    finding = (
        f"The demonstrations start where the environment does not: obs_{worst} is about "
        f"{np.median(starts[:, worst]):.3g}, and on a reset it is from {resets[:, worst].min():.3g} to "
        f"{resets[:, worst].max():.3g}."
    )
    spreads = seen.std(axis=0)
    if np.median(np.abs(seen.mean(axis=0))) < 0.25 and np.median(np.abs(spreads - 1)) < 0.25:
        raise InputError(f"{finding} {_REMEDY}")
    return [f"{finding} That is fine for pieces of episodes. {_REMEDY}"]
