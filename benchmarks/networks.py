"""Networks, against the best known method: one sparse LU, then two solves for each destination."""

from dataclasses import replace
from unittest import mock

import numpy as np
import polars as pl
import scipy.sparse as sp
from common import CACHE, command, data, report, run, timed
from scipy.optimize import minimize
from scipy.sparse.linalg import splu

import ulterior
from ulterior.data.features import Features
from ulterior.data.reader import Reader
from ulterior.kernels.elimination import Elimination
from ulterior.worlds.network.tntp import read_table

TRUTH = {"free_flow_time": -1.0, "link_constant": -0.6, "left_turn": -0.5, "u_turn": -4.0}


class Baseline:
    """The log-likelihood and its gradient by the reward, plainly in SciPy."""

    def __init__(self, network, table):
        trips = network.read(table, Reader()).records
        self.routing, self.pairs, self.counts = (
            trips.routing,
            trips.pairs,
            np.bincount(trips.ways.keys, minlength=len(trips.routing.tail)),
        )
        self.demand, self.moves = np.bincount(self.pairs.of), network.moves

    def factor(self, weights):
        graph = self.routing
        matrix = sp.eye_array(graph.size, format="csc") - sp.csc_array(
            (weights, (graph.tail, graph.head)), (graph.size,) * 2
        )
        return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def __call__(self, reward, most=None, factor=None):
        graph, pairs, rewards = self.routing, self.pairs, self.routing.rewards(reward)
        factor, value, slopes = factor or self.factor(np.exp(rewards)), self.counts @ rewards, np.zeros(len(rewards))
        for start in range(0, min(len(pairs.ends), most or np.inf), 16):
            ends = pairs.ends[start : start + 16]
            own = slice(pairs.end_start[start], pairs.end_start[start + len(ends)])
            units, sources = (np.zeros((graph.size, len(ends)), order="F") for _ in range(2))
            units[ends, np.arange(len(ends))] = 1
            backward, places = factor.solve(units), (pairs.origins[own], pairs.end_of[own] - start)
            if backward[places].min() <= 0 and not most:
                return -np.inf, np.zeros(self.moves)
            sums = np.maximum(backward[places], 1e-250)
            sources[places] = self.demand[own] / sums
            value -= self.demand[own] @ np.log(sums)
            for ahead, behind in zip(factor.solve(sources, "T").T, backward.T, strict=True):
                slopes += ahead[graph.tail] * behind[graph.head]
        return value, graph.by_move(self.counts - slopes * np.exp(rewards))

    def scaled_seconds(self, reward):
        """One factorisation, and the solves scaled up from 128 destinations."""
        factoring, factor = timed(lambda: self.factor(np.exp(self.routing.rewards(reward))), 1)
        return factoring + timed(lambda: self(reward, 128, factor), 1)[0] * len(self.pairs.ends) / 128


def gradient_seconds(network, trips, reward):
    likelihood, nudges = ulterior.LogLikelihood(trips, network), iter(1 + 1e-9 * np.arange(9))
    likelihood(0.999 * reward)  # The ordering is made once a network.
    return timed(lambda: likelihood(reward * next(nudges)))[0], likelihood(reward)


def sydney_files():
    return {"links": data("sydney/Sydney_net.tntp"), "nodes": data("sydney/Sydney_node.tntp")}


def trips_on(network, count, destinations=None, seed=0, truth=TRUTH):
    """Simulated trips between random links that are joined, to distinct destinations or to a few."""
    rng, routes = np.random.default_rng(seed), ulterior.Routes(network, truth, by="link")
    graph = network.routing("link")
    part = sp.csgraph.connected_components(
        sp.csr_array((np.ones(len(graph.tail)), (graph.tail, graph.head)), (graph.size,) * 2), connection="strong"
    )[1]
    links = network.links.filter(part == np.bincount(part).argmax()).to_numpy()
    ends = rng.choice(links, min(destinations or count, len(links)), replace=False)
    return routes.sample(rng.choice(links, count), np.resize(ends, count), seed=seed), routes.reward


