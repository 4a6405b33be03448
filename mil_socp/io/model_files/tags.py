"""Everything that a model file may hold, by a tag that never changes.

A class may move or be renamed: mend its path here, and keep its tag. A file names tags only, so
loading imports nothing that is not in this table.
"""

import pkgutil
from functools import cache
from typing import Any

from mil_socp.support.catalogue import CATALOGUE

# Stored as their settings and their fitted attributes.
ESTIMATORS = {
    **{listing.tag: f"mil_socp:{listing.estimator}" for listing in CATALOGUE},
    "kernel_map": "mil_socp:KernelMap",
    "per_instance": "mil_socp:PerInstance",
    "view_table": "mil_socp.io.view_table:ViewTable",
    "pipeline": "sklearn.pipeline:Pipeline",
    "standard_scaler": "sklearn.preprocessing:StandardScaler",
    "min_max_scaler": "sklearn.preprocessing:MinMaxScaler",
    "max_abs_scaler": "sklearn.preprocessing:MaxAbsScaler",
    "robust_scaler": "sklearn.preprocessing:RobustScaler",
    "normalizer": "sklearn.preprocessing:Normalizer",
    "power_transformer": "sklearn.preprocessing:PowerTransformer",
    "quantile_transformer": "sklearn.preprocessing:QuantileTransformer",
    "variance_threshold": "sklearn.feature_selection:VarianceThreshold",
    "pca": "sklearn.decomposition:PCA",
    "truncated_svd": "sklearn.decomposition:TruncatedSVD",
}
# Stored in the same way: scikit-learn's other steps and wrappers, and the models within those.
COMPANIONS = {
    "simple_imputer": "sklearn.impute:SimpleImputer",
    "knn_imputer": "sklearn.impute:KNNImputer",
    "missing_indicator": "sklearn.impute:MissingIndicator",
    "iterative_imputer": "sklearn.impute:IterativeImputer",
    "one_hot_encoder": "sklearn.preprocessing:OneHotEncoder",
    "ordinal_encoder": "sklearn.preprocessing:OrdinalEncoder",
    "identity": "sklearn.preprocessing:FunctionTransformer",
    "column_transformer": "sklearn.compose:ColumnTransformer",
    "transformed_target_regressor": "sklearn.compose:TransformedTargetRegressor",
    "select_k_best": "sklearn.feature_selection:SelectKBest",
    "select_percentile": "sklearn.feature_selection:SelectPercentile",
    "select_fpr": "sklearn.feature_selection:SelectFpr",
    "select_fdr": "sklearn.feature_selection:SelectFdr",
    "select_fwe": "sklearn.feature_selection:SelectFwe",
    "generic_univariate_select": "sklearn.feature_selection:GenericUnivariateSelect",
    "select_from_model": "sklearn.feature_selection:SelectFromModel",
    "rfe": "sklearn.feature_selection:RFE",
    "rfecv": "sklearn.feature_selection:RFECV",
    "sequential_feature_selector": "sklearn.feature_selection:SequentialFeatureSelector",
    "bayesian_ridge": "sklearn.linear_model:BayesianRidge",
    "elastic_net": "sklearn.linear_model:ElasticNet",
    "lasso": "sklearn.linear_model:Lasso",
    "lasso_cv": "sklearn.linear_model:LassoCV",
    "linear_regression": "sklearn.linear_model:LinearRegression",
    "logistic_regression": "sklearn.linear_model:LogisticRegression",
    "ridge": "sklearn.linear_model:Ridge",
    "linear_svc": "sklearn.svm:LinearSVC",
    "incremental_pca": "sklearn.decomposition:IncrementalPCA",
    "calibrated_classifier_cv": "sklearn.calibration:CalibratedClassifierCV",
    "isotonic_regression": "sklearn.isotonic:IsotonicRegression",
    "frozen_estimator": "sklearn.frozen:FrozenEstimator",
}
# Dataclasses, stored as their fields.
RECORDS = {
    "result": "mil_socp:Result",
    "round": "mil_socp:Round",
    "report": "mil_socp.backends:Report",
    "recipe": "mil_socp.builders.subproblem:Recipe",
    "hyperplane": "mil_socp:Hyperplane",
    "concept": "mil_socp.models.diverse_density:Concept",
    "composite_plane": "mil_socp.models.composite:CompositePlane",
    "kernel_machine": "mil_socp.models.kernel_machine:KernelMachine",
    "hierarchy": "mil_socp:Hierarchy",
    "kernel": "mil_socp:Kernel",
    "column_kernels": "mil_socp.kernels.kernel:ColumnKernels",
    "linear_kernel": "mil_socp.kernels.functions:Linear",
    "polynomial_kernel": "mil_socp.kernels.functions:Polynomial",
    "gaussian_kernel": "mil_socp.kernels.functions:Gaussian",
    "alignment_kernel": "mil_socp:GlobalAlignment",
    "gaussian_kappa": "mil_socp:GaussianKappa",
    "chebyshev_kappa": "mil_socp:ChebyshevKappa",
    "tuned_model": "mil_socp.estimators.emil_cv:TunedModel",
    "representation": "mil_socp.tuning.representation:Representation",
    "search_scaler": "mil_socp.tuning.representation:Scaler",
    "sigmoid_calibration": "mil_socp.io.model_files.stand_ins:Sigmoid",
    "temperature_scaling": "mil_socp.io.model_files.stand_ins:Temperature",
    "not_stored": "mil_socp.support.savable:NotStored",
    "mean_pooling": "mil_socp.models.poolings:Mean",
    "spread_pooling": "mil_socp.models.poolings:Spread",
    "top_k": "mil_socp.models.poolings:TopK",
    "soft_max": "mil_socp.models.poolings:SoftMax",
    "hinge_loss": "mil_socp.models.losses:Hinge",
    "logistic_loss": "mil_socp.models.losses:Logistic",
    "squared_loss": "mil_socp.models.losses:Squared",
    "epsilon_loss": "mil_socp.models.losses:Epsilon",
    "cccp": "mil_socp:CCCP",
    "composite_cccp": "mil_socp:CompositeCCCP",
    "lbfgs": "mil_socp:LBFGS",
    "wrapper": "mil_socp:Wrapper",
    "newton": "mil_socp:Newton",
}
# Stored as the arguments that make them again.
BACKENDS = {
    "native": "mil_socp.backends:Native",
    "clarabel": "mil_socp.backends:Clarabel",
    "ecos": "mil_socp.backends:ECOS",
    "scs": "mil_socp.backends:SCS",
    "libsvm": "mil_socp.backends:LibSVM",
    "cvxpy_solver": "mil_socp.backends:CvxpySolver",
}
HOLDERS = {
    "calibrated_classifier": "mil_socp.io.model_files.stand_ins:CalibratedFold",
    "imputer_triplet": "mil_socp.io.model_files.stand_ins:ImputerStep",
}
SPLITTERS = {
    "k_fold": "sklearn.model_selection:KFold",
    "stratified_k_fold": "sklearn.model_selection:StratifiedKFold",
    "repeated_k_fold": "sklearn.model_selection:RepeatedKFold",
    "repeated_stratified_k_fold": "sklearn.model_selection:RepeatedStratifiedKFold",
    "group_k_fold": "sklearn.model_selection:GroupKFold",
    "stratified_group_k_fold": "sklearn.model_selection:StratifiedGroupKFold",
    "shuffle_split": "sklearn.model_selection:ShuffleSplit",
    "stratified_shuffle_split": "sklearn.model_selection:StratifiedShuffleSplit",
    "group_shuffle_split": "sklearn.model_selection:GroupShuffleSplit",
    "leave_one_out": "sklearn.model_selection:LeaveOneOut",
    "leave_one_group_out": "sklearn.model_selection:LeaveOneGroupOut",
    "predefined_split": "sklearn.model_selection:PredefinedSplit",
}
# Stored as their text.
ENUMS = {"status": "mil_socp:Status", "solve_status": "mil_socp.backends:SolveStatus"}
# Stored as their state.
BIT_GENERATORS = {
    "pcg64": "numpy.random:PCG64",
    "pcg64dxsm": "numpy.random:PCG64DXSM",
    "mt19937": "numpy.random:MT19937",
    "philox": "numpy.random:Philox",
    "sfc64": "numpy.random:SFC64",
}
# Stored as their tag alone. Loading calls none of them.
FUNCTIONS = {
    "chi2": "sklearn.feature_selection:chi2",
    "f_classif": "sklearn.feature_selection:f_classif",
    "f_regression": "sklearn.feature_selection:f_regression",
    "r_regression": "sklearn.feature_selection:r_regression",
    "mutual_info_classif": "sklearn.feature_selection:mutual_info_classif",
    "mutual_info_regression": "sklearn.feature_selection:mutual_info_regression",
}
# scikit-learn's private classes are known by name in saving, and never imported in loading.
_STOOD_IN_FOR = {
    "_CalibratedClassifier": "calibrated_classifier",
    "_SigmoidCalibration": "sigmoid_calibration",
    "_TemperatureScaling": "temperature_scaling",
    "_ImputerTriplet": "imputer_triplet",
}
TAGS = ESTIMATORS | COMPANIONS | RECORDS | BACKENDS | HOLDERS | SPLITTERS
TAGS |= ENUMS | BIT_GENERATORS | FUNCTIONS


def is_estimator(tag: str | None) -> bool:
    """Tell whether a tag's objects have settings and fitted attributes."""
    return tag in ESTIMATORS or tag in COMPANIONS


@cache
def class_of(tag: str) -> type:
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
