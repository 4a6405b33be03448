"""Simulated slides with rare witnesses: pooled eMIL against gated attention, and its memory.

The rival needs ``pip install torch``.
"""

import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import mil_socp as ms
from benchmarks.attention import Scorer, fit_attention
from benchmarks.common import geometric_mean, in_new_process, peak_megabytes, print_table, timed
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


def write_folder(folder: Path) -> None:
    lines = ["bag,label"]
    for part in range(10):
        slides = ms.datasets.make_slide_bags(50, bag_size=4000, n_features=512, random_state=part)
        for number, (bag, label) in enumerate(zip(slides.bags, slides.y, strict=True)):
            np.save(folder / "slides" / f"{part}-{number}.npy", bag)
            lines.append(f"{part}-{number},{label}")
    (folder / "labels.csv").write_text("\n".join(lines))


def fit_folder(folder: Path) -> list[str]:
    reading, data = timed(partial(ms.read_bags, folder / "slides", labels=folder / "labels.csv"))
    fitting, fit = timed(partial(ms.EMILClassifier(pooling=ms.SoftMax(0.5)).fit, data.bags, data.y))
    test = ms.datasets.make_slide_bags(40, bag_size=1000, n_features=512, random_state=99)
    size, peak = sum(bag.nbytes for bag in data.bags) / 1e9, peak_megabytes() / 1e3
    auc = roc_auc_score(test.y, fit.decision_function(test.bags))
    return [f"{value:.2f}" for value in (size, peak, peak / size, reading, fitting, auc)]


def main() -> None:
    try:
        import torch  # noqa: F401  # Loaded before any clock starts.
    except ImportError:
        print("\nThe race against attention is left out: it needs `pip install torch`.")
    else:
        for shift in SHIFTS:
            race(shift)
    print(f"\nEMILClassifierCV() holds {search_memory():.1f} times the data, the data included.")
    with tempfile.TemporaryDirectory() as name:
        (Path(name) / "slides").mkdir()
        in_new_process(write_folder, Path(name))
        row = in_new_process(fit_folder, Path(name))
    header = ["data (GB)", "peak (GB)", "peak / data", "reading (s)", "fit (s)", "AUC"]
    print_table("500 simulated slides of 4,000 × 512, from a folder", header, [row])


if __name__ == "__main__":
    main()
