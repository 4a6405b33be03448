"""What `max_basis` saves and costs: three RBF kernels on 10,000 real and 200,000 simulated rows."""

import sys
import time

import numpy as np
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.common import (
    data_dir,
    describe_machine,
    in_new_process,
    peak_megabytes,
    print_table,
)

MAX_BASIS = 500

Case = tuple[np.ndarray, np.ndarray, list[str], int]


def maize() -> Case:
    """A county's vegetation index, from its mean weather and soil, and its lows and highs."""
    with np.load(data_dir() / "regression" / "maize.npz") as file:
        table = scale(np.random.default_rng(0).permutation(file["X"].astype(float)))
        views = [name[:2] if name[0] == "Z" else "mean" for name in file["feature_names"][:-1]]
    return table[:, :-1], table[:, -1], views, 10_000


def simulated() -> Case:
    """Three views of eight columns. The target is a curve in each, with noise."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(205_000, 24))
    y = np.sin(X[:, 0]) + X[:, 8] * X[:, 9] / 2 + X[:, 16] ** 2 / 3 + rng.normal(size=len(X)) / 2
    return X, y, np.repeat(["a", "b", "c"], 8).tolist(), 200_000


def measure(name: str, max_basis: int | None) -> tuple[int, float, float, float, str]:
    X, y, views, count = {"maize": maize, "simulated": simulated}[name]()
    estimator = ms.MKLRegressor(kernels="rbf", views=views, max_basis=max_basis)
    with threadpool_limits(1):
        began = time.process_time()
        estimator.fit(X[:count], y[:count])
        seconds = time.process_time() - began
    score = estimator.score(X[count:], y[count:])
    return count, seconds, peak_megabytes() / 1000, score, estimator.result_[0].status


def main() -> None:
    print(describe_machine())
    rows = []
    for name in sys.argv[1:] or ["maize", "simulated"]:
        exact = None
        for max_basis in [None, MAX_BASIS] if name == "maize" else [MAX_BASIS]:
            count, seconds, peak, score, status = in_new_process(measure, name, max_basis)
            exact = seconds if max_basis is None else exact
            gain = f"{exact / seconds:.1f}" if exact else ""
            rows.append(
                [
                    name,
                    count,
                    max_basis,
                    f"{seconds:.1f}",
                    gain,
                    f"{peak:.2f}",
                    f"{score:.4f}",
                    status,
                ]
            )
    header = ["set", "rows", "max_basis", "CPU s", "times faster", "peak, GB", "test R²", "status"]
    print_table("Three RBF kernels", header, rows)


if __name__ == "__main__":
    main()
