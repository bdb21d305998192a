"""A learner that learns its reward too, by contrasting its own steps with an expert's."""

import jax
import numpy as np

from ...data.archive import Document
from ...kernels.jit import Array
from ...kernels.perceptron import Layers, perceptron
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.reward import LearnedReward, Network
from ...worlds.simulator.settings import ABSORBING
from . import updates
from .learner import ROUNDS, Learner
from .outset import Outset, Steps, in_numpy
from .updates import Batch, RewardBatch

_FINALS = 16  # final observations in a batch, of each side
_RANDOM = 0.5  # the share of the model's samples that stay random, so that the reward remembers bad behaviour
_CONTRAST = 0.5  # the least by which the expert's steps should outearn random ones


def _absorbed(ended: Array, weights: Array | None = None) -> float:
    """The absorbing state's share of the samples."""
    rate = ABSORBING * float(np.average(ended, weights=weights))
    return rate / (1 + rate)


def _clipped(layers: Layers, ceiling: float) -> Layers:
    """The same network with its output held from −1 to a ceiling: relu(x + 1) − relu(x − ceiling) − 1."""
    *hidden, (matrix, bias) = layers
    bends = np.vstack([matrix, matrix]), bias + np.array([1, -ceiling], np.float32)
    return (*hidden, bends, (np.array([[1, -1]], np.float32), np.array([-1], np.float32)))


