"""Reading the tables of one job, under the user's own column names."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from ..errors import InputError, listing
from ..forks import require_unforked
from ..options import as_mapping, split_names
from .formats import TableLike, read_table
from .tables import Table, key

ROLES = (
    "episode", "step", "state", "action", "next_state", "terminated", "weight", "frequency", "person", "chosen",
    "available", "probability", "policy", "trip", "link", "node", "from_node", "to_node", "from_link", "to_link",
    "directed", "x", "y", "length", "origin", "destination", "demand", "obs", "u", "v", "key",
    "direction", "geometry", "allowed_uses", "better", "worse", "tie",
)  # fmt: skip
Names = Mapping[str, str | Sequence[str]]


def _by_role(columns: Names | None) -> dict[str, tuple[str, ...]]:
    by_role = as_mapping(columns, "columns", "our name: your name")
    return {key(role): split_names(names) for role, names in by_role.items()}


class Reader:
    """`columns` maps our names to the user's: {"episode": "bus_id"}.

    An empty name turns a column off. Those `remembered` by a model apply too, but need not be used. `attributes` is
    a table by episode, trip or person, whose columns join those of the demonstrations.
    """

    def __init__(
        self,
        columns: Names | None = None,
        remembered: Names | None = None,
        encoding: str | None = None,
        attributes: "TableLike | None" = None,
        drop_invalid: bool = False,
    ) -> None:
        require_unforked()
        known, given = _by_role(remembered), _by_role(columns)
        self.columns = known | given
        self.encoding = encoding
        self.attributes = attributes
        self.joined: list[str] = []  # the columns that `attributes` gave
        self._new = {role: names for role, names in given.items() if names != known.get(role)}
        self._found: set[str] = set()
        self._read_text = False
        self._drop_invalid, self._read_trips = drop_invalid, False
        try:
            codecs.decode(b"", encoding or "utf-8").encode()
        except (LookupError, AttributeError, TypeError, ValueError):
            raise InputError(f"`encoding` is {encoding!r}, which is no encoding of text. Try 'cp1252'.") from None

    def __call__(self, source: TableLike, role: str) -> Table:
        """`role` names the table in messages, if it is not a file."""
        table = read_table(source, role, self.encoding)
        self._read_text |= bool(table.header)
        found = {ours: theirs for ours, theirs in self.columns.items() if all(n in table for n in theirs or [ours])}
        self._found |= set(found)
        ignored = table.ignored | {ours for ours, theirs in found.items() if not theirs}
        single = {ours: table[theirs[0]] for ours, theirs in found.items() if len(theirs) == 1}
        # A column that is also part of the state keeps its own name too.
        parts = {key(name) for theirs in found.values() if len(theirs) > 1 for name in theirs}
        moved = {column.name for column in single.values() if key(column.name) not in parts}
        rest = [column for column in table.frame if column.name not in moved]
        columns = [
            column.alias(f"{key(column.name)} (as read)") if key(column.name) in single else column for column in rest
        ]
        columns += [column.alias(ours) for ours, column in single.items()]
        return replace(table, frame=pl.DataFrame(columns), ignored=ignored) if found else table

    def each(self, sources: "TableLike | Sequence[TableLike] | None", role: str) -> list[Table]:
        """None, one or several tables."""
        if sources is None:
            return []
        return [self(source, role) for source in (sources if isinstance(sources, list | tuple) else [sources])]

    def with_attributes(self, table: Table, unit: str) -> Table:
        if self.attributes is None:
            return table
        attributes = self(self.attributes, "attributes")
        on = next((name for name in (unit, "person") if name in attributes and name in table), None)
        if on is None:
            raise InputError(f"{attributes.name} and {table.name} need a column in common: {unit!r} or 'person'.")
        self.joined = attributes.other_than(on)
        return table.joined(attributes, on)

    def drops_invalid(self) -> bool:
        """Whether trips that cannot be made are to be left out."""
        self._read_trips = True
        return self._drop_invalid

    def check_used(self) -> None:
        """Refuse a column name or an encoding that had no effect."""
        for role, names in self._new.items():
            option = f"`columns={{{role!r}: …}}`"
            if names and role not in ROLES and not re.fullmatch(r"(obs|action)_\d+", role):
                raise InputError(f"{option}: no table has a part called {role!r}. They are {listing(ROLES, 40)}.")
            if len(names) > 1 and role != "state":
                raise InputError(f"{option}: only a state can be made of several columns.")
            if role not in self._found:
                raise InputError(f"{option}: no table has the column {listing(names or [role])}.")
        if self._drop_invalid and not self._read_trips:
            raise InputError("`drop_invalid` has no effect, since it is for trips on a network.")
        if self.encoding is not None and not self._read_text:
            raise InputError("`encoding` has no effect, since no table is a text file.")
