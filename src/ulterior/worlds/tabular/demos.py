"""Demonstrations in a tabular world: every decision as codes, checked against the transitions."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...choice.base import DISCOUNT, Choice, Contest, Likelihood
from ...choice.curvature import ExpandableLikelihood
from ...choice.powers import PowerLikelihood
from ...choice.tabular import Decisions
from ...data.design import Design
from ...errors import InputError
from ...kernels import tallies
from ...kernels.jit import Array, in_parallel, ranges, spans
from ..base import Demonstrations, Relearning, common_fields, discounted
from ..starts import Starts
from .contest import TabularContest
from .ground import Ground
from .history import lift
from .landscape import refuse_long_steps, unseen_share
from .log import CONTINUOUS, Log
from .process import END, Process
from .recounting import Recounting


@dataclass(frozen=True, eq=False, kw_only=True)
class Demos(Demonstrations):
    world: Process
    decisions: Decisions
    first: Array  # by episode: its first state
    ended: Array  # by episode: whether it reached a terminal state
    entry: Array | None = None  # by episode: the decisions of the horizon before its first

    @property
    def lengths(self) -> Array:
        return self.decisions.lengths

    @property
    def digest(self) -> int:
        decisions, past = self.decisions, self.world.past
        if decisions.pair is None:
            chosen = decisions.state if past is None else past.state[decisions.state]
        else:
            chosen = decisions.pair if past is None else past.pair[decisions.pair]
        return zlib.crc32(chosen.astype(np.int32, copy=False).data, zlib.crc32(decisions.bounds.data))

    def starts(self) -> Starts:
        # An episode that ended might have gone on for longer.
        lengths = np.where(self.ended, self.world.horizon or 100 * self.lengths.max(), self.lengths)
        visited = None
        if self.world.gamma == 0:
            visited = np.stack([np.repeat(np.arange(len(lengths)), self.lengths), self.decisions.state])
        return Starts(self.first, lengths, self.weights, entry=self.entry, visited=visited)

    def take(self, episodes: Array) -> Self:
        old, lengths = self.decisions, self.lengths[episodes]
        rows = ranges(old.bounds[episodes], lengths)
        pair = None if old.pair is None else old.pair[rows]
        return replace(
            self._taken(episodes),
            decisions=Decisions(np.append(0, np.cumsum(lengths)), old.state[rows], pair, old.following[rows]),
            first=self.first[episodes],
            ended=self.ended[episodes],
            entry=None if self.entry is None else self.entry[episodes],
        )

    def totals(self) -> sp.csr_array:
        if self.decisions.pair is None:
            raise InputError("To total an episode's reward, its actions must be logged.")
        return discounted(self.decisions.pair, self.lengths, self.world.gamma, self.world.moves)

    def moves_made(self) -> Array:
        sample = slice(None, None, 1 + len(self.decisions.state) // 2000)
        if self.decisions.pair is not None:
            return self.decisions.pair[sample]
        return self._explanations(sample)[0]

    def _explanations(self, which: slice) -> tuple[Array, Array, Array]:
        dynamics = self.world.dynamics
        state, following = self.decisions.state[which].copy(), self.decisions.following[which].copy()
        return tallies.explanations(dynamics.rows, dynamics.chances, dynamics.states, state, following)

    def likelihood(self, choice: Choice) -> Likelihood:
        setup = self.world.setup(choice.rule, int(self.lengths.max()))
        allowed = self.lengths
        if self.world.horizon is not None:
            allowed = self.world.horizon - (np.zeros_like(allowed) if self.entry is None else self.entry)
        if PowerLikelihood.serves(self.decisions, setup, allowed):
            return PowerLikelihood(self.decisions, setup, allowed)
        return ExpandableLikelihood(self.decisions, setup, allowed, DISCOUNT.name in choice.names)

    def uniform_log_likelihood(self) -> float:
        dynamics, decisions = self.world.dynamics, self.decisions
        counts = tallies.count(decisions.state, decisions.bounds, self.weights, dynamics.size)
        total = -counts @ np.log(np.maximum(dynamics.choices, 1))
        if decisions.pair is None:
            _, chances, decision = self._explanations(slice(None))
            total += np.repeat(self.weights, self.lengths) @ np.log(np.bincount(decision, chances))
        return float(total)

    def shortsighted(self) -> Sequence[Self]:
        return self._under_discounts_below(self.world.gamma)

    def relearning(self) -> Relearning:
        if not self.world.has_estimated_dynamics:
            return super().relearning()
        recounting = Recounting(self.world, self.decisions, self.weights)

        def relearned(weights: Array, part: int, parts: int) -> Demos:
            world, decisions = recounting(weights, part, parts)
            return replace(self, world=world, decisions=decisions, weights=weights)

        return relearned

    def in_pieces(self, count: int) -> Self:
        old = self.decisions
        episode, piece = np.divmod(np.arange(len(self.weights) * count), count)
        skipped = self.lengths[episode] * piece // count
        bounds = np.append(old.bounds[episode] + skipped, old.bounds[-1])
        pieces = {"labels": pl.Series(np.arange(len(episode))), "weights": self.weights[episode], "design": Design()}
        entry = skipped + (0 if self.entry is None else self.entry[episode])
        first = old.state[np.minimum(bounds[:-1], len(old.state) - 1)]
        pieces |= {"first": first, "ended": self.ended[episode] & (piece == count - 1), "entry": entry, "rows": None}
        return replace(self, decisions=replace(old, bounds=bounds), **pieces)  # type: ignore[arg-type]

    def unseen_share(self) -> float:
        pair, past = self.decisions.pair, self.world.past
        if self.world.estimated != "moves" or pair is None:
            return 0.0
        counts = np.repeat(self.design.counts(self.weights), self.lengths)
        return unseen_share(pair if past is None else past.pair[pair], counts)

    def cloning(self, counts: Array, onward: float) -> tuple[Self, Array]:
        return replace(self, world=self.world.timed(discount=0.0, horizon=None)), np.log(counts)

    def contest(self, divergence: str | None) -> Contest:
        if self.entry is not None:
            raise InputError(
                "The margin methods need episodes that all begin at the first decision. Use `method='causal'`."
            )
        return TabularContest.of_episodes(self.world, self.decisions, self.weights, self.first, self.ended, divergence)


def _entries(log: Log, world: Process) -> Array | None:
    """How many decisions of the horizon had passed when each episode began; None if none had."""
    episodes = log.episodes
    if world.horizon is None or world.clock == "own":
        return None
    if world.clock is None:
        begins = np.zeros(1) if episodes.steps is None else episodes.steps[episodes.first]
        if np.ptp(begins) == 0:
            return None
        raise episodes.error(
            episodes.first[begins.argmax()],
            "it begins at a later step than others do, which matters with a horizon. Fit with `clock='own'` if each "
            "episode's first row is its first decision, or with `clock='shared'` if all steps count on one clock.",
        )
    if episodes.steps is None or episodes.steps.dtype.kind != "i":
        raise InputError(f"`clock='shared'` needs a column 'step' of whole numbers in {episodes.table.name}.")
    skips = np.diff(episodes.steps) != 1
    skips[episodes.last[:-1]] = False
    if skips.any():
        raise episodes.error(skips.argmax() + 1, "on a shared clock each step must be 1 more than the one before.")
    entry = episodes.steps[episodes.first] - world.first_step
    if entry.min() < 0:
        raise episodes.error(episodes.first[entry.argmin()], f"the model's clock starts at step {world.first_step}.")
    return entry if entry.any() else None


class _Indexer:
    """Codes a log for a world without history. Errors name the row that a decision came from."""

    def __init__(self, log: Log, world: Process) -> None:
        self.log, self.world = log, world
        episodes = log.episodes
        self.state, self.following = log.coded(world.states)
        self._refuse_unknown_states()
        self.first = self.state[episodes.first]
        self.action = None if log.action is None else log.action.among(world.actions)
        closing = log.closing
        if log.action is None:
            closing = closing | world.terminal[self.state[episodes.last]]
        self.bounds = episodes.starts - np.append(0, np.cumsum(closing))
        self.lengths = np.diff(self.bounds)
        self.decides = None
        if closing.any():
            self.decides = np.ones(len(self.state), bool)
            self.decides[episodes.last[closing]] = False
            self.state, self.following = self.state[self.decides], self.following[self.decides]
            self.action = None if self.action is None else self.action[self.decides]
        if not episodes.weights[self.lengths > 0].any():
            raise InputError(f"{episodes.table.name} holds no decision: every episode is a single state.")

    def _refuse_unknown_states(self) -> None:
        log, episodes = self.log, self.log.episodes
        source = "the demonstrations that the model was fitted to" if self.world.estimated else "the transitions"
        source = "the model's cells" if self.world.ground else source
        if self.state.min() < 0:
            label = log.state(self.state.argmin())
            hint = f" {CONTINUOUS}" if "." in label and not self.world.coding.widths else ""
            raise episodes.error(self.state.argmin(), f"state {label} is not in {source}.{hint}")
        unknown = (self.following[episodes.last] < 0) & (log.final >= 0) & ~log.terminated
        if unknown.any():
            label = log.final_state(unknown.argmax())
            raise episodes.error(episodes.last[unknown.argmax()], f"next state {label} is not in {source}.")

    def row(self, decision: int) -> int:
        return decision if self.decides is None else int(np.flatnonzero(self.decides)[decision])

    def error(self, decision: int, problem: str) -> InputError:
        return self.log.episodes.error(self.row(decision), problem)

    def name(self, code: int) -> str:
        return repr(END if code < 0 else str(self.world.states[int(code)]))

    def refuse_overlong(self, entry: Array | None) -> None:
        horizon = self.world.horizon
        reach = self.lengths if entry is None else self.lengths + entry
        if horizon is not None and reach.max() > horizon:
            episode = reach.argmax()
            problem = f"the episode reaches {reach.max():,} decisions, more than the horizon of {horizon:,}."
            beyond = max(self.bounds[episode + 1] - (reach.max() - horizon), self.bounds[episode])
            raise self.error(min(beyond, len(self.state) - 1), problem)

    def unsettled_endings(self) -> Array:
        """The decisions marked as terminated whose outcome is not a terminal state."""
        endings = self.bounds[1:][self.log.terminated & (self.lengths > 0)] - 1
        return endings[(self.following[endings] < 0) | ~self.world.terminal[self.following[endings]]]

    def pairs(self) -> Array | None:
        if self.action is None and not self.world.has_moves_for_actions:
            return None
        if self.world.ground is not None:
            self._refuse_long_steps(self.world.ground)
        pair = self.world.pair(self.state, self.following if self.action is None else self.action)
        if pair.min() >= 0:
            return pair
        bad = int(pair.argmin())
        here = self.name(self.state[bad])
        if self.log.action is None:
            why = "was never seen in fitting" if self.world.estimated == "moves" else "is not available"
            raise self.error(bad, f"the move from {here} to {self.name(self.following[bad])} {why}.")
        why = ", which is terminal. Leave a final state's action empty" if self.world.terminal[self.state[bad]] else ""
        raise self.error(bad, f"action {self.log.action(self.row(bad))} is not available in state {here}{why}.")

    def _refuse_long_steps(self, ground: Ground) -> None:
        places = ground.embedded(self.world.points)
        rows = np.arange(len(self.state)) if self.decides is None else np.flatnonzero(self.decides)
        refuse_long_steps(self.log, rows, ground.lengths(places[self.following] - places[self.state]), ground)

    def check_outcomes(self, pair: Array | None, unsettled: Array) -> None:
        """Give each ending a terminal outcome, and refuse a step that the transitions rule out."""
        world, dynamics = self.world, self.world.dynamics
        arrays = (dynamics.rows, dynamics.states, self.state, np.empty(0, np.int32) if pair is None else pair)
        bad = -1 if world.end >= 0 else tallies.settle(*arrays, dynamics.terminal, self.following, unsettled)
        if bad >= 0:
            here = self.name(self.state[bad])
            raise self.error(bad, f"it is marked as terminated, but it leads from state {here} to no terminal state.")
        if pair is not None and world.estimated:  # Estimated dynamics rule nothing out.
            return
        parts = spans(len(self.state), 200_000)
        for bad in in_parallel(lambda span: tallies.first_impossible(*arrays, self.following, span), parts):
            if bad >= 0:
                here, there = self.name(self.state[bad]), self.name(self.following[bad])
                move = f"no action in state {here} can" if pair is None else f"{world.describe(pair[bad])} cannot"
                raise self.error(bad, f"by the transitions, {move} lead to state {there}.")

    def fill_sure_outcomes(self, pair: Array) -> None:
        """A last decision with one possible outcome has a known one."""
        dynamics = self.world.dynamics
        last = self.bounds[1:][self.lengths > 0] - 1
        unknown = last[self.following[last] < 0]
        entry = dynamics.indptr[pair[unknown]]
        sure = (dynamics.indptr[pair[unknown] + 1] == entry + 1) & (dynamics.indices[entry] < dynamics.states)
        self.following[unknown[sure]] = dynamics.indices[entry[sure]]


def index(log: Log, world: Process) -> Demos:
    """Check a log against a world, and code it."""
    episodes, base = log.episodes, world.base
    indexer = _Indexer(log, base)
    entry = _entries(log, base)
    indexer.refuse_overlong(entry)
    unsettled = indexer.unsettled_endings()
    if base.end >= 0:
        indexer.following[unsettled] = base.end
    pair = indexer.pairs()
    indexer.check_outcomes(pair, unsettled)
    notes = episodes.notes
    if pair is None:
        notes += ("There is no action column, so each move's possible actions are summed over.",)
    else:
        indexer.fill_sure_outcomes(pair)
    outcome = indexer.following[np.maximum(indexer.bounds[1:] - 1, 0)]
    return Demos(
        world=world,
        **common_fields(replace(episodes, notes=notes)),
        rows=episodes,
        decisions=lift(Decisions(indexer.bounds, indexer.state, pair, indexer.following), world, indexer.error),
        first=indexer.first,
        ended=(outcome >= 0) & base.terminal[outcome] & (indexer.lengths > 0),
        entry=entry,
    )
