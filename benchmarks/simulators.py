"""Learning in simulators. The environment's own reward is read only to train experts and to grade."""

import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
from common import CACHE, HERE, data, peer, report, run, timed

import ulterior
from ulterior.data.reader import Reader
from ulterior.estimators.sampled.learner import Learner
from ulterior.worlds.simulator import rollout
from ulterior.worlds.simulator.demonstrations import read_episodes
from ulterior.worlds.simulator.reward import LearnedReward
from ulterior.worlds.simulator.settings import PRESETS, Settings
from ulterior.worlds.simulator.spaces import Scaling, Spaces

warnings.simplefilter("ignore", ulterior.FitWarning)
PUBLISHED = {"Pendulum-v1": ("pendulum.npz", -189.0), "CartPole-v1": ("cartpole.npz", 473.0)}
SEEDS = range(5)
# Apart from the large preset, so that tuning that does not move the bar.
LARGE_EXPERT = Settings(random_steps=5000, width=128, batch=256, learning_rate=5e-4, discount=0.99)


def mean_return(env, agent=None, episodes=100):
    spaces, rng = Spaces.of(env), np.random.default_rng(1)
    policy = rollout.random_policy(spaces, rng) if agent is None else agent.policy(spaces, rng)
    return float(np.mean([episode.paid for episode in rollout.episodes(env, policy, episodes, 10_000, np.inf)]))


def trained_on_truth(env, steps, scale, settings=PRESETS["small"], seed=0):
    """The best checkpoint of our own learner on the environment's reward divided by `scale`."""
    one = np.ones((1, 1), np.float32)
    reward = LearnedReward(Scaling(0 * one[0], scale * one[0]), ((one, 0 * one[0]),), 0.0, settings.discount)

    def paid(seen, _, rewards):
        if env.spec.id == "Acrobot-v1":  # Its own reward is too sparse to explore by, so the tip's height is added.
            rewards = rewards + (-seen[:, 0] - (seen[:, 0] * seen[:, 2] - seen[:, 1] * seen[:, 3]) - 1) / 2
        return rewards[:, None].astype(np.float32)

    learner = Learner(env, settings, steps, seed, paid, reward=reward)
    checkpoints = []
    for stop in np.linspace(0, steps, 16)[1:]:
        learner.learn(int(stop), lambda _: None)
        checkpoints.append((mean_return(env, learner.agent(), 10), learner.agent()))
    return max(checkpoints, key=lambda checkpoint: checkpoint[0])[1]


def as_lists(env, episodes):
    return [(episode.observations, Spaces.of(env).decode(episode.actions), episode.ended) for episode in episodes]


def published(name, seed):
    """Ten of the published episodes, other ones for each seed."""
    env = gym.make(name)
    episodes = read_episodes(data("control") / PUBLISHED[name][0], env, Reader())[0]
    return as_lists(env, [episodes[i] for i in np.random.default_rng(seed).choice(len(episodes), 10, replace=False)])


def own_expert(name, steps, scale, settings):
    """Fifty episodes of an expert trained here, and its mean return."""
    env, path = gym.make(name), CACHE / f"{name}.npz"
    if not path.exists():
        agent = trained_on_truth(env, steps, scale, settings)
        episodes = rollout.episodes(env, agent.policy(Spaces.of(env), np.random.default_rng(0)), 50, 0, np.inf)
        observations, actions, ended = zip(*as_lists(env, episodes), strict=True)
        cuts = np.cumsum([len(own) for own in actions])[:-1]
        np.savez(
            path,
            obs=np.concatenate(observations),
            acts=np.concatenate(actions),
            indices=cuts,
            terminal=ended,
            level=mean_return(env, agent),
        )
    return as_lists(env, read_episodes(path, env, Reader())[0]), float(np.load(path)["level"])


def share(env, agent, expert):
    """How far an agent has come from random to the expert."""
    random = mean_return(env)
    return (mean_return(env, agent) - random) / (expert - random)


def _row(label, values):
    report(label, float(np.median(values)), " ".join(f"{value:.2f}" for value in values))


