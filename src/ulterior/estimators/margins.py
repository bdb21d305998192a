"""Margins that grow with a policy's divergence from the expert, solved exactly or by gradient steps.

Both minimise ½‖ψ‖² + C max(0, h(ψ)), where the violation h(ψ) = max over π of
ψ · (μ(π) − μ_E) + D(π, π_E) is one planning problem. Each best response is a plane under h, so the
same problem with only the planes found gives a lower bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from ..choice.base import Contest, Response
from ..errors import FitError, InputError
from ..kernels.jit import Array
from ..models.model import Model
from ..options import Progress
from ..rewards.base import Pullback
from ..worlds.base import Demonstrations
from .estimate import Diagnostics, Estimate
from .scaled import MarginMethod, Scaled

MOST_COST = 1e5  # Past this, rounding in a violation outweighs the norm of the weights.
_NO_SOLUTION = (
    "The hard constraint has no solution: no reward puts the expert ahead of every policy by that "
    "policy's divergence. Allow slack with a finite `slack_cost`, such as the default of 1."
)
_GAINFUL_CYCLES = "No weights were found that make every cycle cost enough. Add a constant cost for each step to `use`."


class _Planes:
    """Constraints slope · ψ + height ≤ ξ from policies, and ≤ 0 from cycles. If `signed`, ξ may be negative."""

    def __init__(self, size: int, cost: float, signed: bool = False) -> None:
        self.size = size
        self.cost = cost
        self.signed = signed
        self.rows = np.empty((0, size + 2))  # the slope, the factor of ξ, and the height

    def add_policy(self, slope: Array, height: float) -> None:
        self.rows = np.vstack([self.rows, [*slope, -1.0, height]])

    def add_cycles(self, slopes: Array, heights: Array) -> None:
        # A cycle is held a little below 0, or the solver's tolerance would let it come back.
        self.rows = np.vstack([self.rows, np.column_stack([slopes, np.zeros(len(slopes)), heights + 1e-7])])

    def solve(self) -> tuple[Array, float]:
        """The best weights under these planes, and a lower bound on the whole problem."""
        import clarabel

        hard = np.isinf(self.cost)
        slack = np.eye(self.size + 2)[-2]
        rows = self.rows.copy() if self.signed else np.vstack([self.rows, -slack])
        if hard:
            rows[:, -2] = 0
        settings = clarabel.DefaultSettings()
        settings.verbose = False
        settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = 1e-11
        quadratic = sp.diags_array(np.append(np.ones(self.size), 1.0 if hard else 0.0), format="csc")
        linear = slack[:-1] * (0 if hard else self.cost)
        constraints = sp.csc_array(rows[:, :-1]), -rows[:, -1], [clarabel.NonnegativeConeT(len(rows))]
        solution = clarabel.DefaultSolver(quadratic, linear, *constraints, settings).solve()
        point = np.array(solution.x[:-1])
        if "Infeasible" in str(solution.status) or not np.abs(point).max() < 1e8:
            if not hard and (self.rows[:, -2] != 0).all():
                raise FitError(f"The quadratic program could not be solved ({solution.status}). Lower `slack_cost`.")
            raise FitError(_NO_SOLUTION if hard else _GAINFUL_CYCLES)
        if len(self.rows) > 4 * self.size + 40:  # Forget the quarter that matter least.
            prices = np.array(solution.z[: len(self.rows)])
            self.rows = self.rows[np.sort(np.argsort(prices)[len(self.rows) // 4 :])]
        return point, float(solution.obj_val_dual)


class _Best(NamedTuple):
    objective: float
    point: Array
    slack: float
    visits: Array


def _hopeless(contest: Contest, rewards: Array, point: Array, price: float, upper: float) -> float:
    """A policy with this much reward plus divergence shows that `point` is no better than the best so far."""
    if np.isinf(upper) or np.isinf(price):
        return np.inf
    return float(contest.expert @ rewards + (upper + 1e-9 * abs(upper) - point @ point / 2) / price)


def _certificate(best: _Best, lower: float | None) -> dict[str, float | None]:
    upper = best.objective
    gap = None if lower is None else upper - lower
    return {"objective": upper, "lower_bound": lower, "upper_bound": upper, "gap": gap, "slack": best.slack}


def _rounds(history: list[tuple[int, float | None, float]]) -> pl.DataFrame:
    return pl.DataFrame(history, {"round": pl.Int64, "lower": pl.Float64, "upper": pl.Float64}, orient="row")


@dataclass(frozen=True, kw_only=True)
class _DivergenceMethod(MarginMethod):
    divergence: str = "disagreement"
    cost: float = 1.0

    def __post_init__(self) -> None:
        if MOST_COST < self.cost < np.inf:
            raise InputError(
                f"`slack_cost` is {self.cost:g}, and above {MOST_COST:g} rounding would decide the answer. "
                "Lower it, or give `slack_cost=inf` for the hard constraint."
            )


@dataclass(frozen=True, kw_only=True)
class DivergenceMargin(_DivergenceMethod):
    """Cutting planes, until the duality gap is `tolerance` times the objective."""

    tolerance: float = 1e-7
    most: int = 2000

    def _objective(self, point: Array, violation: float, expert: Array) -> float:
        if np.isfinite(self.cost):
            return float(point @ point / 2 + self.cost * violation)
        is_met = violation <= 1e-7 * (1 + np.abs(expert) @ np.abs(point))
        return float(point @ point / 2) if is_met else np.inf

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        reward, contest = self.begin(model, demos, self.divergence)
        expert = reward.totals(contest.expert)
        planes = _Planes(len(expert), self.cost)
        point, lower, converged = reward.zero, 0.0, False
        best = _Best(np.inf, point, np.inf, np.zeros_like(contest.expert))
        history: list[tuple[int, float | None, float]] = []
        while len(history) < self.most and not converged:
            rewards, _ = reward(point)
            response = contest.respond(
                rewards, self.tolerance, _hopeless(contest, rewards, point, self.cost, best.objective)
            )
            if response.bounded:
                visits = response.by_move
                slope = reward.totals(visits) - expert
                planes.add_policy(slope, response.divergence[0])
                violation = max(0.0, float(slope @ point + response.divergence[0]))
                objective = self._objective(point, violation, expert)
                if objective < best.objective or np.isinf(best.objective):
                    best = _Best(objective, point, violation, visits)
            else:
                planes.add_cycles(*reward.worst_cycles(response, point))
            target, bound = planes.solve()
            before, upper = lower, best.objective
            lower = min(max(lower, bound), upper)
            history.append((len(history) + 1, lower, upper))
            progress(f"round {len(history)}: objective between {lower:.6g} and {upper:.6g}")
            converged = upper - lower <= self.tolerance * max(lower, 1e-3)
            # The planes' own optimum jumps about. A point on the way there cuts deeper and plans faster.
            cautious = np.isfinite(upper + self.cost) and lower > before + 0.01 * (upper - before)
            point = best.point + 0.3 * (target - best.point) if cautious else target
        reason = "the duality gap closed" if converged else f"it reached the limit of {self.most} rounds"
        diagnostics = Diagnostics(
            converged, reason, len(history), certificate=_certificate(best, lower), rounds=_rounds(history)
        )
        return self.estimate(model, reward.values(best.point), diagnostics, reward.compared(contest, best.visits))


class _Descent(NamedTuple):
    best: _Best
    multiplier: float
    lower: float | None
    converged: bool
    history: list[tuple[int, float | None, float]]


@dataclass(frozen=True, kw_only=True)
class Lagrangian(_DivergenceMethod):
    """Steps along the unit subgradient of ½‖θ‖² + λ h(θ), with λ fixed or rising with h.

    Steps shrink as 1/√t, and start again from the best iterate, shorter, when they stop finding better ones.
    """

    multiplier: float = 0.0  # λ, or 0 to let it move between 0 and the cost
    tolerance: float = 1e-2
    most: int = 1000

    def __post_init__(self) -> None:
        if self.cost == np.inf:
            raise InputError(
                "`method='lagrangian'` needs a finite `slack_cost`. Use divergence-margin for the hard constraint."
            )
        super().__post_init__()

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        reward, contest = self.begin(model, demos, self.divergence)
        point = reward.zero.copy()
        if not model.reward.linear and model.reward.names:  # A richer reward starts from its linear part.
            linear = Scaled(model.linear_part.reward, self.scaling)
            point[: len(linear.zero)] = self._descend(linear, contest, linear.zero, progress).best.point
        best, multiplier, lower, converged, history = self._descend(reward, contest, point, progress)
        if converged:
            reason, notes = "the duality gap closed", []
        else:
            reason = f"it took all {self.most} steps" if len(history) == self.most else "the steps stopped gaining"
            state = "only a linear reward has a lower bound"
            if lower is not None:
                gap = best.objective - lower
                state = f"the duality gap is {gap:.3g}, {gap / max(abs(best.objective), 1e-300):.1%} of the objective"
            notes = [f"The steps ended short of a proof: {state}."]
        certificate = _certificate(best, lower) | {"multiplier": multiplier}
        diagnostics = Diagnostics(
            converged,
            reason,
            len(history),
            bounded=True,
            certificate=certificate,
            rounds=_rounds(history),
            notes=tuple(notes),
        )
        return self.estimate(model, reward.values(best.point), diagnostics, reward.compared(contest, best.visits))

    def _respond(
        self, reward: Scaled, contest: Contest, planes: _Planes, point: Array, upper: float, reach: float
    ) -> tuple[Array, Array, Pullback, Response]:
        """The nearest point at which no cycle gains, its rewards and their pullback, and the best response there."""
        for _ in range(200):
            rewards, pullback = reward(point)
            response = contest.respond(rewards, self.tolerance, _hopeless(contest, rewards, point, planes.cost, upper))
            if response.bounded:
                return point, rewards, pullback, response
            # Step straight back to where the cycle that gains the most loses a little.
            gains = response.visits @ rewards + response.divergence
            worst = gains.argmax()
            slope = pullback(response.visits[[worst]].toarray()[0])
            if reward.reward.linear:
                planes.add_cycles(slope[None], response.divergence[[worst]])
            point = point - slope * (1.05 * gains[worst] + 1e-3 * reach) / max(slope @ slope, 1e-12)
        raise FitError(_GAINFUL_CYCLES)

    def _descend(self, reward: Scaled, contest: Contest, point: Array, progress: Progress) -> _Descent:
        price = self.multiplier or self.cost
        planes = _Planes(len(point), price, signed=self.multiplier > 0)
        best = _Best(np.inf, point, np.inf, contest.expert)
        multiplier = best_multiplier = price
        lower, converged = None, False
        history: list[tuple[int, float | None, float]] = []
        reach, age, idle, patience = 1.0, 0, 0, 10 + min(len(point), 30)
        while len(history) < self.most and not converged and reach > 1e-3 * np.linalg.norm(best.point) + 1e-6:
            count = len(history) + 1
            age += 1
            idle += 1
            point, rewards, pullback, response = self._respond(reward, contest, planes, point, best.objective, reach)
            visits = response.by_move
            violation = float((visits - contest.expert) @ rewards + response.divergence[0])
            slope = pullback(visits - contest.expert)
            objective = float(point @ point / 2 + price * (violation if self.multiplier else max(violation, 0.0)))
            if objective < best.objective:
                if objective <= best.objective - 1e-3 * abs(objective):
                    idle = 0
                best = _Best(objective, point, max(violation, 0.0), visits)
                best_slope, best_multiplier = slope, multiplier
            if reward.reward.linear:
                planes.add_policy(slope, response.divergence[0])
                if count % 10 == 0 or count == self.most or idle >= patience:
                    lower = min(max(planes.solve()[1], -np.inf if lower is None else lower), best.objective)
                    converged = best.objective - lower <= self.tolerance * max(abs(best.objective), 1e-3)
            history.append((count, lower, best.objective))
            progress(f"step {count}: objective {best.objective:.6g}")
            if not self.multiplier:
                multiplier = float(np.clip(multiplier + self.cost * np.sign(violation) / np.sqrt(count), 0, self.cost))
            if idle >= patience:
                point, slope = best.point, best_slope
                reach, age, idle = reach / 3, 1, 0
            direction = point + multiplier * slope
            point = point - reach / np.sqrt(age) * direction / max(float(np.linalg.norm(direction)), 1e-300)
        return _Descent(best, best_multiplier, lower, converged, history)
