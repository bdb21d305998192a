"""Comparing models: information criteria, tests, held-out scores, and the distance between rewards."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from scipy.special import chdtrc, ndtr

from ..errors import FitError, InputError
from ..fitting import load
from ..kernels.jit import Array
from ..network.network import Network
from ..results.fit import Fit
from ..results.mixture import Mixture
from ..results.record import plain
from ..results.scoring import log_likelihoods
from ..results.summary import Shown, Summary
from ..results.transfer import same_moves
from .distance import reward_distance

Model = Fit | Mixture


def _parameters(model: Model) -> int | None:
    """How many parameters were fitted by plain maximum likelihood; None where that has no meaning."""
    if isinstance(model, Mixture):
        return None if model.kinds[0].estimate.penalised or not model.converged else model.parameters
    return None if model.estimate.penalised or not model.converged else model.estimate.parameters


def _nested(small: Fit, large: Fit) -> bool:
    """Whether each reward of the smaller model is one of the larger's, under the same dynamics."""
    a, b = small.world, large.world
    if isinstance(a, Network) != isinstance(b, Network) or (small.estimate.discount and not large.estimate.discount):
        return False
    if isinstance(a, Network) and isinstance(b, Network):
        if a.history > b.history or not a.links.equals(b.links):
            return False
    elif not isinstance(a, Network) and not isinstance(b, Network):
        same = (a.horizon, small.method) == (b.horizon, large.method) and (
            a.gamma == b.gamma or large.estimate.discount
        )
        if not same or not np.array_equal(a.base.dynamics.chances, b.base.dynamics.chances):
            return False
    rows = slice(None, None, 1 + b.moves // 100_000)
    try:
        lifted = small.on(b).features.values if a.moves != b.moves else small.features.values[:, same_moves(a, b)]
    except InputError:
        return False
    if lifted.shape[1] != b.moves:
        lifted = lifted[:, b.link_of] if isinstance(b, Network) and lifted.shape[1] == len(b.links) else lifted
    if lifted.shape[1] != b.moves:
        return False
    fixed = [np.isin(fit.selection.names, fit.fixed) for fit in (small, large)]
    offset = (small.estimate.weights * fixed[0]) @ lifted - (large.estimate.weights * fixed[1]) @ large.features.values
    targets, basis = (
        np.vstack([lifted[~fixed[0]], offset])[:, rows].T,
        (large.features.values / large.features.scale[:, None])[~fixed[1]][:, rows].T,
    )
    missed = targets - basis @ np.linalg.lstsq(basis, targets)[0]
    return bool((np.abs(missed).max(axis=0) <= 1e-8 * np.abs(targets).max(axis=0)).all())


def _vuong(differences: Array, weights: Array, penalty: float) -> float | None:
    mean = np.average(differences, weights=weights)
    spread = np.sqrt(weights @ (differences - mean) ** 2)
    return float((weights @ differences - penalty) / spread) if spread > 1e-6 and weights.sum() >= 10 else None


def _test(first: Model, second: Model, held_out: list[Array] | None) -> dict[str, Any]:
    """The test that is valid for this pair. A positive Vuong statistic favours the first."""
    row: dict[str, Any] = {"test": "none is valid", "statistic": None, "p_value": None}
    sizes, z = (_parameters(first), _parameters(second)), None
    if (
        sizes[0] is not None
        and sizes[1] is not None
        and first.record.digest == second.record.digest
        and isinstance(first, Fit)
        and isinstance(second, Fit)
    ):
        weights = first.record.starts.weights
        if np.array_equal(weights, second.record.starts.weights):
            differences = first.record.by_episode - second.record.by_episode  # type: ignore[operator]
            small, large = (first, second) if sizes[0] <= sizes[1] else (second, first)
            if _nested(small, large):
                statistic, freedom = 2 * abs(float(weights @ differences)), abs(sizes[0] - sizes[1])
                return (
                    {
                        "test": f"likelihood ratio, {freedom} df",
                        "statistic": statistic,
                        "p_value": float(chdtrc(freedom, statistic)),
                    }
                    if freedom
                    else row
                )
            z, row["test"] = _vuong(differences, weights, sizes[0] - sizes[1]), "Vuong"
    if z is None and held_out is not None:
        z, row["test"] = _vuong(held_out[0] - held_out[1], held_out[2], 0.0), "Vuong, held out"
    return row | ({"test": "none is valid"} if z is None else {"statistic": z, "p_value": float(2 * ndtr(-abs(z)))})


def _cloning(model: Model, demos: Any) -> float | None:
    """The log-likelihood under the fitted episodes' own move frequencies, each plus a half."""
    tally, world = model.record.tally, model.world
    if tally is None:
        return None
    counts = tally.by_move(world.moves) + 0.5
    if not isinstance(world, Network):
        myopic = replace(demos, world=replace(world, discount=0.0, horizon=None))
        return float(log_likelihoods(myopic, "causal", np.log(counts)) @ demos.weights)
    # A turn's share of its link's traffic, times a chance of going on that keeps the sums finite.
    routing = world.routing(demos.unit)
    arcs = np.flatnonzero(routing.move >= 0)
    shares = np.zeros(world.moves)
    np.maximum.at(
        shares, routing.move[arcs], np.bincount(routing.tail[arcs], counts[routing.move[arcs]])[routing.tail[arcs]]
    )
    onward = model.record.decisions / (model.record.decisions + model.record.episodes)
    return float(
        log_likelihoods(demos, "causal", np.log(onward * counts / np.maximum(shares, counts)), model.record.own)
        @ demos.weights
    )


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    models: pl.DataFrame
    pairs: pl.DataFrame
    warnings: tuple[str, ...]

    def summary(self) -> Summary:
        def filled(frame: pl.DataFrame) -> pl.DataFrame:
            return frame[[column.name for column in frame if column.null_count() < len(frame)]]

        tables = [("Models; lower AIC and BIC are better", filled(self.models))]
        tables += [("Pairs; a positive Vuong statistic favours the first", filled(self.pairs))] * bool(len(self.pairs))
        return Summary("Comparison", tables=tuple(tables), warnings=self.warnings)

    def to_dict(self) -> dict[str, Any]:
        return plain({"models": self.models, "pairs": self.pairs, "warnings": self.warnings})


def _distance(first: Model, second: Model) -> float | None:
    if not (isinstance(first, Fit) and isinstance(second, Fit)):
        return None
    try:
        return reward_distance(max(first.world, second.world, key=lambda world: world.moves), first, second)
    except (InputError, FitError):
        return None


def compare(
    models: Sequence[Any] | Mapping[str, Any], demos: Any = None, *, columns: Mapping[str, Any] | None = None
) -> Comparison:
    """Compare fits or model files, and with held-out `demos`, also behaviour cloning."""
    if not isinstance(models, Mapping):
        models = {
            str(model) if isinstance(model, str | os.PathLike) else f"model {i + 1}": model
            for i, model in enumerate(models)
        }
    fits = {name: load(model) if isinstance(model, str | os.PathLike) else model for name, model in models.items()}
    if not fits or not all(isinstance(fit, Fit | Mixture) for fit in fits.values()):
        raise InputError("Give one or more models of tabular worlds or networks.")
    rows, held, notes, cloning = [], {}, [], None
    # Models that know different moves would each leave out others, and their scores could not be compared.
    worlds = [fit.world for fit in fits.values()]
    known = [world.base.pairs for world in worlds if not isinstance(world, Network) and world.estimated == "moves"]
    whole = len(known) < len(fits) or not all(own.equals(known[0]) for own in known)
    for name, fit in fits.items():
        total, size = fit.log_likelihood, _parameters(fit)
        row: dict[str, Any] = {"model": name, "log_likelihood": total, "parameters": size, "aic": None, "bic": None}
        if total is not None and size is not None:
            row |= {"aic": 2 * size - 2 * total, "bic": size * np.log(fit.record.episodes) - 2 * total}
        if demos is not None:
            score = fit.score(read := fit.read(demos, columns, whole))
            notes += [note for note in read.notes if note not in notes]
            notes += [f"{name} was fitted to these very episodes, so they are not held out."] * (
                read.digest == fit.record.digest
            )
            row |= {
                "held_out": score.log_likelihood,
                "agreement": score.measures.get("agreement", score.measures.get("matched_share")),
            }
            if score.log_likelihood is not None:
                held[name] = (score.by_episode["log_likelihood"].to_numpy(), score.by_episode["weight"].to_numpy())
                cloning = cloning or _cloning(fit, read)
        rows.append(row)
        notes += [f"{name} did not converge."] * (not fit.trustworthy)
    if len({(fit.record.digest, fit.record.starts.weights.tobytes()) for fit in fits.values()}) > 1:
        notes.append("The models were fitted to different data, so only their held-out scores can be compared.")
        rows = [row | {"aic": None, "bic": None} for row in rows]
    if demos is None:
        notes.append("Give held-out episodes (--demos) to compare any two models, and with behaviour cloning.")
    rows += [{"model": "behaviour cloning", "held_out": cloning}] * (cloning is not None)
    pairs = [
        {"first": a, "second": b}
        | _test(fits[a], fits[b], [held[a][0], *held[b]] if a in held and b in held else None)
        | {"reward_distance": _distance(fits[a], fits[b])}
        for a, b in combinations(fits, 2)
    ]
    return Comparison(pl.DataFrame(rows), pl.DataFrame(pairs), tuple(notes))
