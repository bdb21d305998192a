"""A world made from the demonstrations themselves, and from whatever laws of motion are given."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from ...data.expressions import mentioned
from ...data.labels import find, union
from ...data.tables import Table, key
from ...errors import InputError, number_of
from ...kernels.interning import Interner
from ...kernels.jit import Array
from .coding import Coding, States, all_labels, parts_for
from .growth import Blueprint, Seeds, grow
from .laws import Called, Held, Law, LawFunction, Written
from .log import Log, Walked, walked
from .motion.account import account
from .motion.axes import Axis
from .motion.learning import Learning, Logged
from .motion.space import Space
from .process import Motion, Process, Seen
from .rules import AVAILABLE, COLUMN, TERMINAL, lists_available
from .sources import coordinates_in
from .vetting import check_labels, refuse_measured_actions, refuse_measured_states

P = TypeVar("P", bound=Process)


class Given(NamedTuple):
    """What the user says of the world, apart from the demonstrations."""

    features: Sequence[Table]
    laws: Mapping[str, str | LawFunction | None]  # None for one that the transitions hold
    rules: Mapping[str, str]
    horizon: int | None = None

    def listing(self, coding: Coding) -> Table | None:
        """The table that says most of which states and actions there are."""
        return max(self.features, key=lambda table: 2 * coding.has_states(table) + ("action" in table), default=None)

    def blueprint(self, space: Space, coding: Coding, actions: pl.Series, holder: Process | None = None) -> Blueprint:
        laws: dict[int, Law] = {}
        for name, law in self.laws.items():
            place = space.names.index(name)
            if law is None:
                assert holder is not None
                laws[place] = Held(holder, space.rows(_real_parts(holder)), place)
            elif callable(law):
                laws[place] = Called(space.columns[place], law, space)
            else:
                laws[place] = Written(space.columns[place], law)
        has_column = any(map(lists_available, self.features))
        rules = {**self.rules, COLUMN: AVAILABLE} if has_column else self.rules
        return Blueprint(space, coding, actions, laws, rules, self.features)


def _real_parts(world: Process) -> pl.DataFrame:
    """Of all states but `(end)`, which is the last."""
    parts = world.state_columns.head(len(world.states) - (world.end >= 0))
    return pl.DataFrame([union(parts["state"]).alias("state")]) if world.coding.is_plain else parts


def estimate(cls: type[P], log: Log, coding: Coding, given: Given, must_end: bool, myopic: bool) -> P:
    """Episodes `must_end` with neither a discount nor a horizon. A `myopic` agent's outcomes need not be seen."""
    assert log.action is not None
    listing, known = given.listing(coding), [log.states]
    if listing is not None and coding.has_states(listing):
        known.append(coding.states(listing))
    elif not coding.widths and not given.laws:
        refuse_measured_states(log)
    notes, actions = check_labels(log), log.action.labels
    if listing is not None and "action" in listing:
        actions = union(actions, coding.actions(listing).labels)
    elif coding.action_width is None:
        refuse_measured_actions(log, log.action)

    labels = all_labels(*known)
    parts = parts_for(labels, *known)
    blueprint = given.blueprint(Space(parts, coding.widths), coding, actions)
    rows = blueprint.space.rows(parts)
    steps = walked(log, labels, must_end and TERMINAL not in given.rules)
    action = log.action.among(actions)[steps.rows]
    refuse_broken_laws(blueprint, rows, log, steps, action)
    if (steps.following < 0).all() and len(given.laws) < len(coding.columns) and not myopic:
        raise InputError(
            "The demonstrations show no step's outcome, so the dynamics cannot be estimated. "
            "Give `transitions`, or laws with `next`."
        )

    coordinates = coordinates_in(given.features, coding, labels)
    seeds = Seeds(rows, steps.terminal[: len(rows)], coordinates, depth=_depths(log, labels, given.horizon))
    weights = np.repeat(log.episodes.weights, np.diff(log.episodes.starts))[steps.rows]
    endings = steps.following == len(rows)
    world = None
    if TERMINAL in given.rules and endings.any():  # The rule may explain some of them.
        unknown = steps._replace(following=np.where(endings, -1, steps.following))
        world, states = _grown(
            cls, blueprint, given, seeds, _logged(rows, unknown, action, weights), steps.state, action
        )
        pairs = world.pair(states[steps.state], action)
        can_end = world.dynamics.matrix @ world.dynamics.terminal > 0
        steps = steps._replace(following=np.where(endings & can_end[pairs], -1, steps.following))
    if world is None or (steps.following == len(rows)).any():
        world, _ = _grown(cls, blueprint, given, seeds, _logged(rows, steps, action, weights), steps.state, action)
    return replace(world, notes=notes + world.notes)


