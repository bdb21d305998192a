"""How well a model predicts some episodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from ..choice.base import LIKELIHOODS
from ..data.plain import plain
from ..errors import number_of
from ..estimators.record import episode_table, sizes
from ..estimators.refining import fine_enough
from ..estimators.scoring import evaluations
from ..worlds.base import Demonstrations
from ..worlds.preferences import Preferences
from .behaving import Behaving
from .rendering import cell
from .summary import Shown, Summary


@dataclass(frozen=True, eq=False, repr=False)
class Score(Shown):
    """What `Fit.score` returns.

    Attributes:
        log_likelihood: The total, in nats; None for a model with no likelihood.
        decisions: How many were scored.
        episodes: How many were scored.
        by_episode: Each one's own figures.
        measures: Whatever else applies, such as the agreement or the matched share of routes.
        warnings: Notes on the model and on the episodes.

    Examples:
        >>> score = model.score(demos)
        >>> score.episodes, score.decisions
        (200, 3000)
    """

    log_likelihood: float | None
    decisions: int | float
    episodes: int | float
    by_episode: pl.DataFrame
    measures: Mapping[str, float]
    warnings: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        counts = {"log_likelihood": self.log_likelihood, "decisions": self.decisions, "episodes": self.episodes}
        return plain({**counts, **self.measures, "warnings": self.warnings})

    def summary(self) -> Summary:
        facts = [("data", f"{number_of(self.episodes, 'episode')}, {number_of(self.decisions, 'decision')}")]
        total = self.log_likelihood
        if total is not None:
            rates = f"{total / max(self.decisions, 1e-300):.4f} a decision, {total / self.episodes:.4f} an episode"
            facts.append(("log-likelihood", f"{total:,.4f} ({rates})"))
        facts += [(name.replace("_", " "), cell(value)) for name, value in self.measures.items()]
        return Summary("Score", facts=tuple(facts), warnings=self.warnings)


def score(fit: Behaving, demos: Demonstrations) -> Score:
    """Routes are matched by the largest kind's."""
    if demos.world is not fit.world:
        demos = fine_enough(fit.estimate, demos)
    fit = fit.meeting(demos)
    model, behaviour = fit.model, fit.kinds[0].behaviour
    by_episode = behaviour.measures(demos) if demos.has_choices else {}
    columns = {name: measure.values for name, measure in by_episode.items()}
    measures = {name: measure.mean for name, measure in by_episode.items()}
    measures |= {"accuracy": demos.accuracy(fit.reward)} if isinstance(demos, Preferences) else behaviour.overall(demos)
    total = None
    if model.choice.rule in LIKELIHOODS:
        model, values = replace(model, population=model.population.among(demos)), fit.estimate.values
        totals, membership = model.infer(values, evaluations(fit.estimate, demos), demos)
        total = float(totals @ demos.weights)
        columns["log_likelihood"] = totals
        if not model.population.is_plain:
            columns |= model.population.findings(model.members(values)[0], membership)
        uniform = demos.uniform_log_likelihood()
        if uniform is not None:
            measures["uniform_log_likelihood"] = uniform
    table, (episodes, decisions) = episode_table(demos, **columns), sizes(demos)
    return Score(total, decisions, episodes, table, measures, fit.failure + demos.notes)
