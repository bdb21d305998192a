"""Choices with no dynamics: the plain logit, which is the case of discount 0."""
