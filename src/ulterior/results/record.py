"""What a model keeps of its demonstrations, and how it scores others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from ..interfaces import Demonstrations, Starts, Tally
from ..kernels.jit import Array
from .summary import Shown, Summary, cell


def count(total: Any) -> int | float:
    """A weighted count, as an integer if it is one."""
    return round(float(total)) if abs(total - round(total)) < 1e-9 else float(total)


def plain(value: Any) -> Any:
    """A value as JSON can hold it: no NumPy types, and null for whatever is not finite."""
    if isinstance(value, pl.DataFrame):
        return plain(value.to_dicts())
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not np.isfinite(value) else value


def episode_table(demos: Demonstrations, **columns: Array) -> pl.DataFrame:
    return pl.DataFrame({"episode": demos.labels, "weight": demos.weights, "decisions": demos.decisions, **columns})


@dataclass(frozen=True, eq=False)
class Record:
    """Totals, and each episode's start and likelihood; not the episodes themselves."""

    episodes: int | float
    decisions: int | float
    digest: int
    starts: Starts
    notes: tuple[str, ...]
    uniform_log_likelihood: float | None = None
    tally: Tally | None = None
    by_episode: Array | None = None
    least_likely: pl.DataFrame | None = None
    own: Array | None = None  # the likelihood's own parameters
    gaps: int = 0
    held_out: pl.DataFrame | None = None  # by fold

    @classmethod
    def of(cls, demos: Demonstrations, by_episode: Array | None = None, **known: Any) -> "Record":
        if by_episode is not None:
            rates = np.where(demos.weights * demos.decisions > 0, by_episode / np.maximum(demos.decisions, 1), np.inf)
            worst = np.argsort(rates)[:10]
            known["least_likely"] = episode_table(demos, log_likelihood=by_episode, per_decision=rates)[
                worst[rates[worst] < np.inf]
            ]
            known["uniform_log_likelihood"] = demos.uniform_log_likelihood()
        totals = count(demos.weights.sum()), count(demos.weights @ demos.decisions)
        return cls(
            *totals,
            demos.digest,
            demos.starts(),
            demos.notes,
            by_episode=by_episode,
            gaps=getattr(demos, "gaps", 0),
            **known,
        )


@dataclass(frozen=True, eq=False, repr=False)
class Score(Shown):
    """How well a model predicts some episodes. `measures` holds whatever else applies to it."""

    log_likelihood: float | None
    decisions: int | float
    episodes: int | float
    by_episode: pl.DataFrame
    measures: Mapping[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        counts = {"log_likelihood": self.log_likelihood, "decisions": self.decisions, "episodes": self.episodes}
        return plain({**counts, **self.measures, "warnings": self.warnings})

    def summary(self) -> Summary:
        facts = [("data", f"{self.episodes:,} episodes, {self.decisions:,} decisions")]
        if (total := self.log_likelihood) is not None:
            rates = f"{total / max(self.decisions, 1e-300):.4f} a decision, {total / self.episodes:.4f} an episode"
            facts.append(("log-likelihood", f"{total:,.4f} ({rates})"))
        facts += [(name.replace("_", " "), cell(value)) for name, value in self.measures.items()]
        return Summary("Score", facts=tuple(facts), warnings=self.warnings)
