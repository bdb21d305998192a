"""Format 3, as docs/model-file.md describes it. No class's name is in a file, and only the keys listed here are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..choice.base import Apprentice, Choice, Parameter, Tally
from ..data import archive
from ..data.archive import Document
from ..data.design import Design
from ..data.features import Features, Selection
from ..data.files import FilePath
from ..errors import InputError
from ..estimators.estimate import Diagnostics, Estimate, Uncertainty
from ..estimators.record import Record
from ..kernels.jit import Array
from ..models.model import Model, Prior
from ..options import Options
from ..rewards.base import LinearReward, Reward
from ..rewards.neural import NeuralReward
from ..rewards.steps import StepReward
from ..rewards.tabular import TabularReward
from ..worlds.base import BaseWorld
from ..worlds.starts import Starts
from . import older, populations, worlds
from .keys import SELECTION, entries, pick, rebuilt

_DIAGNOSTICS = (
    "converged judged reason iterations bounded determined certificate measures rounds candidates folds notes"
)
_UNCERTAINTY = "covariances added draws profiles posterior pieces"
_APPRENTICE = "shares weights policy step move visits"
_RECORD = (
    "episodes decisions digest notes gaps log_likelihood uniform_log_likelihood by_episode least_likely totals "
    "membership intentions comparisons units irregularities"
)
_REWARDS: dict[str, tuple[type[Reward], str]] = {
    "linear": (LinearReward, ""),
    "tabular": (TabularReward, "per_place"),
    "neural": (NeuralReward, "mean spread widths"),
    "steps": (StepReward, "neural is_exact tabular"),
}


class Saved(NamedTuple):
    estimate: Estimate
    record: Record
    columns: Mapping[str, Sequence[str]]


def _write_reward(reward: Reward) -> Document:
    for name, (cls, keys) in _REWARDS.items():
        if type(reward) is cls:
            return {"type": name, **pick(reward.features.selection, SELECTION), **pick(reward, keys)}
    raise InputError(f"A model file holds no code, so a reward of your own ({type(reward).__name__}) cannot be saved.")


def _read_reward(section: Document, world: BaseWorld) -> Reward:
    cls, keys = _REWARDS[section["type"]]
    features = Features(world, Selection(**entries(section, SELECTION, optional=True)))
    return cls(world, features, **entries(section, keys, optional=True))


def _write_record(record: Record) -> Document:
    return {
        **pick(record, _RECORD),
        "starts": pick(record.starts, "first last weights unit entry visited"),
        "tally": pick(record.tally, "layer move times"),
        "design": pick(record.design, "frequency person scale"),
        "kinds": [_write_record(kind) for kind in record.kinds],
    }


def _read_record(section: Document) -> Record:
    parts: dict[str, Any] = {
        "starts": Starts(**section["starts"]),
        "tally": rebuilt(Tally, section["tally"]),
        "design": Design(**section.get("design", {})),
        "kinds": tuple(map(_read_record, section["kinds"])),
    }
    return Record(**section | parts)


def save(saved: Saved, world: BaseWorld, path: FilePath) -> None:
    estimate = saved.estimate
    model, reward = estimate.model, estimate.model.reward
    document = {
        "world": worlds.write(world, reward.features.selection),
        "reward": _write_reward(reward),
        "choice": _write_choice(model.choice),
        **populations.write(model.population),
        "prior": pick(model.prior, "ridge penalty"),
        "fixed": model.fixed,
        "method": estimate.method,
        "values": estimate.values,
        "diagnostics": pick(estimate.diagnostics, _DIAGNOSTICS),
        "uncertainty": pick(estimate.uncertainty, _UNCERTAINTY),
        "record": _write_record(saved.record),
        "columns": saved.columns,
    }
    if isinstance(estimate.policy, Apprentice):
        document["apprentice"] = pick(estimate.policy, _APPRENTICE)
    if isinstance(reward, StepReward):
        from . import simulators

        document["trained"] = simulators.write_trained(reward, estimate.policy)
    archive.write(document, path)


def _write_choice(choice: Choice) -> Document:
    unbounded = [parameter.name for parameter in choice.parameters if not parameter.is_share]
    return {"rule": choice.rule, "parameters": choice.names, "unbounded": unbounded}


def _read_choice(section: Document, values: Array) -> Choice:
    """Each parameter starts at the value that it has."""
    pairs, unbounded = zip(section["parameters"], values.tolist(), strict=False), section.get("unbounded", ())
    return Choice(
        section["rule"], tuple(Parameter(name, value, is_share=name not in unbounded) for name, value in pairs)
    )


def _read(document: Document, options: Options) -> Saved:
    world = worlds.read(document["world"]).attached(options)
    reward, values = _read_reward(document["reward"], world), document["values"]
    policy: Any = rebuilt(Apprentice, document.get("apprentice"))
    if isinstance(reward, StepReward):
        from . import simulators

        function, policy = simulators.read_trained(document["trained"])
        reward = replace(reward, function=function)
    choice = _read_choice(document["choice"], values[len(reward.start) :])
    model = Model(reward, choice, populations.read(document), Prior(**document["prior"]), document["fixed"])
    diagnostics, uncertainty = Diagnostics(**document["diagnostics"]), Uncertainty(**document["uncertainty"])
    if any(np.shape(matrix) != (len(model.named.names),) * 2 for matrix in uncertainty.covariances.values()):
        raise ValueError("the errors do not match the parameters")
    estimate = Estimate(document["method"], model, values, diagnostics, uncertainty, policy)
    return Saved(estimate, _read_record(document["record"]), document["columns"])


def load(path: FilePath, options: Options) -> Saved:
    """`options` has the code that the world needs again, if any."""
    with archive.reading(path) as (version, content, array):
        document = archive.decode(content, array) if version == archive.VERSION else older.convert(content, array)
        if "world" not in document:
            raise InputError(f"{path} holds no fitted model.")
        return _read(document, options)
