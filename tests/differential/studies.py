"""A whole study by likelihood: a model, a world, a sample, and the keywords that describe them to `fit`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from .drawing import Draw
from .objective import Objective
from .populations import batch, draw_population
from .sampling import FEW, Design, written

MODELS = {
    "plain": {},
    "discount": {"discount": "estimate"},
    "kinds": {"kinds": 2},
    "random": {"random": None},  # its weight is named once there is a world
    "intentions": {"intentions": 2},
    "preferences": {"preferences": None},  # and these are judged once there are episodes
    "posterior": {"posterior": 400},
    "tabular": {"reward": "tabular"},
    "neural": {"reward": "neural"},
}


@dataclass(frozen=True)
class Study:
    draw: Draw
    objective: Objective
    demos: pl.DataFrame | Path
    folder: Path

    def held_out(self):
        """The objective of other episodes, their demos, and the keywords of `score`."""
        objective, draw = self.objective, self.draw
        design = Design.draw(draw, 24)
        rows = _simulate(objective.world, objective.population, objective.truth, design, draw.rng)
        demos, keywords = written(draw, objective.world, rows, design, self.folder / "held_out.csv")
        keywords.pop("columns", None)  # The model remembers them.
        keywords |= {"drop_invalid": True} if "drop_invalid" in draw else {}
        return replace(objective, rows=rows, design=design, comparisons=None, counts_choices=True), demos, keywords


def _simulate(world, population, truth, design, rng):
    return world.simulate(*population.cast(truth, design, rng), rng)


def _draw_details(draw):
    """Of the model and of the sample. Now and then they are ones that do not go together."""
    if "kinds" in draw:
        draw.option("membership", 0.5, "old")
        draw.option("kinds", 0.15, [1, 2])
    if "intentions" in draw:
        draw.option("switching", 0.8, "fixed", "state")
    if "preferences" in draw:
        draw.option("evidence", 0.7, "preferences", "both")
        for column in ("person", "weight", "frequency"):
            draw.trait(f"judges' {column}", 0.3)
    elif "posterior" in draw:
        draw.traits.add("posterior of choices")
    if "reward=tabular" in draw:
        draw.option("penalty", 0.7, 0.5, 4.0)
    if "reward=neural" in draw:
        draw.option("learning_rate", 0.7, 0.003)
    needs_panel = "network" in draw and draw.has("kinds", "random")  # One short trip says too little of a person.
    draw.trait("person", 0.9 if needs_panel else 0.4)
    draw.trait("weight", 0.25)
    draw.trait("frequency", 0.25)


def _draw_checks(draw):
    draw.option("bootstrap", 0.15, 150)
    is_slow = draw.has("kinds", "random", "intentions", "posterior", "reward=neural")
    if draw.option("folds", 0.05 if is_slow else 0.25, 3) and "person" in draw and draw.trait("few people"):
        draw.options["folds"] = FEW
    if draw.has("bootstrap", "folds", "kinds", "intentions", "posterior", "reward"):
        draw.option("seed", 0.5, 1, 2)
    draw.option("max_iterations", 0.1, 3000)
    if "reward" not in draw:
        draw.option("reward", 0.1, "linear")


def _draw_size(draw):
    """The number of episodes."""
    if "network" in draw:
        return draw.one_of(120, 360) if not draw.has("kinds", "random") else 480
    return 120 if draw.has("kinds", "random", "intentions") else draw.one_of(60, 120)


def _draw_fixed(draw, world):
    names = list(world.truth)[1:]
    if "random" in draw and "lognormal" not in draw and draw.chance(0.2):
        return {f"sd({draw.options['random']})": 0.5}
    name = draw.one_of(*names)
    return {name: 0.9 * world.truth[name]} if draw.chance(0.25) else {}


def _judged(draw, world, truth, rows):
    """Comparisons by a judge who shares the demonstrators' reward."""
    totals = world.totals(batch(truth), rows)[0]
    first = draw.rng.integers(len(totals), size=150)
    second = (first + draw.rng.integers(1, len(totals), size=150)) % len(totals)
    is_first = draw.rng.random(150) < expit(totals[first] - totals[second])
    is_tie = draw.rng.random(150) < 0.2 * draw.trait("ties", 0.4)
    better, worse = np.where(is_first, [first, second], [second, first])
    return pl.DataFrame({"better": better, "worse": worse, "tie": is_tie})


def draw_study(draw, draw_world, model, folder):
    for part in model.split("+"):
        draw.options |= MODELS[part]
    _draw_details(draw)
    world = draw_world(draw)
    if "reward=tabular" in draw:
        draw.option("per", 0.85, *(("turn", "link") if world.unit == "trip" else ("pair", "state")))
    population = draw_population(draw, world)
    fixed = _draw_fixed(draw, world)
    if fixed:
        draw.options["fix"] = fixed
    precisions = {}
    if world.spreads and "reward" not in draw:
        ridge = draw.option("ridge", 0.25, 0.5, 8.0) or 0.01 * ("posterior" in draw)
        precisions = {name: ridge * (spread or 1) ** 2 for name, spread in world.spreads.items()}
    _draw_checks(draw)

    truth = world.truth | ({"discount": world.discount} if "discount=estimate" in draw else {})
    truth = population.truth(truth, fixed)
    design = Design.draw(draw, _draw_size(draw))
    rows = _simulate(world, population, truth, design, draw.rng)
    comparisons, judges = None, None
    if "preferences" in draw:
        comparisons = _judged(draw, world, truth, rows)
        judges = Design.draw(draw, len(comparisons), "judges' ")
        draw.options["preferences"] = comparisons.with_columns(**judges.columns)
        truth |= {"tie_probability": 0.2} if "ties" in draw else {}
    free = tuple(name for name in truth if name not in fixed and name.partition(":")[2] not in fixed)
    counts_choices = comparisons is None or "evidence=both" in draw
    objective = Objective(world, population, rows, design, truth, free, precisions, comparisons, judges, counts_choices)

    if draw.has("attribute", "membership"):
        draw.trait("attributes table", 0.4)
    draw.trait("own names", 0.2)
    draw.trait("file", 0.15)
    demos, keywords = written(draw, world, rows, design, folder / "demos.csv")
    draw.options |= keywords
    return Study(draw, objective, demos, folder)
