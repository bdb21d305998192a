"""The training loop: act, remember, draw batches, update."""

from abc import ABC, abstractmethod
from itertools import islice

import numpy as np

from ...kernels.jit import Array
from ...machine import require_memory
from ...options import Progress
from ...worlds.simulator import rollout
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.reward import LearnedReward
from ...worlds.simulator.settings import CHUNK, REWARD_EVERY
from . import updates
from .outset import Outset, Steps, in_numpy
from .updates import Batch

ROUNDS = (CHUNK // REWARD_EVERY, REWARD_EVERY)  # in a chunk: updates of the reward, and of the learner after each


class Learner(ABC):
    """A soft actor-critic agent. Its memory holds steps as its networks see them."""

    state: updates.State
    most_claimed: float  # past which it has diverged

    def __init__(self, outset: Outset) -> None:
        self.outset = outset
        self.settings, self.spaces, self.rng = outset.settings, outset.spaces, outset.rng
        self.claimed = 0.0  # the largest mean reward a step that a network has lately claimed
        self.size = 0  # the steps in the memory
        first, steps = self._seen(outset.random), outset.steps
        require_memory(steps * sum(column[0].nbytes for column in first), f"{steps:,} steps", "Take fewer.")
        self.memory = Steps(*(np.zeros((steps + CHUNK, *column.shape[1:]), column.dtype) for column in first))
        self._remember(first)
        self.random_steps = self.size

    @abstractmethod
    def _seen(self, steps: Steps) -> Steps: ...

    @abstractmethod
    def _update(self) -> tuple[updates.State, float]: ...

    def _curiosity(self) -> float:
        """The chance of setting off on a detour, which dies away over half of the run."""
        return self.settings.detours * max(1 - 2 * self.size / self.outset.steps, 0)

    def _new_state(self, inputs: int = 0, linear: bool = False) -> updates.State:
        sizes = len(self.outset.view.scale), self.spaces.actions, self.spaces.choices > 0
        return updates.initial(int(self.rng.integers(2**31)), self.settings, *sizes, inputs, linear)

    def _remember(self, steps: Steps) -> None:
        count = len(steps.ended)
        for column, values in zip(self.memory, steps, strict=True):
            column[self.size : self.size + count] = values
        self.size += count

    def _drawn(self, count: int) -> Steps:
        return self.memory.take(self.rng.integers(self.size, size=(*ROUNDS, count)))

    def _batch(self, steps: Steps, inputs: Array, absorbing: Array) -> Batch:
        shape = (*ROUNDS, 2, self.settings.batch, self.spaces.actions)
        noise = None if self.spaces.choices else self.rng.standard_normal(shape, np.float32)
        ending = np.where(steps.ended, absorbing, np.nan).astype(np.float32)
        return Batch(steps.observations, steps.actions, steps.following, ending, inputs, noise)

    @property
    def diverged(self) -> bool:
        return not self.claimed < self.most_claimed

    def agent(self) -> Agent:
        return Agent(self.outset.view, in_numpy(self.state.actor))

    def stops(self) -> list[int]:
        """The steps to come at which it is tried out: up to ten in all, with a few whole episodes between them."""
        steps = self.outset.steps
        count = int(np.clip(steps // (4 * self.settings.random_steps), 1, 10))
        return [stop for stop in np.linspace(0, steps, count + 1).astype(int).tolist() if stop > self.size]

    def learn(self, until: int, progress: Progress) -> None:
        """Take steps, from a fresh episode, until there have been `until` in all or the updates diverge."""
        outset, policy = self.outset, self.agent().policy(self.spaces, self.rng)
        curious = rollout.with_detours(lambda now: policy(now), self.spaces, self.rng, self._curiosity)
        stream = rollout.steps(outset.env, curious, int(self.rng.integers(2**31)))
        while self.size < until and not self.diverged:
            taken = list(islice(stream, min(CHUNK, until - self.size)))
            self._remember(self._seen(Steps.made(taken, outset.inputs)))
            self.state, claimed = self._update()
            self.claimed = float(claimed)
            policy = self.agent().policy(self.spaces, self.rng)
            progress(f"step {self.size:,} of {outset.steps:,}")


class Student(Learner):
    """It learns from a frozen reward, and so remembers what each step and ending paid in place of their inputs."""

    most_claimed = 1e6

    def __init__(self, outset: Outset, reward: LearnedReward) -> None:
        self.reward = reward
        super().__init__(outset)
        self.state = self._new_state()

    def _seen(self, steps: Steps) -> Steps:
        paid = np.column_stack([self.reward(steps.inputs), self.reward.absorbing_at(steps.following)])
        return steps.through(self.outset.view)._replace(inputs=(paid / self.reward.unit).astype(np.float32))

    def _update(self) -> tuple[updates.State, float]:
        steps = self._drawn(self.settings.batch)
        paid, absorbing = np.moveaxis(steps.inputs, -1, 0)
        if self.settings.merciful:  # For half of the run, an ending is no worse than carrying on as usual.
            usual = self.memory.inputs[: self.size, 0].mean()
            absorbing += np.clip(3 - 4 * self.size / self.outset.steps, 0, 1) * np.maximum(usual - absorbing, 0)
        return updates.update(self.settings, self.state, self._batch(steps, paid, absorbing), None, 0.0)
