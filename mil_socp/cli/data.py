"""The bags, series or samples of a file, as an estimator takes them."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.io.tables.columns import INDEX_NAMES, simplify
from mil_socp.io.tables.rows import Rows
from mil_socp.support.memory import require_memory


@dataclass(frozen=True, eq=False)
class Data:
    """The contents of a file, a folder or several views.

    Attributes
    ----------
    X : list of bags, or ndarray of shape (n_samples, width)
    y : ndarray or None
    ids : list of str
        The bags' or samples' own, or else the samples' positions from 0.
    names : list of str or None
        The features' names, where the file has any.
    reading : dict
        The settings that read it, with the columns that were found for the bag and the label.
    counts : dict
        How many features there are, and how many samples, or bags and instances.
    instances : list of list, or None
        For each bag, the line (or, for series of many rows, the name) of each instance.
    metadata : dict of array-like, with one entry for each bag or sample
    coordinates : list of ndarray, each of shape (n_i, n_axes), or None
    classes : list
        Those of shards, whose labels stay with the workers.
    """

    X: Any
    y: Any
    ids: list[str]
    names: list[str] | None
    reading: dict[str, Any]
    counts: dict[str, int]
    instances: list[list[Any]] | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    coordinates: list[Any] | None = None
    classes: list[Any] = field(default_factory=list)

    @classmethod
    def of_rows(cls, rows: Rows, reading: dict[str, Any]) -> "Data":
        """Take each row as it is, and note the format and the columns that the reader chose."""
        ids = [str(name) for name in (range(len(rows.lines)) if rows.ids is None else rows.ids)]
        source = rows.source
        roles = {"id" if source.samples and k == "bag" else k: v for k, v in rows.roles.items()}
        # An unnamed index is found anew in each file, since the next may have a feature there.
        if source.bag is None and simplify(str(roles.get("id"))) in {"0", *INDEX_NAMES}:
            del roles["id"]
        reading = reading | roles | {"format": source.format}
        counts = {"samples" if source.samples else "bags": len(ids), "features": rows.X.shape[1]}
        return cls(
            rows.X, rows.labels, ids, rows.feature_names, reading, counts, None, rows.metadata
        )

    @classmethod
    def of_bags(cls, found: BagData, reading: dict[str, Any], lines: Any = None) -> "Data":
        """Take what a reader of bags gave."""
        sizes, width = [bag.shape[0] for bag in found.bags], found.bags[0].shape[1]
        counts = {"bags": len(sizes), "instances": sum(sizes), "features": width}
        metadata = {} if found.metadata is None else dict(found.metadata)
        described = found.bag_ids.tolist(), found.feature_names, reading, counts
        return cls(found.bags, found.y, *described, lines, metadata, found.coordinates)

    @property
    def unit(self) -> str:
        """What carries a label."""
        return "sample" if "samples" in self.counts else "bag"

    @property
    def is_sparse(self) -> bool:
        """Whether the features are held as sparse matrices."""
        return bool(sparse.issparse(self.X[0] if isinstance(self.X, list) else self.X))

    def densified(self) -> "Data":
        """Return sparse bags as dense ones, for a model that centres or aligns them."""
        if not self.is_sparse:
            return self
        size = 16.0 * self.counts["instances"] * self.counts["features"]
        require_memory(size, "Making the bags dense, as this model needs", "Split the file.")
        return replace(self, X=[bag.toarray() for bag in self.X])

    def facts(self, *, numeric: bool) -> dict[str, Any]:
        """Return the counts, and the size of each class or the range of a `numeric` target."""
        if self.y is None:
            return self.counts
        if numeric:
            return self.counts | {"target": {"least": self.y.min(), "greatest": self.y.max()}}
        return self.counts | {"classes": dict(sorted(Counter(self.y.tolist()).items()))}

    def describe(self, *, numeric: bool) -> str:
        """Put `facts` into words."""
        facts = self.facts(numeric=numeric)
        words = ", ".join(f"{count:,} {name}" for name, count in self.counts.items())
        if "target" in facts:
            words += "; a target from {least:.4g} to {greatest:.4g}".format(**facts["target"])
        classes = ", ".join(f"{name} ({size:,})" for name, size in facts.get("classes", {}).items())
        return f"{words}; classes {classes}" if classes else words
