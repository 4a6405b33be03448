"""Everything that a model file may hold, by a tag that never changes.

A class may move or be renamed: mend its path here, and keep its tag. A file names tags only, so
loading imports nothing that is not in this table. The classes at the end stand in for private ones
of scikit-learn, which any release may move: each has only what its fitted owner uses.

A new setting or field with a default needs nothing here. For any other change to what is stored
(a fitted attribute that is new or renamed, a default that changes its meaning):

1. raise `FORMAT_VERSION`;
2. add a step to `migrate`;
3. store files of the new version beside the old ones, in tests/io/model_files.
"""

import pkgutil
import re
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator

from mil_socp.data.targets import positive_class
from mil_socp.support.catalogue import CATALOGUE
from mil_socp.support.types import Array, Indices

FORMAT_VERSION = 3
_WITH_ONE_LAM = ("emil", "robust_svm", "witness_svm", "relabelled_svm", "instance_svm")


def _tagged(module: str, names: str) -> dict[str, str]:
    """Tag each of a module's `names` by its snake case, as "knn_imputer" for KNNImputer."""
    breaks = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
    return {breaks.sub("_", name).lower(): f"{module}:{name}" for name in names.split()}


# Stored as their settings and their fitted attributes.
ESTIMATORS = {
    **{listing.tag: f"mil_socp:{listing.estimator}" for listing in CATALOGUE},
    **_tagged("mil_socp", "KernelMap PerInstance"),
    "view_table": "mil_socp.io.views:ViewTable",
    "identity": "sklearn.preprocessing:FunctionTransformer",
    **_tagged("sklearn.calibration", "CalibratedClassifierCV"),
    **_tagged("sklearn.compose", "ColumnTransformer TransformedTargetRegressor"),
    **_tagged("sklearn.decomposition", "PCA IncrementalPCA TruncatedSVD"),
    **_tagged(
        "sklearn.feature_selection",
        "VarianceThreshold SelectKBest SelectPercentile SelectFpr SelectFdr SelectFwe "
        "GenericUnivariateSelect SelectFromModel RFE RFECV SequentialFeatureSelector",
    ),
    **_tagged("sklearn.frozen", "FrozenEstimator"),
    **_tagged("sklearn.impute", "SimpleImputer KNNImputer IterativeImputer MissingIndicator"),
    **_tagged("sklearn.isotonic", "IsotonicRegression"),
    **_tagged(
        "sklearn.linear_model",
        "BayesianRidge ElasticNet Lasso LassoCV LinearRegression LogisticRegression Ridge",
    ),
    **_tagged("sklearn.pipeline", "Pipeline"),
    **_tagged(
        "sklearn.preprocessing",
        "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler Normalizer PowerTransformer "
        "QuantileTransformer OneHotEncoder OrdinalEncoder",
    ),
    **_tagged("sklearn.svm", "LinearSVC"),
}
# Dataclasses, stored as their fields.
RECORDS = {
    **_tagged("mil_socp", "Result Round Hyperplane Hierarchy Kernel GaussianKappa ChebyshevKappa"),
    **_tagged("mil_socp", "TopK SoftMax CCCP CompositeCCCP LBFGS Wrapper Newton"),
    "report": "mil_socp.backends:Report",
    "recipe": "mil_socp.builders.subproblem:Recipe",
    "concept": "mil_socp.models.regions:Concept",
    "composite_plane": "mil_socp.models.composite:CompositePlane",
    "kernel_machine": "mil_socp.models.ckl:KernelMachine",
    "column_kernels": "mil_socp.kernels.kernel:ColumnKernels",
    "linear_kernel": "mil_socp.kernels.functions:Linear",
    "polynomial_kernel": "mil_socp.kernels.functions:Polynomial",
    "gaussian_kernel": "mil_socp.kernels.functions:Gaussian",
    "alignment_kernel": "mil_socp:GlobalAlignment",
    "tuned_model": "mil_socp.tuning.ensemble:TunedModel",
    "representation": "mil_socp.tuning.representation:Representation",
    "search_scaler": "mil_socp.tuning.representation:Scaler",
    "sigmoid_calibration": "mil_socp.io.model_files.tags:Sigmoid",
    "temperature_scaling": "mil_socp.io.model_files.tags:Temperature",
    "not_stored": "mil_socp.support.savable:NotStored",
    "mean_pooling": "mil_socp.models.poolings:Mean",
    "spread_pooling": "mil_socp.models.poolings:Spread",
    "hinge_loss": "mil_socp.models.losses:Hinge",
    "logistic_loss": "mil_socp.models.losses:Logistic",
    "cox_loss": "mil_socp.models.losses:Cox",
    "squared_loss": "mil_socp.models.losses:Squared",
    "epsilon_loss": "mil_socp.models.losses:Epsilon",
}
# Stored as the arguments that make them again.
BACKENDS = _tagged("mil_socp.backends", "Native Clarabel ECOS SCS CvxpySolver")
BACKENDS["libsvm"] = "mil_socp.backends:LibSVM"
HOLDERS = {
    "calibrated_classifier": "mil_socp.io.model_files.tags:CalibratedFold",
    "imputer_triplet": "mil_socp.io.model_files.tags:ImputerStep",
}
SPLITTERS = _tagged(
    "sklearn.model_selection",
    "KFold StratifiedKFold RepeatedKFold RepeatedStratifiedKFold GroupKFold StratifiedGroupKFold "
    "ShuffleSplit StratifiedShuffleSplit GroupShuffleSplit LeaveOneOut LeaveOneGroupOut "
    "PredefinedSplit",
)
# Stored as their text.
ENUMS = {"status": "mil_socp:Status", "solve_status": "mil_socp.backends:SolveStatus"}
# Stored as their state.
BIT_GENERATORS = _tagged("numpy.random", "PCG64 PCG64DXSM MT19937 Philox SFC64")
# Stored as their tag alone. Loading calls none of them.
FUNCTIONS = _tagged(
    "sklearn.feature_selection",
    "chi2 f_classif f_regression r_regression mutual_info_classif mutual_info_regression",
)
# scikit-learn's private classes are known by name in saving, and never imported in loading.
_STOOD_IN_FOR = {
    "_CalibratedClassifier": "calibrated_classifier",
    "_SigmoidCalibration": "sigmoid_calibration",
    "_TemperatureScaling": "temperature_scaling",
    "_ImputerTriplet": "imputer_triplet",
}
TAGS = ESTIMATORS | RECORDS | BACKENDS | HOLDERS | SPLITTERS | ENUMS | BIT_GENERATORS | FUNCTIONS


