import itertools
from dataclasses import replace

import cvxpy
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import chain, random_world, values
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

import ulterior
from ulterior import FitError, Routes, fit, plan
from ulterior.data.reader import Reader
from ulterior.worlds.tabular.planning import as_start, following

METHODS = ["apprenticeship", "max-margin", "divergence-margin", "lagrangian"]


def visits(P, policy, start, discount):
    mass = np.linalg.solve(np.eye(len(P)) - discount * np.einsum("sa,sat->ts", policy, P), start)
    return (mass[:, None] * policy)[P.any(axis=2)]


def problem(seed, states=6, **timing):
    """A world, episodes in it, and what the textbook needs: scaled features, μ_E, the start and π̂."""
    P, _, world = random_world(seed, states=states, actions=3, features=4, **timing or {"discount": 0.8})
    table = plan(world, {"f0": 2, "f1": -1, "step_constant": -6 * bool(timing)}).simulate(
        15, steps=6 if not timing else 99, seed=seed
    )
    demos, phi = world.read(table, Reader()), world.feature_table()[:, 2:].to_numpy()
    counts, contest = np.bincount(demos.decisions.pair, minlength=world.moves), demos.contest(None)
    seen = np.bincount(world.state_of, counts)[world.state_of]
    shares, uniform = counts / np.maximum(seen, 1), 1 / P.any(axis=2).sum(axis=1)[world.state_of]
    bonus = {
        "disagreement": (seen > 0) * (1 - shares),
        "kl": -np.log(np.where(seen > 0, 0.9 * shares + 0.1 * uniform, uniform)),
    }
    return P, world, table, phi / phi.std(axis=0), contest.expert, contest.start, bonus


def deterministic_policies(P):
    options = [np.flatnonzero(own) for own in P.any(axis=2)]
    return [np.eye(P.shape[1])[list(choice)] for choice in itertools.product(*options)]


@pytest.mark.parametrize("divergence", ["disagreement", "kl"])
@pytest.mark.parametrize(("seed", "timing"), [(0, {}), (1, {}), (2, {}), (3, {"terminal": True})])
def test_divergence_margin_equals_one_big_qp(seed, timing, divergence):
    P, world, table, phi, expert, start, bonus = problem(seed, **timing)
    psi, V, slack = cvxpy.Variable(4), cvxpy.Variable(len(P)), cvxpy.Variable(nonneg=True)
    constraints = [
        V[world.state_of] >= phi @ psi + bonus[divergence] + world.gamma * P[P.any(axis=2)] @ V,
        expert @ phi @ psi >= start @ V - slack,
    ]
    constraints += [V[-1] == 0] * bool(timing)
    best = cvxpy.Problem(cvxpy.Minimize(cvxpy.sum_squares(psi) / 2 + 2 * slack), constraints).solve(
        cvxpy.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10
    )
    exact, relaxed = (fit(table, world, method=method, divergence=divergence, slack_cost=2) for method in METHODS[2:])
    assert exact.converged and exact.certificate["objective"] == pytest.approx(best, abs=1e-6)
    assert_allclose(values(exact.weights) * exact.features.scale, psi.value, atol=2e-3)
    assert relaxed.certificate["lower_bound"] - 1e-7 <= best <= relaxed.certificate["upper_bound"] + 1e-7 <= 1.05 * best


def test_the_inner_maximum_equals_a_search_and_no_stochastic_policy_beats_it():
    P, world, table, phi, _, start, bonus = problem(4, states=4)
    reward, rng = phi @ [0.3, -0.2, 0.1, 0.5], np.random.default_rng(0)
    for divergence in bonus:
        response = world.read(table, Reader()).contest(divergence).respond(reward)
        found = (response.visits @ reward + response.divergence).item()
        assert found == pytest.approx(
            max(visits(P, policy, start, 0.8) @ (reward + bonus[divergence]) for policy in deterministic_policies(P)),
            abs=1e-10,
        )
    for _ in range(300):
        policy = rng.dirichlet([0.2] * 3, 4) * P.any(axis=2) + 1e-12 * P.any(axis=2)
        policy /= policy.sum(axis=1, keepdims=True)
        assert visits(P, policy, start, 0.8) @ (reward + bonus["kl"] + np.log(policy[P.any(axis=2)])) <= found + 1e-9


