"""The commands that judge a model: `show`, `score`, `ask`, `compare`, `table` and `report`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import InputError, listing
from ..options import split_names
from . import output
from .common import (
    AsJson,
    Attributes,
    Columns,
    DropInvalid,
    Encoding,
    Given,
    Model,
    column_names,
    loaded,
    option,
    working,
)
from .flags import as_flags
from .output import check_output, emit

if TYPE_CHECKING:
    import polars as pl

    from ..results.fit import Fit
    from ..results.intervals import Interval

Tables = dict[str, Callable[["Fit"], "pl.DataFrame | None"]]
_OF_A_KIND: Tables = {
    "weights": lambda fit: fit.weight_table(),
    "rewards": lambda fit: fit.rewards(),
    "places": lambda fit: fit.places(),
    "occupancy": lambda fit: fit.occupancy(),
    "link-rewards": lambda fit: fit.behaviour.link_rewards(),
    "policy": lambda fit: fit.policy(),
    "mixed-policy": lambda fit: fit.mixed_policy(),
    "feature-counts": lambda fit: fit.feature_counts,
    "importance": lambda fit: fit.importance(),
    "partial-dependence": lambda fit: fit.partial_dependence(),
}
TABLES: Tables = {
    **_OF_A_KIND,
    "parameters": lambda fit: fit.parameter_table(),
    "coefficients": lambda fit: fit.coefficients(),
    "covariance": lambda fit: fit.covariance(),
    "loops": lambda fit: fit.loops(),
    "irregularities": lambda fit: fit.irregularities,
    "rounds": lambda fit: fit.rounds,
    "membership": lambda fit: fit.membership,
    "expected-weights": lambda fit: fit.expected_weights,
    "intentions": lambda fit: fit.intentions(),
    "switching": lambda fit: fit.switching(),
    "draws": lambda fit: fit.draws,
}


def _table(fit: "Fit", name: str) -> "pl.DataFrame":
    import polars as pl

    if name not in TABLES:
        raise InputError(f"There is no table {name!r}. Choose from {listing(TABLES)}.")
    if fit.is_mixture and name in _OF_A_KIND:
        unit = fit.model.population.unit
        tables = [_table(kind, name).select(pl.lit(i).alias(unit), pl.all()) for i, kind in enumerate(fit.kinds, 1)]
        return pl.concat(tables, how="diagonal")
    table = TABLES[name](fit)
    if name in ("loops", "irregularities") and (table is None or table.is_empty()):
        raise InputError(f"The fit found no {name}.")
    if table is None or table.is_empty():
        raise InputError(f"This model has no table {name!r}.")
    return table


def _show_interval(name: str, interval: "Interval", as_json: bool) -> None:
    from ..data.plain import plain

    if as_json:
        output.print_json(plain(interval._asdict()))
    else:
        print(name, "= {:.6g} (95% interval {:.6g} to {:.6g})".format(*interval))


def show(
    model: Model,
    table: Annotated[str | None, option(f"One of: {', '.join(TABLES)}.")] = None,
    ratio: Annotated[str | None, option("One weight in units of another, with its interval.", metavar="A,B")] = None,
    interval: Annotated[str | None, option("An expression in the weights, with its interval.", metavar="EXPR")] = None,
    wald: Annotated[str | None, option("Restrictions to test together, as in `a=b, c=0`.")] = None,
    distribution: Annotated[str | None, option("How an expression in random weights varies.", metavar="EXPR")] = None,
    given: Given = None,
    out: Annotated[
        Path | None,
        option("Write the table as .csv, .parquet, .md or .tex; or the reward's map as .png, .svg, .pdf or .geojson."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a saved model, an interval or a test, or one of its tables; or draw its reward."""
    check_output(out, model)
    fit = loaded(model, given)
    suffix = out.suffix.lower() if out else ""
    if sum(map(bool, (ratio, interval, wald, table or out))) > 1:
        raise InputError("--ratio, --interval and --wald each stand alone, with no --table or --out.")
    if distribution is not None:
        if any((ratio, interval, wald, table)):
            raise InputError("--distribution stands alone, or with --out.")
        emit(fit.distribution(distribution), out, as_json)
    elif ratio is not None:
        names = split_names(ratio)
        if len(names) != 2:
            raise InputError("--ratio takes two features, as in left_turn,time.")
        _show_interval(" / ".join(names), fit.ratio(names[0], names[1]), as_json)
    elif interval is not None:
        _show_interval(interval, fit.interval(interval), as_json)
    elif wald is not None and as_json:
        output.print_json(fit.wald(wald)._asdict())
    elif wald is not None:
        print("{}: {:.4g}, p = {:.3g}".format(*fit.wald(wald)))
    elif table is None and out is None:
        output.show(fit, as_json)
    elif table in (None, "occupancy", "intentions") and out is not None and suffix in output.PICTURES:
        from .. import figures

        draw = {None: figures.reward_map, "occupancy": figures.occupancy_map, "intentions": figures.intentions}
        figures.save(draw[table](fit), out)
    else:
        name = table or ("link-rewards" if suffix == ".geojson" else "weights")
        emit(_table(fit, name), out, as_json, fit.world)


