"""A few seeds of each family of studies in `differential`, and that between them they draw every option."""

import inspect
from collections import Counter
from functools import cache
from typing import Literal, get_args, get_origin

import pytest
from differential.families import FAMILIES, check, new_draw

import ulterior

# The keywords of `fit` that no study draws, and why.
UNDRAWN = dict.fromkeys(
    ("env", "steps", "preset", "inputs", "checkpoint"),
    "A simulator's fit is trained by sampling, and has no dense answer. See test_simulator.py.",
)
COLUMNS = {"person", "weight", "frequency", "judges' person", "judges' weight", "column available", "column chosen"}
FEATURES = {"attribute", "continuous attribute", "link_size", "destination feature", "gaps", "hidden actions", "ties"}
AGREED = ("converged", "likelihood only")

# How many seeds a family has here, by the first of these words that its name holds. Some are slow.
SEEDS = {"extremes": 60, "cluster": 1, "posterior+": 0, "tables-posterior": 1, "posterior": 0, "panel-neural": 1}
SEEDS |= {"neural": 0, "network-kinds": 1, "network-random": 1, "discount": 2, "+": 3, "kinds": 2, "random": 2}
SEEDS |= {"intentions": 3, "tables-plain": 12, "network-plain": 10, "margin": 6, "lagrangian": 6, "": 4}


def seeds(family):
    return range(next(count for word, count in SEEDS.items() if word in family))


@cache
def outcomes(family):
    """How each draw ended, and its tags."""
    found = []
    for seed in seeds(family):
        draw = new_draw(family, seed)
        try:
            found.append((check(family, draw), draw.tags))
        except Exception as error:
            error.add_note(f"python benchmarks/differential.py 1 {seed} '^{family}$' repeats {sorted(draw.tags)}")
            raise
    return found


def words(annotation):
    """Those that a keyword may be."""
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return {word for part in get_args(annotation) for word in words(part)}


@pytest.mark.parametrize("family", [family for family in FAMILIES if seeds(family)])
def test_random_studies_agree_with_dense_code(family):
    ends = Counter(outcome for outcome, _ in outcomes(family))
    assert sum(ends[outcome] for outcome in AGREED) >= ends.total() // 2, f"too few were checked in full: {ends}"


def test_every_option_is_drawn_and_agrees():
    """To mend a failure, draw the new option in `differential`, or give its family more seeds."""
    agreed = {tag for family in FAMILIES for outcome, tags in outcomes(family) if outcome in AGREED for tag in tags}
    keywords = dict(inspect.signature(ulterior.fit).parameters)
    assert set(UNDRAWN) <= set(keywords) - agreed
    wanted = COLUMNS | FEATURES
    for name in keywords.keys() - {"demos", *UNDRAWN}:
        wanted |= {name, *(f"{name}={word}" for word in words(keywords[name].annotation))}
    assert sorted(wanted - agreed) == []
