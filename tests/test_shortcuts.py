"""Each shortcut to a fit gives the answer of the long way round."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import values

import ulterior
from ulterior.choice.powers import PowerLikelihood
from ulterior.data.reader import Reader
from ulterior.kernels.paths import Paths
from ulterior.worlds.network.trips import Trips

TASTES = {"minutes": -2.0, "left_turn": -0.8, "u_turn": -3.0, "link_constant": -0.7}


def assert_same(quick, plain, rtol):
    assert quick.converged and plain.converged
    assert quick.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
    for name in ("weights", "std_errors", "robust_std_errors"):
        assert_allclose(values(getattr(quick, name)), values(getattr(plain, name)), rtol=rtol)


def hubs(size=4000):
    """Links at random, so that no order of elimination stays sparse."""
    rng = np.random.default_rng(0)
    tail = np.repeat(np.arange(size), 11)
    links = pl.DataFrame({"from_node": tail, "to_node": rng.integers(size, size=len(tail))}).unique(maintain_order=True)
    links = links.filter(pl.col("from_node") != pl.col("to_node")).with_row_index("link")
    network = ulterior.Network.from_tables(links.with_columns(appeal=rng.normal(size=len(links))))
    truth = {"appeal": 0.5, "link_constant": -3.5}
    ends = rng.integers(size, size=1500), rng.integers(300, size=1500)
    return network, truth, ulterior.Routes(network, truth).sample(*ends, seed=0)[["trip", "node"]]


def streets():
    network = ulterior.worlds.city(70, seed=3)
    return network, TASTES, ulterior.Routes(network, TASTES, by="link").simulate(1000, seed=0)


@pytest.mark.parametrize("study", [streets, hubs])
def test_a_pilot_saves_gradients_and_changes_no_answer(study, monkeypatch):
    network, truth, trips = study()
    sizes, log_sums = [], Paths.log_sums

    def counted(paths, pairs, demand=None):
        found = log_sums(paths, pairs, demand)
        sizes.extend([(paths.graph.size, len(pairs))] * (found is not None))
        return found

    monkeypatch.setattr(Paths, "log_sums", counted)
    quick = ulterior.fit(trips, network, use=list(truth))
    with_pilot = sizes.count(max(sizes))
    monkeypatch.setattr(Trips, "pilot", lambda _: None)
    sizes.clear()
    assert_same(quick, ulterior.fit(trips, network, use=list(truth)), rtol=1e-4)
    assert with_pilot <= len(truth) + 8 < sizes.count(max(sizes))


def test_a_feature_that_the_pilot_lacks_is_still_fitted():
    network, truth, _ = streets()
    inside = network.link_of[network.read(streets()[2], Reader()).pilot().moves]
    toll = (np.arange(len(network.links)) % 7 == 0) & ~np.isin(np.arange(len(network.links)), inside)
    network, truth = network.with_features({"link": network.links, "toll": 1.0 * toll}), truth | {"toll": -1.0}
    fitted = ulterior.fit(ulterior.Routes(network, truth, by="link").simulate(1000, seed=0), network, use=list(truth))
    assert fitted.converged
    assert abs(fitted.weights["toll"] + 1) < 4 * fitted.std_errors["toll"] < 0.2


@pytest.mark.parametrize("scale", [0.3, 60.0], ids=["ordinary", "too far apart"])
def test_maxent_by_powers_equals_maxent_by_backups(scale, monkeypatch):
    """Nine features take two blocks, and the episodes differ in length."""
    truth = {f"f{k}": weight for k, weight in enumerate(np.random.default_rng(0).normal(0, 0.3, 9))}
    plan = ulterior.plan(ulterior.worlds.gridworld(6, features=9, discount=0.8, seed=1), truth)
    long = plan.simulate(1, steps=120, seed=1).with_columns(pl.col("episode") + 200)
    demos = pl.concat([plan.simulate(200, steps=8, seed=0), long])[["episode", "state", "action"]]
    world = ulterior.worlds.gridworld(6, features=9, seed=1)
    reward = np.random.default_rng(1).normal(0, scale, world.moves)

    def answers():
        return ulterior.fit(demos, world, method="maxent"), ulterior.LogLikelihood(demos, world, method="maxent")(
            reward
        )

    quick, (total, gradient) = answers()
    monkeypatch.setattr(PowerLikelihood, "serves", lambda *_: False)
    plain, expected = answers()
    assert_same(quick, plain, rtol=1e-8)
    assert total == pytest.approx(expected[0], rel=1e-12)
    assert_allclose(gradient, expected[1], atol=1e-8)
