"""Worlds that can only be run: maximum-entropy IRL with a sampled planner, in Gymnasium environments."""

from ..errors import needs_extra

with needs_extra("gym", "Learning in a simulator"):
    import gymnasium  # noqa: F401
