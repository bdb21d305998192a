"""Reading the tables of one job, under the user's own column names."""

import codecs
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..errors import InputError, listing
from ..machine import require_unforked
from ..options import split_names
from .formats import TableLike, read_table
from .tables import Table, key

ROLES = (
    "episode", "step", "state", "action", "next_state", "terminated", "weight", "probability", "policy", "trip", "link",
    "node", "from_node", "to_node", "from_link", "to_link", "directed", "x", "y", "length", "origin", "destination",
    "demand", "obs", "u", "v", "key",
)  # fmt: skip
Names = Mapping[str, str | Sequence[str]]


def _by_role(columns: Names | None) -> dict[str, tuple[str, ...]]:
    return {key(role): split_names(names) for role, names in (columns or {}).items()}


class Reader:
    """`columns` maps our names to the user's: {"episode": "bus_id"}.

    Those `remembered` by a model apply too, but need not be used.
    """

    def __init__(
        self, columns: Names | None = None, remembered: Names | None = None, encoding: str | None = None
    ) -> None:
        require_unforked()
        known, given = _by_role(remembered), _by_role(columns)
        self.columns = known | given
        self.encoding = encoding
        self._new = {role: names for role, names in given.items() if names != known.get(role)}
        self._found: set[str] = set()
        self._read_text = False
        try:
            codecs.decode(b"", encoding or "utf-8").encode()
        except (LookupError, AttributeError, TypeError, ValueError):
            raise InputError(f"`encoding` is {encoding!r}, which is no encoding of text. Try 'cp1252'.") from None

    def __call__(self, source: TableLike, role: str) -> Table:
        """`role` names the table in messages, if it is not a file."""
        table = read_table(source, role, self.encoding)
        self._read_text |= bool(table.header)
        found = {ours: theirs for ours, theirs in self.columns.items() if all(name in table for name in theirs)}
        self._found |= set(found)
        renames = {table[theirs[0]].name: ours for ours, theirs in found.items() if len(theirs) == 1}
        displaced = {table[ours].name: f"{ours} (as read)" for ours in renames.values() if ours in table}
        return replace(table, frame=table.frame.rename(displaced | renames)) if renames else table

    def check_used(self) -> None:
        """Refuse a column name or an encoding that had no effect."""
        for role, names in self._new.items():
            option = f"`columns={{{role!r}: …}}`"
            if role not in ROLES and not re.fullmatch(r"(obs|action)_\d+", role):
                raise InputError(f"{option}: no table has a part called {role!r}. They are {listing(ROLES, 30)}.")
            if len(names) > 1 and role != "state":
                raise InputError(f"{option}: only a state can be made of several columns.")
            if role not in self._found:
                raise InputError(f"{option}: no table has the column {listing(names)}.")
        if self.encoding is not None and not self._read_text:
            raise InputError("`encoding` has no effect, since no table is a text file.")
