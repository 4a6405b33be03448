"""Whole fits of MKL and CKL against the one-shot cone program, the wrapper on libsvm, and skglm.

Every time runs from the table X to a solution, with the kernels' building and scaling.
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.common import describe_machine, geometric_mean, print_table, timed
from benchmarks.kernel_sets import UCI_SETS, draw_epochs, load, load_uci
from mil_socp.builders.kernel_encoding import kernel_factor

ACCURACY, UCI_GAP = 1e-5, 1e-3
TOLERANCES = [10.0**-power for power in range(2, 10)]
ELECTRODES = np.repeat(np.arange(64), 14)
USUAL = {"kernels": "usual", "kernel_scaling": "trace", "C": 100}

Row = tuple[float, list[object]]


def repeated(work: Callable[[], Any]) -> tuple[float, Any]:
    """Take the median of three runs, or one run if it lasts over 20 s."""
    seconds, answer = timed(work)
    if seconds <= 20:
        seconds = float(np.median([seconds, timed(work)[0], timed(work)[0]]))
    return seconds, answer


def race(
    name: str, estimator: BaseEstimator, X: np.ndarray, y: np.ndarray, rival: Callable[..., float]
) -> Row:
    """Time each side at the loosest tolerance that brings J within ACCURACY of the optimum."""
    best = clone(estimator).set_params(tol=1e-8).fit(X, y)

    def ours(tol: float) -> float:
        return clone(estimator).set_params(tol=tol).fit(X, y).objective_[0]

    times, cells = [], []
    for side in ours, partial(rival, best, X, y):
        tol = next(tol for tol in TOLERANCES if side(tol) <= (1 + ACCURACY) * best.objective_[0])
        seconds, J = repeated(partial(side, tol))
        times.append(seconds)
        cells += [f"{seconds:.3f}", f"{tol:.0e}, {J / best.objective_[0] - 1:.0e}"]
    return times[1] / times[0], [name, *cells, f"{times[1] / times[0]:.2f}"]


def one_shot(best: BaseEstimator, X: np.ndarray, y: np.ndarray, tol: float) -> float:
    """Return J, recomputed from Clarabel's w and b."""
    model = best.make_models(X, y)[0]
    problem = ms.mixed_norm_svm(model).problem
    problem.solve("CLARABEL", max_threads=1, tol_gap_rel=tol, tol_gap_abs=tol, tol_feas=tol)
    w, b = problem.var_dict["w"].value, problem.var_dict["b"].value
    return model.hierarchy.norm(w) ** 2 / 2 + model.risk.value(X @ w + b)


def skglm(best: BaseEstimator, X: np.ndarray, y: np.ndarray, tol: float) -> float:
    """Return J at the lasso whose weight on Ω is the optimum's Ω: it has the same solution."""
    from skglm import GroupLasso, Lasso, SparseLogisticRegression

    model = best.make_models(X, y)[0]
    omega, stack = model.hierarchy.norm(best.leaf_norms_[0]), model.kernels
    settings = {"alpha": omega / (model.C * len(y)), "tol": tol, "max_iter": 1000}
    sizes = np.bincount(model.hierarchy.leaf_nodes(model.hierarchy.sparse_levels[-1]))
    if stack.grams:
        factors = [kernel_factor(stack, m) for m in range(len(stack))]
        X, sizes = np.hstack(factors), np.array([factor.shape[1] for factor in factors])
    if sizes.max() > 1:
        fit = GroupLasso(groups=sizes.tolist(), **settings)
    else:
        fit = (Lasso if model.loss.regression else SparseLogisticRegression)(**settings)
    w = fit.fit(np.asfortranarray(X), model.y).coef_.ravel()
    penalty = np.sqrt(np.bincount(np.repeat(np.arange(len(sizes)), sizes), w**2)).sum()
    return penalty**2 / 2 + model.risk.value(X @ w + fit.intercept_)


def p300_draw() -> tuple[np.ndarray, np.ndarray]:
    data = load("p300_bci2_iib")
    train = draw_epochs(len(data["y"]), seed=0)
    return scale(data["X"][train].reshape(train.sum(), -1).astype(float)), data["y"][train]


def against_one_shot() -> None:
    rows = [
        race(
            f"{name}, C = {C}",
            ms.CKLClassifier(feature_groups=ELECTRODES, p=p, q=1 - p, C=C),
            *p300_draw(),
            one_shot,
        )
        for name, p in (("MKL", 0), ("p = q = ½", 0.5))
        for C in (0.5, 2)
    ]
    report("P300, against the one-shot program on Clarabel", race_header("one-shot"), rows)


def against_skglm() -> None:
    p300, groups = p300_draw(), {"feature_groups": ELECTRODES, "p": 1, "q": 0}
    cases = [
        ("P300, squared loss: the lasso", ms.MKLRegressor(C=0.5), p300),
        (
            "P300, logistic loss: sparse logistic regression",
            ms.MKLClassifier(loss="logistic", C=2),
            p300,
        ),
        ("P300, squared loss: the group lasso", ms.CKLRegressor(C=0.5, **groups), p300),
        *(
            (
                f"{name}, squared loss, the usual dictionary",
                ms.MKLRegressor(**USUAL),
                load_uci(name),
            )
            for name in ("liver", "wpbc")
        ),
    ]
    rows = [race(name, estimator, *data, skglm) for name, estimator, data in cases]
    report("Against skglm", race_header("skglm"), rows)


def uci_row(name: str) -> Row:
    X, y = load_uci(name)
    times, results = [], []
    for solver in "auto", "libsvm":
        seconds, fit = repeated(
            partial(ms.MKLClassifier(solver=solver, tol=UCI_GAP, **USUAL).fit, X, y)
        )
        times.append(seconds)
        results += fit.result_
    building, _ = repeated(lambda: len(fit.make_models(X, y)))
    (model,) = fit.make_models(X, y)
    return times[1] / times[0], [
        name,
        f"{len(y)} × {len(model.kernels)}",
        f"{building:.3f}",
        *(f"{seconds:.2f} ({run.rounds})" for seconds, run in zip(times, results, strict=True)),
        f"{times[1] / times[0]:.1f}",
        " / ".join(f"{model.gap(run.solution):.1e}" for run in results),
        " / ".join(str(np.count_nonzero(run.solution.sigma)) for run in results),
    ]


def against_wrapper() -> None:
    header = [
        *("set", "samples × kernels", "building, s", "Newton fit, s (rounds)"),
        *("wrapper fit, s (rounds)", "ratio", "gaps", "weights above zero"),
    ]
    report("UCI, against the wrapper on libsvm", header, [uci_row(name) for name in UCI_SETS])


def race_header(rival: str) -> list[str]:
    return ["problem", "fit, s", "tol, excess J", f"{rival}, s", "tol, excess J", "ratio"]


def report(title: str, header: list[str], measured: list[Row]) -> None:
    print_table(title, header, [row for _, row in measured])
    print(f"\nGeometric mean of the ratios: {geometric_mean(r for r, _ in measured):.1f}")


def main() -> None:
    warnings.simplefilter("ignore", UserWarning)
    tables = {"one_shot": against_one_shot, "wrapper": against_wrapper, "skglm": against_skglm}
    with threadpool_limits(1):
        print(describe_machine())
        for name in sys.argv[1:] or tables:
            tables[name]()


if __name__ == "__main__":
    main()
