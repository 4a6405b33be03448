"""One small fitted estimator of each kind, on simulated data.

``python -m tests.model_support`` stores those that today's format version has no file for yet.
A stored file is never made again: it stands for the files that users hold.
"""

import json
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

import mil_socp as ms
from mil_socp.data.survival import as_survival
from mil_socp.io.model_files.tags import FORMAT_VERSION
from tests.support import random_bags

STORED = Path(__file__).parent / "io" / "model_files"
TREE = {"a": {"left": [0, 1], "right": [1, 2]}, "b": {"last": [3]}}
RBF = {"kernel": "rbf", "max_basis": 6}

# Each makes an estimator, and names the form of its X.
KINDS = {
    "emil": lambda: (ms.EMILClassifier(kappa=ms.GaussianKappa(0.3)), "bags"),
    "emil_rbf": lambda: (
        ms.EMILClassifier(method=ms.LBFGS(tol=1e-2), kappa=ms.ChebyshevKappa(0.4), **RBF),
        "sparse",
    ),
    "emil_regressor": lambda: (ms.EMILRegressor(pooling="max", loss="epsilon"), "bags"),
    "emil_pooled": lambda: (
        ms.EMILClassifier(pooling=ms.SoftMax(0.5), pos_label="no", probability=True, cv=2),
        "bags",
    ),
    "emil_sparse_weights": lambda: (ms.EMILClassifier(l1=1, bounds=([0, 0, -1, 0], None)), "bags"),
    "emil_cox": lambda: (ms.EMILRegressor(loss="cox", covariates=[3], **RBF), "table"),
    "emil_gak": lambda: (ms.EMILClassifier(kernel="gak", max_basis=4), "series"),
    "emil_cv": lambda: (
        ms.EMILClassifierCV(lams=[1], kappas=[1], cv=2, n_best=20, max_basis=5),
        "bags",
    ),
    "composite_emil": lambda: (
        ms.CompositeEMILClassifier(feature_groups=TREE, p=(0.5, 0.5), q=0, tol=0.01),
        "bags",
    ),
    "composite_emil_kernels": lambda: (
        ms.CompositeEMILClassifier(
            kernels=["linear", "rbf"], p=0, max_basis=5, method=ms.CompositeCCCP(tol=0.01)
        ),
        "bags",
    ),
    "robust_svm": lambda: (ms.RobustSVMClassifier(solver=ms.backends.Clarabel(tol=1e-7)), "bags"),
    "witness_svm": lambda: (ms.MISVMClassifier(kernel="poly", degree=2, max_basis=6), "bags"),
    "relabelled_svm": lambda: (ms.miSVMClassifier(solver=ms.backends.Native(max_iter=99)), "bags"),
    "instance_svm": lambda: (ms.InstanceSVMClassifier(class_weight={"no": 2, "yes": 1}), "bags"),
    "al_svm": lambda: (ms.ALSVMClassifier(cooling=10), "bags"),
    "alp_svm": lambda: (ms.ALPSVMClassifier(positive_share=0.4, cooling=10), "bags"),
    "aw_svm": lambda: (ms.AWSVMClassifier(temperature=0.01, cooling=10), "sparse"),
    "mica": lambda: (ms.MICAClassifier(lam=0.1, **RBF), "bags"),
    "gpmil": lambda: (ms.GPMILClassifier(lam=0.1, **RBF), "bags"),
    "em_dd": lambda: (ms.EMDDClassifier(n_starts=1, tol=0.5), "bags"),
    "apr": lambda: (ms.APRClassifier(), "bags"),
    "mkl": lambda: (ms.MKLClassifier(kernels=["linear", "rbf", "poly"]), "table"),
    "mkl_precomputed": lambda: (
        ms.MKLClassifier(kernels="precomputed", norm=2, method=ms.Wrapper(tol=0.01)),
        "grams",
    ),
    "ckl": lambda: (
        ms.CKLClassifier(feature_groups=TREE, p=(0.5, 0.5), q=0, method=ms.Newton(tol=1e-3)),
        "table",
    ),
    "mkl_regressor": lambda: (ms.MKLRegressor(kernels="rbf", views=list("aabb")), "table"),
    "ckl_regressor": lambda: (ms.CKLRegressor(loss="epsilon", tol=1e-3), "table"),
    "ckl_cox": lambda: (
        ms.CKLRegressor(loss="cox", covariates=[3], feature_groups={"a": [0, 1], "b": [2]}),
        "table",
    ),
    "mkl_basis": lambda: (ms.MKLClassifier(kernels=["linear", "rbf"], max_basis=6), "table"),
    "kernel_map": lambda: (ms.KernelMap(**RBF), "bags"),
    "per_instance": lambda: (ms.PerInstance(RobustScaler()), "bags"),
    "calibrated_pipeline": lambda: (
        make_pipeline(
            SimpleImputer(), SelectKBest(k=2), CalibratedClassifierCV(ms.MKLClassifier(), cv=2)
        ),
        "table",
    ),
    "pipeline": lambda: (
        make_pipeline(
            *(ms.PerInstance(kind()) for kind in (MinMaxScaler, MaxAbsScaler, StandardScaler)),
            ms.EMILClassifier(method=ms.CCCP(step="paper", tol=0.01)),
        ),
        "bags",
    ),
}


def as_input(bags, form):
    table = np.array([bag[0] for bag in bags])
    if form == "grams":
        return np.stack([np.outer(column, column) for column in table.T], axis=-1)
    if form == "series":
        return [[row[: 2 + at % 3] for at, row in enumerate(bag)] for bag in bags]
    return {"bags": bags, "table": table, "sparse": [sparse.csr_array(bag) for bag in bags]}[form]


def training_data():
    bags, y = random_bags(n_bags=12, sizes=(1, 4))
    return [bag.round(2) for bag in bags], np.where(y > 0, "yes", "no")


def target_for(estimator):
    bags, labels = training_data()
    sums = np.array([bag.sum() for bag in bags])
    if getattr(estimator, "loss", None) == "cox":
        return as_survival(np.arange(len(bags)) % 4 > 0, np.exp(sums / 4).round(1))
    return sums if is_regressor(estimator) else labels


def fitted(kind):
    """Return the fitted estimator, its X, and the form of that."""
    estimator, form = KINDS[kind]()
    X = as_input(training_data()[0], form)
    return estimator.fit(X, target_for(estimator)), X, form


def outputs(estimator, X):
    if hasattr(estimator, "predict_survival"):
        return estimator.predict_survival(X, [0.5, 2])
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(X)
    if is_regressor(estimator):
        return estimator.predict(X)
    if hasattr(estimator, "predict_proba"):
        return estimator.predict_proba(X)
    return np.vstack(estimator.transform(X))


def store_missing():
    folder = STORED / f"v{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for kind in KINDS:
        if not (path := folder / f"{kind}.model").exists():
            estimator, X, form = fitted(kind)
            ms.save(estimator, path)
            bags = [bag.tolist() for bag in training_data()[0]]
            record = {
                "form": form,
                "simulated_bags": bags,
                "expected": outputs(estimator, X).tolist(),
            }
            path.with_suffix(".json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    store_missing()
