import itertools
import json

import networkx
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import slope, values

import ulterior
from ulterior import InputError, LogLikelihood, Network, Routes, fit
from ulterior.kernels import dissection
from ulterior.kernels.paths import Graph, Pairs, Paths


def small(rows, **more):
    return Network.from_tables(pl.DataFrame(rows, ["link", "from_node", "to_node", "cost"], orient="row"), **more)


def dense(network, reward):
    """M between links, and each link's weight as the first of a trip."""
    M, turns = np.zeros((len(network.links),) * 2), network.turns.shape[1]
    M[tuple(network.turns)] = np.exp(reward[:turns])
    return M, np.exp(reward[turns:])


def reward_of(town):
    return Routes(*town[:2]).reward


@given(
    st.integers(0, 1000),
    st.sampled_from([1, 6, 80, 700]),
    st.sampled_from([3, 2000]),
    st.booleans(),
    st.sampled_from([0, 300]),
)
def test_path_sums_and_flows_equal_dense_inversion(seed, size, count, iterative, shift):
    """A potential of ±300 changes no flow, but overflows plain numbers, and so tries the logarithms."""
    rng = np.random.default_rng(seed)
    tail, head = np.sort(rng.integers(size, size=2 * size)), rng.integers(size, size=2 * size)
    weights, M = rng.uniform(0.1, 0.9, 2 * size) / np.bincount(tail)[tail], np.zeros((size, size))
    np.add.at(M, (tail, head), weights)
    Z, potential, graph = (np.linalg.inv(np.eye(size) - M), rng.uniform(-shift, shift, size), Graph(tail, head, size))
    if iterative:
        vars(graph)["plan"] = None
    origins, destinations = np.argwhere(Z > 1e-5)[rng.integers((Z > 1e-5).sum(), size=count)].T
    pairs, paths = Pairs(origins, destinations), Paths(graph)
    demand, seeds = rng.random(len(pairs)), np.zeros((size, size))
    seeds[pairs.origins, pairs.destinations] = demand / Z[pairs.origins, pairs.destinations]
    paths.load(np.log(weights) + potential[head] - potential[tail])
    sums, flows = paths.log_sums(pairs, demand)
    assert_allclose(
        sums[pairs.of],
        np.log(Z[origins, destinations]) + potential[destinations] - potential[origins],
        atol=1e-10,
        rtol=0,
    )
    assert_allclose(flows, (Z.T @ seeds @ Z.T)[tail, head] * weights, atol=1e-10, rtol=1e-9)


@pytest.mark.parametrize("iterative", [False, True])
def test_diverging_sums_are_seen(iterative):
    graph = Graph(np.array([0, 1, 1]), np.array([1, 0, 1]), 2)
    if iterative:
        vars(graph)["plan"] = None
    paths = Paths(graph)
    for weight, finite in ((0.61, True), (0.63, False)):  # The limit is the golden ratio's inverse.
        paths.load(np.full(3, np.log(weight)))
        assert (paths.log_sums(Pairs(np.array([0]), np.array([1]))) is not None) == finite


def test_ordering_works_without_metis(monkeypatch, town):
    monkeypatch.setitem(__import__("sys").modules, "pymetis", None)
    routing = town[0].routing("link")
    assert sorted(dissection.dissect(routing.tail, routing.head, routing.size).position) == list(range(routing.size))


