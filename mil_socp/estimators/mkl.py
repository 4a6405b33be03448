"""Multiple kernel learning as scikit-learn estimators."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mil_socp.estimators.base import Classifier, Regressor
from mil_socp.estimators.kernel_estimator import KernelEstimator
from mil_socp.estimators.kernel_input import KernelTraining, ScoresById
from mil_socp.exceptions import InputError
from mil_socp.models.ckl import CKL
from mil_socp.models.hierarchy import Hierarchy


@dataclass(kw_only=True, repr=False, eq=False)
class _MKL(KernelEstimator):
    norm: Any = 1.0

    def _exponents(self) -> list[tuple[Any, float]]:
        norms = self.norm if isinstance(self.norm, np.ndarray) else [self.norm]
        if not all(isinstance(norm, Real) and float(norm) >= 1 for norm in norms):
            raise InputError(f"`norm` must be a number of 1 or more, or 'auto', not {self.norm!r}.")
        return [(0.0, 1 / norm) for norm in norms]

    def _keep(self, training: KernelTraining, models: list[CKL]) -> None:
        super()._keep(training, models)
        self.norm_ = self.norm.astype(float) if np.ndim(self.norm) else float(self.norm)

    def _fitted_hierarchies(self) -> list[Hierarchy]:
        norms = getattr(self, "norm_", None)
        if not isinstance(norms, np.ndarray):
            return super()._fitted_hierarchies()
        return [self.hierarchy_.with_exponents(0.0, 1 / norm) for norm in norms]


@dataclass(kw_only=True, repr=False, eq=False)
class MKLClassifier(ScoresById, Classifier, _MKL):
    """Multiple kernel learning: an SVM on Σ σ_m K_m that learns σ, with ‖σ‖ ≤ 1.

    It is `CKLClassifier` at p = 0 and q = 1 / `norm`, and has the same attributes.

    Parameters
    ----------
    C : float or "auto"
    norm : float or "auto"
        The norm on σ, 1 or more. 1 selects kernels, with exact zeros. Larger values (ℓp-norm MKL)
        keep them all, and infinity is the SVM on their sum. "auto" tries infinity, 2, 4/3
        and 1, and keeps its choice in `norm_`.
    feature_groups : sequence, dict, "views" or "channels", optional
        One level of groups. Unless they overlap they do not change the penalty, and only say
        how `group_relevance_` adds up.
    loss, kernels, views, names, kernel_scaling, gamma, degree, coef0
        As for `CKLClassifier`.
    method, solver, tol, max_iter, time_limit, memory_gb, class_weight, warm_start, verbose
        As for `CKLClassifier`.
    probability, cv, scoring, n_jobs
        As for `CKLClassifier`.
    """

    loss: Any = "hinge"


@dataclass(kw_only=True, repr=False, eq=False)
class MKLRegressor(ScoresById, Regressor, _MKL):
    """Kernel ridge or support vector regression on Σ σ_m K_m that learns σ, with ‖σ‖ ≤ 1.

    It is `CKLRegressor` at p = 0 and q = 1 / `norm`, and has the same attributes.

    Parameters
    ----------
    C : float or "auto"
    norm : float or "auto"
        As for `MKLClassifier`. Infinity is plain regression on the sum of the kernels. Where y has
        several columns, "auto" chooses for each, and `C_` and `norm_` are arrays.
    loss, epsilon
        As for `CKLRegressor`.
    kernels, views, feature_groups, names, kernel_scaling, gamma, degree, coef0
        As for `MKLClassifier`.
    method, solver, tol, max_iter, time_limit, memory_gb, warm_start, verbose, cv, scoring, n_jobs
        As for `CKLClassifier`.
    """
