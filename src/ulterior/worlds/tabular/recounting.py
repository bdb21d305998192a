"""The same episodes in a world whose dynamics are estimated again, from only some of the steps."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ...choice.tabular import Decisions
from ...data.lookup import find_sorted
from ...errors import FitError
from ...kernels.dynamics import Dynamics
from ...kernels.jit import Array
from ..dealing import dealt
from .estimation import as_estimated
from .growth import Transitions
from .history import lift, remembering
from .laws import lawful
from .process import Process


class _Recounter:
    """Estimates a world's dynamics again, for the same pairs, with other weights on the steps that it has seen."""

    def __init__(self, world: Process) -> None:
        assert world.seen is not None
        self.world, self.seen = world, world.seen
        blueprint, self.rows, self.learning = as_estimated(world)
        self.lawful = lawful(blueprint.laws, world, self.rows)

    def __call__(self, weight: Array) -> Dynamics:
        world, seen, learning = self.world, self.seen, self.learning.reweighted(weight)
        found = Transitions(self.rows.shape[1], learning, is_closed=True)
        found.states.add(self.rows)
        arrivals = self.lawful._replace(rows=self.lawful.rows.copy())
        found.add(world.state_of, world.action_of, learning.moved(self.rows[world.state_of], world.action_of, arrivals))
        dynamics, _ = found.dynamics(world.end >= 0)
        # A step that is left out stays possible, so that its episode can still be followed and ends as it did.
        traces = sp.csr_array((np.full(len(seen.pair), 1e-14), (seen.pair, seen.following)), dynamics.matrix.shape)
        return Dynamics.of(dynamics.first, dynamics.matrix + traces, dynamics.pools)


class Recounting:
    def __init__(self, world: Process, decisions: Decisions, weights: Array) -> None:
        base, past = world.base, world.past
        if base.seen is None or base.motion is None or decisions.pair is None:
            raise FitError("the model file does not hold the transitions that they were estimated from")
        self.world, self.seen, self.weights, self.recount = world, base.seen, weights, _Recounter(base)
        pair, following = decisions.pair, decisions.following
        if past is not None:
            pair, following = past.pair[pair], np.where(following < 0, -1, past.state[following])
        self.decisions = Decisions(decisions.bounds, base.state_of[pair], pair, following)

        size = np.int64(len(base.states))
        keys = self.seen.pair * size + self.seen.following
        order, made = np.argsort(keys), pair * size + following
        found = find_sorted(made, keys[order])
        is_known = (following >= 0) & (found >= 0)
        self.step = order[found[is_known]]
        self.episode = np.repeat(np.arange(len(weights)), decisions.lengths)[is_known]
        totals = self._totals(weights)
        # A last step whose outcome is sure has it filled in, and so may be counted here and not there.
        self.are_own = bool(
            (totals > self.seen.weight * 0.999).all() and totals.sum() <= self.seen.weight.sum() + 1.001 * weights.sum()
        )
        self.scale = self.seen.weight / np.maximum(totals, 1e-300)

    def _totals(self, weights: Array) -> Array:
        return np.bincount(self.step, weights[self.episode], len(self.seen.weight))

    def __call__(self, weights: Array, part: int, parts: int) -> tuple[Process, Decisions]:
        """If the steps are not these episodes' own, one of so many parts of them is left out."""
        seen = self.seen
        if self.are_own:
            counts = self._totals(weights) * self.scale
        else:
            counts = seen.weight * (1 - dealt(seen.times, part, parts) / seen.times)
        base = self.world.base
        world = replace(base, dynamics=self.recount(counts), whole=None)
        if self.world.past is None:
            return world, self.decisions
        world = remembering(world, self.world.past.length)
        return world, lift(self.decisions, world, lambda _, problem: FitError(problem))
