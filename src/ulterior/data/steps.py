"""The column `step`, which orders an episode's rows: counts, times written year first, or durations."""

import numpy as np
import polars as pl

from ..kernels.jit import Array
from .tables import Table

_CLOCKS = ("%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d %H:%M")
_DURATION = r"^(?:(\d+) days?,? )?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$"
_NANOSECONDS = {"ns": 1.0, "us": 1e3, "ms": 1e6, "day": 86_400e9}
_LOOKS_TIMED = r"\d[-/mM:]\d|\d\.\d+\.\d"


def read_steps(table: Table) -> Array:
    """Numbers in the order of the steps. They are integers only where the steps are whole counts.

    Times are in microseconds, however they were written, since a model keeps the usual interval between fixes.
    """
    steps = table["step"]
    if steps.dtype.is_temporal():
        if steps.null_count():
            raise table.error(steps.is_null().arg_max() or 0, "'step' is missing.")
        return _elapsed(steps)
    if isinstance(steps.dtype, pl.Categorical | pl.Enum):
        steps = steps.cast(pl.String)
    if steps.dtype == pl.String and steps.head(1).str.contains(_LOOKS_TIMED).any():
        text = steps.str.strip_chars()
        return _durations(table, text) if text.head(1).str.contains(_DURATION).any() else _times(table, text)
    if steps.dtype == pl.String or steps.dtype.is_integer():
        whole = steps.cast(pl.Int64, strict=False)
        if not whole.null_count():
            return whole.to_numpy()
    numbers = table.numbers("step")
    is_whole = (numbers == numbers.round()).all() and np.abs(numbers).max() < 2**53
    return numbers.astype(np.int64) if is_whole else numbers


def _elapsed(times: pl.Series) -> Array:
    ticks = times.to_physical().cast(pl.Int64).to_numpy()
    unit = "day" if times.dtype == pl.Date else getattr(times.dtype, "time_unit", "ns")
    return (ticks - ticks.min()) * _NANOSECONDS[unit] / 1000


def _times(table: Table, text: pl.Series) -> Array:
    plain = text.str.replace(r"^(\d{4})[-/mM](\d\d?)$", "${1}-${2}-1").str.replace_many(["/", "T"], ["-", " "])
    plain = plain.str.replace(r" ?UTC$", "Z")
    # Times with an offset and times without one cannot be put in order, so the first row decides.
    with_offset = plain.head(1).str.contains(r":\d\d(\.\d+)? ?(Z|[-+]\d\d(:?\d\d)?)$").any()
    formats = [f"{clock}%#z" for clock in _CLOCKS] if with_offset else [*_CLOCKS, "%Y-%m-%d"]
    attempts = [pl.col("text").str.to_datetime(form, time_unit="us", time_zone="UTC", strict=False) for form in formats]
    times = pl.DataFrame({"text": plain}).select(pl.coalesce(attempts)).to_series()
    bad = times.is_null() | ~plain.str.contains(r"^\d{4}-").fill_null(False)
    if bad.any():
        row = bad.arg_max() or 0
        raise table.error(
            row,
            f"'step' is {text[row]!r}. Write times year first, as in 2024-01-31 08:05:00, "
            "and give an offset from UTC on all of them or on none.",
        )
    return _elapsed(times)


def _durations(table: Table, text: pl.Series) -> Array:
    parts = text.str.extract_groups(_DURATION).struct.unnest().cast(pl.Float64).to_numpy()
    bad = np.isnan(parts[:, 1])
    if bad.any():
        raise table.error(bad.argmax(), f"'step' is {text[int(bad.argmax())]!r}, not a duration such as 0:12:30.")
    seconds = np.nan_to_num(parts) @ [86_400, 3600, 60, 1]
    if np.isnan(parts[:, 0]).all() and seconds.min() < 3600 and 82_800 < seconds.max() < 86_400:
        problem = f"'step' is {text[int(seconds.argmax())]!r}, a time of day, and episodes may run past midnight."
        raise table.error(seconds.argmax(), f"{problem} Add the date, as in 2024-01-31 23:55:00.")
    return seconds * 1e6