@pytest.mark.parametrize("seed", range(4))
def test_margins_and_distances_equal_a_search_over_all_policies(seed):
    P, world, table, phi, _, _, _ = problem(seed, states=4)
    table = table.filter(pl.col("episode") == 0, pl.col("step") < 2)  # so lucky that no policy may match it
    contest = world.read(table, Reader()).contest(None)
    gaps = np.array(
        [(contest.expert - visits(P, policy, contest.start, 0.8)) @ phi for policy in deterministic_policies(P)]
    )
    psi, margin = cvxpy.Variable(4), cvxpy.Variable()
    best = cvxpy.Problem(cvxpy.Maximize(margin), [gaps @ psi >= margin, cvxpy.norm(psi) <= 1]).solve()
    widest, apprentice = (fit(table, world, method=method, tolerance=1e-9) for method in METHODS[1::-1])
    assert widest.certificate["margin"] == pytest.approx(best, abs=1e-6) == apprentice.certificate["distance"]
    assert np.linalg.norm(values(widest.weights) * widest.features.scale) == pytest.approx(1)
    # The one stochastic policy really is that near, so no unit reward tells it further from the expert.
    mixed = following(world, apprentice.policy()["probability"].to_numpy()).visits(contest.start)
    assert np.linalg.norm((contest.expert - mixed) @ phi) == pytest.approx(apprentice.certificate["distance"], abs=1e-8)
    assert apprentice.mixed_policy().unique("policy")["share"].sum() == pytest.approx(1)


@pytest.mark.parametrize("horizon", [None, 5])
def test_discounted_visits_agree_for_data_and_model(horizon):
    world = chain([("a", "go", "b"), ("b", "go", "c"), ("c", "go", "end")], discount=0.5, horizon=horizon)
    whole, cut = (list("abc"), ["go"] * 3), (["a"], ["go"])
    for episodes in ([whole], [whole, cut]):
        contest = world.read(episodes, Reader()).contest(None)
        assert contest.expert.sum() == pytest.approx(1.75) == contest.respond(np.zeros(3)).visits.sum()


@pytest.mark.parametrize("method", METHODS)
def test_weights_flip_and_rescale_with_the_features(grid, method):
    world, _, table = grid
    base, features = fit(table, world, method=method), world.feature_table()
    for factors in ([-1, -1, -1], [1000, 1, 1]):
        other = fit(
            table,
            world,
            features=features.with_columns(pl.col(f"f{k}") * f for k, f in enumerate(factors)),
            method=method,
        )
        assert_allclose(values(other.weights) * factors, values(base.weights), atol=2e-3)
        assert other.score(table).measures["agreement"] == pytest.approx(
            base.score(table).measures["agreement"], abs=0.01
        )


def gains(seed, noisy):
    """The share of the best gain over random that a guess from the demonstrated features earns, then each method."""
    world, rng = (ulterior.worlds.gridworld(16, features=6, discount=0.99, seed=seed), np.random.default_rng(seed))
    # Every feature shares one strong field that the reward ignores, so what the expert collects is not what it wants.
    fields = world.feature_table()[::4, 2:].to_numpy()
    weights = rng.normal(0, 0.5, 5)
    world = world.with_features(fields[:, 1:] + 2 * fields[:, :1])
    reward = world.as_reward(fields[:, 1:] @ (weights - weights.mean()))
    table, random = (
        plan(world, reward, soft=noisy).simulate(300, steps=60, seed=0),
        following(world, np.full(world.moves, 0.25)).visits(as_start(world, None)),
    )

    def gain(own):
        return (plan(world, own, soft=False).visits() - random) @ reward

    guess = world.feature_table().join(table, on=["state", "action"]).select("^f.$").mean().row(0, named=True)
    return np.array([gain(guess), *(gain(fit(table, world, method=method).reward) for method in METHODS)]) / gain(
        reward
    )


