import gymnasium
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import chain, iterate, paths, random_world, total

import ulterior
from ulterior import InputError, World, infer, plan

seeds = st.integers(0, 10_000)


def close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-10)


@given(seeds, st.booleans(), st.sampled_from([{"discount": 0.8}, {"horizon": 4}, {"horizon": 3, "discount": 0.5}, {}]))
def test_control_equals_value_iteration(seed, soft, timing):
    P, phi, world = random_world(seed, terminal=not timing or seed % 2, **timing)
    r, available, gamma = phi[..., 0] / 4 - 1.5, P.any(axis=2), timing.get("discount", 1)
    layers = iterate(P, r, gamma, timing.get("horizon", 300), "soft" if soft else "hard")
    result, mass, visits = plan(world, r, soft=soft), np.eye(4)[0], 0
    for Q, V in layers if "horizon" in timing else layers[:1] * 300:
        policy = np.exp(Q - V[:, None]) if soft else 1.0 * (V[:, None] == Q)
        visits = visits + mass[:, None] * policy
        mass = gamma * np.einsum("s,sa,sat->t", mass, policy, P)
    close(np.atleast_2d(result.values)[0], layers[0][1])
    close(np.atleast_2d(result.action_values)[0], layers[0][0][available])
    close(result.visits(0), visits[available])


@given(seeds, st.booleans())
def test_inference_equals_enumeration(seed, terminal):
    P, phi, world = random_world(seed, terminal=terminal, horizon=3)
    r, prior = phi[..., 0], {0: 0.3, 2: 0.7}
    every = [(s, a, prior[s[0]] * p * np.exp(total(r, s, a))) for start in prior for s, a, p in paths(P, start, 3)]
    Z, posterior = sum(weight for *_, weight in every), infer(world, r, start=prior)
    marginals, joint, forward = np.zeros((4, 4)), np.zeros((3, 4, 2)), np.zeros((4, 4))
    for states, actions, weight in every:
        marginals[range(4), [*states, *[states[-1]] * 3][:4]] += weight / Z
        joint[range(len(actions)), states[:-1], actions] += weight / Z
    for t in range(4):
        for s, a, p in (path for start in prior for path in paths(P, start, t)):
            forward[t, s[-1]] += prior[s[0]] * p * np.exp(total(r, s, a))
        close(
            np.exp(posterior.backward[t]),
            [sum(p * np.exp(total(r, s, a)) for s, a, p in paths(P, x, 3 - t)) for x in range(4)],
        )
    close(posterior.log_z, np.log(Z))
    close(posterior.marginals(), marginals)
    close(np.exp(posterior.forward()), forward)
    close(posterior.policy * marginals[:3, world.state_of], joint[:, P.any(axis=2)])
    close(posterior.visits(), joint.sum(axis=0)[P.any(axis=2)])
    for states, actions, weight in every[::7]:
        close(posterior.log_probability(states, actions), np.log(weight / Z))
    close(np.exp(posterior.log_probability([2], [1])), joint[0, 2, 1])


def test_inference_to_a_terminal_state_is_the_limit_of_long_horizons():
    P, phi, world = random_world(1, terminal=True)
    r = phi[..., 0] / 4 - 1.5
    endless, long = infer(world, r, start=0), infer(World.from_arrays(P, horizon=200), r, start=0)
    close(endless.backward, iterate(P, r, 1, 200, "optimistic")[0][1])
    close(endless.marginals(5), long.marginals(5))


def test_samples_follow_the_posterior():
    _, phi, world = random_world(3, horizon=3)
    posterior = infer(world, phi[..., 0], start={0: 0.5, 2: 0.5})
    table = posterior.simulate(40_000, seed=0)
    for step, expected in enumerate(posterior.marginals()[:3]):
        assert_allclose(np.bincount(table.filter(step=step)["state"], minlength=4) / 40_000, expected, atol=0.01)
    assert table.equals(posterior.simulate(40_000, seed=0))


def test_two_paths_weigh_twice_one():
    world = chain(
        [("s", "left", "a"), ("s", "right", "b"), ("a", "go", "end"), ("b", "up", "end"), ("b", "down", "end")]
    )
    for result in (plan(world, np.zeros(5)), infer(world, np.zeros(5))):
        close(result.table().filter(action="right")["probability"], [2 / 3])


