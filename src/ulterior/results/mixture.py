"""The result of fitting several kinds of demonstrator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from ..data.files import FilePath
from ..errors import InputError
from ..kernels.jit import Array
from ..methods.mixture import memberships
from ..reading import AnyWorld
from . import scoring, storage
from .describe import method_name, weights_table
from .fit import Fit
from .record import Record, Score, plain
from .summary import Shown, Summary
from .transfer import in_turn


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Shown):
    """Each episode comes from one of `kinds`, which are ordinary fits, with the probabilities `shares`."""

    kinds: tuple[Fit, ...]
    shares: tuple[float, ...]
    membership: pl.DataFrame  # by episode: the posterior of each kind
    record: Record
    parameters: int
    candidates: pl.DataFrame  # each number of kinds tried, with its log-likelihood and BIC

    @property
    def world(self) -> AnyWorld:
        return self.kinds[0].world

    @property
    def method(self) -> str:
        return self.kinds[0].method

    @property
    def log_likelihood(self) -> float:
        return float(self.record.starts.weights @ self.record.by_episode)

    @property
    def converged(self) -> bool:
        return all(kind.converged for kind in self.kinds)

    trustworthy = converged

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(warning for kind in self.kinds for warning in kind.warnings))

    def stacked(self, table: Any) -> pl.DataFrame:
        """`table(kind)` for each kind, one under another."""
        tables = (table(kind) for kind in self.kinds)
        return pl.concat(
            [own.select(pl.lit(i + 1).alias("kind"), pl.all()) for i, own in enumerate(tables)], how="diagonal"
        )

    def read(self, demos: Any, columns: Mapping[str, Any] | None = None, whole: bool = False) -> Any:
        return self.kinds[0].read(demos, columns, whole)

    def _posterior(self, demos: Any) -> tuple[Array, Array]:
        return memberships(np.array(self.shares), np.array([kind.log_likelihoods(demos) for kind in self.kinds]))

    def log_likelihoods(self, demos: Any) -> Array:
        return self._posterior(demos)[1]

    def score(self, demos: Any, *, columns: Mapping[str, Any] | None = None) -> Score:
        """The log-likelihood of other episodes, and their memberships. Routes are matched by the largest kind's."""
        membership, totals = self._posterior(demos := self.read(demos, columns))
        result = scoring.score(demos, self.kinds[0].reward, lambda: totals, self.warnings[: not self.converged])
        return replace(result, by_episode=result.by_episode.with_columns(membership_columns(membership)))

    def simulate(self, episodes: int, *, seed: int | None = None) -> pl.DataFrame:
        return in_turn(
            lambda i, count, seed: self.kinds[i].simulate(count, seed=seed), np.array(self.shares), episodes, seed
        )

    def routes(self, by: str | None = None) -> None:
        raise InputError(
            "Each kind of demonstrator has its own routes: use mixture.kinds[0].routes(), or mixture.flows()."
        )

    def flows(self, demand: Any = None, by: str | None = None) -> pl.DataFrame:
        """Expected link flows, of all kinds together."""
        tables = [kind.routes(by).flows(demand) for kind in self.kinds]
        return tables[0].with_columns(flow=np.array(self.shares) @ np.array([table["flow"] for table in tables]))

    def summary(self) -> Summary:
        first, state = (
            self.kinds[0].summary(),
            next((kind for kind in self.kinds if not kind.converged), self.kinds[0]),
        )
        tables = [
            (f"Kind {i + 1}, a share of {self.shares[i]:.4f}", weights_table(kind)) for i, kind in enumerate(self.kinds)
        ]
        data = f"{self.record.episodes:,} episodes, {self.record.decisions:,} decisions"
        facts = first.facts[0], ("data", data), ("log-likelihood", f"{self.log_likelihood:,.4f}")
        title = f"{len(self.kinds)} kinds of demonstrator, fitted by {method_name(self.method)}"
        tables.append(("Numbers of kinds; the lowest BIC is best", self.candidates))
        return Summary(title, state.summary().verdict, self.converged, facts, tuple(tables), self.warnings)

    def to_dict(self) -> dict[str, Any]:
        keys = "weights", "std_errors", "robust_std_errors", "intervals"
        kinds = [
            {"share": share} | {key: kind.to_dict()[key] for key in keys}
            for share, kind in zip(self.shares, self.kinds, strict=True)
        ]
        totals = {
            name: getattr(self, name) for name in ("method", "log_likelihood", "converged", "warnings", "candidates")
        }
        return plain({"kinds": kinds, **totals, "episodes": self.record.episodes, "decisions": self.record.decisions})

    def save(self, path: FilePath) -> None:
        world = self.world.keeping(self.kinds[0].selection)
        storage.save(replace(self, kinds=tuple(replace(kind, world=world) for kind in self.kinds)), path)


def membership_columns(membership: Array) -> list[pl.Series]:
    return [pl.Series(f"kind_{i + 1}", shares) for i, shares in enumerate(membership)]
