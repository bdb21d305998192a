"""Blends of pooled counts, and their leave-one-out Brier score.

`pools` is (indptr, outcomes, counts, totals, is_change): the CSR rows of all pools together, and by pool whether its
outcomes are changes and not values. `lattice` is (points, changes, lookup): each value's place, each change, and the
value at each place, or −1. A pool of strength α and N counts weighs α N / (α + N): never more than its counts.
"""

import numpy as np

from .jit import Array, inline, kernel

Pools = tuple[Array, Array, Array, Array, Array]
Lattice = tuple[Array, Array, Array]
Trials = tuple[Array, Array, Array]  # with an observation left out: pools' counts, chances of it, inner products
NEGLIGIBLE = 1e-4  # as a pool's share of a blend


@inline
def _target(lattice: Lattice, is_change: bool, own: int, outcome: int) -> int:
    """A change stops at the lattice's edge, and does not enter a hole in it."""
    if not is_change:
        return outcome
    points, changes, lookup = lattice
    x = min(max(points[own, 0] + changes[outcome, 0], 0), lookup.shape[0] - 1)
    y = min(max(points[own, 1] + changes[outcome, 1], 0), lookup.shape[1] - 1)
    return own if lookup[x, y] < 0 else lookup[x, y]


@kernel
def explaining(lattice: Lattice, own: Array, outcome: Array) -> tuple[Array, Array]:
    """Each step and change such that the change leads from the step's own value to its outcome."""
    steps, changes = [0 for _ in range(0)], [0 for _ in range(0)]
    for step in range(len(own)):
        for change in range(len(lattice[1])):
            if _target(lattice, True, own[step], change) == outcome[step]:
                steps.append(step)
                changes.append(change)
    return np.array(steps), np.array(changes)


@kernel
def apportioned(step: Array, cell: Array, weight: Array) -> Array:
    """By EM: for each entry, the chance that its step belongs to its cell, among the cells that could hold it."""
    counts, share = np.ones(cell.max() + 1), np.empty(len(step))
    for _ in range(40):
        totals = np.zeros(len(weight))
        for i in range(len(step)):
            totals[step[i]] += counts[cell[i]]
        for i in range(len(step)):
            share[i] = counts[cell[i]] / totals[step[i]]
        counts[:] = 0
        for i in range(len(step)):
            counts[cell[i]] += weight[step[i]] * share[i]
    return share


@kernel
def unclaimed(
    own: Array, action: Array, outcome: Array, share: Array, by_own: Array, by_outcome: Array, size: int, actions: int
) -> tuple[Array, Array, Array, Array]:
    """Entries of (value, action, neighbour, about the chance that no other action there leads to that neighbour).

    `by_own` and `by_outcome` sort the steps. A neighbour that only the pair's own steps show is left to those.
    """
    leaving, entering = (
        np.searchsorted(own[by_own], np.arange(size + 1)),
        np.searchsorted(outcome[by_outcome], np.arange(size + 1)),
    )
    entries, free = np.empty((3, 2 * actions * len(own)), np.int64), np.empty(2 * actions * len(own))
    place, used = np.full(size, -1), 0
    for value in range(size):
        for chosen in range(actions):
            start = used
            for i in range(leaving[value] - entering[value + 1] + entering[value], leaving[value + 1]):
                is_way_back = i < leaving[value]
                step = by_outcome[entering[value + 1] + i - leaving[value]] if is_way_back else by_own[i]
                neighbour = own[step] if is_way_back else outcome[step]
                if neighbour == value if is_way_back else action[step] == chosen:
                    continue
                if place[neighbour] < start:
                    place[neighbour], free[used] = used, 1.0
                    entries[0, used], entries[1, used], entries[2, used] = value, chosen, neighbour
                    used += 1
                if not is_way_back:
                    free[place[neighbour]] *= 1 - 0.99 * share[step]
    return entries[0, :used], entries[1, :used], entries[2, :used], free[:used]


@kernel
def left_out(pools: Pools, lattice: Lattice, rows: Array, own: Array, outcome: Array, removed: Array) -> Trials:
    """For observations × pools of `rows`, each less what is `removed`. Observations are the results' last axis.

    A pool's row is written out only when it differs from the observation's before, so sort them.
    """
    indptr, outcomes, counts, totals, is_change = pools
    size, width = rows.shape
    sizes, chances, products = np.zeros((width, size)), np.zeros((width, size)), np.zeros((width, width, size))
    dense, inner = np.zeros((width, len(lattice[0]))), np.zeros((width, width))
    spans, is_new = np.zeros((width, 2), np.int64), np.zeros(width, np.bool_)
    for i in range(size):
        for j in range(width):
            is_new[j] = i == 0 or rows[i, j] != rows[i - 1, j] or (is_change[j] and own[i] != own[i - 1])
            if is_new[j]:
                for entry in range(spans[j, 0], spans[j, 1]):
                    dense[j, _target(lattice, is_change[j], own[i - 1], outcomes[entry])] = 0.0
                spans[j, 0], spans[j, 1] = indptr[max(rows[i, j], 0)], indptr[rows[i, j] + 1]
                for entry in range(spans[j, 0], spans[j, 1]):
                    dense[j, _target(lattice, is_change[j], own[i], outcomes[entry])] += counts[entry]
            if rows[i, j] >= 0 and totals[rows[i, j]] > removed[i, j] * (1 + 1e-9):
                sizes[j, i] = totals[rows[i, j]] - removed[i, j]
                chances[j, i] = (dense[j, outcome[i]] - removed[i, j]) / sizes[j, i]
        for j in range(width):
            for k in range(j + 1):
                if is_new[j] or is_new[k]:
                    short, long = (j, k) if spans[j, 1] - spans[j, 0] < spans[k, 1] - spans[k, 0] else (k, j)
                    total = 0.0
                    for entry in range(spans[short, 0], spans[short, 1]):
                        total += (
                            counts[entry] * dense[long, _target(lattice, is_change[short], own[i], outcomes[entry])]
                        )
                    inner[j, k] = total
                if sizes[j, i] > 0 and sizes[k, i] > 0:
                    lost = removed[i, j] * (dense[k, outcome[i]] - removed[i, k]) + removed[i, k] * dense[j, outcome[i]]
                    products[j, k, i] = products[k, j, i] = (inner[j, k] - lost) / (sizes[j, i] * sizes[k, i])
    return sizes, chances, products


