"""What do `bounds`, `l1` and parts written as cvxpy expressions cost, in plain fits?

Every fit is `EMILClassifier(...).fit` with its default method, timed in CPU seconds as the median
of five. CCCP on Clarabel, which is run once, says how low the objective can go.
"""

import time
from typing import Any

import cvxpy as cp
import numpy as np

import mil_socp as ms
from benchmarks.common import print_table
from benchmarks.emil_sets import bags_and_labels

# Each set's λ, and an l1 that leaves a third of its weights or fewer.
SETS = {"elephant": (10.0, 3.0), "tst1": (1.0, 0.1)}
TWINS = {
    "hinge, CCCP": ({}, {"loss": lambda m: cp.pos(1 - m)}),
    "hinge, L-BFGS": ({"method": "lbfgs"}, {"loss": lambda m: cp.pos(1 - m), "method": "lbfgs"}),
    "max, L-BFGS": ({"pooling": "max", "method": "lbfgs"}, {"pooling": lambda z: cp.max(z)}),
}


def fitted(data: tuple[Any, Any], repeats: int = 5, **settings: Any) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        began = time.process_time()
        fit = ms.EMILClassifier(**settings).fit(*data)
        seconds.append(time.process_time() - began)
    return float(np.median(seconds)), fit


def main() -> None:
    rows = []
    for name, (lam, l1) in SETS.items():
        data = bags_and_labels(name)
        plain, _ = fitted(data, lam=lam)
        for key, value in (("bounds", (0, None)), ("l1", l1)):
            fast, ours = fitted(data, lam=lam, **{key: value})
            slow, rival = fitted(data, 1, lam=lam, solver="clarabel", **{key: value})
            above = f"{100 * (ours.objective_[0] / rival.objective_[0] - 1):+.2f} %"
            costs = f"{fast / plain:.1f}", f"{slow / plain:.0f}"
            kept = (np.count_nonzero(fit.coef_) for fit in (ours, rival))
            rows.append([f"{name}, λ = {lam:g}", f"`{key}={value}`", *costs, above, *kept])
    header = ["set", "setting", "plain fits", "on Clarabel", "F over Clarabel's"]
    print_table("Bounds and the 1-norm", [*header, "weights not zero", "on Clarabel"], rows)

    rows, data = [], bags_and_labels("elephant")
    for name, twins in TWINS.items():
        (fast, built_in), (slow, written) = (fitted(data, 3, lam=10, **each) for each in twins)
        ends = (f"{fit.objective_[0]:.2f}" for fit in (built_in, written))
        rows.append([name, f"{slow:.2f}", f"{slow / fast:.1f}", *ends])
    header = ["part", "seconds", "built-in fits", "built-in's F", "expression's F"]
    print_table("Parts as expressions, on elephant", header, rows)


if __name__ == "__main__":
    main()
