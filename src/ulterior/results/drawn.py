"""A posterior's draws, as a table and for ArviZ."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ..errors import InputError, needs_extra
from ..kernels.jit import Array
from .estimates import Estimates

if TYPE_CHECKING:
    import xarray


class Drawn(Estimates):
    @property
    def _posterior(self) -> Array:
        if self.estimate.uncertainty.posterior is None:
            raise InputError("Only a fit with `posterior` has draws.")
        return self.estimate.uncertainty.posterior

    @property
    def draws(self) -> pl.DataFrame:
        """A posterior's draws of the weights and parameters.

        Examples:
            >>> bayesian.draws.columns
            ['chain', 'draw', 'f0', 'f1', 'f2']
        """
        posterior, named = self._posterior, self.model.named
        chain, draw = np.indices(posterior.shape[:2]).reshape(2, -1)
        columns = dict(zip(named.names, posterior.reshape(len(chain), -1).T[named.positions], strict=True))
        return pl.DataFrame({"chain": chain, "draw": draw, **columns})

    def to_arviz(self) -> "xarray.Dataset":
        """A posterior's draws in the form that ArviZ takes. It needs the extra `bayes`.

        Returns:
            By chain and draw: each weight and parameter, and a tabular reward's `effects`.

        Examples:
            >>> dict(bayesian.to_arviz().sizes)
            {'chain': 4, 'draw': 100}
        """
        with needs_extra("bayes", "Exporting to ArviZ"):
            import xarray

        posterior, model = self._posterior, self.model
        by_name = zip(model.named.names, model.named.positions, strict=True)
        variables = {name: (["chain", "draw"], posterior[..., position]) for name, position in by_name}
        if not model.reward.is_named:
            variables["effects"] = (
                ["chain", "draw", "effect"],
                posterior[..., len(model.reward.names) : model.reward_size],
            )
        axes = {"chain": np.arange(posterior.shape[0]), "draw": np.arange(posterior.shape[1])}
        return xarray.Dataset(variables, axes)
