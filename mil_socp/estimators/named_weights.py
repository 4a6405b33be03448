"""What MKL, CKL and composite eMIL share: kernels in a hierarchy, and their weights by name."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mil_socp.backends.protocol import Backend
from mil_socp.estimators.base import Estimator, TrainingT
from mil_socp.exceptions import InputError
from mil_socp.kernels.feature_map import Maps
from mil_socp.kernels.functions import Sharpness
from mil_socp.kernels.kernel import ColumnKernels, Kernel, linear_columns, names_of
from mil_socp.loops.loop import Loop
from mil_socp.models.ckl import CKL
from mil_socp.models.composite import CompositeEMIL
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.support.checks import is_word
from mil_socp.support.types import Array, Indices

ModelT = TypeVar("ModelT", bound="CKL | CompositeEMIL")


@dataclass(kw_only=True, repr=False, eq=False)
class WeightLearner(Estimator[TrainingT, ModelT]):
    """An estimator that learns a weight for each of its kernels, under a mixed norm."""

    kernels: Any = None
    views: Any = None
    feature_groups: Any = None
    names: Sequence[Any] | None = None
    kernel_scaling: str | None = "variance"
    gamma: float | Array | str | Sharpness | None = None
    degree: int = 3
    coef0: float = 1.0
    method: str | Loop = "auto"
    solver: str | Backend = "auto"
    tol: float | None = None
    max_iter: int | None = None
    time_limit: float | None = None
    warm_start: bool = False
    verbose: bool = False
    scoring: str | Callable[..., float] | None = None
    n_jobs: int | None = None

    @property
    def coef_(self) -> Array:
        """The weights on the input columns, where every kernel is linear."""
        check_is_fitted(self)
        kernels = () if isinstance(self.kernels_, ColumnKernels) else self.kernels_
        if kernels is None or not all(kernel.is_linear for kernel in kernels):
            raise AttributeError("coef_ exists only where every kernel is linear.")
        return self.linear_coef_

    def kernel_weights(self) -> pd.DataFrame:
        """Return `sigma_` by name: a column for each kernel, a row for each class or target."""
        check_is_fitted(self, "sigma_")
        return self._frame(self.sigma_, self.kernel_names_)

    def relevance(self, level: int = 0) -> pd.DataFrame:
        """Return each node's share of one level of the hierarchy, by name; 0 is the top groups."""
        check_is_fitted(self, "sigma_")
        trees = [self.hierarchy_] * len(self.leaf_norms_)
        if isinstance(norms := getattr(self, "norm_", 1), np.ndarray):
            trees = [self.hierarchy_.with_exponents(0.0, 1 / norm) for norm in norms]
        pairs = zip(trees, self.leaf_norms_, strict=True)
        shares = [hierarchy.relevance(norms, level) for hierarchy, norms in pairs]
        return self._frame(np.array(shares), self.hierarchy_.names[level])

    def _frame(self, values: Array, names: Sequence[Any]) -> pd.DataFrame:
        frame = pd.DataFrame(values, index=self._problem_names(), columns=pd.Index(names))
        return frame.rename_axis("class" if hasattr(self, "classes_") else "target")

    def _by_channel(self) -> bool:
        return is_word(self.feature_groups, "channels") or is_word(self.views, "channels")

    def _exponents(self) -> list[tuple[Any, float]]:
        """Return p and q: one pair, or one for each problem."""
        return [(vars(self)["p"], vars(self)["q"])]

    def _hierarchy(self, groups: Any, kernels: Sequence[Kernel]) -> Hierarchy:
        p, q = self._exponents()[0]
        unit = "column" if isinstance(kernels, ColumnKernels) else "kernel"
        names, weights = names_of(kernels), getattr(self, "group_weights", None)
        return Hierarchy(groups, p=p, q=q, kernels=names, unit=unit, group_weights=weights)

    def _starts(self, earlier: Self, training: TrainingT) -> list[Any] | None:
        name, sign = ("lam", -1) if hasattr(self, "lam") else ("C", 1)
        before = getattr(earlier, f"{name}_")
        starts = [result.solution for result in earlier.result_]
        try:
            models = copy(self)._set({name: before})._models(training)
            now = [
                model.objective(start) if isinstance(model, CKL) else model.evaluate(start)[1]
                for model, start in zip(models, starts, strict=True)
            ]
        except InputError:
            return None
        is_same = np.allclose(now, earlier.objective_, rtol=1e-6, atol=0)
        if models[0].hierarchy.is_convex:
            # Other data have other kernel maps, whose features the solution does not weigh.
            usable = is_same or not any(getattr(earlier, "kernel_maps_", ()))
        else:
            # A dropped group stays dropped, which is wrong for a fit that should keep more.
            usable = is_same and bool(np.all(sign * before >= sign * getattr(self, name)))
        return starts if usable else None

    def _keep_weights(self, trees: list[Hierarchy], norms: list[Array], scales: Array) -> None:
        """Keep σ and each problem's leaf norms, with the names that they go by."""
        self.hierarchy_, self.group_names_ = trees[0], trees[0].group_names
        self.kernel_scales_, self.leaf_norms_ = scales, np.array(norms)
        self.sigma_ = np.array([result.solution.sigma for result in self.result_])
        self.group_relevance_ = np.array(list(map(Hierarchy.relevance, trees, norms)))

    def _keep_kernels(
        self, kernels: Sequence[Kernel], maps: Maps, slopes: Array, blocks: Indices, width: int
    ) -> None:
        """Keep the kernels and the maps in use, given the `slopes` on columns in these `blocks`."""
        self.kernels_: Sequence[Kernel] | None = kernels
        self.kernel_names_, self.gamma_ = names_of(kernels), np.full(len(kernels), np.nan)
        if not isinstance(kernels, ColumnKernels):
            self.gamma_[:] = [getattr(kernel.function, "gamma", np.nan) for kernel in kernels]
        sources, _ = linear_columns(kernels, width)
        self.linear_coef_ = np.zeros((len(slopes), width))
        np.add.at(self.linear_coef_.T, sources, slopes.T[~np.isin(blocks, list(maps))])
        mapped = {m: slopes[:, blocks == m] for m in maps if slopes[:, blocks == m].any()}
        places = range(len(kernels) if maps or self._unit == "bag" else 0)
        self.kernel_maps_: list[Any] = [maps[m] if m in mapped else None for m in places]
        self.mapped_coef_: list[Any] = [mapped.get(m) for m in places]
