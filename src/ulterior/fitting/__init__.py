"""The one way in: `fit`, which reads the inputs, runs a method and builds the result."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ..data.files import FilePath
from ..data.tables import Reader
from ..errors import FitWarning, InputError
from ..kernels.jit import single_threaded_blas
from ..methods.estimate import Estimate
from ..methods.linear import LinearProblem
from ..methods.mixture import fit_kinds
from ..reading import AnyWorld
from ..results import storage
from ..results.fit import Fit
from ..results.mixture import Mixture, membership_columns
from ..results.record import Record
from . import repeats
from .inputs import ESTIMATE, Job, Tables, prepare
from .options import Options, refuse
from .training import Trained, train, with_counts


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


def _mixture(job: Job, pooled: Trained, reader: Reader) -> Fit | Mixture:
    """The number of kinds with the lowest BIC."""
    options, weights, problem = job.options, job.demos.weights, pooled.problem
    assert problem is not None and pooled.optimum is not None
    record = _record(job, problem)
    fits = {
        count: fit_kinds(problem, pooled.optimum, count, options.seed or 0, options.most(1000), options.progress)
        for count in options.counts
        if count > 1
    }
    rows = [(1, pooled.estimate.log_likelihood, pooled.estimate.parameters)] * (1 in options.counts)
    rows += [(count, float(kinds.by_episode @ weights), kinds.parameters) for count, kinds in fits.items()]
    table = pl.DataFrame(rows, ["kinds", "log_likelihood", "parameters"], orient="row")
    table = table.with_columns(bic=pl.col("parameters") * np.log(weights.sum()) - 2 * pl.col("log_likelihood"))
    if (count := table["kinds"][table["bic"].arg_min() or 0]) == 1:
        note = "One kind of demonstrator has the lowest BIC, so this is an ordinary fit."
        return _result(
            job, replace(pooled.estimate, rounds=table, warnings=(*pooled.estimate.warnings, note)), record, reader
        )
    best, kinds = fits[count], []
    for estimate, own in zip(best.estimates, best.problems, strict=True):
        own_job = job._replace(demos=job.demos.weighted(own.likelihood.weights))
        kinds.append(
            _result(job, with_counts(job, estimate, own), replace(_record(own_job, own), starts=record.starts), reader)
        )
    membership = pl.DataFrame([job.demos.labels.alias("episode"), *membership_columns(best.membership)])
    record = Record.of(job.demos, best.by_episode, tally=record.tally)
    return Mixture(tuple(kinds), tuple(best.shares.tolist()), membership, record, best.parameters, table)


def _run(job: Job, reader: Reader, free_discount: bool) -> Fit | Mixture:
    options = job.options
    if options.kinds is not None:
        return _mixture(job, train(job._replace(options=replace(options, max_iterations=None)), job.demos), reader)
    job, trained = repeats.estimate_discount(job) if free_discount else (job, train(job, job.demos))
    record = _record(job, trained.problem)
    if trained.estimate.converged or trained.estimate.bounded:
        if trained.optimum is not None and getattr(job.world, "estimated", None) in ("state", "action"):
            trained = trained._replace(estimate=repeats.widen_for_dynamics(job, trained))
        if options.bootstrap:
            trained = trained._replace(estimate=repeats.bootstrap(job, trained))
        if options.folds:
            record = replace(record, held_out=(held_out := repeats.cross_validate(job, trained)))
            record = (
                record
                if held_out["converged"].all()
                else replace(record, notes=(*record.notes, "Some folds did not converge."))
            )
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
    columns: Mapping[str, str | Sequence[str]] | None = None,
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
