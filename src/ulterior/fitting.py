"""The ways in: `fit`, and `load` for a fit that was saved."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from .assembly import assemble
from .data.episodes import DESIGN, DemosLike
from .data.expressions import mentioned
from .data.features import Features
from .data.files import FilePath
from .data.formats import TableLike
from .data.reader import Names, Reader
from .data.tables import key
from .errors import FitWarning
from .estimators.estimate import Estimator
from .estimators.record import Record
from .estimators.refining import refined
from .estimators.settling import counted, settled
from .io import schema
from .kernels.jit import single_threaded_blas
from .options import Options, Progress, quiet, split_names
from .results.describe import method_name
from .results.fit import Fit
from .rewards.base import Reward
from .worlds.base import BaseWorld
from .worlds.network.published import LinksLike
from .worlds.tabular.laws import Laws
from .worlds.tabular.planning import StartLike
from .worlds.tabular.world import FeatureTables

if TYPE_CHECKING:
    from distributed import Client

    from .worlds.simulator.environments import EnvLike
    from .worlds.simulator.reward import FeatureFunction

Method = Literal["causal", "maxent", "apprenticeship", "max-margin", "divergence-margin", "lagrangian"]


def fit(
    demos: DemosLike,
    world: BaseWorld | None = None,
    *,
    # A tabular world
    transitions: "TableLike | None" = None,
    features: "FeatureTables | FeatureFunction | None" = None,
    discount: float | Literal["estimate"] | None = None,
    horizon: int | None = None,
    clock: Literal["own", "shared"] | None = None,
    bins: Mapping[str, float] | None = None,
    next: Laws | None = None,
    available: str | None = None,
    terminal: str | None = None,
    reach: float | None = None,
    continuous: str | Sequence[str] | None = None,
    # A network
    links: "LinksLike | None" = None,
    turns: "TableLike | None" = None,
    nodes: "TableLike | None" = None,
    coordinates: str | None = None,
    mode: str | None = None,
    drop_invalid: bool = False,
    link_size_from: Mapping[str, float] | None = None,
    nest: str | Sequence[str] | None = None,
    # A simulator
    env: "EnvLike | None" = None,
    steps: int | None = None,
    preset: Literal["small", "large"] | None = None,
    inputs: Literal["state", "state-action"] | None = None,
    checkpoint: FilePath | None = None,
    # The model
    reward: Literal["linear", "tabular", "neural"] | Callable[[BaseWorld, Features], Reward] | None = None,
    use: str | Sequence[str] | None = None,
    attributes: "TableLike | None" = None,
    categories: str | Sequence[str] | None = None,
    fix: Mapping[str, float] | None = None,
    ridge: float | None = None,
    history: int | None = None,
    per: Literal["pair", "state", "turn", "link"] | None = None,
    penalty: float | None = None,
    # How demonstrators differ
    kinds: int | Sequence[int] | None = None,
    membership: str | Sequence[str] | None = None,
    random: str | Sequence[str] | None = None,
    intentions: int | Sequence[int] | None = None,
    switching: Literal["fixed", "state"] | None = None,
    # Other evidence
    preferences: "TableLike | None" = None,
    evidence: Literal["preferences", "both"] | None = None,
    # The estimator
    method: Method | Estimator | None = None,
    learning_rate: float | None = None,
    divergence: Literal["disagreement", "kl"] | None = None,
    slack_cost: float | None = None,
    multiplier: float | None = None,
    rivals: "TableLike | None" = None,
    start: StartLike = None,
    scaling: bool = True,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    posterior: int | None = None,
    bootstrap: int | None = None,
    folds: int | None = None,
    seed: int | None = None,
    client: "Client | None" = None,
    # Reading, and watching
    columns: Names | None = None,
    encoding: str | None = None,
    progress: Progress | None = None,
) -> Fit:
    """Recover the reward that explains some demonstrations. An option that would have no effect is refused.

    The world is given whole, or by `transitions` and `features`, or by `links`, or by `env`. With none of them,
    its dynamics are estimated from the demonstrations. A table is a file, a data frame or a dict of columns.

    Args:
        demos: A table or a list of episodes or trips; for a margin method, also a policy table.
        world: A `World` or a `Network`.
        transitions: State, action, next_state and probability.
        features: A table by state, action or both, a GeoTIFF, or a list of those. In a simulator, a function of the
            observation.
        discount: From 0 to 1, or "estimate".
        horizon: The number of decisions in a whole episode.
        clock: With a horizon, whether each episode starts at its own first row, or all steps count on a shared one.
        bins: The width of the bins for each column that is a measurement.
        next: Laws of motion, as {state column: expression}. A function of the state, as a dict, and the action may
            stand for one, and give {value: probability}. Columns with no law are estimated.
        available: An expression for which choices exist, or on a network which links and turns.
        terminal: An expression for which states end an episode.
        reach: For a track with no actions, the longest move between two cells. By default the longest seen.
        continuous: State columns that stay measurements, with no grid or simulator. Columns obs_0, … imply it.
        links: Link, from_node, to_node and features; or TNTP, GraphML, a GIS file, a GMNS folder or a graph.
        turns: From_link, to_link and features. Without it every turn is allowed.
        nodes: Node, x and y, for turn angles and maps.
        coordinates: "lonlat", "projected" or a code like "EPSG:3035". By default the file or the numbers decide.
        mode: The use, among the links' `allowed_uses`, that the trips are.
        drop_invalid: Whether to leave out, count and list the trips that cannot be made.
        link_size_from: The base weights of the feature `link_size`. By default those of the fit without it.
        nest: Features of a link on which the scale of the choice at its end depends: nested recursive logit.
        env: A Gymnasium id, environment or factory.
        steps: Of the environment, to learn from.
        preset: The simulator's recipe.
        inputs: What a simulator's reward sees.
        checkpoint: A file from which a simulator's fit can resume.
        reward: Its kind: linear by default, or tabular where there are no features.
        use: Columns, expressions and NAME=EXPRESSION. By default every feature column; a network needs it.
        attributes: Columns by episode, trip or person, which `use` may name like those of the demonstrations.
        categories: Columns to take as categories, whatever they hold.
        fix: Values at which to hold some weights or other parameters.
        ridge: A penalty on the standardised weights.
        history: How many earlier states or links join the state.
        per: What a tabular reward has an effect for.
        penalty: The ridge on a tabular reward's effects. By default held-out episodes choose it.
        kinds: How many kinds of demonstrator, or several numbers to choose among by BIC.
        membership: Attributes, or expressions in them, on which the kinds' shares depend.
        random: Weights that vary between people: NAME for a normal one, or NAME:lognormal.
        intentions: How many rewards an agent switches between, or several numbers to choose among.
        switching: Whether the rates of switching are fixed, or depend on the state.
        preferences: Better, worse and [tie]: comparisons between the episodes of `demos`.
        evidence: Whether only those count, or the episodes' own choices too.
        method: "causal" by default.
        learning_rate: For a neural reward or a simulator.
        divergence: What a margin grows with.
        slack_cost: C, 1 by default; infinity is the hard constraint.
        multiplier: A fixed λ for `lagrangian`.
        rivals: Policies or routes for `max-margin` to beat, told apart by a `policy` column.
        start: The first state, or {state: probability}, when `demos` is a policy table.
        scaling: Whether a margin method divides each feature by its standard deviation.
        tolerance: The relative gap between a margin method's bounds at which to stop.
        max_iterations: The most iterations, rounds or steps.
        posterior: How many draws to take from the posterior, under a weak prior.
        bootstrap: How many draws over episodes.
        folds: How many folds of episodes to cross-validate over.
        seed: For whatever is drawn at random; 0 by default.
        client: A Dask client.
        columns: Your names for our columns, as {ours: yours}. An empty name turns a column off.
        encoding: That of text files which are not UTF-8.
        progress: A function that is given each progress message.

    Returns:
        The fit. If it cannot be trusted, its `converged` is false and a `FitWarning` is issued.

    Examples:
        >>> fitted = ulterior.fit(demos, world, use="f0,f1", fix={"f1": -0.5})
        >>> fitted.converged, fitted.weights["f1"]
        (True, -0.5)
    """
    given = dict(locals())
    for name in ("demos", "attributes", "drop_invalid", "columns", "encoding", "progress"):
        del given[name]
    # These values ask for nothing, and so are welcome anywhere.
    given |= {
        "ridge": ridge or None,
        "history": history or None,
        "fix": fix or None,
        "next": next or None,
        "scaling": None if scaling else False,
    }
    # A column such as `weight` has a meaning of its own, which is turned off if `use` takes it for a feature.
    used = set(map(key, mentioned(split_names(use))))
    turned_off = {role: "" for role in (*DESIGN, "available") if role in used}
    options, reader = Options(**given), Reader(columns, turned_off, encoding, attributes, drop_invalid)
    progress = progress or quiet

    with single_threaded_blas():
        model, episodes, estimator, checks = assemble(demos, options, reader, progress)
        options.refuse_rest(
            f"here, on a {model.reward.kind} reward fitted by {method_name(estimator.method)} {episodes.world.where}"
        )
        reader.check_used()
        estimate, episodes = settled(estimator, model, episodes, progress)
        estimate, episodes = refined(estimator, estimate.evaluated(episodes), episodes, progress)
        estimate = counted(estimate, episodes)
        model = model if model.reward.world is episodes.world else model.following(episodes)
        for check in checks if estimate.diagnostics.trustworthy else ():
            estimate = check(estimator, model, episodes, estimate, progress)
        record = Record.of(episodes, estimate)

    result = Fit(replace(estimate, workings=None), record, reader.columns)
    if not result.trustworthy:
        warnings.warn(" ".join(result.warnings), FitWarning, stacklevel=2)
    return result


def load(path: FilePath, *, env: "EnvLike | None" = None, features: "FeatureFunction | None" = None) -> Fit:
    """Read a model file of any format that was ever released. It never runs code.

    Args:
        path: A file that `Fit.save` or `ulterior fit --out` wrote.
        env: A simulator's custom environment, which no file holds.
        features: A simulator's feature function, likewise.

    Returns:
        The fit.

    Examples:
        >>> model.save("model.ulterior")
        >>> ulterior.load("model.ulterior").weights == model.weights
        True
    """
    options = Options(env=env, features=features)
    saved = schema.load(path, options)
    options.refuse_rest("on this model")
    return Fit(*saved)