@pytest.mark.parametrize("soft", [True, False])
@pytest.mark.parametrize("order", [(2, 1, 0), (0, 1, 2), (1, 2, 0)])
def test_a_chain_is_walked_once_under_any_numbering(order, soft):
    a, b, c = order
    close(plan(chain([(a, "go", b), (b, "go", c), (c, "go", 9)]), np.zeros(3), soft=soft).visits(a), 1)


@pytest.mark.parametrize("soft", [True, False])
@pytest.mark.parametrize("horizon", [None, 5])
def test_discounting_starts_at_the_second_step(soft, horizon):
    world = chain([("A", "go", "B"), ("B", "go", "end")], discount=0.5, horizon=horizon)
    close(np.atleast_2d(plan(world, [1, 10, 0], soft=soft).values)[0, 0], 6)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("timing", [{"discount": 0.9999}, {"horizon": 10_000}, {"goal": (0, 0)}])
def test_extreme_rewards_stay_finite(size, timing):
    world = ulterior.worlds.gridworld(4, **timing)
    reward = size * (np.where(np.arange(16) % 3, -1.0, 1.0) if "goal" not in timing else np.full(16, -2.0))
    for result in [plan(world, reward), plan(world, reward, soft=False)] + [
        infer(world, reward) for _ in [0] if world.gamma == 1
    ]:
        assert np.isfinite(result.values).all()
        close(np.bincount(world.state_of, np.atleast_2d(result.policy)[0])[1:], 1)
        assert result.simulate(3, steps=20, seed=0)["episode"].n_unique() == 3


@pytest.mark.parametrize(
    ("side", "timing"), [(100, {"discount": 0.99}), (100, {"discount": 0.999999}), (100, {"goal": (3, 3)})]
)
def test_large_worlds_solve_the_bellman_equation(side, timing):
    world = ulterior.worlds.gridworld(side, features=0, **timing)
    reward = np.random.default_rng(0).normal(-2, 0.02, world.moves)
    values = plan(world, reward).values
    q = (reward + world.gamma * world.dynamics.matrix @ values).reshape(-1, 4)
    assert_allclose(np.logaddexp.reduce(q, axis=1), values[np.unique(world.state_of)], atol=1e-7, rtol=0)


def test_infinite_values_are_an_error():
    with pytest.raises(ulterior.FitError, match="infinite"):
        plan(ulterior.worlds.gridworld(5, slip=0, goal=(0, 0)), np.zeros(25))
    with pytest.raises(InputError, match="discount"):
        plan(ulterior.worlds.gridworld(5), np.zeros(25))


def test_every_way_to_give_transitions_agrees():
    P, phi, world = random_world(0, discount=0.9)
    others = sp.csr_array(P.reshape(-1, 4)), [sp.csr_array(P[:, a]) for a in range(2)]
    for other in (
        *(World.from_arrays(own, discount=0.9) for own in others),
        World.from_tables(world.transition_table().to_pandas(), discount=0.9),
    ):
        close(plan(other, phi[..., 0]).values, plan(world, phi[..., 0]).values)


@pytest.mark.parametrize(("name", "start", "value"), [("CliffWalking-v1", 36, -13), ("Taxi-v4", 16, 20)])
def test_toy_text_environments_end_where_they_say(name, start, value):
    world = World.from_gymnasium(gymnasium.make(name))
    close(plan(world, {"env_reward": 1}, soft=False).values[start], value)


def test_rounded_probabilities_pass_and_wrong_ones_do_not():
    table = pl.DataFrame(
        {"state": ["a"] * 3, "action": ["go"] * 3, "next_state": ["a", "b", "c"], "probability": [0.3333] * 3}
    )
    close(World.from_tables(table).transition_table()["probability"], 1 / 3)
    with pytest.raises(InputError, match=r"state 'a', action 'go' sum to 1\.075"):
        World.from_tables(table.with_columns(probability=pl.Series([0.5, 0.5, 0.075])))
