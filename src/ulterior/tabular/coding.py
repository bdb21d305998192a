"""States that are made of several columns, or of numbers cut into bins."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from ..data.labels import Ids, encode
from ..data.tables import Reader, Table, key
from ..errors import InputError

JOIN = "|"


@dataclass(frozen=True)
class Coding:
    """A state's label is its columns joined by `|`; bin [k w, (k + 1) w) is named by its centre."""

    columns: tuple[str, ...] = ("state",)
    widths: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, reader: Reader, bins: Mapping[str, float] | None, has_state: bool = False) -> "Coding":
        columns, widths = list(reader.columns.get("state", ())), {}
        renamed = {key(columns[0]): "state"} if len(columns) == 1 else {}
        if len(columns) < 2:
            columns = ["state"] if has_state or renamed or not bins else []
        for name, width in (bins or {}).items():
            if not 0 < width < np.inf:
                raise InputError(f"--bin {name}={width}: a bin's width must be a positive number.")
            name = renamed.get(key(name)) or next((known for known in columns if key(known) == key(name)), name)
            widths[name] = float(width)
        return cls(tuple(dict.fromkeys([*columns, *widths])), widths)

    def covers(self, table: Table, prefix: str = "") -> bool:
        return all(prefix + column in table for column in self.columns)

    def has_states(self, table: Table, prefix: str = "") -> bool:
        return self.covers(table, prefix) or (prefix + "state" in table and "state" not in self.columns)

    def states(self, table: Table, prefix: str = "", optional: bool = False) -> Ids:
        """Each row's state, from the columns that make it or else from a `state` column of labels."""
        if self.has_states(table, prefix) and not self.covers(table, prefix):
            return table.ids(prefix + "state", optional)
        parts = [self._part(table, prefix, column, optional) for column in self.columns]
        whole = parts[0]
        for part in parts[1:]:
            size = len(part.labels)
            codes = whole.codes.astype(np.int64) * size + part.codes
            pairs = encode(pl.Series(codes).scatter(np.flatnonzero((whole.codes < 0) | (part.codes < 0)), None))
            left, right = whole.labels.gather(pairs.labels // size), part.labels.gather(pairs.labels % size)
            whole = Ids(left.cast(pl.String) + JOIN + right.cast(pl.String), pairs.codes)
        return whole

    def _part(self, table: Table, prefix: str, column: str, optional: bool) -> Ids:
        if column not in self.widths:
            ids = table.ids(prefix + column, optional)
            if len(self.columns) > 1 and ids.labels.cast(pl.String).str.contains(JOIN, literal=True).any():
                raise InputError(f"{table.name}: column {column!r} contains {JOIN!r}, which joins a state's parts.")
            return ids
        # The nudge keeps 0.3 in the bin that starts at 0.3, although 0.3 / 0.1 is 2.999….
        bins = np.floor(table.numbers(prefix + column, optional) / self.widths[column] + 1e-9)
        if (np.abs(bins) > 1e12).any():
            raise InputError(
                f"--bin {column}={self.widths[column]:g} is far too narrow for the values in {table.name}."
            )
        ids = encode(pl.Series(bins))
        centres = [f"{(number + 0.5) * self.widths[column]:.15g}" for number in ids.labels]
        named = encode(pl.Series(centres, dtype=pl.String))
        return Ids(named.labels, ids.codes)

    def split(self, labels: pl.Series, prefix: str = "") -> pl.DataFrame:
        """The columns that make these states."""
        if len(self.columns) == 1:
            frame = pl.DataFrame({self.columns[0]: labels})
        else:
            frame = (
                labels.str.split_exact(JOIN, len(self.columns) - 1).struct.rename_fields(self.columns).struct.unnest()
            )
        columns = (part.cast(pl.Float64, strict=False) if part.name in self.widths else part for part in frame)
        return pl.DataFrame([part.alias(prefix + part.name) for part in columns])
