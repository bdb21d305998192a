"""What every learner in a simulator begins with: random steps, a view of the observations, and a clone."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from ...kernels.jit import Array
from ...kernels.perceptron import Layers
from ...worlds.simulator import rollout
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.environments import Env, single
from ...worlds.simulator.rollout import Episode, Step
from ...worlds.simulator.settings import Settings
from ...worlds.simulator.spaces import Spaces
from ...worlds.simulator.view import Picture, View, goal_pairs
from . import cloning, updates

StepInputs = Callable[[Array, Array | None, Array | None], Array]  # from observations, actions and what was paid


class Steps(NamedTuple):
    """Some steps, with a row for each."""

    observations: Array
    actions: Array  # with no columns, if they are not known
    following: Array
    ended: Array
    inputs: Array  # what the reward sees
    weights: Array
    usable: Array  # whether the action and its outcome are known, as the critics need

    @classmethod
    def made(cls, steps: list[Step], inputs: StepInputs) -> "Steps":
        _, observations, actions, following, ended, _, paid = map(np.array, zip(*steps, strict=True))
        seen = inputs(observations, actions, paid)
        return cls(observations, actions, following, ended, seen, np.ones(len(steps)), np.ones(len(steps), bool))

    @classmethod
    def shown(cls, episodes: list[Episode], inputs: StepInputs) -> "Steps":
        """Where the final observation was not logged, the one before stands in for it."""
        parts = []
        for episode in episodes:
            seen, count = episode.observations, episode.decisions
            last = np.arange(count) == count - 1
            usable = (~last | episode.ended | (len(seen) > count)) & (episode.actions is not None)
            actions = np.zeros((count, 0)) if episode.actions is None else episode.actions
            following = seen[np.minimum(np.arange(1, count + 1), len(seen) - 1)]
            rewarded, weights = inputs(seen[:count], episode.actions, None), np.full(count, episode.weight)
            parts.append(cls(seen[:count], actions, following, last & episode.ended, rewarded, weights, usable))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "Steps":
        return Steps(*(np.take(column, rows, axis=0) for column in self))

    def through(self, view: View) -> "Steps":
        """With the observations as a network sees them."""
        return self._replace(observations=view.in_blocks(self.observations), following=view.in_blocks(self.following))


def in_numpy(layers: Layers) -> Layers:
    return tuple((np.array(matrix), np.array(bias)) for matrix, bias in layers)


def _first_view(env: Env, expert: Steps, random: Steps, rng: np.random.Generator) -> View:
    space, lens = single(env, "observation"), None
    if picture := Picture.of(space):
        actions = expert.actions if expert.actions.size else None
        discrete = Spaces.of(env).choices > 0
        lens = cloning.ground_lens(picture, expert.observations, actions, expert.weights, discrete, rng)
    return View.of(expert.observations, random.observations, goal_pairs(space), lens)


class Outset(NamedTuple):
    env: Env
    spaces: Spaces
    settings: Settings
    steps: int  # to take in all
    inputs: StepInputs
    rng: np.random.Generator
    random: Steps
    expert: Steps | None
    view: View

    @classmethod
    def of(
        cls,
        env: Env,
        settings: Settings,
        steps: int,
        inputs: StepInputs,
        rng: np.random.Generator,
        episodes: list[Episode] | None = None,
        view: View | None = None,
    ) -> "Outset":
        spaces = Spaces.of(env)
        policy = rollout.with_detours(rollout.random_policy(spaces, rng), spaces, rng, lambda: 1.0)
        stream = rollout.steps(env, policy, int(rng.integers(2**31)))
        random = Steps.made(list(islice(stream, min(settings.random_steps, steps // 2))), inputs)
        expert = Steps.shown(episodes, inputs) if episodes else None
        view = view or _first_view(env, expert or random, random, rng)
        return cls(env, spaces, settings, steps, inputs, rng, random, expert, view)

    def reward_view(self, is_raw: bool, linear: bool) -> View:
        """A network on the raw observations sees them as the agent does. Other inputs are only scaled."""
        assert self.expert is not None
        return self.view if is_raw and not linear else View.of(self.expert.inputs, self.random.inputs)


def cloned_agent(outset: Outset) -> Agent | None:
    """None where there are no actions to clone."""
    expert, spaces, rng = outset.expert, outset.spaces, outset.rng
    if expert is None or not expert.actions.size:
        return None
    seen, discrete = outset.view.in_blocks(expert.observations), spaces.choices > 0
    actor = updates.new_actor(int(rng.integers(2**31)), outset.settings.width, seen.shape[1], spaces.actions, discrete)
    return Agent(outset.view, in_numpy(cloning.cloned(actor, seen, expert.actions, expert.weights, spaces, rng)))
