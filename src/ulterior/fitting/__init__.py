"""The one way in: `fit`, which reads the inputs, runs a method and builds the result."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from ..data.files import FilePath
from ..data.tables import Names, Reader
from ..errors import FitWarning, InputError
from ..kernels.jit import single_threaded_blas
from ..methods.estimate import Estimate
from ..methods.linear import LinearProblem
from ..methods.mixture import Kinds
from ..reading import AnyWorld
from ..results import storage
from ..results.fit import Fit
from ..results.mixture import Mixture, membership_columns
from ..results.record import Record
from . import repeats
from .inputs import ESTIMATE, Job, Tables, prepare
from .options import Options, refuse
from .training import train, with_counts


def _record(job: Job, problem: LinearProblem | None) -> Record:
    if problem is None:
        return Record.of(job.demos)
    likelihood = problem.likelihood
    return Record.of(job.demos, likelihood.by_episode(), tally=likelihood.tally(), own=likelihood.own)


def _result(job: Job, estimate: Estimate, record: Record, reader: Reader) -> Fit:
    selection = job.features.selection
    fixed = tuple(selection.names[selection.index(name)] for name in job.options.fix or ())
    result = Fit(job.world, job.options.method, selection, estimate, record, fixed, reader.columns)
    vars(result)["features"] = job.features  # which it would otherwise work out again
    return result


def _mixture(job: Job, problem: LinearProblem, best: Kinds, candidates: pl.DataFrame, reader: Reader) -> Mixture:
    record, kinds = Record.of(job.demos, best.by_episode, tally=problem.likelihood.tally()), []
    for estimate, own in zip(best.estimates, best.problems, strict=True):
        own_record = _record(job._replace(demos=job.demos.weighted(own.likelihood.weights)), own)
        estimate = with_counts(job, repeats.widen_for_dynamics(job, estimate, own), own)
        kinds.append(_result(job, estimate, replace(own_record, starts=record.starts), reader))
    membership = pl.DataFrame([job.demos.labels.alias("episode"), *membership_columns(best.membership)])
    return Mixture(tuple(kinds), tuple(best.shares.tolist()), membership, record, best.parameters, candidates)


def _run(job: Job, reader: Reader, free_discount: bool) -> Fit | Mixture:
    options = job.options
    job, trained = repeats.estimate_discount(job) if free_discount else (job, train(job, job.demos))
    record = _record(job, trained.problem)
    if trained.problem is not None:
        trained = trained._replace(estimate=with_counts(job, trained.estimate, trained.problem))
    if options.kinds is not None:
        best, candidates = repeats.choose_kinds(job, trained)
        if best is not None and trained.problem is not None:
            return _mixture(job, trained.problem, best, candidates, reader)
        estimate = trained.estimate.noting("One kind of demonstrator has the lowest BIC, so this is an ordinary fit.")
        trained = trained._replace(estimate=replace(estimate, rounds=candidates))
    if trained.estimate.trustworthy:
        if trained.problem is not None and trained.optimum is not None:
            trained = trained._replace(estimate=repeats.widen_for_dynamics(job, trained.estimate, trained.problem))
        if options.bootstrap:
            trained = trained._replace(estimate=repeats.bootstrap(job, trained))
        if options.folds:
            held_out = repeats.cross_validate(job, trained)
            notes = ["Some folds did not converge."] * (not held_out["converged"].all())
            record = replace(record, held_out=held_out, notes=(*record.notes, *notes))
    return _result(job, trained.estimate, record, reader)


def fit(
    demos: Any,
    world: AnyWorld | None = None,
    *,
    transitions: Any = None,
    features: Any = None,
    discount: float | str | None = None,
    horizon: int | None = None,
    bins: Mapping[str, float] | None = None,
    links: Any = None,
    turns: Any = None,
    nodes: Any = None,
    coordinates: str | None = None,
    env: Any = None,
    columns: Names | None = None,
    **options: Any,
) -> Any:
    """Recover the reward that explains `demos`. It mirrors `ulterior fit`.

    The world is given whole, or by `transitions` and `features`, or by `links`, `turns` and `nodes`,
    or by `env`; with none of them, the dynamics are estimated from the demonstrations. Each table is
    a CSV or Parquet file or a data frame, and `columns` maps our column names to yours.

    Common options are `method`, `reward`, `use`, `fix`, `ridge` and `history`; docs/reference.md
    lists them all. The result is a `Fit`, a `Mixture` (with `kinds`) or a `SimulatorFit` (with `env`).
    If it cannot be trusted, its `converged` is false and a `FitWarning` is issued.
    """
    tabular = {"transitions": transitions, "features": features, "discount": discount, "horizon": horizon, "bins": bins}
    network = {"links": links, "turns": turns, "nodes": nodes, "coordinates": coordinates}
    reader, own = Reader(columns), {name: options.pop(name, None) for name in SIMULATOR_OPTIONS}
    result: Any
    if env is not None:
        from ..simulator.fitting import fit_simulator

        shared = {name: options.pop(name, None) for name in ("reward", "seed", "learning_rate", "progress")}
        method = options.pop("method", None)
        refuse(
            {
                **tabular,
                "features": None,
                **network,
                **options,
                "world": world,
                "method": None if method in ("causal", "maxent") else method,
            },
            "in a simulator",
        )
        result = fit_simulator(demos, env, features, reader, **shared, **own)
    else:
        refuse(own, "without --env")
        with single_threaded_blas():
            job = prepare(
                demos, Tables(world=world, tabular=tabular, network=network, reader=reader), Options.of(options)
            )
            result = _run(job, reader, discount == ESTIMATE)
    if not result.trustworthy:
        warnings.warn(" ".join(result.warnings), FitWarning, stacklevel=2)
    return result


SIMULATOR_OPTIONS = ("steps", "preset", "inputs", "checkpoint")


def load(path: FilePath, *, env: Any = None, features: Any = None) -> Any:
    """Read a model file. A simulator's custom environment or feature function is passed again here."""
    model = storage.read(path)
    if type(model).__name__ == "SimulatorFit":
        return model.attached(env, features)
    if not isinstance(model, Fit | Mixture):
        raise InputError(f"{path} holds no fitted model.")
    refuse({"env": env, "features": features}, "on a model that is not a simulator's")
    return model
