"""Simulated slides with rare witnesses: a pooled fit and the search, and the search's memory."""

import time
import tracemalloc
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

import mil_socp as ms
from benchmarks.common import print_table

SHIFTS, SEEDS = (6.0, 4.0), (10, 11, 12)
METHODS = {
    "SoftMax(0.5)": partial(ms.EMILClassifier, pooling=ms.SoftMax(0.5)),
    "EMILClassifierCV()": ms.EMILClassifierCV,
}


def measure(name: str, shift: float, seed: int) -> tuple[float, float, float]:
    """Return the processor's seconds for the fit, and the test AUC of slides and of tiles."""
    train, test = (
        ms.datasets.make_slide_bags(shift=shift, population=seed, random_state=state)
        for state in (seed, 1000 + seed)
    )
    began = time.process_time()
    fit = METHODS[name]().fit(train.bags, train.y)
    seconds, tiles = time.process_time() - began, np.concatenate(fit.instance_scores(test.bags))
    slides = roc_auc_score(test.y, fit.decision_function(test.bags))
    return seconds, slides, roc_auc_score(np.concatenate(test.instance_labels), tiles)


def search_memory() -> float:
    """Return what the search holds at its peak, the data included, over the data's size."""
    train = ms.datasets.make_slide_bags(random_state=0)
    tracemalloc.start()
    ms.EMILClassifierCV().fit(train.bags, train.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return 1 + peak / sum(bag.nbytes for bag in train.bags)


def main() -> None:
    rows = []
    for shift in SHIFTS:
        for name in METHODS:
            seconds, slides, tiles = np.transpose([measure(name, shift, seed) for seed in SEEDS])
            aucs = (f"{auc:.3f}" for auc in (slides.mean(), slides.min(), tiles.mean()))
            rows.append([f"{shift:g}", name, f"{seconds.mean():.1f}", *aucs])
    header = ["shift", "method", "seconds", "AUC", "lowest AUC", "AUC of instances"]
    print_table("Simulated slides", header, rows)
    print(f"\nEMILClassifierCV() holds {search_memory():.1f} times the data, the data included.")


if __name__ == "__main__":
    main()
