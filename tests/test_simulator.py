import json
from itertools import islice
from pathlib import Path

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ulterior
from ulterior import FitWarning, InputError, fit
from ulterior.data.reader import Reader
from ulterior.worlds.simulator import rollout
from ulterior.worlds.simulator.demonstrations import read_episodes
from ulterior.worlds.simulator.spaces import Spaces

LEFT, BALANCE = (lambda seen: 0), (lambda seen: int(seen @ [0.05, 0.3, 3, 1] > 0))


def recorded(env, policy, count=10, longest=None):
    spaces = Spaces.of(env)
    runs = rollout.episodes(env, lambda seen: spaces.encode([policy(seen[0])]), count, 0, longest or np.inf)
    return [(run.observations, spaces.decode(run.actions), run.ended) for run in runs]


def mean_return(result, episodes=30):
    return np.mean([run.paid for run in result.actor.run(episodes, seed=1)])


@pytest.fixture(scope="module")
def balancing():
    return recorded(gym.make("CartPole-v1"), BALANCE)


@pytest.fixture(scope="module")
def balancer(balancing):
    return fit(balancing, env="CartPole-v1", steps=10_000)


@pytest.mark.parametrize(
    ("name", "file", "random", "expert"),
    [("Pendulum-v1", "pendulum", -1200, -189), ("CartPole-v1", "cartpole", 22, 473)],
)
def test_published_demonstrations_teach_the_task(data, name, file, random, expert):
    env = gym.make(name)
    episodes, notes, _ = read_episodes(data / f"control/{file}.npz", env, Reader())
    assert "count as cut off" in notes[0] and np.mean([episode.ended for episode in episodes]) < 0.8
    lists = [(own.observations, Spaces.of(env).decode(own.actions), own.ended) for own in episodes[:10]]
    result = fit(lists, env=name, steps=12_000)
    assert result.converged and mean_return(result) > random + 0.85 * (expert - random)


def test_the_frozen_reward_teaches_a_fresh_agent_and_a_zero_reward_does_not(balancer):
    from dataclasses import replace

    assert mean_return(balancer) > 450 and mean_return(fresh := balancer.train()) > 400 and fresh.converged
    reward = balancer.model.reward
    step = reward.function.step
    step = step._replace(layers=tuple((0 * matrix, 0 * bias) for matrix, bias in step.layers))
    nothing = reward.function._replace(step=step, absorbing=0.0, last=None)
    zero = replace(balancer.model, reward=replace(reward, function=nothing))
    unrewarded = replace(balancer, estimate=replace(balancer.estimate, model=zero))
    with pytest.warns(FitWarning, match="does not yet behave like the demonstrations"):
        idle = unrewarded.train(steps=6000)
    assert mean_return(idle) < 40 and not idle.converged
    moved = idle.train(arguments={"max_episode_steps": 50}, steps=500)
    assert moved.converged and moved.summary().verdict.startswith("Not judged: a fresh agent")


def test_a_demonstrator_who_ends_episodes_is_imitated_too(balancer):
    result = fit(recorded(gym.make("CartPole-v1"), LEFT), env="CartPole-v1", steps=4000)
    for agent in (result, result.train(steps=4000)):
        table = agent.simulate(20, seed=0)
        assert table["action"].mean() < 0.1 and table["terminated"].sum() == 20
    assert result.ending > 0 > balancer.ending


@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
def test_short_long_and_actionless_demonstrations(balancing):
    cut = [(seen[: n + 1], actions[:n]) for (seen, actions, _), n in zip(balancing, (20, 80, 500), strict=False)]
    assert mean_return(fit(cut, env="CartPole-v1", steps=10_000)) > 200
    assert mean_return(fit([seen for seen, _, _ in balancing], env="CartPole-v1", steps=14_000)) > 300


class Ring(gym.Env):
    """Five states in a ring, with a slip."""

    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(2)
    P = np.array([[0.9 * np.eye(5)[(s + d) % 5] + 0.1 * np.eye(5)[s] for d in (-1, 1)] for s in range(5)])

    def __init__(self, pay=0.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(5))
        return self.state, {}

    def step(self, action):
        self.state = int(self.np_random.choice(5, p=self.P[self.state, action]))
        return self.state, self.pay, False, False, {}


