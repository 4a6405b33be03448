"""What do many bags, 66,000 sparse columns, and large bags cost in time and in memory?"""

import time
import timeit
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score

import mil_socp as ms
from benchmarks.common import in_new_process, load_bags, peak_megabytes, print_table, timed


def fit(source: int | str, method: str) -> tuple[float, float, float]:
    """Return the seconds, the process's peak megabytes (data included) and the objective."""
    if isinstance(source, str):
        data, lam = load_bags(source), 0.01
    else:
        shape = {"bag_size": 60, "n_features": 100, "shifted_features": 10}
        data, lam = ms.datasets.make_witness_bags(source, **shape, random_state=0), 10.0
    estimator = ms.EMILClassifier(lam=lam, method=method)
    seconds, _ = timed(partial(estimator.fit, data.bags, data.y))
    return seconds, peak_megabytes(), estimator.objective_[0]


def fit_slides(estimator: ms.EMILClassifier | ms.EMILClassifierCV, repeats: int) -> list[str]:
    """Set a fit's CPU time beside that of one product of the instances with a vector."""
    make = partial(ms.datasets.make_slide_bags, n_features=512)
    data, vector = make(120, bag_size=4000, random_state=0), np.ones(512, np.float32)
    cpu = partial(timeit.repeat, timer=time.process_time, number=1)
    product = np.median(cpu(lambda: [bag @ vector for bag in data.bags], repeat=9))
    seconds = np.median(cpu(partial(estimator.fit, data.bags, data.y), repeat=repeats))
    memory = 1e6 * peak_megabytes() / sum(bag.nbytes for bag in data.bags)
    test = make(60, bag_size=1000, random_state=1)
    auc = roc_auc_score(test.y, estimator.decision_function(test.bags))
    objective = "".join(f"{value:.4f}" for value in getattr(estimator, "objective_", []))
    return [f"{seconds:.1f}", f"{seconds / product:.0f}", f"{memory:.2f}", objective, f"{auc:.3f}"]


def large_bags() -> None:
    rows = [
        [
            "SoftMax(0.5)",
            *in_new_process(fit_slides, ms.EMILClassifier(pooling=ms.SoftMax(0.5)), 3),
        ],
        ["EMILClassifierCV()", *in_new_process(fit_slides, ms.EMILClassifierCV(), 1)],
    ]
    header = ["method", "seconds", "products", "peak memory / data", "F", "test AUC"]
    print_table("120 simulated slides of 4,000 × 512", header, rows)


def many_bags() -> None:
    rows = []
    for method in ("cccp", "lbfgs"):
        runs = {source: in_new_process(fit, source, method) for source in (2000, 20_000, "tst1")}
        for source, (seconds, megabytes, objective) in runs.items():
            growth = f"{seconds / runs[2000][0]:.1f}" if source == 20_000 else ""
            name = source if isinstance(source, str) else f"{source:,} simulated bags"
            rows.append(
                [name, method, f"{seconds:.2f}", growth, f"{megabytes:.0f}", f"{objective:.2f}"]
            )
    header = ["data", "method", "seconds", "times the first", "peak MB", "F"]
    print_table("Size (a simulated bag has 60 instances and 100 features)", header, rows)


if __name__ == "__main__":
    many_bags()
    large_bags()
