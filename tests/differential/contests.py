"""What a margin method's expert is up against: every deterministic policy, or every route, listed in full."""

from collections import Counter
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from .dense import walk
from .networks import STREETS
from .tables import ACTIONS, random_transitions, transition_table
from .tabular import COLUMNS, labelled

NAMES, STATES = ["f0", "f1", "f2"], ["s0", "s1", "s2", "s3"]


class Field(NamedTuple):
    """The rivals of a share of the episodes."""

    share: float
    totals: np.ndarray  # rivals × features
    divergences: np.ndarray


class Contest(NamedTuple):
    demos: pl.DataFrame
    expert: np.ndarray  # μ_E
    fields: list[Field]
    spreads: np.ndarray
    totals_of: Callable | None = None  # μ of a policy table
    agreement: Callable | None = None  # of the demos with some weights


def _policy_table(policy):
    state, action = np.nonzero(policy)
    return pl.DataFrame(
        {"state": np.array(STATES)[state], "action": np.array(ACTIONS)[action], "probability": policy[policy > 0]}
    )


def _from_table(table):
    policy = np.zeros((len(STATES), len(ACTIONS)))
    for state, action, probability in table.select("state", "action", "probability").rows():
        policy[STATES.index(state), ACTIONS.index(action)] = probability
    return policy


def _bonus(draw, observed):
    """By state and action: what a deterministic policy earns for differing from the expert."""
    return -np.log(0.9 * observed + 0.1 / len(ACTIONS)) if "divergence=kl" in draw else 1 - observed


def _episodes(draw, P, expert):
    """Each state starts some, so all are visited."""
    walks = (walk(P, episode % len(P), [expert] * draw.rng.integers(2, 9), draw.rng) for episode in range(24))
    rows = [(episode, step, *move) for episode, moves in enumerate(walks) for step, move in enumerate(moves)]
    counts = 1 + pl.col("episode") % 3 * draw.trait("frequency", 0.3)
    return pl.DataFrame(rows, COLUMNS, orient="row").with_columns(frequency=counts)


def in_tables(draw):
    rng, discount = draw.rng, draw.option("discount", 1, 0.5, 0.9)
    P = random_transitions(len(STATES), len(ACTIONS), rng)
    phi = rng.normal(size=(*P.shape[:2], len(NAMES))) * [1, 3, 0.4]
    pairs = {"state": np.repeat(STATES, len(ACTIONS)), "action": ACTIONS * len(STATES)}
    features = pl.DataFrame(pairs | dict(zip(NAMES, phi.reshape(-1, len(NAMES)).T, strict=True)))
    draw.options |= {"transitions": transition_table(P, STATES, ACTIONS), "features": features}

    def by_state(policy, paid=phi):
        onward = discount * np.einsum("...sa,sat->...st", policy, P)
        return np.linalg.solve(np.eye(len(P)) - onward, np.einsum("...sa,sak->...sk", policy, paid))

    def action_values(weights):
        return phi @ weights + discount * P @ (by_state(policies) @ weights).max(axis=0)

    policies = np.eye(len(ACTIONS))[list(product(range(len(ACTIONS)), repeat=len(P)))]
    noise = draw.one_of(0, 0, 0.15)
    observed = (1 - noise) * np.eye(len(ACTIONS))[action_values(rng.normal(size=3)).argmax(axis=1)] + noise / 3
    if draw.trait("policy table", 0.3):
        given = draw.option("start", 0.6, "s1", {"s0": 0.25, "s2": 0.75}) or dict.fromkeys(STATES, 1 / len(P))
        start = np.array([({given: 1} if isinstance(given, str) else given).get(state, 0) for state in STATES])
        demos, expert, agreement = _policy_table(observed), start @ by_state(observed), None
    else:
        rows = _episodes(draw, P, observed)
        _, step, state, action, following, count = rows.to_numpy().T
        made = np.zeros(P.shape[:2])
        np.add.at(made, (state, action), count)
        observed, start = made / made.sum(axis=1, keepdims=True), np.bincount(state, count * (step == 0))
        tails = discount * by_state(observed)[following] * rows["episode"].is_last_distinct().to_numpy()[:, None]
        expert, start = (count * discount**step) @ (phi[state, action] + tails) / start.sum(), start / start.sum()
        demos = labelled(rows if "frequency" in draw else rows.drop("frequency"), STATES, ACTIONS)

        def agreement(weights):
            """Bounds, since a margin's weights make actions tie up to its tolerance. If all tie, chance decides."""
            Q = action_values(weights)
            regret = Q.max(axis=1, keepdims=True) - Q
            chance = np.where((regret < 1e-5).all(axis=1, keepdims=True), 1 / len(ACTIONS), 1)
            return np.average((regret == 0) * chance, weights=made), np.average(regret < 1e-5, weights=made)

    if "rivals" in draw:
        policies = rng.dirichlet(np.ones(len(ACTIONS)), (3, len(P)))
        tables = [_policy_table(policy).with_columns(policy=rival) for rival, policy in enumerate(policies)]
        draw.options["rivals"], agreement = pl.concat(tables), None
    field = Field(1, start @ by_state(policies), by_state(policies, _bonus(draw, observed)[..., None])[..., 0] @ start)
    return Contest(
        demos, expert, [field], phi.std(axis=(0, 1)), lambda table: start @ by_state(_from_table(table)), agreement
    )


def _routes(first, last):
    onward = [link for link, (tail, _) in enumerate(STREETS) if tail == STREETS[first][1]]
    return [(last,)] if first == last else [(first, *rest) for link in onward for rest in _routes(link, last)]


def on_network(draw):
    """Trips of links, in a town with no loop."""
    rng, (tail, head) = draw.rng, np.array(STREETS).T
    phi, length = rng.uniform(0.2, 2, (len(STREETS), len(NAMES))) * [1, 3, 0.4], rng.uniform(0.5, 2, len(STREETS))
    links = {"link": range(len(STREETS)), "from_node": tail, "to_node": head, "length": length}
    draw.options |= {"links": links | dict(zip(NAMES, phi.T, strict=True)), "use": NAMES}

    def totals(route):
        return phi[list(route[1:])].sum(axis=0)

    tastes, noise = -rng.uniform(0, 1, 3) / [1, 3, 0.4], draw.one_of(0, 0.2)
    offered = [_routes(*ends) for ends in [(0, 10), (1, 11), (0, 8), (2, 10)] * 4]
    trips = [max(routes, key=lambda route: totals(route) @ tastes + noise * rng.gumbel()) for routes in offered]

    def table(routes):
        return pl.DataFrame({"trip": range(len(routes)), "link": list(map(list, routes))}).explode("link")

    def field(trip, share, rivals):
        missed = [length[list(set(trip) - set(rival))].sum() / length[list(trip[1:])].sum() for rival in rivals]
        return Field(share, np.array(list(map(totals, rivals))), np.array(missed))

    fields = [field(trip, count / len(trips), _routes(trip[0], trip[-1])) for trip, count in Counter(trips).items()]
    if "rivals" in draw:
        rivals = [[draw.one_of(*routes) for routes in offered] for _ in range(3)]
        draw.options["rivals"] = pl.concat(table(routes).with_columns(policy=i) for i, routes in enumerate(rivals))
        fields = [Field(1, np.array([np.mean(list(map(totals, routes)), axis=0) for routes in rivals]), np.zeros(3))]
    return Contest(table(trips), np.mean(list(map(totals, trips)), axis=0), fields, phi.std(axis=0))


CONTESTS = {"tables": in_tables, "network": on_network}
