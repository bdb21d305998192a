"""Simulated worlds, and a measure of how much a learned reward loses in them."""

from .network.generators import city
from .tabular.generators import binaryworld, expected_value_difference, gridworld, objectworld

__all__ = ["binaryworld", "city", "expected_value_difference", "gridworld", "objectworld"]
