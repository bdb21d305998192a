"""What a simulator's fit takes, and whether its verdict can be believed. The demonstrations are simulated."""

import sys
from pathlib import Path

import gymnasium as gym
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_simulator import BALANCE, mean_return, recorded

import ulterior
from ulterior import FitWarning, InputError, fit
from ulterior.worlds.simulator.agent import Agent
from ulterior.worlds.simulator.environments import time_limit
from ulterior.worlds.simulator.spaces import Spaces
from ulterior.worlds.simulator.verdict import Trials
from ulterior.worlds.simulator.view import Picture, patches

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
from tasks import demonstrations

quietly = pytest.mark.filterwarnings("ignore::ulterior.FitWarning")


@pytest.fixture(scope="module")
def catcher():
    return fit(demonstrations("Catch-v0", 0), env=gym.make("Catch-v0"), steps=4000)


def test_holes_are_not_the_goal(tmp_path):
    fit(demonstrations("FrozenLake-v1", 0), env="FrozenLake-v1").save(tmp_path / "model")
    result = ulterior.load(tmp_path / "model")
    assert result.converged and result.to_dict()["reward"] == "tabular"
    assert result.ending_at(15) > result.ending_at([5, 7, 11, 12]).max()
    assert mean_return(result, 300) > 0.65 and mean_return(result.train(), 300) > 0.65


def test_a_taxi_is_driven_where_no_demonstration_went():
    result = fit(demonstrations("Taxi-v4", 0), env="Taxi-v4")
    found = result.to_dict()
    assert result.converged and mean_return(result) > 5
    assert found["unlikeness_of_learner"] < 0.1 < 0.5 < found["unlikeness_of_cloning"]


def test_images_are_seen_through_a_lens(catcher, tmp_path):
    catcher.save(tmp_path / "model")
    loaded = ulterior.load(tmp_path / "model")
    assert loaded.converged and mean_return(loaded, 200) > 0.85
    caught, missed = np.zeros((2, 10, 10, 1), np.uint8)
    caught[9, 4] = missed[9, 4] = missed[9, 6] = 255
    assert loaded.ending_at(caught) > loaded.ending_at(missed)


