"""Recorded episodes from tables, lists of arrays, Minari and `imitation`. Nothing is ever unpickled."""

import json
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...data.episodes import DemosLike, Episodes, group
from ...data.labels import Label
from ...data.reader import Reader
from ...data.tables import Table, key
from ...errors import InputError, listing, needs_extra, number_of
from ...machine import require_memory
from .environments import Env, Space, single, time_limit
from .rollout import Episode
from .spaces import Raw, Spaces, flattened

_DAMAGE = (
    OSError,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AssertionError,
    zipfile.BadZipFile,
    pl.exceptions.PolarsError,
)


class Recorded(NamedTuple):
    name: Label
    observations: Raw
    actions: Raw = None
    ended: bool | None = None  # None where the source does not say
    weight: float = 1.0


def _numbered(table: Table, stem: str) -> list[str]:
    matches = [re.fullmatch(rf"{stem}_(\d+)", key(name)) for name in table.frame.columns]
    numbers = [int(match[1]) for match in matches if match]
    if numbers:
        return [f"{stem}_{i}" for i in range(min(max(numbers), len(matches)) + 1)]
    return [stem] if stem in table else []


def _from_table(episodes: Episodes) -> Iterator[Recorded]:
    table = episodes.table
    observed = _numbered(table, "obs") or _numbered(table, "state") or ["obs_0"]
    seen = np.column_stack([table.numbers(name) for name in observed])
    acted = [table.numbers(name, optional=True) for name in _numbered(table, "action")]
    flags = table.flags("terminated")
    for name, start, last, weight in zip(episodes.labels, episodes.first, episodes.last, episodes.weights, strict=True):
        rows = slice(start, last + 1)
        actions, decisions = None, last - start
        if acted:
            actions = np.column_stack([column[rows] for column in acted])
            actions = actions[:-1] if np.isnan(actions[-1]).all() else actions
            decisions = len(actions)
            empty = np.isnan(actions).any(axis=1)
            if empty.any():
                problem = "the action is empty, which only an episode's last row may be."
                raise episodes.error(start + empty.argmax(), problem)
        early = flags[rows][: max(decisions - 1, 0)]
        if early.any():
            raise episodes.error(start + early.argmax(), "it is marked as terminated, yet the episode goes on.")
        yield Recorded(name, seen[rows], actions, bool(flags[rows].any()) if "terminated" in table else None, weight)


def _from_list(episodes: Any) -> Iterator[Recorded]:
    for number, episode in enumerate(episodes):
        if isinstance(episode, tuple):
            if len(episode) > 3:
                raise InputError(f"Episode {number} has {len(episode)} parts; expected (observations, actions, ended).")
            parts = [*episode, None, None][:3]
        elif isinstance(episode, np.ndarray | list):
            parts = [episode, None, None]
        else:
            fields = episode if isinstance(episode, Mapping) else vars(episode)
            spellings = (
                ("observations", "obs"),
                ("actions", "acts", "action"),
                ("terminated", "terminations", "terminal"),
            )
            parts = [next((fields[name] for name in names if name in fields), None) for names in spellings]
        flags = np.ravel(False if parts[2] is None else parts[2])
        if not len(flags) or flags[-1] not in (0, 1) or any(flags[:-1]):
            raise InputError(
                f"Episode {number}: after its observations and actions comes whether it ended, as true or false, or as "
                "a flag for each step of which only the last may be true. Leave rewards out."
            )
        yield Recorded(number, parts[0], parts[1], None if parts[2] is None else bool(flags[-1]))


def _from_npz(path: Path) -> Iterator[Recorded]:
    with np.load(path, allow_pickle=False) as file:
        require_memory(
            2 * sum(member.file_size for member in file.zip.infolist()), f"Reading {path}", "Use fewer episodes."
        )
        cuts, observations, actions, ended = (file[name] for name in ("indices", "obs", "acts", "terminal"))
    parts = (np.split(observations, cuts + np.arange(1, len(cuts) + 1)), np.split(actions, cuts), map(bool, ended))
    return (Recorded(number, *episode) for number, episode in enumerate(zip(*parts, strict=True)))


def _from_arrow(folder: Path) -> Iterator[Recorded]:
    names = [Path(entry["filename"]).name for entry in json.loads((folder / "state.json").read_text())["_data_files"]]
    frame = pl.concat([pl.read_ipc_stream(folder / name, columns=["obs", "acts", "terminal"]) for name in names])
    return (
        Recorded(i, np.array(row["obs"]), np.array(row["acts"]), row["terminal"])
        for i, row in enumerate(frame.iter_rows(named=True))
    )


