"""A result's parameters, with their errors and intervals."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from ..data.features import position
from ..errors import InputError, listing
from ..kernels.jit import Array
from ..options import split_names
from .contrasts import Contrasts
from .intervals import Interval, Spread, Test
from .parts import Parts

ERRORS = ("hessian", "robust", "outer_product", "bootstrap", "posterior")
_HEADINGS = {"hessian": "std_error", "robust": "robust", "bootstrap": "bootstrap", "posterior": "std_error"}


class Estimates(Parts):
    def by_name(self, values: Array, chosen: Array) -> dict[str, float | None]:
        return {name: None if np.isnan(value) else value for name, value in self._named(values, chosen).items()}

    def _named(self, values: Array, chosen: Array) -> dict[str, float]:
        rows = zip(self.model.named.names, values.tolist(), chosen, strict=True)
        return {name: value for name, value, wanted in rows if wanted}

    @property
    def weights(self) -> dict[str, float]:
        """The linear part of the reward, by feature, in the features' own units. A mixture's are `kind_1:name`, ….

        Examples:
            >>> {name: round(weight, 1) for name, weight in model.weights.items()}
            {'f0': 0.8, 'f1': -0.5, 'f2': 0.3}
        """
        return self._named(self.estimate.named_values, self.model.named.is_weight)

    @property
    def parameters(self) -> dict[str, float]:
        """The parameters that are not weights: an estimated discount, the gap probability, the kinds' shares.

        Examples:
            >>> list(ulterior.fit(demos, world, discount="estimate").parameters)
            ['discount']
        """
        return self._named(self.estimate.named_values, ~self.model.named.is_weight)

    @property
    def standard(self) -> str:
        """The kind of the standard errors. The Hessian's mean nothing under sampling weights."""
        if self.estimate.uncertainty.posterior is not None:
            return "posterior"
        return "robust" if self.record.design.is_weighted else "hessian"

    def error_vector(self, kind: str) -> Array:
        """For every named parameter, with NaN where there is none."""
        if kind not in ERRORS:
            raise InputError(f"There are no {kind!r} errors. Choose from {listing(ERRORS)}.")
        covariance = self.estimate.uncertainty.covariances.get(kind)
        return np.full(len(self.model.named.names), np.nan) if covariance is None else np.sqrt(np.diag(covariance))

    def errors(self, kind: str | None = None) -> dict[str, float | None]:
        """The weights' standard errors. They are joint with every other parameter.

        Args:
            kind: "hessian", "robust", "outer_product", "bootstrap" or "posterior". By default those of `std_errors`.

        Returns:
            An error by feature, or None where there is none.

        Examples:
            >>> model.errors("bootstrap")
            {'f0': None, 'f1': None, 'f2': None}
        """
        return self.by_name(self.error_vector(kind or self.standard), self.model.named.is_weight)

    @property
    def std_errors(self) -> dict[str, float | None]:
        """The weights' standard errors, from the exact Hessian or, under sampling weights, the sandwich.

        Examples:
            >>> model.std_errors["f0"] < 0.1
            True
        """
        return self.errors(self.standard)

    @property
    def robust_std_errors(self) -> dict[str, float | None]:
        """The weights' sandwich errors, clustered by person or else by episode.

        Examples:
            >>> model.robust_std_errors["f0"] < 0.1
            True
        """
        return self.errors("robust")

    def uncertainty(self, level: float = 0.95, kind: str | None = None) -> Spread:
        size, record = len(self.model.named.names), self.record
        return Spread.of(self.estimate.uncertainty, size, record.units, level, kind, record.design.is_plain)

    def bounds(self, level: float = 0.95, kind: str | None = None) -> Array:
        """2 × named parameters."""
        named = self.model.named
        bounds = self.uncertainty(level, kind).bounds(self.estimate.named_values)
        bounds[:, named.is_share] = bounds[:, named.is_share].clip(0, 1)
        bounds[:, named.is_spread] = bounds[:, named.is_spread].clip(0)
        for name, ends in self.estimate.uncertainty.profiles.items():
            if level == 0.95 and kind is None and self.record.design.is_plain:
                bounds[:, named.names.index(name)] = ends
        return bounds

    def _table(
        self, chosen: Array, headings: tuple[str, str], level: float, kind: str | None, errors: bool
    ) -> pl.DataFrame:
        name, value = headings
        columns = {name: pl.Series(self.model.named.names, dtype=pl.String), value: self.estimate.named_values.copy()}
        known = [error for error in _HEADINGS if error in self.estimate.uncertainty.covariances]
        if errors:
            headings_of = _HEADINGS | {self.standard: "std_error"}
            columns |= {headings_of[error]: self.error_vector(error) for error in known}
        if known or self.estimate.uncertainty.profiles or not errors:
            columns["low"], columns["high"] = self.bounds(level, kind)
        return pl.DataFrame(columns).filter(chosen).fill_nan(None)

    def intervals(self, level: float = 0.95, kind: str | None = None) -> pl.DataFrame:
        """Each weight with its interval, which allows for estimated dynamics.

        Args:
            level: The share of such intervals that should hold the truth.
            kind: Of errors. By default the bootstrap's or robust ones with enough episodes, and else the Hessian's.

        Returns:
            Feature, weight, low and high.

        Examples:
            >>> model.intervals(0.9).columns
            ['feature', 'weight', 'low', 'high']
        """
        return self._table(self.model.named.is_weight, ("feature", "weight"), level, kind, errors=False)

    def weight_table(self) -> pl.DataFrame:
        """The weights, with whichever errors and 95% intervals the fit has."""
        return self._table(self.model.named.is_weight, ("feature", "weight"), 0.95, None, errors=True)

    def parameter_table(self) -> pl.DataFrame:
        """The `parameters`, with their errors and 95% intervals.

        Returns:
            Parameter and estimate, then whichever errors the fit has, low and high.

        Examples:
            >>> mixture.parameter_table().columns
            ['parameter', 'estimate', 'std_error', 'robust', 'low', 'high']
        """
        return self._table(~self.model.named.is_weight, ("parameter", "estimate"), 0.95, None, errors=True)

    def ratio(self, numerator: str, denominator: str, level: float = 0.95) -> Interval:
        """One weight in units of another, such as a left turn in minutes.

        Args:
            numerator: A feature.
            denominator: Another.
            level: Of the interval, which is Fieller's.

        Returns:
            The `estimate`, `low` and `high`. The interval is unbounded where the denominator may be 0.

        Examples:
            >>> estimate, low, high = driving.ratio("left_turn", "minutes")
            >>> 0 < low < estimate < high
            True
        """
        named = self.model.named
        top, bottom = position(numerator, named.names), position(denominator, named.names)
        return self.uncertainty(level).ratio(self.estimate.named_values, named.is_fixed, top, bottom)

    def coefficients(self) -> pl.DataFrame:
        """Every weight and parameter, tested against 0 with the errors that the intervals use.

        Returns:
            Name, estimate, error, z, p, low and high.

        Examples:
            >>> model.coefficients().filter(pl.col("p") < 0.001)["name"].to_list()
            ['f0', 'f1', 'f2']
        """
        spread, values, named = self.uncertainty(), self.estimate.named_values, self.model.named
        errors = np.sqrt(np.diag(spread.covariance))
        # For the others, 0 is the edge of their range, where this test does not hold.
        z = np.divide(
            values, errors, out=np.full(len(values), np.nan), where=~named.is_share & ~named.is_spread & (errors > 0)
        )
        low, high = self.bounds()
        columns = {
            "estimate": values.copy(),
            "error": errors,
            "z": z,
            "p": spread.p_values(z),
            "low": low,
            "high": high,
        }
        return pl.DataFrame({"name": pl.Series(named.names, dtype=pl.String), **columns}).fill_nan(None)

    def covariance(self, kind: str | None = None) -> pl.DataFrame:
        """The covariance matrix of every weight and parameter.

        Args:
            kind: As for `errors`. By default that of the intervals.

        Returns:
            A column of names, and then a column for each.

        Examples:
            >>> model.covariance().shape
            (3, 4)
        """
        names, matrix = self.model.named.names, self.uncertainty(kind=kind).covariance
        labels = pl.Series("parameter" if "name" in names else "name", names, pl.String)
        return pl.DataFrame([labels, *map(pl.Series, names, matrix.T)]).fill_nan(None)

    def interval(self, expression: str, level: float = 0.95) -> Interval:
        """Any expression in the weights and parameters, such as a value of time.

        Args:
            expression: It names them, in backticks where a name is awkward.
            level: Of the interval, which is by the delta method or from the bootstrap's draws.

        Returns:
            The `estimate`, `low` and `high`.

        Examples:
            >>> estimate, low, high = driving.interval("60 * left_turn / minutes")
            >>> 0 < low < estimate < high
            True
        """
        return self._contrasts(level).interval(expression)

    def wald(self, hypothesis: str | Sequence[str]) -> Test:
        """Test several restrictions together, with the errors that the intervals use.

        Args:
            hypothesis: Equations such as "a = b, c = 0". An expression alone is tested against 0.

        Returns:
            The `test`'s name, its `statistic` and its `p_value`.

        Examples:
            >>> model.wald("f0 = 0.8, f1 = -0.5").p_value > 0.05
            True
        """
        return self._contrasts().wald(split_names(hypothesis))

    def _contrasts(self, level: float = 0.95) -> Contrasts:
        return Contrasts(self.model.named, self.estimate.named_values, self.uncertainty(level))

    @property
    def feature_counts(self) -> pl.DataFrame:
        """Feature totals for one episode on average: the expert's, and the model's.

        Examples:
            >>> model.feature_counts.columns
            ['feature', 'expert', 'model']
        """
        self.require_one_kind("feature totals")
        if self.record.totals is None:
            raise InputError(f"There are no feature totals for a model fitted {self.world.where}.")
        expert, model = self.record.totals
        names = pl.Series(self.features.selection.names, dtype=pl.String)
        return pl.DataFrame({"feature": names, "expert": expert, "model": model})
