"""Build ellipsoids from chunks of rows, which may come in any order.

Each chunk leaves a *part* for every bag in it: a count, a mean, and a factor R of the scatter about
that mean. A bag's parts merge by one QR of their stacked factors and of rows that contrast their
means, so no covariance is formed. Parts are only ever appended, and are merged whenever that would
halve them, which bounds the storage whatever the order of the rows.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags, as_bags, is_flat
from mil_socp.data.factors import covariance_factors
from mil_socp.data.segments import (
    means_by_segment,
    offsets_of,
    owners_of,
    stack_rows,
    summing_matrix,
)
from mil_socp.exceptions import InputError
from mil_socp.streaming.store import Directory, FactorStore, batch_bytes, build_store, open_store
from mil_socp.support.checks import check_number, check_weights
from mil_socp.support.threads import blas_threads_for
from mil_socp.support.types import Array, Indices, Matrix

# Python and SciPy spend about this many bytes on holding a bag, however small it is.
_BAG_OVERHEAD = 1000


def factor_chunks(
    chunks: Iterable[tuple[Matrix, Indices]],
    kappa: Any,
    directory: Directory | None,
    record: Callable[[FactorStore], None] = lambda store: None,
) -> tuple[Matrix, Bags]:
    """Return the bags' centres and factors. Every stream takes this route.

    A chunk is finite rows and the number of each one's bag; new bags take the next numbers.
    `record` may add to the store once all are read.
    """
    if not callable(kappa) and np.ndim(kappa) == 0:
        check_number("kappa", kappa, allow_zero=True)
    with build_store(directory) as store:
        parts = _BagParts(kappa, store.folder and store.folder / "parts")
        try:
            for rows, owners in chunks:
                parts.add(rows, owners)
            parts.finish(store)
        finally:
            parts.close()
        record(store)
        if directory is None:
            return store.read()
    return open_store(directory, verify=False)


def factor_stream(stream: Any, kappa: Any, directory: Directory | None) -> tuple[Matrix, Bags]:
    """Return the centres and factors of whole bags, which are taken a few megabytes at a time."""
    # A rule sees each bag whole as it passes, and the list is read only after the last.
    by_rule: list[float] = []

    def chunks() -> Iterator[tuple[Matrix, Indices]]:
        batch, owners, held, limit = [], [], 0, batch_bytes()
        for index, bag in enumerate(checked_bags(stream)):
            if callable(kappa):
                by_rule.append(_kappa_of(kappa, index, bag.rows))
            batch.append(rows := bag.rows)
            owners.append(np.full(rows.shape[0], index))
            held += (16 if sparse.issparse(rows) else 8) * rows.size + _BAG_OVERHEAD
            if held >= limit:
                yield stack_rows(batch), np.concatenate(owners)
                batch, owners, held = [], [], 0
        if batch:
            yield stack_rows(batch), np.concatenate(owners)

    return factor_chunks(chunks(), by_rule if callable(kappa) else kappa, directory)


def checked_bags(stream: Any) -> Iterator[Bags]:
    """Yield a checked copy of each bag, with its columns in the order of the first."""
    stream = getattr(stream, "bags", stream)
    if isinstance(stream, str | os.PathLike | Mapping) or not isinstance(stream, Iterable):
        raise InputError(
            f"Expected an iterable of bags, not a {type(stream).__name__}. For a file use "
            "stream_bags, and for a dict pass its values()."
        )
    width, names = 0, None
    for index, item in enumerate(stream):
        if is_flat([item]):
            raise InputError(
                f"Bag {index} is not a table of shape (instances, features). Write a bag of one "
                "instance as [x]; for the rows of a long table use stream_bags."
            )
        bag = as_bags([item], first_index=index)
        if not index:
            width, names = bag.n_features, bag.feature_names
        if names and bag.feature_names and bag.feature_names != names:
            if odd := sorted(set(names) ^ set(bag.feature_names)):
                raise InputError(f"Bag {index} and the first bag differ in the columns {odd}.")
            bag = as_bags([item[list(names)]], first_index=index)
        if bag.n_features != width:
            raise InputError(f"Bag {index} has {bag.n_features} features, but bag 0 has {width}.")
        yield bag
    if not width:
        raise InputError("There are no bags. A generator that was read before is empty.")


def _kappa_of(rule: Callable[[Any], float], index: int, bag: object) -> float:
    return check_number(f"The kappa of bag {index}", rule(bag), allow_zero=True)


class _BagParts:
    """The parts so far: in a `scratch` folder, which is made and removed, or else in memory."""

    def __init__(self, kappa: Any, scratch: Path | None) -> None:
        self._kappa, self._scratch = kappa, scratch
        self._generation = 0
        self._store = self._new_store()
        self._owners: list[Indices] = []
        self._counts: list[Indices] = []
        self._sizes = np.zeros(0, dtype=np.intp)
        self._width, self._sparse = 0, False

    def close(self) -> None:
        self._store.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)

    def add(self, rows: Matrix, owners: Indices) -> None:
        """Take one chunk. The first decides whether the factors are dense or sparse."""
        if not self._width:
            self._width, self._sparse = rows.shape[1], sparse.issparse(rows)
            # A rule that cannot work should say so before the whole table is read.
            if callable(self._kappa):
                _kappa_of(self._kappa, 0, _BagShape(int(np.sum(owners == 0)), self._width))
        sizes = np.bincount(owners, minlength=len(self._sizes))
        sizes[: len(self._sizes)] += self._sizes
        self._sizes = sizes
        if self._sparse:
            # Sparse rows are smaller than any factor of them, so each is its own part.
            rows = sparse.csr_array(rows, copy=True)
            self._append(owners, np.ones_like(owners), rows, Bags.empty(rows))
            return
        present, counts = np.unique(owners, return_counts=True)
        rows = rows.toarray() if sparse.issparse(rows) else rows
        if (np.diff(owners) < 0).any():
            rows = rows[np.argsort(owners, kind="stable")]
        bags = Bags(rows, offsets_of(counts))
        centres = means_by_segment(bags.rows, bags.offsets)
        self._append(present, counts, centres, covariance_factors(bags, np.sqrt(counts - 1)))
        merged_size = 8 * self._width * np.minimum(sizes, self._width + 1).sum() + 8 * len(sizes)
        if self._store.size > 2 * merged_size + batch_bytes():
            self._compact()

    def finish(self, store: FactorStore) -> None:
        """Put each bag's centre and factor, with κ applied, in `store`."""
        sizes, kappa = self._sizes, self._kappa
        if callable(kappa):
            shapes = (_BagShape(size, self._width) for size in sizes.tolist())
            kappa = [_kappa_of(kappa, index, shape) for index, shape in enumerate(shapes)]
        kappa = check_weights(kappa, len(sizes), "bag", name="kappa")
        scales = kappa / np.sqrt(np.maximum(sizes - 1, 1))
        for which, centres, factors in self._merged():
            if not (kept := scales[which] > 0).all():
                factors = Bags(factors.rows[kept[factors.owners]], offsets_of(factors.sizes * kept))
            store.append(centres, factors.scaled(scales[which]))

    def _new_store(self) -> FactorStore:
        self._generation += 1
        return FactorStore(self._scratch and self._scratch / str(self._generation))

    def _append(self, owners: Indices, counts: Indices, centres: Matrix, factors: Bags) -> None:
        self._store.append(centres, factors)
        self._owners.append(owners)
        self._counts.append(counts)

    def _compact(self) -> None:
        store = self._new_store()
        try:
            for _, centres, factors in self._merged():
                store.append(centres, factors)
        finally:
            self._store.close()
            self._store = store
        self._owners, self._counts = [np.arange(len(self._sizes))], [self._sizes]
        if self._scratch:
            shutil.rmtree(self._scratch / str(self._generation - 1), ignore_errors=True)

    def _merged(self) -> Iterator[tuple[slice, Matrix, Bags]]:
        """Yield runs of bags, in order, with their means and the factors of their scatter."""
        centres, factors = self._store.read()
        owners, counts = np.concatenate(self._owners), np.concatenate(self._counts)
        order, starts = np.argsort(owners, kind="stable"), offsets_of(np.bincount(owners))
        rows = np.cumsum(np.bincount(owners, factors.sizes + 1))
        batch = rows * (self._store.size / rows[-1]) // batch_bytes()
        ends = [*(np.flatnonzero(np.diff(batch)) + 1), len(batch)]
        for first, end in zip([0, *ends], ends, strict=False):
            parts = order[starts[first] : starts[end]]
            means = Bags(centres[parts], starts[first : end + 1] - starts[first])
            if self._sparse:
                merged = covariance_factors(means, np.sqrt(means.sizes - 1))
                yield slice(first, end), means_by_segment(means.rows, means.offsets), merged
            elif len(parts) == end - first:
                yield slice(first, end), means.rows, factors.take(parts)
            else:
                yield slice(first, end), *_merge(means, counts[parts], factors.take(parts))