def score(
    model: Model,
    demos: Annotated[Path, typer.Argument(help="Episodes or trips, usually held out.", show_default=False)],
    preferences: Annotated[Path | None, option("Comparisons between them, to score in place of their choices.")] = None,
    attributes: Attributes = None,
    drop_invalid: DropInvalid = False,
    column: Columns = None,
    encoding: Encoding = None,
    out: Annotated[Path | None, option("Write each episode's own score here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how well a model predicts episodes or trips."""
    check_output(out, model, demos, attributes, preferences)
    with working():
        result = loaded(model).score(
            demos,
            preferences=preferences,
            attributes=attributes,
            drop_invalid=drop_invalid,
            columns=column_names(column),
            encoding=encoding,
        )
    if out is not None:
        emit(result.by_episode, out)
    output.show(result, as_json)


def ask(
    model: Model,
    demos: Annotated[Path, typer.Argument(help="The episodes or trips to choose among.", show_default=False)],
    count: Annotated[int, option("How many pairs.", min=1)] = 10,
    preferences: Annotated[Path | None, option("Comparisons that were made already.")] = None,
    out: Annotated[Path | None, option("Write the pairs here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Suggest the pairs of episodes that are most worth comparing next."""
    check_output(out, model, demos, preferences)
    emit(loaded(model).next_pairs(demos, count, preferences=preferences), out, as_json)


def compare(
    models: Annotated[list[Path], typer.Argument(help="Model files.", show_default=False)],
    demos: Annotated[Path | None, option("Held-out episodes or trips.")] = None,
    attributes: Attributes = None,
    column: Columns = None,
    encoding: Encoding = None,
    out: Annotated[Path | None, option("Write the table of models as .csv, .md or .tex.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare models by AIC, BIC, tests, held-out scores, and the distance between their rewards."""
    check_output(out, *models, demos, attributes)
    with working():
        from ..analysis import comparison

        result = comparison.compare(
            models, demos, attributes=attributes, columns=column_names(column), encoding=encoding
        )
    if out is not None:
        emit(result.models, out)
    output.show(result, as_json)


def table(
    models: Annotated[list[Path], typer.Argument(help="Model files.", show_default=False)],
    out: Annotated[Path | None, option("Write it as .md, .tex or .csv.")] = None,
    as_json: AsJson = False,
) -> None:
    """Set models side by side, with errors, counts and likelihoods, as in a paper."""
    check_output(out, *models)
    from ..analysis import paper
    from ..results.rendering import markdown_table

    stems = {path.stem: path for path in models}
    frame = paper.table(stems if len(stems) == len(models) else models)
    if out is None and not as_json:
        print(markdown_table(frame), end="")
    else:
        emit(frame, out, as_json)


def report(model: Model, out: Annotated[Path, option("The page to write, such as report.html.")]) -> None:
    """Write one self-contained HTML page about a model."""
    check_output(out, model)
    from ..analysis.report import write_page

    fit = loaded(model)
    write_page(fit, fit.summary().reworded(as_flags), out)
