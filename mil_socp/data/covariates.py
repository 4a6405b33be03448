"""Columns that enter a model linearly, with no penalty and through no kernel."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import compress
from typing import TypeAlias

import numpy as np

from mil_socp.data.bags import Bags
from mil_socp.data.segments import dense
from mil_socp.exceptions import InputError
from mil_socp.support.types import Array, Matrix

CovariatesLike: TypeAlias = str | int | Iterable[str | int] | None
_UNNAMED = "X with named columns, which a scaler keeps under set_output(transform='pandas')"


def find_covariates(
    covariates: CovariatesLike, names: Sequence[str] | None, width: int
) -> dict[str, int]:
    """Return the position of each covariate, by its name. Unnamed columns are "x0", "x1" and on."""
    unnamed = [f"x{j}" for j in range(width)]
    listed = unnamed if names is None else list(names)
    places: dict[object, int] = {j: j % width for j in range(-width, width)}
    places |= {} if names is None else {name: j for j, name in enumerate(listed)}
    wanted = np.ravel(np.asarray([] if covariates is None else covariates, dtype=object))
    for one in wanted:
        if isinstance(one, bool | np.bool_) or not isinstance(one, Hashable) or one not in places:
            shown = get_close_matches(str(one), list(map(str, listed)), cutoff=0)
            raise InputError(
                f"`covariates` holds {one!r}, which is no column of X. Give positions from 0 to "
                f"{width - 1}, or {_UNNAMED if listed == unnamed else f'names, such as {shown}'}."
            )
    return {str(listed[places[one]]): places[one] for one in wanted}


def check_constant(bags: Bags, named: Mapping[str, int]) -> None:
    """Refuse a covariate that varies within a bag."""
    if not named:
        return
    values = bags.rows @ np.equal.outer(np.arange(bags.n_features), list(named.values()))
    is_same = np.isclose(values, values[bags.offsets[bags.owners]], atol=0).all(axis=0)
    for name in compress(named, ~is_same):
        raise InputError(f"Of the `covariates`, {name!r} varies within a bag.")


def split_covariates(rows: Matrix, named: Mapping[str, int]) -> tuple[Matrix, Array]:
    """Return the other columns, and the covariates as a dense (n_rows, n_covariates) array."""
    if not (columns := list(named.values())):
        return rows, np.zeros((rows.shape[0], 0))
    rows, others = rows[:], np.setdiff1d(np.arange(rows.shape[1]), columns)
    return rows[:, others], dense(rows[:, columns])
