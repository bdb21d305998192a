"""What an agent does in a tabular world, under a fitted reward."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ...choice.base import BEST, Apprentice
from ...data.reader import Reader
from ...errors import FitError, InputError
from ...kernels.jit import Array
from ...kernels.planners import Planner, Setup
from ...options import Options
from ..base import Behaviour, Demonstrations, Parameters, RewardLike
from ..forecasts import Forecaster, Outlook
from ..measures import Cells, Measure
from ..starts import Starts
from . import drawing, planning
from .course import Course
from .demos import Demos
from .history import base_states
from .planning import LONG_RUN, Plan
from .process import END, Process

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TabularBehaviour(Behaviour):
    world: Process

    @property
    def _setup(self) -> Setup:
        return self.world.setup(self.learned.rule, int(self.learned.starts.last.max()))

    @cached_property
    def _plan(self) -> Plan:
        return Plan(self.world, self._setup, self.learned.reward)

    def plan(self, reward: RewardLike | None = None) -> Plan:
        return self._plan if reward is None else Plan(self.world, self._setup, reward)

    def _mixed_policy(self, mixture: Apprentice) -> Array:
        """The one stochastic policy with the mixture's visits; the plan's where the mixture never goes."""
        planned, state_of = self._plan.policy, self.world.state_of
        policy = np.atleast_2d(planned)
        visits = np.zeros_like(policy)
        np.add.at(visits, (mixture.step, mixture.move), mixture.shares[mixture.policy] * mixture.visits)
        totals = np.array([np.bincount(state_of, layer)[state_of] for layer in visits])
        return np.divide(visits, totals, out=policy, where=totals > 0).reshape(planned.shape)

    def policy(self) -> pl.DataFrame:
        table, mixture = self._plan.table(), self.learned.policy
        return table if mixture is None else table.with_columns(probability=self._mixed_policy(mixture).ravel())

    def _lasting(self, steps: int | None) -> Starts:
        """The demonstrations' starts, for episodes of so many steps or else of their own lengths."""
        starts = self.learned.starts
        return starts if steps is None else starts._replace(last=np.full(len(starts.last), steps))

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        mixture, starts = self.learned.policy, self._lasting(steps)
        behaviour = TabularBehaviour(self.world, self.learned._replace(starts=starts))
        plan = behaviour._plan if steps is not None and self._setup.horizon != self.world.horizon else self._plan
        planner = plan.planner if mixture is None else planning.following(self.world, self._mixed_policy(mixture))
        return planning.simulate(self.world, planner, starts, episodes, seed)

    def places(self) -> pl.DataFrame:
        world, tally = self.world, self.learned.tally
        states, first_pairs = np.unique(world.state_of, return_index=True)
        preference = np.logaddexp.reduceat(self.learned.reward, first_pairs)
        if world.ground:  # Its neighbours' rewards would blur it.
            preference = np.full(len(world.states), np.nan)
            preference[world.state_of[drawing.stays(world)]] = self.learned.reward[drawing.stays(world)]
            preference = preference[states]
        table = pl.DataFrame({"state": world.states.gather(states), "preference": preference})
        if tally is not None:
            table = table.with_columns(visits=np.add.reduceat(tally.by_move(world.moves), first_pairs))
        return table.drop_nans().sort("preference", descending=True, maintain_order=True)

    def _time_spent(self) -> Array:
        """By state, with no history."""
        world, starts = self.world, self.learned.starts.checked()
        if self.learned.rule == "maxent":
            raise InputError("Where the time is spent needs a policy that holds at every step. Use `method='causal'`.")
        follower = planning.following(
            world.timed(discount=LONG_RUN),
            self._plan.policy if self.learned.policy is None else self._mixed_policy(self.learned.policy),
        )
        visits = follower.visits(np.bincount(starts.first, starts.weights, len(world.states)))
        state_of = base_states(world)[world.state_of]
        return np.bincount(state_of, visits / visits.sum(), len(world.base.states))

    def occupancy(self) -> pl.DataFrame:
        return self.world.base.state_columns.with_columns(share=self._time_spent())

    def draw_occupancy(self, ax: "Axes") -> None:
        drawing.draw_states(self.world, ax, self._time_spent(), "share of the time")

    @property
    def _account(self) -> Mapping[str, str]:
        motion = self.world.base.motion
        if motion is None:
            return {}
        laws = {name: f"follows the law {law or 'that a function gave'}" for name, law in motion.laws.items()}
        texts = {**laws, **motion.account}
        return {name: texts[name] for name in (*self.world.coding.columns, END) if name in texts}

    def facts(self) -> list[tuple[str, str | float]]:
        return [(f"  {name}", text) for name, text in self._account.items()]

    def details(self, gaps: int) -> dict[str, object]:
        details: dict[str, object] = {}
        if self._account:
            details["dynamics"] = dict(self._account)
        if self.world.ground:
            details["reach"] = self.world.ground.reach
        return details

    def highlight(self) -> tuple[str, pl.DataFrame] | None:
        return ("Places, best first; trust those with many visits", self.places()) if self.learned.by_place else None

    def measures(self, demos: Demonstrations) -> Mapping[str, Measure]:
        if self.learned.rule != BEST:
            return {}
        assert isinstance(demos, Demos)
        decisions = demos.decisions
        if decisions.pair is None:
            raise InputError(
                "A margin method is scored by agreement with the actions, so the demonstrations need them."
            )
        steps = decisions.step if demos.entry is None else decisions.step + np.repeat(demos.entry, demos.lengths)
        agreed = np.diff(np.append(0, np.cumsum(self._plan.agreement(steps, decisions.pair)))[decisions.bounds])
        shares = agreed / np.where(demos.lengths, demos.lengths, np.nan)
        return {"agreement": Measure(shares, demos.weights * demos.lengths)}

    def cells(self) -> Cells:
        """The pairs of the visited states."""
        world, tally, planner = self.world, self.learned.tally, self._plan.planner
        assert tally is not None
        layers, firsts = np.unique(tally.layer, return_index=True)
        parts = []
        for layer, entries in zip(layers, np.split(np.arange(len(tally.move)), firsts[1:]), strict=True):
            planner.enter(layer)
            observed = np.bincount(tally.move[entries], tally.times[entries], world.moves)
            offered = np.bincount(world.state_of, observed)[world.state_of]
            moves = np.flatnonzero(offered)
            parts.append((moves, offered[moves], observed[moves], offered[moves] * planner.policy[moves]))
        move, offered, observed, predicted = map(np.concatenate, zip(*parts, strict=True))
        return Cells(move, offered, observed, predicted, "choices of a state and action", "probability of an action")

    def _starts(self, start: planning.StartLike) -> Starts:
        """The demonstrations' own or, from a given `start`, episodes as long as theirs that begin with the horizon."""
        starts = self.learned.starts
        if start is None:
            return starts.checked()
        mass = planning.as_start(self.world, start)
        states = np.flatnonzero(mass)
        lengths, length_of = np.unique(starts.last, return_inverse=True)
        weights = np.outer(mass[states], np.bincount(length_of, starts.weights))
        return Starts(np.repeat(states, len(lengths)), np.tile(lengths, len(states)), weights.ravel())

    def _solve(self, planner: Planner, reward: Array, parameters: Parameters) -> None:
        planner.rediscount(parameters.get("discount", self.world.gamma))
        if not planner.solve(np.array(reward)):
            raise FitError("The values are infinite at the weights, or within their own uncertainty.")

    def course(self, options: Options, reader: Reader, steps: int) -> Forecaster:
        course, planner = Course(self.world, self._starts(options.take("start")), steps), self._setup.planner()

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            self._solve(planner, reward, parameters)
            return Outlook(0.0, course.totals(planner).ravel())

        return Forecaster(course.keys, predict)

    def forecaster(self, options: Options, reader: Reader) -> Forecaster:
        starts = self._starts(options.take("start"))
        states, shares = starts.first, starts.weights / starts.weights.sum()
        remaining, planner = planning.decisions_left(self.world, starts), self._setup.planner()
        if starts.visited is not None:  # At discount 0 no decision leads to the next, so each is a start.
            episode, states = starts.visited
            shares, remaining = shares[episode], remaining[episode]

        def predict(reward: Array, parameters: Parameters) -> Outlook:
            self._solve(planner, reward, parameters)
            policy = planner.policy[: len(reward)].copy()  # With a horizon, it is the first decision's.
            value, visits = planner.outlook(states, shares, remaining)
            return Outlook(value, visits, policy)

        return Forecaster(self.world.pairs, predict)

    def draw(self, ax: "Axes") -> None:
        # As in `places`, a state is not favoured for having been seen to lead to few others.
        self.world.draw(ax, self.learned.reward - self.world.neutral_effects()[self.world.state_of])
