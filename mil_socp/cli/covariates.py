"""The columns of --covariates, which go from the metadata to the end of the features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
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


def encoded(covariates: Levels, metadata: pd.DataFrame | None, ids: NDArray[Any]) -> pd.DataFrame:
    """Return numbers as they are, and a column of 0 and 1 for each level but the first of many."""
    parts: dict[str, pd.Series] = {}
    for name, levels in covariates.items():
        column = column_of(metadata, name, "--covariates")
        values = column.astype(str) if levels else pd.to_numeric(column, "coerce")
        if lacking := ids[~values.isin(levels) if levels else values.isna()].tolist():
            wanted = f"one of {listing(levels)}" if levels else "a number"
            cause = f"The covariate {name!r} is missing, or is not {wanted}, for {listing(lacking)}"
            raise InputError(f"{cause}. Fill it in, or remove those rows.")
        classes = levels and (levels[1:] or levels)
        parts |= {f"{name}={own}": values == own for own in classes} if classes else {name: values}
    return pd.DataFrame(parts, dtype=float)


def titles_of(covariates: Levels) -> list[str]:
    """Name the columns that `encoded` gives."""
    return list(encoded(covariates, pd.DataFrame(columns=list(covariates)), np.empty(0)))


def beside(rows: Matrix, values: Array) -> Any:
    """Add columns to a table, or the same values to each row of a bag."""
    # Bags of whole numbers, or in half precision, would round an age or overflow on days.
    precise = values.astype(np.result_type(rows.dtype, np.float32))
    pair = [rows, np.broadcast_to(precise, (rows.shape[0], values.shape[-1]))]
    return sparse.hstack(pair, "csr") if sparse.issparse(rows) else np.hstack(pair)