def test_an_acyclic_network_equals_enumeration():
    rng = np.random.default_rng(0)
    rows = [(f"{a}{b}", a, b, rng.normal()) for a, b in itertools.combinations(range(6), 2)]
    cost, routes = {row[0]: row[3] for row in rows}, Routes(small(rows), {"cost": 1.5})
    ways = [[0, *middle, 5] for n in range(5) for middle in itertools.combinations(range(1, 5), n)]
    links = [[f"{a}{b}" for a, b in itertools.pairwise(way)] for way in ways]
    weights = np.exp([1.5 * sum(map(cost.get, own)) for own in links])
    shares = weights / weights.sum()
    assert_allclose([routes.probability(way) for way in ways], shares, atol=1e-10, rtol=0)
    flows = routes.flows({"origin": [0], "destination": [5], "demand": [7]})
    assert_allclose(flows["flow"], [7 * shares @ [name in own for own in links] for name in cost], atol=1e-10)
    assert routes.best(0, 5)["node"].to_list() == ways[shares.argmax()]
    drawn = routes.sample(0, 5, 20_000, seed=0).group_by("trip").agg("node")["node"].to_list()
    assert_allclose([drawn.count(way) / 20_000 for way in ways], shares, atol=0.012)
    onward = {
        d: routes.flows({"origin": [0], "destination": [d]}).filter(link="01")["flow"][0] * prior
        for d, prior in ((3, 1), (5, 2))
    }
    guess = routes.destinations([0, 1], {3: 1, 5: 2})
    assert dict(guess.rows()) == pytest.approx({d: p / sum(onward.values()) for d, p in onward.items()})


@pytest.mark.parametrize("unit", ["link", "node"])
@pytest.mark.parametrize("lost", [0, 0.3])
def test_trips_equal_dense_inversion(town, unit, lost):
    network, truth, _ = town
    trips, reward = Routes(network, truth, by=unit).simulate(30, seed=0), reward_of(town)
    inner = ((trips["trip"] == trips["trip"].shift(1)) & (trips["trip"] == trips["trip"].shift(-1))).fill_null(False)
    trips = trips.filter(~(inner & pl.Series(np.random.default_rng(0).random(len(trips)) < lost)))
    likelihood, (M, entry), (tail, head) = LogLikelihood(trips, network), dense(network, reward), network.ends
    q = likelihood._parameters[0] if lost else 0
    Z, fills, expected = np.linalg.inv(np.eye(len(M)) - M), np.linalg.inv(np.eye(len(M)) - q * M), 0.0
    for places in trips.group_by("trip").agg(unit)[unit]:
        places = [place for place, _ in itertools.groupby(places)]
        shown = np.array(network.links if unit == "link" else network.nodes.gather(head))
        first = M[places[0]] if unit == "link" else entry * (network.nodes.gather(tail) == places[0]).to_numpy()
        mass = first
        for place in places[1:]:
            recorded = (mass @ fills) * (shown == place)
            mass = recorded @ M
        whole = first @ Z @ (shown == places[-1]) + (places[0] == places[-1])
        expected += np.log(recorded.sum() * (1 - q) ** (len(places) - 2) / whole)
    value, gradient = likelihood(reward)
    assert_allclose(value, expected, atol=1e-10, rtol=0)
    direction = np.random.default_rng(1).normal(size=len(reward))
    assert_allclose(
        gradient @ direction, slope(lambda t: likelihood(reward + t * direction)[0], np.zeros(1)), atol=1e-6
    )


def test_a_network_fits_as_the_same_tabular_world(town):
    network, truth, _ = town
    trips, size = (
        Routes(network, truth, by="link").sample(list(range(0, 100, 2)), [5] * 50, 6, seed=0),
        len(network.links),
    )
    result = fit(trips, network, use=list(truth))
    turns = pl.DataFrame(
        {
            "state": network.turns[0],
            "action": network.turns[1],
            **dict(zip(truth, result.features.values[:, :-size], strict=True)),
        }
    )
    moves = pl.concat([turns, pl.DataFrame({"state": [5], "action": [size], **{name: [0.0] for name in truth}})])
    demos = trips.select(episode="trip", state="link", action=pl.col("link").shift(-1).over("trip").fill_null(size))
    tabular = fit(
        demos, transitions=moves.select("state", "action", next_state="action", probability=1.0), features=moves
    )
    assert_allclose(tabular.log_likelihood, result.log_likelihood, atol=1e-8)
    assert_allclose(values(tabular.weights), values(result.weights), rtol=1e-7)
    for kind in ("hessian", "robust"):
        assert_allclose(values(tabular.errors(kind)), values(result.errors(kind)), rtol=1e-6)