def ring(pay=0.0):
    return gym.wrappers.TimeLimit(Ring(pay), 20)


@pytest.fixture(scope="module")
def ring_demos():
    world = ulterior.World.from_arrays(Ring.P, discount=0.98)
    return world, ulterior.plan(world, [2.5, 1.5, 0, 0, 0.5]).simulate(100, steps=20, seed=0).drop(
        "next_state", "terminated"
    )


@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
@pytest.mark.parametrize(("reward", "tolerance"), [("tabular", 0.03), ("neural", 0.12)])
def test_a_tabular_task_run_as_a_simulator_is_close_to_the_exact_fit(ring_demos, reward, tolerance):
    world, demos = ring_demos
    exact, sampled = (
        fit(demos, world, per="state").policy().filter(action=1)["probability"].to_numpy(),
        fit(demos, env=ring, steps=6000, reward=reward),
    )
    shares = sampled.act(np.repeat(np.arange(5), 1000), np.random.default_rng(0)).reshape(5, -1).mean(axis=1)
    assert np.average(np.abs(shares - exact), weights=np.bincount(demos["state"])) < tolerance
    assert np.argmax(sampled.reward(np.arange(5))) == 0 and sampled.reward(3) == sampled.reward([3])[0]


@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
@pytest.mark.parametrize("reward", ["tabular", "neural"])
def test_the_environments_own_reward_is_never_used(ring_demos, reward):
    first, second = (fit(ring_demos[1], env=ring(pay), steps=1000, reward=reward) for pay in (-3.0, 100.0))
    assert (
        np.array_equal(first.reward(np.arange(5)), second.reward(np.arange(5))) and first.to_dict() == second.to_dict()
    )


def test_the_large_preset_learns_and_is_saved(balancing, tmp_path):
    fit(balancing, env="CartPole-v1", preset="large", steps=20_000).save(tmp_path / "model")
    assert mean_return(result := ulterior.load(tmp_path / "model"), 10) > 300 and result.settings.normalised


def test_a_learning_rate_far_too_high_is_reported(balancing):
    with pytest.warns(FitWarning, match=r"diverged at step \d"):
        assert not fit(balancing, env="CartPole-v1", steps=4000, learning_rate=0.1).converged


