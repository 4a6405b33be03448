"""Permutation tests: of a model's main measure, and of all its groups of kernels at once."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from mil_socp.data.segments import dense
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.fold import Fold, run_fold
from mil_socp.evaluation.measures import measure
from mil_socp.evaluation.predictions import Predictions
from mil_socp.support.types import Indices, Matrix


class Statistics(NamedTuple):
    """One cross-validation's main measure, and the mean norm at each level and name."""

    value: float
    norms: pd.Series


def statistics(design: Design, folds: list[Fold]) -> Statistics:
    """Return what is compared between the real labels and the permuted ones."""
    found = Predictions.joined([fold.predictions for fold in folds])
    value = measure(design.y[design.rows], found, design.folds)[design.main_measure].value
    return Statistics(
        value, pd.concat([fold.nodes.norm for fold in folds]).groupby(level=[0, 1]).sum()
    )


def run_permuted(
    model: BaseEstimator, design: Design, covariates: list[int], number: int, X: Any
) -> Statistics:
    """Cross-validate again with y permuted. The covariates move with it, and keep their effect."""
    donors = _donors(design, np.random.default_rng([design.seed, number]))
    # Stratified folds must follow the labels, but a list of splits cannot.
    cv = design.cv if design.is_drawn or hasattr(design.cv, "split") else design.splits
    permuted = replace(design, y=design.y[donors], cv=cv)
    if covariates and design.unit == "bag":
        firsts = [columns_of(bag, covariates)[:1] for bag in X]
        X = [_replaced(bag, covariates, firsts[at]) for bag, at in zip(X, donors, strict=True)]
    elif covariates:
        X = _replaced(X, covariates, columns_of(X, covariates)[donors])
    splits = range(len(permuted.splits))
    return statistics(permuted, [run_fold(model, permuted, k, X, in_full=False) for k in splits])


def p_values(observed: Statistics, permuted: list[Statistics]) -> Statistics:
    """Return the p of the measure, and Westfall and Young's for each group and each kernel.

    Each norm is standardised over all the runs, so that large groups have no advantage. Its p is
    the share of the runs in which the largest at its level is as large.
    """
    values, norms = zip(observed, *permuted, strict=True)
    table = pd.concat(norms, axis=1, ignore_index=True).fillna(0)
    z = table.sub(table.mean(axis=1), axis=0).div(table.std(axis=1), axis=0).fillna(-np.inf)
    reached = z.groupby(level=0).transform("max").ge(z[0] - 1e-9, axis=0)
    return Statistics(np.mean(~(np.array(values) < values[0] - 1e-12)), reached.mean(axis=1))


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
    getattr(table, "iloc", table)[:, columns] = np.broadcast_to(
        values, (table.shape[0], len(columns))
    )
    return table.tocsr() if sparse.issparse(table) else table
