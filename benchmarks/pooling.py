"""How much faster is the default fit of pooled bags than the same CCCP in plain cvxpy?

The rival starts at the SVM on the centres, writes one expression a bag, rebuilds the problem each
round for Clarabel, and stops at a relative fall of 1e-4. It shares no code with the package.
Times are CPU seconds.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy.special import softmax

import mil_socp as ms
from benchmarks.common import geometric_mean, print_table
from benchmarks.emil_sets import bags_and_labels
from benchmarks.parts import fitted
from mil_socp.support.types import Array

LAM, K, TAU = 10.0, 2.5, 0.5
SETS = ("musk1", "elephant", "tiger")


@dataclass(frozen=True)
class Plain:
    """A pooling as a user would write it: in cvxpy, and its slopes in NumPy."""

    expression: Callable[[cp.Expression], cp.Expression]
    shares: Callable[[Array], Array]


def _top(z: cp.Expression) -> cp.Expression:
    return cp.sum_largest(z, K) / K if z.size > K else cp.sum(z) / z.size


def _top_shares(z: Array) -> Array:
    k = min(K, len(z))
    return np.clip(k - np.argsort(np.argsort(-z)), 0, 1) / k


POOLINGS = {
    "max": ("max", Plain(cp.max, lambda z: np.eye(len(z))[z.argmax()])),
    "top 2.5": (ms.TopK(K), Plain(_top, _top_shares)),
    "soft-max 0.5": (
        ms.SoftMax(TAU),
        Plain(
            lambda z: TAU * (cp.log_sum_exp(z / TAU) - np.log(z.size)), lambda z: softmax(z / TAU)
        ),
    ),
}


def plain_cccp(bags: Sequence[Array], y: Array, pooling: Plain) -> float:
    w, b = cp.Variable(bags[0].shape[1]), cp.Variable()

    def solve(scores: list[cp.Expression]) -> tuple[Array, float]:
        losses = [cp.pos(1 - label * (score + b)) for score, label in zip(scores, y, strict=True)]
        total = cp.sum(cp.hstack(losses)) + LAM / 2 * cp.sum_squares(w)
        cp.Problem(cp.Minimize(total)).solve(solver=cp.CLARABEL)
        values = np.array([pooling.expression(cp.Constant(bag @ w.value)).value for bag in bags])
        return values, np.maximum(0, 1 - y * (values + b.value)).sum() + LAM / 2 * w.value @ w.value

    values, objective = solve([bag.mean(axis=0) @ w for bag in bags])
    while True:
        scores = [
            value + pooling.shares(bag @ w.value) @ bag @ (w - w.value)
            if label > 0
            else pooling.expression(bag @ w)
            for bag, label, value in zip(bags, y, values, strict=True)
        ]
        before, (values, objective) = objective, solve(scores)
        if before - objective <= 1e-4 * before:
            return float(min(before, objective))


def main() -> None:
    rows, ratios = [], []
    for title, (pooling, plain) in POOLINGS.items():
        for name in SETS:
            data, began = bags_and_labels(name), time.process_time()
            rival, slow = plain_cccp(*data, plain), time.process_time() - began
            fits = [fitted(data, lam=LAM, pooling=pooling, method=m) for m in ("auto", "lbfgs")]
            ratios.append([slow / seconds for seconds, _ in fits])
            ends = (f"{end:.2f}" for end in (rival, *(fit.objective_[0] for _, fit in fits)))
            rows.append([title, name, f"{slow:.1f}", *(f"{r:.0f}" for r in ratios[-1]), *ends])
    means = [f"{geometric_mean(column):.0f}" for column in zip(*ratios, strict=True)]
    header = ["pooling", "set", "plain cvxpy (s)", "default: speed-up", "L-BFGS: speed-up"]
    header += ["its F", "default's F", "L-BFGS's F"]
    print_table("Pooled bags", header, [*rows, ["geometric mean", "", "", *means, "", "", ""]])


if __name__ == "__main__":
    main()
