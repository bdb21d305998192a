"""Tabular and neural rewards."""

import numpy as np
from common import data, peer, report, run, tabular_problem, timed
from networks import TRUTH, sydney_files, trips_on
from tabular import for_peers

import ulterior
from ulterior import worlds
from ulterior.choice.base import Choice
from ulterior.data.features import Features
from ulterior.data.reader import Reader
from ulterior.estimators.adam import ascent
from ulterior.kernels.jit import single_threaded_blas
from ulterior.models.model import Model
from ulterior.models.objective import Objective
from ulterior.rewards.neural import NeuralReward


def held_out():
    """Data, reward, the held-out log-likelihood, and the fit's seconds."""
    folder = data("shanghai")
    network = ulterior.Network.from_tables(folder / "links.csv", nodes=folder / "nodes.csv")
    for options in (
        {"reward": "linear"},
        {"reward": "tabular"},
        {"reward": "neural"},
        {"reward": "tabular", "history": 1},
        {"method": "divergence-margin"},
    ):
        seconds, result = timed(
            lambda: ulterior.fit(
                folder / "trips_train.csv",
                network,
                use="length,highway,left_turn,right_turn,u_turn,link_constant",
                **options,
            ),
            1,
        )
        score = result.score(folder / "trips_test.csv")
        report(
            "Shanghai, a trip",
            options,
            f"{(score.log_likelihood or np.nan) / score.episodes:.3f}",
            seconds,
            *(score.measures[name] for name in ("matched_share", "shortest_path_matched_share")),
        )
    folder = data("mice")
    for history in (0, 1):
        seconds, result = timed(
            lambda: ulterior.fit(
                folder / "demos_train.csv", transitions=folder / "transitions.csv", discount=0.95, history=history
            ),
            1,
        )
        score = result.score(folder / "demos_test.csv")
        report("mice, a decision", f"history {history}", f"{score.log_likelihood / score.decisions:.3f}", seconds)


def nonlinear():
    """64 episodes of 32 steps, five seeds: value lost by linear and neural, the ratio; then in new worlds."""
    for make in (worlds.objectworld, worlds.binaryworld):
        for expert in ("soft", "optimal"):
            lost = []
            for seed in range(10, 15):
                (world, truth), other = make(32, seed=seed), make(32, seed=seed + 100)
                demos = ulterior.plan(world, truth, soft=expert == "soft").simulate(64, steps=32, seed=seed)
                fits = [ulterior.fit(demos, world, reward=reward) for reward in ("linear", "neural")]
                lost.append(
                    [
                        [worlds.expected_value_difference(*own, fit.on(own[0]).reward) for fit in fits]
                        for own in ((world, truth), other)
                    ]
                )
            report(
                make.__name__,
                expert,
                *(value for linear, neural in np.mean(lost, axis=0) for value in (linear, neural, neural / linear)),
            )


def _step_costs(world, table, truth):
    """Seconds for a whole neural step, for the network's two passes, and for a warm planning step."""
    demos, features = world.read(table, Reader()), Features.select(world, list(truth))
    reward, count = NeuralReward.new(world, features, 0), 30
    objective = Objective(Model(reward, Choice("causal")), demos)
    start = reward.start
    start[: len(truth)] = list(truth.values())

    def plan(by_move):
        objective.likelihood.evaluate(by_move, np.empty(0), demos.weights, 1e-2).pullback(rough=1e-3)

    with single_threaded_blas():
        steps = ascent(objective, objective.coordinates.point(start), [1e-3] * (count + 10), demos.mass)
        warmed = [objective.values(next(steps).point) for _ in range(10)][-1]
        whole, later = timed(lambda: [position.point for position in steps], 1)
        rewards = [reward(objective.values(point)[None])[0][0] for point in later]
        network = timed(lambda: reward(warmed[None])[1](np.ones((1, world.moves))), 10)[0]
        planning = timed(lambda: list(map(plan, rewards)), 1)[0]
    return whole / count, network, planning / count


def steps():
    """A neural step's seconds, the network's own, a planning step's, and ratios."""
    world, truth, demos = tabular_problem(64)
    whole, network, planning = _step_costs(world, demos, truth)
    report("4,096 states", whole, network, planning, whole / (network + planning))
    world, truth, demos = tabular_problem(64, horizon=50)
    whole, theirs = (
        _step_costs(world, demos, truth)[0],
        peer("imitation", "neural", for_peers(world, truth)[0])["seconds"],
    )
    report("4,096 states, horizon 50, against MCEIRL", whole, theirs, theirs / whole)
    sydney = ulterior.Network.from_tables(**sydney_files())
    whole, network, planning = _step_costs(sydney, trips_on(sydney, 10_000)[0], TRUTH)
    report("Sydney, against a linear step", whole, network, planning, whole / planning)


if __name__ == "__main__":
    run([held_out, nonlinear, steps])
