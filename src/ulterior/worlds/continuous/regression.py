"""What follows each action, by regressing the basis at the next state on the basis at this one."""

from typing import NamedTuple

import numpy as np

from ...choice.projected import against, times
from ...kernels.jit import Array, in_parallel
from .basis import WAVES, Basis

ENDED, UNKNOWN = -2, -1  # in place of the row that a decision led to
_TRIAL_STEPS = 4000  # that choosing the basis looks at
_PENALTIES = (3.0, 10.0, 30.0)  # Less lets values follow noise, and more flattens them.
_BORROWED = (0, *2.0 ** np.arange(14))
_FREQUENCIES = (0.5, 1.0, 2.0)


class Steps(NamedTuple):
    """Decisions, with an entry for each."""

    row: Array
    action: Array
    following: Array
    weight: Array

    def take(self, chosen: Array) -> "Steps":
        return Steps(*(column[chosen] for column in self))

    def of_action(self, action: int) -> "Steps":
        """Those whose outcome is known."""
        return self.take((self.action == action) & (self.following != UNKNOWN) & (self.weight > 0))

    def reached(self, values: Array) -> Array:
        """The rows of some values where they led. All is 0 after an ending."""
        return (values[self.following].T * (self.following != ENDED)).T


def _products(values: Array, targets: Array, steps: Steps) -> tuple[Array, Array]:
    """Σ b bᵀ, and Σ b tᵀ for the targets at the next state."""
    gram, cross = np.zeros((values.shape[1],) * 2), np.zeros((values.shape[1], targets.shape[1]))
    for start in range(0, len(steps.row), 4096):
        block = steps.take(np.arange(start, min(start + 4096, len(steps.row))))
        roots = np.sqrt(block.weight)[:, None]
        here = values[block.row] * roots
        gram += here.T @ here
        cross += here.T @ (block.reached(targets) * roots)
    return gram, cross


class Regression(NamedTuple):
    basis: Basis
    penalty: float
    onward: Array  # actions × functions × functions: E[b(s′) | s, a] = b(s) onward[a]
    inverses: Array | None = None  # of each action's penalised Σ b bᵀ; a model file leaves them out

    @classmethod
    def fit(
        cls, basis: Basis, penalty: float, values: Array, steps: Steps, actions: int, discount: float
    ) -> "Regression":
        """Where an action is rare, its own regression runs wild, and values under it could grow for ever.

        So each borrows steps from all the actions together: the fewest with which that cannot happen.
        """
        products = in_parallel(lambda action: _products(values, values, steps.of_action(action)), range(actions))
        all_gram, all_cross = np.sum(products, axis=0)
        ridge = np.diag(basis.ridge(penalty))
        onward, inverses = np.empty((2, actions, basis.size, basis.size))
        for action, (gram, cross) in enumerate(products):
            for borrowed in _BORROWED:
                share = borrowed / max(all_gram[0, 0], 1)
                inverses[action] = np.linalg.inv(gram + share * all_gram + ridge)
                onward[action] = inverses[action] @ (cross + share * all_cross)
                if discount * np.abs(np.linalg.eigvals(onward[action])).max() < (1 + discount) / 2:
                    break
        return cls(basis, penalty, onward, inverses)

    def influence(self, values: Array, steps: Steps, coefficients: Array, by_reward: Array) -> Array:
        """Decisions × columns: how each one's luck moves some gradients, given those by the reward.

        Where a decision's next value beat the regression's, that raises the action's worth at like states.
        """
        assert self.inverses is not None
        worth, expected = times(values, coefficients), times(values, (self.onward @ coefficients).T)
        luck = (steps.reached(worth) - expected[steps.action, steps.row]) * (steps.following != UNKNOWN)
        pulls = np.zeros((len(luck), by_reward.shape[1]))
        for action, (inverse, slopes) in enumerate(zip(self.inverses, against(by_reward, values), strict=True)):
            taken = steps.action == action
            pulls[taken] = times(values, inverse @ slopes.T)[:, steps.row[taken]].T
        return pulls * luck[:, None]


