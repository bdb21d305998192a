"""The training loop: act, remember, draw batches, update."""

from collections.abc import Callable
from itertools import islice

import jax
import numpy as np

from ...data.archive import Document
from ...kernels.jit import Array
from ...kernels.perceptron import Layers
from ...machine import require_memory
from ...options import Progress
from ...worlds.simulator import rollout
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.reward import LearnedReward
from ...worlds.simulator.rollout import Episode, Step
from ...worlds.simulator.settings import ABSORBING, CHUNK, REWARD_EVERY, Settings
from ...worlds.simulator.spaces import Env, Scaling, Spaces
from . import updates
from .updates import Batch, RewardBatch

_FIELDS = ("observations", "actions", "following", "ended", "inputs")
_ROUNDS = (CHUNK // REWARD_EVERY, REWARD_EVERY)  # in a chunk: updates of the reward, and of the learner after each


def _expert_steps(episodes: list[Episode], inputs: Callable[[Array, Array | None], Array]) -> dict[str, Array]:
    """Every decision. One whose outcome was not logged is not `usable` by the critics."""
    parts = []
    for episode in episodes:
        seen, count = episode.observations, episode.decisions
        last = np.arange(count) == count - 1
        usable = (~last | episode.ended | (len(seen) > count)) & (episode.actions is not None)
        actions = np.zeros((count, 0)) if episode.actions is None else episode.actions
        following = seen[np.minimum(np.arange(1, count + 1), len(seen) - 1)]
        fields = seen[:count], actions, following, last & episode.ended, inputs(seen[:count], episode.actions)
        parts.append((*fields, usable, np.full(count, episode.weight)))
    return dict(zip((*_FIELDS, "usable", "weights"), map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _absorbed(ended: Array, weights: Array | None = None) -> float:
    """The absorbing state's share of the samples."""
    rate = ABSORBING * float(np.average(ended, weights=weights))
    return rate / (1 + rate)


def _in_numpy(layers: Layers) -> Layers:
    return tuple((np.array(matrix), np.array(bias)) for matrix, bias in layers)


class Learner:
    """With `episodes` it learns a reward and a policy together; with a frozen `reward`, only a policy.

    `inputs(observations, actions, paid)` gives what the reward sees of each step.
    """

    def __init__(
        self,
        env: Env,
        settings: Settings,
        steps: int,
        seed: int,
        inputs: Callable[..., Array],
        *,
        episodes: list[Episode] | None = None,
        linear: bool = False,
        reward: LearnedReward | None = None,
    ) -> None:
        self.env = env
        self.settings = settings
        self.spaces = spaces = Spaces.of(env)
        self.inputs = inputs
        self.frozen = reward
        self.rng = np.random.default_rng(seed)
        self.claimed = 0.0  # the largest mean reward a step that a network has lately claimed
        require_memory(16.0 * steps * (spaces.observations + spaces.actions), f"{steps:,} steps", "Take fewer.")
        self.memory: dict[str, Array] = {}
        self.size = 0  # the steps in the memory
        self._room = steps + CHUNK
        self.random_steps = min(settings.random_steps, steps // 2)
        wandering = rollout.steps(env, rollout.random_policy(spaces, self.rng), seed)
        self._remember(list(islice(wandering, self.random_steps)))
        random = {name: values[: self.size] for name, values in self.memory.items()}
        self.expert = _expert_steps(episodes, lambda seen, actions: inputs(seen, actions, None)) if episodes else None
        shown = self.expert or random
        self.scaling = Scaling.of(shown["observations"], random["observations"])
        self.reward_scaling = reward.scaling if reward else Scaling.of(shown["inputs"], random["inputs"])
        shape = (spaces.observations, spaces.actions, spaces.choices > 0, random["inputs"].shape[1])
        self.state = updates.initial(seed, settings, *shape, linear)
        if reward is not None:
            self.state = self.state._replace(reward=jax.tree.map(jax.numpy.array, list(reward.layers)))
        self.absorbing = reward.absorbing if reward else 0.0

    def _remember(self, steps: list[Step]) -> None:
        _, observations, actions, following, ended, _, paid = map(np.array, zip(*steps, strict=True))
        fields = observations, actions, following, ended, self.inputs(observations, actions, paid)
        for name, values in zip(_FIELDS, fields, strict=True):
            if name not in self.memory:
                self.memory[name] = np.zeros((self._room, *values.shape[1:]), values.dtype)
            self.memory[name][self.size : self.size + len(values)] = values
        self.size += len(steps)

    def _shown(self, shape: tuple[int, ...], weights: Array) -> Array:
        totals = np.cumsum(weights)
        return np.searchsorted(totals, self.rng.random(shape) * totals[-1], "right")

    def _learner_batches(self) -> Batch:
        """Half of each is the expert's, where its actions are known."""
        rng, expert, batch = self.rng, self.expert, self.settings.batch
        lent = batch // 2 if expert is not None and expert["usable"].any() else 0
        parts = [(self.memory, rng.integers(self.size, size=(*_ROUNDS, batch - lent)))]
        if expert is not None and lent:
            parts.append((expert, self._shown((*_ROUNDS, lent), expert["weights"] * expert["usable"])))
        seen, actions, following, ended, inputs = (
            np.concatenate([np.take(steps[name], rows, axis=0) for steps, rows in parts], axis=2) for name in _FIELDS
        )
        shape = (*_ROUNDS, 2, batch, self.spaces.actions)
        noise = None if self.spaces.choices else rng.standard_normal(shape, np.float32)
        return Batch(self.scaling(seen), actions, self.scaling(following), ended, self.reward_scaling(inputs), noise)

    def _reward_batches(self, expert: dict[str, Array]) -> RewardBatch:
        """The expert's samples, the model's, and how far from one to the other the gradient is penalised."""
        rng, batch = self.rng, self.settings.batch
        # A quarter of the model's samples stay random, so that the reward remembers what bad behaviour is.
        rows = rng.integers(
            np.where(np.arange(batch) < batch // 4, self.random_steps, self.size), size=(_ROUNDS[0], batch)
        )
        shown = self.reward_scaling(expert["inputs"][self._shown(rows.shape, expert["weights"])])
        made = self.reward_scaling(self.memory["inputs"][rows])
        # Some are scattered by up to 30 deviations, or a fresh agent finds high rewards where the learner never went.
        is_neural = len(self.state.reward) > 1
        far = made[:, batch // 8 :][:, : int(batch * self.settings.scattered)]
        if is_neural and far.size:
            noise = rng.standard_normal(far.shape) * (rng.random(far.shape) < 0.25)
            far += noise * 30 ** rng.random((*far.shape[:2], 1))
        return RewardBatch(shown, made, rng.random((*rows.shape, 1), np.float32))

    def _update(self) -> None:
        batches = self._learner_batches()
        reward_batches = alive = None
        if self.expert is not None:
            reward_batches = self._reward_batches(self.expert)
            shown = _absorbed(self.expert["ended"], self.expert["weights"])
            ended = self.memory["ended"]
            made = 0.25 * _absorbed(ended[: self.random_steps]) + 0.75 * _absorbed(ended[: self.size])
            # The absorbing state's reward minimises the same loss, in closed form.
            self.absorbing = (shown - made) / (shown + made or 1)
            alive = np.array([1 - shown, 1 - made], np.float32)
        self.state, claimed = updates.update(
            self.settings, self.state, batches, reward_batches, np.float32(self.absorbing), alive
        )
        self.claimed = float(claimed)

    @property
    def diverged(self) -> bool:
        return not self.claimed < (2 if self.frozen is None else 1e6)

    def agent(self) -> Agent:
        return Agent(self.scaling, _in_numpy(self.state.actor))

    def reward(self) -> LearnedReward:
        return LearnedReward(self.reward_scaling, _in_numpy(self.state.reward), self.absorbing, self.settings.discount)

    def learn(self, until: int, progress: Progress) -> None:
        """Take steps, from a fresh episode, until there have been `until` in all or the updates diverge."""
        policy = self.agent().policy(self.spaces, self.rng)
        stream = rollout.steps(self.env, lambda now: policy(now), int(self.rng.integers(2**31)))
        while self.size < until and not self.diverged:
            self._remember(list(islice(stream, min(CHUNK, until - self.size))))
            self._update()
            policy = self.agent().policy(self.spaces, self.rng)
            progress(f"step {self.size:,} of {self._room - CHUNK:,}")

    def snapshot(self) -> Document:
        return {
            "leaves": [np.asarray(leaf) for leaf in jax.tree.leaves(self.state)],
            "memory": {name: values[: self.size] for name, values in self.memory.items()},
            "scalings": (self.scaling, self.reward_scaling),
            "rng": self.rng.bit_generator.state,
        }

    def restore(self, snapshot: Document) -> None:
        self.state = jax.tree.unflatten(jax.tree.structure(self.state), list(map(jax.numpy.array, snapshot["leaves"])))
        self.scaling, self.reward_scaling = (Scaling(*scaling) for scaling in snapshot["scalings"])
        self.rng.bit_generator.state = snapshot["rng"]
        for name, values in snapshot["memory"].items():
            self.memory[name][: len(values)] = values
            self.size = len(values)
