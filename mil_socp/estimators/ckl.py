"""Composite kernel learning as a scikit-learn classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mil_socp.estimators.base import Classifier
from mil_socp.estimators.kernel_estimator import KernelEstimator


@dataclass(kw_only=True, repr=False, eq=False)
class CKLClassifier(Classifier, KernelEstimator):
    """Composite kernel learning: an SVM that learns which groups of kernels matter.

    It minimises J = ½ Ω² + C Σ ω_i max(0, 1 − y_i (Σ f_m(x_i) + b)), where Ω is the mixed norm
    of a `Hierarchy`. More than two classes are fitted one against the rest, each with its own
    weights.

    Parameters
    ----------
    C : float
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
        one label for each column.
    feature_groups : sequence, dict, "views" or "channels", optional
        The hierarchy: one label or path for each column, view or kernel, or a dict, nested to any
        depth, from name to those. Groups may overlap. None is one group. Where it groups the
        columns and `kernels` are given, every group gets every kernel.
    names : sequence of str, optional
        Names for the precomputed kernels, for the channels, or for an array's columns.
    kernel_scaling : {"variance", "trace", None}
        "variance" gives each kernel unit variance in feature space, which leaves standardised
        columns as they are.
    gamma : float, optional
        The bandwidth of kernels given by name. By default each gets one from its own columns.
    degree : int
    coef0 : float
        "poly" is (gamma x·x′ + coef0)^degree.
    method : {"auto", "newton", "wrapper"} or Loop
        "auto" is Newton, or the wrapper where a general solver is named or q > 1.
    solver : str or Backend
        For the wrapper's SVM step.
    tol, max_iter : optional
        By default the loop's own.
    time_limit : float, optional
        The most seconds for each binary problem.
    memory_gb : float, optional
        A budget for Gram matrices, past which they are computed on demand. With none, a
        dictionary that does not fit in memory is refused.
    class_weight : dict or "balanced", optional
    warm_start : bool
        Start from the last fit, where it has the same classes and as many samples and kernels.
        Where J is not convex, the data, p and q must be the same too, and C no larger.
    verbose : bool
        Show the rounds.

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
    intercept_, objective_ : ndarray of shape (n_problems,)
    result_ : list of Result
    n_iter_ : int
        The most rounds that a problem took.
    support_ : ndarray of shape (n_support,)
    dual_coef_ : ndarray of shape (n_problems, n_support)
        αy at the training samples in `support_`.
    hierarchy_ : Hierarchy
    leaf_norms_ : ndarray of shape (n_problems, n_leaves)
        ‖f_m‖.
    kernels_ : list of Kernel or None
        None for precomputed kernels.
    kernel_scales_, gamma_ : ndarray of shape (n_kernels,)
        Each kernel's multiplier, and its bandwidth (NaN where it has none).
    """

    p: float | Sequence[float] = 0.5
    q: float = 0.5

    def _exponents(self) -> dict[str, Any]:
        return {"p": self.p, "q": self.q}
