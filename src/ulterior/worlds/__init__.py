"""The kinds of world, and simulated ones for examples, tests and benchmarks."""

from .network.generators import city
from .tabular.generators import binaryworld, expected_value_difference, gridworld, objectworld

__all__ = ["binaryworld", "city", "expected_value_difference", "gridworld", "objectworld"]
