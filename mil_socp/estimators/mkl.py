"""Multiple kernel learning as a scikit-learn classifier."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

from mil_socp.estimators.base import Classifier
from mil_socp.estimators.kernel_estimator import KernelEstimator
from mil_socp.exceptions import InputError


@dataclass(kw_only=True, repr=False, eq=False)
class MKLClassifier(Classifier, KernelEstimator):
    """Multiple kernel learning: an SVM on Σ σ_m K_m that learns σ, with ‖σ‖ ≤ 1.

    It is `CKLClassifier` at p = 0 and q = 1 / `norm`, and has the same attributes.

    Parameters
    ----------
    C : float
    norm : float
        The norm on σ, 1 or more. 1 selects kernels, with exact zeros. Larger values (ℓp-norm MKL)
        keep them all, and infinity is the SVM on their sum.
    feature_groups : sequence, dict, "views" or "channels", optional
        One level of groups. Unless they overlap they do not change the penalty, and only say
        how `group_relevance_` adds up.
    kernels, views, names, kernel_scaling, gamma, degree, coef0
        As for `CKLClassifier`.
    method, solver, tol, max_iter, time_limit, memory_gb, class_weight, warm_start, verbose
        As for `CKLClassifier`.
    """

    norm: float = 1.0

    def _exponents(self) -> dict[str, Any]:
        if not (isinstance(self.norm, Real) and self.norm >= 1):
            raise InputError(f"norm must be a number of 1 or more, not {self.norm!r}.")
        return {"p": 0.0, "q": 1 / self.norm}
