"""Street maps as they are: short loops, lost links, zones, modes, shapes, and other people's files."""

import json

import networkx as nx
import numpy as np
import polars as pl
import pytest

import ulterior
from ulterior import InputError, Network, Routes, fit

TRUTH = {"length": -2.0, "link_constant": -0.3}


def streets(side):
    """A simulated grid of two-way streets: one row for each."""
    cells = np.arange(side**2).reshape(side, side)
    tail, head = np.hstack([[cells[:, :-1].ravel(), cells[:, 1:].ravel()], [cells[:-1].ravel(), cells[1:].ravel()]])
    length = np.random.default_rng(0).uniform(0.5, 1.5, len(tail))
    return pl.DataFrame({"link": np.arange(len(tail)), "from_node": tail, "to_node": head, "length": length})


def one_way(table):
    back = table.with_columns(link=pl.col("link") + len(table), from_node="to_node", to_node="from_node")
    return pl.concat([table, back])


@pytest.fixture(scope="module")
def town():
    links = one_way(streets(12))
    return links, Routes(Network.from_tables(links), TRUTH, by="link").simulate(1500, seed=0)


def is_near(model, truth=TRUTH):
    return model.converged and all(
        abs(model.weights[name] - truth[name]) < 3 * model.std_errors[name] for name in truth
    )


def test_a_car_park_that_nobody_uses_changes_nothing(town, run):
    links, trips = town
    park = [(0, 500, 8.0), (500, 0, 8.0), *((500 + a, 500 + b, 0.005) for a in range(4) for b in range(4) if a != b)]
    more = pl.DataFrame([(9000 + i, *link) for i, link in enumerate(park)], links.schema, orient="row")
    clean, model = (fit(trips, links=table, use=list(TRUTH)) for table in (links, pl.concat([links, more])))
    assert model.converged and model.weights == pytest.approx(clean.weights, abs=1e-4) and clean.loops().is_empty()
    assert set(model.loops()["link"]) == set(more["link"][2:]) and "damped" in model.warnings[0]
    model.save("model")
    again = ulterior.load("model")
    assert again.flows()["flow"][len(links) :].sum() < 1e-3
    assert again.score(trips).log_likelihood == pytest.approx(model.log_likelihood)
    assert ulterior.what_if(again, close=[5]).value_change.estimate < 0
    assert run("show", "model", "--table", "loops")[1].count("\n") == 13
    alone, parked = (fit(trips[:2000], links=table, use=list(TRUTH)) for table in (links, pl.concat([links, more])))
    assert parked.weights == pytest.approx(alone.weights, abs=1e-3)
    sized = fit(trips[:2000], links=pl.concat([links, more]), use=[*TRUTH, "link_size"])
    assert sized.converged and len(sized.loops()) == 12
    both = {"preferences": {"better": [0, 2, 4], "worse": [1, 3, 5]}, "evidence": "both", "use": list(TRUTH)}
    alone, parked = (fit(trips, links=table, **both) for table in (links, pl.concat([links, more])))
    assert parked.converged and parked.weights == pytest.approx(alone.weights, abs=1e-3)


@pytest.mark.parametrize("loss", ["a run of 8", "two in three"])
def test_the_number_of_lost_links_is_learned(town, loss, tmp_path):
    links, trips = town
    step, size = pl.int_range(pl.len()).over("trip"), pl.len().over("trip")
    start = pl.lit(pl.Series(np.random.default_rng(0).integers(1, 12, 1500))).gather(pl.col("trip"))
    is_lost = step.is_between(start, start + 7) if loss == "a run of 8" else step % 3 != 0
    sparse = trips.filter(~is_lost | (step == size - 1))
    model = fit(sparse, links=links, use=list(TRUTH))
    assert is_near(model) and model.world.losses[1:].argmax() + 1 == (8 if loss == "a run of 8" else 2)
    assert model.irregularities["times"].sum() == model.to_dict()["gaps"] and "lost in a row" in str(model)
    model.save(tmp_path / "model")
    assert ulterior.load(tmp_path / "model").score(sparse).log_likelihood == pytest.approx(model.log_likelihood)


@pytest.mark.parametrize("method", ["divergence-margin", "max-margin"])
def test_margin_methods_take_gaps(method):
    links = one_way(streets(7)).with_columns(toll=pl.Series(np.random.default_rng(1).uniform(0, 1, 168)))
    trips = Routes(Network.from_tables(links), {"length": -1, "toll": -1}, by="link", soft=False).simulate(80, seed=0)
    model = fit(trips.filter(pl.int_range(pl.len()).over("trip") != 2), links=links, use="length,toll", method=method)
    assert model.to_dict()["gaps"] > 40 and model.score(trips).measures["agreement"] > 0.9


