"""The recipe's constants."""

from typing import NamedTuple

CHUNK = 50  # steps of the environment, then as many updates in one compiled call
REWARD_EVERY = 5  # updates of the learner for each one of the reward
ABSORBING = 50  # samples of the absorbing state that one ending counts as


class Settings(NamedTuple):
    steps: int = 20_000
    fresh_steps: int = 15_000
    random_steps: int = 500
    width: int = 64
    batch: int = 128
    learning_rate: float = 1e-3
    discount: float = 0.98
    tracking: float = 0.01  # how fast the target critics follow
    temperature: float = 0.02
    smoothness: float = 10.0  # the weight of the penalty on the reward's gradient
    normalised: bool = False  # whether the critics' hidden layers are, which stops their values running away
    scattered: float = 0.0  # the share of the model's samples that a neural reward sees scattered
    anchor: float = 1.0  # the weight of cloning in the actor's loss
    merciful: bool = False  # whether a fresh agent's endings cost nothing at first, so that it dares to move
    detours: float = 0.1  # the first chance, at each step, of keeping up a random action for a while


PRESETS = {
    "small": Settings(),
    "large": Settings(
        steps=200_000,
        fresh_steps=200_000,
        random_steps=5000,
        width=128,
        batch=256,
        discount=0.99,
        # With many actions, a higher temperature costs more than the reward has to offer.
        temperature=0.005,
        # A smoother reward hardly tells standing still from hopping.
        smoothness=2.0,
        normalised=True,
        scattered=0.25,
        detours=0.0,
        merciful=True,
    ),
}
