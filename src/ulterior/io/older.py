"""Formats 1 and 2 as a document of format 3.

Their JSON wraps every object in one key, its type: "array", "series", "frame", "dict", or a class's name over its
fields. Format 1 only lacks a few of a simulator's fields.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from ..choice.base import BEST, DISCOUNT, LIKELIHOODS
from ..choice.recursive import GAP
from ..data.archive import Document
from ..data.design import Design
from ..kernels.jit import Array
from ..worlds.tabular.coding import Coding


def _unwrap(value: Any, array: Callable[[int], Array]) -> Any:
    if not isinstance(value, dict):
        return tuple(_unwrap(item, array) for item in value) if isinstance(value, list) else value
    [(kind, body)] = value.items()
    if kind == "array":
        return array(body)
    if kind == "series":
        name, values = body
        return pl.Series(name, values if isinstance(values, list) else _unwrap(values, array))
    if kind == "frame":
        return pl.DataFrame(list(_unwrap(body, array)))
    return {name: _unwrap(item, array) for name, item in body.items()}


def _source(old: Document | None) -> Document | None:
    return None if old is None else {"columns": old["table"]["frame"], "rows": old["rows"], "by_state": None}


def _world(old: Document) -> Document:
    if "links" in old:
        sources = {key: _source(old[key]) for key in ("link_features", "turn_features")}
        return old | sources | {"type": "network", "available": None}
    past = old["past"]
    base = old if past is None else past["base"]
    coding = Coding(**base["coding"])
    return base | {
        "type": "tabular",
        "discount": old["discount"],
        "horizon": old["horizon"],
        "clock": None if old["horizon"] is None else "own",
        "first_step": 0,
        "features": [_source(source) for source in base["sources"]],
        "parts": None if coding.is_plain else coding.parse(base["states"]),
        "estimated": "outcomes" if base["estimated"] in ("state", "action") else base["estimated"],
        "seen": None,
        "motion": None,
        "ground": None,
        "rules": {},
        "history": None if past is None else past | {"states": old["states"], "dynamics": old["dynamics"]},
    }


def _reward(fit: Document) -> tuple[Document, list[Array]]:
    """Its section, and its parameters."""
    weights, term = fit["estimate"]["weights"], fit["estimate"]["term"]
    if term is None:
        return fit["selection"] | {"type": "linear"}, [weights]
    if "per" in term:
        return fit["selection"] | {"type": "tabular", "per_place": term["per"] == "place"}, [weights, term["values"]]
    widths = (len(weights), *(len(bias) for _, bias in term["layers"]))
    network = {"type": "neural", "mean": term["centre"], "spread": term["scale"], "widths": widths}
    return fit["selection"] | network, [weights, *(part.ravel() for layer in term["layers"] for part in layer)]


def _choice_values(fit: Document) -> dict[str, float]:
    log_odds, discount = fit["record"]["own"], fit["estimate"]["discount"]
    if log_odds is not None and len(log_odds):
        return {GAP: 1 / (1 + np.exp(-log_odds[0]))}
    return {} if discount is None else {DISCOUNT.name: discount[0]}


def _padded(blocks: list[Array], width: int, size: int) -> Array:
    """Each kind's covariance of weights, among all the named parameters. The rest was never worked out."""
    whole = np.full((size, size), np.nan)
    for kind, block in enumerate(blocks):
        span = slice(kind * width, kind * width + len(block))
        whole[span, span] = block
    return whole


def _uncertainty(estimates: list[Document], others: int) -> Document:
    first = estimates[0]
    width = len(first["weights"]) + others
    size = len(estimates) * (width + 1) - 1
    unknown = np.full((len(first["weights"]),) * 2, np.nan)
    kinds = dict.fromkeys(kind for estimate in estimates for kind in estimate["covariances"])
    added = [unknown if estimate["added"] is None else estimate["added"] for estimate in estimates]
    return {
        "covariances": {
            kind: _padded([estimate["covariances"].get(kind, unknown) for estimate in estimates], width, size)
            for kind in kinds
        },
        "added": None if all(block is unknown for block in added) else _padded(added, width, size),
        "draws": None
        if first["draws"] is None
        else np.pad(first["draws"], ((0, 0), (0, others)), constant_values=np.nan),
        "profiles": {} if first["discount"] is None else {DISCOUNT.name: first["discount"][1:]},
    }


def _record(old: Document, **new: object) -> Document:
    kept = {key: value for key, value in old.items() if key not in ("own", "held_out")}
    return kept | {"kinds": (), "units": Design().size(old["starts"]["weights"])} | new


