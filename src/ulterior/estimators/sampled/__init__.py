"""Maximum-entropy IRL with a sampled planner, for simulators."""

from ...errors import needs_extra

with needs_extra("gym", "Learning in a simulator"):
    import equinox  # noqa: F401
    import jax  # noqa: F401
    import optax  # noqa: F401
