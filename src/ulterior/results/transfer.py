"""Carrying a fitted reward over to another world, and behaving as a mixture."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from ..data.features import Selection
from ..data.labels import find
from ..errors import InputError
from ..interfaces import Starts
from ..kernels.jit import Array
from ..methods.estimate import Apprentice
from ..network.network import Network
from ..reading import AnyWorld
from ..rewards.terms import Effects
from ..tabular.history import remembering
from ..tabular.planning import Plan
from ..tabular.world import World


def matching(old: AnyWorld, new: AnyWorld, selection: Selection) -> AnyWorld:
    """The new world with the old one's history and, unless it has its own, discount and horizon."""
    if isinstance(old, Network) and isinstance(new, Network):
        new = new if new.history == old.history else replace(new, history=old.history)
        return (
            new.simplest_for(selection.columns)
            if not old.turning
            else new
            if new.turning
            else replace(new, turning=True)
        )
    if not (isinstance(old, World) and isinstance(new, World)):
        raise InputError(
            "A reward carries over between two tabular worlds or two networks, not from one kind to the other."
        )
    if new.discount is None and new.horizon is None:
        new = replace(new, discount=old.discount, horizon=old.horizon)
    return new if old.past is None or new.past is not None else remembering(new, old.past.length)


def place_labels(world: AnyWorld) -> pl.Series:
    return world.links if isinstance(world, Network) else world.states


def same_moves(old: AnyWorld, new: AnyWorld) -> Array:
    """For each move of the new world, the old one's with the same labels, or −1."""
    before, after = (world.pairs.select(pl.all().cast(pl.String)) for world in (old, new))
    if before.equals(after):
        return np.arange(len(after))
    if before.columns != after.columns:
        raise InputError("The two networks differ in whether their turns are told apart.")
    joined = after.join(
        before.with_row_index(" "), on=after.columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return joined[" "].cast(pl.Int64).fill_null(-1).to_numpy()


def carried_effects(effects: Effects, old: AnyWorld, new: AnyWorld) -> Effects:
    """Moves and places that the fit never knew get no effect."""
    known = same_moves(old, new) if effects.per == "move" else find(place_labels(new), place_labels(old))
    return effects._replace(values=np.append(effects.values, 0.0)[known])


def carried_starts(starts: Starts, old: AnyWorld, new: AnyWorld) -> Starts:
    """Starts whose place the new world lacks get code −1, which using them reports."""
    if isinstance(old, Network) and isinstance(new, Network):
        codes = find(old.places(starts.unit), new.places(starts.unit))
        return starts._replace(first=codes[starts.first], last=codes[starts.last])
    return starts._replace(first=find(place_labels(old), place_labels(new))[starts.first])


def apprentice_policy(mixture: Apprentice, plan: Plan) -> Array:
    """The one stochastic policy with the mixture's visits; `plan`'s where the mixture never goes."""
    policy, owner = np.atleast_2d(plan.policy), plan.world.state_of
    visits = np.zeros_like(policy)
    np.add.at(visits, (mixture.step, mixture.move), mixture.shares[mixture.owner] * mixture.visits)
    totals = np.array([np.bincount(owner, layer)[owner] for layer in visits])
    return np.divide(visits, totals, out=policy, where=totals > 0).reshape(plan.policy.shape)


def in_turn(
    simulate: Callable[[int, int, int], pl.DataFrame], shares: Array, episodes: int, seed: int | None
) -> pl.DataFrame:
    """Episodes from several policies, each drawn by its share: `simulate(which, how many, seed)`."""
    if episodes < 1:
        raise InputError("Simulate at least one episode.")
    rng = np.random.default_rng(seed)
    counts, numbers = rng.multinomial(episodes, shares / shares.sum()), rng.permutation(episodes)
    tables = []
    for which, own in enumerate(np.split(numbers, np.cumsum(counts)[:-1])):
        if len(own):
            table = simulate(which, len(own), int(rng.integers(2**62)))
            tables.append(table.with_columns(pl.Series(table.columns[0], own[table[:, 0].to_numpy()])))
    return pl.concat(tables).sort(tables[0].columns[0], maintain_order=True)