@cache
def class_of(tag: str) -> Any:
    """Import the class that a tag in the table stands for."""
    if tag == "iterative_imputer":
        from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    return pkgutil.resolve_name(TAGS[tag])


@cache
def tag_of(kind: Any) -> str | None:
    """Return the tag of exactly this class or function. A subclass, which may differ, has none."""
    if kind.__name__ in _STOOD_IN_FOR and kind.__module__.startswith("sklearn."):
        return _STOOD_IN_FOR[kind.__name__]
    namesakes = (tag for tag, path in TAGS.items() if path.endswith(f":{kind.__name__}"))
    return next((tag for tag in namesakes if class_of(tag) is kind), None)


class ImputerStep(NamedTuple):
    """An `IterativeImputer`'s model of one column, from others."""

    feat_idx: int
    neighbor_feat_idx: Indices
    estimator: BaseEstimator


@dataclass(frozen=True)
class Sigmoid:
    """Platt's curve."""

    a_: float
    b_: float

    def predict(self, scores: Array) -> Array:
        """Turn one class's scores into its probabilities."""
        return expit(-(self.a_ * scores + self.b_))


@dataclass(frozen=True)
class Temperature:
    """The factor on all classes' logits."""

    beta_: float


@dataclass(frozen=True, eq=False)
class CalibratedFold:
    """One fitted classifier of a `CalibratedClassifierCV`, with its calibration."""

    estimator: BaseEstimator
    calibrators: list[Any]
    classes: np.ndarray
    method: str = "sigmoid"

    def predict_proba(self, X: Any) -> Array:
        """Return probabilities of shape (n, n_classes)."""
        has_scores = hasattr(self.estimator, "decision_function")
        raw = (self.estimator.decision_function if has_scores else self.estimator.predict_proba)(X)
        if self.method == "temperature":
            logits = np.outer(raw, [-1, 1]) if raw.ndim == 1 else raw
            logits = logits if has_scores else np.log(raw + 1e-12)
            return softmax(self.calibrators[0].beta_ * logits, axis=1)
        columns = raw.reshape(len(raw), -1).T
        if len(self.classes) == 2:
            chances = self.calibrators[0].predict(columns[-1])
            return np.column_stack([1 - chances, chances])
        chances = np.zeros((len(raw), len(self.classes)))
        places = np.searchsorted(self.classes, self.estimator.classes_)
        for place, column, calibrator in zip(places, columns, self.calibrators, strict=False):
            chances[:, place] = calibrator.predict(column)
        chances[~chances.any(axis=1)] = 1
        return chances / chances.sum(axis=1, keepdims=True)


def migrate(version: int, tag: str, settings: dict[str, Any], state: dict[str, Any]) -> None:
    """Bring one object's settings and state from `version` to today's, in place."""
    if version < 2 and "classes_" in state:
        # A fit could not yet choose the positive class, λ, or MKL's norm.
        if tag in (*_WITH_ONE_LAM, "emil_cv", "composite_emil") and len(state["classes_"]) == 2:
            state["pos_label_"] = state["classes_"][1]
            if positive_class(state["classes_"], None) == state["classes_"][0]:
                settings["pos_label"] = state["pos_label_"]
        if tag in _WITH_ONE_LAM:
            state["lam_"] = settings["lam"]
        if tag == "mkl":
            state["norm_"] = float(settings["norm"])
    if version < 3 and "kernel_map_" in state:
        state["l1_"] = 0.0
    if version < 3 and tag in ("ckl", "ckl_regressor", "composite_emil"):
        settings["group_weights"] = None
    if version < 3 and "support_vectors_" in state:
        state["kernel_maps_"] = state["mapped_coef_"] = [None] * len(state["kernels_"])
