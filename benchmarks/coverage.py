"""How often a study's 95 % intervals hold the truth, on simulated data.

The truth is what a study's fitted models achieve on 2,000 new rows, each from a new group.
The folds, the measures and the intervals are `evaluate`'s. The two models are ridge regressions
in closed form, on all the columns and on three, since tens of thousands of studies are run.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from benchmarks.common import print_table
from mil_socp.data.survival import as_survival
from mil_socp.evaluation import measures
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.measures import Predictions
from mil_socp.support.types import Array, Indices, Mask

Key = tuple[str, bool]
WIDTH, COLUMNS, INSTANCES, NEW_ROWS = 10, (10, 3), 4, 2000
TASKS = ("numbers", "classes", "survival")
DIRECTION = np.array([2, 1, 1, 1, 1, 0, 0, 0, 0, 0]) / np.sqrt(8)
# The signal, in standard deviations of the noise, and the number of repeats.
SIGNALS = ((0, 1), (0, 3), (1, 3), (4, 1))
# The groups' sizes, and the share of the target's variance that a group's rows have in common.
GROUPS = {
    "100 rows": (np.ones(100, int), 0.0),
    "30 patients": (np.resize([1, 2, 3, 6], 30), 1.0),
    "12 sites": (np.linspace(5, 24, 12).astype(int), 0.5),
}


class Data(NamedTuple):
    """Simulated rows, each with a few instances."""

    X: Array
    y: Array
    groups: Indices
    instances: Array
    instance_labels: Mask


def simulate(task: str, sizes: Indices, shared: float, signal: float, rng: Generator) -> Data:
    groups = np.repeat(np.arange(len(sizes)), sizes)
    common, own = (rng.normal(size=(count, WIDTH + 1)) for count in (len(sizes), len(groups)))
    cause = np.sqrt(shared) * common[groups] + np.sqrt(1 - shared) * own
    X = cause[:, 1:] + 0.3 * rng.normal(size=(len(groups), WIDTH))
    y = latent = signal * cause[:, 1:] @ DIRECTION + cause[:, 0]
    if task == "classes":
        y = (latent > 0).astype(int)
    elif task == "survival":
        limits = rng.normal(0.5, 1, len(y)) * np.hypot(signal, 1)
        y = as_survival(-latent < limits, np.exp(np.minimum(-latent, limits)))
    spread = rng.normal(size=(len(y), INSTANCES * (task == "classes"), WIDTH))
    hits = latent[:, None] + signal * spread @ DIRECTION > 1
    return Data(X, y, groups, X[:, None] + spread, hits)


def fit(task: str, columns: int, data: Data, train: Indices) -> Array:
    """Return a ridge's weights and intercept, and the mean and deviation of y and of its fit."""
    X, y = data.X[train, :columns], data.y[train]
    y = -np.log(y["time"]) if task == "survival" else 2.0 * y - 1 if task == "classes" else y
    centred = X - X.mean(axis=0)
    w = np.linalg.solve(centred.T @ centred + 10 * np.eye(columns), y @ centred)
    b = y.mean() - X.mean(axis=0) @ w
    return np.array([*w, *[0] * (WIDTH - columns), b, y.mean(), y.std(), np.std(centred @ w)])


def measured(task: str, fits: Array, data: Data, design: Design) -> dict[str, measures.Estimate]:
    """Score each of the design's rows by the fit of its fold."""
    own, y = fits[design.folds], data.y[design.rows]
    w, (b, mean, *deviations) = own[:, :WIDTH], own[:, WIDTH:].T
    scores = np.einsum("ij,ij->i", data.X[design.rows], w) + b
    found = Predictions(scores, [], *np.empty((2, len(scores), 0)))
    if task == "classes":
        found = Predictions(scores > 0, [1], scores[:, None], expit(3 * scores[:, None]))
    elif task == "numbers":
        found = replace(found, scaled=((np.array([y, scores]) - mean) / deviations).T)
    values = measures.measure(y, found, design.folds, design.units)
    if task == "classes":
        scores = np.einsum("ikj,ij->ik", data.instances[design.rows], w).ravel()
        hits, rows = data.instance_labels[design.rows].ravel(), np.arange(len(y)).repeat(INSTANCES)
        values["instance_auc"] = measures.instance_auc(hits, scores, rows, design)
    return values


def studies(task: str, grouping: str, signal: float, repeats: int, runs: int) -> dict[Key, Array]:
    """Return the estimate, its two ends and the truth in each run, by measure and difference."""
    rng, (sizes, shared), intervals = np.random.default_rng(3), GROUPS[grouping], defaultdict(list)
    for seed in range(runs):
        data = simulate(task, sizes, shared, signal, rng)
        given = {"groups": data.groups if shared else None, "classes": [0, 1] * (task == "classes")}
        design = Design(y=data.y, ids=data.groups, repeats=repeats, seed=seed, **given)
        new = simulate(task, np.ones(NEW_ROWS, int), shared, signal, rng)
        # The new rows are shared out among the fits.
        takers = new.groups * len(design.splits) // NEW_ROWS
        elsewhere = SimpleNamespace(rows=new.groups, folds=takers, units=None)
        fits = [np.array([fit(task, k, data, at) for at, _ in design.splits]) for k in COLUMNS]
        found = [measured(task, own, data, design) for own in fits]
        true = [measured(task, own, new, elsewhere) for own in fits]
        for key, own in found[0].items():
            first, second = true[0][key].value, true[1][key].value
            ends = measures.difference(key, own, found[1][key], design)
            intervals[key, False].append((*measures.interval(key, own, design), first))
            intervals[key, True].append((*ends, first - second))
    return {key: np.array(own) for key, own in intervals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="studies in each setting")
    runs, covered, widths = parser.parse_args().runs, defaultdict(list), defaultdict(list)
    for task, grouping, (signal, repeats) in product(TASKS, GROUPS, SIGNALS):
        for key, found in studies(task, grouping, signal, repeats, runs).items():
            _, low, high, truth = found.T
            covered[key].append(np.mean((low <= truth) & (truth <= high)))
            widths[key] += [np.mean(high - low)] * (signal == 0)
    header = ["measure", "least", "mean", "width on noise"]
    header += ["difference: least", "mean", "width on noise"]
    rows = [[title] for key, title in measures.TITLES.items()]
    for row, key in zip(rows, measures.TITLES, strict=True):
        for own in ((key, False), (key, True)):
            row += [f"{100 * f(covered[own]):.1f}" for f in (min, np.mean)]
            row.append(f"{np.mean(widths[own]):.2f}")
    print_table(f"Coverage in %, over 12 settings of {runs} simulated studies each", header, rows)


if __name__ == "__main__":
    main()