def _from_minari(folder: Path) -> Iterator[Recorded]:
    # Without its spaces, Minari would build the environment that the file names, which can import code.
    if not {"observation_space", "action_space"} <= json.loads((folder / "metadata.json").read_text()).keys():
        raise InputError(
            f"{folder} does not state its observation and action spaces, and loading it could run "
            "code. Save it again with them."
        )
    with needs_extra("gym", "Reading a Minari data set"):
        from minari import MinariDataset

        for episode in MinariDataset(folder).iterate_episodes():
            yield Recorded(episode.id, episode.observations, episode.actions, bool(episode.terminations[-1]))


def _from_arrays(source: DemosLike) -> list[Recorded] | None:
    """None for a table."""
    if isinstance(source, list | tuple) or hasattr(source, "iterate_episodes"):
        return list(_from_list(source))
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        try:
            if path.suffix.lower() == ".npz":
                return list(_from_npz(path))
            if (path / "state.json").is_file():
                return list(_from_arrow(path))
            for folder in (path, path / "data"):
                if (folder / "metadata.json").is_file():
                    return list(_from_minari(folder))
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(f"{path} cannot be read as recorded episodes: {error}") from None
    return None


def _checked(recorded: Recorded, space: Space, spaces: Spaces) -> Episode:
    where = f"Episode {str(recorded.name)!r}"
    try:
        observations = flattened(space, recorded.observations)
    except (ValueError, TypeError, IndexError, KeyError) as error:
        raise InputError(
            f"{where}: its observations do not fit the environment's, which are "
            f"{spaces.observations} numbers when flattened ({error})."
        ) from None
    if not np.isfinite(observations).all():
        raise InputError(
            f"{where}, step {np.isfinite(observations).all(axis=1).argmin()}: the observation is not finite."
        )
    if recorded.actions is None:
        return Episode(observations, None, bool(recorded.ended), recorded.weight)
    actions = np.asarray(recorded.actions, float)
    if len(observations) - len(actions) not in (0, 1) or actions.size != len(actions) * spaces.low.size:
        raise InputError(
            f"{where} has {len(observations)} observations and actions of shape {actions.shape}; "
            f"an action is {spaces.low.size} number(s)."
        )
    actions = actions.reshape(len(actions), spaces.low.size)
    # A Box action may overshoot, since environments clip; a Discrete one must exist.
    valid = np.isfinite(actions).all(axis=1)
    if spaces.choices:
        valid &= (actions == actions.round()).all(axis=1) & ~spaces.outside(actions)
    if not valid.all():
        step = int(valid.argmin())
        raise InputError(f"{where}, step {step}: the environment has no action {actions[step].tolist()}.")
    return Episode(observations, spaces.encode(actions), bool(recorded.ended), recorded.weight)


def read_episodes(source: DemosLike, env: Env, reader: Reader) -> tuple[list[Episode], tuple[str, ...], pl.Series]:
    """The episodes, notes on how they were read, and their names."""
    spaces, limit = Spaces.of(env), time_limit(env)
    notes: list[str] = []
    recorded = _from_arrays(source)
    if recorded is None:
        grouped = group(reader(source, "demos"), "episode")
        recorded = list(_from_table(grouped))
        notes += grouped.notes
    episodes = [_checked(record, single(env, "observation"), spaces) for record in recorded]
    if len({episode.actions is None for episode in episodes}) > 1:
        raise InputError("Some episodes have actions and others do not. Give them for all, or for none.")
    timed_out = sum(episode.ended and episode.decisions == limit for episode in episodes)
    if timed_out:
        notes.append(
            f"{timed_out} episodes marked as ended are as long as the time limit of {limit}, so they count as cut off."
        )
        episodes = [episode._replace(ended=episode.ended and episode.decisions != limit) for episode in episodes]
    unmarked = [episode for episode, record in zip(episodes, recorded, strict=True) if record.ended is None]
    short = sum(episode.decisions < (limit or 0) for episode in unmarked)
    if short:
        notes.append(
            f"{short} episodes stop before the time limit and count as cut off. "
            "If they truly ended, mark them as terminated."
        )
    clipped = 0 if spaces.choices else sum(spaces.outside(record.actions).sum() for record in recorded)
    if clipped:
        notes.append(f"{number_of(clipped, 'action is', 'actions are')} clipped to the environment's bounds.")
    unfinished = [
        record.name
        for episode, record in zip(episodes, recorded, strict=True)
        if len(episode.observations) == episode.decisions > 0
    ]
    if unfinished:
        notes.append(
            f"The final observation is missing in the episodes {listing(unfinished, 5)}. "
            "The one before stands in for it."
        )
    kept = [episode for episode in episodes if episode.decisions > 0]
    if not kept:
        raise InputError("The demonstrations hold no step.")
    if len(kept) < len(episodes):
        notes.append(
            f"{number_of(len(episodes) - len(kept), 'episode is', 'episodes are')} left out, for holding no step."
        )
    names = [record.name for record, episode in zip(recorded, episodes, strict=True) if episode.decisions > 0]
    return kept, tuple(notes), pl.Series(names)
