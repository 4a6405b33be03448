"""The paper's Table 1 with every method but the SDP, and beside it a fair test of EMILClassifierCV.

Both protocols are repeated, stratified 10-fold cross-validation. "paper" picks λ on the very folds
that it reports, so it errs high. "nested" gives EMILClassifierCV() the training folds alone.
"lams" shows, for one repeat, how each λ of the paper's protocol fares. A stopped run resumes.
"""

import argparse
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import product

import numpy as np

import mil_socp as ms
from benchmarks.accuracy import SEEDS, Fold, fold_of, mean_and_spread, stacked
from benchmarks.common import describe_machine, print_table
from benchmarks.resume import Ledger
from mil_socp.support.types import Array

FOLDS = 10
METHODS = {
    # The paper's experiments use L-BFGS.
    "eMIL": partial(ms.EMILClassifier, method="lbfgs"),
    "APR": ms.APRClassifier,
    "EM-DD": ms.EMDDClassifier,
    "MI-SVM": ms.MISVMClassifier,
    "mi-SVM": ms.miSVMClassifier,
    "MICA": ms.MICAClassifier,
    "AL-SVM": ms.ALSVMClassifier,
    "AW-SVM": ms.AWSVMClassifier,
    "GPMIL": ms.GPMILClassifier,
    "ALP-SVM": ms.ALPSVMClassifier,
}
# From Table 1 of Krummenacher, Ong and Buhmann (2013), in the order of METHODS. It has no ALP-SVM.
PAPER = {
    "musk1": (84.5, 92.4, 84.8, 77.9, 87.4, 84.4, 85.7, 85.7, 89.5, None),
    "musk2": (86.0, 89.2, 84.9, 84.3, 83.6, 90.5, 86.2, 83.8, 87.3, None),
    "tiger": (88.8, None, 72.1, 84.0, 78.4, 82.0, 78.5, 83.0, 87.4, None),
    "elephant": (84.0, None, 78.3, 81.4, 82.2, 82.5, 79.5, 82.0, 83.8, None),
    "fox": (58.3, None, 56.1, 57.8, 58.2, 62.0, 63.5, 63.5, 65.8, None),
    "tst1": (95.9, None, 85.8, 93.9, 93.6, None, None, None, 94.4, None),
    "tst2": (79.2, None, 84.0, 84.5, 78.2, None, None, None, 85.3, None),
    "tst3": (86.8, None, 69.0, 82.2, 87.0, None, None, None, 86.1, None),
    "tst4": (84.0, None, 80.5, 82.4, 82.8, None, None, None, 85.3, None),
    "tst7": (80.4, None, 75.4, 78.0, 81.3, None, None, None, 80.3, None),
    "tst9": (69.0, None, 65.5, 60.2, 67.5, None, None, None, 70.8, None),
    "tst10": (83.4, None, 78.5, 79.5, 79.6, None, None, None, 80.4, None),
}
# Every method runs on these. On the others, only those for which the paper has a figure do.
FOR_ALL = ("musk1", "elephant")
IMAGES = ("tiger", "elephant", "fox")
# The paper's kernel for MUSK (§4.1). The other sets are used as they are published.
MUSK_KERNEL = {"kernel": "rbf", "gamma": 1e-6}


def lams_of(method: str, name: str) -> Sequence[float | None]:
    """The images' columns have a variance of about one; other instances are at most one long."""
    if method in ("APR", "EM-DD"):
        return (None,)
    if name in IMAGES:
        return (10, 1, 0.1) if method == "MICA" else (100, 10, 1)
    if name.startswith("musk") and method != "eMIL":
        return (0.3, 0.03, 0.003)
    # On text, mi-SVM goes from dropping every positive label to keeping them all within this range.
    return (0.3, 0.2, 0.17, 0.14, 0.1) if method == "mi-SVM" else (0.1, 0.01, 0.001)


@lru_cache(maxsize=1)
def mapped_fold(name: str, seed: int, index: int, max_basis: int) -> Fold:
    kernel_map = ms.KernelMap(max_basis=max_basis, **MUSK_KERNEL)
    return fold_of(name, seed, index, FOLDS).mapped(kernel_map)


