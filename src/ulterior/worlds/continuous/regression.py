"""What follows each action, by regressing the basis at the next state on the basis at this one."""

from typing import NamedTuple

import numpy as np

from ...choice.projected import against, times
from ...kernels.jit import Array, in_parallel
from .basis import Basis

ENDED, UNKNOWN = -2, -1  # in place of the row that a decision led to
_BORROWED = (0, *2.0 ** np.arange(14))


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


def cross_products(values: Array, targets: Array, steps: Steps) -> tuple[Array, Array]:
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
        products = in_parallel(lambda action: cross_products(values, values, steps.of_action(action)), range(actions))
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
