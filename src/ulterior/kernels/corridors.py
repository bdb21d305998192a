"""Values, choices and flows within *corridors*: small graphs, each of the vertices that matter to some trips.

A corridor's vertex 0 stands for having stopped, and the others follow in order of their value, so that most arcs
lead to an earlier one and sweeps in that order settle quickly. Its arcs are *entries*. All corridors lie end to end:
`layout` is (starts, vertex, indptr, head, arc), where `head` counts from a corridor's start and arc −1 stops.
`terms` is (rewards by arc with 0 last, own features × entries, their weights, scales by the graph's vertex).
"""

import math
from typing import Any

import numpy as np

from .bellman import exponentiate
from .jit import Array, Span, helper, kernel
from .lanes import larger, peak, put, row, spread

_TOLERANCE = 1e-11
_MOST_SWEEPS = 3000  # for one linear solve; beyond them routes go round almost for ever


@kernel
def cut(graph: Any, reverse: Any, flow: Array, value: Array, least: float, end: int, number: Array) -> Any:
    """One corridor's vertex, arc counts, head and arc: what has over the `least` flow, and can still reach the end."""
    (indptr, head), (entering, tail) = graph, reverse
    found = [end]
    number[end] = 0
    for there in found:
        for arc in range(entering[there], entering[there + 1]):
            if number[tail[arc]] < 0 and flow[tail[arc]] > least:
                number[tail[arc]] = 0
                found.append(tail[arc])
    vertices = np.array(found)
    vertices = vertices[np.argsort(-value[vertices])]
    number[vertices] = np.arange(1, len(vertices) + 1)
    room = 1 + (indptr[vertices + 1] - indptr[vertices]).sum()
    counts, heads, arcs, used = (
        np.zeros(len(vertices) + 1, np.int32),
        np.empty(room, np.int32),
        np.empty(room, np.int32),
        0,
    )
    for i, vertex in enumerate(vertices):
        start = used
        for arc in range(indptr[vertex], indptr[vertex + 1]):
            heads[used], arcs[used] = number[head[arc]], arc
            used += number[head[arc]] > 0
        if vertex == end:
            heads[used], arcs[used] = 0, -1
            used += 1
        counts[i + 1] = used - start
    number[vertices] = -1
    return np.concatenate((np.array([end]), vertices)).astype(np.int32), counts, heads[:used].copy(), arcs[:used].copy()


@kernel
def link_flows(by_link: Any, rewards: Array, flow: Array, value: Array, arcs: Array) -> Array:
    """For each of some arcs, the flow on the link that it enters, from the flows and values of the vertices."""
    link, bounds, entering, tail, head = by_link
    result, known = np.zeros(len(arcs)), np.full(len(bounds), np.nan)
    for i, own in enumerate(arcs):
        if own < 0 or link[own] < 0:
            continue
        if np.isnan(known[link[own]]):
            known[link[own]] = 0.0
            for arc in entering[bounds[link[own] + 1] : bounds[link[own] + 2]]:
                if flow[tail[arc]] > 0:
                    known[link[own]] += flow[tail[arc]] * math.exp(rewards[arc] + value[head[arc]] - value[tail[arc]])
        result[i] = known[link[own]]
    return result


@kernel
def entries_of(layout: Any, tails: Array, corridors: Array, arcs: Array, ends: Array, size: int) -> Array:
    """For arcs sorted by corridor, each one's entry or −1. Arc −1 is the stop at the corridor's end."""
    starts, vertex, indptr, _, arc = layout
    entries, place, current = np.full(len(arcs), -1), np.full(size, -1), -1
    for i, corridor in enumerate(corridors):
        if corridor != current:
            current = corridor
            for v in range(starts[corridor] + 1, starts[corridor + 1]):
                place[vertex[v]] = v
        v = place[ends[corridor] if arcs[i] < 0 else tails[arcs[i]]]
        for entry in range(indptr[v], indptr[v + 1] if v > starts[corridor] else 0):
            if arc[entry] == arcs[i]:
                entries[i] = entry
    return entries


