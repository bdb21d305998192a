"""Runs in econirl's own environment: its estimators that need no transitions, with each logged row as a state."""

import json
import sys
import time

import jax.numpy as jnp
import numpy as np
from econirl.core.reward_spec import RewardSpec
from econirl.core.types import DDCProblem, Panel
from econirl.estimation.td_ccp import TDCCPConfig, TDCCPEstimator
from econirl.estimators.neural_gladius import NeuralGLADIUS

given, method = np.load(sys.argv[1]), sys.argv[2]
states, features, episode = given["states"], given["features"], given["episode"]
rows = np.flatnonzero(episode[1:] == episode[:-1])
panel = Panel.from_numpy(rows, given["action"][rows], rows + 1, episode[rows])
reward = RewardSpec(jnp.asarray(features), ["a", "b", "c"])
standard = jnp.asarray((states - states.mean(axis=0)) / states.std(axis=0))


def encoded(rows):
    return standard[jnp.asarray(rows, jnp.int32)]


def td_ccp(degree, with_errors):
    problem = DDCProblem(len(states), 2, 0.95, state_dim=states.shape[1], state_encoder=encoded)
    basis = {"basis_type": "encoded", "basis_dim": degree, "ccp_method": "logit", "ccp_use_encoder": True}
    config = TDCCPConfig(
        **basis,
        ccp_poly_degree=degree,
        cross_fitting=with_errors,
        robust_se=with_errors,
        compute_se=False,
        compute_policy=False,
    )
    return TDCCPEstimator(config)._optimize(panel, reward.to_linear_utility(), problem, None).parameters


def gladius():
    model = NeuralGLADIUS(n_actions=2, discount=0.95, state_encoder=encoded, state_dim=states.shape[1], max_epochs=30)
    return list(model.fit(panel, features=reward).params_.values())


times = []
for _ in range(1 if method == "gladius" else 2):  # The first run compiles.
    started = time.perf_counter()
    weights = gladius() if method == "gladius" else td_ccp(int(sys.argv[3]), method == "td-ccp")
    times.append(time.perf_counter() - started)
print(json.dumps({"seconds": min(times), "weights": np.asarray(weights).tolist()}))
