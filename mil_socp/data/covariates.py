"""Columns that enter a model linearly, with no penalty and through no kernel."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from numbers import Integral
from typing import TypeAlias

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags
from mil_socp.exceptions import InputError
from mil_socp.support.types import Array, Matrix

CovariatesLike: TypeAlias = str | int | Iterable[str | int] | None
# Single precision is right to about this share.
_RESOLUTION = 1e-6


def find_covariates(
    covariates: CovariatesLike, names: Sequence[str] | None, width: int
) -> dict[str, int]:
    """Return the position of each covariate, by its name. Unnamed columns are "x0", "x1" and on."""
    listed = [f"x{j}" for j in range(width)] if names is None else list(names)
    several = isinstance(covariates, Iterable) and not isinstance(covariates, str)
    found: dict[str, int] = {}
    for given in covariates if several else [covariates] * (covariates is not None):  # type: ignore[union-attr]
        if isinstance(given, str) and names is not None:
            if given not in listed:
                nearest = get_close_matches(given, listed, cutoff=0.3)
                raise InputError(
                    f"`covariates` names {given!r}, but X has none. Nearest: {nearest}."
                )
            column = listed.index(given)
        elif (
            isinstance(given, Integral) and not isinstance(given, bool) and -width <= given < width
        ):
            column = int(given) % width
        else:
            raise InputError(
                f"`covariates` holds {given!r}, but must list positions from 0 to {width - 1}, or "
                "names where the columns have them. After a scaler, use its "
                "set_output(transform='pandas') to keep the names."
            )
        found[str(listed[column])] = column
    return found


def split_covariates(rows: Matrix, columns: Sequence[int]) -> tuple[Matrix, Array]:
    """Return the other columns, and the covariates as a dense (n_rows, n_covariates) array."""
    if not len(columns):
        return rows, np.zeros((rows.shape[0], 0))
    rows, others = rows[:], np.setdiff1d(np.arange(rows.shape[1]), columns)
    Z = rows[:, columns]
    return rows[:, others], Z.toarray() if sparse.issparse(Z) else Z


def check_constant(names: Sequence[str], columns: Sequence[int], bags: Bags) -> Bags:
    """Return new bags if none of these covariates varies within one."""
    for name, column in zip(names, columns, strict=True):
        values = bags.rows[:, [column]] @ np.ones(1)
        if not np.allclose(values, values[bags.offsets[bags.owners]], rtol=_RESOLUTION, atol=0):
            raise InputError(f"Of the `covariates`, {name!r} varies within a bag.")
    return bags
