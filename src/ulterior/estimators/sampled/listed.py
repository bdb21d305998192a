"""The exact fit, for a simulator whose observations can be listed: explore it, count its moves, and plan on those."""

from collections import Counter
from itertools import islice

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, logsumexp

from ...choice.base import Choice
from ...data.features import Features
from ...data.reader import Reader
from ...kernels.jit import Array
from ...kernels.perceptron import Layers
from ...models.model import Model, Prior
from ...options import Progress
from ...rewards.base import LinearReward
from ...rewards.tabular import TabularReward
from ...worlds.simulator import rollout
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.environments import Env, single
from ...worlds.simulator.reward import Inputs, LearnedReward, Network
from ...worlds.simulator.rollout import Episode
from ...worlds.simulator.spaces import Spaces, possibilities
from ...worlds.simulator.view import View
from ...worlds.tabular.planning import plan
from ...worlds.tabular.world import World
from ..effects import Effects
from ..likelihood import MaximumLikelihood

MOST_PAIRS = 10_000  # of an observation and an action
_REPLAN = 20  # steps


def can_list(env: Env) -> bool:
    return 0 < Spaces.of(env).choices * possibilities(single(env, "observation")) <= MOST_PAIRS


def _table(keys: Array, values: Array, default: float = 0.0) -> tuple[View, Layers]:
    """A network that gives each of some rows of 0s and 1s its values: it has a hidden unit for each."""
    size = keys.shape[1]
    match = np.float32(2 * keys - 1), np.float32(1 - keys.sum(axis=1))
    answer = np.float32(values.T - default), np.full(values.shape[1], default, np.float32)
    return View(np.zeros(size, np.float32), np.ones(size, np.float32)), (match, answer)


