"""AUC of EMILClassifierCV() on four sets that played no part in choosing its recipe.

It is scored by AUC in 5-fold cross-validation, and so is an RBF SVM on the bags' means; both tune
themselves on the training folds. Each baseline is given its best kernel and λ on the test folds,
which can only flatter it. A stopped run resumes.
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

SETS = ("mutagenesis1", "news_rec_sport_hockey", "web1", "component")
FOLDS, SEED = 5, SEEDS[0]
KERNELS, LAMS, MAX_BASIS = ("linear", "rbf"), (10, 1, 0.1), 200
# With more instances than this, mi-SVM on a kernel map takes minutes a fold, and is left out.
MOST_FOR_KERNEL_MI_SVM = 20_000


def auc(estimator: Any, fold: Fold) -> float:
    scores = estimator.fit(fold.train, fold.y_train).decision_function(fold.test)
    return float(roc_auc_score(fold.y_test, scores))


def search_auc(name: str, index: int) -> float:
    return auc(ms.EMILClassifierCV(), fold_of(name, SEED, index, FOLDS))


def baseline_aucs(name: str, index: int, method: str, kernel: str) -> list[float]:
    """Return one AUC a λ, on features of total variance one; dense columns are standardised."""
    fold = fold_of(name, SEED, index, FOLDS)
    scaling = "used" if sparse.issparse(fold.train.instances) else "standard"
    representation, train = Plan(scaling, kernel).fit(fold.train, max_basis=MAX_BASIS)
    test = Bags(representation.features(fold.test.instances), fold.test.offsets)
    mapped = Fold(train, fold.y_train, test, fold.y_test)
    return [auc(BASELINES[method](lam=lam), mapped) for lam in LAMS]


def means_auc(name: str, index: int) -> float:
    fold = fold_of(name, SEED, index, FOLDS)
    train, test = (
        means_by_segment(bags.instances, bags.offsets) for bags in (fold.train, fold.test)
    )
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


def measure(name: str, ledger: Ledger) -> list[str]:
    def by_fold(work: Any, *settings: str) -> Any:
        keys = [(name, index, *settings) for index in range(FOLDS)]
        return np.array([ledger.recall((work.__name__, *key), work, *key) for key in keys])

    instances = stacked(name)[0].offsets[-1]
    columns = [by_fold(search_auc), by_fold(means_auc)]
    tables: dict[str, list[Any]] = {method: [] for method in BASELINES}
    for method, kernel in product(BASELINES, KERNELS):
        if (method, kernel) != ("mi-SVM", "rbf") or instances <= MOST_FOR_KERNEL_MI_SVM:
            tables[method] += list(by_fold(baseline_aucs, method, kernel).T)
    columns += [max(settings, key=np.mean) for settings in tables.values()]
    return [name, *(mean_and_spread(column, 3) for column in columns)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    sets, ledger = parser.parse_args().sets, Ledger("held_out")
    print(describe_machine())
    header = ["set", "EMILClassifierCV()", "RBF SVM on means", *BASELINES]
    print_table(f"AUC over {FOLDS} folds", header, [measure(name, ledger) for name in sets])


if __name__ == "__main__":
    main()
