"""With no transitions to check a log against, a slip of the pen would pass for another state or action."""

import numpy as np
import polars as pl

from ...data.labels import Ids
from ...errors import listing
from .log import CONTINUOUS, NOT_THERE, Log

_FRACTION = r"^-?\d*\.\d+(e-?\d+)?$"


def refuse_measured_states(log: Log) -> None:
    """Fractional labels that seldom repeat are measurements, not states."""
    if 2 * len(log.state.labels) <= min(len(log.state.codes), 2000):
        return
    for part in log.states.parts:
        fractional = part.str.contains(_FRACTION) if part.dtype == pl.String else pl.Series([False])
        if fractional.any():
            row = (log.state.codes == fractional.arg_max()).argmax()
            raise log.episodes.error(row, f"state {log.state(row)} looks like a measurement, not a label. {CONTINUOUS}")


def refuse_measured_actions(log: Log, action: Ids) -> None:
    count = len(action.labels)
    if action.labels.dtype != pl.String or count <= 10 or count <= min(len(action.codes) / 10, 50):
        return
    fractional = action.labels.str.contains(_FRACTION)
    if fractional.sum() > count / 2:
        row = (action.codes == fractional.arg_max()).argmax()
        problem = f"action {action(row)} is one of {count:,} values, and looks like a measurement, not a label."
        raise log.episodes.error(row, f"{problem} Cut the actions into bins with `bins={{'action': WIDTH}}`.")


def _written_as_missing(ids: Ids) -> pl.Series:
    return ids.labels.cast(pl.String).str.to_lowercase().is_in(NOT_THERE)


def check_labels(log: Log) -> tuple[str, ...]:
    """Refuse what is surely wrong, and return notes on what may be."""
    episodes = log.episodes
    finals = np.full(len(log.state.codes), -1)
    finals[episodes.last] = log.final
    episodes.table.one_spelling("state", log.state, Ids(log.state.labels, finals), error=episodes.error)
    if log.action is not None:
        episodes.table.one_spelling("action", log.action, error=episodes.error)
        missing = _written_as_missing(log.action)
        if missing.any():
            row = (log.action.codes == missing.arg_max()).argmax()
            raise episodes.error(
                row, f"action {log.action(row)} is missing, which only an episode's last row's may be."
            )
    odd = log.state.labels.filter(_written_as_missing(log.state))
    return (f"Check state {listing(odd)}: is it missing? It counts as a state of its own.",) if len(odd) else ()
