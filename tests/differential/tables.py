"""Worlds that are given by their transitions and features, with expressions, conditions and attributes."""

from dataclasses import replace

import numpy as np
import polars as pl

import ulterior

from .tabular import Tabular, draw_timing, labelled
from .worlds import is_old

ACTIONS = ["wait", "go", "jump"]
AGES = np.linspace(-1, 1, 60)  # by episode; so many that the likelihood is interpolated


def random_transitions(states, actions, rng):
    P = rng.random((states, actions, states)) ** 3 * (rng.random((states, actions, states)) < 0.6)
    P[np.arange(states), :, np.roll(np.arange(states), -1)] += 0.05
    return P / P.sum(axis=2, keepdims=True)


def transition_table(P, states, actions):
    state, action, following = np.nonzero(P)
    rows = pl.DataFrame({"state": state, "action": action, "next_state": following, "probability": P[P > 0]})
    return labelled(rows, states, actions)


def _draw_terms(draw, P, cost, height, zone):
    """{item of `use`: {name: values by state and action}}."""
    go = np.array(ACTIONS) == "go"
    extras = [
        {"height": {"height": height[:, None]}},
        {"next_height": {"next_height": P @ height}},
        {"climb=max(next_height - height, 0)": {"climb": (P * (height - height[:, None, None]).clip(0)).sum(axis=2)}},
        {
            "far=(sqrt(abs(height)) if action in ('go', 'jump') else -1)": {
                "far": np.where([0, 1, 1], np.abs(height[:, None]) ** 0.5, -1)
            }
        },
        {
            "log(1 + exp(height)) * (action == 'go')": {
                "log(1 + exp(height)) * (action == 'go')": np.outer(np.logaddexp(0, height), go)
            }
        },
    ]
    terms = {"cost": {"cost": cost}} | draw.one_of(*extras)
    if draw.option("categories", 0.2, "zone"):
        terms["zone"] = {"zone=2": zone[:, None] == 2}
    return terms


def _draw_attribute(draw, effort):
    """{item of `use`: {name: values by context, state and action}}, or nothing."""
    if not draw.trait("attribute", 0.35):
        return {}
    if not draw.trait("continuous attribute", 0.4):
        return {"old*effort": {"old*effort": np.multiply.outer(is_old(np.arange(2)), effort)}}
    return {"aged=exp(age)*effort": {"aged": np.multiply.outer(np.exp(AGES), effort)}}


def _draw_limits(draw, P, height, by_move):
    """The transitions that are left, and the table by move, which may gain a column."""
    P, is_open = P.copy(), np.ones(P.shape[:2], bool)
    if draw.trait("column available", 0.2):
        is_open[1, 2] = is_open[2, 0] = False
        by_move = by_move.with_columns(available=is_open.ravel().astype(int))
    elif draw.option("available", 0.25, "action != 'jump' or height > 0"):
        is_open[height <= 0, 2] = False
    if draw.option("terminal", 0.25, "height > 1.9"):
        is_open[-1] = False
    return P * is_open[..., None], by_move


def draw_world(draw):
    rng, size = draw.rng, draw.one_of(5, 6)
    states, timing = [f"s{state}" for state in range(size)], draw_timing(draw)
    whole, (cost, effort) = random_transitions(size, 3, rng), rng.normal(size=(2, size, 3))
    height, zone = np.append(rng.uniform(-1.5, 1.5, size - 1), 2), 1 + (np.arange(size) == 2)
    by_state = pl.DataFrame({"state": states, "height": height, "zone": zone})
    pairs = {"state": np.repeat(states, 3), "action": ACTIONS * size}
    by_move = pl.DataFrame({**pairs, "cost": cost.ravel(), "effort": effort.ravel()})
    P, by_move = _draw_limits(draw, whole, height, by_move)
    terms = _draw_terms(draw, whole, cost, height, zone) | _draw_attribute(draw, effort)

    names = [name for item in terms.values() for name in item]
    values = [values for item in terms.values() for values in item.values()]
    features = dict(zip(names, np.broadcast_arrays(*values, np.zeros((1, size, 3))), strict=False))
    truth = dict(zip(names, [-0.8, *rng.normal(0, 0.7, len(names) - 1)], strict=True))
    clock = draw.option("clock", 0.5, "own", "shared") if timing["horizon"] else None
    hides_actions = draw.trait("hidden actions", 0.1)

    def table(rows):
        rows = labelled(rows, states, ACTIONS)
        if clock == "own":
            rows = rows.with_columns(pl.col("step") + pl.col("episode") % 3)
        if "continuous attribute" in draw:
            rows = rows.with_columns(age=AGES[rows["episode"].to_numpy() % len(AGES)])
        return rows.drop("action") if hides_actions else rows

    tables = {"transitions": transition_table(whole, states, ACTIONS), "features": [by_move, by_state]}
    if not draw.has("available", "terminal", "clock", "discount=estimate") and draw.chance(0.3):
        given = {name: draw.options.pop(name) for name in ("discount", "horizon") if name in draw.options}
        draw.traits |= set(given)
        tables = {"world": ulterior.World.from_tables(**tables, **given)}
    world = Tabular(
        truth=truth,
        P=P,
        features=features,
        starts=np.arange(size - 1),
        states=states,
        actions=ACTIONS,
        table=table,
        lateness=2 if clock == "shared" else 0,
        hides_actions=hides_actions,
        **timing,
    ).with_spreads()
    if draw.option("history", 0.2, 1):
        world, terms = _with_revisits(world), [*terms, "revisit"]
    draw.options |= tables | {"use": draw.one_of(list, ", ".join)(terms)}
    return replace(world, spreads=None) if "continuous attribute" in draw else world


def _with_revisits(world):
    size = len(world.P)
    earlier, current = np.divmod(np.arange(size * (size + 1)), size)
    is_remembered = np.arange(size) == earlier[:, None] - 1
    return world.remembering().with_feature("revisit", np.einsum("sat,st->sa", world.P[current], is_remembered), -1.0)
