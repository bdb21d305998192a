"""What the agent and the reward of a simulator's model do."""

from collections.abc import Callable, Mapping
from typing import Self

import gymnasium as gym
import numpy as np
import polars as pl

from ...errors import InputError
from ...kernels.jit import Array
from ...kernels.perceptron import Layers
from ...machine import require_memory
from ..base import Behaviour, Demonstrations, Learned
from . import rollout
from .environments import EnvLike, make, single, time_limit
from .reward import LearnedReward
from .rollout import Episode
from .spaces import Raw, Spaces, flattened, is_single
from .stage import RUNNING, Pilot, Runs, Stage
from .verdict import Evidence, Trials
from .view import Lens
from .wrapper import RewardWrapper


class SimulatorBehaviour(Behaviour):
    world: Stage

    def __init__(self, world: Stage, learned: Learned) -> None:
        super().__init__(world, learned)
        self.function: LearnedReward = learned.reward
        self.pilot: Pilot = learned.policy
        self.exports = ("features" if world.needs_features else "observations", "endings")

    @property
    def reward(self) -> object:
        return self._reward_for

    def actor(self) -> Self:
        return self

    def _rows(self, observations: Raw) -> tuple[Array, bool]:
        """Flat rows, and whether a single observation was given."""
        size = self.world.spaces.observations
        is_flat = isinstance(observations, np.ndarray) and observations.ndim <= 2 and observations.shape[-1:] == (size,)
        if is_flat and (size > 1 or observations.size == 1):
            return observations.reshape(-1, size).astype(np.float32), observations.ndim == 1
        space = single(self.world.env, "observation")
        one = is_single(space, observations)
        try:
            return flattened(space, [observations] if one else observations), one
        except (ValueError, TypeError, IndexError, KeyError) as error:
            raise InputError(f"These are not observations of {space}: {error}.") from None

    def _reward_for(self, observations: Raw, actions: Raw = None) -> float | Array:
        """The reward for acting in a raw observation, or in each of several. An ending adds `ending_at`."""
        world = self.world
        if actions is None and world.with_actions:
            raise InputError("This reward needs the actions too.")
        if actions is not None and not world.with_actions:
            raise InputError("This reward depends on the state alone; give no actions.")
        rows, one = self._rows(observations)
        if actions is not None and np.size(actions) != len(rows) * world.spaces.low.size:
            raise InputError(f"Give one action for each of the {len(rows)} observations.")
        inputs = world.inputs(self.learned.features.selection.names)
        values = self.function(inputs(rows, None if actions is None else world.spaces.encode(actions)))
        return float(values[0]) if one else values

    def act(self, observation: Raw, rng: np.random.Generator | None, best: bool) -> Raw:
        spaces = self.world.spaces
        rows, one = self._rows(observation)
        actions = spaces.decode(self.pilot.agent.policy(spaces, None if best else rng or np.random.default_rng())(rows))
        return actions[0] if one else actions

    @property
    def ending(self) -> float:
        return self.function.worth(self.function.absorbing)

    def ending_at(self, observations: Raw) -> float | Array:
        rows, one = self._rows(observations)
        worth = self.function.ending_at(rows)
        return float(worth[0]) if one else worth

    def network(self, of: str, of_features: Callable[[], Layers]) -> tuple[Lens | None, Layers]:
        function = self.function
        if of != "endings":
            return function.step.view.lens, function.step.view.before(function.step.layers)
        if function.last is None:
            return None, [(np.zeros((1, self.world.spaces.observations)), np.array([self.ending]))]
        view, (*hidden, (matrix, bias)) = function.last
        return view.lens, view.before([*hidden, (function.worth(matrix), function.worth(bias))])

    def wrap(self, given: EnvLike | None) -> gym.Env[Raw, Raw]:
        env = self.world.new_env() if given is None else make(given)
        if isinstance(env, gym.vector.VectorEnv):
            raise InputError("Pass a single environment, as in model.wrap(env), and vectorise the wrapped ones.")
        self.world.spaces.require(Spaces.of(env))
        return RewardWrapper(env, self.function, self.world.inputs(self.learned.features.selection.names))

    def run(self, episodes: int, seed: int | None) -> list[Episode]:
        env, spaces = self.world.env, self.world.spaces
        rng = np.random.default_rng(seed)
        longest = time_limit(env) or self.pilot.judge.horizon
        require_memory(16.0 * episodes * longest * spaces.observations, f"{episodes:,} episodes", "Ask for fewer.")
        with RUNNING:
            return rollout.episodes(
                env, self.pilot.agent.policy(spaces, rng), episodes, int(rng.integers(2**31)), longest
            )

    def simulate(self, episodes: int, seed: int | None, steps: int | None = None) -> pl.DataFrame:
        """Each episode's last row holds its final observation."""
        if steps is not None:
            raise InputError("`steps` has no effect in a simulator, whose own time limit ends an episode.")
        runs, spaces = self.run(episodes, seed), self.world.spaces
        lengths = np.array([len(run.observations) for run in runs])
        last = np.cumsum(lengths) - 1
        seen = np.concatenate([run.observations for run in runs])
        # The final rows get an action for now, which is blanked below.
        codes = np.concatenate([np.resize(run.actions, (len(run.observations), spaces.actions)) for run in runs])  # type: ignore[arg-type]
        actions = spaces.decode(codes).reshape(len(seen), -1)
        names = [f"action_{i}" for i in range(spaces.low.size)] if spaces.low.ndim else ["action"]
        ended = np.zeros(len(seen), bool)
        ended[last - 1] = [run.ended for run in runs]
        return pl.DataFrame(
            [
                pl.Series("episode", np.repeat(np.arange(episodes), lengths)),
                pl.Series("step", np.concatenate([np.arange(length) for length in lengths])),
                *(pl.Series(f"obs_{i}", column) for i, column in enumerate(seen.T)),
                *(pl.Series(name, column).scatter(last, None) for name, column in zip(names, actions.T, strict=True)),
                pl.Series("terminated", ended),
            ]
        )

    def overall(self, demos: Demonstrations) -> Mapping[str, float]:
        assert isinstance(demos, Runs)
        judge = self.pilot.judge
        with RUNNING:
            return Trials(self.world.env, judge, Evidence.of(judge, demos.episodes, demos.episodes))(
                self.pilot.agent, 0
            ).measures

    def facts(self) -> list[tuple[str, str | float]]:
        sees = "state and action" if self.world.with_actions else "state"
        return [("reward sees", sees), ("a usual ending is worth", self.ending)]

    def details(self, gaps: int) -> dict[str, object]:
        return {"env": self.world.env_id, "ending": self.ending}
