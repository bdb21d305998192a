"""How demonstrators differ. Each population turns a batch of its parameters into a log-likelihood by unit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, logsumexp

from .dense import LONGEST
from .worlds import is_old, summed

_CHAIN = {"start(intention_2)": 0.4, "switch(1->2)": 0.15, "switch(2->1)": 0.15}


def batch(parameters):
    """One set of parameters as a batch."""
    return {name: np.array([value], float) for name, value in parameters.items()}


def _by_episode(world, parameters, rows):
    return summed(world.terms(parameters, rows), rows["episode"].to_numpy())


def _throughout(members):
    return np.repeat(members[:, None], LONGEST, axis=1)


def _member(parameters, prefix):
    return {name.removeprefix(prefix): values for name, values in parameters.items() if name.startswith(prefix)}


def _opposed(truth, unit, fixed):
    """Two members whose first weights are far apart."""
    first = next(iter(truth))
    members = truth | {first: 3.5 * truth[first]}, truth | {first: 0.6 * truth[first]}
    return {f"{unit}_{k}:{name}": value for k, own in enumerate(members, 1) for name, value in (own | fixed).items()}


def _stacked(parameters, unit):
    first, second = (_member(parameters, f"{unit}_{k}:") for k in (1, 2))
    return {name: np.array([first[name], second[name]]) for name in first}


class Alike:
    tolerance = 0  # of the log-likelihood
    error_tolerance = 0.01  # as a share of each standard error

    def truth(self, truth, fixed):
        return truth | fixed

    def log_prior(self, parameters, precisions):
        """`precisions` are by feature, and hold for every member."""
        by_name = {name: precisions.get(name.partition(":")[2] or name, 0) for name in parameters}
        return -sum(precision * parameters[name] ** 2 for name, precision in by_name.items() if precision) / 2

    def cast(self, truth, design, rng):
        """A batch of members, and the one that acts by episode and step."""
        return batch(truth), _throughout(0 * design.unit_of)

    def mix(self, function, parameters, design):
        """`function` of each member, and the log of that member's share by unit. Both have members first."""
        return function(parameters)[None], np.zeros((1, 1, 1))

    def by_unit(self, world, parameters, rows, design):
        by_episode, log_shares = self.mix(lambda member: _by_episode(world, member, rows), parameters, design)
        return logsumexp(design.pooled(by_episode) + log_shares, axis=0)

    @np.errstate(all="ignore")
    def value(self, world, parameters, rows, design):
        """An episode's expected value."""
        values, log_shares = self.mix(lambda member: world.values(member, rows), parameters, design)
        shares = np.broadcast_to(np.exp(log_shares), (*values.shape[:2], len(design.copies)))[..., design.unit_of]
        return (shares * values).sum(axis=0) @ design.mass / design.mass.sum()


@dataclass
class Kinds(Alike):
    has_membership: bool

    def truth(self, truth, fixed):
        odds = {"membership(kind_2:constant)": -0.8, "membership(kind_2:old)": 1.0}
        return _opposed(truth, "kind", fixed) | (odds if self.has_membership else {"share(kind_2)": 0.4})

    def _second_share(self, parameters, design):
        if not self.has_membership:
            return np.multiply.outer(parameters["share(kind_2)"], np.ones(len(design.copies)))
        old = is_old(np.arange(len(design.copies)))
        constant, slope = parameters["membership(kind_2:constant)"], parameters["membership(kind_2:old)"]
        return expit(np.multiply.outer(slope, old) + np.expand_dims(constant, -1))

    def cast(self, truth, design, rng):
        is_second = rng.random(len(design.copies)) < self._second_share(truth, design)
        return _stacked(truth, "kind"), _throughout(is_second[design.unit_of].astype(int))

    def mix(self, function, parameters, design):
        share = self._second_share(parameters, design)
        return np.array([function(_member(parameters, f"kind_{k}:")) for k in (1, 2)]), np.log([1 - share, share])


@dataclass
class Random(Alike):
    """One random weight, integrated by the trapezoid rule."""

    name: str
    is_lognormal: bool
    nodes: np.ndarray

    tolerance = 5e-3  # The fit stops adding nodes once the next few change it by under 0.001.
    error_tolerance = 0.05  # Nodes that give the likelihood so nearly give its curvature only to a few in a hundred.

    def truth(self, truth, fixed):
        return truth | {f"sd({self.name})": 0.6} | fixed

    def _at(self, parameters, points):
        """The members at some standard normal points, for each of a batch in turn."""
        mean, spread = parameters[self.name], parameters[f"sd({self.name})"]
        sigma = np.sqrt(np.log(1 + (spread / mean) ** 2))
        points = points[:, None]
        weights = mean * np.exp(sigma * points - sigma**2 / 2) if self.is_lognormal else mean + spread * points
        return {name: np.tile(values, len(points)) for name, values in parameters.items()} | {
            self.name: weights.ravel()
        }

    def log_prior(self, parameters, precisions):
        """A ridge pulls at the median."""
        return super().log_prior(self._at(parameters, np.zeros(1)), precisions)

    def cast(self, truth, design, rng):
        return self._at(batch(truth), rng.normal(size=len(design.copies))), _throughout(design.unit_of)

    def mix(self, function, parameters, design):
        found, log_density = function(self._at(parameters, self.nodes)), -(self.nodes**2) / 2
        return found.reshape(len(self.nodes), -1, found.shape[-1]), (log_density - logsumexp(log_density))[
            :, None, None
        ]


class Intentions(Alike):
    """Two of them. `rates`, by state, stands in for the named rates where those depend on it."""

    rates = None

    def truth(self, truth, fixed):
        return _opposed(truth, "intention", fixed) | _CHAIN

    def log_prior(self, parameters, precisions):
        """Each log-odds has a standard deviation of 10."""
        return super().log_prior(parameters, precisions) - sum(logit(parameters[name]) ** 2 for name in _CHAIN) / 200

    def cast(self, truth, design, rng):
        flips = rng.random((len(design.unit_of), LONGEST)) < [0.4, *[0.15] * (LONGEST - 1)]
        return _stacked(truth, "intention"), flips.cumsum(axis=1) % 2

    def by_unit(self, world, parameters, rows, design):
        """The forward algorithm."""
        chances = np.exp([world.terms(_member(parameters, f"intention_{k}:"), rows) for k in (1, 2)])
        start, away, back = (parameters[name] for name in _CHAIN)
        totals, last = np.zeros((len(start), len(design.unit_of))), None
        for row, (episode, state) in enumerate(rows.select("episode", "state").rows()):
            if self.rates is not None:
                away, back = self.rates[world.states[state].split(" > ")[-1]]
            second = start if episode != last else (1 - second) * away + second * (1 - back)  # noqa: F821
            total = (1 - second) * chances[0, :, row] + second * chances[1, :, row]
            second, last = second * chances[1, :, row] / total, episode
            totals[:, episode] += np.log(total)
        return design.pooled(totals)


def draw_population(draw, world):
    if "kinds" in draw:
        return Kinds("membership" in draw)
    if "random" in draw:
        name, is_lognormal = next(iter(world.truth)), draw.trait("lognormal", 0.4)
        draw.options["random"] = f"{name}:lognormal" if is_lognormal else name
        has_long_panels = "person" in draw and "frequency" in draw  # Each person's likelihood is then a narrow bump.
        return Random(name, is_lognormal, np.linspace(-6, 6, 201 if has_long_panels else 81))
    return Intentions() if "intentions" in draw else Alike()
