"""What a simulator's result does: act, pay its reward, and train a fresh agent."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ..errors import FitWarning
from ..kernels.jit import Array
from ..options import Options, Progress, quiet
from .behaving import Behaving

if TYPE_CHECKING:
    import gymnasium

    from ..worlds.simulator.behaviour import SimulatorBehaviour
    from ..worlds.simulator.environments import EnvLike
    from ..worlds.simulator.settings import Settings
    from ..worlds.simulator.spaces import Raw


class Acting(Behaving):
    @property
    def actor(self) -> "SimulatorBehaviour":
        return self.behaviour.actor()

    @property
    def ending(self) -> float:
        """The worth of a usual ending in a simulator: `ending_at` the demonstrations' own, or else the learner's.

        Examples:
            >>> balancer.ending < 0
            True
        """
        return self.actor.ending

    def ending_at(self, observation: "Raw") -> "float | Array":
        """What a true ending adds to its step's reward, at the discount `settings.discount`. A cut-off adds nothing.

        Args:
            observation: The final one, or a batch.

        Returns:
            Its worth, or one for each.

        Examples:
            >>> balancer.ending_at(np.zeros((3, 4))).shape
            (3,)
        """
        return self.actor.ending_at(observation)

    @property
    def env_id(self) -> str | None:
        """The simulator's Gymnasium id; None for an environment that was given as code.

        Examples:
            >>> balancer.env_id
            'CartPole-v1'
        """
        return self.actor.world.env_id

    @property
    def settings(self) -> "Settings":
        """The recipe that a simulator's model was fitted with.

        Examples:
            >>> balancer.settings.discount
            0.98
        """
        return self.actor.pilot.settings

    def act(self, observation: "Raw", rng: np.random.Generator | None = None, *, best: bool = False) -> "Raw":
        """Draw an action from the policy of a simulator's agent, or of a fit to continuous logs.

        Args:
            observation: A raw observation, or a batch. For continuous logs, also {column: value} or a table.
            rng: Makes the draws repeatable.
            best: Take the likeliest action, and draw nothing.

        Returns:
            An action, or one for each observation.

        Examples:
            >>> balancer.act(np.zeros((3, 4))).shape
            (3,)
        """
        return self.behaviour.act(observation, rng, best)

    def wrap(self, env: "EnvLike | None" = None) -> "gymnasium.Env[Raw, Raw]":
        """An environment that pays a simulator's learned reward, endings included.

        Args:
            env: One with the same spaces; by default the model's own.

        Returns:
            The wrapped environment. Its own reward is in info["original_reward"].

        Examples:
            >>> wrapped = balancer.wrap()
            >>> observation, _ = wrapped.reset(seed=0)
            >>> wrapped.step(0)[1] == balancer.reward(observation)
            True
        """
        return self.actor.wrap(env)

    def train(
        self,
        env: "EnvLike | None" = None,
        *,
        arguments: Mapping[str, float] | None = None,
        steps: int | None = None,
        seed: int | None = None,
        progress: Progress = quiet,
    ) -> Self:
        """Train a fresh agent on a simulator's frozen reward, with no demonstrations.

        Args:
            env: Another environment with the same spaces; by default the model's own.
            arguments: Of the environment, such as {"g": 13}.
            steps: Of the environment, to learn from. By default as the preset says.
            seed: Makes the training repeatable.
            progress: A function that is given each progress message.

        Returns:
            The same reward with the new agent. In the demonstrations' own environment it is judged against them,
            and a `FitWarning` is issued if it fails.

        Examples:
            >>> list(balancer.train(arguments={"max_episode_steps": 50}, steps=200).rounds.columns)
            ['step', 'learned_reward']
        """
        world = self.actor.world
        from ..estimators.sampled.retraining import retrain

        unchanged = not arguments and (env is None or env == world.env_id or env is world.custom)
        estimate = retrain(
            self.estimate, world.moved(env, arguments), unchanged, Options(steps=steps, seed=seed), progress
        )
        if estimate.policy.evidence is not None and not estimate.diagnostics.converged:
            warnings.warn(f"The agent cannot be trusted: {estimate.diagnostics.why}.", FitWarning, stacklevel=2)
        return replace(self, estimate=estimate)
