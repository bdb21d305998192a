"""Link size, nests and features of the destination, against a dense solve for each trip."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from scipy.special import logsumexp

import ulterior
from ulterior import InputError, Routes, fit, what_if

BASE = {"minutes": -2.0, "link_constant": -1.0}
WEIGHTS = {"minutes": -1.8, "link_constant": -0.9, "link_size": -0.4, "distance_left": -0.1, "alike": 0.3}
NESTS = {"nest(minutes)": 0.15, "nest(out_degree)": -0.05}
USE = ["minutes", "link_constant", "link_size", "distance_left", "alike=ward==destination_ward"]


@pytest.fixture(scope="module")
def village():
    """A simulated grid of 4 × 4 junctions, with one pair of parallel links."""
    rng, cells = np.random.default_rng(0), np.arange(16).reshape(4, 4)
    pairs = [
        *zip(cells[:, :-1].flat, cells[:, 1:].flat, strict=True),
        *zip(cells[:-1].flat, cells[1:].flat, strict=True),
    ]
    tail, head = np.array([*pairs, *(pair[::-1] for pair in pairs), (5, 6)]).T
    links = pl.DataFrame(
        {"link": np.arange(len(tail)), "from_node": tail, "to_node": head, "minutes": rng.uniform(0.4, 1.2, len(tail))}
    )
    nodes = pl.DataFrame(
        {"node": cells.ravel(), "x": cells.ravel() % 4, "y": cells.ravel() // 4, "ward": rng.integers(2, size=16)}
    )
    return links, nodes


def dense(links, nodes, by, origin, destination):
    """Vertices are the links, then the start, then the end. Returns log chances between them, and the start's value."""
    tail, head, minutes = (links[name].to_numpy() for name in ("from_node", "to_node", "minutes"))
    size, last = len(tail), destination if by == "node" else head[destination]
    allowed = np.zeros((size + 2, size + 2), bool)
    allowed[:size, :size] = head[:, None] == tail
    allowed[size, :size] = tail == origin if by == "node" else np.arange(size) == origin
    allowed[:size, -1] = head == destination if by == "node" else np.arange(size) == destination

    def rewards(by_link):
        matrix = np.where(allowed, np.append(by_link, [0, 0]), -np.inf)
        if by == "link":
            matrix[size, origin] = 0
        return matrix

    sums = np.linalg.inv(np.eye(size + 2) - np.exp(rewards(BASE["minutes"] * minutes + BASE["link_constant"])))
    points, ward = nodes["x", "y"].to_numpy(), nodes["ward"].to_numpy()
    features = [
        minutes,
        np.ones(size),
        (sums[size] * sums[:, -1] / sums[size, -1])[:size],
        np.linalg.norm(points[head] - points[last], axis=1),
        ward[head] == ward[last],
    ]
    reward = rewards(np.array(list(WEIGHTS.values())) @ features)[:-1]
    scale = np.append(np.exp(list(NESTS.values()) @ np.array([minutes, np.bincount(tail)[head]])), 1)
    values = np.zeros(size + 2)
    for _ in range(400):
        values[:-1] = scale * logsumexp((reward + values) / scale[:, None], axis=1)
    return (reward + values - values[:-1, None]) / scale[:, None], values[size]


def known(village, by, count=60):
    links, nodes = village
    trips = Routes(ulterior.Network.from_tables(links), BASE, by=by).simulate(count, seed=1)["trip", by]
    options = {"use": USE, "nest": "minutes, out_degree", "link_size_from": BASE}
    return trips, options, fit(trips, links=links, nodes=nodes, fix=WEIGHTS | NESTS, **options)


@pytest.mark.parametrize("by", ["link", "node"])
def test_every_trips_likelihood_flows_and_value_equal_a_dense_solve(village, by):
    links, nodes = village
    trips, _, model = known(village, by, 25)
    expected, flows, values = [], np.zeros(len(links)), []
    for _, trip in trips.group_by("trip", maintain_order=True):
        places = trip[by].to_list()
        logs, value = dense(links, nodes, by, places[0], places[-1])
        steps = [[link] for link in places]
        if by == "node":
            steps = [links.filter(from_node=a, to_node=b)["link"].to_list() for a, b in pairwise(places)]
        so_far, before = np.zeros(1), [len(links)]
        for step in [*steps, [len(links) + 1]]:
            so_far, before = logsumexp(so_far[:, None] + logs[np.ix_(before, step)], axis=0), step
        expected.append(so_far[0])
        flows += np.linalg.inv(np.eye(len(logs)) - np.exp(logs[:, :-1]))[-1, :-1]
        values.append(value)
    assert model.score(trips).by_episode["log_likelihood"].to_numpy() == pytest.approx(expected, abs=1e-8)
    assert model.routes().log_probability(places) == pytest.approx(expected[-1], abs=1e-8)
    assert model.flows()["flow"].to_numpy() == pytest.approx(flows, abs=1e-8)
    assert model.skim()["logsum"].to_numpy() == pytest.approx(values, abs=1e-8)


