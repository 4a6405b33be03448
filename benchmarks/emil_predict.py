"""What prediction costs beyond its product, and what empty columns cost a fit. Both simulated."""

import tracemalloc

import numpy as np
from scipy import sparse

import mil_socp as ms
from benchmarks.common import print_table, timed

SHAPE, WIDTHS, REPEATS = (500, 200, 100), (10**2, 10**7), 21


def prediction() -> None:
    stack, rows = np.random.default_rng(0).normal(size=SHAPE), []
    y, table = np.arange(len(stack)) % 2, stack.reshape(-1, SHAPE[2])
    stack[y == 1, 0, 0] += 5
    forms = {"one array": stack, "a list": [bag.copy() for bag in stack]}
    for pooling in ("ellipsoid", "max", ms.SoftMax(0.5)):
        fit = ms.EMILClassifier(pooling=pooling).fit(stack[:40, :5], y[:40])
        product = timed(lambda w=fit.coef_[0]: table @ w, REPEATS)[0]
        times = [timed(lambda f=fit, X=X: f.predict(X), REPEATS)[0] for X in forms.values()]
        rows.append([pooling, f"{1e3 * product:.1f}", *(f"{t / product:.1f}" for t in times)])
    header = ["pooling", "the product (ms)", *(f"{form}, over that" for form in forms)]
    print_table("Predicting {} bags of {} × {}".format(*SHAPE), header, rows)


def empty_columns() -> None:
    rows = []
    for width in WIDTHS:
        bags = [
            sparse.csr_array(([3.0, 1], [k % 2, 2 + k], [0, 1, 2]), (2, width)) for k in range(4)
        ]
        fit = ms.EMILClassifier().fit
        seconds = timed(lambda X=bags, fit=fit: fit(X, [0, 1, 0, 1]), 5)[0]
        tracemalloc.start()
        beyond = -fit(bags, [0, 1, 0, 1]).coef_.nbytes + tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append([f"{width:,}", f"{1e3 * seconds:.0f}", f"{beyond / 1e6:.2f}"])
    header = ["columns", "fit (ms)", "peak MB beyond coef_"]
    print_table("Four sparse bags with eight entries", header, rows)


if __name__ == "__main__":
    prediction()
    empty_columns()
