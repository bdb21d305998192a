"""The result of a fit in a simulator."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import polars as pl

from ..data.files import FilePath
from ..data.tables import Reader
from ..errors import FitError, FitWarning, InputError, require_memory
from ..interfaces import Progress, quiet
from ..kernels.jit import Array
from ..results import storage
from ..results.record import Score, count, plain
from ..results.summary import Shown, Summary, cell
from . import rollout
from .agent import Agent
from .demonstrations import read_episodes
from .judge import Judge, passes
from .reward import Inputs, LearnedReward, RewardWrapper
from .settings import Settings
from .spaces import Scaling, Spaces, custom, flattened, is_single, make, plain_id, single, time_limit


@dataclass(frozen=True, eq=False, repr=False)
class SimulatorFit(Shown):
    """A learned reward, and an agent that acts on it. `distance` is 1 for random behaviour."""

    env_id: str | None
    spaces: Spaces
    settings: Settings
    learned: LearnedReward
    agent: Agent
    with_actions: bool
    names: tuple[str, ...]  # of what the reward sees
    needs_features: bool
    converged: bool
    reason: str
    measures: Mapping[str, float | None]
    rounds: pl.DataFrame | None
    judged: tuple[Scaling, int]  # the judge's scaling and horizon
    notes: tuple[str, ...] = ()
    arguments: Mapping[str, float] = field(default_factory=dict)  # of the environment
    given: tuple[Any, Callable[..., Any] | None] = (None, None)  # a custom environment and features; never saved
    profile: Array | None = None  # the judge's view of the demonstrations, while the environment is still theirs
    verdict: tuple[bool, str] | None = None  # the fit's own `converged` and `reason`, once a fresh agent has them

    log_likelihood = None

    def __post_init__(self) -> None:
        if ":" in (self.env_id or "") or not all(isinstance(value, int | float) for value in self.arguments.values()):
            raise ValueError("it names an environment that would import code")

    def attached(self, env: Any, features: Callable[..., Any] | None) -> "SimulatorFit":
        if features is not None and not self.needs_features:
            raise InputError("This model has no feature function, so `features` has no effect.")
        return replace(self, given=(env, features))

    @cached_property
    def _env(self) -> Any:
        if self.given[0] is None and self.env_id is None:
            raise InputError(
                "This model's environment is custom, and no code is saved. Pass it again: ulterior.load(path, env=…)."
            )
        env = make(self.env_id, self.arguments) if self.given[0] is None else make(self.given[0])
        self.spaces.require(Spaces.of(env))
        return env

    @property
    def _inputs(self) -> Inputs:
        if self.needs_features and self.given[1] is None:
            raise InputError(
                "This reward uses your feature function, and no code is saved. "
                "Pass it again: ulterior.load(path, features=…)."
            )
        return Inputs(self.spaces, self.with_actions, self.given[1], self.names)

    @property
    def trustworthy(self) -> bool:
        return self.converged

    @property
    def warnings(self) -> tuple[str, ...]:
        return (f"The fit did not converge: {self.reason}.",) * (not self.converged) + self.notes

    @property
    def weights(self) -> dict[str, float]:
        """A linear reward's weights, in the features' own units; empty for a neural one."""
        if len(self.learned.layers) > 1:
            return {}
        return dict(zip(self.names, (self.learned.layers[0][0][0] / self.learned.scaling.scale).tolist(), strict=False))

    def _rows(self, observations: Any) -> tuple[Array, bool]:
        """Flat rows, and whether a single observation was given."""
        size = self.spaces.observations
        if (
            isinstance(observations, np.ndarray)
            and observations.shape[-1:] == (size,)
            and observations.ndim <= 2
            and (size > 1 or observations.size == 1)
        ):
            return observations.reshape(-1, size).astype(np.float32), observations.ndim == 1
        space = single(self._env, "observation")
        one = is_single(space, observations)
        try:
            return flattened(space, [observations] if one else observations), one
        except (ValueError, TypeError, IndexError, KeyError) as error:
            raise InputError(f"These are not observations of {space}: {error}.") from None

    def reward(self, observations: Any, actions: Any = None) -> Any:
        """The reward for acting in a raw observation, or in each of several. An ending adds `ending`."""
        if (actions is None) == self.with_actions:
            raise InputError(
                "This reward needs the actions too."
                if self.with_actions
                else "This reward depends on the state alone; give no actions."
            )
        rows, one = self._rows(observations)
        if actions is not None and np.size(actions) != len(rows) * self.spaces.low.size:
            raise InputError(f"Give one action for each of the {len(rows)} observations.")
        values = self.learned(self._inputs(rows, None if actions is None else self.spaces.encode(actions)))
        return float(values[0]) if one else values

    @property
    def ending(self) -> float:
        """The worth of a true ending, at the discount `settings.discount`. A cut-off is worth nothing."""
        return self.learned.ending

    def act(self, observation: Any, rng: np.random.Generator | None = None) -> Any:
        """The agent's action for a raw observation, or for each of several, drawn from its policy."""
        rows, one = self._rows(observation)
        actions = self.spaces.decode(self.agent.policy(self.spaces, rng or np.random.default_rng())(rows))
        return actions[0] if one else actions

    def wrap(self, env: Any = None) -> gym.Env:
        """An environment that pays the learned reward, endings included."""
        if env is None:  # A new one where the model has an id, so that the two never share an episode.
            env = make(self.env_id, self.arguments) if self.given[0] is None and self.env_id else self._env
        if isinstance(env := make(env), gym.vector.VectorEnv):
            raise InputError("Pass a single environment, as in model.wrap(env), and vectorise the wrapped ones.")
        self.spaces.require(Spaces.of(env))
        return RewardWrapper(env, self.learned, self._inputs)

    def _run(self, episodes: int, seed: int | None, longest: int | None = None) -> list[rollout.Episode]:
        rng, longest = np.random.default_rng(seed), longest or time_limit(self._env) or self.judged[1]
        if episodes < 1:
            raise InputError("Simulate at least one episode.")
        require_memory(16.0 * episodes * longest * self.spaces.observations, f"{episodes:,} episodes", "Ask for fewer.")
        return rollout.episodes(
            self._env, self.agent.policy(self.spaces, rng), episodes, int(rng.integers(2**31)), longest
        )

    def simulate(self, episodes: int, *, seed: int | None = None) -> pl.DataFrame:
        """A demos table of the agent's episodes. Each one's last row holds its final observation."""
        runs = self._run(episodes, seed)
        lengths = np.array([len(run.observations) for run in runs])
        last, seen = np.cumsum(lengths) - 1, np.concatenate([run.observations for run in runs])
        actions = self.spaces.decode(np.concatenate([np.vstack([run.actions, run.actions[:1]]) for run in runs]))  # type: ignore[index, list-item]
        ended = np.zeros(len(seen), bool)
        ended[last - 1] = [run.ended for run in runs]
        names = ["action"] if self.spaces.choices else [f"action_{i}" for i in range(self.spaces.actions)]
        return pl.DataFrame(
            [
                pl.Series("episode", np.repeat(np.arange(episodes), lengths)),
                pl.Series("step", np.concatenate([np.arange(length) for length in lengths])),
                *(pl.Series(f"obs_{i}", column) for i, column in enumerate(seen.T)),
                *(
                    pl.Series(name, column).scatter(last, None)
                    for name, column in zip(names, actions.reshape(len(seen), -1).T, strict=True)
                ),
                pl.Series("terminated", ended),
            ]
        )

    def _distance(self, profile: Array) -> float:
        judge, policy = Judge(*self.judged), rollout.random_policy(self.spaces, np.random.default_rng(0))
        random = rollout.episodes(self._env, policy, 10, 0, judge.horizon)
        return judge(self._run(10, 0, judge.horizon), profile) / max(judge(random, profile), 1e-12)

    def score(self, demos: Any, *, columns: Mapping[str, Any] | None = None) -> Score:
        """How far the agent's behaviour lies from these episodes: 0 is alike, 1 is as far as random."""
        shown, notes = read_episodes(demos, self._env, Reader(columns))
        distance = self._distance(Judge(*self.judged).profile(shown))
        table = pl.DataFrame(
            {"weight": [own.weight for own in shown], "decisions": [own.decisions for own in shown]}
        ).with_row_index("episode")
        return Score(
            None,
            count(table["weight"] @ table["decisions"]),
            count(table["weight"].sum()),
            table,
            {"distance": distance},
            self.warnings[: not self.converged] + notes,
        )

    def train(
        self,
        env: Any = None,
        *,
        arguments: Mapping[str, float] | None = None,
        steps: int | None = None,
        seed: int | None = None,
        progress: Progress = quiet,
    ) -> "SimulatorFit":
        """The same reward with a fresh agent, trained on it with no demonstrations, perhaps in a changed `env`."""
        from .fitting import train_fresh

        unchanged = not arguments and (env is None or env == self.env_id or env is self.given[0])
        if env is None and self.given[0] is None:
            env, arguments = self.env_id or self._env, {**self.arguments, **(arguments or {})}
        made = make(env := self.given[0] if env is None else env, arguments)
        self.spaces.require(Spaces.of(made))
        agent, rounds = train_fresh(
            made, self.settings, self._inputs, self.learned, steps or self.settings.fresh_steps, seed or 0, progress
        )
        if agent is None:
            raise FitError("Training diverged on this reward.")
        trained = f"a fresh agent, trained on the frozen reward for {rounds['step'][-1]:,} steps,"
        converged, reason = verdict = self.verdict or (self.converged, self.reason)
        fresh = replace(
            self,
            verdict=verdict,
            converged=converged,
            env_id=plain_id(env, made),
            arguments=arguments or {},
            agent=agent,
            reason=f"{trained} has no demonstrations to be judged by" if converged else reason,
            rounds=rounds,
            measures={"learned_reward_a_step": float(rounds["learned_reward"].to_numpy().max())},
            given=(custom(env, made), self.given[1]),
            profile=self.profile if unchanged else None,
        )
        if fresh.profile is None:
            return fresh
        distance, floor = fresh._distance(fresh.profile), self.measures["distance_between_demonstrations"]
        measures = {"distance": distance, "distance_between_demonstrations": floor, **fresh.measures}
        if passes(distance, floor):
            return replace(
                fresh, converged=True, reason=f"{trained} behaves like the demonstrations", measures=measures
            )
        reason = f"{trained} does not yet behave like the demonstrations; try more --steps, or another --seed"
        warnings.warn(f"The agent cannot be trusted: {reason}.", FitWarning, stacklevel=2)
        return replace(fresh, converged=False, reason=reason, measures=measures)

    def summary(self) -> Summary:
        facts = [
            ("environment", self.env_id or "custom"),
            ("reward sees", "state and action" if self.with_actions else "state"),
        ]
        facts += [("an ending is worth", cell(self.ending))] + [
            (name.replace("_", " "), cell(value)) for name, value in self.measures.items()
        ]
        tables = (
            (("Weights", pl.DataFrame({"feature": self.names, "weight": list(self.weights.values())})),)
            if self.weights
            else ()
        )
        verdict = f"{'Converged' if self.converged else 'NOT CONVERGED'}: {self.reason}."
        return Summary(
            f"{'Linear' if self.weights else 'Neural'} reward, fitted by sampled maximum entropy",
            verdict,
            self.converged,
            tuple(facts),
            tables,
            self.notes,
        )

    def to_dict(self) -> dict[str, Any]:
        nothing = dict.fromkeys(self.weights)
        known = {name: getattr(self, name) for name in ("log_likelihood", "converged", "reason", "warnings", "ending")}
        return plain(
            {
                "env": self.env_id,
                "weights": self.weights,
                "std_errors": nothing,
                "robust_std_errors": nothing,
                **known,
                **self.measures,
            }
        )

    def save(self, path: FilePath) -> None:
        storage.save(replace(self, given=(None, None)), path)
