"""The margin methods, on Abbeel and Ng's (2004) gridworld and on larger grids."""

import time
import warnings

import numpy as np
from common import report, run, tabular_problem, timed

import ulterior
from ulterior.data.reader import Reader
from ulterior.worlds.tabular.planning import following

warnings.simplefilter("ignore", ulterior.FitWarning)


def abbeel_ng(seed):
    """128 × 128 cells, 64 macrocells, 30% noise, discount 0.99; a tenth of the macrocells are rewarded."""
    world, rng = ulterior.worlds.gridworld(128, slip=0.3, features=0, discount=0.99), np.random.default_rng(seed)
    features = np.eye(64)[(world.coordinates // 16 @ [1, 8]).astype(int)]
    while np.count_nonzero(weights := rng.random(64) * (rng.random(64) < 0.1)) < 2:
        pass
    return world.with_features(features), features @ weights / weights.sum()


def curve():
    """Trajectories of 100 steps, and the apprentice's share of the expert's value: the mean over ten worlds."""
    shares = {count: [] for count in (1, 10, 100)}
    for seed in range(10):
        world, reward = abbeel_ng(seed)
        expert = ulterior.plan(world, reward, soft=False)
        for count, own in shares.items():
            result = ulterior.fit(
                expert.simulate(count, steps=100, seed=seed), world, method="apprenticeship", tolerance=3e-3
            )
            start = np.full(128**2, 128.0**-2)
            # The apprentice is graded from every start, as the expert is, not only from those it was shown.
            visits = following(world, result.policy()["probability"].to_numpy()).visits(start)
            own.append(
                [
                    visits @ reward[world.state_of] / expert.values.mean(),
                    ulterior.plan(world, result.reward, soft=False).visits()
                    @ reward[world.state_of]
                    / expert.values.mean(),
                ]
            )
    for count, own in shares.items():
        report(count, *np.mean(own, axis=0), "(the mixed policy; the policy planned from its weights)")


def textbook_response(world, features, reward, start):
    """Sparse value iteration from zero, then the policy's feature totals by iterating its visits."""
    P, values = world.dynamics.matrix, np.zeros(len(start))
    while True:
        q = (reward + 0.99 * (P @ values)).reshape(-1, 4)
        values, before = np.maximum(np.maximum(q[:, 0], q[:, 1]), np.maximum(q[:, 2], q[:, 3])), values
        if np.ptp(values - before) <= 1e-3 * np.abs(reward).max():
            break
    chosen = 4 * np.arange(len(start)) + q.argmax(axis=1)
    onward, mass, visits = (0.99 * P[chosen]).T.tocsr(), start, np.zeros(len(start))
    while mass.sum() > 1e-4:
        visits, mass = visits + mass, onward @ mass
    return features[:, chosen] @ visits, chosen, visits


def against_the_textbook():
    """Method, our rounds and seconds, the textbook loop's to the same accuracy, and the ratio."""
    world, reward = abbeel_ng(0)
    demos = ulterior.plan(world, reward, soft=False).simulate(100, steps=100, seed=0)
    contest = world.read(demos, Reader()).contest("disagreement")
    for method, tolerance in (("apprenticeship", 3e-3), ("divergence-margin", 1e-2)):
        seconds, result = timed(lambda: ulterior.fit(demos, world, method=method, tolerance=tolerance), 2)
        features = result.features.values / result.features.scale[:, None]
        expert, goal, started = features @ contest.expert, result.certificate["upper_bound"], time.perf_counter()
        weights, nearest, reached, rounds = np.zeros(64), None, np.inf, 0
        while reached > goal and time.perf_counter() - started < 25 * seconds:
            rounds, bonus = rounds + 1, contest.bonus * (method != "apprenticeship")
            totals, chosen, visits = textbook_response(world, features, weights @ features + bonus, contest.start)
            if method == "apprenticeship":  # the projection step
                way = 0 * totals if nearest is None else totals - nearest
                nearest = (
                    totals if nearest is None else nearest + np.clip(way @ (expert - nearest) / (way @ way), 0, 1) * way
                )
                weights, reached = expert - nearest, np.linalg.norm(expert - nearest)
            else:
                violation = weights @ (totals - expert) + bonus[chosen] @ visits
                reached, slope = (
                    min(reached, weights @ weights / 2 + max(violation, 0)),
                    weights + (violation > 0) * (totals - expert),
                )
                weights = weights - slope / np.linalg.norm(slope) / np.sqrt(rounds)
        theirs = time.perf_counter() - started
        report(
            method,
            result.estimate.diagnostics.iterations,
            seconds,
            rounds,
            theirs,
            theirs / seconds,
            f"ours {goal:.4g}, theirs {reached:.4g}",
        )


def quality():
    """Expert, method, and the share of the optimal gain over random that its weights earn: median, least and each.

    The worlds are those of twenty in which guessing the weights from the demonstrated features earns under 0.9.
    """
    for soft in (False, True):
        gains = {}
        for seed in range(20):
            world, rng = (
                ulterior.worlds.gridworld(16, features=6, discount=0.99, seed=seed),
                np.random.default_rng(seed),
            )
            fields, weights = world.feature_table()[::4, 2:].to_numpy(), rng.normal(0, 0.5, 5)
            world = world.with_features(fields[:, 1:] + 2 * fields[:, :1])
            reward = (fields[:, 1:] @ (weights - weights.mean()))[world.state_of]
            demos = ulterior.plan(world, reward, soft=soft).simulate(300, steps=60, seed=0)
            random = following(world, np.full(world.moves, 0.25)).visits(np.full(256, 1 / 256))

            def gain(own):
                return (ulterior.plan(world, own, soft=False).visits() - random) @ reward

            if gain(
                world.feature_table().join(demos, on=["state", "action"]).select("^f.$").mean().row(0, named=True)
            ) < 0.9 * gain(reward):
                for method in ("apprenticeship", "max-margin", "divergence-margin", "lagrangian"):
                    gains.setdefault(method, []).append(
                        gain(ulterior.fit(demos, world, method=method).reward) / gain(reward)
                    )
        for method, own in gains.items():
            report(
                "noisy" if soft else "optimal",
                method,
                np.median(own),
                min(own),
                " ".join(f"{share:.2f}" for share in own),
            )


def rounds():
    """65,536 states: method, rounds, seconds in all, and a round's share of the causal fit."""
    world, _, demos = tabular_problem(256)
    causal = timed(lambda: ulterior.fit(demos, world))[0]
    for method in ("apprenticeship", "divergence-margin", "lagrangian"):
        seconds, result = timed(lambda: ulterior.fit(demos, world, method=method), 2)
        report(
            method,
            result.estimate.diagnostics.iterations,
            seconds,
            seconds / result.estimate.diagnostics.iterations / causal,
        )


if __name__ == "__main__":
    run([quality, curve, against_the_textbook, rounds])
