"""The keys of a model file that say how its demonstrators differ."""

from ..data.archive import Document
from ..data.features import Selection
from ..models.intentions import Intentions
from ..models.population import Kinds, Population
from ..models.random import Limit, Random
from .keys import SELECTION, pick, rebuilt


def write(population: Population) -> Document:
    keys: Document = {"kinds": population.contexts}
    if isinstance(population, Random):
        limit = pick(population.limit, "normal bound weight")
        keys["random"] = {**pick(population, "weights slots is_lognormal fineness foci uncut"), "limit": limit}
    elif isinstance(population, Intentions):
        keys["switching"] = pick(population, "places")
    elif isinstance(population, Kinds) and population.terms is not None:
        keys["membership"] = {"terms": pick(population.terms, SELECTION), "traits": population.traits}
    return keys


def read(document: Document) -> Population:
    count = document["kinds"]
    if random := document.get("random"):
        return Random(**random | {"limit": rebuilt(Limit, random["limit"])})
    if switching := document.get("switching"):
        return Intentions(count, **switching)
    if membership := document.get("membership"):
        return Kinds(count, Selection(**membership["terms"]), membership["traits"])
    return Population() if count == 1 else Kinds(count)
