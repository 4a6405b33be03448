"""Quasi-Newton descent on a smoothed objective; on large bags, mostly on a sample of each."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias, cast

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, OptimizeResult, minimize

from mil_socp.data.bags import Bags
from mil_socp.data.segments import dense, offsets_of
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane, Slope, SmoothModel
from mil_socp.models.penalties import Penalties
from mil_socp.models.scores import images_of, pool_images
from mil_socp.support.types import Array, Mask

# Progress is judged over several iterations, since L-BFGS often gains little in a single one.
_WINDOW = 5
# Where the least objective is zero, its relative fall never ends, and SciPy's steps underflow.
_AS_GOOD_AS_ZERO = 1e-30
# The share of the bags taken to lie on the hinge's corner, when the curvature is estimated.
_ON_THE_CORNER = 0.01
# Single precision knows no smaller eigenvalue of a matrix with a unit diagonal.
_FLATTEST = 1e-5
# Of more coordinates than this, one at zero moves only if the loss's slope cancels this share of
# the 1-norm's.
_WIDE, _SCREEN = 1000, 0.5
# Zigzags along the pooling's corners leave weights of about this share of the largest.
_NEAR_ZERO = 3e-3
_OPTIONS = {"maxls": 50, "ftol": 0, "gtol": 0}
Watch: TypeAlias = Callable[[Callable[[], Hyperplane]], bool] | None
_KEPT, _STEPS_A_PASS = 32, 30
# A smaller bag is not worth a call of its own, or a sample.
_LEAST_ROWS, _LEAST_NUMBERS = 16 * _KEPT, 2**14
# `tol` is the fall over a few steps of plain descent, and a pass takes this many times as many.
_WINDOWS_A_PASS = 5


class Descent:
    """L-BFGS-B in coordinates where the columns are centred and about equally curved.

    Under the 1-norm a weight is the difference of two coordinates that are not negative, which
    makes the norm linear. Like a bound, that gives exact zeros.

    Attributes
    ----------
    iterations : int
        The total over all calls of `run`.
    """

    def __init__(self, model: SmoothModel) -> None:
        self._model, self.iterations = model, 0
        (self._means, variances), width = model.columns, model.n_features
        penalty, fit = getattr(model, "penalty", Penalties()), getattr(model, "datafit", None)
        self._unit, self._scale = map(float, (fit.unit, fit.scale) if fit else (1, 1))
        low, high = penalty.bounds or (np.full(width, -np.inf), np.full(width, np.inf))
        penalised = penalty.penalised(np.ones(width))
        # A constant column is b's job, so its weight stays as near to zero as it may.
        moves = (variances > 0) & (low < high)
        self._fixed = np.where(moves, 0.0, np.clip(0.0, low, high))
        split = moves & (penalty.l1 * penalised > 0)
        rising = np.flatnonzero(moves & (~split | (high > 0)))
        falling = np.flatnonzero(split & (low < 0))
        self._columns = columns = np.concatenate([rising, falling])
        curvature = _ON_THE_CORNER * np.sum(model.weights) / self._unit**2
        ridges = model.lam / self._scale * penalised[columns]
        self._units = 1 / np.sqrt(ridges + curvature * variances[columns])
        self._bias_unit = 1 / np.sqrt(curvature)
        self._costs = np.append(penalty.l1 * penalised[columns] * self._units, 0)
        ends = np.hstack([[low[rising], high[rising]], [-high[falling], -low[falling]]])
        ends[0] = np.where(split[columns], np.maximum(ends[0], 0), ends[0])
        self._ends = np.column_stack([ends / self._units, [-np.inf, np.inf]])
        self._is_bounded = bool(np.isfinite(ends).any())
        self._units[len(rising) :] *= -1
        self._whitening = None
        unbounded = not self._is_bounded
        if unbounded and isinstance(model, EMIL) and model.score.is_large and model.scatters:
            # Correlated columns cost many iterations, and here each is a pass over all the data.
            within = np.add(*model.scatters)[np.ix_(columns, columns)] / 2
            spread = within + np.cov(dense(model.score.centres[:, columns]).T, ddof=0)
            curved = np.diag(ridges) + curvature * spread
            values, vectors = np.linalg.eigh(self._units * curved * self._units[:, None])
            self._whitening = vectors / np.sqrt(np.maximum(values, _FLATTEST))

    def run(
        self, start: Hyperplane, delta: float, *, tol: float, max_iter: int, watch: Watch = None
    ) -> Hyperplane:
        """Descend until the relative fall is below `tol`, or for `max_iter` iterations.

        `delta` is in units of a typical score.
        `watch` is called after each iteration with a function that gives the iterate, and
        stops the descent by returning True.
        """
        x, delta, last = self._coordinates(start), delta * self._unit, self.iterations + max_iter
        costs, moving = self._costs * (len(x) > _WIDE), np.zeros(len(x), bool)
        while self.iterations < last:
            # The 1-norm holds most coordinates at zero, and SciPy's time grows with all of them.
            slopes = self._evaluate(x, delta)[1] * self._scale if costs.any() else costs
            unheld = (x != 0) | (costs == 0)
            if not ((unheld | (slopes < 0)) & ~moving).any():
                break
            moving |= unheld | (slopes < _SCREEN * costs)
            if self._minimise(x, moving, delta, tol, last - self.iterations, watch):
                break
        return self._point(x)

    def hold_near_zeros(self, point: Hyperplane) -> bool:
        """Hold at zero the weights that have all but reached it. Tell whether there are any."""
        sizes = np.append(np.abs(self._coordinates(point)[:-1]), 0)
        small = (sizes <= _NEAR_ZERO * sizes.max()) & (self._ends == 0).any(axis=0)
        self._ends[:, small] = 0
        return bool(sizes[small].any())

    def _minimise(
        self, x: Array, moving: Mask, delta: float, tol: float, max_iter: int, watch: Watch
    ) -> bool:
        """Move these coordinates of `x`, in place. Tell whether `watch` stopped it."""
        values, stopped, gradient = [], False, x
        chosen = slice(None) if moving.all() else np.flatnonzero(moving)

        def evaluate(some: Array) -> float:
            nonlocal gradient
            x[chosen] = some
            value, gradient = self._evaluate(x, delta)
            return value

        def after_iteration(intermediate_result: OptimizeResult) -> None:
            nonlocal stopped
            self.iterations += 1
            values.append(value := intermediate_result.fun)
            x[chosen] = intermediate_result.x
            stopped = watch is not None and watch(lambda: self._point(x))
            level = len(values) > _WINDOW and values[-1 - _WINDOW] - value <= tol * abs(value)
            if stopped or level or 0 <= value < _AS_GOOD_AS_ZERO:
                raise StopIteration

        x[chosen] = minimize(
            evaluate,
            x[chosen].copy(),
            bounds=Bounds(*self._ends[:, chosen]) if self._is_bounded else None,
            # SciPy asks for it just after the value, and `jac=True` would compare the points again.
            jac=lambda _: gradient[chosen],
            method="L-BFGS-B",
            callback=after_iteration,
            options={"maxiter": max_iter, "maxfun": 50 * max_iter} | _OPTIONS,
        ).x
        return stopped

    def _coordinates(self, point: Hyperplane) -> Array:
        centred_bias = point.b + self._means @ point.w
        scaled = point.w[self._columns] / self._units
        if self._whitening is not None:
            scaled = np.linalg.solve(self._whitening, scaled)
        return np.clip(np.append(scaled, centred_bias / self._bias_unit), *self._ends)

    def _point(self, coordinates: Array) -> Hyperplane:
        scaled = coordinates[:-1] if self._whitening is None else self._whitening @ coordinates[:-1]
        w: Array = self._fixed + np.bincount(self._columns, scaled * self._units, len(self._fixed))
        return Hyperplane(w, float(coordinates[-1] * self._bias_unit - self._means @ w))

    def _evaluate(self, coordinates: Array, delta: float) -> tuple[float, Array]:
        point = self._point(coordinates)
        slope = self._model.smoothed(point.w, point.b, delta)
        scaled = (slope.w - slope.b * self._means)[self._columns] * self._units
        gradient = self._costs.copy()
        gradient[:-1] += scaled if self._whitening is None else scaled @ self._whitening
        gradient[-1] = slope.b * self._bias_unit
        return (slope.value + self._costs @ coordinates) / self._scale, gradient / self._scale


def descent_for(model: SmoothModel) -> Descent:
    """Return the quicker descent for this model."""
    if isinstance(model, EMIL) and model.score.is_large and model.score.pooling:
        rows, least = model.score.factors.rows, max(_LEAST_ROWS, _LEAST_NUMBERS / model.n_features)
        is_tall = rows.shape[0] >= least * len(model.score)
        if is_tall and model.score.pooling.kind != "own" and not sparse.issparse(rows):
            return SampledDescent(model)
    return Descent(model)


class Sample:
    """The model with each bag's score replaced by m·pool(S w) + g·w + c + b.

    S is the bag's highest instances at `w`, and m their share. g and c make the value and the
    gradient there exact. It takes one pass, which reads each bag twice while it is in the cache.
    """

    def __init__(self, model: EMIL, w: Array) -> None:
        self._model, self.w = model, w
        self._pooling = pooling = cast("Any", model.score.pooling)
        values, masses, slopes, kept = [], [], [], []
        for index, bag in enumerate(model.score.factors):
            if np.ndim(kappa := getattr(self._pooling, "kappa", 0.0)):
                pooling = replace(pooling, kappa=cast("Array", kappa)[index])
            value, shares = pooling(z := images_of(bag, w), np.array([0, len(z)]))
            top = np.argpartition(z, -min(_KEPT, len(z)))[-_KEPT:]
            used = np.flatnonzero(shares) if pooling.kind == "top-k" else slice(None)
            slopes.append(images_of(bag[used].T, shares[used]))
            values.append(value[0])
            masses.append(shares[top].sum())
            kept.append(bag[top])
        self._bags = bags = Bags(np.concatenate(kept), offsets_of([len(rows) for rows in kept]))
        self._masses, (near, shares) = np.array(masses), self._pooled(w)
        self._linear = slopes - self._masses[:, None] * bags.combine(shares.astype(bags.rows.dtype))
        self._constants = values - self._masses * near - self._linear @ w

    def smoothed(self, w: Array, b: float, delta: float) -> Slope:
        """Return what `EMIL.smoothed` does, which at `self.w` is the same."""
        bags, (near, shares) = self._bags, self._pooled(w)
        scores = self._masses * near + self._linear @ w + self._constants + b
        loss, slopes = self._model.datafit.smoothed(scores, delta)
        gradient = images_of(bags.rows.T, shares * (slopes * self._masses)[bags.owners])
        value, pull = self._model.penalty.smoothed(w)
        return Slope(float(loss) + value, gradient + slopes @ self._linear + pull, slopes.sum())

    def _pooled(self, w: Array) -> tuple[Array, Array]:
        return pool_images(self._pooling, images_of(self._bags.rows, w), self._bags)


class SampledDescent(Descent):
    """A trust-region method. Each iteration is one pass, and then L-BFGS on a `Sample`.

    A proximal term stands for the curvature of the instances left out. It is relaxed while the
    sample foretells the true fall, and a step that does not lower the true value is refused.
    """

    def __init__(self, model: EMIL) -> None:
        super().__init__(model)
        self._whole, self._sample = model, cast("Sample | None", None)
        self._damping, self._centre, self._pull = 100 / model.weights.sum(), np.zeros(0), 0.0

    def run(
        self, start: Hyperplane, delta: float, *, tol: float, max_iter: int, watch: Watch = None
    ) -> Hyperplane:
        """Descend until little is left to gain, or for `max_iter` passes."""
        point, x = start, self._coordinates(start)
        if self._sample is None or not np.array_equal(self._sample.w, start.w):
            self._sample = Sample(self._whole, start.w)
        for _ in range(max_iter):
            passes, before = self.iterations, self._value(self._sample, x, delta)
            self._centre, self._pull = x, self._damping * abs(before)
            trial = super().run(point, delta, tol=tol / _STEPS_A_PASS, max_iter=_STEPS_A_PASS)
            moved, self.iterations = self._coordinates(trial), passes
            if (hoped := before - self._value(self._sample, moved, delta)) <= tol * abs(before):
                break
            gain = before - self._value(sample := Sample(self._whole, trial.w), moved, delta)
            self.iterations += 1
            was_damped = self._pull * np.sum((moved - x)[:-1] ** 2) > hoped / 2
            self._damping *= 0.25 if gain > 0.75 * hoped else 1 if gain > 0.25 * hoped else 4
            if gain > 0:
                point, x, self._sample = trial, moved, sample
            is_level = gain > 0 and hoped <= _WINDOWS_A_PASS * tol * abs(before) and not was_damped
            if (watch and watch(lambda at=point: at)) or is_level:  # type: ignore[misc]
                break
        return point

    def _value(self, sample: Sample, x: Array, delta: float) -> float:
        """Return the objective by this sample, which `Descent` then follows, with no damping."""
        self._model = cast("SmoothModel", sample)
        return super()._evaluate(x, delta * self._unit)[0]

    def _evaluate(self, coordinates: Array, delta: float) -> tuple[float, Array]:
        value, gradient = super()._evaluate(coordinates, delta)
        move = np.append((coordinates - self._centre)[:-1], 0)
        return value + self._pull / 2 * (move @ move), gradient + self._pull * move
