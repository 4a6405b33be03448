"""Self-tuned MKLRegressor beside himalaya's MultipleKernelRidgeCV, on the same kernels."""

import sys
import time
import warnings
from collections.abc import Callable

import numpy as np
from himalaya.kernel_ridge import MultipleKernelRidgeCV
from scipy.spatial.distance import pdist, squareform
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.common import data_dir, describe_machine, print_table
from mil_socp.exceptions import FitWarning

INNER = KFold(5, shuffle=True, random_state=0)
SHARPNESS = (0.25, 1, 4)
N_VIEWS, VIEW_WIDTH, N_TARGETS, N_TRAIN, N_TEST = 20, 30, 100, 300, 300

Case = tuple[np.ndarray, np.ndarray, list[np.ndarray]]


def unit_variance(grams: list[np.ndarray]) -> np.ndarray:
    return np.array([gram / (gram.diagonal().mean() - gram.mean()) for gram in grams])


def wheat() -> Case:
    """Return the kernels, the targets, and the mask of each fold's test rows."""
    with np.load(data_dir() / "regression" / "wheat.npz") as file:
        X, Y, pedigree = (file[name].astype(float) for name in ("X", "Y", "K_pedigree"))
        folds = file["fold"]
    X = scale(X)
    distances = pdist(X, "sqeuclidean")
    relative = squareform(distances) / np.median(distances)
    grams = [X @ X.T, *(np.exp(-factor * relative) for factor in SHARPNESS), pedigree]
    return unit_variance(grams), Y, [folds == fold for fold in np.unique(folds)]


def simulated() -> Case:
    """Each target is linear in three of the views, with as much noise as signal."""
    rng = np.random.default_rng(0)
    views = rng.normal(size=(N_VIEWS, N_TRAIN + N_TEST, VIEW_WIDTH))
    used = rng.random((N_VIEWS, N_TARGETS)).argsort(axis=0) < 3
    signal = (views @ (rng.normal(size=(N_VIEWS, VIEW_WIDTH, N_TARGETS)) * used[:, None])).sum(0)
    Y = signal / signal.std(axis=0) + rng.normal(size=signal.shape)
    return unit_variance([view @ view.T for view in views]), Y, [np.arange(len(Y)) >= N_TRAIN]


def ours(train: np.ndarray, Y: np.ndarray, test: np.ndarray) -> np.ndarray:
    regressor = ms.MKLRegressor(kernels="precomputed", C="auto", norm="auto", cv=INNER)
    return regressor.fit(list(train), Y).predict(list(test))


def himalaya(train: np.ndarray, Y: np.ndarray, test: np.ndarray) -> np.ndarray:
    search = {"n_iter": 20, "alphas": np.logspace(-2, 2, 9), "progress_bar": False}
    rival = MultipleKernelRidgeCV(
        kernels="precomputed", solver_params=search, cv=INNER, random_state=0
    )
    return rival.fit(train, Y - Y.mean(axis=0)).predict(test) + Y.mean(axis=0)


def measure(case: Case, method: Callable[..., np.ndarray]) -> tuple[float, np.ndarray]:
    """Return the CPU seconds of all the folds, and each target's mean correlation in a fold."""
    grams, Y, tests = case
    total, correlations = 0.0, []
    for test in tests:
        parts = grams[:, ~test][:, :, ~test], Y[~test], grams[:, test][:, :, ~test]
        parts = tuple(map(np.ascontiguousarray, parts))
        began = time.process_time()
        predicted = method(*parts)
        total += time.process_time() - began
        correlations.append(
            [np.corrcoef(pair)[0, 1] for pair in zip(predicted.T, Y[test].T, strict=True)]
        )
    return total, np.mean(correlations, axis=0)


def main() -> None:
    warnings.simplefilter("ignore", FitWarning)
    with threadpool_limits(1):
        print(describe_machine())
        cases = {"wheat": wheat, "simulated": simulated}
        for name in sys.argv[1:] or cases:
            case = cases[name]()
            found = {"MKLRegressor": measure(case, ours), "himalaya": measure(case, himalaya)}
            rows = [
                [
                    method,
                    f"{correlations.mean():.4f}",
                    ", ".join(f"{value:.3f}" for value in correlations[:4]),
                    f"{seconds:.1f}",
                    f"{seconds / found['himalaya'][0]:.2f}",
                ]
                for method, (seconds, correlations) in found.items()
            ]
            header = [
                "method",
                "mean correlation",
                "first four targets",
                "s",
                "time over himalaya's",
            ]
            print_table(name, header, rows)


if __name__ == "__main__":
    main()
