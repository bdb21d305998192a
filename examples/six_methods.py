"""All six methods on one simulated problem, with an optimal and with a noisy expert.

python examples/six_methods.py PICTURE
"""

import sys
import warnings

import numpy as np
from matplotlib.figure import Figure

import ulterior
from ulterior.worlds import expected_value_difference, gridworld

METHODS = ["causal", "maxent", "apprenticeship", "max-margin", "divergence-margin", "lagrangian"]
SIZES, SEEDS = [3, 10, 30, 100], range(5)

# A likelihood has no maximum for an expert who never errs. Its weights still point the right way.
warnings.simplefilter("ignore", ulterior.FitWarning)
figure = Figure(figsize=(9, 3.6), layout="constrained")
for ax, soft in zip(figure.subplots(1, 2, sharey=True), (False, True), strict=True):
    lost = np.zeros((len(METHODS), len(SIZES)))
    for seed in SEEDS:
        world = gridworld(10, features=6, horizon=15, seed=seed)
        truth = {f"f{k}": weight for k, weight in enumerate(np.random.default_rng(seed).normal(0, 0.3, 6))}
        span = expected_value_difference(world, truth, {name: -weight for name, weight in truth.items()})
        for column, size in enumerate(SIZES):
            demos = ulterior.plan(world, truth, soft=soft).simulate(size, seed=seed)
            for row, method in enumerate(METHODS):
                lost[row, column] += (
                    expected_value_difference(world, truth, ulterior.fit(demos, world, method=method).reward) / span
                )
    for method, line, style in zip(METHODS, 100 * lost / len(SEEDS), ["o-", "s-", "^-", "v:", "D-", "x:"], strict=True):
        ax.loglog(SIZES, line, style, label=method)
        print("noisy" if soft else "optimal", method, *line.round(2))
    ax.set(title="A noisy expert" if soft else "An optimal expert", xlabel="simulated episodes")
    ax.set_xticks(SIZES, map(str, SIZES))
figure.axes[0].set_ylabel("value lost, % of best less worst")
figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
ulterior.figures.save(figure, sys.argv[1])
