"""Equilibria, skims, and flows by turn and by chosen link."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq
from scipy.special import expit

import ulterior
from ulterior import FitWarning, InputError, Network, Routes, fit, what_if

BPR = {"time": "time * (1 + 0.15 * (flow / capacity)**4)"}
DEMAND = {"origin": ["a"], "destination": ["c"], "demand": [300.0]}


@pytest.fixture
def fork():
    """From a to c, directly or by way of b; then a spur to d."""
    links = {
        "link": ["ac", "ab", "bc", "cd"],
        "from_node": list("aabc"),
        "to_node": list("cbcd"),
        "time": [2.0, 1.0, 2.0, 1.0],
        "capacity": [100, 150, 1e9, 1e9],
    }
    trips = [{"node": list(route)} for route in ["ac"] * 70 + ["abc"] * 26 + ["acd"] * 3 + ["abcd"]]
    return fit(trips, links=links, use="time")


def direct_flow(weight, time=2.0):
    def excess(x):
        gain = time * (1 + 0.15 * (x / 100) ** 4) - 2 - (1 + 0.15 * ((300 - x) / 150) ** 4)
        return 300 * expit(weight * gain) - x

    return brentq(excess, 0, 300, xtol=1e-12)


def test_the_equilibrium_and_its_what_if_equal_a_root_in_one_unknown(fork, run):
    weight, error = fork.weights["time"], fork.std_errors["time"]
    table, gap = fork.equilibrium(BPR, DEMAND)
    assert gap < 1e-8 and table["flow"][0] == pytest.approx(direct_flow(weight), rel=1e-7)
    assert table["time"][0] == pytest.approx(2 * (1 + 0.15 * (table["flow"][0] / 100) ** 4))
    assert Routes(fork.world, {"time": -3}).equilibrium(BPR, DEMAND).table["flow"][0] == pytest.approx(direct_flow(-3))

    def change(weight):
        return direct_flow(weight, 3.0) - direct_flow(weight)

    row = what_if(fork, change={"link": ["ac"], "time": [3]}, congestion=BPR, demand=DEMAND).table.row(0, named=True)
    assert row["change"] == pytest.approx(change(weight), rel=1e-6)
    slope = (change(weight + 1e-4) - change(weight - 1e-4)) / 2e-4
    assert row["high"] - row["change"] == pytest.approx(1.96 * abs(slope) * error, rel=0.03)

    fork.save("model")
    pl.DataFrame(DEMAND).write_csv("demand.csv")
    flags = ["--demand", "demand.csv", "--congestion", "time=" + BPR["time"], "--json"]
    answer = json.loads(run("flows", "model", *flags)[1])
    assert answer["gap"] < 1e-8 and answer["rows"][0]["flow"] == pytest.approx(direct_flow(weight))
    assert json.loads(run("what-if", "model", "--close", "ab", *flags)[1])["gap"] < 1e-8
    [skim] = json.loads(run("skim", "model", *flags)[1])["rows"]
    assert skim["time"] == pytest.approx(table["flow"] @ table["time"] / 300)
    for laws, message in (({"time": "2 * time"}, "does not mention"), ({"capacity": "flow"}, "does not use")):
        with pytest.raises(InputError, match=message):
            fork.flows(congestion=laws)


def test_stranded_demand_is_reported_and_left_out_of_the_value(fork):
    answer = what_if(fork, close="cd")
    assert answer.stranded == 4 and "A demand of 4 is stranded" in " ".join(answer.warnings)
    assert answer.value_change.estimate == pytest.approx(0, abs=1e-12)
    assert answer.value_before == pytest.approx(np.logaddexp(*fork.weights["time"] * np.array([2, 3])))
    assert answer.table["change"][3] == pytest.approx(-4)
    demand = {"origin": list("aca"), "destination": list("caa"), "demand": [5, 2, 1]}
    with pytest.warns(FitWarning, match="2 is stranded"):
        assert fork.flows(demand)["flow"][:2].sum() == pytest.approx(5)
    assert "1 ends where it starts" in " ".join(what_if(fork, close="ab", demand=demand).warnings)
    assert fork.skim(demand)["logsum"][1:].to_list() == [None, 0]


@pytest.mark.parametrize("by", ["link", "node"])
def test_flows_by_turn_and_by_chosen_link_and_skims_match_sampled_routes(by):
    network, weights = ulterior.worlds.city(5), {"minutes": -1.5, "link_constant": -1.0}
    model = fit(Routes(network, weights, by=by).simulate(20, seed=0), network, use=list(weights), fix=weights)
    count, demand = 100_000, {"origin": [0], "destination": [18]}
    drawn = (
        model.routes().sample(0, 18, count, seed=0).select("trip", link="link" if by == "link" else "via").drop_nulls()
    )

    def agrees(flows, rows):
        keys = flows.columns[:-1]
        joined = flows.join(rows.group_by(keys).len(), keys, "left").fill_null(0)
        return joined["len"].sum() == len(rows) and (joined["len"] / count - joined["flow"]).abs().max() < 0.008

    turns = drawn.select(from_link=pl.col("link").shift().over("trip"), to_link="link").drop_nulls()
    assert agrees(model.flows(demand, by, by_turn=True), turns)
    chosen = model.flows(demand, by).sort((pl.col("flow") - 0.4).abs())["link"][:2].to_list()
    assert agrees(model.flows(demand, by, using=chosen), drawn.filter(pl.col("link").is_in(chosen).any().over("trip")))
    assert model.skim(demand, by)["link_constant"][0] == pytest.approx(len(drawn) / count - (by == "link"), abs=0.02)


def test_sioux_falls_is_near_its_published_equilibrium(data):
    folder = data / "siouxfalls"
    routes = Routes(Network.from_tables(folder / "SiouxFalls_net.tntp"), {"free_flow_time": -1})
    laws = {"free_flow_time": "free_flow_time * (1 + b * (flow / capacity)**power)"}
    table, gap = routes.equilibrium(laws, folder / "SiouxFalls_trips.tntp")
    published = np.loadtxt(folder / "SiouxFalls_flow.tntp", skiprows=1)[:, 2]
    assert gap < 1e-8 and np.sqrt(np.mean((table["flow"].to_numpy() - published) ** 2)) < 0.05 * published.mean()
