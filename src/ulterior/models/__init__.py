"""A model is a reward, a choice rule, a population and a prior, with one vector of parameters."""
