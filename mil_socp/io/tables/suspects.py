"""Rows and columns that read well, but are unlikely to be what they pass for."""

import re

import numpy as np

from mil_socp.io.tables.columns import as_list, listing
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Source

# A name is matched in lower case, with one space between its words.
_SUSPECTS = {
    "labels": r"y|y (true|pred)|(.* )?(labels?|outcome|diagnosis)|class|target|response|truth",
    "ids": r"(.* )?(id|uuid)|(patient|subject|case|slide|sample)( ?(id|no|nr|number))?|index|fold",
    "positions": r"(.* )?coord(inate)?s?( .*)?|[xyz] ?(pos|position|coord)"
    r"|(pos|position|coord|tile|patch|centroid) ?([xyz]|row|col)|latitude|longitude",
}
_ANY_SUSPECT = re.compile("|".join(f"(?P<{kind}>{names})" for kind, names in _SUSPECTS.items()))


def remark_on_columns(names: list[str] | None, source: Source) -> None:
    """Name the features that look like labels, ids or positions, unless the user chose them."""
    if source.features is not None or not names:
        return
    words = {
        name: re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).strip().lower() for name in names
    }
    is_plane = {"x", "y"} <= set(words.values())
    found: dict[str, list[str]] = {}
    for name, text in words.items():
        if is_plane and text in ("x", "y"):
            found.setdefault("positions", []).append(name)
        elif match := _ANY_SUSPECT.fullmatch(text):
            found.setdefault(match.lastgroup or "", []).append(name)
    if found:
        kinds = "; ".join(f"{kind}: {listing(own)}" for kind, own in found.items())
        source.remark(
            f"some columns are read as features, but are named like {kinds}. A model would learn "
            "from them. Leave them out with `ignore=`, `metadata=` or `coordinates=`, or list the "
            "features with `features=`."
        )


def refuse_totals(rows: Rows) -> None:
    """Refuse a last row of totals, which would pass for one more bag or sample."""
    source = rows.source
    if source.format not in ("csv", "tsv", "xlsx") or len(rows.lines) < 3 or not rows.X[-1].any():
        return
    is_named = rows.ids is not None and "total" in rows.ids[-1].lower()
    # In a short or narrow table, a row may be the sum of the others by chance.
    is_telling = len(rows.lines) >= 10 and np.count_nonzero(rows.X[-1]) >= 3
    if (is_named or is_telling) and np.allclose(rows.X[:-1].sum(axis=0), rows.X[-1], 1e-4, 0):
        raise source.error("the row holds the totals of those above it. Remove it.", rows.lines[-1])


def refuse_hidden_label(rows: Rows) -> None:
    """Ask about a column that looks like a label, which must not pass for a feature unnoticed."""
    _, first_rows, owners = np.unique(np.asarray(rows.ids), return_index=True, return_inverse=True)
    # Coordinates stand last, and the user has said what they are.
    by_bag = rows.X[first_rows, : rows.X.shape[1] - len(as_list(rows.source.coordinates))]
    if len(by_bag) == len(owners):
        return
    low, high = by_bag.min(axis=0), by_bag.max(axis=0)
    for j in np.flatnonzero((low < high) & ((by_bag == low) | (by_bag == high)).all(axis=0)):
        if np.array_equal(rows.X[:, j], by_bag[owners, j]):
            name = (rows.feature_names or [])[j]
            raise rows.source.error(
                "this looks like the label: it has two values, and is the same throughout each "
                f"bag. Pass `label={name!r}`, or `label=False` if it is a feature.",
                column=name,
            )
