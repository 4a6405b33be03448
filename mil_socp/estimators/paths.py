"""A regularisation path over C for MKL and CKL."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from mil_socp.estimators.kernel_estimator import KernelEstimator
from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_number
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False)
class RegularisationPath:
    """One fit for each C, in the order given.

    Attributes
    ----------
    Cs : ndarray of shape (n_Cs,)
    estimators : list
        The fitted estimators, ready to predict.
    objective : ndarray of shape (n_Cs, n_problems)
    sigma : ndarray of shape (n_Cs, n_problems, n_kernels)
        The kernel weights. `kernel_names` lists its last axis.
    group_relevance : ndarray of shape (n_Cs, n_problems, n_groups)
        The top groups' shares. `group_names` lists its last axis.
    """

    Cs: Array
    estimators: list[Any]

    objective = property(lambda self: np.array([fit.objective_ for fit in self.estimators]))
    sigma = property(lambda self: np.array([fit.sigma_ for fit in self.estimators]))
    group_relevance = property(lambda self: np.array([e.group_relevance_ for e in self.estimators]))
    kernel_names = property(lambda self: self.estimators[0].kernel_names_)
    group_names = property(lambda self: self.estimators[0].group_names_)

    def __repr__(self) -> str:
        return f"RegularisationPath(Cs={self.Cs.tolist()}, {len(self.kernel_names)} kernels)"


def regularisation_path(
    estimator: KernelEstimator, X: Any, y: Any, Cs: Iterable[float], *, sample_weight: Any = None
) -> RegularisationPath:
    """Fit at each C, building the kernels once and starting each fit from the one before.

    The fits run from the largest C to the smallest. Where J is not convex a dropped group stays
    dropped, so that is the only way in which one fit can start the next.

    Parameters
    ----------
    estimator : MKLClassifier, CKLClassifier, MKLRegressor or CKLRegressor
        It gives every setting but C, and is not changed.
    X, y, sample_weight
        As for its `fit`.
    Cs : sequence of float

    Returns
    -------
    RegularisationPath
    """
    if not isinstance(estimator, KernelEstimator):
        raise InputError(
            f"A path needs an MKLClassifier, CKLClassifier or their regressor, not {estimator!r}."
        )
    values = np.array([check_number("Each C", C) for C in Cs] if np.iterable(Cs) else [])
    if not values.size:
        raise InputError(f"Cs must list at least one value of C, not {Cs!r}.")
    template = clone(estimator).set_params(C=float(values[0]))
    if template._auto_settings():
        raise InputError("A path varies C alone: give `norm` and `gamma` numbers, not 'auto'.")
    template._check_settings()
    training, order = template._prepare(X, y, sample_weight), np.argsort(-values)
    path = list(template._path(training, [{"C": float(C)} for C in values[order]], quiet=False))
    for fit in path:
        fit._keep(training, fit._models(training))
    return RegularisationPath(values, [path[at] for at in np.argsort(order)])
