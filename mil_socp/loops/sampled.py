"""Descent on large bags, with most steps taken on a few instances of each."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import offsets_of
from mil_socp.loops.descent import Descent, Watch
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import Hyperplane, Slope, SmoothModel
from mil_socp.models.scores import images_of, pool_images
from mil_socp.support.types import Array

_KEPT, _STEPS_A_PASS = 32, 30
# A smaller bag is not worth a call of its own, or a sample.
_LEAST_ROWS, _LEAST_NUMBERS = 16 * _KEPT, 2**14
# `tol` is the fall over a few steps of plain descent, and a pass takes this many times as many.
_WINDOWS_A_PASS = 5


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
        self._model, self.w, self.columns = model, w, model.columns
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
