"""Simulated slides with rare witnesses: pooled eMIL against gated attention, and its memory.

The rival needs ``pip install torch``.
"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

import mil_socp as ms
from benchmarks.attention import Scorer, fit_attention
from benchmarks.common import geometric_mean, print_table
from mil_socp.tuning.folds import draw_splits

SHIFTS, SEEDS = (6.0, 4.0), (10, 11, 12)


def attention(train: ms.BagData) -> Scorer:
    return fit_attention(train.bags, train.y, draw_splits(5, train.y)[0])


def ours(make: Callable[[], ms.EMILClassifier], train: ms.BagData) -> Scorer:
    fit = make().fit(train.bags, train.y)
    return lambda bags: (fit.decision_function(bags), np.concatenate(fit.instance_scores(bags)))


METHODS = {
    "gated attention": attention,
    "SoftMax(0.5)": partial(ours, partial(ms.EMILClassifier, pooling=ms.SoftMax(0.5))),
    "EMILClassifierCV()": partial(ours, ms.EMILClassifierCV),
}


def race(shift: float) -> None:
    found: dict[str, list[tuple[float, float, float]]] = {name: [] for name in METHODS}
    for seed in SEEDS:
        train, test = (
            ms.datasets.make_slide_bags(shift=shift, population=seed, random_state=state)
            for state in (seed, 1000 + seed)
        )
        for name, method in METHODS.items():
            began = time.process_time()
            scorer, seconds = method(train), time.process_time() - began
            bags, tiles = scorer(test.bags)
            truth = np.concatenate(test.instance_labels)
            found[name].append((seconds, roc_auc_score(test.y, bags), roc_auc_score(truth, tiles)))
    rival, rows = np.array(found["gated attention"]), []
    for name, runs in found.items():
        seconds, bags, tiles = np.array(runs).T
        speeds = [f"{seconds.mean():.1f}", f"{geometric_mean(rival[:, 0] / seconds):.1f}"]
        rows.append(
            [name, *speeds, f"{bags.mean():.3f}", f"{bags.min():.3f}", f"{tiles.mean():.3f}"]
        )
    header = ["method", "seconds", "speed-up", "AUC", "lowest AUC", "AUC of instances"]
    print_table(f"Simulated slides, shift {shift:g}", header, rows)


def search_memory() -> float:
    """Return what the search holds at its peak, the data included, over the data's size."""
    train = ms.datasets.make_slide_bags(random_state=0)
    tracemalloc.start()
    ms.EMILClassifierCV().fit(train.bags, train.y)
    return 1 + tracemalloc.get_traced_memory()[1] / sum(bag.nbytes for bag in train.bags)


def main() -> None:
    try:
        import torch  # noqa: F401  # Loaded before any clock starts.
    except ImportError:
        print("\nThe race against attention is left out: it needs `pip install torch`.")
    else:
        for shift in SHIFTS:
            race(shift)
    print(f"\nEMILClassifierCV() holds {search_memory():.1f} times the data, the data included.")


if __name__ == "__main__":
    main()