@kernel
def _workspace(layout: Any) -> Any:
    """Rewards, log chances and chances by entry; scales and two more arrays by vertex; a corridor's own indptr."""
    starts, _, indptr, _, _ = layout
    vertices, entries = np.diff(starts).max(), np.diff(indptr[starts]).max()
    return np.empty((3, entries + 8)), np.empty((3, vertices)), np.empty(vertices + 1, np.uint32)


@helper
def _enter(layout: Any, terms: Any, corridor: int, work: Any) -> int:
    starts, vertex, indptr, _, arc = layout
    rewards, features, weights, scales = terms
    by_entry, by_vertex, rows = work
    start, size = starts[corridor], starts[corridor + 1] - starts[corridor]
    first = indptr[start]
    for v in range(size):
        rows[v + 1], by_vertex[0, v] = indptr[start + v + 1] - first, scales[vertex[start + v]]
    rows[0] = 0
    for entry in range(rows[size]):
        by_entry[0, entry] = rewards[arc[first + entry]]
    for k in range(len(weights)):
        for entry in range(rows[size]):
            by_entry[0, entry] += weights[k] * features[k, first + entry]
    return size


@helper
def _back_up(head: Array, size: int, values: Array, work: Any) -> float:
    """Set the chances, their logarithms and the residual, and return its largest size."""
    by_entry, by_vertex, rows = work
    reward, logs, chances, scale, residual = by_entry[0], by_entry[1], by_entry[2], by_vertex[0], by_vertex[1]
    for v in range(1, size):
        best, sharpness = -np.inf, 1 / scale[v]
        for entry in range(rows[v], rows[v + 1]):
            logs[entry] = reward[entry] + values[np.uint32(head[entry])]
            best = max(best, logs[entry])
        for entry in range(rows[v], rows[v + 1]):
            logs[entry] = chances[entry] = (logs[entry] - best) * sharpness
        residual[v] = best - values[v]
    exponentiate(chances, np.int64(0), np.int64(rows[size]))
    worst = 0.0
    for v in range(1, size):
        total = 0.0
        for entry in range(rows[v], rows[v + 1]):
            total += chances[entry]
        shift, share = math.log(total), 1 / total
        for entry in range(rows[v], rows[v + 1]):
            chances[entry] *= share
            logs[entry] -= shift
        residual[v] += scale[v] * shift
        worst = max(worst, abs(residual[v])) if residual[v] == residual[v] else np.inf
    return worst


@helper
def _improve(head: Array, size: int, values: Array, work: Any, goal: float) -> bool:
    """One Newton step, by Gauss-Seidel sweeps until one changes less than the `goal`."""
    by_entry, by_vertex, rows = work
    chances, residual, change = by_entry[2], by_vertex[1], by_vertex[2]
    for v in range(size):
        change[v] = 0.0
    for _ in range(_MOST_SWEEPS):
        moved = 0.0
        for v in range(1, size):
            total = residual[v]
            for entry in range(rows[v], rows[v + 1]):
                total += chances[entry] * change[np.uint32(head[entry])]
            moved = max(moved, abs(total - change[v]))
            change[v] = total
        if moved <= goal:
            break
    # Under values that are far too high, circling seems to pay. Part of that step mends them; a rise never ends.
    lowest, highest = 0.0, 0.0
    for v in range(size):
        values[v] += change[v]
        lowest, highest = min(lowest, change[v]), max(highest, change[v])
    return moved <= goal or -lowest > highest


@kernel
def solve(layout: Any, terms: Any, values: Array, wanted: Any, logs: Array, span: Span) -> bool:
    """Improve `values` until they hold, and set the `logs` of the chances of the wanted (bounds, entries)."""
    starts, _, indptr, heads, _ = layout
    work = _workspace(layout)
    for corridor in range(span[0], span[1]):
        size, first = _enter(layout, terms, corridor, work), indptr[starts[corridor]]
        own, head, is_settled = values[starts[corridor] : starts[corridor + 1]], heads[first:], False
        for _ in range(40):
            error = _back_up(head, size, own, work)
            goal = _TOLERANCE + 1e-15 * abs(own[size - 1])
            is_settled = error <= goal
            if is_settled or not error < np.inf:
                break
            if not _improve(head, size, own, work, max(0.05 * error * min(error, 1.0), goal / 2)):
                break
        if not is_settled:
            return False
        for i in range(wanted[0][corridor], wanted[0][corridor + 1]):
            logs[i] = work[0][1, wanted[1][i] - first]
    return True


