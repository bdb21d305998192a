"""Trying agents out, and saying whether one behaves like the demonstrations."""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import Array
from . import rollout
from .agent import Agent
from .environments import Env
from .judge import Judge, Share, Traces, how_ended, how_long, imprecision, mistakes, where
from .rollout import Episode
from .spaces import Spaces

_LIMIT = 0.25  # the share of the way to random behaviour that passes
_SHARP = 0.15  # the most blur with which a measure can tell a good agent from a poor one
_LOOSE = 0.15  # the imprecision that passes
_STEPS = 10_000  # that a verdict rests on, within the limits on its episodes
_FAULTS = {"distance": "spends its time elsewhere", "duration": "lasts another time", "endings": "ends differently"}


class Evidence(NamedTuple):
    """What a model keeps of its demonstrations, to judge agents by."""

    shown: Traces
    observations: Array | None = None  # of held-out decisions
    actions: Array | None = None

    @classmethod
    def of(cls, judge: Judge, episodes: list[Episode], held: list[Episode]) -> "Evidence":
        if not held or held[0].actions is None:
            return cls(judge.traces(episodes))
        observations = np.concatenate([episode.observations[: episode.decisions] for episode in held])
        actions = np.concatenate([episode.actions for episode in held])
        stride = 1 + max(len(actions) // 2000, observations.size // 2**21)
        return cls(judge.traces(episodes), observations[::stride], actions[::stride])


class Verdict(NamedTuple):
    passes: bool
    reason: str
    judged: bool = True  # or else the demonstrations cannot tell


class Finding(NamedTuple):
    shares: dict[str, Share]  # those that the demonstrations allow
    mistakes: float | None  # on held-out decisions, if there are enough
    imprecision: float | None
    evidence: Evidence

    @property
    def measures(self) -> dict[str, float]:
        found = {name: share.value for name, share in self.shares.items()}
        others = {"imprecision": self.imprecision, "action_error": self.mistakes}
        return found | {name: value for name, value in others.items() if value is not None}

    @property
    def _decisive(self) -> dict[str, Share]:
        """Where the demonstrations make for an end, the way there is a matter of style."""
        others = {name: share for name, share in self.shares.items() if name != "distance"}
        return others if others and self.evidence.shown.aim_to_end else self.shares

    @property
    def unlikeness(self) -> float:
        """One number, for choosing between agents."""
        worst = max(0, *(share.value for share in self._decisive.values()))
        return worst + self.shares["distance"].value / 20 + (self.imprecision or 0) / 4

    def verdict(self, subject: str, advice: str, by_actions: bool = True) -> Verdict:
        """Whether it passes, and why. An agent that never saw the demonstrations may reach their states its own way."""
        unlike = f"{subject} does not yet behave like the demonstrations"
        # An agent that takes the very same actions differs from the demonstrations only by their luck.
        agrees = self.mistakes is not None and self.mistakes < 0.1
        for name, share in self._decisive.items():
            leeway = 2 * share.blur if agrees or share.blur > _SHARP else 0.0
            if share.value + share.error > _LIMIT + leeway and len(self.evidence.shown.weights) > 1:
                return Verdict(False, f"{unlike}: it {_FAULTS[name]}; {advice}")
        if by_actions and self.mistakes is not None and self.mistakes > 1:
            return Verdict(False, f"{unlike}: it takes other actions; {advice}")
        blurred = [name for name, share in self._decisive.items() if share.blur > max(_SHARP, _LIMIT - share.value)]
        is_sharp = not blurred or (blurred == ["distance"] and len(self._decisive) > 1)
        if len(self.evidence.shown.weights) < 3 or not (is_sharp or agrees):
            return Verdict(False, "so few demonstrations cannot tell a good agent from a poor one", judged=False)
        if (self.imprecision or 0) > _LOOSE:
            reason = f"{subject} is less precise than the demonstrations, which may or may not matter"
            return Verdict(False, reason, judged=False)
        return Verdict(
            True, f"{subject} behaves like the demonstrations, on episodes that played no part in choosing it"
        )


def try_out(env: Env, agent: Agent | None, count: int, seed: int, longest: int) -> list[Episode]:
    """Episodes of an agent, or of random behaviour. One seed gives the same first start to all."""
    policy = rollout.random_policy if agent is None else agent.policy
    return rollout.episodes(env, policy(Spaces.of(env), np.random.default_rng(seed)), count, seed, longest)


class Trials:
    """It counts the steps that it takes."""

    def __init__(self, env: Env, judge: Judge, evidence: Evidence, seed: int = 0) -> None:
        self.env = env
        self.judge = judge
        self.evidence = evidence
        self.steps = 0
        typical = judge.horizon * (1 - evidence.shown.shares @ evidence.shown.time[:, -1].real)
        self.count = int(np.clip(_STEPS / max(typical, 1), 20, 200))
        self.random = self._traces(None, 30, seed)

    def _traces(self, agent: Agent | None, count: int, seed: int) -> Traces:
        episodes = try_out(self.env, agent, count, seed, self.judge.horizon)
        self.steps += sum(episode.decisions for episode in episodes)
        return self.judge.traces(episodes)

    def __call__(self, agent: Agent, seed: int, effort: float = 1.0, evidence: Evidence | None = None) -> Finding:
        evidence = evidence or self.evidence
        shown, observations, actions = evidence
        groups = shown, self._traces(agent, round(effort * self.count), seed), self.random
        shares = {"distance": where(*groups), "duration": how_long(*groups), "endings": how_ended(*groups)}
        wrong = None
        if observations is not None and actions is not None and len(actions) >= 20:
            wrong = mistakes(agent, observations, actions, Spaces.of(self.env).choices > 0)
        return Finding({name: share for name, share in shares.items() if share}, wrong, imprecision(*groups), evidence)
