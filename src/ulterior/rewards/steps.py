"""A reward on the steps of a simulator, whose moves cannot be listed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..errors import InputError
from ..kernels.jit import Array
from .base import Pullback, Reward

if TYPE_CHECKING:
    from ..worlds.simulator.reward import LearnedReward


@dataclass(frozen=True, eq=False)
class StepReward(Reward):
    """A function of what it sees of a step. Its `features` only name those inputs."""

    neural: bool
    is_exact: bool = False  # whether the observations are listed, and plans made on counted moves
    tabular: bool = False
    function: "LearnedReward | None" = None  # once it is trained

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "neural" if self.neural else "tabular" if self.tabular else "linear"

    @property
    def names(self) -> tuple[str, ...]:
        return super().names if self.kind == "linear" else ()

    def __call__(self, values: Array) -> tuple[Array, Pullback]:
        raise InputError("A simulator's moves cannot be listed. Ask its reward about observations instead.")

    def fitted(self, values: Array) -> "LearnedReward | None":
        return self.function
