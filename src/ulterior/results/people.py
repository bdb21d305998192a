"""What a result says of how demonstrators differ: each one's own weights, their distribution, and intentions."""

import numpy as np
import polars as pl

from ..data.episodes import DemosLike
from ..data.reader import Reader
from ..errors import InputError
from ..estimators.record import intention_table
from ..estimators.scoring import evaluations
from ..kernels.jit import Array
from ..models.intentions import Intentions
from ..models.random import Random, sobol
from .behaving import Behaving
from .contrasts import evaluated
from .propagation import around

_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


class People(Behaving):
    def _random(self, what: str) -> Random:
        if not isinstance(self.model.population, Random):
            raise InputError(f"Only a fit with `random` weights has {what}.")
        return self.model.population

    @property
    def expected_weights(self) -> pl.DataFrame:
        """For each person, or else each episode: the random weights to expect of them, given their choices.

        Examples:
            >>> varied.expected_weights.columns
            ['episode', 'f0', 'sd(f0)']
        """
        self._random("weights for each person")
        table = self.record.membership
        assert table is not None
        return table.drop("episode").unique("person", maintain_order=True) if "person" in table else table.clone()

    def distribution(self, expression: str, level: float = 0.95) -> pl.DataFrame:
        """How an expression in the weights, such as the value of time, varies between people.

        It has no mean here, since a ratio's need not exist.

        Args:
            expression: It names the weights, in backticks where a name is awkward.
            level: Of the intervals.

        Returns:
            Five quantiles, and the share of the people for whom it is above 0: each with its estimate, low and high.

        Examples:
            >>> varied.distribution("f0 / f1")["quantity"].to_list()
            ['5%', '25%', '50%', '75%', '95%', 'share above 0']
        """
        population, model = self._random("a distribution of its weights"), self.model
        points, names = sobol(len(population.slots), 14), tuple(model.slots)

        def quantities(values: Array) -> Array:
            members, kept = population.at(model.by_context(values)[0], model.population_values(values), points)
            found, weights = evaluated(expression, names, members.T), np.exp(kept)
            quantiles = np.quantile(found, _QUANTILES, weights=weights, method="inverted_cdf")
            return np.append(quantiles, np.average(found > 0, weights=weights))

        estimate, low, high = around(self, quantities, level, step=0.5)
        low[-1], high[-1] = np.clip([low[-1], high[-1]], 0, 1)
        labels = [*(f"{share:.0%}" for share in _QUANTILES), "share above 0"]
        return pl.DataFrame({"quantity": labels, "estimate": estimate, "low": low, "high": high}).fill_nan(None)

    def _intentions(self) -> Intentions:
        if not isinstance(self.model.population, Intentions):
            raise InputError("Only a fit with several `intentions` has any to show.")
        return self.model.population

    def intentions(self, demos: "DemosLike | None" = None) -> pl.DataFrame:
        """Each decision's intention, given its whole episode.

        Args:
            demos: By default the fitted ones.

        Returns:
            Episode, step, the likeliest intention, and the probability of each.

        Examples:
            >>> fickle.intentions().columns
            ['episode', 'step', 'intention', 'intention_1', 'intention_2']
        """
        population = self._intentions()
        if demos is None:
            assert self.record.intentions is not None
            return self.record.intentions.clone()
        episodes = self.world.read(demos, Reader(None, self.columns), held_out=True)
        fit = self.meeting(episodes)
        own = fit.model.population_values(fit.estimate.values)
        return intention_table(episodes, population.smooth(own, evaluations(fit.estimate, episodes), episodes).beliefs)

    def switching(self) -> pl.DataFrame:
        """The chance, at each step, of going from one intention to another or of staying.

        Returns:
            From, to and probability; and the state that is arrived at, if the rates depend on it.

        Examples:
            >>> fickle.switching().shape
            (4, 3)
        """
        population = self._intentions()
        rates = population.chain(self.model.population_values(self.estimate.values)).rates
        place, before, after = np.indices(rates.shape).reshape(3, -1)
        table = pl.DataFrame({"from": before + 1, "to": after + 1, "probability": rates.ravel()})
        if not population.places:
            return table
        states = self.world.base.states  # type: ignore[attr-defined]
        return table.insert_column(0, states.gather(place).alias("state"))
