"""Between an object and the section of a file that holds it."""

from collections.abc import Callable
from typing import TypeVar, overload

from ..data.archive import Document

T = TypeVar("T")
SELECTION = "columns levels formulas categories whole"


@overload
def pick(value: None, keys: str) -> None: ...
@overload
def pick(value: object, keys: str) -> Document: ...
def pick(value: object, keys: str) -> Document | None:
    """The attributes that `keys` lists. To rename one, map its new name to its key where it is written and read."""
    return None if value is None else {key: getattr(value, key) for key in keys.split()}


def entries(section: Document, keys: str, optional: bool = False) -> Document:
    """What `pick` wrote. Keys that came later in a format are `optional`."""
    return {key: section[key] for key in keys.split() if key in section or not optional}


def rebuilt(make: Callable[..., T], section: Document | None) -> T | None:
    return None if section is None else make(**section)