@helper
def _push(head: Array, size: int, work: Any, goal: float) -> None:
    """Pass the mass in by_vertex[1] on by the chances until it has stopped, adding it up in by_vertex[2]."""
    by_entry, by_vertex, rows = work
    chances, waiting, passed = by_entry[2], by_vertex[1], by_vertex[2]
    for v in range(size):
        passed[v] = 0.0
    for _ in range(10 * _MOST_SWEEPS):
        is_done = True
        for v in range(size - 1, 0, -1):
            mass = waiting[v]
            if abs(mass) > goal:
                waiting[v], is_done = 0.0, False
                passed[v] += mass
                for entry in range(rows[v], rows[v + 1]):
                    waiting[np.uint32(head[entry])] += chances[entry] * mass
        if is_done:
            break


@kernel
def pull_back(layout: Any, terms: Any, values: Array, wanted: Any, counts: Array, sources: Any, span: Span) -> Any:
    """Of Σ counts · `logs` + Σ masses · values, for `sources` of (bounds, vertices, masses): the derivatives by
    each arc's reward, each own weight and each log scale.
    """
    starts, vertex, indptr, heads, arc = layout
    rewards, features, weights, scales = terms
    by_arc, by_weight, by_scale = np.zeros(len(rewards)), np.zeros(len(weights)), np.zeros(len(scales))
    work = _workspace(layout)
    (flows, logs, chances), (scale, waiting, passed), rows = work
    for corridor in range(span[0], span[1]):
        size, start = _enter(layout, terms, corridor, work), starts[corridor]
        first, whole = indptr[start], 0.0
        head = heads[first:]
        _back_up(head, size, values[start:], work)
        waiting[:size], flows[: rows[size]] = 0.0, 0.0
        for i in range(wanted[0][corridor], wanted[0][corridor + 1]):
            entry = wanted[1][i] - first
            v = np.searchsorted(rows[: size + 1], entry, "right") - 1
            flows[entry] += counts[i] / scale[v]
            waiting[v] -= counts[i] / scale[v]
            waiting[head[entry]] += counts[i] / scale[v]
            by_scale[vertex[start + v]] -= counts[i] * logs[entry]
            whole = max(whole, abs(counts[i]))
        for i in range(sources[0][corridor], sources[0][corridor + 1]):
            waiting[sources[1][i] - start] += sources[2][i]
            whole = max(whole, abs(sources[2][i]))
        _push(head, size, work, 1e-13 * whole)
        for v in range(1, size):
            entropy = 0.0
            for entry in range(rows[v], rows[v + 1]):
                flows[entry] += passed[v] * chances[entry]
                by_arc[arc[first + entry]] += flows[entry]
                entropy -= chances[entry] * logs[entry]
            by_scale[vertex[start + v]] += passed[v] * scale[v] * entropy
        for k in range(len(weights)):
            for entry in range(rows[size]):
                by_weight[k] += flows[entry] * features[k, first + entry]
    return by_arc, by_weight, by_scale


@helper
def _slopes(head: Array, size: int, work: Any, direct: Array, by_value: Array, goal: float) -> None:
    """From eight directions of the entries' rewards, those of the values and, in place, of the log chances."""
    by_entry, _, rows = work
    chances, zero = by_entry[2], spread(0.0, row(direct, 0))
    for v in range(size):
        put(by_value, v, zero)
    for _ in range(_MOST_SWEEPS):
        moved = zero
        for v in range(1, size):
            total = zero
            for entry in range(rows[v], rows[v + 1]):
                total += (row(direct, entry) + row(by_value, head[entry])) * chances[entry]
            change = total - row(by_value, v)
            moved = larger(change * change, moved)
            put(by_value, v, total)
        if peak(moved) <= goal**2:
            break
    for v in range(1, size):
        for entry in range(rows[v], rows[v + 1]):
            put(direct, entry, row(direct, entry) + row(by_value, head[entry]) - row(by_value, v))


