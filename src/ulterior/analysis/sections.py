"""What the report says of each kind of fit, section by section."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from ..errors import FitError, InputError
from ..models.random import Random
from ..results.describe import candidates_caption, kinds_name
from ..results.fit import Fit
from ..results.rendering import rounded, rounded_by_column
from ..worlds.measures import Cells
from . import charts, evidence, maps
from .checks import checks

_MOST_CHARTS = 6  # of one sort
_MOST_OBSERVATIONS = 30  # beyond which, as in an image, the first few say nothing
_MOST_ROWS = 10  # of a ranking
_FEW_POINTS = 10  # so few counts are matched by the constants alone
_ROUNDS = {
    "discount": ("The discount", "The best log-likelihood at each discount. A flat curve cannot tell them apart."),
    "penalty": ("The penalty", "How well held-out episodes were predicted under each penalty on the effects."),
    "round": ("How the fit got there", "The bounds on the optimum, round by round."),
}


class Picture(NamedTuple):
    figure: Figure
    caption: str
    wide: bool = False


class Section(NamedTuple):
    title: str
    lead: str
    tables: Sequence[pl.DataFrame] = ()
    pictures: Sequence[Picture] = ()


def _checks(fit: Fit, cells: Cells | None) -> Section:
    lead = "What to ask of a fit before believing it."
    if not fit.trustworthy:
        lead = "This fit cannot be trusted. Read the rest only to find out why."
    return Section("Checks", lead, [checks(fit, cells)])


def _random_weights(fit: Fit) -> Iterator[Section]:
    population = fit.model.population
    if not isinstance(population, Random):
        return
    quantiles = [
        rounded_by_column(fit.distribution(name)).insert_column(0, pl.lit(name).alias("weight"))
        for name in population.weights
    ]
    caption = "What each one's choices suggest. Their true weights vary more."
    pictures = [
        Picture(charts.expected_weights(fit, name), caption) for name in list(population.weights)[:_MOST_CHARTS]
    ]
    yield Section("How people differ", "Quantiles of each random weight, with 95% intervals.", quantiles, pictures)


def _kinds(fit: Fit) -> Iterator[Section]:
    tables, pictures, leads = [], [], []
    if fit.is_mixture:
        shares = pl.DataFrame({fit.model.population.unit: np.arange(1, len(fit.kinds) + 1), "share": fit.shares})
        tables.append(rounded_by_column(shares))
        leads.append(f"Their shares of the {'people' if fit.record.intentions is None else 'decisions'}.")
    if fit.candidates is not None:
        tables.append(fit.candidates)
        leads.append(f"{candidates_caption(fit.candidates)}.")
    if fit.record.intentions is not None:
        pictures.append(
            Picture(charts.intentions(fit), "Each row is an episode. Pale decisions are unsure.", wide=True)
        )
    if tables:
        yield Section(kinds_name(fit).capitalize(), " ".join(leads), tables, pictures)


def _weights(fit: Fit) -> Section:
    lead = f"The {'mean ' * fit.has_random_weights}reward for one unit of each feature; a negative weight is a cost."
    if fit.estimate.uncertainty.covariances:
        lead += f" Low and high bound a 95% interval ({fit.uncertainty().kind} errors)."
    if not fit.model.reward.is_named:
        lead += f" These are only the linear part of a {fit.model.reward.kind} reward."
    pictures = []
    if fit.record.totals is not None:  # Otherwise its features have no scale to show them on.
        pictures = [Picture(charts.weights(fit), "The same on one scale. A constant's unit is its own size.")]
    return Section("What matters", lead, [rounded(fit.weight_table())], pictures)


def _reward(fit: Fit) -> Iterator[Section]:
    if fit.weights:
        yield _weights(fit)
    if highlight := fit.behaviour.highlight():
        caption, table = highlight
        yield Section("What is preferred", f"{caption}.", [rounded_by_column(table).head(_MOST_ROWS)])
    if fit.model.reward.opaque:
        ranked = rounded_by_column(fit.importance())
        curves = [
            Picture(charts.partial_dependence(fit, name), f"The mean reward as {name} varies.")
            for name in ranked.filter(pl.col("importance") > 0)["feature"][:_MOST_CHARTS]
        ]
        lead = "Importance is the spread in reward that a feature causes."
        yield Section("What the neural network learned", lead, [ranked], curves)


def _observations(fit: Fit) -> Iterator[Section]:
    with suppress(InputError):  # Only a simulator's model has them, and only if some decisions were held out.
        size = fit.actor.world.spaces.observations
        if size <= _MOST_OBSERVATIONS:
            pictures = [Picture(charts.observed_rewards(fit, i), f"By obs_{i}.") for i in range(size)[:_MOST_CHARTS]]
            lead = "Each point is a held-out decision of the demonstrations."
            yield Section("What the reward pays for", lead, pictures=pictures)


def _maps(fit: Fit) -> Iterator[Section]:
    if not fit.world.has_map:
        return
    caption = "Lighter places have the higher reward."
    if fit.world.plain is not fit.world:
        caption += " This is the part that does not depend on a trip's ends, averaged over any attributes."
    try:
        use = [Picture(maps.occupancy_map(fit), "Predicted use, in the long run.")]
    except (InputError, FitError):  # Not every world has it.
        use = []
    pictures = [Picture(maps.reward_map(fit), caption, wide=not use), *use]
    with suppress(InputError):
        if len(loops := fit.loops()):
            pictures.append(Picture(maps.network_map(fit.world, loops), "The short loops that were damped.", wide=True))
    yield Section("The reward on the map", "Where it pays to be, by the fitted reward.", pictures=pictures)


def _parameters(fit: Fit) -> Iterator[Section]:
    if fit.parameters:
        yield Section("Other parameters", "They were estimated with the reward.", [rounded(fit.parameter_table())])
    if fit.estimate.uncertainty.posterior is not None and (names := [*fit.weights, *fit.parameters]):
        pictures = [Picture(charts.draws(fit, name), f"The draws of {name}.") for name in names[:_MOST_CHARTS]]
        yield Section("The posterior", "Each line is a chain. They should agree.", pictures=pictures)


def _counts(fit: Fit, cells: Cells) -> Section:
    pictures = [Picture(charts.calibration(fit, cells=cells), "Calibration: predictions of like size, grouped.")]
    if len(np.unique(cells.move)) > _FEW_POINTS:
        caption = f"Each point counts the {cells.counted}."
        pictures.insert(0, Picture(charts.observed_against_predicted(fit, cells=cells), caption))
    with suppress(InputError):  # Only a network with coordinates has it.
        caption = "Red links were used more than predicted, and blue ones less."
        pictures.append(Picture(maps.error_map(fit, cells=cells), caption, wide=True))
    lead = "Points on the line are predicted exactly. These are the episodes that the model was fitted to."
    return Section("Observed against predicted", lead, pictures=pictures)


def _shares(fit: Fit, cells: Cells) -> Iterator[Section]:
    if fit.world.has_map or not fit.weights:  # The states' numbers are then likely to be mere names.
        return
    try:
        states = evidence.choices(fit, cells).states
    except InputError:
        return
    names = [column.name for column in states if column.n_unique() > 2][:_MOST_CHARTS]
    if pictures := [Picture(charts.action_shares(fit, name, cells=cells), f"By {name}.") for name in names]:
        lead = "Points are the observed shares of the actions, and lines the model's in the same states."
        yield Section("What is chosen where", lead, pictures=pictures)


def _totals(fit: Fit) -> Iterator[Section]:
    """At the peak of a likelihood they agree by construction, and so show nothing."""
    if fit.weights and fit.record.totals is not None and (fit.log_likelihood is None or not fit.converged):
        lead = "What the expert collected in an episode, and what the model does."
        chart = Picture(charts.feature_counts(fit), "The same on one scale.")
        yield Section("Feature totals", lead, [rounded(fit.feature_counts)], [chart])


def _rounds(fit: Fit) -> Iterator[Section]:
    rounds = fit.estimate.diagnostics.rounds
    if rounds is not None and len(rounds) > 1:
        title, lead = _ROUNDS.get(rounds.columns[0], ("How the fit got there", "Its own measure of its progress."))
        yield Section(title, lead, pictures=[Picture(charts.rounds(fit), f"By {rounds.columns[0]}.")])


def _oddities(fit: Fit) -> Iterator[Section]:
    record = fit.record
    if record.irregularities is not None:
        lead = "Gaps, parallel links and trips left out. The model's table 'irregularities' has them all."
        yield Section("Irregularities", lead, [record.irregularities.head(_MOST_ROWS)])
    if record.least_likely is None:
        return
    table, what = record.least_likely, "episodes"
    if (table["weight"] == 1).all():
        table = table.drop("weight")
    if record.comparisons == record.episodes:
        table, what = table.drop("decisions", "per_decision").rename({"episode": "comparison"}), "comparisons"
    lead = "By log-likelihood for each decision. Look for recording errors, or a motive that the features miss."
    yield Section(f"The least likely {what}", lead, [rounded_by_column(table)])


def sections(fit: Fit) -> Iterator[Section]:
    cells = None
    with suppress(InputError, FitError):  # Not every fit predicts counts.
        cells = evidence.cells(fit)
    yield _checks(fit, cells)
    yield from _random_weights(fit)
    yield from _kinds(fit)
    for number, kind in enumerate(fit.kinds if fit.is_mixture else [fit], 1):
        prefix = f"{fit.model.population.unit.capitalize()} {number}: " if fit.is_mixture else ""
        for section in (*_reward(kind), *_observations(kind), *_maps(kind), *_totals(kind)):
            yield section._replace(title=prefix + section.title)
    yield from _parameters(fit)
    if cells is not None:
        yield _counts(fit, cells)
        yield from _shares(fit, cells)
    yield from _rounds(fit)
    yield from _oddities(fit)
