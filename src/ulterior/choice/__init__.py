"""How a reward becomes behaviour, and how likely it makes the demonstrations. It knows codes, not labels."""
