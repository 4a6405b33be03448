"""Whole fits of MKL and CKL against the one-shot cone program, the wrapper, skglm and adelie.

Every time runs from the table X to a solution, with the kernels' building and scaling.
"""

import sys
import time
import timeit
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.common import describe_machine, geometric_mean, print_table
from benchmarks.kernel_sets import UCI_SETS, draw_epochs, load, load_uci
from mil_socp.builders.kernel_encoding import kernel_factor

ACCURACY, UCI_GAP = 1e-5, 1e-3
TOLERANCES = [10.0**-power for power in range(2, 10)]
ELECTRODES = np.repeat(np.arange(64), 14)
USUAL = {"kernels": "usual", "kernel_scaling": "trace", "C": 100}

Row = tuple[float, list[object]]


def repeated(work: Callable[[], Any]) -> tuple[float, Any]:
    """Return the median CPU time of three runs, or that of one over 10 s, and the answer."""
    seconds: list[float] = []
    while len(seconds) < 3 and max(seconds, default=0) <= 10:
        began, answer = time.process_time(), work()
        seconds.append(time.process_time() - began)
    return float(np.median(seconds)), answer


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


def adelie_path(X: np.ndarray, y: np.ndarray, best: Any, tol: float) -> np.ndarray:
    """Return J along the group lasso's path, at the strengths that have `best`'s solutions."""
    import adelie

    omegas = np.array([fit.hierarchy_.norm(fit.leaf_norms_[0]) for fit in best.estimators])
    signs, starts = np.where(y == y.max(), 1, -1), np.arange(0, X.shape[1], 14)
    found = adelie.grpnet(
        np.asfortranarray(X),
        adelie.glm.binomial((signs > 0).astype(float)),
        groups=starts,
        penalty=np.ones(len(starts)),
        lmda_path=omegas / best.Cs / len(y),
        tol=tol,
        early_exit=False,
        progress_bar=False,
    )
    W = found.betas.toarray()
    losses = np.logaddexp(0, -signs * (W @ X.T + found.intercepts[:, None])).sum(axis=1)
    return np.sqrt(np.add.reduceat(W**2, starts, axis=1)).sum(axis=1) ** 2 / 2 + best.Cs * losses


def against_adelie() -> None:
    """Time whole paths, each side at its loosest tolerance that is accurate enough at every C."""
    (X, y), rows = p300_draw(), []
    settings = {"feature_groups": ELECTRODES, "p": 1, "q": 0, "loss": "logistic"}

    def path(Cs: np.ndarray, tol: float) -> Any:
        return ms.regularisation_path(ms.CKLClassifier(tol=tol, **settings), X, y, Cs)

    for count in 10, 30, 100:
        best = path(Cs := np.geomspace(0.01, 10, count), 1e-8)
        sides = [lambda tol, Cs=Cs: path(Cs, tol).objective[:, 0], partial(adelie_path, X, y, best)]
        tried = [
            {tol: (side(tol) / best.objective[:, 0]).max() - 1 for tol in tolerances}
            for side, tolerances in zip(sides, (TOLERANCES[2:4], TOLERANCES[5:]), strict=True)
        ]
        # adelie's default tolerance is 1e-7.
        for accuracy in ACCURACY, tried[1][1e-7]:
            tols = [next(tol for tol in found if found[tol] <= accuracy) for found in tried]
            runs = [partial(*run) for run in zip(sides, tols, strict=True)]
            # They take turns, so that a busy spell of the machine falls on both.
            cpu = partial(timeit.timeit, timer=time.process_time, number=1)
            ours, theirs = np.median([list(map(cpu, runs)) for _ in range(5)], axis=0)
            cells = f"{ours:.2f}", f"{tols[0]:.0e}", f"{theirs:.2f}", f"{tols[1]:.0e}"
            rows.append([count, f"{accuracy:.0e}", *cells, f"{ours / theirs:.1f}"])
    header = ["values of C", "excess J", "path, s", "tol", "adelie, s", "tol", "ours / adelie"]
    print_table("P300, a logistic group-lasso path against adelie", header, rows)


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
    every = against_one_shot, against_wrapper, against_skglm, against_adelie
    tables = {table.__name__.removeprefix("against_"): table for table in every}
    with threadpool_limits(1):
        print(describe_machine())
        for name in sys.argv[1:] or tables:
            tables[name]()


if __name__ == "__main__":
    main()