def _merge(means: Bags, counts: Indices, factors: Bags) -> tuple[Array, Bags]:
    """Merge dense parts. `means` holds their means, with one "bag" of them for each bag."""
    firsts, owners = means.offsets[:-1], owners_of(means.offsets)
    totals = np.add.reduceat(counts, firsts).astype(float)
    shifts = means.rows - means.rows[firsts][owners]
    sums = summing_matrix(means.offsets, counts.astype(float)) @ shifts
    # A reflection puts the bag's mean in the first part's row. The other rows hold the scatter
    # between the parts.
    pivots = sums / (totals + np.sqrt(totals * counts[firsts]))[:, None]
    between = np.delete(np.sqrt(counts)[:, None] * (shifts - pivots[owners]), firsts, axis=0)
    row_owners = np.concatenate([owners[factors.owners], np.delete(owners, firsts)])
    rows = np.concatenate([factors.rows, between])[np.argsort(row_owners, kind="stable")]
    stacked = Bags(rows, offsets_of(np.bincount(row_owners, minlength=len(means))))
    return means.rows[firsts] + sums / totals[:, None], _no_taller_than_wide(stacked)


def _no_taller_than_wide(factors: Bags) -> Bags:
    """Replace each tall factor by the R of its QR."""
    width, heights = factors.rows.shape[1], factors.sizes
    short = Bags(
        np.empty((np.minimum(heights, width).sum(), width)), offsets_of(np.minimum(heights, width))
    )
    for height in np.unique(heights[heights > 0]):
        which = np.flatnonzero(heights == height)
        blocks = factors.take(which).rows.reshape(len(which), height, width)
        if height > width:
            with blas_threads_for(height * width**2):
                blocks = np.linalg.qr(blocks, mode="r")
        short.rows[short.row_indices(which)] = blocks.reshape(-1, width)
    return short


class _BagShape:
    """What a κ rule can know of a bag that is never whole in memory: its shape."""

    ndim = 2

    def __init__(self, size: int, width: int) -> None:
        self.shape = (size, width)

    def __len__(self) -> int:
        return self.shape[0]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            "A bag that is streamed from a table is never whole in memory, so a kappa rule may "
            "use only its shape. Give kappa as numbers, or use Ellipsoids.from_stream."
        )

    __array__ = __getattr__ = __getitem__ = _refuse
