"""Ellipsoids, labels and ids from a long table that is larger than memory."""

import json
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.estimators.bags import Summarised, check_estimator_kappa
from mil_socp.estimators.emil import EMILClassifier
from mil_socp.exceptions import InputError
from mil_socp.io.formats.readers import alike, memory_chunks, read_table_chunks
from mil_socp.io.tables.gathering import BagIndex
from mil_socp.io.tables.rows import Rows
from mil_socp.io.tables.source import Column
from mil_socp.models.ellipsoids import ChebyshevKappa, Ellipsoids, GaussianKappa, Kappa
from mil_socp.streaming.parts import factor_chunks
from mil_socp.streaming.store import Directory, Runs, Store, build_store, reading_store, store_path
from mil_socp.support.types import Indices, Matrix

_RECORD = "bags.json"
_RULES = {rule.__name__: rule for rule in (GaussianKappa, ChebyshevKappa)}


@dataclass(frozen=True, eq=False, repr=False)
class StreamedBags:
    """What is kept of a table that `stream_bags` read: everything but the instances.

    Attributes
    ----------
    ellipsoids : Ellipsoids
    y : ndarray of shape (n_bags,) or None
        The labels as the table has them, or None if it has none.
    bag_ids : ndarray of str, of shape (n_bags,)
        In order of first appearance.
    feature_names : list of str or None
    kappa : float, function or None
        The κ of the ellipsoids. None where it was an array, and for your own function once the
        bags are opened again.
    """

    ellipsoids: Ellipsoids
    y: NDArray[Any] | None
    bag_ids: NDArray[Any]
    feature_names: list[str] | None
    kappa: Kappa | None

    @classmethod
    def open(cls, directory: Directory) -> "StreamedBags":
        """Open again what `stream_bags` wrote, with the factors mapped from disk.

        Parameters
        ----------
        directory : path
            The one that it was given.
        """
        ellipsoids, folder = Ellipsoids.open(directory), store_path(directory)
        if not (folder / _RECORD).exists():
            raise InputError(f"{folder} has no labels or ids. Use Ellipsoids.open.")
        with reading_store(folder):
            record = json.loads((folder / _RECORD).read_bytes())
            y = None if record["y"] is None else np.array(record["y"])
            kappa = record["kappa"]
            if isinstance(kappa, dict):
                kappa = _RULES[kappa.pop("rule")](**kappa)
            return cls(ellipsoids, y, np.array(record["bag_ids"]), record["feature_names"], kappa)

    def fit(self, *, sample_weight: Any = None, **settings: Any) -> EMILClassifier:
        """Fit linear eMIL, and return the classifier that a fit on the whole bags would give.

        Parameters
        ----------
        sample_weight : array-like of shape (n_bags,), optional
        **settings
            Those of `EMILClassifier`, such as `lam`, `method` and `pos_label`. The ellipsoids
            have their κ already, so `kappa` is only for saying what it was, where that is not kept.
        """
        kappa = settings.setdefault("kappa", self.kappa)
        if kappa is None:
            raise InputError("Pass kappa=, for new bags: that of these ellipsoids was not kept.")
        if self.kappa is not None and np.any(kappa != self.kappa):
            raise InputError(f"These ellipsoids were built with kappa={self.kappa!r}, and keep it.")
        classifier = EMILClassifier(**settings | {"kappa": check_estimator_kappa(kappa)})
        if self.y is None:
            raise InputError("These bags have no labels. Give stream_bags the column as `label=`.")
        bags = Summarised(self.ellipsoids, self.feature_names)
        return classifier.fit(bags, self.y, sample_weight)

    def __repr__(self) -> str:
        return f"StreamedBags({len(self.ellipsoids)} bags, {self.ellipsoids.n_features} features)"


def stream_bags(
    path: Any,
    *,
    label: Column | None = None,
    bag: Column | None = None,
    kappa: Kappa = 1.0,
    directory: Directory | None = None,
    features: Sequence[Column] | None = None,
    ignore: Column | Sequence[Column] | None = None,
    instance_labels: bool = False,
    **settings: Any,
) -> StreamedBags:
    """Read a long table of any size in one pass, and keep only each bag's ellipsoid.

    A bag may span chunks, and its rows need not be adjacent.

    Parameters
    ----------
    path : str or path, or an iterable of chunks
        A CSV, TSV or Parquet file. A chunk is a DataFrame or a 2-D array with the bag and the label
        among its columns, or a tuple (X, bag_ids, y) with one id and label a row; that X may be
        sparse.
    label, bag, features, ignore, instance_labels
        As for `read_bags`.
    kappa : float, array of shape (n_bags,), or function of a bag
        No bag is ever whole, so a function may use only its shape, as `GaussianKappa` does.
    directory : path, optional
        Keep the factors on disk there, as `Ellipsoids.from_stream` does. `StreamedBags.open`
        opens them again later.
    **settings
        `missing`, and for a file `format`, `header`, `separator`, `decimal` and `encoding`, as for
        `read_bags`; and `chunk_bytes`, roughly how much of it to read at once.

    Returns
    -------
    StreamedBags

    Raises
    ------
    FileFormatError
        With the file or chunk, the line or row (from 1), and the cause.
    MemoryLimitError
        If there is no `directory`, and the factors outgrow the memory.
    """
    columns: dict[str, Any] = {"label": label, "bag": bag, "features": features, "ignore": ignore}
    columns["missing"] = settings.pop("missing", None)
    if isinstance(path, str | os.PathLike):
        chunks = read_table_chunks(path, **columns | settings)
    elif settings:
        raise InputError(f"{next(iter(settings))}= applies to a file, not to chunks in memory.")
    else:
        chunks = alike(memory_chunks(path, **columns), "The chunks (which are read once only)")
    return gather_stream(chunks, kappa, directory, instance_labels)


def gather_stream(
    chunks: Generator[Rows, None, None],
    kappa: Kappa,
    directory: Directory | None,
    instance_labels: bool,
) -> StreamedBags:
    """Do the work of `stream_bags`, given checked chunks."""
    index = BagIndex(instance_labels)
    kept: dict[str, Any] = {"kappa": None if np.iterable(kappa) else kappa}

    def numbered() -> Iterator[tuple[Matrix, Indices]]:
        for rows in chunks:
            yield rows.X, index.number(rows)
        kept.update(feature_names=rows.feature_names, bag_ids=index.ids, y=index.labels)

    def runs(store: Store) -> Runs:
        yield from factor_chunks(numbered(), kappa, store.folder)
        if store.folder:
            store.write(_RECORD, json.dumps(kept, default=_plain).encode())

    with closing(chunks):
        return StreamedBags(Ellipsoids(*build_store(directory, runs)), **kept)


def _plain(value: Any) -> Any:
    """Turn arrays and κ rules into JSON's values, and a label such as a date into text."""
    if callable(value):
        is_known = type(value) in _RULES.values()
        return {"rule": type(value).__name__, **asdict(value)} if is_known else None
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