@pytest.mark.parametrize("by", ["link", "node"])
@pytest.mark.parametrize("nest", [None, "minutes"])
def test_the_errors_are_those_of_the_likelihoods_own_differences(village, by, nest):
    links, nodes = village
    trips = known(village, by, 200)[0]
    options = {"links": links, "nodes": nodes, "use": USE[:3], "link_size_from": BASE, "nest": nest}
    model = fit(trips, **options)
    values, step = model.weights | model.parameters, 2e-3
    axes = step * np.eye(len(values))

    def total(change):
        return fit(trips, **options, fix=dict(zip(values, list(values.values()) + change, strict=True))).log_likelihood

    hessian = [[total(a + b) - total(a - b) - total(b - a) + total(-a - b) for a in axes] for b in axes]
    assert [(total(axis) - total(-axis)) / step for axis in axes] == pytest.approx([0] * len(axes), abs=2e-2)
    errors = np.sqrt(np.diag(np.linalg.inv(-np.array(hessian) / (4 * step**2))))
    assert model.error_vector("hessian") == pytest.approx(errors, rel=1e-3)


def test_simulated_trips_give_back_the_weights_and_survive_saving(village, tmp_path):
    links, nodes = village
    _, options, truth = known(village, "node")
    trips = truth.simulate(6000, seed=0)["trip", "node"]
    model = fit(trips, links=links, nodes=nodes, **options)
    table = model.coefficients()
    assert (
        model.converged
        and (np.abs(table["estimate"] - pl.Series((WEIGHTS | NESTS).values())) < 3.5 * table["error"]).all()
    )
    assert model.parameter_table()["low"][1] < 0

    model.save(tmp_path / "nested.ulterior")
    again = ulterior.load(tmp_path / "nested.ulterior")
    assert again.score(trips).log_likelihood == pytest.approx(model.log_likelihood)
    assert again.coefficients().equals(table) and len(again.rewards()) == len(again.world.plain.pairs)
    closed = what_if(again, close=[3])
    assert closed.table["after"][3] == 0 and closed.value_change.high < 0
    routes = again.routes()
    drawn = routes.sample(0, 15, 300, seed=0).group_by("trip").agg("node")["node"].to_list()
    assert routes.probability(routes.best(0, 15)["node"]) >= max(map(routes.probability, set(map(tuple, drawn)))) / 2
    ulterior.report(again, tmp_path / "report.html")


def test_narrow_corridors_are_widened_until_no_trip_notices():
    network = ulterior.worlds.city(20)
    trips = Routes(network, {"minutes": -3.0, "link_constant": -1.5}, by="link").simulate(900, seed=0)
    model = fit(trips, network, use="minutes, link_constant, link_size")
    demos = model.read(trips)
    assert demos.finer() is not None

    def by_trip(least):
        likelihood = replace(demos, world=replace(demos.world, least=least)).likelihood(model.model.choice)
        return likelihood.evaluate(model.reward, np.zeros(0), demos.weights).by_episode

    assert np.abs(model.record.by_episode - by_trip(0.0)).max() < 1e-5 < np.abs(by_trip(1e-2) - by_trip(0.0)).max()
    rough = model.moved(replace(model.world, least=1e-2), model.record.starts)
    assert np.abs(rough.score(trips).by_episode["log_likelihood"].to_numpy() - by_trip(0.0)).max() < 1e-5