def counts(method: str, lam: float | None, name: str, seed: int, index: int, basis: int) -> list:
    """Count the test bags that are predicted rightly, and those that are called positive."""
    fold, settings = fold_of(name, seed, index, FOLDS), {} if lam is None else {"lam": lam}
    if name.startswith("musk") and method == "MICA":
        # Its 1-norm is on the kernel's expansion, and so it cannot share the others' map.
        settings |= MUSK_KERNEL | {"max_basis": basis}
    elif name.startswith("musk") and lam is not None:
        fold = mapped_fold(name, seed, index, basis)
    predicted = METHODS[method](**settings).fit(fold.train, fold.y_train).predict(fold.test)
    return [int(np.sum(predicted == fold.y_test)), int(np.sum(predicted > 0))]


def percentages(methods: Sequence[str], name: str, seed: int, max_basis: int) -> dict[str, Array]:
    """Return, for each method, `counts` over one repeat's folds in %, of shape (n_lams, 2)."""
    ledger, basis = Ledger("table1"), max_basis if name == "musk2" else 1000
    totals = {method: np.zeros((len(lams_of(method, name)), 2)) for method in methods}
    for index, method in product(range(FOLDS), methods):
        keys = [(method, lam, name, seed, index, basis) for lam in lams_of(method, name)]
        totals[method] += [ledger.recall(key, counts, *key) for key in keys]
    return {method: 100 * total / len(stacked(name)[1]) for method, total in totals.items()}


def published(method: str, name: str) -> float | None:
    return PAPER[name][list(METHODS).index(method)]


def paper(args: argparse.Namespace) -> None:
    rows = []
    for name in args.sets:
        methods = [one for one in args.methods if name in FOR_ALL or published(one, name)]
        runs = [percentages(methods, name, seed, args.max_basis) for seed in SEEDS[: args.repeats]]
        cells = {
            method: mean_and_spread([run[method][:, 0].max() for run in runs])
            + f" ({published(method, name) or '–'})"
            for method in methods
        }
        rows.append([name, *(cells.get(method, "") for method in args.methods)])
    print_table(
        f"Accuracy in % (published), {args.repeats} repeat(s)", ["set", *args.methods], rows
    )


def lams(args: argparse.Namespace) -> None:
    rows = []
    for method, name in product(args.methods, args.sets):
        table = percentages([method], name, SEEDS[0], args.max_basis)[method]
        cells = zip(lams_of(method, name), *table.T, strict=True)
        rows += [
            [method, name, lam, f"{right:.1f}", f"{called:.0f}"] for lam, right, called in cells
        ]
    print_table("Bags in %, one repeat", ["method", "set", "λ", "right", "called positive"], rows)


def nested_hits(name: str, seed: int, index: int) -> list[int]:
    return [fold_of(name, seed, index, FOLDS).hits(ms.EMILClassifierCV())]


def nested(args: argparse.Namespace) -> None:
    ledger, table = Ledger("table1"), np.empty((args.repeats, len(args.sets)))
    for repeat, column in np.ndindex(table.shape):
        keys = [(args.sets[column], SEEDS[repeat], index) for index in range(FOLDS)]
        hits = np.sum([ledger.recall(("nested", *key, 1000), nested_hits, *key) for key in keys])
        table[repeat, column] = 100 * hits / len(stacked(args.sets[column])[1])
    best = [max(filter(None, PAPER[name])) for name in args.sets]
    rows = zip(
        [*args.sets, "mean"],
        map(mean_and_spread, (*table.T, table.mean(axis=1))),
        (f"{figure:.1f}" for figure in (*best, np.mean(best))),
        strict=True,
    )
    print_table(f"Accuracy in %, {args.repeats} repeat(s)", ["set", "nested", "paper, best"], rows)


def main() -> None:
    protocols = {"paper": paper, "lams": lams, "nested": nested}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--protocols", nargs="+", choices=protocols, default=["paper", "nested"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--repeats", type=int, choices=range(1, len(SEEDS) + 1), default=3)
    parser.add_argument("--sets", nargs="+", choices=PAPER, default=list(PAPER))
    parser.add_argument("--max-basis", type=int, default=1000, help="for MUSK2; the paper has 2500")
    args = parser.parse_args()
    print(describe_machine())
    for protocol in args.protocols:
        protocols[protocol](args)


if __name__ == "__main__":
    main()
