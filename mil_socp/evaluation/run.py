"""One model's cross-validation: its folds joined, its top instances, and its permuted repeats."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from mil_socp.data.bags import Bags, bag_batches
from mil_socp.data.segments import dense, offsets_of
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.fold import Entry, Fold, run_fold
from mil_socp.evaluation.measures import Estimate, Predictions, by_class, instance_auc, measure
from mil_socp.exceptions import InputError
from mil_socp.support.types import Indices, Matrix

_TOP_SHARE = 0.05
PerBag = Sequence[ArrayLike] | None
# A run's main measure, and the mean strength of each of its groups and kernels.
Statistics = tuple[float, pd.Series]


def known_instances(sizes: list[int], coordinates: PerBag, labels: PerBag) -> Bags:
    """Return a table of every instance's number, label and place, with the offsets of the bags."""
    offsets = offsets_of(sizes)
    table = pd.DataFrame({"instance": np.arange(offsets[-1]) - offsets[:-1].repeat(sizes)})
    for titles, given in ((["label"], labels), (["x", "y", "z"], coordinates)):
        if given is not None:
            if [np.shape(own)[0] for own in given] != sizes:
                raise InputError("Coordinates and instance labels need a row for each instance.")
            columns = np.concatenate(given).reshape(len(table), -1).T
            table = table.assign(**dict(zip(titles, columns, strict=False)))
    return Bags(table, offsets)


class Run:
    """The `folds` of one model, with their predictions `found` in the order of `design.rows`.

    Attributes
    ----------
    nodes : DataFrame
        The means of the folds' own, and the share of the fits that "kept" each.
    instances : DataFrame
        Indexed by the place of each one's bag in `design.rows`. Empty where none were scored.
    top_features, top_shares : DataFrame and Series, or None
        How each fold's top instances differ from the rest, and each bag's share of them.
    side : {1, −1}
        −1 where the bags' scores rest on their lowest instances, which are then the top ones.
    p : float
        From permutations, which also add a column "p" to `nodes`.
    """

    def __init__(self, design: Design, folds: list[Fold]) -> None:
        self.design, self.folds, self.p, self.instances = design, folds, np.nan, pd.DataFrame()
        self.found = Predictions.joined([fold.predictions for fold in folds])
        nodes = pd.concat([fold.nodes for fold in folds]).assign(kept=lambda own: own.relevance > 0)
        fits = len(folds) * max(1, len(self.found.positives))
        self.nodes = nodes.groupby(level=[0, 1], sort=False).sum() / fits
        self.top_features, self.top_shares, self.side = None, None, 1

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """Each measure. Of two instance labels, the positive is the commoner in positive bags."""
        design, table, y = self.design, self.instances, self.design.y[self.design.rows]
        found = measure(y, self.found, design.folds, design.units)
        if {"score", "label"} <= set(table) and table.label.nunique() == 2:
            table = table[table.label.notna()]
            rows, hit = table.index.to_numpy(), np.array(table.label == table.label.max())
            if design.classes and np.cov(hit, y[rows] == self.found.positives[0])[0, 1] < 0:
                hit = ~hit
            found["instance_auc"] = instance_auc(hit, table.score.to_numpy(), rows, design)
        return found

    def add_instances(self, known: Bags, X: Any) -> None:
        """Put the held-out scores beside what is `known` of the instances, and describe the top."""
        design = self.design
        at = np.arange(len(design.rows)).repeat(known.sizes[design.rows])
        table = known.rows.iloc[known.row_indices(design.rows)].set_axis(at)
        columns = {"bag": design.ids[design.rows[at]], "repeat": design.places[design.folds[at], 0]}
        columns["instance"] = table.pop("instance")
        for key in self.folds[0].instances:
            values = np.vstack([fold.instances[key] for fold in self.folds])
            columns |= by_class(key, values, self.found.positives)
        self.instances = pd.DataFrame(columns | dict(table.items()), at)
        if {"score", "share"} <= set(columns):
            # Each bag's pooled score less its mean. Under mean pooling, that is rounding.
            pull = (columns["share"] - 1 / np.bincount(at)[at]) @ columns["score"]
            self.side = -1 if pull < -1e-6 * len(design.rows) * columns["score"].std() else 1
        if "score" in columns and "features" in design.counts:
            # Series, and tables that a Pipeline must first fill or encode, have no such means.
            with suppress(InputError):
                self._describe_top(self.side * self.instances.score[columns["repeat"] == 0], X)

    def _describe_top(self, scores: pd.Series, X: Any) -> None:
        design, first = self.design, 0
        is_top = scores.groupby(design.folds[scores.index]).rank(pct=True) > 1 - _TOP_SHARE
        sums, scaler = np.zeros((2, design.counts["features"])), StandardScaler(with_mean=False)
        for some in bag_batches([X[row] for row in design.rows[scores.index.unique()]]):
            own = is_top.iloc[first : (first := first + some.offsets[-1])].to_numpy(float)
            sums += [own @ some.rows, (1 - own) @ some.rows]
            scaler.partial_fit(some.rows)
        top, rest = sums / np.maximum([[is_top.sum()], [(~is_top).sum()]], 1)
        table = {"top": top, "rest": rest, "difference": (top - rest) / scaler.scale_}
        names = design.feature_names or [f"x{j}" for j in range(len(top))]
        self.top_features = pd.DataFrame(table, names)
        self.top_shares = is_top.groupby(design.rows[scores.index]).mean()


