"""What a fit learnt about its tree of kernels, from an estimator or from a loop."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from mil_socp.estimators.pipelines import last_step
from mil_socp.exceptions import InputError
from mil_socp.loops.result import Result
from mil_socp.models.ckl import CKL
from mil_socp.models.composite import CompositeEMIL
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.support.types import Array, Indices

Fit: TypeAlias = BaseEstimator | Result


@dataclass(frozen=True, eq=False)
class Tree:
    """One binary problem's hierarchy, with each leaf's norm and each kernel's weight and name."""

    hierarchy: Hierarchy
    norms: Array
    sigma: Array
    kernel_names: list[Any]

    def shares(self, level: int) -> Array:
        """Return each node's relevance."""
        return self.hierarchy.relevance(self.norms, level)

    def names(self, level: int) -> list[Any]:
        """Return each node's name: a kernel's own, or a group's path."""
        if level in (-1, self.hierarchy.depth - 1):
            return [self.kernel_names[kernel] for kernel in self.hierarchy.leaf_kernels]
        return self.hierarchy.names[level]

    def telling(self, level: int) -> int:
        """Return the level, or that of the kernels if all of them are in its one group."""
        return level if len(self.shares(level)) > 1 else -1

    def leaves_in_order(self) -> Indices:
        """Return the leaves with those of each node together."""
        levels = reversed(range(self.hierarchy.depth))
        return np.lexsort([self.hierarchy.leaf_nodes(level) for level in levels])


def read_tree(fit: Fit, model: CKL | CompositeEMIL | None, positive: Any) -> Tree:
    """Read a fitted estimator, or a Result or solution together with its model."""
    found: Any = getattr(fit, "solution", None) or last_step(fit)
    if isinstance(model, CKL):
        return Tree(model.hierarchy, model.norms(found), found.sigma, model.kernels.names)
    if isinstance(model, CompositeEMIL):
        names = list(range(model.hierarchy.n_kernels))
        return Tree(model.hierarchy, model.norms(found.w, found.split), found.sigma, names)
    if model is not None or not hasattr(found, "leaf_norms_"):
        raise InputError(
            f"This {type(fit).__name__} has no kernel weights to draw. Give a fitted estimator "
            "that learns them, such as CKLClassifier, or a Result and model=, the CKL it ran on."
        )
    # A regressor has a problem for each target, which goes by its name or its position.
    count = len(found.sigma_)
    classes = np.asarray(getattr(found, "classes_", range(count))).tolist()
    if positive not in classes:
        classes = getattr(found, "target_names_", None) or classes
    if positive not in (classes if count > 1 else [None, *classes]):
        raise InputError(
            f"Each has its own weights: positive must be one of {classes}, not {positive!r}."
        )
    k = classes.index(positive) if count > 1 else 0
    return Tree(found.hierarchy_, found.leaf_norms_[k], found.sigma_[k], list(found.kernel_names_))