@pytest.mark.parametrize("picture", [Picture(1, 9, 40, 3), Picture(2, 20, 11, 1)])
def test_patches_are_those_of_a_padded_convolution(picture):
    image, kernel = (np.random.default_rng(0).normal(size=shape) for shape in (picture, picture.patch))
    stride, inner = picture.stride, picture.inner
    expected = jax.lax.conv(
        image.reshape(1, picture.planes, picture.height, -1), kernel[None], (stride, stride * inner), "VALID"
    )
    found = (np.append(0, image)[patches(picture)] @ kernel.ravel()).reshape(-(-picture.height // stride), -1)
    rows, columns = expected.shape[2:]
    assert_allclose(found[1 : 1 + rows, 1 : 1 + columns], expected[0, 0], atol=1e-4)


def test_an_agent_that_misses_is_never_called_converged(catcher):
    """Ever more noise is added to a good agent's actions."""
    pilot, env = catcher.actor.pilot, gym.make("Catch-v0")
    trials, (*hidden, (matrix, bias)) = Trials(env, pilot.judge, pilot.evidence), pilot.agent.layers
    verdicts = []
    for sharpness in (0.0, 0.03, 0.1, 0.3, 3.0):
        agent = Agent(pilot.agent.view, (*hidden, (sharpness * matrix, sharpness * bias)))
        caught = np.mean([run.paid for run in ulterior.worlds.simulator.verdict.try_out(env, agent, 300, 5, 10)])
        verdicts.append(trials(agent, 1).verdict("it", "try again")[0])
        assert caught > 0.7 or not verdicts[-1]
    assert verdicts[-1] and not verdicts[0]


def test_demonstrations_like_random_behaviour_leave_it_undetermined():
    rng, env = np.random.default_rng(0), gym.make("Pendulum-v1")
    with pytest.warns(FitWarning, match="undetermined"):
        result = fit(recorded(env, lambda seen: rng.uniform(-2, 2, 1), 4), env=env, steps=500)
    assert not result.converged and "UNDETERMINED" in str(result)


@quietly
def test_goals_in_a_dict_and_several_discrete_actions():
    result = fit(demonstrations("Joystick-v0", 0), env=gym.make("Joystick-v0"), steps=1000)
    assert mean_return(result) > 30
    positions, goals = np.random.default_rng(0).uniform(-0.8, 0.8, (2, 200, 2)).astype(np.float32)
    actions = [result.act({"goal": g, "position": p}, best=True) for g, p in zip(goals, positions, strict=True)]
    is_towards = np.array(actions) - 1 == np.sign(goals - positions)
    assert is_towards[np.abs(goals - positions) > 0.2].mean() > 0.8
    again = fit(result.simulate(10, seed=0), env=gym.make("Joystick-v0"), steps=1000)
    rows = np.random.default_rng(0).uniform(-1, 1, (6, 4)).astype(np.float32)
    assert mean_return(again) > 30
    assert_allclose(again.jax_reward()(rows), again.reward(rows), atol=1e-5)


@pytest.mark.parametrize("space", [gym.spaces.MultiBinary(3), gym.spaces.MultiDiscrete([[2, 3]], start=[[1, -1]])])
def test_actions_survive_their_coding(space):
    env = gym.make("CartPole-v1")
    env.action_space = space
    spaces, actions = Spaces.of(env), np.array([space.sample() for _ in range(30)])
    assert np.array_equal(spaces.decode(spaces.encode(actions)), actions)
    assert all(map(space.contains, spaces.decode(np.eye(spaces.choices))))


def test_standardised_observations_are_refused():
    def standardised(lists):
        seen = np.concatenate([observations for observations, _, _ in lists])
        return [((observations - seen.mean(0)) / seen.std(0), *rest) for observations, *rest in lists]

    lists = standardised(recorded(gym.make("CartPole-v1"), BALANCE, 5))
    with pytest.raises(InputError, match="obs_2 lies outside the environment's bounds"):
        fit(lists, env="CartPole-v1")
    unbounded = gym.make("CartPole-v1")
    unbounded.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,))
    with pytest.raises(InputError, match="start where the environment does not"):
        fit(lists, env=unbounded)


@pytest.mark.parametrize("mode", [None, "sync", "async"])
@pytest.mark.filterwarnings("ignore:os.fork")
def test_a_vector_environments_true_limit_is_found(mode):
    arguments = {"context": "spawn"} if mode == "async" else None
    env = gym.make_vec("CartPole-v1", 2, mode, arguments, max_episode_steps=50)
    assert time_limit(env) == time_limit(gym.wrappers.vector.RecordEpisodeStatistics(env)) == 50
    env.close()


@quietly
def test_an_episode_with_no_final_observation_is_named():
    lists = recorded(gym.make("CartPole-v1"), BALANCE, 3, 40)
    lists[1] = lists[1][0][:-1], *lists[1][1:]
    assert any("missing in the episodes '1'" in note for note in fit(lists, env="CartPole-v1", steps=300).warnings)


def test_the_reward_runs_in_jax_and_in_torch(catcher, grid):
    world, _, demos = grid
    neural = fit(demos, world, reward="neural")
    features = np.vstack([neural.features.values.T[::20], np.zeros(3)])
    screens = np.concatenate([episode.observations for episode in catcher.actor.run(2, 0)])
    expected = neural.predict(dict(zip(neural.weights, features.T, strict=True)))
    cases = [
        (neural, None, features, expected),
        (catcher, None, screens, catcher.reward(screens)),
        (catcher, "endings", screens, catcher.ending_at(screens)),
    ]
    for result, of, rows, values in cases:
        assert_allclose(jax.jit(result.jax_reward(of))(rows), values, atol=2e-3)
    moved = neural.predict(dict(zip(neural.weights, 1e-6 * np.eye(3), strict=True)))
    assert_allclose(jax.grad(neural.jax_reward())(np.zeros(3)), (moved - expected[-1]) / 1e-6, atol=1e-3)
    torch = pytest.importorskip("torch")
    for result, of, rows, values in cases:
        module = result.torch_reward(of)
        assert all(type(layer).__module__.startswith("torch.") for layer in module)
        assert_allclose(module(torch.tensor(rows, dtype=torch.float32)).detach(), values, atol=2e-3)
