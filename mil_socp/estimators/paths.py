"""Fits along the strength of a penalty: C for MKL and CKL, and λ or `l1` for bags."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from mil_socp.estimators.base import Estimator
from mil_socp.estimators.diagnosis import FitDiagnostics
from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_number, is_word
from mil_socp.support.types import Array


@dataclass(frozen=True, eq=False, repr=False)
class RegularisationPath:
    """One fit for each value of a setting, in the order given.

    Attributes
    ----------
    setting : {"C", "lam", "l1"}
    values : ndarray of shape (n_values,)
        A path along C also has them as `Cs`.
    estimators : list
        The fitted estimators, ready to predict.
    objective : ndarray of shape (n_values, n_problems)
    coef : ndarray of shape (n_values, n_problems, n_features)
        Where the estimators have `coef_`. `feature_names` lists its last axis.
    sigma : ndarray of shape (n_values, n_problems, n_kernels)
        Where they weigh kernels. `kernel_names` lists its last axis.
    group_relevance : ndarray of shape (n_values, n_problems, n_groups)
        The top groups' shares. `group_names` lists its last axis.
    """

    setting: str
    values: Array
    estimators: list[Any]

    Cs = property(lambda self: self.values)
    objective = property(lambda self: np.array([fit.objective_ for fit in self.estimators]))
    coef = property(lambda self: np.array([fit.coef_ for fit in self.estimators]))
    sigma = property(lambda self: np.array([fit.sigma_ for fit in self.estimators]))
    group_relevance = property(lambda self: np.array([e.group_relevance_ for e in self.estimators]))
    kernel_names = property(lambda self: self.estimators[0].kernel_names_)
    group_names = property(lambda self: self.estimators[0].group_names_)

    @property
    def feature_names(self) -> list[str]:
        """The columns' names, or "x0", "x1" and on where they have none or were mapped."""
        first = self.estimators[0]
        is_mapped = getattr(first, "kernel_map_", None) is not None
        names = None if is_mapped else getattr(first, "feature_names_in_", None)
        return [f"x{j}" for j in range(first.coef_.shape[1])] if names is None else list(names)

    def __repr__(self) -> str:
        return f"RegularisationPath({self.setting}s={self.values.tolist()})"


def regularisation_path(
    estimator: Estimator,
    X: Any,
    y: ArrayLike,
    Cs: Iterable[float] | str | None = None,
    *,
    lams: Iterable[float] | str | None = None,
    l1s: Iterable[float] | str | None = None,
    sample_weight: ArrayLike | None = None,
) -> RegularisationPath:
    """Fit at each value of C, λ or `l1`, preparing the data once and starting from the fit before.

    Under a mixed norm that is not convex a dropped group stays dropped, so those fits run from
    the weakest penalty to the strongest, as all along C do. The others run from the strongest.

    Parameters
    ----------
    estimator
        Any of this package's that has the setting. It gives all the others, and is not changed.
    X, y, sample_weight
        As for its `fit`.
    Cs, lams, l1s : sequence of float, or "auto"
        One of them. "auto" is the grid that a search would try; by default, that of C or λ.

    Returns
    -------
    RegularisationPath
    """
    offered = estimator.get_params() if isinstance(estimator, Estimator) else {}
    given: dict[str, Any] = {
        name: v for name, v in (("C", Cs), ("lam", lams), ("l1", l1s)) if v is not None
    }
    (name, values), *more = (given or {"C" if "C" in offered else "lam": "auto"}).items()
    if more or name not in offered:
        raise InputError(
            "A path runs along one of `Cs`, for MKL and CKL, or `lams` and `l1s`, for an estimator "
            f"of bags. It cannot run along {[*given] or name} for {estimator!r}."
        )
    template = clone(estimator).set_params(**{name: 1.0})
    if auto := template._auto_settings():
        raise InputError(f"A path varies `{name}` alone: give {auto} numbers, not 'auto'.")
    if not (by_grid := is_word(values, "auto")):
        if not np.iterable(values) or not (values := list(values)):
            raise InputError(f"`{name}s` must list at least one value, not {given[name]!r}.")
        values = [check_number(f"Each {name}", one, allow_zero=name == "l1") for one in values]
    template._check_settings()
    template._check_rows(X, y=y, sample_weight=sample_weight)
    training = template._oriented(template._prepare(X, y, sample_weight))
    grid = template._grid(name, training)
    steps = np.array(grid if by_grid else values)
    order = np.argsort(-steps if grid[0] > grid[-1] else steps)
    path = list(template._path(training, [{name: float(v)} for v in steps[order]], quiet=False))
    for fit in path:
        fit._keep(training, fit._models(training))
        fit._finish(FitDiagnostics(training.targets, fit._training_scores(training)))
    return RegularisationPath(name, steps, [path[at] for at in np.argsort(order)])
