"""Runs in econirl's own environment: NFXP with BHHH and Newton-Kantorovich, from a UFXP warm start."""

import json
import sys
import time

import jax.numpy as jnp
import numpy as np
from econirl.core.types import DDCProblem, Panel
from econirl.estimation.nfxp import NFXPEstimator
from econirl.estimation.ufxp import UFXPEstimator
from econirl.preferences.action_reward import ActionDependentReward

given = np.load(sys.argv[1])
P, features = jnp.asarray(given["P"].transpose(1, 0, 2)), jnp.asarray(given["features"])
job = (
    Panel.from_numpy(given["state"], given["action"], given["next_state"], given["episode"]),
    ActionDependentReward(features, [f"f{k}" for k in range(features.shape[2])]),
    DDCProblem(num_states=P.shape[1], num_actions=P.shape[0], discount_factor=0.99),
    P,
)
times = []
for _ in range(2 if P.shape[1] < 2000 else 1):  # The first run compiles, which at the larger size is lost in the rest.
    started = time.perf_counter()
    start = UFXPEstimator(compute_hessian=False)._optimize(*job).parameters
    nfxp = NFXPEstimator(optimizer="BHHH", inner_solver="nk", inner_tol=1e-6, outer_tol=1e-3, compute_hessian=False)
    weights = np.asarray(nfxp._optimize(*job, initial_params=start).parameters)
    times.append(time.perf_counter() - started)
print(json.dumps({"seconds": min(times), "weights": weights.tolist()}))
