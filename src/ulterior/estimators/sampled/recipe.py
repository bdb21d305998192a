"""From the options of a simulator's fit to its settings and its model."""

from dataclasses import replace

import numpy as np

from ...data.features import Features, Selection
from ...errors import InputError
from ...kernels.jit import Array
from ...models.model import Model
from ...options import Options
from ...rewards.steps import StepReward
from ...worlds.simulator.reward import LearnedReward
from ...worlds.simulator.settings import PRESETS, Settings
from ...worlds.simulator.stage import Runs
from .listed import MOST_PAIRS, can_list


def take_preset(options: Options) -> Settings:
    return PRESETS[options.one_of("preset", PRESETS, "small")]


def take_steps(options: Options, default: int) -> int:
    return options.whole("steps", 200, default)


def take_seed(options: Options) -> int:
    seed = options.whole("seed", least=0)
    if seed >= 2**31:
        raise InputError(f"`seed` is {seed}; in a simulator it must be below 2³¹.")
    return seed


def step_reward(demos: Runs, options: Options) -> StepReward:
    """An untrained reward, with a name for each number that it sees."""
    world, first = demos.world, demos.episodes[0]
    spaces = world.spaces
    if world.with_actions and first.actions is None:
        raise InputError("`inputs='state-action'` needs the demonstrations' actions.")
    if world.needs_features:
        names = tuple(world.inputs(None).named(first.observations[0], spaces.encode([spaces.low])[0]))
    else:
        sizes = {"obs": spaces.observations, "action": spaces.actions if world.with_actions else 0}
        names = tuple(f"{stem}_{i}" for stem, size in sizes.items() for i in range(size))
    is_listed = can_list(world.env) and first.actions is not None and "preferences" not in options
    usual = "linear" if world.needs_features else "tabular" if is_listed else "neural"
    kind = options.one_of("reward", ("neural", "linear", "tabular"), usual)
    if kind == "tabular" and usual != "tabular":
        raise InputError(
            "In a simulator, a tabular reward needs the demonstrations' actions, no `features`, and at most "
            f"{MOST_PAIRS:,} pairs of an observation and an action."
        )
    return StepReward(
        world, Features(world, Selection(names)), kind == "neural", is_listed and kind != "neural", kind == "tabular"
    )


def with_function(model: Model, function: LearnedReward) -> tuple[Model, Array]:
    """The model once its reward is trained, and its weights."""
    reward = model.reward
    assert isinstance(reward, StepReward)
    weights = function.weights if reward.names else np.empty(0)
    return replace(model, reward=replace(reward, function=function)), weights
