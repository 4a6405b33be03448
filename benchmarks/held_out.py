"""The AUC of `EMILClassifierCV` beyond Table 1, beside simpler methods on the same five folds.

The search and the SVM on means tune themselves on the training folds. A bag's longest row needs no
training. A stopped run resumes.
"""

import argparse
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import mil_socp as ms
from benchmarks.accuracy import SEEDS, Fold, fold_of, mean_and_spread
from benchmarks.common import describe_machine, print_table
from benchmarks.resume import Ledger
from mil_socp.data.segments import column_squares, means_by_segment

SHAPING = (
    *(f"news_{name}" for name in ("comp_sys_mac_hardware", "comp_windows_x", "talk_politics_guns")),
    *(f"news_rec_{name}" for name in ("autos", "motorcycles", "sport_hockey")),
    *("letters", "mutagenesis1", "component"),
)
# These played no part in choosing what the search tries.
SET_ASIDE = ("news_sci_electronics", "news_sci_med", "news_sci_space", "web1", "function")
SETS = (*SHAPING, *SET_ASIDE)
FOLDS, SEED = 5, SEEDS[0]


def auc(estimator: Any, fold: Fold) -> float:
    scores = estimator.fit(fold.train, fold.y_train).decision_function(fold.test)
    return float(roc_auc_score(fold.y_test, scores))


def search_auc(name: str, index: int) -> float:
    return auc(ms.EMILClassifierCV(), fold_of(name, SEED, index, FOLDS))


def longest_row_auc(name: str, index: int) -> float:
    fold = fold_of(name, SEED, index, FOLDS)
    squares = (fold.test.rows * fold.test.rows).sum(axis=1)
    return float(roc_auc_score(fold.y_test, np.maximum.reduceat(squares, fold.test.offsets[:-1])))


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


def measure(name: str, ledger: Ledger) -> list[list[float]]:
    """Return each method's AUC on each fold."""
    return [
        [ledger.recall((work.__name__, name, index), work, name, index) for index in range(FOLDS)]
        for work in (search_auc, means_auc, longest_row_auc)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    args, ledger = parser.parse_args(), Ledger("held_out_by_auc")
    print(describe_machine())
    found = {name: measure(name, ledger) for name in args.sets}
    rows = [[name, *(mean_and_spread(folds, 3) for folds in row)] for name, row in found.items()]
    if news := [row for name, row in found.items() if name.startswith("news")]:
        rows.append([f"mean of {len(news)} news sets", *np.mean(news, axis=(0, 2)).round(3)])
    header = ["set", "EMILClassifierCV", "RBF SVM on means", "longest row"]
    print_table(f"AUC over {FOLDS} folds", header, rows)


if __name__ == "__main__":
    main()
