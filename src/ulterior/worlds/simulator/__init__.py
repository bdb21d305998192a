"""Worlds that can only be run: Gymnasium environments."""

from ...errors import needs_extra

with needs_extra("gym", "Learning in a simulator"):
    import gymnasium  # noqa: F401
