"""The commands that predict: simulated episodes, what-ifs, routes and flows."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..errors import InputError
from .common import (
    AsJson,
    By,
    Columns,
    Encoding,
    Given,
    Model,
    Seed,
    assignments,
    column_names,
    loaded,
    option,
    working,
)
from .output import check_output, emit, print_json, show

if TYPE_CHECKING:
    from ..results.fit import Fit

Out = Annotated[Path | None, option("A table (.csv, .parquet, .md, .tex) or a map (.png, .svg, .pdf, .geojson).")]
Kind = Annotated[int | None, option("Which kind of demonstrator, in a mixture.", min=1)]
Demand = Annotated[Path | None, option("origin, destination, demand; or TNTP. Default: the fitted trips.")]
Congestion = Annotated[
    list[str] | None,
    option("A column that depends on `flow`, as in `time=time*(1+0.15*(flow/capacity)**4)`.", metavar="NAME=EXPR"),
]
Places = Annotated[str, typer.Argument(help="Links or nodes in travel order, joined by commas.", show_default=False)]


def _kind(path: Path, kind: int | None, given: list[str] | None) -> "Fit":
    model = loaded(path, given)
    if not model.is_mixture and kind is not None:
        raise InputError("--kind is for mixtures.")
    if model.is_mixture and (kind is None or kind > len(model.kinds)):
        raise InputError(f"{path} is a mixture: choose --kind from 1 to {len(model.kinds)}.")
    if model.has_random_weights:
        print("Note: this is for somebody with the mean of each random weight.", file=sys.stderr)
    return model.kinds[(kind or 1) - 1]


def simulate(
    model: Model,
    episodes: Annotated[int, option("How many episodes or trips.", min=1)],
    out: Annotated[Path, option("The table to write: .csv or .parquet.")],
    steps: Annotated[int | None, option("The most decisions in each. Default: as the fitted episodes had.")] = None,
    given: Given = None,
    seed: Seed = None,
) -> None:
    """Write a table of episodes or trips drawn from a model."""
    check_output(out, model)
    with working():
        fit = loaded(model, given)
        table = fit.simulate(episodes, steps=steps, seed=seed)
    emit(table, out, world=fit.world)


def what_if(
    model: Model,
    settings: Annotated[
        list[str] | None,
        option(
            "Change a feature, an attribute or a law, as in `cost=cost*1.1`. Repeatable.",
            None,
            "--set",
            metavar="NAME=EXPR",
        ),
    ] = None,
    transitions: Annotated[Path | None, option("Other dynamics.")] = None,
    features: Annotated[list[Path] | None, option("Other features, such as a new price. Repeatable.")] = None,
    links: Annotated[Path | None, option("A whole other network.")] = None,
    turns: Annotated[Path | None, option("Its turns.")] = None,
    nodes: Annotated[Path | None, option("Its nodes.")] = None,
    change: Annotated[Path | None, option("`link` and new feature values for some links, such as a toll.")] = None,
    close: Annotated[str | None, option("Links to close.", metavar="A,B")] = None,
    start: Annotated[str | None, option("The first state. Default: as the demonstrations began.")] = None,
    demand: Demand = None,
    by: By = None,
    congestion: Congestion = None,
    given: Given = None,
    steps: Annotated[int | None, option("How many decisions to follow each episode for.")] = None,
    units: Annotated[str | None, option("A feature, such as money, to measure values in.")] = None,
    by_step: Annotated[bool, option("Give shares and means at each step.", None, "--by-step")] = False,
    group: Annotated[str | None, option("Give values, shares and means for each value of an attribute.")] = None,
    column: Columns = None,
    encoding: Encoding = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Apply a model's reward to a changed world, and show what changes, with intervals."""
    check_output(out, model, transitions, *(features or ()), links, turns, nodes, change, demand)
    if by_step and group is not None:
        raise InputError("Give --by-step or --group, not both.")
    with working():
        from ..analysis import whatif

        fit = loaded(model, given)
        result = whatif.what_if(
            fit,
            set=assignments(settings, "--set"),
            features=list(features) if features else None,
            steps=steps,
            units=units,
            transitions=transitions,
            close=close.split(",") if close else None,
            change=change,
            links=links,
            turns=turns,
            nodes=nodes,
            start=start,
            demand=demand,
            by=by,
            congestion=assignments(congestion, "--congestion"),
            columns=column_names(column),
            encoding=encoding,
        )
        table = result.by_step if by_step else None if group is None else result.by_group(group)
    if table is not None:
        emit(table, out, as_json)
        return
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
    given: Given = None,
    seed: Seed = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """The most likely route between two places, or sampled routes."""
    if seed is not None and samples is None:
        raise InputError("--seed has no effect without --samples.")
    check_output(out, model)
    with working():
        routes = _kind(model, kind, given).routes(by)
        if samples is None:
            table = routes.best(origin, destination)
        else:
            table = routes.sample(origin, destination, samples, seed=seed)
    emit(table, out, as_json, routes.network)