class Census:
    """The states that were seen, and the moves between them. Where an episode ended is a state of its own."""

    def __init__(self, env: Env) -> None:
        self.env = env
        self.spaces = Spaces.of(env)
        self.codes: dict[tuple[bytes, bool], int] = {}
        self.counts: Counter[tuple[int, int]] = Counter()  # by pair and next state

    def code(self, observation: Array, ended: bool = False) -> int:
        return self.codes.setdefault((observation.tobytes(), ended), len(self.codes))

    @property
    def observations(self) -> Array:
        return np.array([np.frombuffer(observation, np.float32) for observation, _ in self.codes])

    @property
    def ended(self) -> Array:
        return np.array([ended for _, ended in self.codes])

    def _count(self, state: int, action: Array, following: int) -> None:
        self.counts[state * self.spaces.choices + int(action.argmax()), following] += 1

    def note(self, episode: Episode) -> tuple[list[int], list[int]]:
        """Count an episode's moves, and give its states and actions."""
        assert episode.actions is not None
        count = episode.decisions
        states = [self.code(seen, episode.ended and step == count) for step, seen in enumerate(episode.observations)]
        for state, action, following in zip(states, episode.actions, states[1:], strict=False):
            self._count(state, action, following)
        return states[:count], episode.actions.argmax(axis=1).tolist()

    def transitions(self) -> tuple[sp.csr_array, Array]:
        """Pairs × states, and how often each pair was tried. One that never was stays where it is."""
        size, actions = len(self.codes), self.spaces.choices
        pairs, following = np.array(list(self.counts), int).reshape(-1, 2).T
        counts = np.array(list(self.counts.values()), float)
        tries = np.bincount(pairs, counts, size * actions)
        untried = np.flatnonzero(tries == 0)
        entries = np.append(pairs, untried), np.append(following, untried // actions)
        chances = np.append(counts / tries[pairs], np.ones(len(untried)))
        return sp.csr_array((chances, entries), (size * actions, size)), tries

    def explore(self, steps: int, rng: np.random.Generator, progress: Progress) -> None:
        """Always make for the pairs that have been tried least."""
        actions, values = self.spaces.choices, np.zeros(0)
        worth: dict[int, Array] = {}

        def curious(observations: Array) -> Array:
            choices = []
            for observation in observations:
                q = worth.setdefault(self.code(observation), np.full(actions, 10.0))
                choices.append((q + 1e-6 * rng.random(actions)).argmax())
                q[choices[-1]] *= 0.7
            return self.spaces.one_hot(np.array(choices))

        stream, done = rollout.steps(self.env, curious, int(rng.integers(2**31))), 0
        while done < steps:
            count = min(_REPLAN + len(self.counts) // 40, steps - done)
            for step in islice(stream, count):
                self._count(self.code(step.observation), step.action, self.code(step.following, step.ended))
            done += count
            transitions, tries = self.transitions()
            bonus = np.repeat(~self.ended, actions) / (1 + tries) ** 2
            values = np.pad(values, (0, len(self.codes) - len(values)))
            for _ in range(15):
                q = (bonus + 0.9 * (transitions @ values)).reshape(-1, actions)
                values = q.max(axis=1)
            worth.update(enumerate(q))
            progress(f"step {done:,} of {steps:,}")

    def by_pair(self, inputs: Inputs) -> Array:
        """What a reward sees of each state and action."""
        actions = self.spaces.choices
        taken = self.spaces.one_hot(np.tile(np.arange(actions), len(self.codes)))
        return inputs(np.repeat(self.observations, actions, axis=0), taken)

    def agent(self, logits: Array) -> Agent:
        """From states × actions."""
        alive = ~self.ended
        return Agent(*_table(self.observations[alive], (logits - logits.max(axis=1, keepdims=True))[alive]))


def _sharpness(q: Array, episodes: list[tuple[list[int], list[int]]]) -> float:
    """What to multiply action values by, to undo the penalty's softening: the likeliest, from 1 to 10,000."""
    states, actions = map(np.concatenate, zip(*episodes, strict=True))

    def loss(exponent: float) -> float:
        return -log_softmax(10**exponent * q[states], axis=1)[np.arange(len(states)), actions].sum()

    return float(10 ** minimize_scalar(loss, bounds=(0, 4)).x)


def fit_exactly(
    census: Census,
    episodes: list[Episode],
    inputs: Inputs,
    linear: bool,
    discount: float,
    seed: int,
    progress: Progress,
) -> tuple[LearnedReward, Agent]:
    """An ending is a state that every action stays in, so it has the entropy of any other, and a reward of its own."""
    coded, actions = [census.note(episode) for episode in episodes], census.spaces.choices
    ended, seen = census.ended, census.by_pair(inputs)
    ending = np.repeat(ended, actions)
    columns = np.column_stack([*(seen.T if linear else ()), *([ending] if ended.any() else [])] or [0 * ending])
    world = World.from_arrays(census.transitions()[0], columns.reshape(len(ended), actions, -1), discount=discount)
    features = Features.select(world, world.feature_columns(None, "linear") if linear or ended.any() else ())
    demos = world.read(coded, Reader()).weighted(np.array([episode.weight for episode in episodes]))
    if linear:
        model = Model(LinearReward(world, features), Choice("causal"), prior=Prior(ridge=1e-2))
        estimate = MaximumLikelihood("causal")(model, demos, progress)
    else:
        model = Model(TabularReward(world, features, per_place=not inputs.with_actions), Choice("causal"))
        estimate = Effects("causal", seed=seed)(model, demos, progress)
    reward = model.reward.by_move(estimate.values)
    q = plan(world, reward).action_values.reshape(-1, actions)

    if linear:
        size = seen.shape[1]
        step = Network(View(np.zeros(size), np.ones(size)), ((estimate.values[None, :size], np.zeros(1)),))
    else:
        keys, first = np.unique(seen[~ending], axis=0, return_index=True)
        step = Network(*_table(keys, reward[~ending][first, None]))
    learned = LearnedReward(step, discount, 0.0)
    if ended.any():
        absorbing = logsumexp(reward.reshape(-1, actions)[ended], axis=1) - np.log(actions)
        last = Network(*_table(census.observations[ended], absorbing[:, None], absorbing.min()))
        finals = [episode.observations[-1] for episode in episodes if episode.ended]
        learned = learned._replace(absorbing=float((last(np.array(finals)) if finals else absorbing).mean()), last=last)
    return learned, census.agent(_sharpness(q, coded) * q)


def plan_exactly(census: Census, inputs: Inputs, reward: LearnedReward) -> Agent:
    """The best policy for a reward, on the moves that were counted."""
    actions = census.spaces.choices
    absorbing = np.repeat(reward.absorbing_at(census.observations), actions)
    by_pair = np.where(np.repeat(census.ended, actions), absorbing, reward(census.by_pair(inputs)))
    world = World.from_arrays(census.transitions()[0], discount=reward.discount)
    return census.agent(50 * plan(world, by_pair, soft=False).policy.reshape(-1, actions))
