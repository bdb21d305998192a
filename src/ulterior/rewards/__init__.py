"""Rewards: from parameters to a value for each move, and from a gradient by those back to the parameters."""
