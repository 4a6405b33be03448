"""Read a file as the bags, series or samples that an estimator takes."""

from argparse import Namespace
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.cli.flags import READING, UsageError, given, refuse
from mil_socp.data.bag_data import make_bags
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.formats.readers import read_rows
from mil_socp.io.tables.columns import as_list
from mil_socp.io.tables.gathering import gather
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Source, format_of
from mil_socp.support.memory import require_memory

# Past this many, classes that mostly have one member each are taken for a mistake.
_FEW_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Data:
    """The contents of a file.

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
    """

    X: Any
    y: Any
    ids: list[str]
    names: list[str] | None
    reading: dict[str, Any]
    counts: dict[str, int]
    instances: list[list[Any]] | None = None

    @classmethod
    def of_rows(cls, rows: Rows, reading: dict[str, Any]) -> "Data":
        """Take each row as it is, and note the format and the columns that the reader chose."""
        ids = [str(name) for name in (range(len(rows.lines)) if rows.ids is None else rows.ids)]
        source = rows.source
        roles = {"id" if source.samples and k == "bag" else k: v for k, v in rows.roles.items()}
        reading = reading | roles | {"format": source.format}
        counts = {"samples" if source.samples else "bags": len(ids), "features": rows.X.shape[1]}
        return cls(rows.X, rows.labels, ids, rows.feature_names, reading, counts)

    @property
    def unit(self) -> str:
        """What carries a label."""
        return "sample" if "samples" in self.counts else "bag"

    @property
    def is_sparse(self) -> bool:
        """Whether the features are held as sparse matrices."""
        return bool(sparse.issparse(self.X[0] if isinstance(self.X, list) else self.X))

    def facts(self) -> dict[str, Any]:
        """Return the counts, and the size of each class."""
        if self.y is None:
            return self.counts
        return self.counts | {"classes": dict(sorted(Counter(self.y.tolist()).items()))}

    def describe(self) -> str:
        """Put `facts` into words."""
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts.items())
        sizes = self.facts().get("classes", {})
        classes = ", ".join(f"{name} ({size:,})" for name, size in sizes.items())
        return f"{counts}; classes {classes}" if classes else counts


def reading_flags(args: Namespace, unit: str, *, series: bool) -> dict[str, Any]:
    """Return the reader's flags, and refuse those that are for another kind of data."""
    if unit == "sample":
        refuse(given(args, ("bag", "series", "instance_labels")), "is for models of bags")
    else:
        refuse(given(args, ["id"]), "is for mkl and ckl. Name the bags' column with --bag")
    if not series:
        refuse(given(args, ["series"]), "is for the alignment kernel, --kernel gak")
    reading = given(args, READING)
    if format_of(Path(args.data), args.format) != "sparse":
        refuse(given(args, ["n_features"]), "is for sparse text only")
    return reading


def read_training(args: Namespace, unit: str, *, series: bool) -> Data:
    """Read the labelled file that a command was given."""
    if Path(args.data).is_dir():
        raise UsageError(f"{args.data} is a folder. Only fit takes one, of shards.")
    try:
        data = read_data(args.data, unit, reading_flags(args, unit, series=series))
    except FileFormatError as error:
        if args.model or error.cause != "no_bag_column":
            raise
        raise InputError(f"{error.template} For samples, use --model mkl or ckl.") from None
    require_labels(data.y, args.data)
    return densified(data) if series else data


def require_labels(y: Any, path: str) -> None:
    """Refuse a file that has nothing to learn from."""
    if y is None:
        raise InputError(f"{path} has no labels. If a column holds them, name it with --label.")
    if len(classes := np.unique(y)) < 2:
        raise InputError(f"{path} has one class only: every label is {classes.tolist()[0]!r}.")
    is_fractional = y.dtype.kind == "f" and (classes % 1 != 0).any()
    if is_fractional or len(classes) > max(_FEW_CLASSES, len(y) / 2):
        raise InputError(
            f"{path}: the labels are measurements or ids, not classes: they take {len(classes)} "
            f"values, such as {classes.tolist()[-1]!r}. Name the classes' column with --label."
        )


def read_data(path: str, unit: str, reading: dict[str, Any]) -> Data:
    """Read a file with these of `READING`'s settings."""
    settings = {key: reading[key] for key in reading.keys() - {"id", "series", "instance_labels"}}
    if unit == "sample":
        source = Source.at(path, bag=reading.get("id"), samples=True, **settings)
        return Data.of_rows(read_rows(source), reading)
    if "series" in reading:
        settings["ignore"] = [*as_list(settings.get("ignore")), reading["series"]]
    source = Source.at(path, **settings)
    rows = read_rows(source)
    found = gather(rows, instance_labels=reading.get("instance_labels", False))
    lines = [at[:, 0].astype(int).tolist() for at in make_bags(rows.lines[:, None], rows.ids).bags]
    ids = found.bag_ids.tolist()
    counts = {"bags": len(ids), "instances": len(rows.lines), "features": rows.X.shape[1]}
    reading = reading | rows.roles | {"format": source.format}
    data = Data(found.bags, found.y, ids, rows.feature_names, reading, counts, lines)
    return _as_series(data, source, rows.roles) if "series" in reading else data


def densified(data: Data) -> Data:
    """Return sparse bags as dense ones, for a model that centres or aligns them."""
    if not data.is_sparse:
        return data
    size = 16.0 * data.counts["instances"] * data.counts["features"]
    require_memory(size, "Making the bags dense, as this model needs", "Split the file.")
    return replace(data, X=[bag.toarray() for bag in data.X])


def _as_series(data: Data, source: Source, roles: dict[str, Any]) -> Data:
    """Join each bag's rows into series, whose channels are the features."""
    if "bag" not in roles:
        raise source.error("--series needs a long table, with one row for each step.")
    # The reader keeps a bag's column as text, so the series' column is read in that role.
    others = [*as_list(data.reading.get("ignore")), *roles.values()]
    named = read_rows(replace(source, bag=data.reading["series"], label=False, ignore=others))
    names = dict(zip(named.lines.tolist(), np.asarray(named.ids).tolist(), strict=True))
    pairs = zip(data.X, data.instances or (), strict=True)
    parts = [make_bags(bag, [names[line] for line in lines]) for bag, lines in pairs]
    bags, instances = [part.bags for part in parts], [part.bag_ids.tolist() for part in parts]
    reading = data.reading | {"series": named.roles["bag"]}
    counts = data.counts | {"instances": sum(map(len, bags))}
    return replace(data, X=bags, instances=instances, reading=reading, counts=counts)
