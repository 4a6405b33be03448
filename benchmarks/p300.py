"""Szafranski's P300 experiment: the accuracy of the SVM, MKL and CKL, and their electrodes.

It also saves each draw's kernel weights, from which a scalp map of the median can be drawn.
"""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.common import describe_machine, print_table
from benchmarks.kernel_sets import TRAINING_EPOCHS, draw_epochs, load

DRAWS, FOLDS = 10, 5
C_GRID = (1, 3, 10, 30, 100)
REPETITIONS = (1, 2, 3, 5, 15)
WEIGHTS_FILE = Path(__file__).parent / "results" / "p300_weights.npz"
# Each method's p and q, and what C is divided by: the mean kernel is the sum over 896.
METHODS = {"SVM": (0, 0, 896), "MKL": (0, 1, 1), "CKL": (1, 1, 1)}
FIXED = "CKL, C = 10"
TALK = {
    "SVM": "0.846 ± 0.009, 64, 896",
    "MKL": "0.857 ± 0.009, 47.0, 112.6",
    "CKL": "0.847 ± 0.011, 14.6, 65.8",
}
Data = dict[str, np.ndarray]


def standardised(X: np.ndarray, train: np.ndarray) -> np.ndarray:
    flat = X.reshape(len(X), -1).astype(float)
    return StandardScaler().fit(flat[train]).transform(flat).reshape(X.shape)


def fit(method: str, C: float, X: np.ndarray, y: np.ndarray, **settings: Any) -> ms.CKLClassifier:
    p, q, divisor = METHODS[method]
    estimator = ms.CKLClassifier(feature_groups="channels", p=p, q=q, C=C / divisor, **settings)
    return estimator.fit(X, y)


def choose_C(method: str, X: np.ndarray, y: np.ndarray, folds: Any) -> float:
    """Return the C with the best mean AUC over folds of the training epochs."""
    aucs = np.zeros(len(C_GRID))
    for train, held in folds:
        Z = standardised(X, train)
        for at, C in enumerate(C_GRID):
            fitted = fit(method, C, Z[train], y[train], tol=1e-3)
            aucs[at] += roc_auc_score(y[held], fitted.decision_function(Z[held]))
    return C_GRID[aucs.argmax()]


def trial(data: Data, train: np.ndarray, test: np.ndarray, splitter: Any) -> dict[str, Any]:
    """Tune and fit each method on `train`, and score `test`."""
    X, y = standardised(data["X"], train), data["y"]
    groups = data["character"][train] if isinstance(splitter, StratifiedGroupKFold) else None
    folds = list(splitter.split(X[train], y[train], groups))
    chosen = {name: (name, choose_C(name, data["X"][train], y[train], folds)) for name in METHODS}
    outcomes = {}
    for name, (method, C) in (chosen | {FIXED: ("CKL", 10)}).items():
        fitted = fit(method, C, X[train], y[train])
        scores = fitted.decision_function(X)
        outcomes[name] = {
            "C": C,
            "auc": roc_auc_score(y[test], scores[test]),
            "scores": scores,
            "sigma": fitted.sigma_[0].reshape(X.shape[1:]),
            "relevance": fitted.group_relevance_[0],
        }
    return outcomes


def summary(trials: list[dict[str, Any]], name: str) -> list[object]:
    def spread(values: list[float], digits: int) -> str:
        return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1):.{digits}f}"

    found = [outcomes[name] for outcomes in trials]
    return [
        name,
        f"{np.median([one['C'] for one in found]):g}",
        spread([one["auc"] for one in found], 3),
        spread([one["sigma"].any(axis=1).sum() for one in found], 1),
        spread([np.count_nonzero(one["sigma"]) for one in found], 1),
    ]


def spell(data: Data, scores: np.ndarray, run: int, repetitions: int) -> str:
    """Read each character of a run from the column and the row whose scores add up highest."""
    letters = []
    for character in np.unique(data["character"][data["run"] == run]):
        epochs = (data["character"] == character) & (data["repetition"] < repetitions)
        totals = np.bincount(data["stimulus_code"][epochs], scores[epochs])
        letters.append(data["grid"][totals[7:13].argmax(), totals[1:7].argmax()])
    return "".join(letters)


def random_draws(data: Data) -> None:
    masks = [draw_epochs(len(data["y"]), seed) for seed in range(DRAWS)]
    splitter = StratifiedKFold(FOLDS, shuffle=True, random_state=0)
    trials = [trial(data, train, ~train, splitter) for train in masks]
    print_table(
        f"{DRAWS} random draws of {TRAINING_EPOCHS} training epochs",
        ["method", "median C", "AUC", "sources", "kernels", "the talk: AUC, sources, kernels"],
        [[*summary(trials, name), TALK.get(name, "")] for name in trials[0]],
    )
    rows, saved = [], {}
    for name, key in (("MKL", "mkl"), ("CKL", "ckl"), (FIXED, "ckl_c10")):
        for part in ("sigma", "relevance"):
            saved[f"{key}_{part}"] = np.array([outcomes[name][part] for outcomes in trials])
        mean = saved[f"{key}_relevance"].mean(axis=0)
        first = np.argsort(-mean)[:5]
        rows.append([name, ", ".join(f"{data['channels'][e]} {mean[e]:.2f}" for e in first)])
    print_table("The first five electrodes, by mean relevance", ["method", "electrodes"], rows)
    WEIGHTS_FILE.parent.mkdir(exist_ok=True)
    layout = {key: data[key] for key in ("channels", "channel_xy", "times_ms")}
    np.savez(WEIGHTS_FILE, **saved, **layout)


def split_by_run(data: Data) -> None:
    runs, trials = np.unique(data["run"]).tolist(), []
    for run in runs:
        others = np.flatnonzero(data["run"] != run)
        train = others[draw_epochs(len(others), seed=run)]
        trials.append(trial(data, train, data["run"] == run, StratifiedGroupKFold(FOLDS)))
    print_table(
        f"Each run held out in turn, with {TRAINING_EPOCHS} epochs from the others",
        ["method", "median C", "AUC", "sources", "kernels"],
        [summary(trials, name) for name in trials[0]],
    )
    targets, rows = "".join(data["target_chars"]), []
    for name in trials[0]:
        words = [
            [spell(data, trials[run][name]["scores"], run, count) for run in runs]
            for count in REPETITIONS
        ]
        right = [sum(map(str.__eq__, "".join(spelt), targets)) for spelt in words]
        rows.append([name, *right, " ".join(words[-1])])
    print_table(
        f"Characters right out of {len(targets)}, by repetitions used",
        ["method", *map(str, REPETITIONS), f"spelt from {REPETITIONS[-1]}"],
        rows,
    )


def main() -> None:
    data = load("p300_bci2_iib")
    with threadpool_limits(1):
        print(describe_machine())
        random_draws(data)
        split_by_run(data)


if __name__ == "__main__":
    main()
