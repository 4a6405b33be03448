"""Sort checked rows into bags, all at once or a chunk at a time."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.data.bag_data import BagData, sort_into_bags
from mil_socp.io.tables.rows import Rows
from mil_socp.support.types import Indices

if TYPE_CHECKING:
    import pandas as pd


def gather(rows: Rows, *, instance_labels: bool = False) -> BagData:
    """Sort rows into bags. With `instance_labels`, a bag takes its largest label."""
    index = BagIndex(instance_labels)
    owners = index.number(rows)
    return BagData(
        sort_into_bags(rows.X, owners),
        index.labels,
        index.ids,
        rows.feature_names,
        rows.credit,
        metadata=as_frame(_by_bag(rows, owners)) if rows.metadata else None,
        coordinates=None if rows.coordinates is None else sort_into_bags(rows.coordinates, owners),
    )


def as_frame(metadata: dict[str, NDArray[Any]]) -> "pd.DataFrame | None":
    """Return columns of metadata as a table, if there are any."""
    if not metadata:
        return None
    import pandas as pd

    return pd.DataFrame({name: values.tolist() for name, values in metadata.items()})


def _by_bag(rows: Rows, owners: Indices) -> dict[str, NDArray[Any]]:
    first_rows = np.unique(owners, return_index=True)[1]
    for name, values in rows.metadata.items():
        if (odd := np.flatnonzero(values != values[first_rows[owners]])).size:
            row, first = odd[0], first_rows[owners[odd[0]]]
            raise rows.source.error(
                f"the bag has {values[row]} here and {values[first]} on "
                f"{rows.source.place(rows.lines[first])}, but `metadata=` is for what holds "
                "throughout a bag. Leave a column that varies out with `ignore=`.",
                rows.lines[row],
                name,
            )
    return {name: values[first_rows] for name, values in rows.metadata.items()}


class BagIndex:
    """Numbers the bags in order of first appearance, and keeps one label for each."""

    def __init__(self, instance_labels: bool) -> None:
        self._instance_labels = instance_labels
        self._classes: set[Any] = set()
        self._numbers: dict[str, int] = {}
        self.labels: NDArray[Any] | None = None

    @property
    def ids(self) -> NDArray[Any]:
        """The bags so far."""
        return np.array(list(self._numbers))

    def number(self, rows: Rows) -> Indices:
        """Return the number of each row's bag."""
        assert rows.ids is not None
        known, numbers, source = len(self._numbers), self._numbers, rows.source
        owners = np.array([numbers.setdefault(name, len(numbers)) for name in rows.ids.tolist()])
        if rows.labels is None:
            return owners
        present, first_rows = np.unique(owners, return_index=True)
        labels = rows.labels[first_rows[present >= known]]
        self.labels = labels if self.labels is None else np.concatenate([self.labels, labels])
        if self._instance_labels:
            self._classes.update(np.unique(rows.labels).tolist())
            if rows.labels.dtype.kind not in "biuf" or len(self._classes) > 2:
                raise source.error(
                    "`instance_labels=True` needs two classes, as numbers or booleans, the larger "
                    f"being the positive one. The labels include {sorted(self._classes)[:5]}."
                )
            np.maximum.at(self.labels, owners, rows.labels)
        elif (conflicts := np.flatnonzero(rows.labels != self.labels[owners])).size:
            row, bag = conflicts[0], owners[conflicts[0]]
            first = source.place(rows.lines[np.argmax(owners == bag)])
            where = "before" if bag < known else f"on {first}"
            raise source.error(
                f"bag {str(rows.ids[row])!r} has conflicting labels: {rows.labels[row]} here and "
                f"{self.labels[bag]} {where}. A bag takes one label. If these label the instances, "
                "pass `instance_labels=True`.",
                rows.lines[row],
            )
        return owners
