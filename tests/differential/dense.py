"""Soft planning on dense arrays. Rewards may have leading axes, and may be complex, to carry a slope."""

from dataclasses import dataclass

import numpy as np
import polars as pl

import ulterior

LONGEST = 12  # decisions in an episode


def soft_maximum(Q, available):
    """Over the last axis, and 0 where nothing is available."""
    is_live = available.any(axis=-1)
    top = np.where(is_live, np.where(available, Q.real, -np.inf).max(axis=-1), 0)
    return top + np.log(policy(Q, top, available).sum(axis=-1) + ~is_live)


def policy(Q, V, available):
    return np.exp(np.where(available, Q - V[..., None], 0)) * available


def _expected(P, V):
    return np.tensordot(V, P, (-1, -1))


def _optimistic(P, V):
    """log E[exp V′]."""
    return soft_maximum(V[..., None, None, :] + np.log(np.where(P > 0, P, 1)), P > 0)


def _stationary(P, r, discount):
    """Policy iteration, with each policy valued by a direct solve."""
    available, V, settled = P.any(axis=2), 0 * r[..., 0], 0
    for _ in range(200):
        Q = r + discount * _expected(P, V)
        backed = soft_maximum(Q, available)
        settled += np.abs((backed - V).real).max() < 1e-11 * (1 + np.abs(V.real).max())
        if settled == 3:
            break
        onward = discount * np.einsum("...sa,sat->...st", policy(Q, backed, available), P)
        V = V + np.linalg.solve(np.eye(len(P)) - onward, (backed - V)[..., None])[..., 0]
    return Q, backed


def plan(P, r, discount, horizon, method):
    """Q and V for each decision, first to last, and after the last."""
    if horizon is None:
        return [_stationary(P, r, discount)] * (LONGEST + 1)
    layers = [(0 * r, 0 * r[..., 0])]
    for _ in range(horizon):
        V = layers[-1][1]
        Q = r + (discount * _expected(P, V) if method == "causal" else _optimistic(P, V))
        layers.append((Q, soft_maximum(Q, P.any(axis=2))))
    return layers[::-1]


def pick(chances, rng):
    """An index, with these odds."""
    totals = np.cumsum(chances)
    assert totals[-1] > 0, "the truth has no finite values"
    return int(np.searchsorted(totals, rng.random() * totals[-1], side="right"))


def walk(P, state, policies, rng):
    """State, action and next state under each of some policies in turn, or until a terminal state."""
    for chances in policies:
        if not P[state].any():
            return
        action = pick(chances[state], rng)
        following = pick(P[state, action], rng)
        yield state, action, following
        state = following


@dataclass(frozen=True)
class Dense:
    """A world with a linear reward."""

    P: np.ndarray  # states × actions × states
    phi: np.ndarray  # states × actions × features
    discount: float
    horizon: int | None
    method: str

    @property
    def available(self):
        return self.P.any(axis=2)

    def world(self):
        return ulterior.World.from_arrays(self.P, self.phi, discount=self.discount, horizon=self.horizon)

    def layers(self, weights):
        return plan(self.P, self.phi @ weights, self.discount, self.horizon, self.method)

    def log_likelihood(self, weights, table):
        step, state, action, following, count = table
        Q, V = map(np.array, zip(*self.layers(weights), strict=True))
        if self.method == "causal":
            return count @ (Q[step, state, action] - V[step, state])
        return count @ ((self.phi @ weights)[state, action] + V[step + 1, following] - V[step, state])

    def simulate(self, weights, episodes, rng):
        """Ragged episodes: each is cut off at random."""
        policies = [policy(Q, V, self.available) for Q, V in self.layers(weights)]
        live, rows = np.flatnonzero(self.available.any(axis=1)), []
        for episode in range(episodes):
            start, length = rng.choice(live), rng.integers(1, (self.horizon or LONGEST) + 1)
            rows += [(episode, step, *move) for step, move in enumerate(walk(self.P, start, policies[:length], rng))]
        return pl.DataFrame(rows, ["episode", "step", "state", "action", "next_state"], orient="row")