def test_invalid_trips_are_counted_or_left_out(town):
    links, trips = town
    is_bad = pl.col("trip").is_in([3, 9]) & pl.col("trip").is_last_distinct()
    broken = trips.with_columns(link=pl.when(is_bad).then(7777).otherwise("link"))
    with pytest.raises(InputError, match="2 of 1,500 trips cannot be made"):
        fit(broken, links=links, use=list(TRUTH))
    model = fit(broken, links=links, use=list(TRUTH), drop_invalid=True)
    assert model.weights == pytest.approx(
        fit(trips.filter(~pl.col("trip").is_in([3, 9])), links=links, use=list(TRUTH)).weights
    )
    assert (
        model.irregularities["trip"].to_list() == ["3", "9"] and model.score(broken, drop_invalid=True).episodes == 1498
    )


def test_a_matchers_file_has_a_trip_in_each_cell(town, tmp_path):
    links, trips = town
    rows = (
        trips.group_by("trip", maintain_order=True)
        .agg(cpath=pl.col("link").cast(str).str.join(","))
        .rename({"trip": "id"})
    )
    pl.concat([rows, pl.DataFrame({"id": [5000, 5001], "cpath": None}, rows.schema)]).write_csv(
        tmp_path / "matched.csv", separator=";"
    )
    model = fit(tmp_path / "matched.csv", links=links, use=list(TRUTH))
    assert (
        model.weights == pytest.approx(fit(trips, links=links, use=list(TRUTH)).weights)
        and "2 such trips" in model.warnings[0]
    )


def test_two_way_streets_give_the_fit_on_directed_links():
    table = streets(6).with_columns(direction=pl.Series([1, 0, 0, 0, 0, -1, 0, 0, 0, 0] * 6))
    directed = (
        one_way(table)
        .filter(pl.col("direction") != pl.when(pl.col("link") < 60).then(-1).otherwise(1))
        .drop("direction")
    )
    trips = Routes(Network.from_tables(directed), {"length": -1.3, "link_constant": -0.3}, by="link").simulate(
        800, seed=0
    )
    # A trip that only goes to and fro along one street does not say which way it began.
    trips = trips.filter((pl.col("link") % 60).n_unique().over("trip") > 1)
    undirected = trips.with_columns(pl.col("link") % 60)
    assert (undirected["link"].diff() == 0).sum() > 100
    assert fit(undirected, links=table, use=list(TRUTH)).weights == pytest.approx(
        fit(trips, links=directed, use=list(TRUTH)).weights
    )


@pytest.fixture
def gmns(tmp_path):
    """Zones 7 and 8 lie at the ends of a road, and zone 9 offers a short cut, as does a cycle path."""
    ends = [
        (1, 2, 3, ""),
        (101, 1, 0.1, ""),
        (2, 102, 0.1, ""),
        (1, 103, 0.1, ""),
        (103, 2, 0.1, ""),
        (1, 2, 1, "bike"),
    ]
    links = pl.DataFrame(ends, ["from_node_id", "to_node_id", "length", "allowed_uses"], orient="row")
    links = links.with_columns(
        link_id=pl.int_range(6), directed=False, allowed_uses=pl.col("allowed_uses").replace("", "auto, bike")
    )
    links.write_csv(tmp_path / "link.csv")
    nodes = {
        "node_id": [1, 2, 101, 102, 103],
        "node_type": [None, None, *["centroid"] * 3],
        "zone_id": [None, None, 7, 8, 9],
    }
    pl.DataFrame(nodes).write_csv(tmp_path / "node.csv")
    return tmp_path


@pytest.mark.parametrize("weights", [{"length": -4}, {"length": -4, "u_turn": -1}])
def test_zones_are_never_passed_through_and_modes_keep_to_their_links(gmns, weights):
    with pytest.raises(InputError, match=r"say who travels.*'auto'"):
        Network.from_tables(gmns)
    demand = {"o_zone_id": [7, 9], "d_zone_id": [8, 9], "volume": [100, 30]}
    for mode, on_road in (("auto", 100), ("bike", 0)):
        flows = Routes(Network.from_tables(gmns, mode=mode), weights).flows(demand)["flow"]
        assert flows[:6].to_list() == pytest.approx([on_road, 100, 100, 0, 0, 100 - on_road], abs=0.2)


def test_turns_are_measured_at_the_junction_and_maps_follow_the_shapes():
    shapes = ["LINESTRING (0 0, 100 0)", "LINESTRING (100 0, 150 0, 110 200)", "LINESTRING (300 10, 100 40, 100 0)"]
    links = {"link": ["in", "bend", "hook"], "from_node": [0, 1, 1], "to_node": [1, 2, 3], "geometry": shapes}
    network = Network.from_tables(links, nodes={"node": [0, 1, 2, 3], "x": [0, 100, 110, 300], "y": [0, 0, 200, 10]})
    assert network.as_reward({"left_turn": 1})[:2].tolist() == [0, 1]