def classic():
    """Share of the way from random to the expert: the median of five seeds, then each."""
    for name, (_, expert) in PUBLISHED.items():
        env, fits = (gym.make(name), [ulterior.fit(published(name, seed), env=name, seed=seed) for seed in SEEDS])
        _row(f"{name}, 20,000 steps", [share(env, fit.agent, expert) for fit in fits])
        _row(
            f"{name}, a fresh agent at 15,000",
            [share(env, fit.train(seed=seed).agent, expert) for seed, fit in enumerate(fits)],
        )
        if name == "Pendulum-v1":
            visited = [
                fit.simulate(20, seed=0).drop_nulls()[["obs_0", "obs_1", "obs_2", "action_0"]].to_numpy()
                for fit in fits
            ]
            true = [
                -(np.arctan2(y, x) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)
                for x, y, speed, torque in (own.T for own in visited)
            ]
            _row(
                "correlation with the true reward",
                [np.corrcoef(fit.reward(own[:, :3]), r)[0, 1] for fit, own, r in zip(fits, visited, true, strict=True)],
            )
            heavy = gym.make(name, g=13.0)
            ideal = np.median([mean_return(heavy, trained_on_truth(heavy, 15_000, 8, seed=seed)) for seed in SEEDS])
            _row(
                f"gravity 13, where the true reward earns {ideal:.0f}",
                [
                    share(heavy, fit.train(arguments={"g": 13.0}, seed=seed).agent, ideal)
                    for seed, fit in enumerate(fits)
                ],
            )


def _unseen(name, scale):
    (episodes, expert), env = own_expert(name, 100_000, scale, PRESETS["small"]), gym.make(name)
    fits = [ulterior.fit(episodes[10 * seed : 10 * seed + 10], env=name, seed=seed, steps=50_000) for seed in SEEDS]
    _row(f"{name}, expert's return {expert:.0f}", [share(env, fit.agent, expert) for fit in fits])


def acrobot():
    """A task that the defaults were not chosen on, at 50,000 steps."""
    _unseen("Acrobot-v1", 1)


def inverted_pendulum():
    """Another."""
    _unseen("InvertedPendulum-v5", 3)


def _locomotion(name):
    (episodes, expert), env = own_expert(name, 300_000, 10, LARGE_EXPERT), gym.make(name)
    report(name, f"expert's return {expert:.0f}")
    for seed in range(3):
        seconds, fit = timed(lambda: ulterior.fit(episodes[10 * seed :][:10], env=name, preset="large", seed=seed), 1)
        fresh = fit.train(seed=seed)
        cells = (
            f"{label} {share(env, own.agent, expert):.2f}, at distance {own.measures['distance']:.2f}"
            for label, own in (("learner", fit), ("fresh agent", fresh))
        )
        report(f"seed {seed}", *cells, f"converged: {fit.converged}, {fresh.converged}", f"{seconds:.0f} s a fit")


def hopper():
    """The large preset, three seeds."""
    _locomotion("Hopper-v5")


def cheetah():
    """The large preset, three seeds."""
    _locomotion("HalfCheetah-v5")


def _to_expert_level(name, seed):
    """The first budget, by thousands, whose whole fit gives an expert agent, and a new process's time for it."""
    env = gym.make(name)
    for steps in range(1000, 20_001, 1000):
        if (
            share(env, ulterior.fit(published(name, seed), env=name, seed=seed, steps=steps).agent, PUBLISHED[name][1])
            >= 0.9
        ):
            code = (
                f"import simulators as s, time; d = s.published({name!r}, {seed}); s.ulterior.fit; t = "
                f"time.perf_counter(); s.ulterior.fit(d, env={name!r}, seed={seed}, steps={steps}); "
                "print(time.perf_counter() - t)"
            )
            return steps, float(
                subprocess.run([sys.executable, "-c", code], cwd=HERE, capture_output=True, check=True).stdout
            )
    return np.inf, np.inf


def against_airl():
    """Steps and seconds to expert level, compilation included, beside imitation's AIRL with PPO."""
    for name, (_, expert) in PUBLISHED.items():
        steps, seconds = np.median([_to_expert_level(name, seed) for seed in SEEDS], axis=0)
        observations, actions, _ = zip(*published(name, 0), strict=True)
        np.savez(CACHE / "demos.npz", *observations, *actions)
        theirs = peer(
            "imitation", "airl", name, CACHE / "demos.npz", expert - 0.1 * (expert - mean_return(gym.make(name)))
        )
        report(name, steps, seconds, theirs, theirs["steps"] / steps, theirs["seconds"] / seconds)


if __name__ == "__main__":
    run([classic, acrobot, inverted_pendulum, against_airl, hopper, cheetah])
