"""A landscape whose moves are too many to list, and whose reward is a sum of parts."""
