"""Nested errors of the self-tuned `EMILRegressor`, beside tuned scikit-learn models of bag means.

Every method meets the same five outer folds, in three repeats, and tunes itself inside them. The
columns are standardised on each training fold. Maize is split by year, inside and out.
"""

import argparse
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold
from sklearn.preprocessing import StandardScaler

import mil_socp as ms
from benchmarks.common import data_dir, describe_machine, print_table, timed

SETS, REPEATS, FOLDS = ("freesolv_conformers", "maize"), 3, 5
ALPHAS = np.logspace(-4, 4, 17)


def methods(width: int, inner: Any) -> dict[str, Any]:
    scoring = {"cv": inner, "scoring": "neg_mean_squared_error"}
    centred = TransformedTargetRegressor(KernelRidge(kernel="rbf"), transformer=StandardScaler())
    grid = {"regressor__alpha": ALPHAS[:11:2], "regressor__gamma": 4.0 ** np.arange(-3, 1) / width}
    return {
        "EMILRegressor, linear": ms.EMILRegressor(lam="auto"),
        "EMILRegressor, RBF": ms.EMILRegressor(kernel="rbf", lam="auto", gamma="auto"),
        "ridge on bag means": GridSearchCV(Ridge(), {"alpha": ALPHAS}, **scoring),
        "RBF kernel ridge on bag means": GridSearchCV(centred, grid, **scoring),
    }


def error_of(estimator: Any, bags: list[Any], y: Any, groups: Any, seed: int) -> float:
    """Return the root of the mean squared error over all held-out bags."""
    outer = (KFold if groups is None else GroupKFold)(FOLDS, shuffle=True, random_state=seed)
    predicted = np.empty(len(y))
    for train, test in outer.split(y, groups=groups):
        scaler = ms.PerInstance(StandardScaler()).fit([bags[at] for at in train])
        parts = [scaler.transform([bags[at] for at in rows]) for rows in (train, test)]
        if isinstance(estimator, GridSearchCV):
            parts = [np.array([bag.mean(axis=0) for bag in part]) for part in parts]
        fit = clone(estimator).fit(
            parts[0], y[train], groups=None if groups is None else groups[train]
        )
        predicted[test] = fit.predict(parts[1])
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def measure(name: str, repeats: int) -> list[list[str]]:
    with np.load(data_dir() / "regression" / f"{name}.npz") as file:
        bags = list(ms.make_bags(file["X"].astype(float), file["bag"]).bags)
        y, groups = file["y"].astype(float), file.get("year")
    inner = KFold(FOLDS, shuffle=True, random_state=0) if groups is None else GroupKFold(FOLDS)
    rows = []
    for method, estimator in methods(bags[0].shape[1], inner).items():
        seconds, errors = timed(
            lambda e=estimator: [error_of(e, bags, y, groups, seed) for seed in range(repeats)]
        )
        spread = f"{np.mean(errors):.3f} ± {np.std(errors):.3f}"
        rows.append([name, method, spread, f"{seconds / repeats / FOLDS:.1f}"])
        print(*rows[-1], flush=True)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--repeats", type=int, default=REPEATS)
    args = parser.parse_args()
    print(describe_machine())
    rows = [row for name in args.sets for row in measure(name, args.repeats)]
    print_table("Nested RMSE", ["set", "method", "RMSE", "seconds a fit"], rows)


if __name__ == "__main__":
    main()
