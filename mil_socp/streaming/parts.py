"""Build ellipsoids from chunks of rows, which may come in any order.

A bag's count, mean and scatter all follow from MᵀM, where M = [1, X] is its instances beside a
column of ones. Any rows of M may therefore be replaced by the R of their QR, which has d + 1 rows,
and no covariance is formed. Rows are only ever appended, and are reduced so whenever that would
halve them, which bounds the storage whatever their order. Sparse rows are smaller than any factor
of them, and stay as they are.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mil_socp.data.bag_data import BagData
from mil_socp.data.bags import Bags, BagsLike, as_bags
from mil_socp.data.factors import covariance_factors, triangles
from mil_socp.data.segments import (
    dense,
    means_by_segment,
    offsets_of,
    ranges,
    runs_of,
    stack_rows,
    summing_matrix,
)
from mil_socp.exceptions import InputError
from mil_socp.streaming.store import Directory, Run, Runs, Store, batch_bytes, build_store
from mil_socp.support.checks import check_weights
from mil_socp.support.types import Array, Indices, Matrix

Kappa = ArrayLike | Callable[[Matrix], float]
# Python and SciPy spend about this many bytes on holding a bag, however small it is.
_BAG_OVERHEAD = 1000


def factor_chunks(
    chunks: Iterable[tuple[Matrix, Indices]], kappa: Kappa, folder: Path | None
) -> Runs:
    """Yield the centres and factors of runs of bags, with any scratch files in the `folder`.

    A chunk is finite rows and the number of each one's bag; new bags take the next numbers. The
    first decides whether the factors are dense or sparse.
    """
    sizes = np.zeros(0, dtype=np.intp)
    with ExitStack() as scratch:
        held = scratch.enter_context(closing(Store(folder, is_scratch=True)))
        for rows, owners in chunks:
            if not len(sizes):
                width, is_sparse = rows.shape[1], sparse.issparse(rows)
                # A κ that cannot work should say so before the whole table is read.
                _kappas(1 if np.iterable(kappa) else kappa, np.bincount(owners)[:1], width)
            before, sizes = sizes, np.bincount(owners, minlength=len(sizes))
            sizes[: len(before)] += before
            if is_sparse:
                held.append(rows=sparse.csr_array(rows, copy=True), owners=owners)
                continue
            _append_reduced(held, np.column_stack([np.ones(len(owners)), dense(rows)]), owners)
            if held.size > 16 * (width + 2) * sizes.clip(max=width + 1).sum() + batch_bytes():
                old, held = held, scratch.enter_context(closing(Store(folder, is_scratch=True)))
                for own, bags in _by_bag(old):
                    _append_reduced(held, bags.rows, own.start + bags.owners)
                old.close()
        kappas = _kappas(kappa, sizes, width)
        for own, bags in _by_bag(held):
            scales = kappas[own]
            yield _whole(bags, scales) if is_sparse else _moments(bags, sizes[own], scales)


def factor_stream(stream: BagsLike, kappa: Kappa, directory: Directory | None) -> Run:
    """Return the centres and factors of whole bags, which are taken a few megabytes at a time."""

    def runs(_: Store) -> Runs:
        count, form = 0, None
        for batch in _batches(checked_bags(stream)):
            form = form or (sparse.csr_array if sparse.issparse(batch[0]) else dense)
            bags = Bags(form(stack_rows(batch)), offsets_of([bag.shape[0] for bag in batch]))
            at = np.arange(count, count + len(bags))
            own = list(map(kappa, batch)) if callable(kappa) else np.take(kappa, at, mode="wrap")
            yield _whole(bags, check_weights(own, len(at), "bag", name=f"From bag {count}, kappa"))
            count += len(at)
        check_weights(None if callable(kappa) else kappa, count, "bag", name="kappa")

    return build_store(directory, runs)


def _batches(bags: Iterator[Bags]) -> Iterator[list[Matrix]]:
    batch, held, limit = [], 0, batch_bytes()
    for bag in bags:
        batch.append(bag.rows)
        held += (16 if sparse.issparse(bag.rows) else 8) * bag.rows.size + _BAG_OVERHEAD
        if held >= limit:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def checked_bags(stream: BagsLike) -> Iterator[Bags]:
    """Yield a checked copy of each bag, with its columns in the order of the first."""
    stream = getattr(stream, "bags", stream)
    if isinstance(stream, str | os.PathLike | Mapping) or not isinstance(stream, Iterable):
        raise InputError(
            f"Expected an iterable of bags, not a {type(stream).__name__}. For a file use "
            "stream_bags, and for a dict pass its values()."
        )
    width, names = 0, None
    for index, item in enumerate(stream):
        if getattr(item, "ndim", 2) < 2:
            raise InputError(
                f"Bag {index} is not a table of shape (instances, features). Write a bag of one "
                "instance as [x]; for the rows of a long table use stream_bags."
            )
        bag = as_bags(BagData([item], None, np.array([index]), names), first_index=index)
        if not index:
            width, names = bag.n_features, list(bag.feature_names or ())
        if bag.n_features != width:
            raise InputError(f"Bag {index} has {bag.n_features} features, but bag 0 has {width}.")
        yield bag
    if not width:
        raise InputError("There are no bags. A generator that was read before is empty.")


def _kappas(kappa: Kappa, sizes: Indices, width: int) -> Array:
    """Return each bag's κ. A rule is shown a bag of NaN, with the true shape."""
    if callable(kappa):
        kappa = [kappa(np.broadcast_to(np.nan, (size, width))) for size in sizes]
        if np.isnan(kappa).any():
            raise InputError(
                "A bag that is streamed from a table is never whole in memory, so a kappa rule may "
                "use only its shape. Give kappa as numbers, or use Ellipsoids.from_stream."
            )
    return check_weights(kappa, len(sizes), "bag", name="kappa")