def probability(
    model: Model, places: Places, by: By = None, kind: Kind = None, given: Given = None, as_json: AsJson = False
) -> None:
    """The probability of a whole route, given its two ends."""
    import math

    with working():
        value = _kind(model, kind, given).routes(by).log_probability(places.split(","))
    if as_json:
        print_json({"probability": math.exp(value), "log_probability": value})
    else:
        print(f"probability {math.exp(value):.6g} (log {value:.6f})")


def flows(
    model: Model,
    demand: Demand = None,
    by: By = None,
    congestion: Congestion = None,
    using: Annotated[str | None, option("Count only the trips that use one of these links.", metavar="A,B")] = None,
    by_turn: Annotated[bool, option("Give the flow of each turn.", None, "--by-turn")] = False,
    given: Given = None,
    column: Columns = None,
    encoding: Encoding = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """The expected flow on every link, for a table of origin-destination demand."""
    check_output(out, model, demand)
    with working():
        from ..data.plain import plain
        from ..data.reader import Reader
        from ..options import Options

        fit = loaded(model, given)
        laws, links = assignments(congestion, "--congestion"), using.split(",") if using else None
        options = Options(demand=demand, by=by, congestion=laws, using=links, by_turn=by_turn or None)
        table, side = fit.assigned(options, Reader(column_names(column), encoding=encoding))
    for note in side.notes:
        print(note, file=sys.stderr)
    if laws:
        print(f"The equilibrium's relative gap is {side.gap:.2g}.", file=sys.stderr)
    if out is not None or not as_json:
        emit(table, out, world=None if by_turn else fit.world, column="flow")
    if as_json:
        print_json(plain({"rows": table, "gap": side.gap if laws else None, "stranded": side.stranded}))


def skim(
    model: Model,
    demand: Demand = None,
    by: By = None,
    congestion: Congestion = None,
    kind: Kind = None,
    given: Given = None,
    column: Columns = None,
    encoding: Encoding = None,
    out: Annotated[Path | None, option("A table: .csv, .parquet, .md or .tex.")] = None,
    as_json: AsJson = False,
) -> None:
    """Each origin-destination pair's logsum, and its expected total of each feature."""
    check_output(out, model, demand)
    with working():
        fit, laws = _kind(model, kind, given), assignments(congestion, "--congestion")
        if laws and kind is not None:
            raise InputError("--congestion comes from all kinds together, and a skim is for one.")
        table = fit.skim(demand, by, congestion=laws, columns=column_names(column), encoding=encoding)
    emit(table, out, as_json)


def destination(
    model: Model,
    places: Places,
    top: Annotated[int, typer.Option(min=1, help="How many destinations to list.")] = 10,
    by: By = None,
    kind: Kind = None,
    given: Given = None,
    as_json: AsJson = False,
) -> None:
    """The likely destinations of a trip that began like this, among those of the fitted trips."""
    with working():
        table = _kind(model, kind, given).routes(by).destinations(places.split(","))
    emit(table.head(top), None, as_json)