def sydney():
    """Work, the baseline's seconds, ours, and the ratio."""
    network = ulterior.Network.from_tables(**sydney_files())
    trips, reward = trips_on(network, 10_000)
    (theirs, expected), (ours, found) = (
        timed(lambda: Baseline(network, trips)(reward), 1),
        gradient_seconds(network, trips, reward),
    )
    report(
        "10,000 trips: likelihood and gradient",
        theirs,
        ours,
        theirs / ours,
        f"gradients differ by {np.abs(found[1] - expected[1]).max():.0e}",
    )
    trips.write_csv(CACHE / "trips.csv")
    whole = min(
        command(
            "fit",
            CACHE / "trips.csv",
            *(f"--{name}={path}" for name, path in sydney_files().items()),
            "--use",
            ",".join(TRUTH),
        )
        for _ in range(2)
    )[0]
    report("a whole process against one baseline gradient", theirs, whole, theirs / whole)
    for destinations in (1, 8, 100):
        trips, _ = trips_on(network, 50_000, destinations)
        baseline = Baseline(network, trips)
        theirs, ours = timed(lambda: baseline(reward))[0], gradient_seconds(network, trips, reward)[0]
        report(f"50,000 trips to {destinations} destinations", theirs, ours, theirs / ours)


def sixteen_sydneys():
    """A 4 × 4 grid of copies, each joined to its neighbours by 20 two-way links at its edges."""
    links, nodes = (read_table(path)[0].frame.cast(pl.Float64) for path in sydney_files().values())
    links = links.select(
        from_node=pl.col("init_node").cast(int), to_node=pl.col("term_node").cast(int), free_flow_time="free_flow_time"
    )
    nodes, step = nodes.with_columns(pl.col("node").cast(int)), 40_000
    inner = nodes.filter(pl.col("node") > 3264)
    sides = {
        (axis, high): inner.sort(axis, descending=high)["node"][:2000:100] for axis in "xy" for high in (False, True)
    }
    parts = [links.with_columns(pl.col("from_node", "to_node") + copy * step) for copy in range(16)]
    for copy in range(16):
        for axis, other in (("x", copy + 1 if copy % 4 < 3 else 16), ("y", copy + 4)):
            if other < 16:
                here, there = sides[axis, True] + copy * step, sides[axis, False] + other * step
                parts.append(
                    pl.DataFrame(
                        {"from_node": pl.concat([here, there]), "to_node": pl.concat([there, here])}
                    ).with_columns(free_flow_time=1.0)
                )
    places = [
        nodes.with_columns(
            pl.col("node") + copy * step, pl.col("x") + 1.5 * (copy % 4), pl.col("y") + 1.5 * (copy // 4)
        )
        for copy in range(16)
    ]
    return pl.concat(parts).with_row_index("link"), pl.concat(places)


def million():
    """1.2 million links. The baseline's solves are scaled from 128 destinations."""
    links, nodes = sixteen_sydneys()
    network = ulterior.Network.from_tables(links, nodes=nodes)
    trips, reward = trips_on(network, 10_000)
    theirs, ours = Baseline(network, trips).scaled_seconds(reward), gradient_seconds(network, trips, reward)[0]
    report(
        f"{len(links):,} links, 10,000 trips of {len(trips) / 10_000:.0f} links: likelihood and gradient",
        theirs,
        ours,
        theirs / ours,
    )


def million_files():
    """The arguments of a fit to 100,000 trips on that network. Simulating them takes minutes, so they are kept."""
    links, nodes, trips = (CACHE / f"sixteen_{name}.parquet" for name in ("links", "nodes", "trips"))
    if not trips.exists():
        for table, path in zip(sixteen_sydneys(), (links, nodes), strict=True):
            table.write_parquet(path)
        trips_on(ulterior.Network.from_tables(links, nodes=nodes), 100_000)[0].write_parquet(trips)
    return trips, "--links", links, "--nodes", nodes, "--use", ",".join(TRUTH)


def gradients():
    """10,000 trips: the network, its features, a gradient's seconds, a fit's with errors, their ratio, and the
    number of times that the fit factorised the whole network.

    Both start from a network whose ordering is known. The fit also reads the trips and works out the features.
    """
    rng, sydney = np.random.default_rng(0), ulterior.Network.from_tables(**sydney_files())
    size = len(sydney.links)
    more = {f"x{k}": rng.normal(size=size) if k % 2 else 1.0 * (rng.random(size) < 0.1) for k in range(28)}
    many = TRUTH | {"link_constant": -0.8} | dict(zip(more, rng.normal(0, 0.05, 28), strict=True))
    for name, network, truth in (
        ("Sydney", sydney, TRUTH),
        ("Sydney", sydney.with_features({"link": sydney.links, **more}), many),
        (
            "a grid city",
            ulterior.worlds.city(150, seed=5),
            {"minutes": -2, "left_turn": -0.8, "u_turn": -3, "link_constant": -0.7},
        ),
    ):
        trips, reward = trips_on(network, 10_000, truth=truth)
        gradient = gradient_seconds(network, trips, reward)[0]
        with mock.patch.object(Elimination, "factorise", autospec=True, side_effect=Elimination.factorise) as calls:
            assert ulterior.fit(trips, network, use=list(truth)).converged
        count = sum(call.args[0].plan is network.routing("link").plan for call in calls.mock_calls)
        whole = timed(lambda: ulterior.fit(trips, network, use=list(truth)), 2)[0]
        report(name, len(truth), gradient, whole, whole / gradient, count)


def borlange():
    """A whole fit: the baseline's seconds under L-BFGS, ours with standard errors, the ratio, and both optima."""
    folder, use = data("borlange"), ["time", "left_turn", "link_constant", "u_turn"]
    network = ulterior.Network.from_tables(folder / "links.csv", folder / "turns.csv")
    baseline, features = Baseline(network, folder / "trips.csv"), Features.select(network, use).values

    def loss(weights):
        value, slope = baseline(weights @ features)
        return (-value / 1832, -features @ slope / 1832) if np.isfinite(value) and value < 0 else (1e3, 0 * weights)

    theirs, found = timed(lambda: minimize(loss, np.full(4, -1.5), jac=True, method="L-BFGS-B"), 1)
    ours, result = timed(
        lambda: ulterior.fit(folder / "trips.csv", links=folder / "links.csv", turns=folder / "turns.csv", use=use)
    )
    report(theirs, ours, theirs / ours, f"{-1832 * found.fun:.3f}", f"{result.log_likelihood:.3f}")


def hyperlinks():
    """5,000 pages, 120,000 links with hubs, 50,000 trips as nodes: turns, a gradient's seconds, and a fit's."""
    rng, size = np.random.default_rng(0), 5000
    fame = (np.arange(size) + 10.0) ** -0.8
    tail, head = (
        np.append(np.arange(size), rng.choice(size, 121_000, p=fame**0.5 / (fame**0.5).sum())),
        np.append(np.roll(np.arange(size), 1), rng.choice(size, 121_000, p=fame / fame.sum())),
    )
    links = (
        pl.DataFrame({"from_node": tail, "to_node": head})
        .filter(tail != head)
        .unique(maintain_order=True)[:120_000]
        .with_row_index("link")
    )
    network, truth = (
        ulterior.Network.from_tables(links.with_columns(similarity=rng.normal(size=len(links)))),
        {"similarity": 0.7, "link_constant": -4.5},
    )
    routes = ulterior.Routes(network, truth)
    trips = routes.simulate(50_000, seed=0)[["trip", "node"]]
    seconds, result = timed(lambda: ulterior.fit(trips, network, use=list(truth)), 1)
    turns = int(np.bincount(network.ends[0]) @ np.bincount(network.ends[1]))
    report(turns, gradient_seconds(routes.network, trips, routes.reward)[0], seconds, result.weights)


def cluster():
    """Sydney, 100,000 trips in two Parquet parts: a whole fit's seconds on single-thread workers."""
    from distributed import Client, LocalCluster

    network, folder, times = ulterior.Network.from_tables(**sydney_files()), CACHE / "parts", {}
    trips, _ = trips_on(network, 100_000)
    folder.mkdir(exist_ok=True)
    for part in range(2):
        trips.filter(pl.col("trip") % 2 == part).write_parquet(folder / f"{part}.parquet")
    for workers in (1, 2):
        with (
            LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
            Client(local) as client,
        ):
            times[workers] = timed(lambda: ulterior.fit(folder, replace(network), use=list(TRUTH), client=client), 2)[0]
    report("one worker", times[1], "two", times[2], "ratio", times[1] / times[2])
    # Like the workers, it starts from a network that has not been analysed.
    alone = timed(lambda: ulterior.fit(folder, replace(network), use=list(TRUTH)), 2)[0]
    report("no cluster, both cores", alone, "two workers over that", times[2] / alone, f"{len(trips):,} rows")


if __name__ == "__main__":
    run([sydney, gradients, borlange, hyperlinks, cluster, million])
