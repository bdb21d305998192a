"""What can go wrong, in terms a user can act on.

A message names an option as Python does, in backticks: `slack_cost`, or `method='causal'`. The command line
respells those as its flags.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import SupportsFloat


class InputError(ValueError):
    """The data or the options cannot be used. The message says where, and what to change.

    Examples:
        >>> ulterior.fit(demos, world, use="f9")
        Traceback (most recent call last):
        ulterior.errors.InputError: There is no feature column 'f9'...
    """


class FitError(RuntimeError):
    """The input is valid, but no trustworthy answer exists or could be found.

    Examples:
        >>> ulterior.Routes(network, {"minutes": 5}).probability([0, 1])
        Traceback (most recent call last):
        ulterior.errors.FitError: The sums over routes are infinite...
    """


class FitWarning(UserWarning):
    """A fit ended without reaching a trustworthy optimum.

    Examples:
        >>> with warnings.catch_warnings(action="ignore", category=ulterior.FitWarning):
        ...     ulterior.fit(demos, world, max_iterations=1).converged
        False
    """


def listing(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    shown = ", ".join(quoted[:most])
    return shown if len(quoted) <= most else f"{shown} and {len(quoted) - most:,} more"


def number_of(count: SupportsFloat, one: str, many: str | None = None) -> str:
    """A count with its noun, and perhaps its verb: "1 gap", "2 gaps". `many` is by default `one` and an s."""
    return f"{count:,} {one if float(count) == 1 else many or one + 's'}"


@contextmanager
def needs_extra(extra: str, job: str) -> Iterator[None]:
    """Turn a failed import into the command that mends it."""
    try:
        yield
    except ImportError as error:
        raise InputError(
            f"{job} needs the extra {extra!r} ({error.name or error} is missing). "
            f'Install it from the project\'s folder with: pip install ".[{extra}]"'
        ) from None
