"""The commands that learn: `demo`, `fit` and `train`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import InputError
from ..options import Offer
from .common import (
    AsJson,
    Attributes,
    Columns,
    DropInvalid,
    Encoding,
    Model,
    Seed,
    assignments,
    column_names,
    loaded,
    numbers,
    option,
    working,
)
from .flags import as_flags
from .output import check_output, print_summary, show

if TYPE_CHECKING:
    from ..results.fit import Fit

TABULAR, NETWORK, SIMULATOR = "A tabular world", "A network", "A simulator"
PEOPLE = "How demonstrators differ"
REWARD, MARGIN, TRUST = "The reward", "Margin methods", "Uncertainty and effort"


def _exit_unless_trusted(result: "Fit") -> None:
    if not result.trustworthy:
        print(f"Error: {as_flags(result.warnings[0])}", file=sys.stderr)
        raise typer.Exit(1)


def _show_outer_product(result: "Fit") -> None:
    from ..results.summary import Summary

    if "outer_product" not in result.estimate.uncertainty.covariances:
        raise InputError(
            "--outer-product: only one linear reward, fitted by likelihood to enough data, has such errors."
        )
    table = result.intervals(kind="outer_product")[:, :2]
    errors = result.error_vector("outer_product")[result.model.named.is_weight]
    print_summary(Summary("", tables=(("Outer-product standard errors", table.with_columns(std_error=errors)),)))


def demo(folder: Annotated[Path, typer.Argument(help="Where to write the example.")] = Path("ulterior-demo")) -> None:
    """Write simulated example tables, fit them, and show the true weights beside the recovered ones."""
    from .demo import run

    run(folder)


def fit(
    demos: Annotated[
        Path,
        typer.Argument(
            help="A table of episodes or trips: CSV, Parquet, Excel, Stata, or a folder of Parquet parts.",
            show_default=False,
        ),
    ],
    transitions: Annotated[
        Path | None, option("state, action, next_state, probability. Without it they are estimated.", TABULAR)
    ] = None,
    features: Annotated[
        list[Path] | None, option("state, action or both, and one column a feature; or a GeoTIFF. Repeatable.", TABULAR)
    ] = None,
    discount: Annotated[str | None, option("From 0 to 1, or `estimate`.", TABULAR, metavar="G")] = None,
    horizon: Annotated[int | None, option("The number of decisions in a whole episode.", TABULAR)] = None,
    clock: Annotated[
        str | None,
        option("With a horizon. `own`: each episode starts at its first row. `shared`: at its step.", TABULAR),
    ] = None,
    bins: Annotated[
        list[str] | None,
        option("Cut a numeric column into states, or actions. Repeatable.", TABULAR, "--bin", metavar="COLUMN=WIDTH"),
    ] = None,
    next: Annotated[
        list[str] | None,
        option("A state column's law of motion, as in `age=age+1`. Repeatable.", TABULAR, metavar="COLUMN=EXPR"),
    ] = None,
    available: Annotated[
        str | None, option("Which choices exist; on a network, which links and turns.", TABULAR, metavar="EXPR")
    ] = None,
    terminal: Annotated[str | None, option("Which states end an episode.", TABULAR, metavar="EXPR")] = None,
    reach: Annotated[
        float | None, option("For a track: the longest move between cells. Default: the longest seen.", TABULAR)
    ] = None,
    continuous: Annotated[
        str | None, option("State columns that stay measurements. Columns obs_0, … imply it.", TABULAR, metavar="A,B")
    ] = None,
    links: Annotated[
        Path | None, option("link, from_node, to_node and features; or TNTP, GraphML, GMNS or a GIS file.", NETWORK)
    ] = None,
    turns: Annotated[
        Path | None, option("from_link, to_link and features. Without it every turn is allowed.", NETWORK)
    ] = None,
    nodes: Annotated[Path | None, option("node, x, y: for turn angles and maps.", NETWORK)] = None,
    coordinates: Annotated[
        str | None, option("`lonlat`, `projected` or a code like EPSG:3035. Default: as the file says.", NETWORK)
    ] = None,
    mode: Annotated[str | None, option("The use, among the links' allowed_uses, that the trips are.", NETWORK)] = None,
    drop_invalid: DropInvalid = False,
    link_size_from: Annotated[
        list[str] | None, option("Base weights of link_size. Default: the plain fit's.", NETWORK, metavar="NAME=WEIGHT")
    ] = None,
    nest: Annotated[
        str | None, option("Nested recursive logit: what the scale at a link depends on.", NETWORK, metavar="A,B")
    ] = None,
    env: Annotated[str | None, option("A registered Gymnasium id.", SIMULATOR)] = None,
    steps: Annotated[int | None, option("Steps of the environment to learn from. Default 20,000.", SIMULATOR)] = None,
    preset: Annotated[str | None, option("`small` (default) or `large`, for tasks such as Hopper.", SIMULATOR)] = None,
    inputs: Annotated[str | None, option("What the reward sees: `state` or `state-action`.", SIMULATOR)] = None,
    checkpoint: Annotated[
        Path | None, option("A file to resume from. Default: beside --out, until the run ends.", SIMULATOR)
    ] = None,
    method: Annotated[
        str | None, option("causal (default), maxent, apprenticeship, max-margin, divergence-margin or lagrangian.")
    ] = None,
    reward: Annotated[str | None, option("linear (default with features), tabular or neural.", REWARD)] = None,
    use: Annotated[
        str | None,
        option("Columns and expressions, as in `time, log(length)`. Default: all columns.", REWARD, metavar="A,B"),
    ] = None,
    attributes: Attributes = None,
    categories: Annotated[str | None, option("Numeric columns to take as categories.", REWARD, metavar="A,B")] = None,
    fix: Annotated[list[str] | None, option("Hold a weight fixed. Repeatable.", REWARD, metavar="NAME=WEIGHT")] = None,
    ridge: Annotated[float | None, option("A penalty on the standardised weights.", REWARD)] = None,
    history: Annotated[int | None, option("Add this many earlier states to the state.", REWARD)] = None,
    per: Annotated[
        str | None, option("A tabular reward for each pair or turn (default), state or link.", REWARD)
    ] = None,
    penalty: Annotated[
        float | None, option("A tabular reward's ridge. Default: chosen on held-out episodes.", REWARD)
    ] = None,
    learning_rate: Annotated[float | None, option("For a neural reward or a simulator.", REWARD)] = None,
    kinds: Annotated[
        str | None, option("Kinds of demonstrator: 2, or 1,2,3 to choose by BIC.", PEOPLE, metavar="K")
    ] = None,
    membership: Annotated[
        str | None, option("Attributes on which the kinds' shares depend.", PEOPLE, metavar="A,B")
    ] = None,
    random: Annotated[
        str | None, option("Weights that vary between people, as in `time, cost:lognormal`.", PEOPLE, metavar="A,B")
    ] = None,
    intentions: Annotated[
        str | None, option("Rewards that an agent switches between: 3, or 1,2,3 to choose.", PEOPLE, metavar="K")
    ] = None,
    switching: Annotated[
        str | None, option("`fixed` (default), or `state` for rates that depend on it.", PEOPLE)
    ] = None,
    preferences: Annotated[
        Path | None, option("better, worse, [tie]: comparisons between the episodes.", REWARD)
    ] = None,
    evidence: Annotated[
        str | None, option("`preferences` (default), or `both` to add the episodes' choices.", REWARD)
    ] = None,
    divergence: Annotated[str | None, option("disagreement (default) or kl.", MARGIN)] = None,
    slack_cost: Annotated[float | None, option("C, 1 by default; `inf` is the hard constraint.", MARGIN)] = None,
    multiplier: Annotated[float | None, option("Fix lagrangian's λ.", MARGIN)] = None,
    rivals: Annotated[
        Path | None, option("max-margin's rival policies or routes, told apart by a `policy` column.", MARGIN)
    ] = None,
    start: Annotated[
        str | None, option("The first state, when DEMOS is a policy table. Default: any alike.", MARGIN)
    ] = None,
    no_scaling: Annotated[
        bool, option("Keep the features' own units, as the textbooks do.", MARGIN, "--no-scaling")
    ] = False,
    tolerance: Annotated[float | None, option("The relative gap between the bounds at which to stop.", MARGIN)] = None,
    posterior: Annotated[int | None, option("Draws from the posterior, such as 2000.", TRUST, metavar="N")] = None,
    bootstrap: Annotated[int | None, option("Bootstrap draws over episodes or people, such as 200.", TRUST)] = None,
    folds: Annotated[int | None, option("Cross-validate over this many folds of episodes.", TRUST)] = None,
    max_iterations: Annotated[int | None, option("Stop after this many iterations, rounds or steps.", TRUST)] = None,
    scheduler: Annotated[str | None, option("The address of a Dask scheduler that you trust.", TRUST)] = None,
    outer_product: Annotated[
        bool, option("Also show outer-product standard errors.", TRUST, "--outer-product")
    ] = False,
    column: Columns = None,
    encoding: Encoding = None,
    seed: Seed = None,
    out: Annotated[Path | None, option("Save the model here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Recover a reward from a log of decisions, trips on a network, or episodes in a simulator."""
    given: dict[str, Any] = dict(locals())
    for name in ("no_scaling", "scheduler", "outer_product", "column", "out", "as_json"):
        del given[name]
    try:
        given["discount"] = discount if discount in (None, "estimate") else float(discount)
    except ValueError:
        raise InputError(f"--discount is {discount!r}; give a number, or 'estimate'.") from None
    given |= {"bins": numbers(bins, "--bin"), "fix": numbers(fix, "--fix"), "columns": column_names(column)}
    given |= {"scaling": not no_scaling, "features": features or None, "next": assignments(next, "--next")}
    automatic = out.with_name(out.name + ".checkpoint") if env and out and not checkpoint else None
    if automatic is not None:
        given["checkpoint"] = Offer(automatic)
    given["link_size_from"] = numbers(link_size_from, "--link-size-from")
    check_output(out, *given.values(), *(features or ()))
    with working() as progress, ExitStack() as stack:
        from .. import fitting

        if scheduler is not None:
            from ..cluster import connect

            given["client"] = stack.enter_context(connect(scheduler))
        result = fitting.fit(**given, progress=progress)
    try:
        if out is not None:
            result.save(out)
            if automatic is not None:
                automatic.unlink(missing_ok=True)
    finally:  # A full disk must not lose the answer too.
        show(result, as_json)
    if outer_product and not as_json:
        _show_outer_product(result)
    _exit_unless_trusted(result)


def train(
    model: Model,
    out: Annotated[Path, option("Save the model with its new agent here.")],
    env: Annotated[str | None, option("Another environment with the same spaces. Default: the model's own.")] = None,
    settings: Annotated[
        list[str] | None,
        option("An argument of the environment, as in g=15. Repeatable.", None, "--set", metavar="NAME=NUMBER"),
    ] = None,
    steps: Annotated[
        int | None, option("Steps of the environment to learn from. Default: 15,000, or as the preset says.")
    ] = None,
    seed: Seed = None,
    as_json: AsJson = False,
) -> None:
    """Train a fresh agent on a simulator model's saved reward, with no demonstrations."""
    check_output(out, model)
    with working() as progress:
        result = loaded(model).train(
            env, arguments=numbers(settings, "--set"), steps=steps, seed=seed, progress=progress
        )
    result.save(out)
    show(result, as_json)
    _exit_unless_trusted(result)
