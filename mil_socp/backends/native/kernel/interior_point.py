"""A primal–dual interior-point method for `KernelDual`, with Mehrotra's and Gondzio's correctors.

Each iteration takes one Cholesky factorisation and two passes over the kernels. The K_mβ are
linear in the step, so the line search needs no further pass.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from mil_socp.backends.native.kernel.dual import CoxMultipliers, Iterate, KernelDual, Multipliers
from mil_socp.backends.native.kernel.system import Products, factorise
from mil_socp.data.segments import owners_of
from mil_socp.models.ckl import CoxRisk
from mil_socp.support.types import Array

_TO_BOUNDARY = 0.99
_SHORTEST_STEP = 1e-8
_CENTRALITY_CORRECTORS = 2
# How much of the central point goes into a warm start, which would otherwise lie on the boundary.
_WARM_BLEND = 0.05
# A smooth loss keeps a off its bounds by itself, so it needs this part of that, and of the barrier.
_SMOOTH_SHARE = 0.02
# Keeping a doubtful support vector costs nothing, but dropping one reopens the gap.
_SUPPORT_THRESHOLD = 1e-3
# The updated K_mβ carry the rounding errors of their largest past values.
_REFRESH_AFTER_FALL = 1e-6
_MOST_ITERATIONS = 200
# From this gap on, the units that vanish can be told from the others.
_SEPARATED = 1e-2
# Past this, double precision has nothing more to give.
_EXHAUSTED = 1e-14
# The constraints give way by this much, relative to τ, for a unit change in their multipliers.
# That bounds η / slack, which would otherwise drown every other term of the matrix.
_DUAL_REGULARISATION = 1e-5
# A step may bend the constraints this many times more than their Hessian predicts.
_TRUSTED_BEND = 2.0


def iterates(problem: KernelDual, tol: float, start: Iterate | None) -> Iterator[Iterate]:
    """Yield one iterate a step, with exact zeros once the end is near."""
    method = _InteriorPoint(problem, start)
    for _ in range(_MOST_ITERATIONS):
        moved = method.step()
        complementarity = method.complementarity
        last = not moved or complementarity < _EXHAUSTED
        near = method.unconstrained or complementarity <= max(_SEPARATED, 10 * tol)
        eta = method.live_units() if near else method.eta
        alpha, b = method.alpha, method.point.b
        if near and not problem.risk.is_balanced(alpha):
            iterate = problem.judge(problem.risk.feasible(alpha), eta, b)
        else:
            iterate = problem.judge(alpha, eta, b, method.products)
        if near and iterate.gap <= tol and problem.risk.loss.has_corner:
            tidy = problem.judge(problem.risk.feasible(method.live_samples()), eta, b)
            # With very large kernels, even the last traces of α move the margins.
            keep_traces = tidy.gap > tol and (last or complementarity < tol / 100)
            iterate = iterate if keep_traces else tidy
        yield replace(iterate, finished=near and iterate.gap <= tol)
        if last:
            return


class _InteriorPoint:
    """The `point` and its `products`, and the step that moves them."""

    products: Products

    def __init__(self, problem: KernelDual, start: Iterate | None) -> None:
        self._problem, risk = problem, problem.risk
        self.terms = CoxMultipliers(risk) if isinstance(risk, CoxRisk) else Multipliers(risk)
        self._sharpness, self._infeasibility = 2.0, np.inf
        # With no bounds and no choice among units, this is Newton's method with no barrier.
        self.unconstrained = self.terms.free and problem.n_units == 1
        self.point = self._start(start)

    @property
    def alpha(self) -> Array:
        """The samples' multipliers."""
        return self.terms.beta(self.point.a) * self._problem.risk.signs

    @property
    def eta(self) -> Array:
        """The units' weights."""
        return self.point.dual[self.terms.n_bounds :]

    @property
    def complementarity(self) -> float:
        """The duality gap that the method believes it has, relative to the size of J."""
        a, risk, pairs = self.point.a, self._problem.risk, self.point.primal @ self.point.dual
        if self.terms.n_bounds and risk.loss.kind != "epsilon":
            return float(pairs / np.abs(a).sum())
        unmet = max(float(pairs), self._infeasibility if self.terms.free else 0)
        return float(unmet / max(abs(risk.dual_value(self.alpha)), self._top, 1e-300))

    def live_units(self) -> Array:
        """Return η, with zero wherever it is below the unit's slack relative to τ."""
        live = self.eta * self._top >= self.point.primal[self.terms.n_bounds :]
        live[self.eta.argmax()] = True
        return np.where(live, self.eta, 0.0)

    def live_samples(self) -> Array:
        """Return α, with zero wherever it is small beside the room in the sample's margin."""
        a, room = self.point.a, self.point.dual[: len(self.point.a)] / self.terms.unit
        live = a >= _SUPPORT_THRESHOLD * room * a.mean()
        return self.terms.beta(a * live) * self._problem.risk.signs

    def step(self) -> bool:
        """Take one step. False means that none could be taken."""
        if self._top < _REFRESH_AFTER_FALL * self._measured_at:
            self._measure(self.point.a)
        # A high power is nearly a maximum, whose kinks Newton's method cannot see coming. It is
        # approached as the gap closes, as the barrier approaches the bounds.
        unmet = self._infeasibility if self.unconstrained else self.point.primal @ self.point.dual
        wanted = 3 * self._top / max(unmet, 1e-200)
        self._sharpness = float(np.clip(wanted, self._sharpness, 2 * self._sharpness))
        with np.errstate(all="ignore"):
            try:
                softened = self._problem.softened(self._sharpness)
                equations = _NewtonEquations(softened, self.terms, self.point, self.products)
                self._infeasibility = equations.infeasibility
                return self._advance(equations, self._direction(equations))
            except np.linalg.LinAlgError:
                return False

    def _direction(self, equations: _NewtonEquations) -> Variables:
        point = self.point
        pairs = point.primal * point.dual
        if self.unconstrained:
            return equations.direction(-0.9 * pairs)
        predictor = equations.direction(-pairs)
        reach = min(point.reach(predictor), 1.0)
        ahead = point.plus(reach, predictor)
        centring = (ahead.primal @ ahead.dual / pairs.sum()) ** 3
        # The constraints are curved, so their residuals fall more slowly than the predictor
        # says. A barrier that ran ahead of them would jam the iterate against the bounds.
        target = pairs.mean() * max(centring, min(0.1 * equations.infeasibility / pairs.sum(), 0.5))
        change = target - pairs - reach * predictor.primal * predictor.dual
        direction = equations.direction(change)
        for _ in range(_CENTRALITY_CORRECTORS):
            if (reach := point.reach(direction)) > 0.95:
                break
            ahead = point.plus(min(1.5 * reach + 0.2, 1.0), direction)
            pairs = ahead.primal * ahead.dual
            push = pairs.clip(0.1 * target, 10 * target) - pairs
            change = change + np.maximum(push, -10 * target)
            corrected = equations.direction(change)
            if not point.reach(corrected) > 1.01 * reach:
                break
            direction = corrected
        return direction

    def _advance(self, equations: _NewtonEquations, direction: Variables) -> bool:
        beta = self.terms.beta(direction.a)
        changes = Products.of(self._problem.kernels, beta)
        slopes, bends = self.products.dot(beta), changes.dot(beta)
        length = min(_TO_BOUNDARY * self.point.reach(direction), 1.0)
        while length > _SHORTEST_STEP and not equations.trusts(slopes, bends, length):
            length *= 0.6
        if not length > _SHORTEST_STEP or not np.isfinite(direction.dual).all():
            return False
        self.point = self.point.plus(length, direction)
        self._measure(self.point.a, self.products.plus(length, changes))
        return True

    def _start(self, start: Iterate | None) -> Variables:
        """Start centrally, or near a solution, with multipliers as large as the residuals."""
        terms, risk, count = self.terms, self._problem.risk, self._problem.n_units
        a, eta, cold, share = terms.centre(), np.full(count, 1 / count), True, 1.0
        if start and start.eta.any():
            near = risk.feasible(start.alpha)
            near = risk.multipliers(near) if len(a) > len(near) else near
            cold = not near.any() or terms.positives(near).min(initial=0) < 0
        if start and not cold:
            share, self._sharpness = 1 if risk.loss.has_corner else _SMOOTH_SHARE, 1 / _WARM_BLEND
            blend = min(max(start.gap / 2, 2 * share * _WARM_BLEND), _WARM_BLEND)
            a = near + share * blend * (a * min(abs(near).sum() / abs(a).sum(), 1.0) - near)
            eta = (1 - blend) * start.eta / start.eta.sum() + blend * eta
        elif risk.loss.kind in ("cox", "squared"):
            # These have no box, whose multipliers could make up for huge scores.
            a = a / (1 + self._survey(a, eta)[2].std() / terms.unit)
        levels, b, excess = self._survey(a, eta)
        size = max(np.abs(excess).mean(), 0.1 * terms.unit) if cold else blend * terms.unit
        target = size * abs(a).mean()
        tau = levels.max() + cold * target * len(eta)
        positives, slacks = terms.positives(a), np.maximum(tau - levels, target / eta)
        eta = 1 / slacks / (1 / slacks).sum() if cold else eta
        forces = terms.moves(excess).clip(min=0) if share == 1 and risk.is_entrywise else 0
        dual = share * target / positives + forces
        return Variables(a, np.append(positives, slacks), np.append(dual, eta), tau, b)

    def _survey(self, a: Array, eta: Array) -> tuple[Array, Array, Array]:
        """Measure a start. Return h, a value for b, and the room in each term's margin."""
        self._measure(a)
        problem, terms = self._problem.softened(self._sharpness), self.terms
        values = problem.values(self.products.dot(terms.beta(a)))
        scores = self.products.combine(problem.by_kernel(problem.leaf_sigma(values, eta)))
        shortfalls = terms.shortfalls(a, positives := terms.positives(a), scores)
        free = terms.pulls[:, None] * problem.risk.free[terms.owners]
        weighted = free.T * terms.freedom(positives)
        b = np.linalg.lstsq(weighted @ free, weighted @ shortfalls, rcond=None)[0].astype(float)
        return 0.5 * values[0], b, free @ b - shortfalls

    def _measure(self, a: Array, products: Products | None = None) -> None:
        """Keep the K_mβ at `a`, computed anew unless they are given, and the largest h."""
        beta = self.terms.beta(a)
        self.products = products or Products.of(self._problem.kernels, beta)
        self._top = 0.5 * self._problem.values(self.products.dot(beta))[0].max()
        self._measured_at: float = self._measured_at if products else self._top


