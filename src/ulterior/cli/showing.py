"""The commands that judge a model: `show`, `score`, `compare` and `report`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import InputError, listing
from . import common
from .common import AsJson, Columns, Model, assignments, check_output, emit, loaded, option, working

TABLES = (
    "weights",
    "rewards",
    "places",
    "link-rewards",
    "policy",
    "mixed-policy",
    "feature-counts",
    "importance",
    "partial-dependence",
    "rounds",
    "membership",
)


def _table(model: Any, name: str) -> Any:
    from ..analysis.maps import link_rewards
    from ..results.describe import weights_table

    if name not in TABLES:
        raise InputError(f"There is no table {name!r}. Choose from {listing(TABLES)}.")
    if hasattr(model, "kinds") and name != "membership":
        return model.stacked(lambda kind: _table(kind, name))
    if name in ("weights", "link-rewards") and hasattr(model, "selection"):
        return (weights_table if name == "weights" else link_rewards)(model)
    if (found := getattr(model, name.replace("-", "_"), None)) is None or name == "weights":
        raise InputError(f"This model has no table {name!r}.")
    return found() if callable(found) else found


def show(
    model: Model,
    table: Annotated[str | None, option(f"One of: {', '.join(TABLES)}.")] = None,
    ratio: Annotated[str | None, option("One weight in units of another, with its interval.", metavar="A,B")] = None,
    out: Annotated[
        Path | None,
        option("Write the table as .csv, .parquet, .md or .tex; or the reward's map as .png, .svg, .pdf or .geojson."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a saved model, a ratio of its weights, or one of its tables; or draw its reward."""
    check_output(out, model)
    fit, suffix = loaded(model), out.suffix.lower() if out else ""
    if ratio is not None:
        if table or out or len(names := ratio.split(",")) != 2 or not hasattr(fit, "ratio"):
            raise InputError(
                "--ratio takes two features of one reward (not a mixture), as in left_turn,time, "
                "and no --table or --out."
            )
        from ..results.record import plain

        interval = fit.ratio(*(name.strip() for name in names))
        text = " / ".join(names) + " = {:.6g} (95% interval {:.6g} to {:.6g})".format(*interval)
        common.show(plain(interval._asdict()), True) if as_json else print(text)
    elif out is not None and suffix in common.PICTURES and table is None and hasattr(fit, "selection"):
        from .. import figures

        figures.save(figures.reward_map(fit), out)
    elif table is None and out is None:
        common.show(fit, as_json)
    else:
        emit(
            _table(fit, table or ("link-rewards" if suffix == ".geojson" else "weights")),
            out,
            as_json,
            getattr(fit, "world", None),
        )


def score(
    model: Model,
    demos: Annotated[Path, typer.Argument(help="Episodes or trips, usually held out.", show_default=False)],
    column: Columns = None,
    out: Annotated[Path | None, option("Write each episode's own score here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Measure how well a model predicts episodes or trips."""
    check_output(out, model, demos)
    with working():
        result = loaded(model).score(demos, columns=assignments(column, "--column", str))
    if out is not None:
        emit(result.by_episode, out)
    common.show(result, as_json)


def compare(
    models: Annotated[list[Path], typer.Argument(help="Model files.", show_default=False)],
    demos: Annotated[Path | None, option("Held-out episodes or trips.")] = None,
    column: Columns = None,
    out: Annotated[Path | None, option("Write the table of models as .csv, .md or .tex.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare models by AIC, BIC, tests, held-out scores, and the distance between their rewards."""
    check_output(out, *models, demos)
    with working():
        from ..analysis import comparison

        result = comparison.compare(models, demos, columns=assignments(column, "--column", str))
    if out is not None:
        emit(result.models, out)
    common.show(result, as_json)


def report(model: Model, out: Annotated[Path, option("The page to write, such as report.html.")]) -> None:
    """Write one self-contained HTML page about a model."""
    check_output(out, model)
    from ..analysis.report import report

    report(loaded(model), out)