class Imitator(Learner):
    """The reward's inputs may be the `raw` observations. `aims_to_end` is whether nearly all demonstrations end."""

    most_claimed = 2.0

    def __init__(self, outset: Outset, clone: Agent | None, *, linear: bool, is_raw: bool, aims_to_end: bool) -> None:
        assert outset.expert is not None
        self.reward_view = outset.reward_view(is_raw, linear)
        super().__init__(outset)
        self.expert = self._seen(outset.expert)
        self.aims_to_end = aims_to_end
        self.ceiling = 1.0  # of what the absorbing state pays
        self.smoothness = outset.settings.smoothness
        self.state = self._new_state(len(self.reward_view.scale), linear)
        if clone is not None:
            self.state = self.state._replace(actor=jax.tree.map(jax.numpy.array, list(clone.layers)))

    def _seen(self, steps: Steps) -> Steps:
        return steps.through(self.outset.view)._replace(inputs=self.reward_view.in_blocks(steps.inputs))

    def _rows(self, shape: tuple[int, ...], weights: Array) -> Array:
        totals = np.cumsum(weights)
        return np.searchsorted(totals, self.rng.random(shape) * totals[-1], "right")

    def _absorbing(self, finals: Array) -> Array:
        return np.clip(perceptron(in_numpy(self.state.reward[1]), finals)[:, 0], -1, self.ceiling)

    def _learner_batches(self, lent: int) -> Batch:
        steps = self._drawn(self.settings.batch - lent)
        if lent:
            shown = self.expert.take(self._rows((*ROUNDS, lent), self.expert.weights * self.expert.usable))
            steps = Steps(*(np.concatenate(both, axis=2) for both in zip(steps, shown, strict=True)))
        absorbing = np.zeros(steps.ended.shape)
        absorbing[steps.ended] = self._absorbing(steps.following[steps.ended])
        return self._batch(steps, steps.inputs, absorbing)

    def _contrast(self, shown: Array, made: Array, shares: tuple[float, float, float]) -> RewardBatch:
        mix = self.rng.random((*shown.shape[:2], 1), np.float32)
        return RewardBatch(shown, made, mix, np.tile(np.array(shares, np.float32), (ROUNDS[0], 1)))

    def _step_batches(self, shown_share: float, made_share: float) -> RewardBatch:
        rng, batch = self.rng, self.settings.batch
        limits = np.where(np.arange(batch) < batch * _RANDOM, self.random_steps, self.size)
        made = self.memory.inputs[rng.integers(limits, size=(ROUNDS[0], batch))]
        shown = self.expert.inputs[self._rows(made.shape[:2], self.expert.weights)]
        # Some are scattered by up to 30 deviations, or a fresh agent finds high rewards where the learner never went.
        is_neural = len(self.state.reward[0]) > 1
        far = made[:, 3 * batch // 8 :][:, : int(batch * self.settings.scattered)]
        if is_neural and far.size:
            noise = rng.standard_normal(far.shape) * (rng.random(far.shape) < 0.25)
            far += noise * 30 ** rng.random((*far.shape[:2], 1))
        return self._contrast(shown, made, (shown_share, made_share, self.smoothness))

    def _ending_batches(self, shown_share: float, made_share: float) -> RewardBatch:
        """A side that never ends has no weight, and borrows the other's finals."""
        shape, ended = (ROUNDS[0], _FINALS), np.flatnonzero(self.memory.ended[: self.size])
        finals = []
        if shown_share:
            finals.append(self.expert.following[self._rows(shape, self.expert.weights * self.expert.ended)])
        if made_share:
            weights = (1 - _RANDOM) / self.size + _RANDOM * (ended < self.random_steps) / self.random_steps
            finals.append(self.memory.following[ended[self._rows(shape, weights)]])
        finals = finals or [np.zeros((*shape, self.memory.following.shape[1]), np.float32)]
        mean = (shown_share + made_share) / 2 or 1
        return self._contrast(finals[0], finals[-1], (shown_share / mean, made_share / mean, 1.0))

    def _adapt_smoothness(self) -> None:
        """A reward so smooth that it hardly tells the expert from random behaviour could teach nothing."""
        layers, most = in_numpy(self.state.reward[0]), self.settings.smoothness
        samples = self.expert.inputs, self.memory.inputs[: self.random_steps]
        shown, random = (perceptron(layers, inputs[:: 1 + len(inputs) // 256]).mean() for inputs in samples)
        factor = 0.97 if shown - random < _CONTRAST else 1.03
        self.smoothness = float(np.clip(factor * self.smoothness, most / 100, most))

    def _update(self) -> tuple[updates.State, float]:
        self._adapt_smoothness()
        ended = self.memory.ended
        shown = _absorbed(self.expert.ended, self.expert.weights)
        made = _RANDOM * _absorbed(ended[: self.random_steps]) + (1 - _RANDOM) * _absorbed(ended[: self.size])
        for_steps = self._step_batches(1 - shown, 1 - made)
        if self.aims_to_end:  # However often others crash, the expert's own ending is no worse for that.
            shown = max(shown, made)
        else:  # Its rare endings are mishaps, even at places where nobody else ends.
            self.ceiling = (shown - made) / (shown + made or 1)
        # Half of each batch is the expert's, where its actions are known.
        lent = self.settings.batch // 2 if self.expert.usable.any() else 0
        batches = self._learner_batches(lent), (for_steps, self._ending_batches(shown, made))
        return updates.update(self.settings, self.state, *batches, self.settings.anchor if lent else 0.0)

    def reward(self) -> LearnedReward:
        step, last = map(in_numpy, self.state.reward)
        reward = LearnedReward(Network(self.reward_view, step), self.settings.discount, 0.0)
        finals = self.expert.following[self.expert.ended]
        finals = finals if len(finals) else self.memory.following[self.memory.ended]
        if not len(finals):
            return reward
        at_end = Network(self.outset.view, _clipped(last, self.ceiling))
        return reward._replace(absorbing=float(self._absorbing(finals).mean()), last=at_end)

    @property
    def remembered(self) -> list[Array]:
        return [column[: self.size] for column in self.memory]

    def snapshot(self) -> Document:
        """All but the memory."""
        leaves = [np.array(leaf) for leaf in jax.tree.leaves(self.state)]
        return {"leaves": leaves, "numbers": (self.ceiling, self.smoothness), "rng": self.rng.bit_generator.state}

    def restore(self, snapshot: Document, remembered: list[Array] | None = None) -> None:
        self.state = jax.tree.unflatten(jax.tree.structure(self.state), list(map(jax.numpy.array, snapshot["leaves"])))
        self.ceiling, self.smoothness = snapshot["numbers"]
        self.rng.bit_generator.state = snapshot["rng"]
        if remembered is not None:
            self.size = 0
            self._remember(Steps(*remembered))