@kernel
def brier(trials: Trials, times: Array, strengths: Array, slopes: Array) -> Array:
    """Each observation's score, less 1. `slopes` gets the derivative of Σ times · score by each log strength."""
    sizes, chances, products = trials
    width, size = sizes.shape
    weights, overlaps = np.empty((width, size)), np.zeros((width, size))
    total, square, hit = np.full(size, 1e-300), np.zeros(size), np.zeros(size)
    for j in range(width):
        for i in range(size):
            weights[j, i] = strengths[j] * sizes[j, i] / (strengths[j] + sizes[j, i])
            total[i] += weights[j, i]
    for j in range(width):
        for k in range(width):
            for i in range(size):
                overlaps[j, i] += products[j, k, i] * weights[k, i]
        for i in range(size):
            overlaps[j, i] /= total[i]
    for j in range(width):
        for i in range(size):
            square[i] += weights[j, i] / total[i] * overlaps[j, i]
            hit[i] += weights[j, i] / total[i] * chances[j, i]
    for j in range(width):
        for i in range(size):
            overlaps[j, i] = (overlaps[j, i] - square[i] - chances[j, i] + hit[i]) * weights[j, i] ** 2 / total[i]
        slopes[j] = 2 * np.dot(overlaps[j], times) / strengths[j]
    return square - 2 * hit


@kernel
def strengthen(trials: Trials, times: Array, strengths: Array, is_free: Array, rounds: int) -> None:
    """Lower the score by resilient steps on the log strengths, which cross its long plateaus quickly."""
    steps, slopes, before = np.full(len(strengths), 0.7), np.zeros(len(strengths)), np.zeros(len(strengths))
    for _ in range(rounds):
        brier(trials, times, strengths, slopes)
        for j in range(len(strengths)):
            if slopes[j] * before[j] < 0:
                steps[j], slopes[j] = steps[j] / 2, 0.0
            elif slopes[j] * before[j] > 0:
                steps[j] = min(1.2 * steps[j], 1.0)
            before[j] = slopes[j]
            if is_free[j]:
                strengths[j] = min(max(strengths[j] * np.exp(-np.sign(slopes[j]) * steps[j]), 1e-4), 1e6)


@kernel
def shares(totals: Array, rows: Array, strengths: Array, action: Array) -> Array:
    """Of each pool, in the blend for each of `rows`."""
    result = np.zeros(rows.shape)
    for i in range(len(rows)):
        whole = kept = 0.0
        for j in range(rows.shape[1]):
            if rows[i, j] >= 0:
                result[i, j] = 1 / (1 / strengths[action[i], j] + 1 / totals[rows[i, j]])
                whole += result[i, j]
        for j in range(rows.shape[1]):
            result[i, j] *= j == 0 or result[i, j] > NEGLIGIBLE * whole
            kept += result[i, j]
        for j in range(rows.shape[1]):
            result[i, j] /= kept
    return result


@kernel
def blend(
    pools: Pools, lattice: Lattice, rows: Array, own: Array, share: Array, is_kept_whole: Array, room: int
) -> tuple[Array, Array, Array]:
    """Entries of (which of `rows`, value, chance). A pool that is kept whole gives one, whose value is −1 − its row."""
    indptr, outcomes, counts, totals, is_change = pools
    which, values, chances = np.empty(room, np.int32), np.empty(room, np.int32), np.zeros(room)
    place, used = np.full(len(lattice[0]), -1), 0
    for i in range(len(rows)):
        start = used
        for j in range(rows.shape[1]):
            row = rows[i, j]
            if share[i, j] > 0 and is_kept_whole[j]:
                which[used], values[used], chances[used] = i, -1 - row, share[i, j]
                used += 1
            elif share[i, j] > 0:
                for entry in range(indptr[row], indptr[row + 1]):
                    target = _target(lattice, is_change[j], own[i], outcomes[entry])
                    if place[target] < start:
                        place[target], which[used], values[used] = used, i, target
                        used += 1
                    chances[place[target]] += share[i, j] * counts[entry] / totals[row]
    return which[:used], values[:used], chances[:used]
