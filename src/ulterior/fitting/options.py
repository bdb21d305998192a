"""The options of a fit, and which of them apply to which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ..errors import InputError, listing
from ..interfaces import Progress, quiet
from ..results.fit import LIKELIHOODS

METHODS = (*LIKELIHOODS, "apprenticeship", "max-margin", "divergence-margin", "lagrangian")
_CHOICES = {
    "method": METHODS,
    "reward": ("linear", "tabular", "neural"),
    "per": ("pair", "turn", "state", "link"),
    "divergence": ("disagreement", "kl"),
}
_LEAST = {"history": 1, "max_iterations": 1, "bootstrap": 10, "folds": 2, "seed": 0}
_POSITIVE = ("ridge", "penalty", "learning_rate", "multiplier", "tolerance", "slack_cost")


def flag(name: str) -> str:
    return "--" + {"client": "scheduler", "scaling": "no-scaling", "bins": "bin"}.get(name, name).replace("_", "-")


def refuse(given: Mapping[str, Any], where: str) -> None:
    """Refuse whichever of these options was given."""
    for name, value in given.items():
        if value is not None:
            raise InputError(f"{flag(name)} has no effect {where}.")


def names(value: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in (value.split(",") if isinstance(value, str) else value or ()) if name.strip())


@dataclass(frozen=True, kw_only=True)
class Options:
    """None means not given. docs/reference.md describes each."""

    method: str = "causal"
    reward: str | None = None
    use: str | Sequence[str] | None = None
    categories: str | Sequence[str] | None = None
    fix: Mapping[str, float] | None = None
    ridge: float | None = None
    history: int | None = None
    per: str | None = None
    penalty: float | None = None
    learning_rate: float | None = None
    kinds: int | Sequence[int] | None = None
    divergence: str | None = None
    slack_cost: float | None = None
    multiplier: float | None = None
    rivals: Any = None
    start: Any = None
    scaling: bool | None = None
    tolerance: float | None = None
    max_iterations: int | None = None
    bootstrap: int | None = None
    folds: int | None = None
    seed: int | None = None
    client: Any = None
    progress: Progress = quiet

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"There is no option {listing(unknown)}. The options are {listing(known, 30)}.")
        given = (
            {"reward": "tabular", **{k: v for k, v in given.items() if v is not None}} if given.get("per") else given
        )
        idle = {"ridge": 0, "history": 0, "scaling": True, "fix": {}}
        options = cls(
            **{
                name: value
                for name, value in given.items()
                if value is not None and not (name in idle and value == idle[name])
            }
        )
        for name, choices in _CHOICES.items():
            if getattr(options, name) not in (None, *choices):
                raise InputError(f"{flag(name)} is {getattr(options, name)!r}; choose from {listing(choices)}.")
        for name, least in _LEAST.items():
            if (value := getattr(options, name)) is not None and not (
                isinstance(value, int | np.integer) and value >= least
            ):
                raise InputError(f"{flag(name)} is {value}; it must be a whole number, at least {least}.")
        for name in _POSITIVE:
            if (value := getattr(options, name)) is not None and not (
                value > 0 and (value < np.inf or name == "slack_cost")
            ):
                raise InputError(f"{flag(name)} is {value}; it must be a positive number.")
        if options.kinds is not None and not (
            options.counts and min(options.counts) >= 1 and 2 <= max(options.counts) <= 20
        ):
            raise InputError(
                f"--kinds is {options.kinds}; give a number from 2 to 20, or several to compare, such as 1,2,3."
            )
        return options

    @property
    def counts(self) -> list[int]:
        """The numbers of kinds to try."""
        return [] if self.kinds is None else sorted({int(count) for count in np.atleast_1d(self.kinds)})

    @property
    def likelihood(self) -> bool:
        return self.method in LIKELIHOODS

    def most(self, default: int) -> int:
        return self.max_iterations or default

    def settled(self, has_features: bool, network: bool, estimated: bool) -> "Options":
        """With the reward decided, after refusing every option that would have no effect."""
        reward = self.reward or ("linear" if has_features else "tabular")
        if not has_features and reward != "tabular":
            raise InputError(f"A {reward} reward needs features. Give --features, or use --reward tabular.")
        if reward != "linear" and self.method not in (*LIKELIHOODS, "lagrangian"):
            raise InputError(
                f"--method {self.method} needs features and a linear reward. For other rewards use --method lagrangian."
            )
        if self.per in (("pair", "state") if network else ("turn", "link")):
            raise InputError(
                f"--per {self.per} is not for this kind of world. Use {'turn or link' if network else 'pair or state'}."
            )
        if self.method == "lagrangian" and self.slack_cost == np.inf:
            raise InputError(
                "--method lagrangian needs a finite --slack-cost. Use divergence-margin for the hard constraint."
            )
        linear, likelihood, divergent = (
            reward == "linear",
            self.likelihood,
            self.method in ("divergence-margin", "lagrangian"),
        )
        single, resampled = self.kinds is None, self.bootstrap or self.folds
        applies = {
            "fix": (likelihood, "a likelihood method"),
            "ridge": (likelihood and linear, "a linear reward and a likelihood method"),
            "kinds": (likelihood and linear, "a linear reward and a likelihood method"),
            "per": (reward == "tabular", "--reward tabular"),
            "penalty": (reward == "tabular" and likelihood, "--reward tabular and a likelihood method"),
            "learning_rate": (reward == "neural" and likelihood, "--reward neural and a likelihood method"),
            "divergence": (divergent, "--method divergence-margin or lagrangian"),
            "slack_cost": (
                divergent and self.multiplier is None,
                "--method divergence-margin, or lagrangian with no --multiplier",
            ),
            "multiplier": (self.method == "lagrangian", "--method lagrangian"),
            "rivals": (self.method == "max-margin", "--method max-margin"),
            "scaling": (not likelihood, "a margin method"),
            "tolerance": (
                not likelihood and linear and self.rivals is None,
                "a margin method, a linear reward and no --rivals",
            ),
            "max_iterations": (self.rivals is None, "no --rivals"),
            "bootstrap": (linear and single, "one linear reward"),
            "folds": (single, "one kind of demonstrator"),
            "seed": (
                not linear or not single or resampled or (estimated and likelihood),
                "a fit that draws random numbers",
            ),
            "client": (resampled or (network and likelihood), "--bootstrap, --folds, or a likelihood on a network"),
        }
        for name, (applicable, where) in applies.items():
            refuse({} if applicable else {name: getattr(self, name)}, f"here: it needs {where}")
        return replace(self, reward=reward)