def run_permuted(entry: Entry, design: Design, free: list[int], number: int, X: Any) -> Statistics:
    """Cross-validate with y permuted. The `free` columns move too, to keep their effect."""
    donors = _donors(design, np.random.default_rng([design.seed, number]))
    # Stratified folds must follow the labels, but a list of splits cannot.
    cv = design.cv if design.is_drawn or hasattr(design.cv, "split") else design.splits
    design = replace(design, y=design.y[donors], cv=cv)
    if free and design.unit == "bag":
        firsts = [columns_of(bag, free)[:1] for bag in X]
        X = [_replaced(bag, free, firsts[at]) for bag, at in zip(X, donors, strict=True)]
    elif free:
        X = _replaced(X, free, columns_of(X, free)[donors])
    splits = range(len(design.splits))
    run = Run(design, [run_fold(entry, design, k, X, in_full=False) for k in splits])
    return run.estimates[design.main_measure].value, run.nodes.strength


def add_p_values(run: Run, permuted: list[Statistics]) -> None:
    """Give the run the p of its main measure, and Westfall and Young's for each group and kernel.

    Each strength is centred over all the runs, since large groups are strong on noise too. Its p
    is the share of the runs in which the largest at its level is as large.
    """
    observed = run.estimates[run.design.main_measure].value
    values, strengths = zip((observed, run.nodes.strength), *permuted, strict=True)
    table = pd.concat(strengths, axis=1, ignore_index=True).fillna(0)
    # Divided by its deviation, a group that only one run keeps would stand out as far as any.
    excess = table.sub(table.mean(axis=1), axis=0)
    largest = excess.groupby(level=0).transform("max")
    run.nodes["p"] = largest.ge(excess[0] - 1e-9, axis=0).mean(axis=1)
    run.p = float(np.mean(~(np.array(values) < observed - 1e-12)))


def columns_of(table: Matrix, columns: list[int]) -> Matrix:
    """Return some columns of an array, a sparse matrix or a DataFrame, as a dense array."""
    return dense((table.tocsr() if sparse.issparse(table) else np.asarray(table))[:, columns])


def _donors(design: Design, rng: np.random.Generator) -> Indices:
    """Return the row whose y each row takes: from another group if y is constant in each."""
    owners, order = design.owners, np.argsort(design.owners, kind="stable")
    sizes, donors = np.bincount(owners), np.empty_like(order)
    starts = np.cumsum(sizes) - sizes
    if (design.y == design.y[order[starts]][owners]).all():
        others = rng.permutation(len(sizes))[owners[order]]
        donors[order] = order[starts[others] + np.arange(len(order)) % sizes[others]]
    else:
        donors[order] = np.lexsort((rng.random(len(order)), owners))
    return donors


def _replaced(table: Matrix, columns: list[int], values: Matrix) -> Matrix:
    table = table.tolil(copy=True) if sparse.issparse(table) else table.copy()
    cells: Matrix = getattr(table, "iloc", table)
    cells[:, columns] = np.resize(values, (table.shape[0], len(columns)))
    return table.tocsr() if sparse.issparse(table) else table