def test_flows_are_conserved_at_every_node(town):
    network, truth, _ = town
    rng = np.random.default_rng(0)
    (origins, destinations), demand = rng.integers(len(network.nodes), size=(2, 500)), rng.random(500)
    table = {
        "origin": network.nodes.gather(origins),
        "destination": network.nodes.gather(destinations),
        "demand": demand,
    }
    for reward, soft in ((truth, True), (truth, False), ({"length": -0.02}, True)):
        flow = Routes(network, reward, soft=soft).flows(table)["flow"].to_numpy()
        net = np.bincount(network.ends[1], flow) - np.bincount(network.ends[0], flow)
        assert_allclose(net, np.bincount(destinations, demand) - np.bincount(origins, demand), atol=1e-9)


def test_best_routes_equal_dijkstra():
    network = ulterior.worlds.city(25)
    graph, rng = networkx.DiGraph(), np.random.default_rng(0)
    graph.add_weighted_edges_from(
        zip(*(network.nodes.gather(ends) for ends in network.ends), network.lengths, strict=True)
    )
    origins, destinations = rng.choice(network.nodes, (2, 60))
    routes = Routes(network, {"length": -1}).best(origins, destinations).drop_nulls()
    lengths = np.bincount(routes["trip"], network.lengths[routes["via"]], 60)
    assert_allclose(
        lengths, [networkx.dijkstra_path_length(graph, *pair) for pair in zip(origins, destinations, strict=True)]
    )


def test_a_very_long_trip_has_its_exact_likelihood():
    """At each of 5,000 steps there are two parallel links, so the choices are independent logits."""
    network = small([(f"{kind}{i}", i, i + 1, cost) for i in range(5000) for kind, cost in (("a", 1.0), ("b", 1.5))])
    kinds = np.where(np.random.default_rng(0).random(5000) < 0.7, "a", "b")
    route, cheap = [f"{kind}{i}" for i, kind in enumerate(kinds)], (kinds[1:-1] == "a").sum()
    routes = Routes(network, {"cost": -1}, by="link")
    assert routes.log_probability(route) == pytest.approx(
        -cheap * np.logaddexp(0, -0.5) - (4998 - cheap) * np.logaddexp(0, 0.5), abs=1e-8
    )
    assert len(routes.sample("a0", "b4999", seed=0)) == 5000
    result = fit([route], network, use="cost")
    assert result.weights["cost"] == pytest.approx(-2 * np.log(cheap / (4998 - cheap)), abs=1e-7)
    assert result.std_errors["cost"] == pytest.approx(2 * np.sqrt(1 / cheap + 1 / (4998 - cheap)), rel=1e-5)


def test_parallel_links_are_kept_apart_or_summed_over():
    network = small(
        [
            ("in", "S", "A", 0.0),
            ("p", "A", "B", 1.0),
            ("q", "A", "B", 2.0),
            ("r", "A", "C", 1.0),
            ("s", "C", "B", 0.5),
            ("out", "B", "T", 0.0),
        ]
    )
    weights = np.exp([-1, -2, -1.5])
    assert Routes(network, {"cost": -1}, by="link").probability(["in", "q", "out"]) == pytest.approx(
        weights[1] / weights.sum()
    )
    for reward in ({"cost": -1}, {"cost": -1, "u_turn": -1}):  # on nodes, and on turns
        assert Routes(network, reward, by="node").probability(list("SABT")) == pytest.approx(
            weights[:2].sum() / weights.sum()
        )


def test_repeated_rows_are_one_visit_and_bad_trips_are_named(town):
    network, truth, trips = town
    doubled = fit(trips[np.repeat(np.arange(len(trips)), 2)], network, use=list(truth))
    assert doubled.weights == fit(trips, network, use=list(truth)).weights and "repeat" in doubled.warnings[0]
    line = small([("a", 1, 2, 1.0), ("b", 2, 3, 1.0), ("c", 3, 4, 1.0)])
    with pytest.raises(InputError, match="row 4: trip 'y', step 1: link 'z' is not in the network"):
        fit({"trip": list("xxyy"), "link": list("abaz")}, line, use="cost")
    with pytest.raises(InputError, match=r"row 5: trip 'y', step 2: no path .* from link 'c' to link 'b'"):
        fit({"trip": list("xxyyy"), "link": list("abacb")}, line, use="cost")
    with pytest.raises(InputError, match="No route leads from node '3' to node '1'"):
        Routes(line, {"cost": -1}).best(3, 1)


