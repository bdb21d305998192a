"""The one result. Its methods are grouped by job: in the classes that it is made of, and here."""

from typing import Any

from ..data.episodes import DemosLike
from ..data.files import FilePath
from ..data.formats import TableLike
from ..data.reader import Names, Reader
from ..io import schema
from ..worlds.base import Demonstrations
from ..worlds.preferences import Preferences
from .acting import Acting
from .asking import Asking
from .describe import describe
from .dictionary import to_dict
from .drawn import Drawn
from .exporting import Exporting
from .people import People
from .score import Score, score
from .summary import Shown, Summary
from .traffic import Traffic


class Fit(Acting, Asking, Drawn, Exporting, People, Traffic, Shown):
    """A fitted model, its world, and the evidence for it: what `fit` and `load` return.

    It is immutable, threads may share it, and it may be copied and pickled. Its tables are Polars data frames.
    Whatever does not apply to its kind of world is refused, with the reason.

    Examples:
        >>> print(model)
        Linear reward, fitted by causal likelihood
        Converged after ...
    """

    def read(
        self,
        demos: DemosLike,
        columns: Names | None = None,
        encoding: str | None = None,
        whole: bool = False,
        attributes: "TableLike | None" = None,
        drop_invalid: bool = False,
    ) -> Demonstrations:
        """Demonstrations in this model's world, under its column names and bins; if `whole`, with no move left out."""
        reader = Reader(columns, self.columns, encoding, attributes, drop_invalid)
        read = self.world.read(demos, reader, held_out=not whole)
        reader.check_used()
        return read

    def score(
        self,
        demos: DemosLike,
        *,
        preferences: "TableLike | None" = None,
        attributes: "TableLike | None" = None,
        drop_invalid: bool = False,
        columns: Names | None = None,
        encoding: str | None = None,
    ) -> Score:
        """Measure how well the model predicts some episodes or trips, usually held out.

        Args:
            demos: As for `fit`. They are read under the model's column names and bins.
            preferences: Comparisons between them, to score in place of their choices.
            attributes: As for `fit`, if the reward needs any that `demos` lacks.
            drop_invalid: As for `fit`.
            columns: Other names for this table's columns.
            encoding: That of a text file which is not UTF-8.

        Returns:
            Their log-likelihood; for a margin method, their agreement with it; for a simulator, how far the
            agent's behaviour lies from them, where 0 is alike and 1 is as far as random.

        Examples:
            >>> round(model.score(demos).log_likelihood - model.log_likelihood, 6) == 0
            True
        """
        episodes = self.read(demos, columns, encoding, attributes=attributes, drop_invalid=drop_invalid)
        if preferences is not None:
            self.require_alike("preferences")
            episodes = Preferences.of(episodes, Reader(None, self.columns, encoding)(preferences, "preferences"))
        return score(self, episodes)

    def summary(self) -> Summary:
        return describe(self)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data.

        Returns:
            What `ulterior fit --json` prints.

        Examples:
            >>> model.to_dict()["weights"] == model.weights
            True
        """
        return to_dict(self)

    def save(self, path: FilePath) -> None:
        """Write the model, with its world and only the feature columns that it uses.

        Args:
            path: A file, which is replaced only once the new one is whole.

        Examples:
            >>> model.save("model.ulterior")
        """
        schema.save(schema.Saved(self.estimate, self.record, self.columns), self.world, path)
