"""Margins that grow with a policy's divergence from the expert, solved exactly or by gradient steps.

Both minimise ½‖ψ‖² + C max(0, h(ψ)), where the violation h(ψ) = max over π of
ψ · (μ(π) − μ_E) + D(π, π_E) is one planning problem. Each best response is a plane under h, so the
same problem with only the planes found gives a lower bound.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl
import scipy.sparse as sp

from ..errors import FitError
from ..interfaces import Contest, Progress
from ..kernels.jit import Array
from ..rewards.families import Family, Linear
from .estimate import Estimate
from .matching import totals, worst_cycles

_NO_SOLUTION = (
    "The hard constraint has no solution: no reward puts the expert ahead of every policy by that "
    "policy's divergence. Allow slack with a finite --slack-cost, such as the default of 1."
)


class _Planes:
    """Constraints slope · ψ + height ≤ ξ from policies, and ≤ 0 from cycles."""

    def __init__(self, size: int, cost: float, signed: bool = False) -> None:
        self.size, self.cost, self.signed = size, cost, signed  # `signed` lets ξ be negative
        self.rows = np.empty((0, size + 2))

    def add(self, slopes: Array, heights: Array, bounded: bool) -> None:
        # A cycle is held a little below 0, or the solver's tolerance would let it come back.
        rows = np.column_stack([slopes, np.full(len(slopes), -1.0 * bounded), heights + 1e-7 * (not bounded)])
        self.rows = np.vstack([self.rows, rows])

    def solve(self) -> tuple[Array, float]:
        """The best weights under these planes, and a lower bound on the whole problem."""
        import clarabel

        hard, slack = np.isinf(self.cost), np.eye(self.size + 2)[-2]
        rows = np.vstack([self.rows, *[-slack] * (not self.signed)])
        rows[:, -2] *= not hard
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.tol_gap_abs, settings.tol_gap_rel, settings.tol_feas = (False, 1e-11, 1e-11, 1e-11)
        quadratic = sp.diags_array(np.append(np.ones(self.size), 1.0 * hard), format="csc")
        problem = quadratic, slack[:-1] * (0 if hard else self.cost), sp.csc_array(rows[:, :-1]), -rows[:, -1]
        solution = clarabel.DefaultSolver(*problem, [clarabel.NonnegativeConeT(len(rows))], settings).solve()
        weights, prices = np.array(solution.x[:-1]), np.array(solution.z[: len(self.rows)])
        if "Infeasible" in str(solution.status) or not np.abs(weights).max() < 1e8:
            cycles = "No weights make every cycle cost enough. Add a constant cost for each step to --use."
            raise FitError(_NO_SOLUTION if hard else cycles)
        if len(self.rows) > 4 * self.size + 40:
            self.rows = self.rows[np.sort(np.argsort(prices)[len(self.rows) // 4 :])]
        return weights, float(solution.obj_val_dual)


def _hopeless(contest: Contest, rewards: Array, point: Array, price: float, upper: float) -> float:
    """A policy with this much reward plus divergence shows that `point` is no better than the best so far."""
    if np.isinf(upper) or np.isinf(price):
        return np.inf
    return float(contest.expert @ rewards + (upper + 1e-9 * abs(upper) - point @ point / 2) / price)


def _rounds(history: Sequence[tuple[int, float | None, float]]) -> pl.DataFrame:
    return pl.DataFrame(history, {"round": pl.Int64, "lower": pl.Float64, "upper": pl.Float64}, orient="row")


def divergence_margin(
    contest: Contest, reward: Linear, cost: float, tolerance: float, most: int, progress: Progress
) -> Estimate:
    """Cutting planes, until the duality gap is `tolerance` times the objective."""
    expert, hard = reward.values @ contest.expert / reward.scale, np.isinf(cost)
    planes, weights, history = _Planes(len(expert), cost), reward.start, []
    upper, lower, best, rounds, converged = np.inf, 0.0, (weights, np.inf, 0 * expert), 0, False
    while rounds < most and not converged:
        rounds += 1
        rewards = reward(weights)[0]
        response = contest.respond(rewards, tolerance, _hopeless(contest, rewards, weights, cost, upper))
        if response.bounded:
            learner = totals(reward, response)
            violation = max(0.0, float((learner[0] - expert) @ weights + response.divergence[0]))
            planes.add(learner - expert, response.divergence, True)
            if hard:
                value = weights @ weights / 2 if violation <= 1e-7 * (1 + np.abs(expert) @ np.abs(weights)) else np.inf
            else:
                value = weights @ weights / 2 + cost * violation
            if value < upper or np.isinf(upper):
                upper, best = float(value), (weights, violation, learner[0])
        else:
            planes.add(*worst_cycles(reward, response, weights), False)
        before, (target, bound) = lower, planes.solve()
        lower = min(max(lower, bound), upper)
        history.append((rounds, lower, upper))
        progress(f"round {rounds}: objective between {lower:.6g} and {upper:.6g}")
        converged = bool(upper - lower <= tolerance * max(lower, 1e-3))
        # The planes' own optimum jumps about. A point on the way there cuts deeper and plans faster.
        cautious = np.isfinite(upper) and not hard and lower > before + 0.01 * (upper - before)
        weights = best[0] + 0.3 * (target - best[0]) if cautious else target
    certificate = {
        "objective": upper,
        "lower_bound": lower,
        "upper_bound": upper,
        "gap": upper - lower,
        "slack": best[1],
    }
    reason = "the duality gap closed" if converged else f"it reached the limit of {most} rounds"
    return Estimate(
        reward.weights(best[0]),
        converged,
        reason,
        rounds,
        counts=np.array([expert, best[2]]) * reward.scale,
        certificate=certificate,
        rounds=_rounds(history),
    )


def lagrangian(
    contest: Contest,
    reward: Family,
    linear: Linear,
    cost: float,
    multiplier: float | None,
    tolerance: float,
    most: int,
    progress: Progress,
) -> Estimate:
    """Steps along the unit subgradient of ½‖θ‖² + λ h(θ), with λ fixed or rising with h.

    Steps shrink as 1/√t, and start again from the best iterate, shorter, when they stop finding better ones.
    """
    fixed, convex, point = multiplier is not None, reward is linear, reward.start
    price = cost if multiplier is None else multiplier
    planes, history, weight = _Planes(len(point), price, signed=fixed), [], price
    upper, lower, best, steps, converged = np.inf, None, (point, np.inf, weight, contest.expert), 0, False
    reach, age, idle, patience = 1.0, 0, 0, 10 + min(len(point), 30)
    while steps < most and not converged and reach > 1e-3 * np.linalg.norm(best[0]) + 1e-6:
        steps, age, idle = steps + 1, age + 1, idle + 1
        for _ in range(200):
            rewards, pullback = reward(point)
            response = contest.respond(rewards, tolerance, _hopeless(contest, rewards, point, price, upper))
            if response.bounded:
                break
            # Step straight back to where the cycle that gains the most loses a little.
            gains = response.visits @ rewards + response.divergence
            slope = pullback(response.visits[[worst := gains.argmax()]].toarray()[0])
            if convex:
                planes.add(slope[None], response.divergence[[worst]], False)
            point = point - slope * (1.05 * gains[worst] + 1e-3 * reach) / max(slope @ slope, 1e-12)
        else:
            raise FitError(
                "No weights were found that make every cycle cost enough. Add a constant cost for each step to --use."
            )
        visits = np.bincount(response.visits.indices, response.visits.data, len(rewards))
        violation, slope = (
            float((visits - contest.expert) @ rewards + response.divergence[0]),
            pullback(visits - contest.expert),
        )
        if (value := float(point @ point / 2 + price * (violation if fixed else max(violation, 0.0)))) < upper:
            idle *= value > upper - 1e-3 * abs(value)
            upper, best, steepest = value, (point, max(violation, 0.0), weight, visits), slope
        if convex:
            planes.add(slope[None], response.divergence, True)
            if steps % 10 == 0 or steps == most or idle >= patience:
                lower = min(max(planes.solve()[1], -np.inf if lower is None else lower), upper)
                converged = upper - lower <= tolerance * max(abs(upper), 1e-3)
        history.append((steps, lower, upper))
        progress(f"step {steps}: objective {upper:.6g}")
        if not fixed:
            weight = float(np.clip(weight + cost * np.sign(violation) / np.sqrt(steps), 0, cost))
        if idle >= patience:
            point, slope, reach, age, idle = best[0], steepest, reach / 3, 1, 0
        direction = point + weight * slope
        point = point - reach / np.sqrt(age) * direction / max(float(np.linalg.norm(direction)), 1e-300)
    gap = None if lower is None else upper - lower
    certificate = {
        "objective": upper,
        "lower_bound": lower,
        "upper_bound": upper,
        "gap": gap,
        "slack": best[1],
        "multiplier": best[2],
    }
    state = (
        "only a linear reward has a lower bound"
        if gap is None
        else f"the duality gap is {gap:.3g}, {gap / max(abs(upper), 1e-300):.1%} of the objective"
    )
    weights, term = reward.finish(best[0])
    return Estimate(
        weights,
        bool(converged),
        "the duality gap closed"
        if converged
        else f"it took all {most} steps"
        if steps == most
        else "the steps stopped gaining",
        steps,
        term,
        counts=np.array([linear.values @ contest.expert, linear.values @ best[3]]),
        certificate=certificate,
        rounds=_rounds(history),
        bounded=True,
        warnings=() if converged else (f"The steps ended short of a proof: {state}.",),
    )