def _whole(bags: Bags, kappas: Array) -> Run:
    return means_by_segment(bags.rows, bags.offsets), covariance_factors(bags, kappas)


def _append_reduced(store: Store, rows: Array, owners: Indices) -> None:
    present, counts = np.unique(owners, return_counts=True)
    if (np.diff(owners) < 0).any():
        rows = rows[np.argsort(owners, kind="stable")]
    bags = _reduced(Bags(rows, offsets_of(counts)))
    store.append(rows=bags.rows, owners=present[bags.owners])


def _by_bag(store: Store) -> Iterator[tuple[slice, Bags]]:
    """Yield runs of a few megabytes of whole bags, in order, each with its place among all."""
    rows, owners = store.read("rows"), store.read("owners")
    order = Bags(np.argsort(owners, kind="stable"), offsets_of(np.bincount(owners)))
    for own in runs_of(order.sizes.tolist(), batch_bytes() * len(owners) / store.size):
        run = order.take(np.arange(own.start, own.stop))
        yield own, Bags(rows[run.rows], run.offsets)


def _reduced(bags: Bags) -> Bags:
    """Replace each matrix that is taller than wide by the R of its QR."""
    width, heights = bags.n_features, bags.sizes
    if heights.max() <= width:
        return bags
    offsets = offsets_of(heights.clip(max=width))
    short = Bags(np.empty((offsets[-1], width)), offsets)
    for height in np.unique(heights):
        which = np.flatnonzero(heights == height)
        blocks = bags.take(which).rows.reshape(len(which), height, width)
        blocks = triangles(blocks) if height > width else blocks
        short.rows[short.row_indices(which)] = blocks.reshape(-1, width)
    return short


def _moments(bags: Bags, counts: Indices, kappas: Array) -> Run:
    """Return the means and the covariances' factors, given each bag's M or a reduction of it."""
    bags = _reduced(bags)
    firsts, roots = bags.offsets[:-1], np.sqrt(counts)[:, None]
    sums = summing_matrix(bags.offsets, bags.rows[:, 0]) @ bags.rows
    # A reflection puts all of the first column in the first row, and the others hold the scatter.
    # In an R, that has been done.
    pivots = (sums / roots + bags.rows[firsts]) / (roots + 1) * (counts == bags.sizes)[:, None]
    heights = (bags.sizes - 1) * (kappas > 0)
    rows = bags.rows[ranges(firsts + 1, heights), 1:]
    rows -= pivots[:, 1:].repeat(heights, axis=0)
    rows *= (kappas / np.sqrt(np.maximum(counts - 1, 1))).repeat(heights)[:, None]
    return sums[:, 1:] / counts[:, None], Bags(rows, offsets_of(heights))
