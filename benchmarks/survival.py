"""Cox's loss on TCGA's lower-grade gliomas, beside Coxnet and adelie, nested on the same folds."""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.common import data_dir, describe_machine, print_table

INNER_FOLDS, REPEATS = 3, 3


def load() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return age and then the columns by pathway, the survival, and their pathways and views."""
    with np.load(data_dir() / "survival" / "tcga_lgg.npz") as file:
        order, known = file["pathway"].argsort(kind="stable"), file["months"] > 0
        X = np.column_stack([file["age"], file["X"][:, order]])
        y = np.rec.fromarrays([file["event"] > 0, file["months"]], names="event,time")
        return X[known], np.asarray(y)[known], file["pathway"][order], file["view"][order]


def inner(y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedKFold(INNER_FOLDS, shuffle=True, random_state=0).split(y, y["event"]))


def harrell(y: np.ndarray, risks: np.ndarray) -> float:
    """Count every pair, with none of the package's code."""
    times, events = y["time"], y["event"]
    later = (times > times[events, None]) | ((times == times[events, None]) & ~events)
    return float((np.sign(risks[events, None] - risks)[later].mean() + 1) / 2)


def ours(X: np.ndarray, y: np.ndarray, kind: type, **settings: object) -> np.ndarray:
    return kind(loss="cox", covariates=[0], C="auto", cv=inner(y), **settings).fit(X, y).coef_[0]


def best_of_path(X: np.ndarray, y: np.ndarray, path: Callable[..., tuple]) -> np.ndarray:
    """Choose among a rival's own penalties by Harrell's C on the inner folds."""
    penalties, coefs = path(X, y, None)
    scores = [
        [harrell(y[test], X[test] @ coef) for coef in path(X[train], y[train], penalties)[1]]
        for train, test in inner(y)
    ]
    reached = min(map(len, scores))
    return coefs[np.sum([row[:reached] for row in scores], axis=0).argmax()]


def coxnet(X: np.ndarray, y: np.ndarray, penalties: np.ndarray | None) -> tuple:
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    factors = np.r_[0.0, np.ones(X.shape[1] - 1)]
    settings = {"n_alphas": 30, "alpha_min_ratio": 0.1, "penalty_factor": factors}
    fit = CoxnetSurvivalAnalysis(alphas=penalties, l1_ratio=0.5, **settings).fit(X, y)
    return fit.alphas_, fit.coef_.T


def group_cox(
    X: np.ndarray, y: np.ndarray, penalties: np.ndarray | None, groups: np.ndarray
) -> tuple:
    import adelie

    _, starts, sizes = np.unique(groups, return_index=True, return_counts=True)
    times, events = np.array(y["time"], float), np.array(y["event"], float)
    state = adelie.grpnet(
        np.asfortranarray(X),
        adelie.glm.cox(np.zeros(len(y)), times, events, tie_method="breslow"),
        groups=np.r_[0, starts + 1],
        penalty=np.r_[0, np.sqrt(sizes)],
        lmda_path=penalties,
        lmda_path_size=30,
        min_ratio=0.1,
        intercept=False,
        early_exit=False,
        progress_bar=False,
    )
    return np.array(state.lmdas), state.betas.toarray()


def main() -> None:
    import adelie  # noqa: F401 (so that no method's time holds an import)
    import sksurv.linear_model  # noqa: F401

    X, y, pathways, views = load()
    ckl, mkl = ms.CKLRegressor, ms.MKLRegressor
    methods = {
        "adelie, group lasso": partial(best_of_path, path=partial(group_cox, groups=pathways)),
        "Coxnet": partial(best_of_path, path=coxnet),
        "age alone": lambda X, y: np.eye(1, X.shape[1])[0],
        "CKL on pathways": partial(ours, kind=ckl, feature_groups=pathways),
        "CKL on pathways, p=1, q=0": partial(ours, kind=ckl, feature_groups=pathways, p=1, q=0),
        "MKL on pathways": partial(ours, kind=mkl, views=pathways),
        "MKL on views, norm=2": partial(ours, kind=mkl, views=views, norm=2),
    }
    repeats = int(sys.argv[1]) if sys.argv[1:] else REPEATS
    scores, seconds = np.zeros((2, len(methods), repeats))
    warnings.simplefilter("ignore", UserWarning)
    with threadpool_limits(1):
        print(describe_machine())
        for seed in range(repeats):
            for train, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(
                y, y["event"]
            ):
                table = StandardScaler().fit(X[train]).transform(X)
                for k, method in enumerate(methods.values()):
                    began = time.process_time()
                    coef = method(table[train], y[train])
                    seconds[k, seed] += time.process_time() - began
                    scores[k, seed] += harrell(y[test], table[test] @ coef) / 5
    rows = [
        [
            name,
            f"{C.mean():.3f}",
            ", ".join(f"{one:.3f}" for one in C),
            f"{s:.1f}",
            f"{s / seconds[0].mean():.2f}",
        ]
        for name, C, s in zip(methods, scores, seconds.mean(axis=1), strict=True)
    ]
    header = ["method", "Harrell's C", "by repeat", "CPU s, five folds", "over adelie's"]
    print_table("tcga_lgg, with age free", header, rows)


if __name__ == "__main__":
    main()
