"""Link size, nests and congestion, against the published methods written plainly in SciPy; and real cities."""

import os
import subprocess
import sys
import warnings

import numpy as np
import polars as pl
import scipy.sparse as sp
from common import data, report, run, timed
from networks import TRUTH, sydney_files, trips_on
from scipy.sparse.linalg import splu

import ulterior
from ulterior import fit

PLAIN = ["time", "left_turn", "link_constant", "u_turn"]
BASE = dict(zip(PLAIN, (-2.5, -1, -0.4, -20), strict=True))


def _borlange(**options):
    folder = data("borlange")
    return fit(folder / "trips.csv", links=folder / "links.csv", turns=folder / "turns.csv", **options)


def _matrix(graph, by_arc):
    return sp.csr_array((by_arc, (graph.tail, graph.head)), (graph.size,) * 2)


def _factor(graph, by_arc):
    matrix = (sp.eye_array(graph.size) - _matrix(graph, by_arc)).tocsc()
    return splu(matrix, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _flows(graph, by_arc, factor, origins, destination, demand=1.0):
    """By arc, toward one destination; and the origins' log Z."""
    ends = np.zeros((2, graph.size))
    ends[0, destination] = 1
    backward = factor.solve(ends[0])
    ends[1, origins] = demand / backward[origins]
    return factor.solve(ends[1], "T")[graph.tail] * by_arc * backward[graph.head], np.log(backward[origins])


def _link_size_baseline(model, sample):
    """Seconds for one gradient, with one LU for each pair, scaled from a sample. The link sizes are not timed."""
    world, starts = model.world, model.record.starts
    graph, base = world.base.routing("link"), np.exp(world.by_arc("link", world.sized_from))
    common, base_factor = graph.rewards(model.reward[: graph.moves]), _factor(graph, base)
    pairs, seconds = np.unique([starts.first, starts.last], axis=1).T, 0.0
    chosen = pairs[:: len(pairs) // sample]
    for origin, destination in chosen:
        sizes = np.bincount(graph.link, _flows(graph, base, base_factor, origin, destination)[0])[graph.link]

        def gradient(sizes=sizes, origin=origin, destination=destination):
            by_arc = np.exp(common + model.weights["link_size"] * sizes)
            return _flows(graph, by_arc, _factor(graph, by_arc), origin, destination)

        seconds += timed(gradient, 1)[0]
    return seconds * len(pairs) / len(chosen)


def _gradient_seconds(model, trips):
    """From the values at a point a standard error or so away, as within a fit."""
    demos, parameters = model.read(trips), np.array(list(model.parameters.values()))
    likelihood, nudges = demos.likelihood(model.model.choice), iter([0.99, 1.0, 1.01, 1.0])

    def gradient():
        return likelihood.evaluate(model.reward * next(nudges), parameters, demos.weights).pullback()

    gradient()
    return timed(gradient)[0]


def link_size():
    """Work, the baseline's seconds for a gradient, ours, and the ratio."""
    ours, model = timed(lambda: _borlange(use=[*PLAIN, "link_size"], link_size_from=BASE), 2)
    theirs = _link_size_baseline(model, 200)
    report("Borlänge: our whole fit with errors", theirs, ours, theirs / ours)
    ours = _gradient_seconds(model, data("borlange/trips.csv"))
    report("Borlänge: a gradient", theirs, ours, theirs / ours)


def sydney():
    """As for link_size, with 10,000 simulated trips."""
    network = ulterior.Network.from_tables(**sydney_files())
    trips, _ = trips_on(network, 10_000)
    weights = TRUTH | {"link_size": -0.2}
    model = fit(trips.filter(pl.col("trip") < 200), network, use=list(weights), fix=weights)
    each = _link_size_baseline(model, 10) / 200
    for count in (1000, 10_000):
        try:
            ours = _gradient_seconds(model, trips.filter(pl.col("trip") < count))
            report(f"Sydney, {count:,} trips: a gradient", each * count, ours, each * count / ours)
        except ulterior.InputError as error:
            report(f"Sydney, {count:,} trips: a gradient", each * count, error)


def nested():
    """Borlänge: the baseline's seconds for a gradient, ours, the ratio, and our whole fit."""
    whole, model = timed(lambda: _borlange(use=PLAIN, nest="time, out_degree"), 2)
    graph, starts = model.world.base.routing("link"), model.record.starts
    rewards = graph.rewards(model.reward[: graph.moves])
    scale = np.exp(list(model.parameters.values()) @ model.world.nests_by_vertex("link"))
    weights, powers = np.exp(rewards / scale[graph.tail]), scale[graph.head] / scale[graph.tail]
    plain = _factor(graph, np.exp(model.world.by_arc("link", model.world.guide)))

    def gradient(destination):
        """Value iteration from the plain model's values, then one LU for the derivatives, as Mai's code has it."""
        stop = np.zeros(graph.size)
        stop[destination] = 1
        sums, change = np.maximum(plain.solve(stop), 1e-300), np.inf
        while change > 1e-9:
            terms = weights * sums[graph.head] ** powers
            updated = np.maximum(np.bincount(graph.tail, terms, graph.size) + stop, 1e-300)
            sums, change = updated, np.abs(updated / sums - 1).max()
        return _factor(graph, terms / sums[graph.tail]).solve(stop, "T")

    destinations = np.unique(starts.last)
    theirs = timed(lambda: list(map(gradient, destinations[::10])), 1)[0] * len(destinations) / len(destinations[::10])
    ours = _gradient_seconds(model, data("borlange/trips.csv"))
    report(theirs, ours, theirs / ours, whole)


def lima():
    """To a relative gap of 1e-4, by demand: the baseline's iterations and seconds, our seconds, and the ratio."""
    folder = data("lima")
    links = pl.read_csv(folder / "link.csv", infer_schema_length=None)
    minutes = pl.col("length") / 88 / pl.col("free_speed")  # feet, and miles an hour
    links = links.select(
        "link_id", "from_node_id", "to_node_id", minutes=minutes, room=pl.col("capacity") * pl.col("lanes")
    )
    network, weights = ulterior.Network.from_tables(links), {"minutes": -2.0, "link_constant": -1.5}
    laws, table = {"minutes": "minutes * (1 + 0.15 * (flow / room)**4)"}, pl.read_csv(folder / "demand.csv")
    for multiple in (1, 3):
        demand, routes = table.with_columns(pl.col("total") * multiple), ulterior.Routes(network, weights)
        ours, found = timed(lambda routes=routes, demand=demand: routes.equilibrium(laws, demand, tolerance=1e-4))
        graph, (wanted, _, _) = routes.network.routing("node"), routes.served(routes.demand(demand))
        groups = [wanted.take(wanted.destinations == end) for end in np.unique(wanted.destinations)]

        def rewards(flows):
            return -2 * links["minutes"].to_numpy() * (1 + 0.15 * (flows / links["room"].to_numpy()) ** 4) - 1.5

        def plainly(flows, graph=graph, groups=groups):
            by_arc = np.exp(graph.rewards(rewards(flows)))
            factor = _factor(graph, by_arc)
            return graph.by_move(sum(_flows(graph, by_arc, factor, o, d[0], amounts)[0] for o, d, amounts, _ in groups))

        # The iterations are counted with our own loading, which gives the same flows, and priced at the plain one's.
        flows, iterations = np.zeros(len(links)), 0
        while np.abs((loaded := routes.under(rewards(flows)).assign(wanted)[1]) - flows).sum() > 1e-4 * loaded.sum():
            iterations += 1
            flows += (loaded - flows) / iterations
        seconds, same = timed(lambda flows=flows: plainly(flows))
        assert np.allclose(same, loaded) and np.abs(found.table["flow"].to_numpy() - flows).sum() < 1e-3 * flows.sum()
        report(
            f"{multiple} × the published",
            iterations + 1,
            seconds * (iterations + 1),
            ours,
            seconds * (iterations + 1) / ours,
        )


def cities():
    """With length and a constant: seconds, log-likelihood, and the share of links damped."""
    for city, length in (("beijing", "length"), ("geolife", "km")):
        options = {"links": data(city) / "links.csv", "use": [length, "link_constant"]}
        seconds, model = timed(lambda city=city, options=options: fit(data(city) / "trips.csv", **options), 1)
        report(city, seconds, f"{model.log_likelihood:.1f}", f"{len(model.loops()) / len(model.world.links):.1%}")


def held_out():
    """City, model, seconds, and log-likelihood a held-out trip. Athens holds out every fifth of its whole trips."""
    turns = ["left_turn", "right_turn", "u_turn", "link_constant"]
    athens = pl.read_csv(data("athens/trips.csv"))
    network = ulterior.Network.from_tables(data("athens/links.csv"), nodes=data("athens/nodes.csv"))
    ends = pl.DataFrame(
        {"link": network.links.cast(athens["link"].dtype), "tail": network.ends[0], "head": network.ends[1]}
    )
    joins = (pl.col("tail") == pl.col("head").shift()) | (pl.col("link") == pl.col("link").shift())
    athens = athens.join(ends, "link", maintain_order="left").filter(joins.all().over("trip")).select("trip", "link")
    is_held = pl.col("trip").rank("dense") % 5 == 0
    shanghai = ulterior.Network.from_tables(data("shanghai/links.csv"), nodes=data("shanghai/nodes.csv"))
    studies = {
        "Athens": (network, athens.filter(~is_held), athens.filter(is_held), "km", []),
        "Shanghai": (
            shanghai,
            data("shanghai/trips_train.csv"),
            data("shanghai/trips_test.csv"),
            "length",
            ["highway"],
        ),
    }
    for city, (world, train, test, length, more) in studies.items():
        use, nest = [length, *more, *turns], f"{length}, out_degree"
        models = {
            "plain": {"use": use},
            "link size": {"use": [*use, "link_size"]},
            "nested": {"use": use, "nest": nest},
            "both": {"use": [*use, "link_size"], "nest": nest},
            "tabular": {"use": use, "reward": "tabular"},
        }
        for name, options in models.items():
            seconds, model = timed(lambda train=train, world=world, options=options: fit(train, world, **options), 1)
            score = model.score(test)
            report(city, name, seconds, f"{score.log_likelihood / score.episodes:.3f}", str(model.converged))


def corrected():
    """Shanghai, with a tabular reward and a history of 1: seconds, and log-likelihood a held-out trip."""
    folder, penalty = data("shanghai"), None
    network = ulterior.Network.from_tables(folder / "links.csv", nodes=folder / "nodes.csv")
    use, nest = "length,highway,left_turn,right_turn,u_turn,link_constant", "length, out_degree"
    # The first chooses the penalty for all.
    for name, options in {
        "alone": {},
        "nested": {"nest": nest},
        "both": {"nest": nest, "use": use + ",link_size"},
    }.items():
        options = {"use": use, "reward": "tabular", "history": 1, "penalty": penalty} | options
        seconds, model = timed(lambda options=options: fit(folder / "trips_train.csv", network, **options), 1)
        score, penalty = model.score(folder / "trips_test.csv"), model.model.prior.penalty
        report(name, seconds, f"{score.log_likelihood / score.episodes:.3f}", str(model.converged))


_PLAIN_FIT = """
import sys, timeit, ulterior
fit = lambda: ulterior.fit(sys.argv[1], links=sys.argv[2], turns=sys.argv[4] or None, use=sys.argv[3])
print(min(timeit.repeat(fit, number=1, repeat=12)))
"""


def no_slower():
    """A whole fit with no troublesome loop and no gap: seconds for the checkout in RELEASED, ours, the ratio."""
    for trips, links, use, turns in (
        ("borlange/trips.csv", "borlange/links.csv", ",".join(PLAIN), data("borlange/turns.csv")),
        ("shanghai/trips_train.csv", "shanghai/links.csv", "length,link_constant,u_turn", ""),
    ):
        line = [sys.executable, "-c", _PLAIN_FIT, data(trips), data(links), use, turns]
        paths = (os.path.join(os.environ["RELEASED"], "src"), "")
        old, new = (float(subprocess.check_output(line, env=os.environ | {"PYTHONPATH": path})) for path in paths)
        report(trips.split("/")[0], old, new, new / old)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run([link_size, sydney, nested, lima, cities, held_out, corrected, no_slower])