def _kind_record(fit: Document) -> Document:
    return _record(fit["record"], log_likelihood=fit["estimate"]["log_likelihood"], totals=fit["estimate"]["counts"])


def _listed(kinds: tuple[Document, ...], shares: tuple[float, ...]) -> Document:
    """A model of a tabular world or a network."""
    first, estimates = kinds[0], [kind["estimate"] for kind in kinds]
    reward, (weights, *_) = _reward(first)
    names = [name for column in reward["columns"] for name in _feature_names(column, reward["levels"])]
    values = [part for kind in kinds for part in (*_reward(kind)[1], list(_choice_values(kind).values()))]
    worst = next((estimate for estimate in estimates if not estimate["converged"]), estimates[0])
    parameters = tuple(_choice_values(first))
    apprentice = worst["apprentice"]
    return {
        "world": _world(first["world"]),
        "reward": reward,
        "choice": {"rule": first["method"] if first["method"] in LIKELIHOODS else BEST, "parameters": parameters},
        "kinds": len(kinds),
        # These formats say that there was a ridge, and not how large.
        "prior": {"ridge": np.nan if worst["penalised"] else 0.0, "penalty": (worst["term"] or {}).get("penalty", 0.0)},
        "fixed": {name: float(weights[names.index(name)]) for name in first["fixed"]},
        "method": first["method"],
        "values": np.concatenate([*values, shares[1:]]),
        "diagnostics": {
            **{key: worst[key] for key in ("converged", "reason", "iterations", "bounded", "certificate", "rounds")},
            "determined": worst["parameters"],
            "folds": first["record"]["held_out"],
            "notes": tuple(dict.fromkeys(note for estimate in estimates for note in estimate["warnings"])),
        },
        "uncertainty": _uncertainty(estimates, len(parameters)),
        "apprentice": apprentice and {"policy" if key == "owner" else key: part for key, part in apprentice.items()},
        "record": _kind_record(first),
        # In these formats, a weight was a count.
        "columns": {"frequency" if ours == "weight" else ours: theirs for ours, theirs in first["columns"].items()},
    }


def _feature_names(column: str, levels: Document) -> list[str]:
    return [f"{column}={level}" for level in levels[column][1:]] if column in levels else [column]


def _mixture(old: Document) -> Document:
    document, record = _listed(old["kinds"], old["shares"]), old["record"]
    document["diagnostics"] |= {"determined": old["parameters"], "candidates": old["candidates"]}
    document["record"] = _record(
        record,
        log_likelihood=float(record["starts"]["weights"] @ record["by_episode"]),
        kinds=tuple(map(_kind_record, old["kinds"])),
        membership=old["membership"],
    )
    return document


def _simulator(old: Document) -> Document:
    learned, (scaling, horizon) = old["learned"], old["judged"]
    (matrix, _), *hidden = learned["layers"]
    none, profile, traces = np.empty(0, int), old.get("profile"), None
    if profile is not None:  # Only the mean was kept of where the demonstrations spent their time: one episode's worth.
        traces = {"time": profile[None], "finals": np.empty((1, 0)), "ended": np.zeros(1), "weights": np.ones(1)}
    return {
        "world": old | {"type": "simulator"},
        "reward": {"type": "steps", "columns": old["names"], "levels": {}, "neural": bool(hidden)},
        "choice": {"rule": "sampled", "parameters": ()},
        "kinds": 1,
        "prior": {},
        "fixed": {},
        "method": "sampled",
        "values": np.empty(0) if hidden else (matrix[0] / learned["scaling"]["scale"]).astype(float),
        "diagnostics": {key: old[key] for key in ("converged", "reason", "measures", "rounds", "notes")},
        "uncertainty": {},
        "record": {
            **dict.fromkeys(("episodes", "decisions", "digest"), 0),
            "starts": dict.fromkeys(("first", "last", "weights"), none),
            "tally": None,
            "kinds": (),
        },
        "columns": {},
        "trained": {
            "reward": learned,
            "agent": old["agent"],
            "judge": {"scaling": scaling, "horizon": horizon},
            "settings": {"normalised": False, "scattered": 0.0} | old["settings"],
            "traces": traces,
            "verdict": old.get("verdict"),
        },
    }


def convert(content: Document, array: Callable[[int], Array]) -> Document:
    """Empty for a file that holds no model."""
    [kind] = content
    old = _unwrap(content, array)
    if kind == "dict":
        return {}
    return _listed((old,), (1.0,)) if kind == "Fit" else {"Mixture": _mixture, "SimulatorFit": _simulator}[kind](old)
