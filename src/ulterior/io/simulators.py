"""A simulator's sections of a model file. They are apart because they need Gymnasium."""

from ..data.archive import Document
from ..rewards.steps import StepReward
from ..worlds.base import BaseWorld
from ..worlds.simulator.agent import Agent
from ..worlds.simulator.judge import Judge, Traces
from ..worlds.simulator.reward import LearnedReward, Network
from ..worlds.simulator.settings import Settings
from ..worlds.simulator.spaces import Spaces
from ..worlds.simulator.stage import Pilot
from ..worlds.simulator.verdict import Evidence
from ..worlds.simulator.view import Lens, Picture, View
from ..worlds.simulator.world import Simulator
from .keys import entries, pick

_WORLD = "env_id arguments with_actions needs_features"
_SETTINGS = (
    "steps fresh_steps random_steps width batch learning_rate discount tracking temperature smoothness normalised "
    "scattered anchor detours merciful"
)


def write_world(world: BaseWorld) -> Document:
    assert isinstance(world, Simulator)
    return {**pick(world, _WORLD), "spaces": pick(world.spaces, "observations choices low high")}


def read_world(section: Document) -> Simulator:
    return Simulator(**entries(section, _WORLD), spaces=Spaces(**section["spaces"]))


def _write_viewing(part: Network | Agent | Judge, keys: str) -> Document:
    view = {**pick(part.view, "centre scale pairs"), "lens": pick(part.view.lens, "picture filters bias")}
    return {"scaling": view, **pick(part, keys)}


def _read_view(section: Document) -> View:
    view, lens = section["scaling"], section["scaling"].get("lens")
    return View(**view | {"lens": lens and Lens(Picture(*lens["picture"]), lens["filters"], lens["bias"])})


def _read_network(section: Document) -> Network:
    return Network(_read_view(section), section["layers"])


def write_trained(reward: StepReward, pilot: Pilot) -> Document:
    function, evidence = reward.function, pilot.evidence
    assert function is not None
    return {
        "reward": {**_write_viewing(function.step, "layers"), **pick(function, "absorbing discount unit")},
        "ending": function.last and _write_viewing(function.last, "layers"),
        "agent": _write_viewing(pilot.agent, "layers"),
        "judge": _write_viewing(pilot.judge, "horizon"),
        "settings": pick(pilot.settings, _SETTINGS),
        "traces": evidence and pick(evidence.shown, "time finals ended weights"),
        "held_out": pick(evidence, "observations actions"),
        "verdict": pilot.verdict,
    }


def read_trained(section: Document) -> tuple[LearnedReward, Pilot]:
    reward, ending, traces = section["reward"], section.get("ending"), section.get("traces")
    last = None if ending is None else _read_network(ending)
    function = LearnedReward(
        _read_network(reward), reward["discount"], reward["absorbing"], last, reward.get("unit", 1.0)
    )
    judge = Judge(_read_view(section["judge"]), section["judge"]["horizon"])
    evidence = None if traces is None else Evidence(Traces(**traces), **section.get("held_out", {}))
    agent = Agent(*_read_network(section["agent"]))
    return function, Pilot(agent, Settings(**section["settings"]), judge, evidence, section["verdict"])
