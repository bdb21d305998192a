"""Fits to public data, against published values and those of an independent implementation."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import values

import ulterior

RICH = "length,highway,left_turn,right_turn,u_turn,link_constant"


def check(result, rows, log_likelihood, digits=5):
    actual = [
        values(column) for column in (result.weights, *map(result.errors, ("hessian", "robust", "outer_product")))
    ]
    assert result.converged and not result.warnings
    assert_allclose(np.transpose(actual), rows, rtol=0, atol=0.501 * 10.0**-digits)
    assert round(result.log_likelihood, 4) == log_likelihood


def bus(data, **options):
    return ulterior.fit(data / "bus/demos.csv", features=data / "bus/features.csv", **options)


def test_rusts_buses(data):
    transitions = data / "bus/transitions.csv"
    # The Hessian behind the middle columns is checked in extended precision below.
    check(
        bus(data, transitions=transitions, discount=0.9999),
        [[-10.07494, 1.35126, 1.15020, 1.58153], [-2.29309, 0.55384, 0.48430, 0.63828]],
        -163.5843,
    )
    check(
        bus(data, transitions=transitions, discount=0),
        [[-7.63578, 0.58202, 0.42393, 0.71969], [-71.51331, 10.97552, 8.25241, 13.77789]],
        -165.4585,
    )
    estimated = bus(data, discount=0.9999)
    assert abs(estimated.weights["replacement"] + 10.07) < estimated.std_errors["replacement"]


def test_the_bus_hessian_in_extended_precision(data):
    result = bus(data, transitions=data / "bus/transitions.csv", discount=0.9999)
    P, phi = result.world.dynamics.matrix.toarray().astype(np.longdouble), result.features.values
    counts = np.bincount(result.read(data / "bus/demos.csv").decisions.pair, minlength=180)

    def log_likelihood(weights):
        V = np.zeros(90, np.longdouble)
        for _ in range(2500):  # Relative values keep the magnitudes small.
            Q = (weights @ phi + 0.9999 * (P @ (V - V[0]))).reshape(90, 2)
            V = np.logaddexp(*Q.T)
        return counts @ (Q - V[:, None]).ravel()

    at, steps = values(result.weights).astype(np.longdouble), 1e-3 * np.eye(2)
    hessian = [
        [float(sum(i * j * log_likelihood(at + i * a + j * b) for i in (1, -1) for j in (1, -1))) / 4e-6 for a in steps]
        for b in steps
    ]
    assert_allclose(values(result.std_errors), np.sqrt(np.diag(np.linalg.inv(-np.array(hessian)))), rtol=3e-6)


def test_borlange(data):
    folder = data / "borlange"
    result = ulterior.fit(
        folder / "trips.csv",
        links=folder / "links.csv",
        turns=folder / "turns.csv",
        use="time,left_turn,link_constant,u_turn",
    )
    rows = [
        [-2.49412, 0.06443, 0.09797, 0.04305],
        [-0.93308, 0.02629, 0.02972, 0.02329],
        [-0.41112, 0.01032, 0.01270, 0.00889],
        [-4.45882, 0.11285, 0.11400, 0.11334],
    ]
    check(result, rows, -6302.9294)


def shanghai(data, **options):
    folder = data / "shanghai"
    result = ulterior.fit(folder / "trips_train.csv", links=folder / "links.csv", nodes=folder / "nodes.csv", **options)
    return result, result.score(folder / "trips_test.csv")


def test_shanghai(data):
    result, score = shanghai(data, use="length,link_constant,u_turn")
    check(
        result,
        [
            [-0.0050402, 0.0000358, 0.0000532, 0.0000287],
            [-0.42492, 0.00433, 0.00418, 0.00461],
            [-1.55869, 0.01775, 0.01701, 0.01867],
        ],
        -57229.2537,
    )
    assert [round(own["length"], 7) for own in (result.weights, result.std_errors, result.robust_std_errors)] == [
        -0.0050402,
        0.0000358,
        0.0000532,
    ]
    assert round(score.log_likelihood / score.episodes, 3) == -5.842


@pytest.mark.parametrize(("reward", "least"), [("linear", -4.275), ("tabular", -3.45), ("neural", -3.85)])
def test_richer_rewards_in_shanghai(data, reward, least):
    score = shanghai(data, use=RICH, reward=reward)[1]
    assert score.log_likelihood / score.episodes > least


def test_margin_routes_beat_shortest_paths_in_shanghai(data):
    measures = shanghai(
        data, use="length,left_turn,right_turn,u_turn,link_constant", method="divergence-margin", tolerance=1e-3
    )[1].measures
    assert measures["matched_share"] >= measures["shortest_path_matched_share"]


@pytest.mark.parametrize(("history", "least"), [(0, -0.875), (1, -0.69)])
def test_mice(data, history, least):
    result = ulterior.fit(
        data / "mice/demos_train.csv", transitions=data / "mice/transitions.csv", discount=0.95, history=history
    )
    score = result.score(data / "mice/demos_test.csv")
    assert score.log_likelihood / score.decisions > least


@pytest.mark.parametrize("lost", [0, 0.2])
def test_simulated_trips_on_sydney_give_back_their_weights(data, lost):
    network = ulterior.Network.from_tables(data / "sydney/Sydney_net.tntp", nodes=data / "sydney/Sydney_node.tntp")
    truth = {"free_flow_time": -1.0, "link_constant": -0.6, "left_turn": -0.5, "u_turn": -4.0}
    trips = ulterior.Routes(network, truth, by="link").simulate(1500, seed=0)
    inner = (pl.col("trip") == pl.col("trip").shift(1)) & (pl.col("trip") == pl.col("trip").shift(-1))
    trips = trips.filter(~(inner.fill_null(False) & pl.Series(np.random.default_rng(0).random(len(trips)) < lost)))
    result = ulterior.fit(trips, network, use=list(truth))
    assert np.abs((values(result.weights) - values(truth)) / values(result.std_errors)).max() < 3
    assert result.to_dict()["gap_probability"] == pytest.approx(lost, abs=0.005)
