"""Composite and multiple kernel learning as scikit-learn estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from mil_socp.estimators.kernel_estimator import KernelEstimator, KernelTraining
from mil_socp.estimators.predictors import Classifier, Regressor
from mil_socp.exceptions import InputError
from mil_socp.models.ckl import CKL
from mil_socp.models.losses import LossLike


@dataclass(kw_only=True, repr=False, eq=False)
class _CKL(KernelEstimator):
    p: float | Sequence[float] = 0.5
    q: float = 0.5
    group_weights: Mapping[Any, float] | str | None = "size"


@dataclass(kw_only=True, repr=False, eq=False)
class CKLClassifier(Classifier, _CKL):
    """Composite kernel learning: an SVM that learns which groups of kernels matter.

    It minimises J = ½ Ω² + C Σ ω_i max(0, 1 − y_i (Σ f_m(x_i) + b)), where Ω is the mixed norm
    of a `Hierarchy`. More than two classes are fitted one against the rest, each with its own
    weights.

    Parameters
    ----------
    C : float or "auto"
        "auto" chooses it by cross-validation along a warm-started path, and refits.
    loss : {"hinge", "logistic"}, function or Loss
        What stands for the hinge in J. A function maps the margins to a cvxpy expression.
    p : float or sequence of float
        The exponent of the groups; in a deeper tree, one for each level of groups.
    q : float
        The exponent of the kernels. J is convex where p + q ≤ 1. Whole groups are dropped where
        p + q ≥ 1, and single kernels where q ≥ 1.
    kernels : str, callable, list or dict, optional
        By default, one linear kernel for each column. Otherwise "linear", "rbf", "poly", "gak",
        a function, a `Kernel`, or a list or a dict by name of those; "usual" for
        `kernel_dictionary`; or "precomputed".
    views : dict, sequence, "columns" or "channels", optional
        Sets of columns, on each of which every kernel is put: a dict from name to columns, or
        one label for each column. A sample whose view is NaN throughout lacks that view. X may
        also be a dict from name to table, matched on the index; see `join_views`.
    feature_groups : sequence, dict, "views" or "channels", optional
        The hierarchy: one label or path for each column, view or kernel, or a dict, nested to any
        depth, from name to those. Groups may overlap. None is one group. Where it groups the
        columns and `kernels` or `views` are given, each group gets them on its own columns.
    group_weights : "size", dict or None
        A factor on each group's norm. "size" gives groups of any size a like chance of being kept
        on noise, and a dict gives factors by name.
    covariates : list of str or int, optional
        Columns, or a view, that enter linearly with no penalty, and are in no kernel or group.
    constraints : callable, optional
        Maps σ, a cvxpy variable of shape (n_kernels,), to a list of constraints. J must be convex.
    names : sequence of str, optional
        Names for the precomputed kernels, for the channels, or for an array's columns.
    kernel_scaling : {"variance", "trace", None}
        "variance" gives each kernel unit variance in feature space, which leaves standardised
        columns as they are.
    gamma : float, array of shape (n_kernels,) or "auto", optional
        The bandwidth of kernels given by name. By default each gets one from its own columns, and
        "auto" searches for a factor on those. An array, such as `gamma_`, has NaN for the default.
    degree : int
    coef0 : float
        "poly" is (gamma x·x′ + coef0)^degree.
    method : {"auto", "newton", "wrapper"} or Loop
        "auto" is Newton, or the wrapper under `constraints`, a general solver or q > 1.
    solver : str or Backend
        For the wrapper's SVM step.
    tol, max_iter : optional
        By default the loop's own.
    time_limit : float, optional
        The most seconds for each binary problem.
    max_basis : int, optional
        Turn each kernel that is not linear into at most so many columns, by a `KernelMap`. Time
        and memory then grow linearly with the samples. None is exact.
    memory_gb : float, optional
        A budget for Gram matrices, past which they are computed on demand. With none, a
        dictionary that does not fit in memory is refused.
    class_weight : dict or "balanced", optional
    warm_start : bool
        Start from the last fit, where it has the same classes and as many samples and kernels.
        Where J is not convex, the data, p and q must be the same too, and C no larger.
    verbose : bool
        Show the rounds.
    probability : bool
        Calibrate on out-of-fold scores, for `predict_proba`.
    cv, scoring, n_jobs
        The folds, the measure and the processes of a search, as in scikit-learn.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    sigma_ : ndarray of shape (n_problems, n_kernels)
        The weights of the scaled kernels. There is one problem for two classes, and otherwise
        one a class. `kernel_weights` gives them by name.
    group_relevance_ : ndarray of shape (n_problems, n_groups)
        The top groups' shares, which add up to one. `relevance` gives any level by name.
    kernel_names_, group_names_ : list
    coef_ : ndarray of shape (n_problems, n_columns)
        Only where every kernel is linear. The columns of a 3-D X run channel by channel.
    covariate_coef_ : ndarray of shape (n_problems, n_covariates)
        `covariate_weights` gives them by name. `coef_` covers them too.
    intercept_, objective_ : ndarray of shape (n_problems,)
    result_ : list of Result
    C_ : float
        After a search, `cv_results_` has every candidate's scores.
    view_columns_ : dict
        Each view's column names, where X was a dict of tables.
    n_iter_ : int
        The most rounds that a problem took.
    support_ : ndarray of shape (n_support,)
    dual_coef_ : ndarray of shape (n_problems, n_support)
        αy at the training samples in `support_`.
    hierarchy_ : Hierarchy
    leaf_norms_ : ndarray of shape (n_problems, n_leaves)
        ‖f_m‖.
    kernels_ : sequence of Kernel or None
        None for precomputed kernels.
    kernel_scales_, gamma_ : ndarray of shape (n_kernels,)
        Each kernel's multiplier, and its bandwidth (NaN where it has none).
    """

    loss: LossLike = "hinge"


@dataclass(kw_only=True, repr=False, eq=False)
class CKLRegressor(Regressor, _CKL):
    """Composite kernel learning for numeric targets.

    It minimises J = ½ Ω² + C Σ ω_i ℓ(y_i − Σ f_m(x_i) − b). Each column of a 2-D y gets its own
    weights, from kernels that are built once.

    It has the attributes of `CKLClassifier` but `classes_`, with one problem for each target,
    and `dual_coef_` holds α. `target_names_` lists the columns of y, and is None for a 1-D y.

    Parameters
    ----------
    C : float or "auto"
        Where y has several columns, "auto" chooses for each, and `C_` is an array.
    loss : {"squared", "epsilon", "cox"}, function or Loss
        ℓ(r) is r²/2, as in kernel ridge regression with alpha = 1/C; or max(0, |r| − epsilon), as
        in support vector regression. Under "cox", y holds an `event` and a `time` for each sample,
        and the sum is minus the log partial likelihood. A function maps r to a cvxpy expression.
    epsilon : float
        In the units of y.
    p, q, kernels, views, feature_groups, group_weights, covariates, constraints, names
        As for `CKLClassifier`.
    kernel_scaling, gamma, degree, coef0, max_basis
        As for `CKLClassifier`.
    method, solver, tol, max_iter, time_limit, memory_gb, warm_start, verbose, cv, scoring, n_jobs
        As for `CKLClassifier`.
    """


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


@dataclass(kw_only=True, repr=False, eq=False)
class MKLClassifier(Classifier, _MKL):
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
    loss, kernels, views, covariates, constraints, names, kernel_scaling, gamma, degree, coef0
        As for `CKLClassifier`.
    method, solver, tol, max_iter, time_limit, memory_gb, class_weight, warm_start, verbose
        As for `CKLClassifier`.
    max_basis, probability, cv, scoring, n_jobs
        As for `CKLClassifier`.
    """

    loss: LossLike = "hinge"


@dataclass(kw_only=True, repr=False, eq=False)
class MKLRegressor(Regressor, _MKL):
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
    kernels, views, feature_groups, covariates, constraints, names
        As for `MKLClassifier`.
    kernel_scaling, gamma, degree, coef0, max_basis
        As for `CKLClassifier`.
    method, solver, tol, max_iter, time_limit, memory_gb, warm_start, verbose, cv, scoring, n_jobs
        As for `CKLClassifier`.
    """
