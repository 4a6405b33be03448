"""Self-tuned MKL on multi-view tables, beside a tuned SVC on the same folds."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.common import describe_machine, print_table
from benchmarks.kernel_sets import load
from mil_socp.exceptions import FitWarning

REPEATS = 3


def folds(seed: int) -> StratifiedKFold:
    return StratifiedKFold(5, shuffle=True, random_state=seed)


def methods(views: np.ndarray, seed: int) -> dict[str, BaseEstimator]:
    """Both standardise the columns, and tune on the same inner folds."""
    mkl = ms.MKLClassifier(
        kernels=["linear", "rbf"], views=views, C="auto", norm="auto", cv=folds(seed)
    )
    grid = [
        {"kernel": ["linear"], "C": np.logspace(-4, 1, 6)},
        {"C": np.logspace(-1, 2, 4), "gamma": np.array([0.25, 1, 4]) / len(views)},
    ]
    svc = GridSearchCV(SVC(), grid, cv=folds(seed))
    return {
        "MKLClassifier": make_pipeline(StandardScaler(), mkl),
        "SVC": make_pipeline(StandardScaler(), SimpleImputer(), svc),
    }


def rows_for(name: str) -> list[list[object]]:
    data = load(name)
    X, y, train = data["X"].astype(float), data["y"], data["is_train"]
    views = data["group_names"][data["groups"]]
    rows = []
    for method in methods(views, 0):
        right = np.zeros(REPEATS, dtype=int)
        for seed in range(REPEATS):
            splits = list(folds(seed).split(X, y)) if name == "rosmap" else [(train, ~train)]
            for a, b in splits:
                fit = methods(views, seed)[method].fit(X[a], y[a])
                right[seed] += np.sum(fit.predict(X[b]) == y[b])
        count = sum(len(y[b]) for _, b in splits)
        counts = f"{', '.join(map(str, right))} of {count}"
        rows.append([name, method, f"{right.mean() / count:.3f}", counts])
    return rows


def main() -> None:
    warnings.simplefilter("ignore", FitWarning)
    with threadpool_limits(1):
        print(describe_machine())
        header = ["set", "method", "accuracy", "right in each repeat"]
        print_table("Multi-view sets", header, [*rows_for("tcga_breast"), *rows_for("rosmap")])


if __name__ == "__main__":
    main()