def test_a_graph_that_fills_in_takes_the_iterative_path():
    rng, size = np.random.default_rng(0), 2500
    links = {
        "link": range(8 * size),
        "from_node": np.repeat(np.arange(size), 8),
        "to_node": rng.integers(size, size=8 * size),
        "appeal": rng.normal(size=8 * size),
    }
    network, truth = (
        Network.from_tables(pl.DataFrame(links).filter(pl.col("from_node") != pl.col("to_node"))),
        {"appeal": 0.5, "link_constant": -3.0},
    )
    routes = Routes(network, truth)
    trips = routes.sample(rng.integers(size, size=1500), np.repeat(np.arange(1, 31), 50), seed=0)
    result = fit(trips, network, use=list(truth))
    assert result.world.routing("node").plan is None and not result.world.turning
    assert np.abs((values(result.weights) - values(truth)) / values(result.std_errors)).max() < 3
    assert 0 < result.score(trips).measures["matched_share"] <= 1


@pytest.mark.parametrize(
    ("points", "left"),
    [
        ([(0, 0), (100, 0), (200, 60)], 0),
        ([(20.0, 60.0), (20.01, 60.0), (20.02, 60.006)], 1),
        ([(179.99, 10), (-179.99, 10), (-179.99, 10.01)], 1),
    ],
)
def test_turn_angles_allow_for_latitude(points, left):
    nodes = {"node": [1, 2, 3], "x": [float(x) for x, _ in points], "y": [float(y) for _, y in points]}
    network = small([("a", 1, 2, 1.0), ("b", 2, 3, 1.0), ("back", 2, 1, 1.0)], nodes=nodes)
    rewards = network.pairs.with_columns(r=Routes(network, {"left_turn": 1, "right_turn": 10, "u_turn": 100}).reward)
    assert dict(rewards.filter(from_link="a")[["to_link", "r"]].rows()) == {"b": left, "back": 100}


@pytest.mark.parametrize("reward", [{"length": -1}, {"length": -1, "u_turn": -1}])
def test_tntp_zones_are_not_passed_through(tmp_path, reward):
    rows = [(1, 3, 1), (3, 2, 1), (2, 4, 1), (3, 4, 9)]
    text = "<NUMBER OF LINKS> 4\n<FIRST THRU NODE> 3\n<END OF METADATA>\n\n~\tinit_node\tterm_node\tlength\t;\n"
    (tmp_path / "net.tntp").write_text(text + "".join("\t{}\t{}\t{}\t;\n".format(*row) for row in rows))
    routes = Routes(Network.from_tables(tmp_path / "net.tntp"), reward)
    assert routes.best([1, 1, 2], [4, 2, 4])["node"].to_list() == [1, 3, 4, 1, 3, 2, 2, 4]
    assert routes.probability([1, 3, 4]) == pytest.approx(1)


def test_gmns_directions_and_movements(tmp_path):
    (tmp_path / "link.csv").write_text(
        "link_id,from_node_id,to_node_id,directed,length\n1,A,B,TRUE,1\n2,C,B,0,1\n3,B,D,,1\n4,D,C,1,1\n"
    )
    (tmp_path / "node.csv").write_text("node_id,x_coord,y_coord\nA,0,0\nB,1,0\nC,2,0\nD,1,1\n")
    assert Routes(Network.from_tables(tmp_path), {"length": -1}).best("A", "C")["via"].to_list() == [
        None,
        "1",
        "2:reverse",
    ]
    assert Routes(Network.from_tables(tmp_path), {"length": -1}, by="link").probability([1, 2]) > 0.5
    shut = Network.from_tables(tmp_path).closing([2])
    assert Routes(shut, {"length": -1}).best("A", "C")["node"].to_list() == list("ABDC")
    (tmp_path / "movement.csv").write_text("mvmt_id,node_id,ib_link_id,ob_link_id\n1,B,1,3\n2,B,1,3\n3,B,2,3\n")
    assert Routes(Network.from_tables(tmp_path), {"length": -1}).best("A", "C")["node"].to_list() == list("ABDC")


