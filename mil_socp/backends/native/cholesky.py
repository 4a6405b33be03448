"""The Cholesky factorisation of a Newton matrix, guarded against rounding."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from mil_socp.support.types import Array

_SHIFTS = (0.0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4)


def cholesky(assemble: Callable[[], Array], *, lower: bool = False) -> Array:
    """Factorise one triangle in place. Where rounding makes that fail, raise the diagonal a little.

    A slightly wrong direction does no harm: every iteration recomputes its residuals.
    """
    for shift in _SHIFTS:
        factor = assemble()
        if shift:
            factor[np.diag_indices_from(factor)] *= 1 + shift
        factor, failed = lapack.dpotrf(factor, lower=lower, overwrite_a=True, clean=False)
        if not failed:
            return factor
        del factor
    raise np.linalg.LinAlgError("The Newton matrix is not positive definite.")
