"""Composite eMIL as a scikit-learn classifier."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.data.segments import linear_scores, scale_columns
from mil_socp.estimators.bags import BagEstimator
from mil_socp.estimators.base import Training
from mil_socp.estimators.named_weights import WeightLearner
from mil_socp.estimators.predictors import Classifier
from mil_socp.exceptions import InputError
from mil_socp.kernels.design import design_kernels, with_functions
from mil_socp.kernels.feature_map import Maps, block_features
from mil_socp.kernels.kernel import Kernel, column_names, linear_columns, names_of
from mil_socp.kernels.stack import KernelStack
from mil_socp.loops.cccp import CompositeCCCP
from mil_socp.loops.loop import Loop
from mil_socp.models.composite import CompositeEMIL
from mil_socp.models.ellipsoids import bag_score
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.models.losses import LossLike
from mil_socp.models.penalties import ConstraintFunction, PenaltyFunction
from mil_socp.models.poolings import PoolingLike
from mil_socp.models.scores import Score, column_moments
from mil_socp.support.checks import is_word
from mil_socp.support.types import Array, Indices, Matrix, Seed
from mil_socp.tuning.search import lam_grid


@dataclass(frozen=True, eq=False)
class _Training(Training):
    """The bags of scaled features, and how their columns were made."""

    score: Score
    hierarchy: Hierarchy
    kernels: Sequence[Kernel]
    blocks: Indices
    maps: Maps
    scales: Array


@dataclass(kw_only=True, repr=False, eq=False)
class CompositeEMILClassifier(
    Classifier, WeightLearner[_Training, CompositeEMIL], BagEstimator[_Training, CompositeEMIL]
):
    """eMIL that learns which groups of columns, or of kernels, matter.

    It minimises Σ ω_i loss(y_i f_i) + (λ/2) Ω², where f_i is eMIL's score of a bag and Ω is
    the mixed norm of a `Hierarchy`. More than two classes are fitted one against the rest, each
    with its own weights.

    Parameters
    ----------
    lam : float or "auto"
        λ. Larger values keep fewer groups.
    p, q, kernels, views, feature_groups, group_weights, names, gamma, degree, coef0
        As for `CKLClassifier`, with instances for samples and no precomputed kernels. By default
        each column is a linear kernel. With "channels", a bag is (instances, channels, frames).
    kernel_scaling : {"variance", "trace", None}
        Measured over the training instances. "variance" leaves standardised columns as they are.
    kappa : float or function of a bag
        The ellipsoids' reach in standard deviations. A function sees the input columns.
    max_basis : int or None
        The most instances in the `KernelMap` of each kernel that is not linear.
    method : {"auto", "cccp", "lbfgs"} or Loop
        L-BFGS needs p + q < 1, and no groups that overlap.
    constraints, penalty : callable, optional
        As for `EMILClassifier`, on the weights of the input columns. Every kernel must be linear.
    solver, step, tol, max_iter, time_limit, restarts, random_state, n_jobs, verbose, class_weight
        As for `EMILClassifier`.
    pooling, loss, pos_label, probability, cv, scoring
        As for `EMILClassifier`.
    warm_start : bool
        Start from the last fit, where its classes and features are the same. Where Ω is not
        convex, the data, p and q must be the same too, and λ no smaller.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_problems, n_columns)
        On the input columns, and only where every kernel is linear. There is one problem for two
        classes, and otherwise one a class.
    intercept_, objective_ : ndarray of shape (n_problems,)
    sigma_ : ndarray of shape (n_problems, n_kernels)
        The weights of the scaled kernels. `kernel_weights` gives them by name.
    group_relevance_ : ndarray of shape (n_problems, n_groups)
        The top groups' shares, which add up to one. `relevance` gives any level by name.
    result_ : list of Result
        Each problem's status and history, on the models that `make_models` gives.
    pos_label_, lam_, cv_results_, best_params_, best_score_, calibration_
        As for `EMILClassifier`.
    kernel_maps_ : list of KernelMap or None
        One for each kernel: None where it is linear, or was dropped.
    kernels_, kernel_names_, group_names_, hierarchy_, leaf_norms_, kernel_scales_, gamma_, n_iter_
        As for `CKLClassifier`.
    """

    lam: Any = 1.0
    pooling: PoolingLike = "ellipsoid"
    loss: LossLike = "hinge"
    p: float | Sequence[float] = 0.5
    q: float = 0.5
    group_weights: Mapping[Any, float] | str | None = "size"
    kappa: Any = 1.0
    max_basis: int | None = 1000
    pos_label: Any = None
    constraints: ConstraintFunction | None = None
    penalty: PenaltyFunction | None = None
    step: str | None = None
    restarts: int = 0
    random_state: Seed = None

    def _loop_of(self, method: str | Loop | type[Loop], **more: Any) -> Loop:
        return super()._loop_of(CompositeCCCP if is_word(method, "cccp") else method, **more)

    def _prepare(self, X: Any, y: Any, sample_weight: Any) -> _Training:
        bags, targets = self._weighed_bags(X, y, sample_weight)
        counts = np.repeat(targets.sample_weights, bags.sizes)
        columns = bags.feature_names or column_names(None, bags.n_features)
        layout = self.instance_shape_ or (len(columns),)
        kernels, groups, _ = design_kernels(vars(self), columns, layout)
        hierarchy = self._hierarchy(groups, kernels)
        shape = self.gamma, self.degree, self.coef0
        kernels = with_functions(kernels, bags.rows, counts, {}, *shape)
        rows, blocks, maps = block_features(bags, targets.sample_weights, kernels, self.max_basis)
        stack = KernelStack(names_of(kernels), rows.T, blocks, {}, np.ones(len(kernels)))
        scales = stack.scaled(self.kernel_scaling, weights=counts).scales
        hierarchy = hierarchy.counting(stack.varying(counts))
        scaled = scale_columns(rows, np.sqrt(scales)[blocks])
        kappa = [self.kappa(bag) for bag in bags] if callable(self.kappa) else self.kappa
        score = bag_score(Bags(scaled, bags.offsets), self.pooling, kappa)
        return _Training(targets, score, hierarchy, kernels, blocks, maps, scales)

    def _grid(self, name: str, training: _Training) -> list[float]:
        hierarchy = training.hierarchy
        even = hierarchy.equal_sigma[training.blocks]
        variances = column_moments(training.score).variances * even
        # A map's last components are narrow, but no λ need free them.
        variances = variances.sum(keepdims=True) if training.maps else variances
        lams = lam_grid(training.targets, self._loss(), variances)[:-2]
        # Where a dropped group stays dropped, a path must begin with the fit that keeps most.
        return lams if hierarchy.is_convex else lams[::-1]

    def _models(self, training: _Training) -> list[CompositeEMIL]:
        score, targets, blocks = training.score, training.targets, training.blocks
        shared: dict[str, Any] = {"lam": self.lam, "weights": targets.weights, "loss": self._loss()}
        if self._own_terms_given():
            shared |= self._own_terms(training)
        tree = training.hierarchy
        return [CompositeEMIL(score, y, tree, blocks=blocks, **shared) for y in targets.values]

    def _own_terms(self, training: _Training) -> dict[str, Any]:
        """Give the user's functions the weights of the input columns, not of the scaled blocks."""
        if training.maps:
            raise InputError("`constraints` and `penalty` need every kernel to be linear.")
        sources, owners = linear_columns(training.kernels, self.n_features_in_)
        entries = np.sqrt(training.scales)[owners], (sources, np.arange(len(owners)))
        to_coef = sparse.csr_array(entries, shape=(self.n_features_in_, len(owners)))
        given = {"constraints": self.constraints, "penalty": self.penalty}
        return {name: lambda w, b, f=f: f(to_coef @ w, b) for name, f in given.items() if f}

    def _keep(self, training: _Training, models: list[CompositeEMIL]) -> None:
        """Fold the scales into the weights, and keep the maps of the kernels in use."""
        blocks, planes = training.blocks, [result.solution for result in self.result_]
        norms = [models[0].norms(plane.w, plane.split) for plane in planes]
        slopes = np.array([plane.w for plane in planes]) * np.sqrt(training.scales)[blocks]
        self._keep_weights([training.hierarchy] * len(models), norms, training.scales)
        self._keep_kernels(training.kernels, training.maps, slopes, blocks, self.n_features_in_)
        self.lam_: float = models[0].lam

    def _training_bags(self, X: Any) -> Bags:
        self.instance_shape_: tuple[int, ...] | None = None
        if self._by_channel():
            X, self.instance_shape_ = _flatten_channels(X, None)
        return super()._training_bags(X)

    def _test_batches(self, X: Any) -> Iterator[Bags]:
        if shape := getattr(self, "instance_shape_", None):
            X, _ = _flatten_channels(X, tuple(shape))
        return super()._test_batches(X)

    def _score_rows(self, rows: Matrix) -> Array:
        scores = linear_scores(rows, self.linear_coef_) + self.intercept_
        for m in (m for m, kernel_map in enumerate(self.kernel_maps_) if kernel_map is not None):
            view = (self.kernels_ or [])[m].view(rows)
            scores += self.kernel_maps_[m].scores(view, self.mapped_coef_[m])
        return scores


def _flatten_channels(X: Any, shape: tuple[int, ...] | None) -> tuple[list[Array], tuple[int, ...]]:
    """Return bags of (instances, channels, frames) as tables, and the shape of one instance."""
    bags = [np.asarray(bag) for bag in X]
    for number, bag in enumerate(bags):
        shape = shape or bag.shape[1:]
        if bag.ndim != 3 or bag.shape[1:] != shape:
            wanted = f"{shape[0]}, {shape[1]}" if len(shape) == 2 else "channels, frames"
            raise InputError(
                f'With "channels", every bag must have shape (instances, {wanted}), but bag '
                f"{number} has shape {bag.shape}."
            )
    return [bag.reshape(-1, bag.shape[1] * bag.shape[2]) for bag in bags], shape or ()
