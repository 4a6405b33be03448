"""The column form in compiled code, where NumPy's calls would cost more than their arithmetic."""

import math

import numpy as np
from scipy import sparse

from mil_socp.backends.native.hinge.by_columns import ByColumns
from mil_socp.backends.native.hinge.newton_system import Step
from mil_socp.builders.hinges import Hinges
from mil_socp.support.types import Array

try:
    from mil_socp.backends.native._narrow_step import corrector
except ImportError:  # Installed where there was neither GCC nor Clang.
    COMPILED = False
else:
    COMPILED = True

# BLAS draws level at about 150 columns, and sooner on a processor with short vectors.
_MOST_COLUMNS = 64


def is_narrow(hinges: Hinges) -> bool:
    """Tell whether the compiled form is there, and is the faster."""
    return COMPILED and not sparse.issparse(hinges.slopes) and hinges.n_features <= _MOST_COLUMNS


class Narrow(ByColumns):
    """Finds a whole direction in one call, and leaves ill-conditioned iterations to `ByColumns`."""

    def __init__(self, hinges: Hinges) -> None:
        super().__init__(hinges)
        ends = np.concatenate([np.zeros(self.count, np.intp), hinges.factors.offsets])
        self._problem = (
            np.ascontiguousarray(self.matrix, float),
            np.ascontiguousarray(hinges.signs, float),
            (2 * self.count + ends).astype(np.intp),
            hinges.lam,
            self.heaviest_unrefined,
        )

    def whole_step(
        self, pair: Array, determinants: Array, residual_w: Array, residual_b: float
    ) -> Step | None:
        """Return the corrected direction, or None where it needs more care."""
        residual = np.append(residual_w, residual_b)
        plane, step = np.empty_like(residual), np.empty_like(pair)
        longest = corrector(*self._problem, pair, determinants, residual, plane, step)
        return None if math.isnan(longest) else Step(plane[:-1], plane[-1], step, longest)
