"""The interior-point step in the compiled core, whose sources are in core/."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cython_blas, cython_lapack

from mil_socp.backends.native.hinge.choice import Form
from mil_socp.backends.native.hinge.interior_point import InteriorPoint
from mil_socp.backends.native.hinge.newton_system import gram_of_rows
from mil_socp.backends.native.hinge.reference import ReferencePoint
from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.models.losses import Logistic, Squared
from mil_socp.support.types import Matrix

_EXPORTS = cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__
ROUTINES = tuple(_EXPORTS[name] for name in ("dgemv", "dtrsv", "dsyrk", "ssyrk", "dpotrf"))

try:
    from mil_socp.backends.native.hinge import _core

    # A capsule is named by its C signature, and the core passes 32-bit integers.
    COMPILED = all(", int *" in repr(routine) for routine in ROUTINES)
except ImportError:  # Installed where there was no C compiler.
    COMPILED = False

# The enumerations of core.h.
_LOSSES: dict[type, int] = {Logistic: 1, Squared: 2}
_FORMS = ("columns", "rows", "iteration")
_DONE, _OUT_OF_PATIENCE = 0, 2
_NOTHING = np.empty(0)


def begin(hinges: Hinges, form: Form, near: HingePoint | None) -> InteriorPoint:
    """Return the first iterate, which the compiled core moves if it is there."""
    return (CompiledPoint if COMPILED else ReferencePoint)(hinges, form, near)


class CompiledPoint(InteriorPoint):
    """An iterate that the core moves in place.

    Each step is one call, which releases the GIL. Signals and the clock are seen between calls.
    """

    def __init__(self, hinges: Hinges, form: Form, near: HingePoint | None) -> None:
        super().__init__(hinges, near)
        self._create(form)

    def step(self) -> bool:
        """Take the step that `ReferencePoint` takes."""
        outcome, self.value, self.bound = _core.step(self._core)
        if outcome == _OUT_OF_PATIENCE:
            self._create(Form("rows"))
            return self.step()
        return outcome == _DONE

    def _create(self, form: Form) -> None:
        hinges, terms = self.hinges, self.terms
        gram = gram_of_rows(hinges) if form.by == "rows" else _NOTHING
        vectors = (hinges.weights, hinges.levels, hinges.signs, hinges.linear, gram)
        arrays = (
            *_arrays_of(hinges.slopes),
            *_arrays_of(hinges.factors.rows),
            np.ascontiguousarray(hinges.factors.offsets, np.intp),
            *(np.ascontiguousarray(vector, float) for vector in vectors),
            self.pair,
            self.plane,
        )
        loss = _LOSSES.get(type(hinges.loss), 0)
        numbers = (hinges.lam, hinges.linear_bias, hinges.constant, loss, terms.k, terms.tau)
        method = (_FORMS.index(form.by), form.patience or 0, form.corrections)
        self._core = _core.create(ROUTINES, arrays, numbers, method)
        outcome, value, bound = _core.measure(self._core)
        self.value, self.bound = (value, bound) if outcome == _DONE else (math.nan, math.nan)


def _arrays_of(matrix: Matrix) -> tuple[Any, Any, Any]:
    if not sparse.issparse(matrix):
        return np.ascontiguousarray(matrix, float), _NOTHING, _NOTHING
    parts = ((matrix.data, float), (matrix.indices, np.int32), (matrix.indptr, np.intp))
    values, columns, starts = (np.ascontiguousarray(*part) for part in parts)
    return values, columns, starts