@pytest.mark.parametrize("name", ["roads.geojson", "roads.gpkg", "roads.shp"])
def test_gis_files_are_read_and_results_open_in_the_right_place(name, tmp_path):
    shapely, pyogrio = pytest.importorskip("shapely"), pytest.importorskip("pyogrio")
    # The false easting of UTM zone 33 lies on 15° east.
    lines = [[(500000, 0), (500050, 80), (500100, 0)], [(500100, 0), (500300, 0)]]
    geometry = shapely.to_wkb([shapely.LineString(line) for line in lines])
    pyogrio.raw.write(
        str(tmp_path / name),
        geometry,
        [np.array([1.0, 2.0])],
        ["minutes"],
        crs="EPSG:32633",
        geometry_type="LineString",
    )
    network = Network.from_tables(tmp_path / name)
    fit([[0, 1]], network, use="minutes", fix={"minutes": -1}).save(tmp_path / "model")
    model = ulterior.load(tmp_path / "model")
    ulterior.figures.write_geojson(model.world, model.flows(), tmp_path / "flows.geojson")
    line = json.loads((tmp_path / "flows.geojson").read_text())["features"][0]["geometry"]["coordinates"]
    assert len(line) == 3 and line[0] == pytest.approx([15, 0], abs=1e-7)


def test_a_graphs_edges_in_any_form(tmp_path):
    edges = {"u": [1, 2, 1], "v": [2, 3, 3], "key": [0, 0, 0], "length": [1.0, 1.0, 3.0]}
    kinds = ["['primary', 'trunk']", "['trunk', 'primary']", "lane"]
    network = Network.from_tables(edges | {"highway": kinds})
    assert network.links.to_list() == ["1-2-0", "2-3-0", "1-3-0"]
    assert network.as_reward({"highway=primary|trunk": 1})[-3:].tolist() == [1, 1, 0]
    graph = nx.MultiGraph([(1, 2, {"length": 1.0}), (2, 3)], edge_default={"length": 4.0})
    nx.write_graphml(graph, tmp_path / "graph.graphml")
    assert Network.from_tables(tmp_path / "graph.graphml").as_reward({"length": 1})[-4:].tolist() == [1, 4, 1, 4]
    routes = Routes(Network.from_tables(tmp_path / "graph.graphml"), {"length": -1}, by="link")
    assert routes.best([(3, 2, 0)], [(2, 1, 0)])["link"].to_list() == ["2-3-0:reverse", "1-2-0:reverse"]


@pytest.mark.parametrize(
    ("city", "length", "least", "most"), [("beijing", "length", -715, 0.02), ("geolife", "km", -7650, 0.06)]
)
def test_cities_with_short_loops_converge(data, city, length, least, most):
    options = {"links": data / city / "links.csv", "use": [length, "link_constant"]}
    model = fit(data / city / "trips.csv", **options)
    assert model.converged and model.log_likelihood > least and len(model.loops()) <= most * len(model.world.links)
    fitted = model.loops().filter("fitted")["cluster"].n_unique()
    assert model.estimate.diagnostics.determined >= len(model.coefficients()) + fitted
    if city == "geolife":
        assert is_near(fit(model.simulate(1000, seed=0), **options), model.weights)


def test_lima(data, tmp_path):
    pytest.importorskip("pyproj")
    network = Network.from_tables(data / "lima")
    flows = Routes(network, {"length": -0.01, "link_constant": -1, "capacity": 1e-6}).flows(data / "lima/demand.csv")
    ulterior.figures.write_geojson(network, flows, tmp_path / "flows.geojson")
    line = json.loads((tmp_path / "flows.geojson").read_text())["features"][0]["geometry"]["coordinates"]
    assert flows["flow"].sum() > 1e5 and line[0] == pytest.approx([-84.1, 40.74], abs=0.3)


@pytest.mark.parametrize(
    ("links", "nodes", "count"),
    [
        ("munich_net", None, 1872),
        ("Hessen-Asym_net", None, 6674),
        ("Philadelphia_net", "Philadelphia_node", 40003),
        ("Birmingham_Net", "Birmingham_Nodes", 33937),
    ],
)
def test_tntp_variants(data, links, nodes, count):
    folder = data / "tntp_variants"
    network = Network.from_tables(folder / f"{links}.tntp", nodes=nodes and folder / f"{nodes}.tntp")
    assert len(network.links) == count and network.has_map == bool(nodes)


def test_mistakes_in_a_route_or_its_prior_are_named():
    links = {"link": [1, 2, 3], "from_node": [0, 1, 2], "to_node": [1, 2, 3], "km": [1, 1, 1]}
    routes = ulterior.Routes(ulterior.Network.from_tables(links), {"km": -1}, by="link")
    with pytest.raises(InputError, match="has 1 gap, where"):
        routes.probability([1, 3])
    with pytest.raises(InputError, match="`prior`"):
        routes.destinations([1], prior={2: -1, 3: 2})
