"""States as rows of numbers, so that new ones can be reached and told apart without making their labels."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ....data.labels import encode, find, union
from ....kernels.jit import Array

_TRUTH = {"true": "1", "false": "0"}


class Column:
    """A number stands for itself, rounded so that 0.1 + 0.2 is 0.3. Text has a code, at first its rank."""

    def __init__(self, known: pl.Series, width: float | None) -> None:
        self.name = known.name
        self.width = width
        labels = known.drop_nulls().unique().sort()
        numbers = _as_numbers(labels)
        self.digits = 11 - int(np.log10(np.abs(numbers[np.isfinite(numbers)]).max(initial=0) or 1.0))
        values = self.rounded(numbers)
        self.is_number = bool(np.isfinite(values).all()) and len(np.unique(values)) == len(values)
        self.values = np.sort(values) if self.is_number else np.arange(len(labels), dtype=float)
        self.labels = labels.gather(np.argsort(values)) if self.is_number else labels.cast(pl.String)

    def rounded(self, numbers: Array) -> Array:
        if self.width is not None:
            numbers = (np.floor(numbers / self.width + 1e-9) + 0.5) * self.width
        is_whole = (numbers == np.floor(numbers)).all()
        return (numbers if is_whole else numbers.round(max(self.digits, 0))) + 0.0  # The sum turns −0 into 0.

    def numbers(self, labels: pl.Series) -> Array:
        """Text that is new gets the next code. In a column of numbers it is NaN."""
        if self.is_number:
            return self.rounded(_as_numbers(labels))
        labels = labels.cast(pl.String)
        self.labels = union(self.labels, labels).cast(pl.String)
        return find(labels, self.labels).astype(float)

    def spelled(self, numbers: Array) -> pl.Series:
        """As the tables have them."""
        if not self.is_number:
            return self.labels.gather(numbers.astype(np.int64)).alias(self.name)
        if self.width is not None:
            return pl.Series(self.name, numbers)
        if self.labels.dtype == pl.Int64 and (numbers == np.floor(numbers)).all() and np.abs(numbers).max() < 2**53:
            return pl.Series(self.name, numbers.astype(np.int64))
        distinct, codes = np.unique(numbers, return_inverse=True)
        known = dict(zip(self.values.tolist(), self.labels.cast(pl.String), strict=True))
        return pl.Series(self.name, [known.get(number, f"{number:.15g}") for number in distinct.tolist()]).gather(codes)


def _as_numbers(labels: pl.Series) -> Array:
    if labels.dtype.is_numeric():
        return labels.cast(pl.Float64).to_numpy()
    distinct, codes = encode(labels)
    numbers = distinct.cast(pl.String).str.to_lowercase().replace(_TRUTH).cast(pl.Float64, strict=False)
    return np.append(numbers.to_numpy(), np.nan)[codes]


class Space:
    def __init__(self, parts: pl.DataFrame, widths: Mapping[str, float]) -> None:
        self.columns = [Column(part, widths.get(part.name)) for part in parts]
        self.names = parts.columns

    def rows(self, parts: pl.DataFrame) -> Array:
        return np.column_stack([column.numbers(parts[column.name]) for column in self.columns])

    def parts(self, rows: Array) -> pl.DataFrame:
        return pl.DataFrame([column.spelled(numbers) for column, numbers in zip(self.columns, rows.T, strict=False)])
