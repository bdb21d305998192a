"""Dense recursive logit, plain or nested, with gaps and parallel links."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

import ulterior

from .dense import LONGEST, pick, policy, soft_maximum
from .worlds import DEARER, DenseWorld, weighted

GAP = "gap_probability"
_WORLD = ("world", "links", "turns", "nodes", "coordinates", "mode", "available")  # keywords of `fit`
_READING = ("drop_invalid", "columns", "encoding")


class Ends(NamedTuple):
    """A context: the state in which its trips start, and the place at which they end."""

    start: int
    destination: str


@dataclass(frozen=True, kw_only=True)
class Roads(DenseWorld):
    """A state is a link, with the one before under a history; or else the node at which a trip of nodes starts."""

    available: np.ndarray  # states × states
    links: np.ndarray  # by state: its link, or "" for a node
    places: np.ndarray  # by state: what a trip records there
    by: str
    ends: list  # trip t has ends t modulo their number
    features: dict  # each by context, state and next state
    nests: dict | None = None  # {parameter: its column, by state}
    base: dict | None = None  # the weights behind `link_size`
    has_tunnels: bool = False  # whether places go unrecorded in pairs
    losses: np.ndarray | None = None  # the distribution of the number lost in a row, where the fit has learned one

    unit = "trip"

    @property
    def tolerance(self):
        """Under a learned distribution, the fit leaves out the ways that go round and round within one gap."""
        return 1e-5 if self.losses is None else 0.02

    @property
    def is_exact(self):
        """The errors allow for a learned distribution, which is held here."""
        return self.losses is None

    @property
    def moves(self):
        return [(before or None, after) for before in self.links for after in self.links]

    @property
    def shared_features(self):
        return {name: values[0].ravel() for name, values in self.features.items()}

    def as_fitted(self, fit, table, options):
        losses = fit.to_dict().get("lost_in_a_row")
        return replace(self, base=self._base(table, options), losses=losses and np.array(losses))

    def _base(self, table, options):
        """Unless they are given, the base weights are those of the plain fit, which other draws check."""
        if self.base is None or "link_size_from" in options:
            return self.base
        plain = {name: options[name] for name in (*_WORLD, *_READING) if name in options}
        fix = {name: value for name, value in options.get("fix", {}).items() if name in self.base}
        use = options["use"][: len(self.base)]
        return ulterior.fit(table, use=use, fix=fix, **plain).weights

    def dearer(self):
        return replace(self, features=self.features | {"cost": DEARER * self.features["cost"]})

    @cached_property
    def _is_end(self):
        """By context and state."""
        return np.array([(self.places == ends.destination) & (self.links != "") for ends in self.ends])

    @cached_property
    def _starts(self):
        return np.eye(len(self.links))[[ends.start for ends in self.ends]]

    @cached_property
    def _sized(self):
        """The features, with `link_size` if it is one."""
        if self.base is None:
            return self.features
        base = {name: np.array([weight]) for name, weight in self.base.items()}
        chances = self._plain(weighted({name: self.features[name] for name in base}, base))[0][0]
        visits = np.einsum("cs,cst->ct", self._starts, np.linalg.inv(np.eye(len(self.links)) - chances))
        flows = visits @ (self.links == self.links[:, None])
        return self.features | {"link_size": flows[:, None, :] + 0 * chances}

    def _rewards(self, parameters):
        r = weighted(self._sized, parameters)
        return r + parameters["effects"].reshape(len(r), 1, *r.shape[2:]) if "effects" in parameters else r

    def _sums(self, M, last):
        """Over paths of every length. Where there is no loop they are added up, which loses no digits."""
        if np.linalg.matrix_power(self.available * 1.0, LONGEST).any():
            return np.linalg.solve(np.eye(len(self.links)) - M, last)
        sums = last
        for _ in range(LONGEST):
            sums = last + M @ sums
        return sums

    def _plain(self, r):
        """The chance of each move, that of stopping, and the values: NaN where the sums are infinite."""
        M = np.exp(r) * self.available
        z = self._sums(M, self._is_end[None, ..., None] * 1.0)[..., 0]
        z = np.where((z < -1e-9).any(axis=-1, keepdims=True), np.nan, np.where(self._leads, z.clip(1e-300), 1))
        return M * (z * self._leads)[..., None, :] / z[..., None], self._is_end / z, np.log(z)

    @cached_property
    def _leads(self):
        """By context and state: whether the destination can be reached."""
        reaches = np.linalg.matrix_power(np.eye(len(self.links)) + self.available, len(self.links)) > 0
        return self._is_end @ reaches.T

    def _choices(self, parameters):
        r = self._rewards(parameters)
        if not self.nests:
            return self._plain(r)
        scales, V = np.exp(weighted(self.nests, parameters))[:, None, :, None], self._plain(r)[2]
        is_open = np.concatenate([self.available & self._leads[:, None], self._is_end[..., None]], axis=-1)
        for _ in range(500):
            Q = np.concatenate([r + V[..., None, :], 0 * r[..., :1]], axis=-1) / scales
            before, V = V, scales[..., 0] * soft_maximum(Q, is_open)
            if not np.abs(V - before).max() > 1e-13:
                break
        chances = policy(Q, V / scales[..., 0], is_open)
        return chances[..., :-1], chances[..., -1], V

    def simulate(self, parameters, acting, rng):
        """A row for each trip, with the places that were recorded."""
        chances, stops, _ = self._choices(parameters)
        rows = []
        for trip, member in enumerate(acting[:, 0]):
            context = trip % len(self.ends)
            odds = np.column_stack([chances[member, context], stops[member, context]])
            states = [self.ends[context].start]
            while (state := pick(odds[states[-1]], rng)) < len(self.links):
                states.append(state)
            is_kept = rng.random(len(states)) >= self.truth.get(GAP, 0)
            is_kept[1:] &= is_kept[:-1] | (not self.has_tunnels)
            is_kept[[0, -1]] = True
            places = self.places[states][is_kept]
            rows.append((trip, places[np.append(True, places[1:] != places[:-1])].tolist(), states))
        return pl.DataFrame(rows, ["episode", "places", "states"], orient="row")

    def table(self, rows):
        return rows.select("episode", pl.col("places").alias(self.by)).explode(self.by)

    def terms(self, parameters, rows):
        chances, stops, _ = self._choices(parameters)
        inner, last = self._stretches(chances, parameters)
        trips = [(trip % len(self.ends), *places) for trip, places in enumerate(rows["places"].to_list())]
        found = {}
        for context, *places in set(trips):
            states, reached = [self.ends[context].start], np.ones((len(chances), 1))
            for place, onward in zip(places[1:], [*[inner] * (len(places) - 2), last], strict=True):
                following = np.flatnonzero(self.places == place)
                reached = np.einsum("bs,bst->bt", reached, onward[:, context, states][..., following])
                states = following
            found[context, *places] = np.log((reached * stops[:, context, states]).sum(axis=1) + 1e-300)
        return np.column_stack([found[trip] for trip in trips])

    def _stretches(self, chances, parameters):
        """The chance that one state is recorded next after another: within a trip, and at its end, which always is."""
        if self.losses is not None:
            powers = np.array([np.linalg.matrix_power(chances, lost + 1) for lost in range(len(self.losses))])
            return np.tensordot(self.losses, powers, 1), np.tensordot(self.losses[::-1].cumsum()[::-1], powers, 1)
        if GAP not in parameters:
            return chances, chances
        lost = parameters[GAP].reshape(-1, 1, 1, 1)
        last = np.linalg.solve(np.eye(len(self.links)) - lost * chances, chances)
        return (1 - lost) * last, last

    def values(self, parameters, rows):
        return (self._choices(parameters)[2] * self._starts).sum(axis=-1)[:, np.arange(len(rows)) % len(self.ends)]

    def totals(self, parameters, rows):
        r, trips = self._rewards(parameters), enumerate(rows["states"].to_list())
        return np.column_stack(
            [r[:, trip % len(self.ends), states[:-1], states[1:]].sum(axis=1) for trip, states in trips]
        )