@pytest.mark.parametrize("noisy", [False, True])
def test_every_method_recovers_good_behaviour_where_guessing_fails(noisy):
    shares = np.array([gains(seed, noisy) for seed in range(12)])
    hard = shares[shares[:, 0] < 0.9, 1:]
    assert len(hard) >= 5 and (np.median(hard, axis=0) >= (0.95 if noisy else 0.98)).all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("timing", [{"discount": 0.9}, {"horizon": 6}, {"goal": (0, 0)}])
def test_each_kind_of_world_and_a_known_policy(method, timing, tmp_path):
    world, truth = (ulterior.worlds.gridworld(5, features=2, **timing), {"f0": 0.5, "f1": -0.3, "step_constant": -2})
    expert, use = plan(world, truth, soft=False), list(truth)[: 2 + ("goal" in timing)]
    table = expert.simulate(300, steps=20, seed=0)
    for demos in [table] + [expert.table()] * ("horizon" not in timing):
        fit(demos, world, method=method, use=use).save(tmp_path / "model")
        result = ulterior.load(tmp_path / "model")
        assert result.trustworthy and result.log_likelihood is None and len(result.rounds)
        assert result.score(table).measures["agreement"] > 0.8
        assert result.score(result.simulate(20, seed=0)).measures["agreement"] > 0.8


def test_the_hard_constraint_is_met_or_refused():
    world = chain([("s", "good", "end"), ("s", "bad", "end")]).with_features(
        {"action": ["good", "bad"], "x": [2.0, 0.0]}
    )
    hard = {"method": "divergence-margin", "slack_cost": np.inf, "scaling": False}
    assert fit([(["s"], ["good"])], world, **hard).weights["x"] == pytest.approx(0.5, abs=1e-6)
    with pytest.raises(FitError, match="no solution"):
        fit([(["s"], ["good"])], world, divergence="kl", **hard)
    fixed = fit([(["s"], ["good"])], world, method="lagrangian", multiplier=0.1, scaling=False)
    assert fixed.weights["x"] == pytest.approx(0.2, abs=0.03) and fixed.certificate["multiplier"] == 0.1


def test_the_margin_against_rivals():
    world = chain([("s", name, "end") for name in "abc"]).with_features(
        {"action": list("abc"), "x": [1.0, 0, 1], "y": [1.0, 1, 0]}
    )
    rivals = pl.DataFrame({"policy": ["p", "q"], "state": ["s", "s"], "action": ["b", "c"]})
    result = fit([(["s"], ["a"])], world, method="max-margin", rivals=rivals, scaling=False)
    assert_allclose([result.certificate["margin"], *values(result.weights)], 0.5**0.5)
    with pytest.raises(FitError, match="mixture of 'p', 'q'"):
        fit([(["s"], ["b"]), (["s"], ["c"])], world, method="max-margin", rivals=rivals)


@pytest.mark.parametrize("unit", ["link", "node"])
@pytest.mark.parametrize("method", METHODS)
def test_margin_methods_on_a_network(town, method, unit, tmp_path):
    network, truth, _ = town
    trips = Routes(network, truth, by=unit, soft=False).simulate(150, seed=0)
    fit(trips, network, use=list(truth), method=method).save(tmp_path / "model")
    result = ulterior.load(tmp_path / "model")
    measures = result.score(trips).measures
    assert measures["agreement"] > max(0.9, measures["shortest_path_matched_share"])
    assert result.simulate(7, seed=0)["trip"].n_unique() == 7


