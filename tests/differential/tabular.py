"""A dense tabular world, however it is described to `fit`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import polars as pl

from .dense import LONGEST, plan, policy, walk
from .worlds import DEARER, DenseWorld, summed, weighted

COLUMNS = ("episode", "step", "state", "action", "next_state")
ESTIMATED = 0.7  # the true discount, where the fit is to find it


@dataclass(frozen=True, kw_only=True)
class Tabular(DenseWorld):
    P: np.ndarray  # states × actions × states
    features: dict  # each by context, state and action; episode e is in context e modulo their number
    discount: float
    horizon: int | None = None
    method: str = "causal"
    starts: np.ndarray  # the states in which episodes begin
    states: list  # their labels
    actions: list
    table: Callable  # from rows to the demos
    lateness: int = 0  # the latest step at which an episode may enter
    hides_actions: bool = False
    hides_ends: bool = False  # whether the table leaves out where an episode's last decision led

    @property
    def available(self):
        return self.P.any(axis=2)

    @property
    def moves(self):
        return list(product(self.states, self.actions))

    @property
    def shared_features(self):
        return {name: values[0].ravel() for name, values in self.features.items()}

    def with_spreads(self):
        return replace(self, spreads={name: values[:, self.available].std() for name, values in self.features.items()})

    def dearer(self):
        name = next(iter(self.features))
        return replace(self, features=self.features | {name: DEARER * self.features[name]})

    def _rewards(self, parameters):
        r = weighted(self.features, parameters)
        return r + parameters["effects"].reshape(len(r), 1, *r.shape[2:]) if "effects" in parameters else r

    def _plan(self, parameters):
        """The rewards, and Q and V: each by batch, context and then step."""
        r = self._rewards(parameters)
        discount = np.reshape(parameters.get("discount", self.discount), (-1, 1, 1, 1))
        layers = plan(self.P, r, discount, self.horizon, self.method)
        Q, V = zip(*(layers if self.horizon else layers[:1]), strict=True)
        return r, np.stack(Q, axis=2), np.stack(V, axis=2)

    def _coded(self, rows):
        episode, step, *move = rows.select(COLUMNS).to_numpy().T
        contexts = len(next(iter(self.features.values())))
        return episode % contexts, step if self.horizon else 0 * step, *move

    def simulate(self, parameters, acting, rng):
        """`acting` says which of the batch acts, by episode and step."""
        _, Q, V = self._plan(parameters)
        policies, rows = policy(Q, V, self.available), []
        for episode, members in enumerate(acting):
            first = rng.integers(self.lateness + 1) if episode else 0
            steps = range(first, rng.integers(first + 2, (self.horizon or LONGEST) + 1))
            own = [policies[members[step], episode % Q.shape[1], step if self.horizon else 0] for step in steps]
            moves = walk(self.P, self.starts[episode % len(self.starts)], own, rng)
            rows += [(episode, step, *move) for step, move in enumerate(moves, first)]
        return pl.DataFrame(rows, COLUMNS, orient="row")

    def terms(self, parameters, rows):
        r, Q, V = self._plan(parameters)
        context, step, state, action, following = self._coded(rows)
        here = V[:, context, step, state]
        if self.hides_actions:
            chances = policy(Q[:, context, step, state], here, self.available[state])
            return np.log((chances * self.P[state, :, following]).sum(axis=-1))
        ahead = Q[:, context, step, state, action]
        if self.method == "causal":
            return ahead - here
        is_open = rows["episode"].is_last_distinct().to_numpy() & self.hides_ends
        return np.where(is_open, ahead, r[:, context, state, action] + V[:, context, step + 1, following]) - here

    def values(self, parameters, rows):
        """At discount 0, every logged decision counts."""
        rows = rows.filter(pl.col("episode").is_first_distinct() | (self.discount == 0))
        context, step, state, *_ = self._coded(rows)
        return summed(self._plan(parameters)[2][:, context, step, state], rows["episode"].to_numpy())

    def totals(self, parameters, rows):
        context, _, state, action, _ = self._coded(rows)
        elapsed = rows.select(pl.int_range(pl.len()).over("episode")).to_series().to_numpy()
        earned = self._rewards(parameters)[:, context, state, action] * self.discount**elapsed
        return summed(earned, rows["episode"].to_numpy())

    def remembering(self):
        """With a history of 1. State (1 + earlier) × states + current has no earlier state if it is a first one."""
        size = len(self.P)
        earlier, current = np.divmod(np.arange(size * (size + 1)), size)
        P = np.zeros((len(current), len(self.actions), size + 1, size))
        P[np.arange(len(current)), :, current + 1] = self.P[current]
        prefixes = ["", *(f"{state} > " for state in self.states)]
        return replace(
            self,
            P=P.reshape(len(current), len(self.actions), -1),
            features={name: values[:, current] for name, values in self.features.items()},
            states=[prefixes[before] + self.states[now] for before, now in zip(earlier, current, strict=True)],
            table=lambda rows: self.table(rows.with_columns(pl.col("state", "next_state") % size)),
            spreads=None,
        )

    def with_feature(self, name, values, weight):
        """One that is the same in every context."""
        shape = next(iter(self.features.values())).shape
        features = self.features | {name: np.broadcast_to(values, shape)}
        return replace(self, features=features, truth=self.truth | {name: weight})


def draw_discount(draw):
    """The true one, of a world with no horizon that may also do without dynamics."""
    if "discount=estimate" in draw:
        return ESTIMATED
    draw.option("discount", 1, 0.5, 0.9)
    return draw.option("discount", 0.25, 0)


def draw_timing(draw):
    """The discount, the horizon and the rule, as fields of a `Tabular`."""
    horizon = draw.option("horizon", 0.35, 5, 8)
    if horizon and "intentions" not in draw and draw.option("method", 0.35, "maxent"):
        return {"discount": 1.0, "horizon": horizon, "method": "maxent"}
    draw.option("method", 0.2, "causal")
    if "discount" in draw:
        return {"discount": ESTIMATED, "horizon": horizon}
    return {"discount": draw.option("discount", 0.5 if horizon else 1, 0.5, 0.9, 0.99) or 1.0, "horizon": horizon}


def labelled(rows, states, actions):
    """The rows with labels in place of numbers."""
    state, action, following = rows.select(COLUMNS[2:]).to_numpy().T
    states, actions = pl.Series(states), pl.Series(actions)
    return rows.with_columns(state=states[state], action=actions[action], next_state=states[following])