class Counter(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return np.float32([0]), {}

    def step(self, action):
        self.count += 1
        return np.float32([self.count]), 0.0, False, self.count == 3, {}


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_vector_environments_never_step_across_a_reset(mode):
    env = gym.vector.SyncVectorEnv([Counter] * 2, autoreset_mode=mode)
    steps = islice(rollout.steps(env, rollout.random_policy(Spaces.of(env), np.random.default_rng(0)), 0), 30)
    assert {(s.observation[0], s.following[0], s.ended, s.cut_off) for s in steps} == {
        (0, 1, False, False),
        (1, 2, False, False),
        (2, 3, False, True),
    }
    cut = rollout.episodes(env, rollout.random_policy(Spaces.of(env), np.random.default_rng(0)), 5, 0, 2)
    assert [episode.observations.ravel().tolist() for episode in cut] == [[0, 1, 2]] * 5


def test_every_format_gives_the_same_episodes(tmp_path, monkeypatch):
    import minari
    from minari.data_collector import EpisodeBuffer

    env = gym.make("CartPole-v1")
    lists = recorded(env, LEFT, 2) + recorded(env, BALANCE, 1)
    seen, actions, _ = zip(*lists, strict=True)
    confused, cuts = [True] * 3, np.cumsum([len(own) for own in actions])[:-1]
    np.savez(
        tmp_path / "old.npz",
        obs=np.concatenate(seen),
        acts=np.concatenate(actions),
        indices=cuts,
        terminal=confused,
        infos=np.array([print], object),
    )
    (folder := tmp_path / "arrow").mkdir()
    pl.DataFrame(
        {
            "obs": [own.tolist() for own in seen],
            "acts": [own.tolist() for own in actions],
            "terminal": confused,
            "infos": ["never read"] * 3,
        }
    ).write_ipc_stream(folder / "part.arrow")
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "part.arrow"}]}))
    rows = [
        {
            "episode": i,
            **{f"obs_{k}": float(x) for k, x in enumerate(o)},
            "action": int(a[t]) if t < len(a) else None,
            "terminated": ended and t == len(a) - 1,
        }
        for i, (s, a, ended) in enumerate(lists)
        for t, o in enumerate(s)
    ]
    pl.DataFrame(rows).write_csv(tmp_path / "demos.csv")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    last = [np.arange(len(a)) == len(a) - 1 for a in actions]
    buffers = [
        EpisodeBuffer(
            observations=s, actions=a, rewards=0.0 * a, terminations=end & ended, truncations=end & (not ended)
        )
        for (s, a, ended), end in zip(lists, last, strict=True)
    ]
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("pole-v0", buffers, env=env)
    for source in (lists, tmp_path / "old.npz", folder, tmp_path / "demos.csv", tmp_path / "pole-v0"):
        episodes = read_episodes(source, env, Reader())[0]
        assert [episode.ended for episode in episodes] == [True, True, False]
        assert_allclose(np.concatenate([episode.observations for episode in episodes]), np.concatenate(seen))
    metadata = json.loads((path := tmp_path / "pole-v0/data/metadata.json").read_text())
    path.write_text(json.dumps({name: value for name, value in metadata.items() if name != "action_space"}))
    with pytest.raises(InputError, match="could run code"):
        read_episodes(tmp_path / "pole-v0", env, Reader())
    with pytest.raises(InputError, match="observations do not fit"):
        read_episodes(lists, gym.make("Pendulum-v1"), Reader())


def test_the_wrapper_pays_the_reward_and_the_ending(balancer):
    env = balancer.wrap()
    seen, ended = env.reset(seed=0)[0], False
    while not ended:
        expected = balancer.reward(seen)
        seen, reward, ended, _, info = env.step(0)
        assert reward == pytest.approx(expected + ended * balancer.ending_at(seen)) and info["original_reward"] == 1


@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
def test_custom_code_is_passed_again_on_loading(ring_demos, tmp_path):
    def features(seen, action):
        return {"home": seen[0], "far": seen[2] + seen[3], "right": action}

    (result := fit(ring_demos[1], env=ring, features=features, inputs="state-action", steps=2000)).save(
        path := tmp_path / "model"
    )
    assert result.weights["home"] > result.weights["far"]
    with pytest.raises(InputError, match="env="):
        ulterior.load(path).simulate(1)
    with pytest.raises(InputError, match="features="):
        ulterior.load(path, env=ring).reward(0, 1)
    assert ulterior.load(path, env=ring, features=features).reward(0, 1) == result.reward(0, 1)
    reordered = ulterior.load(path, env=ring, features=lambda *step: dict(reversed(features(*step).items())))
    assert reordered.reward(0, 1) == result.reward(0, 1)


@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
def test_structured_observations_singly_and_in_batches():
    hands = [([(12, 3, 0), (19, 3, 0), (19, 3, 0)], [1, 0], True)] * 3
    result, batch = fit(hands, env="Blackjack-v1", steps=300), gym.make_vec("Blackjack-v1", 3).reset(seed=0)[0]
    assert_allclose(result.reward(batch), [result.reward(hand) for hand in zip(*batch, strict=True)], rtol=1e-4)
    assert len(result.act(batch)) == 3