def test_the_network_inner_maximum_equals_enumeration():
    rng = np.random.default_rng(1)
    links = pl.DataFrame(
        [(f"{a}{b}", a, b, rng.uniform(1, 3)) for a, b in itertools.combinations(range(6), 2)],
        ["link", "from_node", "to_node", "length"],
        orient="row",
    )
    network, length = (ulterior.Network.from_tables(links).simplest_for([]), dict(links[["link", "length"]].rows()))
    reward, driven = dict(zip(length, rng.normal(0, 0.2, 15), strict=True)), {"01", "13", "35"}
    ways = [
        {f"{a}{b}" for a, b in itertools.pairwise([0, *middle, 5])}
        for n in range(5)
        for middle in itertools.combinations(range(1, 5), n)
    ]
    best = max(
        sum(map(reward.get, way)) + sum(map(length.get, driven - way)) / sum(map(length.get, driven)) for way in ways
    )
    response = (
        network.read({"trip": [0] * 4, "node": [0, 1, 3, 5]}, Reader()).contest("disagreement").respond(values(reward))
    )
    assert (response.visits @ values(reward) + response.divergence).item() == pytest.approx(best, abs=1e-9)


def test_rival_routes(town):
    network, truth, _ = town
    trips = Routes(network, truth, by="link", soft=False).simulate(100, seed=0)
    ends = trips.group_by("trip", maintain_order=True).agg(pl.first("link"), last=pl.last("link"))
    rivals = Routes(network, {"length": -1}, by="link").best(ends["link"], ends["last"])
    result = fit(trips, network, use=list(truth), method="max-margin", rivals=rivals)
    totals = [
        result.features.values @ result.read(own).contest(None).expert / result.features.scale
        for own in (trips, rivals)
    ]
    assert 0 < result.certificate["margin"] <= np.linalg.norm(totals[0] - totals[1])
    assert (totals[0] - totals[1]) @ (values(result.weights) * result.features.scale) == pytest.approx(
        result.certificate["margin"]
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("usual", [0, 1])
def test_the_weights_favour_what_the_expert_nearly_always_does(method, usual):
    world = ulterior.World.from_arrays(np.ones((1, 2, 1)), np.array([[[0.0], [1.0]]]), discount=0.9)
    result = fit([([0], [usual])] * 99 + [([0], [1 - usual])], world, method=method)
    assert np.sign(result.weights["f0"]) == 2 * usual - 1


@pytest.mark.parametrize("history", [0, 1])
def test_the_search_between_links_equals_dijkstra_with_each_trips_tolls(town, history):
    network, truth = replace(town[0], history=history), {name: weight / 50 for name, weight in town[1].items()}
    trips, reward = (network.read(town[2].filter(pl.col("trip") < 30), Reader()), Routes(network, truth).reward)
    routing, records, best = network.routing("link"), trips.records, []
    for trip, (origin, end) in enumerate(zip(*trips.starts()[:2], strict=True)):
        toll = np.zeros(len(network.links) + 1)
        toll[driven] = network.lengths[driven := records.places[records.bounds[trip] + 1 : records.bounds[trip + 1]]]
        costs = toll[routing.link] / toll.sum() - routing.rewards(reward) + 1e-15
        graph = csr_array((costs, (routing.tail, routing.head)), (routing.size,) * 2)
        best.append(1 - dijkstra(graph, indices=routing.source[origin])[routing.sink[end]])
    contest = trips.contest("disagreement")

    def worth(response):
        return (response.visits @ reward + response.divergence).item()

    # Routes remembered from other rewards may stand in only where they are enough.
    others = [worth(contest.respond(reward * factor)) for factor in (0.05, 20)]
    assert max(others) <= worth(contest.respond(reward, enough=min(others))) < np.mean(best) - 1e-3
    assert worth(contest.respond(reward, enough=np.mean(best) - 1e-3)) == pytest.approx(np.mean(best), abs=1e-7)


def test_weights_of_zero_are_explained():
    world = ulterior.World.from_arrays(np.ones((1, 2, 1)), np.array([[[0.0], [1.0]]]), horizon=1)
    result = fit([([0], [0]), ([0], [1])], world, method="divergence-margin")
    assert result.weights["f0"] == pytest.approx(0, abs=1e-7) and "explain nothing" in result.warnings[0]
