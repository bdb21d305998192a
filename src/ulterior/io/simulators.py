"""A simulator's sections of a model file. They are apart because they need Gymnasium."""

from ..data.archive import Document
from ..rewards.steps import StepReward
from ..worlds.base import BaseWorld
from ..worlds.simulator.agent import Agent
from ..worlds.simulator.judge import Judge
from ..worlds.simulator.reward import LearnedReward
from ..worlds.simulator.settings import Settings
from ..worlds.simulator.spaces import Scaling, Spaces
from ..worlds.simulator.stage import Pilot
from ..worlds.simulator.world import Simulator
from .keys import pick

_WORLD = "env_id arguments with_actions needs_features"
_SETTINGS = (
    "steps fresh_steps random_steps width batch learning_rate discount tracking temperature smoothness normalised "
    "scattered"
)


def write_world(world: BaseWorld) -> Document:
    assert isinstance(world, Simulator)
    return {**pick(world, _WORLD), "spaces": pick(world.spaces, "observations choices low high")}


def read_world(section: Document) -> Simulator:
    return Simulator(**{key: section[key] for key in _WORLD.split()}, spaces=Spaces(**section["spaces"]))


def _write_scaled(part: LearnedReward | Agent | Judge, keys: str) -> Document:
    return {"scaling": pick(part.scaling, "centre scale"), **pick(part, keys)}


def _read_scaled(section: Document) -> Document:
    return section | {"scaling": Scaling(**section["scaling"])}


def write_trained(reward: StepReward, pilot: Pilot) -> Document:
    assert reward.function is not None
    return {
        "reward": _write_scaled(reward.function, "layers absorbing discount"),
        "agent": _write_scaled(pilot.agent, "layers"),
        "judge": _write_scaled(pilot.judge, "horizon"),
        "settings": pick(pilot.settings, _SETTINGS),
        **pick(pilot, "profile verdict"),
    }


def read_trained(section: Document) -> tuple[LearnedReward, Pilot]:
    agent, judge = Agent(**_read_scaled(section["agent"])), Judge(**_read_scaled(section["judge"]))
    pilot = Pilot(agent, Settings(**section["settings"]), judge, section["profile"], section["verdict"])
    return LearnedReward(**_read_scaled(section["reward"])), pilot
