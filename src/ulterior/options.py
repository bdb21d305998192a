"""The options of one call. Each object takes those that it uses, and whatever is left over is refused."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple

from .errors import InputError, listing

Progress = Callable[[str], None]
# An apostrophe within a word opens nothing.
_QUOTED = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*"|`[^`]*`)""")


def quiet(_: str) -> None:
    """Progress that nobody watches."""


def split_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """Names given as a list, or joined by commas that stand outside brackets and quotes."""
    items = _split(names) if isinstance(names, str) else names or ()
    return tuple(item.strip() for item in items if item.strip())


def _split(text: str) -> list[str]:
    masked = _QUOTED.sub(lambda match: "_" * len(match[0]), text)
    cuts, depth = [-1], 0
    for mark in re.finditer(r"[][(){},]", masked):
        depth = max(depth + (mark[0] in "([{") - (mark[0] in ")]}"), 0)
        if mark[0] == "," and not depth:
            cuts.append(mark.start())
    return [text[start + 1 : stop] for start, stop in pairwise([*cuts, len(text)])]


def as_mapping(value: object, name: str, form: str) -> Mapping[str, Any]:
    """The value of the option `name`, or an empty one. `form` says what its keys and values are."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise InputError(f"`{name}` takes {{{form}}}.")
    return value


class Offer(NamedTuple):
    """A value for an option that the user did not ask for, and which is therefore not refused if nothing takes it."""

    value: object


class Options:
    """None means not given. Every way of taking an option also checks its value."""

    def __init__(self, **options: object) -> None:
        self._given = {name: value for name, value in options.items() if value is not None}
        offers = {name: given.value for name, given in options.items() if isinstance(given, Offer)}
        self._given |= offers
        self._taken = set(offers)

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def peek(self, name: str) -> Any:
        """An option's value, without claiming to use it."""
        return self._given.get(name)

    def take(self, name: str) -> Any:
        self._taken.add(name)
        return self._given.get(name)

    def replacing(self, **options: object) -> "Options":
        """With other values for some. Taking one from the copy counts here too."""
        other = Options(**self._given | options)
        other._taken = self._taken
        return other

    def names(self, name: str) -> tuple[str, ...]:
        return split_names(self.take(name))

    def mapping(self, name: str, form: str) -> Mapping[str, Any]:
        return as_mapping(self.take(name), name, form)

    def one_of(self, name: str, choices: Collection[str], default: str) -> str:
        value = self.take(name)
        if value is not None and value not in choices:
            raise InputError(f"`{name}` is {value!r}; choose from {listing(choices)}.")
        return value or default

    def whole(self, name: str, least: int, default: int = 0) -> int:
        value = self.take(name)
        if value is None:
            return default
        if not isinstance(value, Integral) or int(value) < least:
            raise InputError(f"`{name}` is {value}; it must be a whole number, at least {least}.")
        return int(value)

    def positive(self, name: str, default: float = 0.0, *, infinite: bool = False) -> float:
        value = self.take(name)
        if value is None:
            return default
        if not isinstance(value, Real) or not float(value) > 0 or (math.isinf(value) and not infinite):
            raise InputError(f"`{name}` is {value}; it must be a positive number.")
        return float(value)

    def refuse_rest(self, where: str) -> None:
        """Refuse the first option that nothing took."""
        for name in self._given:
            if name not in self._taken:
                raise InputError(f"`{name}` has no effect {where}.")