def relevance(basis: Basis, values: Array, steps: Steps, rewarded: Array) -> Array:
    """By input, from 0 to 1: whether the reward reads it, or it foretells an ending or an input that matters.

    `values` is the polynomial basis. Cosines spent on a column that does neither would blur the others.
    """
    inputs = len(basis.centre)
    owner = np.concatenate([[-1], np.arange(inputs), np.arange(basis.continuous)])
    foretells = np.zeros((inputs, 1 + inputs))  # the share of the variance of the next constant or input
    for action in np.unique(steps.action):
        taken = steps.of_action(action)
        if len(taken.row) <= 2 * basis.size:
            continue
        targets = values[:, : 1 + inputs]
        gram, cross = _products(values, targets, taken)
        inverse = np.linalg.inv(gram + np.diag(basis.ridge(1e-3)))
        slopes, mass = inverse @ cross, taken.weight.sum()
        reached = taken.reached(targets)
        noise = np.maximum(taken.weight @ reached**2 - (slopes * cross).sum(axis=0), 0) / len(taken.row)
        spread = np.maximum(reached.var(axis=0), 1e-6)
        for column in range(inputs):
            own = np.flatnonzero(owner == column)
            explained = (slopes[own] * np.linalg.solve(inverse[np.ix_(own, own)], slopes[own])).sum(axis=0)
            foretells[column] = np.maximum(foretells[column], (explained > 25 * noise) * explained / mass / spread)
    matters = rewarded.astype(float)
    for _ in range(inputs):
        # A small effect on each step adds up over many.
        matters = np.maximum(matters, (np.minimum(10 * np.sqrt(foretells), 1) * np.append(1, matters)).max(axis=1))
    return matters


def _held_out_errors(basis: Basis, values: Array, steps: Steps, is_held: Array, wanted: Array) -> Array:
    """By penalty: the error in foretelling some of the polynomial terms, and in telling which action was taken."""
    errors, actions = np.zeros(len(_PENALTIES)), np.unique(steps.action)
    shown, held = steps.take(~is_held), steps.take(is_held)
    targets, grams, jobs = values[:, wanted], [], []
    for action in actions:
        gram, cross = _products(values, targets, shown.of_action(action))
        tried = held.of_action(action)
        grams.append(gram)
        jobs.append((gram, cross, tried, tried.reached(targets)))
    by_action = np.column_stack([gram[:, 0] for gram in grams])
    jobs.append((np.sum(grams, axis=0), by_action, held, held.action[:, None] == actions))
    for gram, cross, tried, truth in jobs:
        slopes = np.array([np.linalg.solve(gram + np.diag(basis.ridge(penalty)), cross) for penalty in _PENALTIES])
        errors += ((values[tried.row] @ slopes - truth) ** 2).sum(axis=2) @ tried.weight
    return errors


def chosen(inputs: Array, continuous: int, steps: Steps, episode: Array, rewarded: Array) -> tuple[Basis, float]:
    """The basis and the penalty that do best on a quarter of the episodes, or of the time if they are few."""
    basis = Basis.polynomial(inputs[steps.row], continuous, steps.weight)
    sample = np.sort(np.random.default_rng(0).permutation(len(episode))[:_TRIAL_STEPS])
    is_held = (episode[sample] if episode[-1] >= 7 else sample * 16 // len(episode)) % 4 == 3
    steps = steps.take(sample)
    rows, places = np.unique(np.append(steps.row, np.maximum(steps.following, 0)), return_inverse=True)
    here, there = np.split(places, 2)
    inputs, steps = (
        inputs[rows],
        steps._replace(row=here, following=np.where(steps.following < 0, steps.following, there)),
    )

    matters = relevance(basis, basis(inputs), steps, rewarded)
    wanted = np.flatnonzero(np.concatenate([[1], matters, matters[:continuous]]) > 0.3)
    count, spreads = min(WAVES, len(episode) // 10), matters / max(np.linalg.norm(matters), 1)
    bases = [basis.with_waves(inputs, frequency * spreads, count) for frequency in _FREQUENCIES] if count else [basis]
    errors = np.array(in_parallel(lambda basis: _held_out_errors(basis, basis(inputs), steps, is_held, wanted), bases))
    best, penalty = np.unravel_index(errors.argmin(), errors.shape)
    return bases[best], float(_PENALTIES[penalty])