def test_it_works_with_the_rest_or_is_refused(village):
    links, nodes = village
    trips = known(village, "link", 300)[0].with_columns(late=pl.col("trip") % 2)
    use = "minutes, link_constant, link_size"
    both = fit(trips, links=links, use=use + ", late*minutes", folds=2, bootstrap=10)
    with pytest.raises(InputError, match="differs from episode to episode"):
        ulterior.reward_distance(both.world.plain, both.given(late=1), {"minutes": -1})
    assert (
        both.converged
        and len(both.given(late=1).routes().best(0, 9))
        and both.flows()["flow"].sum() == pytest.approx(len(trips))
    )
    assert what_if(both, set={"minutes": "2 * minutes"}).value_change.high < 0
    sized = fit(trips, links=links, use=use)
    assert fit(trips, links=links, use=use, per="link", penalty=1).log_likelihood > sized.log_likelihood
    assert len(ulterior.compare([fit(trips, links=links, use="minutes, link_constant"), sized]).models) == 2
    assert sized.equilibrium({"minutes": "minutes + flow / 100"}).gap < 1e-8
    for options, message in (
        ({"use": use, "method": "max-margin"}, "by likelihood"),
        ({"use": use + ", late*link_size"}, "cannot also depend on 'late'"),
        ({"use": "minutes, link_constant", "link_size_from": BASE}, "`link_size_from` has no effect"),
        ({"use": use, "nest": "link_constant"}, "no constant"),
        ({"use": "minutes, link_constant, distance_left"}, "coordinates"),
        ({"use": "minutes, link_constant, minutes*destination_size", "nodes": nodes}, "needs a column 'size'"),
    ):
        with pytest.raises(InputError, match=message):
            fit(trips, links=links, **options)
    with pytest.raises(InputError, match="whole routes"):
        fit(trips.gather_every(2), links=links, use=use)


def test_named_expressions_and_categories_may_stand_beside_link_size(village, tmp_path):
    links = village[0].with_columns(lanes=pl.col("link") % 3)
    trips = known(village, "node", 300)[0]
    options = {"links": links, "use": "slow=2*minutes, lanes, link_constant, link_size", "categories": "lanes"}
    fit(trips, **options, link_size_from={"slow": -1, "link_constant": -1, "u_turn": -2}).save(tmp_path / "model")
    same = fit(trips, **options, link_size_from=BASE | {"u_turn": -2})
    assert ulterior.load(tmp_path / "model").score(trips).log_likelihood == pytest.approx(same.log_likelihood)
    assert fit(trips, **options, link_size_from=BASE).weights != pytest.approx(same.weights)


@pytest.mark.parametrize(
    ("flags", "expected", "log_likelihood"),
    [
        (
            "--use time,left_turn,link_constant,u_turn,link_size "
            "--link-size-from time=-2.5,left_turn=-1,link_constant=-0.4,u_turn=-20",
            [-3.0600, -1.0572, -0.3528, -4.5311, -0.2265],
            -6044.607,
        ),
        (
            "--use time,left_turn,link_constant,u_turn --nest time,out_degree",
            [-1.5645, -0.5977, -0.2426, -2.9013, 0.1596, -0.1339],
            -6221.397,
        ),
    ],
)
def test_borlange(data, run, flags, expected, log_likelihood):
    folder = data / "borlange"
    tables = ["--links", folder / "links.csv", "--turns", folder / "turns.csv"]
    assert run("fit", folder / "trips.csv", *tables, *flags.split(), "--out", "model")[0] == 0
    model = ulterior.load("model")
    assert model.coefficients()["estimate"].to_list() == pytest.approx(expected, abs=3e-4)
    assert model.log_likelihood == pytest.approx(log_likelihood, abs=1e-3)


def test_a_link_that_cannot_be_avoided_a_filled_gap_and_a_tabular_reward(village):
    links, use = village[0], "minutes, link_constant"
    trips = known(village, "link", 300)[0]
    sized, demand = fit(trips, links=links, use=use + ", link_size"), {"origin": [0], "destination": [15]}
    through = sized.flows(demand, "node", using=links.filter(to_node=15)["link"])["flow"]
    assert through.to_list() == pytest.approx(sized.flows(demand, "node")["flow"].to_list(), abs=1e-9)

    holed = trips.filter(
        (pl.col("trip") > 6) | (pl.int_range(pl.len()).over("trip") != 1) | (pl.len().over("trip") < 3)
    )
    plain = fit(holed, links=links, use=use)
    same = fit(holed, links=links, use=use + ", link_size", fix={"link_size": 0})
    assert plain.record.gaps and same.log_likelihood == pytest.approx(plain.log_likelihood, abs=0.5)

    nested = {"links": links, "use": use, "nest": "minutes"}
    assert fit(trips, **nested, per="link", penalty=1).parameters == pytest.approx(
        fit(trips, **nested).parameters, abs=0.05
    )
