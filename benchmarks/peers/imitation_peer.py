"""Runs in imitation's own environment: MCEIRL on a tabular world, or AIRL with PPO in a simulator."""

import json
import sys
import tempfile
import time

import numpy as np
import torch
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.mce_irl import MCEIRL
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from imitation.util.util import make_vec_env
from seals.base_envs import TabularModelPOMDP
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

QUIET = logger.configure(tempfile.mkdtemp(), format_strs=[])


def _mce(path, hidden):
    given = np.load(path)
    size, state = len(given["P"]), given["state"].reshape(-1, 50)
    env = TabularModelPOMDP(
        transition_matrix=given["P"],
        observation_matrix=given["features"][:, 0].astype(np.float32),
        reward_matrix=np.zeros(size),
        horizon=50,
        initial_state_dist=np.bincount(state[:, 0], minlength=size) / len(state),
    )
    visits = np.bincount(np.append(state, given["next_state"][49::50]), minlength=size) / len(state)
    torch.manual_seed(0)
    net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=hidden)
    learner = MCEIRL(
        visits, env, net, np.random.default_rng(0), optimizer_kwargs={"lr": 0.1}, log_interval=None, custom_logger=QUIET
    )
    return learner, net, torch.as_tensor(env.observation_matrix)


def linear(path):
    """Until its weights come within 0.005 of where they end up, which is about a standard error."""
    learner, net, features = _mce(path, ())
    started, trace = time.perf_counter(), []
    for _ in range(300):
        learner._train_step(features)
        trace.append((time.perf_counter() - started, next(net.parameters()).detach().numpy().ravel().copy()))
    last = max(i for i, (_, weights) in enumerate(trace) if np.abs(weights - trace[-1][1]).max() > 0.005)
    return {"seconds": trace[last + 1][0], "iterations": last + 2, "weights": trace[-1][1].tolist()}


def neural(path):
    learner, _, features = _mce(path, (64, 64))
    learner._train_step(features)
    started = time.perf_counter()
    learner._train_step(features)
    return {"seconds": time.perf_counter() - started}


def airl(name, path, level):
    """The settings of imitation's own AIRL example, for at most 600,000 steps. Grading is not timed."""
    torch.set_num_threads(1)  # which is quicker for networks this small
    arrays = list(np.load(path).values())
    demos = [Trajectory(obs, acts, None, False) for obs, acts in zip(arrays[:10], arrays[10:], strict=True)]
    env, trial = (make_vec_env(name, rng=np.random.default_rng(seed), n_envs=8) for seed in (0, 1))
    ppo = PPO(
        "MlpPolicy",
        env,
        batch_size=64,
        ent_coef=0.0,
        learning_rate=5e-4,
        gamma=0.95,
        clip_range=0.1,
        vf_coef=0.1,
        n_epochs=5,
        seed=0,
    )
    learner = AIRL(
        demonstrations=demos,
        demo_batch_size=1024,
        gen_replay_buffer_capacity=512,
        n_disc_updates_per_round=16,
        venv=env,
        gen_algo=ppo,
        reward_net=BasicShapedRewardNet(env.observation_space, env.action_space, normalize_input_layer=RunningNorm),
        allow_variable_horizon=True,
        custom_logger=QUIET,
        log_dir=tempfile.mkdtemp(),
    )
    seconds, steps, best = 0.0, 0, -np.inf
    while steps < 600_000 and best < float(level):
        started = time.perf_counter()
        learner.train(16_384)
        seconds, steps = seconds + time.perf_counter() - started, steps + 16_384
        best = max(best, float(evaluate_policy(ppo, trial, 24)[0]))
    return {"seconds": round(seconds), "steps": steps, "best": round(best), "reached": best >= float(level)}


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