def _depths(log: Log, labels: pl.Series, horizon: int | None) -> Array | None:
    if horizon is None:
        return None
    episodes = log.episodes
    step = np.arange(episodes.starts[-1]) - np.repeat(episodes.first, np.diff(episodes.starts))
    depths = np.full(len(labels), horizon)
    state, following = log.coded(labels)
    np.minimum.at(depths, state, step)
    np.minimum.at(depths, following[following >= 0], step[following >= 0] + 1)
    return depths


def _logged(rows: Array, steps: Walked, action: Array, weights: Array) -> Logged:
    known, end, actions = steps.following >= 0, len(rows), action.max() + 1
    keys = (steps.state[known].astype(np.int64) * actions + action[known]) * (end + 1) + steps.following[known]
    keys, key_of = np.unique(keys, return_inverse=True)
    totals = np.bincount(key_of, weights[known])
    # With whole weights, weight 2 is two episodes.
    times = totals if (weights == weights.round()).all() else np.bincount(key_of)
    pair, following = np.divmod(keys, end + 1)
    ended = following == end
    return Logged(
        rows[pair // actions], pair % actions, rows[following * ~ended], ended, totals, times.astype(np.int64)
    )


def refuse_broken_laws(blueprint: Blueprint, rows: Array, log: Log, steps: Walked, action: Array) -> None:
    checked = np.flatnonzero((steps.following >= 0) & (steps.following < len(rows)) & (action >= 0))
    if not blueprint.laws or not len(checked):
        return
    count = len(blueprint.actions)
    keys, pair = np.unique(steps.state[checked].astype(np.int64) * count + action[checked], return_inverse=True)
    world = blueprint.frontier(rows, keys // count, (keys % count).astype(np.int32))
    for place, law in blueprint.laws.items():
        values, pairs, _ = law(world, rows)
        pairs = np.arange(len(keys)) if pairs is None else pairs
        possible, reached = Interner(np.arange(2)), rows[steps.following[checked], place]
        possible.add(np.column_stack([pairs, values]))
        broken = np.flatnonzero(possible.find(np.column_stack([pair, reached])) < 0)
        if len(broken):
            first, column = broken[0], blueprint.space.columns[place]
            before = rows[steps.state[checked[first]], place]
            start, end, *allowed = column.spelled(np.array([before, reached[first], *values[pairs == pair[first]][:6]]))
            text = f" {law.text!r}" if isinstance(law, Written) else ""
            taken = str(blueprint.actions[int(action[checked[first]])])
            raise log.episodes.error(
                np.flatnonzero(steps.rows)[checked[first]],
                f"{column.name!r} goes from {start} to {end} under action {taken!r}, "
                f"and its law{text} gives {' or '.join(map(str, allowed))}. "
                f"Of {len(checked):,} steps, {number_of(len(broken), 'breaks', 'break')} it. "
                "Mend the law, leave it out to have it estimated, or split episodes where rows are missing.",
            )


def _learning(blueprint: Blueprint, given: Given, seeds: Seeds, logged: Logged) -> Learning:
    space, coordinates = blueprint.space, seeds.coordinates
    coordinates = coordinates[: len(seeds.rows)] if coordinates is not None and len(space.columns) == 1 else None
    axes = {
        place: Axis.of(seeds.rows[:, place], column.is_number, coordinates)
        for place, column in enumerate(space.columns)
        if place not in blueprint.laws
    }
    learning = Learning.of(space, axes, logged, blueprint.actions.cast(pl.String).rank("ordinal").to_numpy() - 1)
    named = set(map(key, mentioned([given.rules.get(TERMINAL, "")])))
    ending = {place for place, name in enumerate(space.names) if key(name) in named or place == seeds.ending_column}
    return learning.opened_by(ending, not ending.isdisjoint(blueprint.laws))


def _limited(seeds: Seeds, blueprint: Blueprint, given: Given, taken: Array) -> Seeds:
    """By a table of features that lists the states, or the pairs. `taken` has rows of a state and an action."""
    coding, listing = blueprint.coding, given.listing(blueprint.coding)
    if listing is None or not coding.has_states(listing):
        return seeds
    seeds = replace(seeds, is_closed=len(given.laws) < len(coding.columns))
    if "action" not in listing:
        return seeds
    ids, parts = coding.states(listing)
    offered = Interner(np.arange(taken.shape[1]))
    offered.add(taken)
    offered.add(
        np.column_stack([blueprint.space.rows(parts)[ids.codes], coding.actions(listing).among(blueprint.actions)])
    )
    return replace(seeds, offered=offered)


def _grown(
    cls: type[P], blueprint: Blueprint, given: Given, seeds: Seeds, logged: Logged, state: Array, action: Array
) -> tuple[P, Array]:
    """The world, and each seed's state in it. The seeds `state` were seen to take `action`."""
    count = len(blueprint.actions)
    taken = np.flatnonzero(np.bincount(state.astype(np.int64) * count + action))
    seeds = _limited(seeds, blueprint, given, np.column_stack([seeds.rows[taken // count], taken % count]))
    learning = _learning(blueprint, given, seeds, logged)
    world, states, depths = grow(cls, blueprint, learning, seeds, given.horizon)

    laws = {name: law if isinstance(law, str) else None for name, law in given.laws.items()}
    texts = account(learning, blueprint.actions)
    codes = states.find(seeds.rows)
    motion = Motion(laws, texts, codes[seeds.ends], depths, learning)
    world = replace(world, motion=motion)
    if len(laws) == len(blueprint.space.columns) and not learning.is_noisy:
        return world, codes
    if not len(logged.weight):
        return replace(world, estimated="nothing"), codes

    pair = world.pair(states.find(logged.state), logged.action)
    seen = Seen(pair, np.where(logged.ended, world.end, states.find(logged.following)), logged.weight, logged.times)
    if pair.min() < 0:  # The rules forbid a logged step. Reading the episodes will name it.
        seen, motion = Seen(*(part[pair >= 0] for part in seen)), motion._replace(learning=None)
    untried = world.moves - len(np.unique(pair))
    note = "The dynamics were estimated from the demonstrations."
    note += f" Of {world.moves:,} state-action pairs, {untried:,} were never tried."
    notes = (*world.notes, note) if learning.is_noisy else world.notes
    for place, rule in learning.certain.items():
        if rule.is_clock and not learning.is_open and not learning.ending:
            name = blueprint.space.names[place]
            notes += (f"{name!r} is a clock, taken to stop at its last value seen. If episodes end, give `terminal`.",)
    estimated = "outcomes" if learning.is_noisy else "rules"
    return replace(world, motion=motion, estimated=estimated, seen=seen, notes=notes), codes


def _remembered(world: Process, rows: Array) -> Logged:
    """The steps that a world was estimated from."""
    pair, following, weight, times = world.seen or Seen(*np.empty((4, 0), int))
    ended = following == world.end
    return Logged(rows[world.state_of[pair]], world.action_of[pair], rows[following * ~ended], ended, weight, times)


def _own_seeds(world: Process, rows: Array) -> Seeds:
    assert world.motion is not None
    coordinates = world.coordinates if len(rows) <= len(world.states) - (world.end >= 0) else None
    return Seeds(rows, np.isin(np.arange(len(rows)), world.motion.ends), coordinates)


def regrown(world: P, given: Given, more: States | None = None) -> P:
    """Under other laws or features, or from `more` first states. It has no features, rules or timing yet."""
    assert world.motion is not None
    parts = _real_parts(world)
    if more is not None:
        is_new = find(more.ids.labels, world.states) < 0
        parts = pl.concat([parts, more.parts.filter(is_new)], how="vertical_relaxed")
    blueprint = given.blueprint(Space(parts, world.coding.widths), world.coding, world.actions, world)
    rows = blueprint.space.rows(parts)
    seeds, logged = _own_seeds(world, rows), _remembered(world, rows)
    if given.horizon is not None:
        depths = world.motion.depths if world.motion.depths is not None else np.zeros(0, int)
        seeds = replace(seeds, depth=np.pad(depths, (0, len(rows) - len(depths))))
    taken = np.empty(0, int) if world.seen is None else world.seen.pair
    return _grown(type(world), blueprint, given, seeds, logged, world.state_of[taken], world.action_of[taken])[0]


def check_laws(world: Process, given: Given, log: Log) -> None:
    """Refuse a step of some other episodes that breaks a law."""
    if log.action is None or not given.laws:
        return
    parts = pl.concat([log.states.parts, _real_parts(world)], how="vertical_relaxed")
    blueprint = given.blueprint(Space(parts, world.coding.widths), world.coding, world.actions, world)
    steps = walked(log, log.state.labels, must_end=False)
    rows = blueprint.space.rows(log.states.parts)
    refuse_broken_laws(blueprint, rows, log, steps, log.action.among(world.actions)[steps.rows])


def as_estimated(world: Process) -> tuple[Blueprint, Array, Learning]:
    """The laws that a world's transitions hold, its states as rows, and what was learned of the other columns."""
    assert world.motion is not None
    parts, learning = _real_parts(world), world.motion.learning
    space = Space(parts, world.coding.widths) if learning is None else learning.space
    given = Given([], dict.fromkeys(world.motion.laws), {})
    blueprint = given.blueprint(space, world.coding, world.actions, world)
    rows = space.rows(parts)
    if learning is None:
        learning = _learning(blueprint, given, _own_seeds(world, rows), _remembered(world, rows)).opened_by((), True)
    return blueprint, rows, learning
