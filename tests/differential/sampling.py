"""How episodes were sampled, and how their table is written down."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from .worlds import is_old

FEW = 6  # people, of whom each is then a fold


@dataclass(frozen=True)
class Design:
    """A *unit* is a person or, without that column, an episode."""

    unit_of: np.ndarray  # by episode
    columns: dict  # `person`, `weight` and `frequency`, by episode

    @classmethod
    def draw(cls, draw, episodes, whose=""):
        """With the columns whose names, after `whose`, are among the traits."""
        episode, columns = np.arange(episodes), {}
        unit_of = episode
        if f"{whose}person" in draw:
            unit_of = columns["person"] = episode % (FEW if f"{whose}few people" in draw else episodes // 6)
        if f"{whose}weight" in draw:
            columns["weight"] = draw.rng.uniform(500, 2000, episodes)[unit_of]
        if f"{whose}frequency" in draw:
            columns["frequency"] = draw.rng.integers(1, 4, episodes)
        return cls(unit_of, columns)

    @property
    def frequencies(self):
        return self.columns.get("frequency", np.ones(len(self.unit_of)))

    @property
    def _firsts(self):
        return np.unique(self.unit_of, return_index=True)[1]

    @property
    def copies(self):
        """By unit. Two such episodes are two people, unless they name their person."""
        return np.ones(len(self._firsts)) if "person" in self.columns else self.frequencies

    @property
    def weights(self):
        """By unit, with a mean of 1 over the episodes."""
        weights = self.columns.get("weight", np.ones(len(self.unit_of)))
        return (weights / np.average(weights, weights=self.frequencies))[self._firsts]

    @property
    def mass(self):
        """By episode."""
        return self.frequencies * self.weights[self.unit_of]

    def pooled(self, by_episode):
        """For one copy of each unit."""
        if "person" not in self.columns:
            return by_episode
        return (by_episode * self.frequencies) @ np.eye(len(self.copies))[self.unit_of]


def written(draw, world, rows, design, path):
    """The demos as `fit` reads them, and the keywords that reading them takes."""
    table, keywords = world.table(rows), {}
    episode = table["episode"].to_numpy()
    table = table.with_columns(**{name: values[episode] for name, values in design.columns.items()})
    table = table.with_columns(old=is_old(episode)).rename({"episode": world.unit})
    if "attributes table" in draw:
        names = ["person" if "person" in draw else world.unit, "old"]
        table, keywords["attributes"] = table.drop("old"), table.select(names).unique()
    if "drop_invalid" in draw:
        lost = table.filter(episode == 0).with_columns(pl.lit("nowhere").alias(world.by), trip=pl.col("trip") + 999)
        table = pl.concat([table, lost.head(2)])
        if "attributes" in keywords and "person" not in draw:
            keywords["attributes"] = keywords["attributes"].vstack(pl.DataFrame({"trip": 999, "old": 0}).cast(pl.Int64))
    if "own names" in draw and "attributes" not in keywords:
        table = table.rename({world.unit: "numéro"})
        keywords["columns"] = draw.options.get("columns", {}) | {world.unit: "numéro"}
    if "file" in draw:
        keywords["encoding"] = "utf-16"
        path.write_text(table.write_csv(separator=";"), encoding="utf-16")
        return path, keywords
    return table, keywords
