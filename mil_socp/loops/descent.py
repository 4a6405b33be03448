"""Quasi-Newton descent on a model's smoothed objective."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from mil_socp.data.segments import dense
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane, SmoothModel
from mil_socp.support.types import Array

# Progress is judged over several iterations, since L-BFGS often gains little in a single one.
_WINDOW = 5
# Where the least objective is zero, its relative fall never ends, and SciPy's steps underflow.
_AS_GOOD_AS_ZERO = 1e-30
# The share of the bags taken to lie on the hinge's corner, when the curvature is estimated.
_ON_THE_CORNER = 0.01
# Single precision knows no smaller eigenvalue of a matrix with a unit diagonal.
_FLATTEST = 1e-5
_OPTIONS = {"maxls": 50, "ftol": 0, "gtol": 0}


class Descent:
    """L-BFGS in coordinates where the columns are centred and about equally curved.

    Attributes
    ----------
    iterations : int
        The total over all calls of `run`.
    """

    def __init__(self, model: SmoothModel) -> None:
        self._model = model
        variances = model.columns.variances
        # A constant column is b's job, so its weight stays at zero.
        self._varying = np.flatnonzero(variances)
        self._means = model.columns.means[self._varying]
        curvature = _ON_THE_CORNER * np.sum(model.weights)
        self._units = 1 / np.sqrt(model.lam + curvature * variances[self._varying])
        self._whitening = None
        if isinstance(model, EMIL) and model.score.is_large and model.scatters:
            # Correlated columns cost many iterations, and here each is a pass over all the data.
            within = np.add(*model.scatters)[np.ix_(self._varying, self._varying)] / 2
            spread = within + np.cov(dense(model.score.centres[:, self._varying]).T, ddof=0)
            curved = model.lam * np.eye(len(spread)) + curvature * spread
            values, vectors = np.linalg.eigh(self._units * curved * self._units[:, None])
            self._whitening = vectors / np.sqrt(np.maximum(values, _FLATTEST))
        self._bias_unit = 1 / np.sqrt(curvature)
        self.iterations = 0

    def run(
        self,
        start: Hyperplane,
        delta: float,
        *,
        tol: float,
        max_iter: int,
        watch: Callable[[Callable[[], Hyperplane]], bool] | None = None,
    ) -> Hyperplane:
        """Descend until the relative fall is below `tol`, or for `max_iter` iterations.

        `watch` is called after each iteration with a function that gives the iterate, and
        stops the descent by returning True.
        """
        values: list[float] = []

        def after_iteration(intermediate_result: OptimizeResult) -> None:
            self.iterations += 1
            values.append(intermediate_result.fun)
            stop = watch is not None and watch(lambda: self._point(intermediate_result.x))
            level = len(values) > _WINDOW and values[-1 - _WINDOW] <= (1 + tol) * values[-1]
            if stop or level or 0 <= values[-1] < _AS_GOOD_AS_ZERO:
                raise StopIteration

        found = minimize(
            self._evaluate,
            self._coordinates(start),
            args=(delta,),
            jac=True,
            method="L-BFGS-B",
            callback=after_iteration,
            options={"maxiter": max_iter, "maxfun": 50 * max_iter} | _OPTIONS,
        )
        return self._point(found.x)

    def _coordinates(self, point: Hyperplane) -> Array:
        centred_bias = point.b + self._model.columns.means @ point.w
        scaled = point.w[self._varying] / self._units
        if self._whitening is not None:
            scaled = np.linalg.solve(self._whitening, scaled)
        return np.append(scaled, centred_bias / self._bias_unit)

    def _point(self, coordinates: Array) -> Hyperplane:
        scaled = coordinates[:-1] if self._whitening is None else self._whitening @ coordinates[:-1]
        varying = scaled * self._units
        w = np.zeros(self._model.n_features)
        w[self._varying] = varying
        return Hyperplane(w, float(coordinates[-1] * self._bias_unit - self._means @ varying))

    def _evaluate(self, coordinates: Array, delta: float) -> tuple[float, Array]:
        point = self._point(coordinates)
        slope = self._model.smoothed(point.w, point.b, delta)
        gradient = np.empty_like(coordinates)
        gradient[:-1] = (slope.w[self._varying] - slope.b * self._means) * self._units
        if self._whitening is not None:
            gradient[:-1] = gradient[:-1] @ self._whitening
        gradient[-1] = slope.b * self._bias_unit
        return slope.value, gradient
