"""The columns of --covariates, which go from the metadata to the end of the features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mil_socp.exceptions import InputError
from mil_socp.io.tables.columns import listing
from mil_socp.support.types import Array, Matrix

# Each covariate's levels, or None for a number. A model file keeps this.
Levels = Mapping[str, list[str] | None]
_MOST_LEVELS = 20


def column_of(metadata: pd.DataFrame | None, name: str, flag: str) -> pd.Series:
    """Return a column of the metadata, in whatever letter case it was named."""
    for title, column in () if metadata is None else metadata.items():
        if str(title).casefold() == name.strip().casefold():
            return column
    raise InputError(f"There is no column {name!r}, which {flag} names. A sheet goes in --labels.")


def find_levels(column: pd.Series) -> list[str] | None:
    """Return the values of a column of text, with the commonest first, as the reference."""
    known = column.dropna()
    is_text = pd.to_numeric(known, errors="coerce").isna()
    if not is_text.any():
        return None
    levels = known.astype(str).sort_values().value_counts()
    if len(levels) > _MOST_LEVELS or not levels.index.str.casefold().is_unique:
        raise InputError(
            f"The covariate {column.name!r} holds text, such as {known[is_text].iloc[0]!r}. It "
            f"needs numbers, or at most {_MOST_LEVELS} classes that are each spelt one way."
        )
    return levels.index.tolist()


def titles_of(covariates: Levels) -> list[str]:
    """Name the columns that `encoded` gives."""
    own = ([n] if own is None else [f"{n}={v}" for v in own[1:]] for n, own in covariates.items())
    return [title for titles in own for title in titles]


def encoded(covariates: Levels, metadata: pd.DataFrame | None, ids: list[str]) -> Array:
    """Return numbers as they are, and a column of 0 and 1 for each level but the first."""
    parts = []
    for name, levels in covariates.items():
        column = column_of(metadata, name, "--covariates")
        places = {level: at for at, level in enumerate(levels or ())}
        values = column.astype(str).map(places) if levels else pd.to_numeric(column, "coerce")
        if lacking := [ids[at] for at in np.flatnonzero(values.isna())]:
            wanted = f"one of {listing(levels)}" if levels else "a number"
            raise InputError(f"The covariate {name!r} is not {wanted} for {listing(lacking)}.")
        parts.append(np.eye(len(levels))[values, 1:] if levels else values.to_numpy(float))
    return np.column_stack(parts)


def beside(rows: Matrix, values: Array) -> Any:
    """Add columns to a table, or the same values to each row of a bag."""
    # Bags of whole numbers, or in half precision, would round an age or overflow on days.
    precise = values.astype(np.result_type(rows.dtype, np.float32))
    pair = [rows, np.broadcast_to(precise, (rows.shape[0], values.shape[-1]))]
    return sparse.hstack(pair, "csr") if sparse.issparse(rows) else np.hstack(pair)
