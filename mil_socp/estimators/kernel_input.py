"""How MKL and CKL read X, and make their kernels of it."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import validate_data

from mil_socp.data.outliers import far_value
from mil_socp.data.segments import offsets_of
from mil_socp.estimators.minimiser import Training
from mil_socp.estimators.named_weights import WeightLearner
from mil_socp.exceptions import InputError
from mil_socp.kernels import design as designs
from mil_socp.kernels.design import Design, is_word
from mil_socp.kernels.kernel import Kernel, names_of
from mil_socp.kernels.missing import find_missing
from mil_socp.kernels.named import Sharpness
from mil_socp.kernels.precomputed import training_grams
from mil_socp.kernels.sources import column_names, read_table, refuse_categories
from mil_socp.kernels.stack import KernelStack
from mil_socp.kernels.views import Views, in_order_of, read_separate_views
from mil_socp.models.ckl import CKL
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.support.types import Array, Mask, Matrix


@dataclass(frozen=True, eq=False)
class KernelTraining(Training):
    """The training data as the loops take it. It depends on neither C nor `norm`.

    The linear kernels of `stack` are centred on `means`, which changes nothing but b.
    `kernels` and `table` are None for precomputed kernels, and `missing` is None unless views
    were named.
    """

    stack: KernelStack
    means: Array
    hierarchy: Hierarchy
    kernels: Sequence[Kernel] | None = None
    table: Matrix | None = None
    missing: dict[int, Mask] | None = None


@dataclass(kw_only=True, repr=False, eq=False)
class KernelInput(WeightLearner[KernelTraining, CKL]):
    """The part of a kernel estimator that goes from the user's X to a `KernelTraining`."""

    memory_gb: float | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = is_word(self.kernels, "precomputed")
        tags.input_tags.sparse = not (tags.input_tags.pairwise or self._by_channel())
        return tags

    @abstractmethod
    def _exponents(self) -> list[tuple[Any, float]]:
        """Return p and q: one pair, or one for each problem."""

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> KernelTraining:
        """Check everything that is cheap to check, and only then build the kernels."""
        if is_word(self.kernels, "precomputed"):
            return self._prepare_grams(X, y, sample_weight)
        views = read_separate_views(X, y)
        table, samples = self._read_table(X, views, reset=True)
        if views is None:
            design = self._design(column_names(X, table.shape[1]), self.sample_shape_)
        else:
            design = self._design_of_views()
        hierarchy = self._hierarchy(design.groups, names_of(design.kernels), design.unit)
        sample_weight = in_order_of(views, sample_weight, "sample_weight")
        targets = self._targets(y, table.shape[0], "sample", sample_weight)
        weights, named = targets.sample_weights, views is not None or self.views is not None
        counted = np.flatnonzero(weights)
        if found := far_value(table if weights.all() else table[counted]):
            names = column_names(X, table.shape[1]) if views is None else None
            self._far_value = found.describe(f"Sample {counted[found.row]}", names)
        missing = find_missing(table, design.kernels, samples, allowed=named)
        kernels = self._with_functions(design.kernels, table, weights, missing)
        stack = KernelStack.from_kernels(
            table, kernels, memory_gb=self.memory_gb, missing=missing, weights=weights
        )
        if not isinstance(self.gamma, Sharpness):
            designs.check_bandwidths(designs.probe_grams(kernels, table, weights, missing))
        stack = stack.scaled(self.kernel_scaling, weights=weights)
        for m, absent in missing.items() if self.kernel_scaling == "variance" else ():
            # Unit variance among the samples that have the view, however few they are.
            stack.scales[m] *= weights[~absent].sum() / weights.sum()
        centred = stack.centred(weights)
        return KernelTraining(
            targets, *centred, hierarchy, kernels, table, missing if named else None
        )

    def _prepare_grams(self, X: Any, y: Any, sample_weight: Any) -> KernelTraining:
        if self.views is not None:
            raise InputError("Precomputed kernels take no views: name them with `names=`.")
        grams = training_grams(X, self.names)
        count = self.n_features_in_ = len(next(iter(grams.values())))
        hierarchy = self._hierarchy(self.feature_groups, list(grams), "kernel")
        targets = self._targets(y, count, "sample", sample_weight)
        stack = KernelStack.from_grams(grams).scaled(
            self.kernel_scaling, weights=targets.sample_weights
        )
        probe = np.ix_(*[designs.probe_samples(count, targets.weights)] * 2)
        designs.check_bandwidths((name, np.asarray(K)[probe]) for name, K in grams.items())
        return KernelTraining(targets, stack, np.zeros(0), hierarchy)

    def _hierarchy(self, groups: Any, names: list[Any], unit: str) -> Hierarchy:
        p, q = self._exponents()[0]
        return Hierarchy(groups, p=p, q=q, kernels=names, unit=unit)

    def _design_of_views(self) -> Design:
        """Put the kernels on the separate tables, unless `views` cuts their columns otherwise."""
        named = self.view_columns_
        columns = [f"{view}: {name}" for view, names in named.items() for name in names]
        ends = offsets_of([len(names) for names in named.values()])
        views = {view: range(ends[at], ends[at + 1]) for at, view in enumerate(named)}
        kernels, groups = self.kernels, self.feature_groups
        if self.views is None and isinstance(kernels, Mapping) and kernels.keys() == named.keys():
            own = {view: Kernel(kernels[view], views[view]) for view in named}
            groups = list(named) if is_word(groups, "views") else groups
            return designs.design_kernels(own, None, groups, columns, None)
        chosen = views if self.views is None else self.views
        return designs.design_kernels(kernels, chosen, groups, columns, None)

    def _read_table(
        self, X: Any, views: Views | None, *, reset: bool
    ) -> tuple[Matrix, Sequence[Any]]:
        """Return X with one column for each channel's frame, and the samples' ids."""
        if views is not None:
            if reset:
                self.view_columns_ = views.names
            elif not hasattr(self, "view_columns_"):
                raise InputError("X holds separate views, but the fit was on one table.")
            X = views.table(self.view_columns_)
        elif not reset and hasattr(self, "view_columns_") and hasattr(X, "columns"):
            raise InputError(
                f"The fit was on the views {list(self.view_columns_)}, and this one table does not "
                "say which column is in which. Give a dict of tables, or use join_views."
            )
        refuse_categories(X)
        by_channel = self._by_channel() if reset else len(self.sample_shape_) == 2
        table = validate_data(
            self,
            X,
            reset=reset,
            dtype=np.float64,
            allow_nd=True,
            ensure_all_finite=False,
            accept_sparse="csr",
        )
        if table.ndim != (3 if by_channel else 2):
            raise InputError(
                f"X has shape {table.shape}. It must be (samples, channels, frames) with "
                '`feature_groups="channels"`, Gram matrices with `kernels="precomputed"`, and '
                "otherwise (samples, columns)."
            )
        if reset:
            self.sample_shape_: tuple[int, ...] = table.shape[1:]
        elif table.shape[1:] != tuple(self.sample_shape_):
            raise InputError(
                f"Each sample has shape {table.shape[1:]}, but had {self.sample_shape_} in fit."
            )
        ids = range(table.shape[0]) if views is None or views.ids is None else views.ids.tolist()
        return read_table(table) if sparse.issparse(table) else table.reshape(len(table), -1), ids


class ScoresById:
    """Makes `score` match separate views to y on the index, as `fit` does."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy or a regressor's R². X and y are as for `fit`."""
        if hasattr(self, "view_columns_") and (views := read_separate_views(X, y)):
            X, sample_weight = views, in_order_of(views, sample_weight, "sample_weight")
        return super().score(X, y, sample_weight)  # type: ignore[misc]
