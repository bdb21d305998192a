"""What was learned of each column, in words."""

import numpy as np
import polars as pl

from ....errors import listing
from .certain import Certain
from .counts import ACTION, STATE, STRETCH
from .learning import Learning
from .pools import Blend
from .space import Column


def _number(value: float) -> str:
    return f"{value:.6g}".replace("-", "−")


def _rule(column: Column, is_change: bool, amount: float) -> str:
    if not is_change:
        return f"becomes {column.spelled(np.array([amount]))[0]}"
    return "stays" if amount == 0 else f"{'rises' if amount > 0 else 'falls'} by {_number(abs(amount))}"


def _certain(column: Column, rule: Certain, actions: pl.Series) -> str:
    groups: dict[str, list[object]] = {}
    for action, is_change, amount in sorted(zip(actions, *rule, strict=True)):
        groups.setdefault(_rule(column, is_change, amount), []).append(action)
    *special, usual = sorted(groups, key=lambda text: len(groups[text]))
    if len(special) > 3:
        return "follows from the action, with no chance in it"
    cases = [f"{text} under {listing(groups[text], 3)}" for text in special]
    return ", ".join([*cases, f"otherwise {usual}"]) if cases else usual


def _causes(blend: Blend, names: list[str], own: int | None) -> str:
    """The facts that the pools with a real share tell apart. A whole state's own steps name none of its columns."""
    shares = blend.steps.weight @ blend.shares(blend.steps.facts)[1] / blend.steps.weight.sum()
    causes = {"the action": len(np.unique(blend.strengths, axis=0)) > 1}
    for pool, share in zip(blend.pools, shares, strict=True):
        columns = [fact - STATE for fact in pool.facts if 0 <= fact - STATE < len(names)]
        if share < 0.2:
            continue
        causes["the action"] |= ACTION in pool.facts and len(blend.strengths) > 1
        if STRETCH in pool.facts or own in columns:
            causes["its own value"] = True
        others = [repr(names[column]) for column in columns if column != own]
        causes |= dict.fromkeys(["the whole state"] if len(others) > 2 else others, True)
    found = [cause for cause, matters in causes.items() if matters]
    return f", depending on {' and '.join(filter(None, [', '.join(found[:-1]), found[-1]]))}" if found else ""


def _random(blend: Blend, column: Column) -> str:
    axis, steps = blend.axis, blend.steps
    if column.is_number and not axis.points[:, 1].any() and len(blend.changes.step):
        changes = axis.values[steps.outcome] - axis.values[steps.own]
        return f"changes by {_number(changes.min())} to {_number(changes.max())}"
    return f"changes in {np.average(steps.own != steps.outcome, weights=steps.weight):.0%} of the steps"


def account(learning: Learning, actions: pl.Series) -> dict[str, str]:
    space, texts = learning.space, {}
    for place, column in enumerate(space.columns):
        if place in learning.certain:
            rule, values = learning.certain[place], learning.axes[place].values
            texts[column.name] = _certain(column, rule, actions)
            if rule.is_clock and not learning.is_open:
                texts[column.name] += f", as far as {_number(values[-1 if rule.amount[0] > 0 else 0])}"
        elif place in learning.random:
            blend = learning.random[place].blend
            texts[column.name] = _random(blend, column) + _causes(blend, space.names, place)
    if learning.ending is not None:
        blend = learning.ending.blend
        share = np.average(blend.steps.outcome, weights=blend.steps.weight)
        texts["(end)"] = f"comes after {share:.1%} of the steps{_causes(blend, space.names, None)}"
    return texts