@kernel
def expand(
    layout: Any,
    terms: Any,
    values: Array,
    wanted: Any,
    counts: Array,
    along: Any,
    goal: float,
    slopes: Array,
    span: Span,
) -> Array:
    """With no nests, for the counts of whole trips: their information, and the `slopes` of the wanted log chances.

    The directions are `along` (blocks × 1 + arcs × 8, with the stop first; blocks × own features × 8).
    """
    starts, _, indptr, heads, arc = layout
    features, (by_arc, by_weight), work = terms[1], along, _workspace(layout)
    (_, _, chances), (_, waiting, passed), rows = work
    direct, by_value = np.empty((len(chances), 8)), np.empty((len(waiting), 8))
    weighed, information = np.empty((len(chances), slopes.shape[1])), np.zeros((slopes.shape[1], slopes.shape[1]))
    for corridor in range(span[0], span[1]):
        size, first = _enter(layout, terms, corridor, work), indptr[starts[corridor]]
        head, own, whole = heads[first:], range(wanted[0][corridor], wanted[0][corridor + 1]), 0.0
        _back_up(head, size, values[starts[corridor] :], work)
        waiting[:size] = 0.0
        for i in own:  # All cancels but the trips' starts.
            waiting[np.searchsorted(rows[: size + 1], wanted[1][i] - first, "right") - 1] += counts[i]
            waiting[head[wanted[1][i] - first]] -= counts[i]
            whole = max(whole, abs(counts[i]))
        _push(head, size, work, goal * whole)
        for block in range(len(by_arc)):
            for entry in range(rows[size]):
                change = row(by_arc[block], arc[first + entry] + 1)
                for k in range(len(features)):
                    change += row(by_weight[block], k) * features[k, first + entry]
                put(direct, entry, change)
            _slopes(head, size, work, direct, by_value, goal)
            for i in own:
                slopes[i, 8 * block : 8 * block + 8] = direct[wanted[1][i] - first]
            for v in range(1, size):
                for entry in range(rows[v], rows[v + 1]):
                    root = math.sqrt(max(passed[v] * chances[entry], 0.0))
                    for lane in range(8):
                        weighed[entry, 8 * block + lane] = root * direct[entry, lane]
        information += weighed[: rows[size]].T @ weighed[: rows[size]]
    return information


@kernel
def walk(layout: Any, terms: Any, values: Array, origins: Any, rng: Any, is_best: bool) -> tuple[Array, Array]:
    """From each of the (bounds, vertices): a route drawn, or the most likely. All their arcs, and each one's number."""
    starts, _, indptr, heads, arc = layout
    work, arcs, lengths = _workspace(layout), [arc[0] for _ in range(0)], np.zeros(len(origins[1]), np.int64)
    (_, logs, chances), (_, likeliest, _), rows = work
    for corridor in range(len(starts) - 1):
        size, start = _enter(layout, terms, corridor, work), starts[corridor]
        first = indptr[start]
        head, is_rising = heads[first:], is_best
        _back_up(head, size, values[start:], work)
        likeliest[0], likeliest[1:size] = 0.0, -np.inf
        while is_rising:
            is_rising = False
            for v in range(1, size):
                for entry in range(rows[v], rows[v + 1]):
                    if logs[entry] - 1e-12 + likeliest[head[entry]] > likeliest[v]:
                        likeliest[v], is_rising = logs[entry] - 1e-12 + likeliest[head[entry]], True
        for trip in range(origins[0][corridor], origins[0][corridor + 1]):
            v = origins[1][trip] - start
            while v:
                chosen, left = np.int64(rows[v]), rng.random()
                for entry in range(rows[v], rows[v + 1]):
                    if is_best and logs[entry] + likeliest[head[entry]] > logs[chosen] + likeliest[head[chosen]]:
                        chosen = np.int64(entry)
                    elif not is_best and left >= 0 and chances[entry] > 0:
                        chosen, left = np.int64(entry), left - chances[entry]
                v = head[chosen]
                if v:
                    arcs.append(arc[first + chosen])
                    lengths[trip] += 1
    return np.array(arcs), lengths
