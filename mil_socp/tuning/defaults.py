"""What the searches of bags try. It follows the data's shape, scale and sparsity, never a fit."""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags, batches_of
from mil_socp.data.segments import column_squares
from mil_socp.exceptions import InputError
from mil_socp.kernels.functions import KERNELS, takes_series
from mil_socp.models.poolings import SoftMax
from mil_socp.support.checks import check_choice
from mil_socp.tuning.representation import Plan
from mil_socp.tuning.search import lam_grid as lam_grid

KAPPAS = (0.5, 1.0, 2.0, 3.0)
# λ for each unit of bag weight, on features of total variance one.
RIDGES = (1e-2, 2.5e-3, 6e-4, 1.5e-4, 4e-5)
# Each λ of a path takes this many L-BFGS steps, on a hinge whose corner is this wide.
STEPS, STEPS_WHEN_LARGE = 15, 8
DELTA = 0.5
# Data of this many numbers get fewer steps, and if they are dense, no kernel unless it is named.
LARGE = 2**23
# In bags of this many instances, witnesses may be too rare to show in the means.
LARGE_BAG = 200
POOLINGS = ("ellipsoid", SoftMax(0.5))
# On this many instances a search races. A pooling is then dropped, after so many λ, if its AUC is
# below the best by a standard error and this margin; and an AUC this high ends the search.
RACES_FROM = 10_000
LEAST_LAMS, RACE_MARGIN, UNBEATABLE = 2, 0.03, 0.995

# Data are sparse if less than this share of their used columns' entries is filled.
_SPARSE_BELOW = 0.1
# A few hundred basis vectors lose too much of sparse data that use more columns than this.
_WIDEST_FOR_RBF = 1000
_DENSE = (
    Plan("standard"),
    Plan("damped"),
    Plan("centred"),
    Plan("damped", "rbf"),
    Plan("centred", "rbf", 2.0),
)
_LARGE_DENSE = (Plan("standard"), Plan("centred"))
_WIDE_SPARSE = (
    Plan("used"),
    Plan("unit"),
    Plan("binary"),
)
_SPARSE = (*_WIDE_SPARSE, Plan("sized"), Plan("unit", "rbf"), Plan("none", "rbf", 0.25, wide=True))
_SERIES = tuple(Plan("none", "gak", sharpness) for sharpness in (1.0, 4.0, 16.0))


def listed_kernels(kernel: Any) -> list[Any]:
    """Check the search's `kernel`, and return it as a list."""
    kernels = list(kernel) if isinstance(kernel, list | tuple) else [kernel]
    if not kernels:
        raise InputError("kernel is an empty list: name at least one, or use 'auto'.")
    for entry in kernels:
        if not callable(entry):
            check_choice("kernel", entry, ("auto", *KERNELS))
    if len({takes_series(entry) for entry in kernels if entry != "auto"}) > 1:
        raise InputError("kernel mixes kernels on time series with kernels on rows of features.")
    return kernels


def plans_for(bags: Bags, kernels: list[Any]) -> dict[str, Plan]:
    """Return the representations to try, by name."""
    usual = _usual_plans(bags)
    chosen: list[Plan] = []
    for entry in kernels:
        if callable(entry):
            chosen.append(Plan("none", entry))
        else:
            matching = [plan for plan in usual if entry in ("auto", plan.kernel)]
            chosen += matching or [Plan(usual[0].scaling, entry)]
    named, seen = {}, Counter[str]()
    for plan in chosen:
        seen[plan.name] += 1
        repeat = seen[plan.name] > 1 and callable(plan.kernel)
        named[plan.name + (f" ({seen[plan.name]})" if repeat else "")] = plan
    return named


def _usual_plans(bags: Bags) -> tuple[Plan, ...]:
    """Judge sparsity by the values, so that how they are stored does not change the search."""
    table = bags.instances
    if table.ndim == 3:
        return _SERIES
    filled, squares = 0, np.zeros(bags.n_features)
    for rows in (part.instances for part in batches_of(bags)):
        filled += int(np.count_nonzero(rows.data if sparse.issparse(rows) else rows))
        squares += column_squares(rows)
    used = np.count_nonzero(squares)
    if filled >= _SPARSE_BELOW * table.shape[0] * used:
        return _DENSE if filled < LARGE else _LARGE_DENSE
    return _SPARSE if used <= _WIDEST_FOR_RBF else _WIDE_SPARSE
