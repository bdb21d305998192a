"""The commands that predict: simulated episodes, what-ifs, routes and flows."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import InputError
from .common import (
    AsJson,
    By,
    Columns,
    Encoding,
    Model,
    Seed,
    check_output,
    column_names,
    emit,
    loaded,
    option,
    print_json,
    show,
    working,
)

if TYPE_CHECKING:
    from ..worlds.network.routes import Routes

Out = Annotated[Path | None, option("A table (.csv, .parquet, .md, .tex) or a map (.png, .svg, .pdf, .geojson).")]
Kind = Annotated[int | None, option("Which kind of demonstrator, in a mixture.", min=1)]
Demand = Annotated[Path | None, option("origin, destination, demand; or TNTP. Default: the fitted trips.")]
Places = Annotated[str, typer.Argument(help="Links or nodes in travel order, joined by commas.", show_default=False)]


def _routes(path: Path, by: str | None, kind: int | None) -> "Routes":
    model = loaded(path)
    if not model.is_mixture and kind is not None:
        raise InputError("--kind is for mixtures.")
    if model.is_mixture and (kind is None or kind > len(model.kinds)):
        raise InputError(f"{path} is a mixture: choose --kind from 1 to {len(model.kinds)}.")
    return model.kinds[(kind or 1) - 1].routes(by)


def simulate(
    model: Model,
    episodes: Annotated[int, option("How many episodes or trips.", min=1)],
    out: Annotated[Path, option("The table to write: .csv or .parquet.")],
    seed: Seed = None,
) -> None:
    """Write a table of episodes or trips drawn from a model."""
    check_output(out, model)
    with working():
        fit = loaded(model)
        table = fit.simulate(episodes, seed=seed)
    emit(table, out, world=fit.world)


def what_if(
    model: Model,
    transitions: Annotated[Path | None, option("Other dynamics.")] = None,
    features: Annotated[Path | None, option("Other features, such as a new price.")] = None,
    links: Annotated[Path | None, option("A whole other network.")] = None,
    turns: Annotated[Path | None, option("Its turns.")] = None,
    nodes: Annotated[Path | None, option("Its nodes.")] = None,
    change: Annotated[Path | None, option("`link` and new feature values for some links, such as a toll.")] = None,
    close: Annotated[str | None, option("Links to close.", metavar="A,B")] = None,
    start: Annotated[str | None, option("The first state. Default: as the demonstrations began.")] = None,
    demand: Demand = None,
    by: By = None,
    column: Columns = None,
    encoding: Encoding = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Apply a model's reward to a changed world, and show what changes, with intervals."""
    check_output(out, model, transitions, features, links, turns, nodes, change, demand)
    with working():
        from ..analysis import whatif

        fit = loaded(model)
        result = whatif.what_if(
            fit,
            features=features,
            transitions=transitions,
            close=close.split(",") if close else None,
            change=change,
            links=links,
            turns=turns,
            nodes=nodes,
            start=start,
            demand=demand,
            by=by,
            columns=column_names(column),
            encoding=encoding,
        )
    if out is not None:
        emit(result.table, out, world=result.world if links else fit.world, column="change")
    show(result, as_json)


def route(
    model: Model,
    origin: str,
    destination: str,
    samples: Annotated[int | None, option("Draw this many routes, in place of the most likely one.", min=1)] = None,
    by: By = None,
    kind: Kind = None,
    seed: Seed = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """The most likely route between two places, or sampled routes."""
    if seed is not None and samples is None:
        raise InputError("--seed has no effect without --samples.")
    check_output(out, model)
    with working():
        routes = _routes(model, by, kind)
        if samples is None:
            table = routes.best(origin, destination)
        else:
            table = routes.sample(origin, destination, samples, seed=seed)
    emit(table, out, as_json, routes.network)


def probability(model: Model, places: Places, by: By = None, kind: Kind = None, as_json: AsJson = False) -> None:
    """The probability of a whole route, given its two ends."""
    import math

    with working():
        value = _routes(model, by, kind).log_probability(places.split(","))
    if as_json:
        print_json({"probability": math.exp(value), "log_probability": value})
    else:
        print(f"probability {math.exp(value):.6g} (log {value:.6f})")


def flows(
    model: Model,
    demand: Demand = None,
    by: By = None,
    column: Columns = None,
    encoding: Encoding = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """The expected flow on every link, for a table of origin-destination demand."""
    check_output(out, model, demand)
    with working():
        from ..data.reader import Reader

        fit = loaded(model)
        result = fit.read_flows(demand, by, Reader(column_names(column), encoding=encoding))
    emit(result, out, as_json, fit.world)


def destination(
    model: Model,
    places: Places,
    top: Annotated[int, typer.Option(min=1, help="How many destinations to list.")] = 10,
    by: By = None,
    kind: Kind = None,
    as_json: AsJson = False,
) -> None:
    """The likely destinations of a trip that began like this, among those of the fitted trips."""
    with working():
        table = _routes(model, by, kind).destinations(places.split(","))
    emit(table.head(top), None, as_json)