def test_osmnx_graphs_and_graphml_agree(tmp_path):
    graph = networkx.MultiDiGraph(crs="epsg:4326")
    graph.add_nodes_from([(10, {"x": 24.9, "y": 60.1}), (11, {"x": 24.91, "y": 60.1}), (12, {"x": 24.91, "y": 60.11})])
    edges = [(10, 11, 1, 5.0, ["b", "a"]), (10, 11, 2, 7.0, ["a", "b"]), (11, 12, 0, 1.0, "c")]
    graph.add_edges_from((u, v, k, {"length": length, "highway": kind}) for u, v, k, length, kind in edges)
    direct = Network.from_graph(graph)
    for *_, attributes in graph.edges(data=True):
        attributes.update({name: str(value) for name, value in attributes.items()})
    networkx.write_graphml(graph, tmp_path / "city.graphml")
    for network in (direct, Network.from_tables(tmp_path / "city.graphml")):
        assert network.geographic and network.links.to_list() == ["10-11-1", "10-11-2", "11-12-0"]
        assert Routes(network, {"length": -1, "highway=a|b": 2}).reward.tolist() == [-3, -5, -1]
    assert len(Network.from_graph(networkx.path_graph(3)).links) == 4


def test_maps_are_written(town, tmp_path):
    network, truth, trips = town
    flows = fit(trips, network, use=list(truth)).routes().flows()
    assert flows["flow"].sum() == pytest.approx(len(trips))
    ulterior.figures.write_geojson(network, flows, tmp_path / "flows.geojson")
    first = json.loads((tmp_path / "flows.geojson").read_text())["features"][0]
    assert first["properties"] == flows.row(0, named=True)
    assert first["geometry"]["coordinates"] == network.coordinates[network.ends[:, 0]].tolist()


def test_tntp_demand_is_the_same_as_its_table(town, tmp_path):
    routes, path = Routes(*town[:2], by="node"), tmp_path / "trips.tntp"
    text = (
        "<TOTAL OD FLOW> 17.5\n<END OF METADATA>\n\nOrigin \t1 \n  1 :  0.0;  9 :  10.0; \n 12 : 2.5;\n\nOrigin 4\n1:5;"
    )
    path.write_text(text, newline="\r\n")
    table = {"origin": [1, 1, 4], "destination": [9, 12, 1], "demand": [10, 2.5, 5]}
    assert routes.flows(path).equals(routes.flows(table))
    with pytest.raises(InputError, match="demand between nodes"):
        Routes(*town[:2], by="link").flows(path)
    for broken, message in ((text[:-5], "totals 17.5, but it totals 12.5"), (text.replace("2.5", "2x"), "line 6")):
        path.write_text(broken)
        with pytest.raises(InputError, match=message):
            routes.flows(path)


def test_a_graphs_edges_stand_for_its_links():
    graph = networkx.MultiDiGraph([(0, 1, {"cost": 0}), (1, 2, {"cost": 1}), (1, 2, {"cost": 2}), (2, 3, {"cost": 0})])
    network, trips = Network.from_graph(graph), [[(0, 1, 0), (1, 2, key), (2, 3, 0)] for key in (0, 0, 0, 1)]
    table = pl.DataFrame(
        [(i, *edge) for i, trip in enumerate(trips) for edge in trip], ["trip", "u", "v", "key"], orient="row"
    )
    for demos in (trips, table):
        assert fit(demos, network, use="cost").weights["cost"] == pytest.approx(-np.log(3))
    answer = ulterior.what_if(fit(trips, network, use="cost"), change={"u": [1], "v": [2], "key": [1], "cost": [1]})
    assert answer.table.filter(link="1-2-1")["after"].item() == pytest.approx(2)
    assert Routes(network.closing([(1, 2, 0)]), {"cost": -1}, by="link").probability(trips[3]) == pytest.approx(1)
