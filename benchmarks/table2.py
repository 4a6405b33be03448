"""eMIL with the alignment kernel against the annealed SVMs, under the protocol of Table 2 (§5.1).

The paper's wheels are private. This runs on simulated wheels, and on bags that are put together
from real series. A stopped run resumes.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.model_selection import StratifiedKFold, train_test_split

import mil_socp as ms
from benchmarks.accuracy import SEEDS, Fold, mean_and_spread
from benchmarks.common import data_dir, describe_machine, print_table
from benchmarks.resume import Ledger
from mil_socp.data.bag_input import as_series_bags
from mil_socp.data.bags import Bags
from mil_socp.support.types import Array, Mask

EXPONENTS = np.array([-2, -3, -4, -5])
N_BAGS, MAX_BASIS = 100, 200
METHODS = {
    "eMIL": partial(ms.EMILClassifier, method="lbfgs"),
    "AL-SVM": ms.ALSVMClassifier,
    "AW-SVM": ms.AWSVMClassifier,
    "ALP-SVM": partial(ms.ALPSVMClassifier, positive_share=1 / 8),
    "SVM": ms.InstanceSVMClassifier,
}


def wheels() -> tuple[Bags, Array]:
    data = ms.datasets.make_wheel_bags(N_BAGS, random_state=SEEDS[0])
    return as_series_bags(data.bags), np.asarray(data.y)


def vowels() -> tuple[Bags, Array]:
    """Five utterances a bag. A positive bag has one by the first speaker."""
    with np.load(data_dir() / "kernels" / "japanese_vowels.npz") as file:
        return hide_one(file["X"], file["y"] == 1, size=5)


def bearings() -> tuple[Bags, Array]:
    """Eight windows a bag. A positive bag has one from any of the faulty bearings."""
    with np.load(data_dir() / "kernels" / "cwru_bearing.npz") as file:
        return hide_one(file["X"], file["y"] > 0, size=8)


def hide_one(series: Array, sought: Mask, size: int) -> tuple[Bags, Array]:
    """Put one sought series in every other bag. No series is used twice."""
    rng = np.random.default_rng(SEEDS[0])
    y = np.resize([1, -1], N_BAGS)
    hidden = np.zeros((N_BAGS, size), dtype=bool)
    hidden[y > 0, 0] = True
    rows = np.empty(hidden.shape, dtype=int)
    for places, pool in ((hidden, sought), (~hidden, ~sought)):
        rows[places] = rng.choice(np.flatnonzero(pool), places.sum(), replace=False)
    return as_series_bags(series[rows]), y


SETS: dict[str, Callable[[], tuple[Bags, Array]]] = {
    "simulated wheels": cache(wheels),
    "Japanese vowels": cache(vowels),
    "bearing vibration": cache(bearings),
}


def chosen_lam(hits: Any) -> float:
    """Of the λ with the most hits, take the nearest to their average; of two, the larger."""
    tied = EXPONENTS[np.asarray(hits) == np.max(hits)]
    return float(10.0 ** tied[np.argmin(np.abs(tied - tied.mean()))])


def halves_of(name: str, seed: int) -> Fold:
    bags, y = SETS[name]()
    halves = train_test_split(np.arange(len(y)), test_size=0.5, stratify=y, random_state=seed)
    return Fold.of(bags, y, *halves)


def searched(name: str, seed: int) -> float:
    """Return the accuracy of the search, which also tunes the bandwidth and κ."""
    split = halves_of(name, seed)
    return split.hits(ms.EMILClassifierCV(kernel="gak", max_basis=MAX_BASIS)) / len(split.y_test)


def one_split(name: str, seed: int) -> list[float]:
    """Return each method's accuracy on the half that played no part in the map or in λ."""
    split = halves_of(name, seed).mapped(ms.KernelMap(kernel="gak", max_basis=MAX_BASIS))
    splitter = StratifiedKFold(5, shuffle=True, random_state=seed)
    inner = [
        Fold.of(split.train, split.y_train, *parts)
        for parts in splitter.split(split.y_train, split.y_train)
    ]
    accuracies = []
    for method in METHODS.values():
        hits = [sum(fold.hits(method(lam=10.0**power)) for fold in inner) for power in EXPONENTS]
        accuracies.append(split.hits(method(lam=chosen_lam(hits))) / len(split.y_test))
    return accuracies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, choices=range(1, len(SEEDS) + 1), default=10)
    parser.add_argument("--search", action="store_true", help="also run EMILClassifierCV")
    args = parser.parse_args()
    print(describe_machine())
    ledger, seeds, rows = Ledger("table2"), SEEDS[: args.splits], []
    for name in SETS:
        table = np.array([ledger.recall(("annealed", name, s), one_split, name, s) for s in seeds])
        ranks = rankdata(-table, method="min", axis=1).mean(axis=0)
        cells = zip(table.T, ranks, strict=True)
        rows.append([name, *(f"{mean_and_spread(one, 2)} ({rank:.1f})" for one, rank in cells)])
    print_table(f"Accuracy (mean rank) over {len(seeds)} half splits", ["bags", *METHODS], rows)
    if not args.search:
        return
    rows = []
    for name in SETS:
        scores = [ledger.recall(("search", name, seed), searched, name, seed) for seed in seeds]
        rows.append([name, mean_and_spread(scores, 2)])
    print_table("Accuracy on the same splits", ["bags", "EMILClassifierCV"], rows)


if __name__ == "__main__":
    main()