@dataclass(frozen=True, eq=False)
class Variables:
    """A point of the method, or a direction.

    Attributes
    ----------
    a : ndarray of shape (n_terms,)
    primal : ndarray of shape (n_bounds + n_units,)
        What must stay positive: the room to each bound on a, and the slacks τ − h.
    dual : ndarray of shape (n_bounds + n_units,)
        Their multipliers, of which the last are η.
    tau : float
    b : ndarray of shape (1 + n_covariates,)
    """

    a: Array
    primal: Array
    dual: Array
    tau: float
    b: Array

    def plus(self, length: float, direction: Variables) -> Variables:
        """Return the point a step away."""
        pairs = zip(vars(self).values(), vars(direction).values(), strict=True)
        return Variables(*(value + length * change for value, change in pairs))

    def reach(self, direction: Variables) -> float:
        """Return the step at which the first positive variable meets zero."""
        worst = min((direction.primal / self.primal).min(), (direction.dual / self.dual).min())
        return -1 / worst if worst < 0 else np.inf


class _NewtonEquations:
    """One factorisation, which serves the predictor and every corrector.

    Attributes
    ----------
    infeasibility : float
        What the unmet equations add to the duality gap, roughly.
    """

    def __init__(
        self, problem: KernelDual, terms: Multipliers, point: Variables, products: Products
    ) -> None:
        a, free, count = point.a, problem.risk.free, terms.n_bounds
        positives, slacks = point.primal[:count], point.primal[count:]
        bounds, eta = point.dual[:count], point.dual[count:]
        self._problem, self._point, self._products, self._eta = problem, point, products, eta
        self._terms, self._beta = terms, terms.beta(a)
        self._squares = squares = products.dot(self._beta)
        self._values = problem.values(self._squares)
        self._sigma = problem.by_kernel(problem.leaf_sigma(self._values, eta))
        self._maps = problem.gradient_maps(self._values)
        self._owners = owners_of(self._maps[0].indptr)
        self._curvatures = problem.curvatures(self._values, eta)

        levels = 0.5 * self._values[0]
        scores = products.combine(self._sigma) + free @ point.b
        self._shortfalls = terms.shortfalls(a, positives, scores) + terms.push(bounds)
        self._diagonal, nested = terms.curvature(positives, bounds / positives)
        errors = self._shortfalls**2 / 2 if terms.free else np.abs(self._shortfalls)
        unmet = errors @ terms.freedom(positives)
        self._overrun = levels + slacks - point.tau
        self._stiffness = 1 / (slacks / eta + _DUAL_REGULARISATION * levels.max())
        self.infeasibility = levels.max() - eta @ levels + unmet

        weights = [self._curvatures[0] + self._stiffness, *self._curvatures[1:]]
        low_rank, merged = zip(self._maps, weights, strict=True), terms.merge(self._diagonal)
        self._solve = factorise(
            problem.kernels, merged, self._sigma, low_rank, products, squares, nested
        )
        # The equalities on β and Ση = 1 border the matrix, with the unknowns b and τ.
        self._border = np.column_stack([free, -self._gradient_of(self._stiffness)])
        self._solved_border = self._solve(self._border)
        schur = self._border.T @ self._solved_border
        schur[-1, -1] -= self._stiffness.sum()
        self._schur = lapack.dgetrf(schur)[:2]

    def direction(self, change: Array) -> Variables:
        """Return the direction that meets the equations and moves primal × dual by `change`."""
        terms, point, eta, count = self._terms, self._point, self._eta, self._terms.n_bounds
        slacks, of_units = point.primal[count:], change[count:]
        pulls = self._stiffness * (of_units / eta + self._overrun)
        by_term = self._shortfalls + terms.push(change[:count] / point.primal[:count])
        side = terms.merge_side(by_term, self._diagonal) - self._gradient_of(pulls)
        free = self._solve(side[:, None])[:, 0]
        wanted = [*-self._beta @ self._border[:, :-1], pulls.sum() + eta.sum() - 1]
        moves = lapack.dgetrs(*self._schur, self._border.T @ free - wanted)[0]
        beta = free - self._solved_border @ moves
        d_eta = pulls + self._stiffness * (self._maps[0] @ self._products.dot(beta) - moves[-1])
        a = terms.split(beta, by_term, self._diagonal)
        primal = np.concatenate([terms.moves(a), (of_units - slacks * d_eta) / eta])
        dual = (change - point.dual * primal) / point.primal
        dual[count:] = d_eta
        return Variables(a, primal, dual, moves[-1], moves[:-1])

    def trusts(self, slopes: Array, bends: Array, length: float) -> bool:
        """Tell whether Σ η h, a step ahead, is near enough to its quadratic model.

        `slopes` and `bends` are dᵀK_mβ and dᵀK_m d, for the direction d of β.
        """
        ahead = self._problem.values(self._squares + length * (2 * slopes + length * bends))[0]
        rise = 0.5 * self._eta @ (ahead - self._values[0]) - length * self._sigma @ slopes
        tiers = zip(self._maps, self._curvatures, strict=True)
        model = self._sigma @ bends + sum(c @ (mixing @ slopes) ** 2 for mixing, c in tiers)
        harmless = 0.1 * self._point.primal @ self._point.dual + 1e-13 * self._values[0].max()
        return bool(rise <= 0.5 * _TRUSTED_BEND * length**2 * model + harmless)

    def _gradient_of(self, weights: Array) -> Array:
        """Return the gradient of Σ weights_l h_l by β."""
        top, pulls = self._maps[0], weights[self._owners]
        return self._products.combine(np.bincount(top.indices, top.data * pulls).astype(float))
