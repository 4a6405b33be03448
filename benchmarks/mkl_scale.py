"""The time and memory that MKL needs on 5,000 samples and 200 Gaussian kernels."""

import sys

import numpy as np
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.common import describe_machine, in_new_process, peak_megabytes, print_table, timed
from mil_socp.kernels.design import USUAL_WIDTHS, kernel_dictionary

N_SAMPLES, N_VIEWS, VIEW_WIDTH = 5000, 20, 3
MEMORY_GB, GAP, C = 3.0, 1e-3, 1.0


def simulate(count: int, seed: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """Standard normal columns; the label is the sign of curves in three views, plus noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, N_VIEWS * VIEW_WIDTH))
    signal = 2 * np.sin(2 * X[:, 0]) + X[:, 3] * X[:, 4] + np.sum(X[:, 6:9] ** 2, axis=1) / 2 - 1.5
    return X, np.sign(signal + noise * rng.normal(size=count))


def recomputed_gap(fit: ms.MKLClassifier, X: np.ndarray, y: np.ndarray) -> float:
    """Work out J and its bound again from the exact kernels, with none of the package's code."""
    beta, support = fit.dual_coef_[0], X[fit.support_]
    scores, squares = np.full(len(y), fit.intercept_[0]), []
    for kernel, scale, sigma in zip(fit.kernels_, fit.kernel_scales_, fit.sigma_[0], strict=True):
        rows, columns = X if sigma else support, kernel.columns
        distances = cdist(rows[:, columns], support[:, columns], "sqeuclidean")
        product = scale * (np.exp(-kernel.function.gamma * distances) @ beta)
        squares.append(beta @ (product[fit.support_] if sigma else product))
        scores += sigma * product if sigma else 0
    J = 0.5 * (fit.sigma_[0] @ np.sqrt(squares)) ** 2 + C * np.maximum(1 - y * scores, 0).sum()
    return 1 - (np.abs(beta).sum() - 0.5 * max(squares)) / J


def measure(noise: float) -> list[object]:
    X, y = simulate(N_SAMPLES, 0, noise)
    views = np.repeat(np.arange(N_VIEWS), VIEW_WIDTH)
    kernels = kernel_dictionary(X, widths=USUAL_WIDTHS, degrees=(), views=views)
    estimator = ms.MKLClassifier(C=C, kernels=kernels, tol=GAP, memory_gb=MEMORY_GB)
    with threadpool_limits(1):
        seconds, fit = timed(lambda: estimator.fit(X, y))
        peak, result = peak_megabytes(), fit.result_[0]
        return [
            noise,
            f"{seconds:.0f} ({result.seconds:.0f})",
            f"{peak / 1000:.2f}",
            f"{result.status}, {result.rounds} rounds",
            f"{result.gap:.1e} / {recomputed_gap(fit, X, y):.1e}",
            f"{np.count_nonzero(fit.sigma_)} of {len(kernels)}",
            len(fit.support_),
            f"{fit.score(*simulate(N_SAMPLES, 1, noise)):.3f}",
        ]


def main() -> None:
    with threadpool_limits(1):
        print(describe_machine())
    print_table(
        f"MKL on {N_SAMPLES} simulated samples, with memory_gb={MEMORY_GB}",
        [
            *("label noise", "fit (in the loop), s", "peak, GB", "status"),
            *("gap, reported / recomputed", "kernels kept", "support vectors", "test accuracy"),
        ],
        (in_new_process(measure, noise) for noise in map(float, sys.argv[1:] or (0.5, 2.0))),
    )


if __name__ == "__main__":
    main()
