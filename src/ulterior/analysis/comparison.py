"""Comparing models: information criteria, tests, held-out scores, and the distance between rewards."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import polars as pl

from ..data.design import Design
from ..data.episodes import DemosLike
from ..data.files import FilePath
from ..data.formats import TableLike
from ..data.plain import plain
from ..data.reader import Names
from ..errors import FitError, InputError
from ..estimators.scoring import evaluation
from ..fitting import load
from ..results.fit import Fit
from ..results.intervals import Test
from ..results.score import Score, score
from ..results.summary import Shown, Summary
from ..worlds.base import Demonstrations
from . import hypotheses
from .distance import reward_distance


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """What `compare` returns.

    Attributes:
        models: A row for each: its likelihood, AIC and BIC, and its held-out scores.
        pairs: A row for each two: the test that is valid for them, and the distance between their rewards.
        warnings: Notes on what could not be compared.

    Examples:
        >>> ulterior.compare([model, model]).models["model"].to_list()
        ['model 1', 'model 2']
    """

    models: pl.DataFrame
    pairs: pl.DataFrame
    warnings: tuple[str, ...]

    def summary(self) -> Summary:
        frames = {
            "Models; lower AIC and BIC are better": self.models,
            "Pairs; a positive Vuong statistic favours the first": self.pairs,
        }
        tables = [
            (caption, frame[[column.name for column in frame if column.null_count() < len(frame)]])
            for caption, frame in frames.items()
            if len(frame)
        ]
        return Summary("Comparison", tables=tuple(tables), warnings=self.warnings)

    def to_dict(self) -> dict[str, Any]:
        return plain({"models": self.models, "pairs": self.pairs, "warnings": self.warnings})


def _cloning(fit: Fit, demos: Demonstrations) -> float | None:
    """The log-likelihood under the fitted episodes' own move frequencies, each plus a half."""
    record = fit.record
    if record.tally is None or demos.world is not fit.world:
        return None
    onward = record.decisions / (record.decisions + record.episodes)
    cloned = demos.cloning(record.tally.by_move(fit.world.moves) + 0.5, onward)
    if cloned is None:
        return None
    episodes, reward = cloned
    return float(evaluation(episodes, "causal", reward, fit.kinds[0].parameters).by_episode @ demos.weights)


def _row(name: str, fit: Fit, comparable: bool, held: Score | None) -> dict[str, object]:
    total, size = fit.log_likelihood, hypotheses.free_parameters(fit)
    aic, bic = hypotheses.criteria(fit) if comparable else (None, None)
    row: dict[str, object] = {"model": name, "log_likelihood": total, "parameters": size, "aic": aic, "bic": bic}
    if held is not None:
        agreement = held.measures.get("agreement", held.measures.get("matched_share"))
        row |= {"held_out": held.log_likelihood, "agreement": agreement}
    return row


def _pair(first: Fit, second: Fit, scores: list[Score], design: Design) -> dict[str, object]:
    test = hypotheses.in_sample(first, second)
    if test is None and scores and all(held.log_likelihood is not None for held in scores):
        one, other = (held.by_episode for held in scores)
        test = hypotheses.held_out(
            (one["log_likelihood"] - other["log_likelihood"]).to_numpy(), one["weight"].to_numpy(), design
        )
    try:
        distance = reward_distance(max(first.world, second.world, key=lambda world: world.moves), first, second)
    except (InputError, FitError):
        distance = None
    return {**(test or Test())._asdict(), "reward_distance": distance}


def by_name(models: Sequence[Fit | FilePath] | Mapping[str, Fit | FilePath]) -> dict[str, Fit]:
    if isinstance(models, Fit | str | os.PathLike):
        raise InputError("Give the models as a list, or by name in a dict.")
    if not isinstance(models, Mapping):
        models = {
            str(model) if isinstance(model, str | os.PathLike) else f"model {i}": model
            for i, model in enumerate(models, 1)
        }
    fits = {name: load(model) if isinstance(model, str | os.PathLike) else model for name, model in models.items()}
    if not fits or not all(isinstance(fit, Fit) and fit.model.choice.rule != "sampled" for fit in fits.values()):
        raise InputError("Give one or more fitted models. Those of a simulator cannot be compared.")
    return fits


def compare(
    models: Sequence[Fit | FilePath] | Mapping[str, Fit | FilePath],
    demos: "DemosLike | None" = None,
    *,
    attributes: "TableLike | None" = None,
    columns: Names | None = None,
    encoding: str | None = None,
) -> Comparison:
    """Compare models. Each measure appears only where it is valid.

    Args:
        models: Fits or model files, as a list or by name.
        demos: Held-out episodes or trips, on which behaviour cloning is scored too.
        attributes: As for `fit`, for those episodes.
        columns: Other names for that table's columns.
        encoding: That of a text file which is not UTF-8.

    Returns:
        A table of the models, and one of their pairs.

    Examples:
        >>> smaller = ulterior.fit(demos, world, use="f0,f1")
        >>> ulterior.compare({"full": model, "smaller": smaller}).pairs["test"].item()
        'likelihood ratio, 1 df'
    """
    fits = by_name(models)
    if demos is None and attributes is not None:
        raise InputError("`attributes` has no effect without `demos`.")
    first, *_ = fits.values()
    notes = [f"{name} did not converge." for name, fit in fits.items() if not fit.trustworthy]
    scores: dict[str, Score] = {}
    cloning, design = None, Design()
    if demos is not None:
        # Models that know different moves would each leave out others, and their scores could not be compared.
        known = [fit.world.plain.assumed_moves for fit in fits.values()]
        whole = any(moves is not None for moves in known) and not all(_same(moves, known[0]) for moves in known)
        for name, fit in fits.items():
            episodes = fit.read(demos, columns, encoding, whole, attributes)
            scores[name], design = score(fit, episodes), episodes.design
            cloning = cloning or _cloning(fit, episodes)
            notes += [note for note in episodes.notes if note not in notes]
            if episodes.digest == fit.record.digest:
                notes.append(f"{name} was fitted to these very episodes, so they are not held out.")
    comparable = all(hypotheses.same_data(first, fit) for fit in fits.values())
    if not comparable:
        notes.append("The models were fitted to different data, so only their held-out scores can be compared.")
    if demos is None:
        notes.append("Give held-out episodes (`demos`) to compare any two models, and with behaviour cloning.")
    rows = [_row(name, fit, comparable, scores.get(name)) for name, fit in fits.items()]
    if cloning is not None:
        rows.append({"model": "behaviour cloning", "held_out": cloning})
    pairs = [
        {"first": a, "second": b, **_pair(fits[a], fits[b], [scores[a], scores[b]] if scores else [], design)}
        for a, b in combinations(fits, 2)
    ]
    return Comparison(pl.DataFrame(rows), pl.DataFrame(pairs), tuple(notes))


def _same(moves: pl.DataFrame | None, others: pl.DataFrame | None) -> bool:
    return moves is not None and others is not None and moves.equals(others)
