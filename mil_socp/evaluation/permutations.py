"""Permutation tests: of a model's main measure, and of all its groups of kernels at once."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mil_socp.data.segments import dense
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.fold import Entry, run_fold
from mil_socp.evaluation.run import Run
from mil_socp.support.types import Indices, Matrix

# A run's main measure, and the mean norm of each of its groups and kernels.
Statistics = tuple[float, pd.Series]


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
    return run.estimates[design.main_measure].value, run.nodes.norm


def add_p_values(run: Run, permuted: list[Statistics]) -> None:
    """Give the run the p of its main measure, and Westfall and Young's for each group and kernel.

    Each norm is standardised over all the runs, since large groups have large ones. Its p is
    the share of the runs in which the largest at its level is as large.
    """
    observed = run.estimates[run.design.main_measure].value
    values, norms = zip((observed, run.nodes.norm), *permuted, strict=True)
    table = pd.concat(norms, axis=1, ignore_index=True).fillna(0)
    # By its own variance alone, a group that one run happens to keep would stand out as far as any.
    variances = table.var(axis=1) + table.var(axis=1).groupby(level=0).transform("mean")
    z = table.sub(table.mean(axis=1), axis=0).div(variances**0.5, axis=0).fillna(-np.inf)
    run.nodes["p"] = z.groupby(level=0).transform("max").ge(z[0] - 1e-9, axis=0).mean(axis=1)
    run.p = np.mean(~(np.array(values) < observed - 1e-12))


def columns_of(table: Matrix, columns: list[int]) -> Matrix:
    """Return some columns of an array, a sparse matrix or a DataFrame, as a dense array."""
    table = sparse.csr_array(table) if sparse.issparse(table) else np.asarray(table)
    return dense(table[:, columns])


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
    getattr(table, "iloc", table)[:, columns] = np.resize(values, (table.shape[0], len(columns)))
    return table.tocsr() if sparse.issparse(table) else table
