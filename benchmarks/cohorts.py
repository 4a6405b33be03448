"""`EMILClassifierCV()` on real cohorts, beside pooled logistic regression and gated attention.

Every method tunes itself on the training bags of the same five folds. The search runs twice, with
the names of the classes swapped.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import mil_socp as ms
from benchmarks.accuracy import SEEDS
from benchmarks.attention import fit_attention
from benchmarks.common import data_dir, describe_machine, print_table
from mil_socp.support.types import Array
from mil_socp.tuning.folds import Split, draw_splits

# hiv_flow played no part in choosing what the search tries.
COHORTS = ("colon_resnet18", "kidney_igan", "aml_flow", "tcr_hiv", "hiv_flow")
RARE = "rare"
FOLDS, QUANTILES = 5, (0.1, 0.5, 0.9)
# The made-up bags: their size, the least and most witnesses, and how many train and test.
RARE_SIZE, RARE_WITNESSES, RARE_BAGS = 300, (3, 15), (100, 200)


class Task(NamedTuple):
    """Training bags with their ±1 labels and any groups, and test bags with their labels."""

    bags: list[Array]
    y: Array
    groups: Array | None
    new_bags: list[Array]
    new_y: Array

    @property
    def inner_splits(self) -> list[Split]:
        """The folds on which a rival tunes itself."""
        return draw_splits(FOLDS, self.y, self.groups)


def cohort_tasks(name: str, seed: int) -> Iterator[Task]:
    with np.load(data_dir() / "cohorts" / f"{name}.npz") as file:
        X, owners, y = file["X"].astype(np.float32), file["bag"], file["y"]
        groups = file.get("group")
    for train, test in draw_splits(FOLDS, y, groups, seed):
        bags, new_bags = ([X[owners == bag] for bag in side] for side in (train, test))
        yield Task(bags, y[train], None if groups is None else groups[train], new_bags, y[test])


def rare_tasks(seeds: tuple[int, ...]) -> Iterator[Task]:
    """Make up bags of real colon patches, from half the patients to train and the rest to test."""
    with np.load(data_dir() / "cohorts" / "colon_resnet18.npz") as file:
        X, patients, cancerous = file["X"].astype(np.float32), file["bag"], file["instance_y"] > 0
    for rng in map(np.random.default_rng, seeds):
        count, sides = patients.max() + 1, []
        trains = np.isin(patients, rng.permutation(count)[: count // 2])
        for side, n_bags in zip((trains, ~trains), RARE_BAGS, strict=True):
            ill, well, y = X[side & cancerous], X[side & ~cancerous], np.resize([1, -1], n_bags)
            draw = partial(rng.choice, replace=False)
            witnesses = rng.integers(*RARE_WITNESSES, n_bags, endpoint=True) * (y > 0)
            sides += [[np.vstack([draw(ill, k), draw(well, RARE_SIZE - k)]) for k in witnesses], y]
        yield Task(*sides[:2], None, *sides[2:])


def search(task: Task, names: tuple[str, str]) -> Array:
    """`names` are those of the negative class and of the positive one."""
    labels = np.where(task.y > 0, names[1], names[0])
    fit = ms.EMILClassifierCV().fit(task.bags, labels, groups=task.groups)
    return fit.decision_function(task.new_bags) * (1 if fit.classes_[1] == names[1] else -1)


def logistic(task: Task, summary: Callable[[Array], Array]) -> Array:
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    grid = {"logisticregression__C": np.logspace(-4, 3, 8)}
    tuned = GridSearchCV(model, grid, scoring="roc_auc", cv=task.inner_splits)
    table, new_table = (
        np.array(list(map(summary, bags)), float) for bags in (task.bags, task.new_bags)
    )
    return tuned.fit(table, task.y).decision_function(new_table)


def quantiles(bag: Array) -> Array:
    return np.hstack([bag.mean(axis=0), bag.std(axis=0), *np.quantile(bag, QUANTILES, axis=0)])


def attention(task: Task) -> Array:
    return fit_attention(task.bags, task.y, task.inner_splits[0])(task.new_bags)


METHODS: dict[str, Callable[[Task], Array]] = {
    "search": partial(search, names=("a", "b")),
    "swapped": partial(search, names=("b", "a")),
    "means": partial(logistic, summary=partial(np.mean, axis=0)),
    "quantiles": partial(logistic, summary=quantiles),
    "attention": attention,
}


def measure(method: str, task: Task) -> tuple[float, float]:
    """Return the test AUC, and the processor's seconds to fit and to score."""
    began = time.process_time()
    scores = METHODS[method](task)
    return float(roc_auc_score(task.new_y, scores)), time.process_time() - began


def main() -> None:
    usable = [name for name in METHODS if name != "attention" or find_spec("torch")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=(*COHORTS, RARE), default=(*COHORTS, RARE))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=usable)
    parser.add_argument("--seed", type=int, default=SEEDS[0])
    args = parser.parse_args()
    methods, found = args.methods, {}
    print(describe_machine())
    with threadpool_limits(1):
        for name in args.sets:
            tasks = rare_tasks(SEEDS[:FOLDS]) if name == RARE else cohort_tasks(name, args.seed)
            runs = [[measure(method, task) for method in methods] for task in tasks]
            found[name] = np.mean(runs, axis=0).T
    aucs, seconds = ({name: pair[k] for name, pair in found.items()} for k in (0, 1))
    if real := [aucs[name] for name in aucs if name != RARE]:
        aucs["mean of the cohorts"] = np.mean(real, axis=0)
    for title, table, digits in (("Mean AUC", aucs, 3), ("Seconds for one fit", seconds, 2)):
        rows = [[name, *(f"{x:.{digits}f}" for x in row)] for name, row in table.items()]
        print_table(title, ["set", *methods], rows)


if __name__ == "__main__":
    main()
