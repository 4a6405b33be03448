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
# Dataclasses, stored as their fields.
RECORDS = {
    "result": "mil_socp:Result",
    "round": "mil_socp:Round",
    "report": "mil_socp.backends:Report",
    "recipe": "mil_socp.builders.subproblem:Recipe",
    "hyperplane": "mil_socp:Hyperplane",
    "composite_plane": "mil_socp.models.composite:CompositePlane",
    "kernel_machine": "mil_socp.models.kernel_machine:KernelMachine",
    "hierarchy": "mil_socp:Hierarchy",
    "kernel": "mil_socp:Kernel",
    "linear_kernel": "mil_socp.kernels.functions:Linear",
    "polynomial_kernel": "mil_socp.kernels.functions:Polynomial",
    "gaussian_kernel": "mil_socp.kernels.functions:Gaussian",
    "alignment_kernel": "mil_socp:GlobalAlignment",
    "gaussian_kappa": "mil_socp:GaussianKappa",
    "chebyshev_kappa": "mil_socp:ChebyshevKappa",
    "tuned_model": "mil_socp.estimators.emil_cv:TunedModel",
    "representation": "mil_socp.tuning.representation:Representation",
    "search_scaler": "mil_socp.tuning.representation:Scaler",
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
TAGS = ESTIMATORS | RECORDS | BACKENDS | SPLITTERS | ENUMS | BIT_GENERATORS


@cache
def class_of(tag: str) -> type:
    """Import the class that a tag in the table stands for."""
    return pkgutil.resolve_name(TAGS[tag])


@cache
def tag_of(kind: Any) -> str | None:
    """Return the tag of exactly this class. A subclass may behave otherwise, so it has none."""
    namesakes = (tag for tag, path in TAGS.items() if path.endswith(f":{kind.__name__}"))
    return next((tag for tag in namesakes if class_of(tag) is kind), None)