def test_an_interrupted_run_resumes_exactly(balancing, balancer, tmp_path):
    def interrupt(message):
        if message.startswith("step 3,000"):
            raise KeyboardInterrupt

    job = {"env": "CartPole-v1", "steps": 10_000, "checkpoint": tmp_path / "checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        fit(balancing, **job, progress=interrupt)
    with pytest.raises(InputError, match="not a checkpoint of this same fit"):
        fit(balancing, **job, seed=1)
    with pytest.raises(InputError, match="not a checkpoint of this same fit"):
        fit([(seen, 1 - actions, ended) for seen, actions, ended in balancing], **job)
    resumed = fit(balancing, **job)
    assert "resumed" in resumed.warnings[0] and resumed.rounds.equals(balancer.rounds)


@pytest.mark.parametrize("ranked", [False, True])
def test_a_checkpoint_is_refused_where_nothing_resumes(run, ranked):
    walks = {
        "episode": np.repeat(np.arange(4), 3),
        "state": [0, 1, 2, 0, 4, 8] * 2,
        "action": [2, 2, None, 1, 1, None] * 2,
    }
    pl.DataFrame(walks).write_csv("demos.csv")
    pl.DataFrame({"better": [0, 2], "worse": [1, 3]}).write_csv("better.csv")
    job = ["fit", "demos.csv", "--env", "FrozenLake-v1", "--steps", 200, "--reward", "linear", "--out", "model"]
    if ranked:
        job += ["--preferences", "better.csv"]
    status, _, error = run(*job, "--checkpoint", "mine")
    assert status == 2 and "--checkpoint has no effect" in error
    assert run(*job)[0] != 2 and ulterior.load("model").env_id == "FrozenLake-v1"


def test_the_command_line_keeps_a_checkpoint_beside_an_unfinished_model(run, balancer, monkeypatch):
    def fail(*_):
        raise InputError("The disk is full.")

    balancer.simulate(3, seed=0).write_csv("demos.csv")
    monkeypatch.setattr(ulterior.Fit, "save", fail)
    assert run("fit", "demos.csv", "--env", "CartPole-v1", "--steps", 200, "--out", "model")[0] == 2
    assert Path("model.checkpoint").exists()


def test_the_command_line(run, balancer, tmp_path):
    balancer.save("model")
    assert run("simulate", "model", "--episodes", 10, "--out", "demos.csv", "--seed", 0)[0] == 0
    assert json.loads(run("score", "model", "demos.csv", "--json")[1])["distance"] < 0.3
    status, out, _ = run(
        "fit", "demos.csv", "--env", "CartPole-v1", "--steps", 6000, "--seed", 0, "--out", "again", "--json"
    )
    assert status == 1 - json.loads(out)["converged"] and not (tmp_path / "again.checkpoint").exists()
    assert (
        run("train", "model", "--env", "CartPole-v0", "--steps", 1000, "--out", "fresh")[0]
        == run("report", "model", "--out", "page.html")[0]
        == 0
    )
    assert ulterior.load("fresh").env_id == "CartPole-v0" and "Not judged" in run("show", "fresh")[1]
    assert run("fit", "demos.csv", "--env", "CartPole-v1", "--discount", 0.9)[0] == 2


def test_nothing_in_the_demonstrations_is_misread_in_silence():
    env, seen, actions = gym.make("Pendulum-v1"), np.zeros((4, 3)), np.array([[0.0], [2.0], [5.0]])
    with pytest.raises(InputError, match="Leave rewards out"):
        read_episodes([(seen, actions, np.ones(3))], env, Reader())
    with pytest.raises(InputError, match="no table has the column 'done'"):
        fit([(seen, actions)], env=env, columns={"terminated": "done"})
    episodes, notes, _ = read_episodes([(seen, actions, [0, 0, 1]), (seen[:1], actions[:0], False)], env, Reader())
    assert [episode.ended for episode in episodes] == [True]
    assert "1 action is clipped" in notes[0] and "1 episode is left out" in notes[1]


@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
@pytest.mark.parametrize(("version", "judged"), [(1, False), (2, True)])
def test_a_model_of_each_format_trains_a_fresh_agent(version, judged):
    model = ulterior.load(Path(__file__).with_name("models") / f"{version}-simulator.ulterior")
    fresh = model.train(steps=500)
    assert fresh.weights == model.weights and ("distance" in fresh.to_dict()) == judged
