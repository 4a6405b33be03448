"""The AUC of `EMILClassifierCV` beyond Table 1, beside simpler methods on the same five folds.

The search and the SVM on means tune themselves by AUC on the training folds. A bag's longest row
needs no training. With --baselines, three SVMs on instances each get their best setting on the
test folds, which flatters them. A stopped run resumes.
"""

import argparse
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mil_socp as ms
from benchmarks.accuracy import BASELINES, SEEDS, Fold, fold_of, mean_and_spread, stacked
from benchmarks.common import describe_machine, print_table
from benchmarks.resume import Ledger
from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares, means_by_segment
from mil_socp.tuning.representation import Plan

SHAPING = (
    *(f"news_{name}" for name in ("comp_sys_mac_hardware", "comp_windows_x", "talk_politics_guns")),
    *(f"news_rec_{name}" for name in ("autos", "motorcycles", "sport_hockey")),
    *("letters", "mutagenesis1", "component"),
)
# These played no part in choosing what the search tries.
SET_ASIDE = ("news_sci_electronics", "news_sci_med", "news_sci_space", "web1", "function")
SETS = (*SHAPING, *SET_ASIDE)
FOLDS, SEED = 5, SEEDS[0]
KERNELS, LAMS, MAX_BASIS = ("linear", "rbf"), (10, 1, 0.1), 200
# With more instances than this, mi-SVM on a kernel map takes minutes a fold, and is left out.
MOST_FOR_KERNEL_MI_SVM = 20_000


def auc(estimator: Any, fold: Fold) -> float:
    scores = estimator.fit(fold.train, fold.y_train).decision_function(fold.test)
    return float(roc_auc_score(fold.y_test, scores))


def search_auc(name: str, index: int) -> float:
    return auc(ms.EMILClassifierCV(scoring="roc_auc"), fold_of(name, SEED, index, FOLDS))


def longest_row_auc(name: str, index: int) -> float:
    fold = fold_of(name, SEED, index, FOLDS)
    squares = (fold.test.rows * fold.test.rows).sum(axis=1)
    return float(roc_auc_score(fold.y_test, np.maximum.reduceat(squares, fold.test.offsets[:-1])))


def baseline_aucs(name: str, index: int, method: str, kernel: str) -> list[float]:
    """Return one AUC a λ, on features of total variance one; dense columns are standardised."""
    fold = fold_of(name, SEED, index, FOLDS)
    scaling = "used" if sparse.issparse(fold.train.rows) else "standard"
    representation, _ = Plan(scaling, kernel).fit(fold.train, max_basis=MAX_BASIS)
    train, test = (
        Bags(representation.features(b.rows), b.offsets) for b in (fold.train, fold.test)
    )
    mapped = Fold(train, fold.y_train, test, fold.y_test)
    return [auc(BASELINES[method](lam=lam), mapped) for lam in LAMS]


def means_auc(name: str, index: int) -> float:
    fold = fold_of(name, SEED, index, FOLDS)
    train, test = (means_by_segment(bags.rows, bags.offsets) for bags in (fold.train, fold.test))
    if sparse.issparse(train):
        scaler, train, test = "passthrough", train.toarray(), test.toarray()
        variance = column_squares(train - train.mean(axis=0)).sum() / len(train)
    else:
        scaler, variance = StandardScaler(), train.shape[1]
    search = GridSearchCV(
        Pipeline([("scale", scaler), ("svm", SVC())]),
        {"svm__C": [0.1, 1, 10, 100], "svm__gamma": np.array([0.1, 0.5, 2.5]) / variance},
        scoring="roc_auc",
        cv=StratifiedKFold(3, shuffle=True, random_state=SEED),
    )
    return auc(search, Fold(train, fold.y_train, test, fold.y_test))


def measure(name: str, ledger: Ledger, baselines: bool) -> list[Any]:
    """Return each method's AUC on each fold."""

    def by_fold(work: Any, *settings: str) -> Any:
        keys = [(name, index, *settings) for index in range(FOLDS)]
        return np.array([ledger.recall((work.__name__, *key), work, *key) for key in keys])

    instances = stacked(name)[0].offsets[-1]
    columns = [by_fold(search_auc), by_fold(means_auc), by_fold(longest_row_auc)]
    if not baselines:
        return columns
    tables: dict[str, list[Any]] = {method: [] for method in BASELINES}
    for method, kernel in product(BASELINES, KERNELS):
        if (method, kernel) != ("mi-SVM", "rbf") or instances <= MOST_FOR_KERNEL_MI_SVM:
            tables[method] += list(by_fold(baseline_aucs, method, kernel).T)
    return columns + [max(settings, key=np.mean) for settings in tables.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--baselines", action="store_true")
    args, ledger = parser.parse_args(), Ledger("held_out_by_auc")
    print(describe_machine())
    found = {name: measure(name, ledger, args.baselines) for name in args.sets}
    rows = [[name, *(mean_and_spread(folds, 3) for folds in row)] for name, row in found.items()]
    if news := [row for name, row in found.items() if name.startswith("news")]:
        rows.append([f"mean of {len(news)} news sets", *np.mean(news, axis=(0, 2)).round(3)])
    header = ["set", "EMILClassifierCV", "RBF SVM on means", "longest row"]
    print_table(f"AUC over {FOLDS} folds", header + list(BASELINES) * args.baselines, rows)


if __name__ == "__main__":
    main()
