"""Making a Gymnasium environment, single or vectorised, and asking it about itself."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import gymnasium as gym

from ...errors import InputError

Env: TypeAlias = gym.Env[Any, Any] | gym.vector.VectorEnv[Any, Any, Any]
EnvLike: TypeAlias = str | Env | Callable[[], Env]
Space: TypeAlias = gym.Space[Any]


def make(env: EnvLike, arguments: Mapping[str, float] | None = None) -> Env:
    """An environment from an id, a factory, or itself."""
    if arguments and not isinstance(env, str):
        raise InputError("Arguments are for an environment given by its id.")
    if isinstance(env, str):
        try:
            given: dict[str, Any] = {name: int(v) if v % 1 == 0 else v for name, v in (arguments or {}).items()}
            return gym.make(env, **given)
        except (gym.error.Error, ImportError, TypeError) as error:
            raise InputError(f"The environment {env!r} cannot be made: {error}") from None
    if callable(env) and not isinstance(env, gym.Env | gym.vector.VectorEnv):
        env = env()
    if not isinstance(env, gym.Env | gym.vector.VectorEnv):
        raise InputError(f"`env` must be a Gymnasium id, environment or factory, not a {type(env).__name__}.")
    return env


def plain_id(given: EnvLike, env: Env) -> str | None:
    """The id that makes this very environment with no import, if there is one."""
    if isinstance(given, str):
        return None if ":" in given else given
    spec = env.spec if isinstance(env, gym.Env) else None
    known = gym.registry.get(spec.id) if spec else None
    if spec is None or known is None or spec.additional_wrappers:
        return None
    same = (spec.kwargs, spec.max_episode_steps) == (known.kwargs, known.max_episode_steps)
    # An attribute changed by hand cannot be seen, which is why loading also takes an environment.
    return spec.id if same else None


def single(env: Env, name: str) -> Space:
    return getattr(env, f"single_{name}_space" if isinstance(env, gym.vector.VectorEnv) else f"{name}_space")


def time_limit(env: Env) -> int | None:
    """The shortest of the limits that its wrappers set. A vector environment's `spec` may name another."""
    if isinstance(env, gym.vector.VectorEnv):
        core = env.unwrapped
        if not isinstance(core, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv):
            return getattr(core, "max_episode_steps", None)
        is_limited = core.call("has_wrapper_attr", "_max_episode_steps")[0]
        return core.get_attr("_max_episode_steps")[0] if is_limited else None
    limits = []
    while isinstance(env, gym.Wrapper):
        if isinstance(env, gym.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)
