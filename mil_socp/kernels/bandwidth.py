"""Choose a bandwidth from the data, and notice one that does not suit them."""

import warnings
from collections.abc import Hashable, Iterable

import numpy as np

from mil_socp.exceptions import BandwidthWarning, Message
from mil_socp.kernels.functions import origin_of, squared_distances
from mil_socp.support.types import Array, Indices, Matrix

_SAMPLE = 500
# A sample is alone if its similarity to every different sample is below this.
_ALONE = 1e-3
_SAME = 1 - 1e-9


def median_squared_distance(samples: Matrix, weights: Array | None = None) -> float:
    """Take the median over distinct pairs of evenly spaced samples, or 1 if all are equal.

    `weights` say how many times each sample counts.
    """
    weights = np.ones(samples.shape[0]) if weights is None else weights
    rows = evenly_spaced(np.flatnonzero(weights), _SAMPLE)
    chosen, weights = samples[rows], weights[rows]
    chosen = chosen if (origin := origin_of(chosen)) is None else chosen - origin
    distances, squares = squared_distances(chosen, chosen), (chosen * chosen).sum(axis=1)
    # Each distance has a rounding error in proportion to its own two samples' size.
    distinct = np.triu(distances > 1e-12 * (squares[:, None] + squares), 1)
    if not distinct.any():
        return 1.0
    return weighted_median(distances[distinct], np.outer(weights, weights)[distinct])


def weighted_median(values: np.ndarray, weights: Array) -> float:
    """Return the median of `values`, each repeated as often as its weight says."""
    if weights.min() == weights.max():
        return float(np.median(values))
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    middle = np.searchsorted(totals, totals[-1] / 2 * np.array([1 - 1e-12, 1 + 1e-12]))
    return float(values[order[middle]].mean())


def evenly_spaced(rows: Indices, most: int) -> Indices:
    """Return at most so many of `rows`."""
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(np.intp)]


def bandwidth_fault(gram: Array, name: Hashable) -> str | None:
    """Say so if the Gram matrix is nearly the identity, or nearly constant."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    if len(gram) < 3 or not lengths.all():
        return None
    similarities = np.abs(gram) / lengths / lengths[:, None]
    if similarities.min() > _SAME:
        # A linear kernel on one column has cosines of ±1 too, but its entries vary.
        if gram.min() < _SAME * gram.max():
            return None
        symptom = "constant, so all samples look alike. Raise `gamma`"
    elif np.mean(np.where(similarities > _SAME, 0, similarities).max(axis=1) < _ALONE) > 0.9:
        symptom = "the identity, so nothing learnt carries over to new samples. Lower `gamma`"
    else:
        return None
    advice = "or let `gamma=None` choose the bandwidth"
    return f"The Gram matrix of {name!r} is nearly {symptom}, {advice}."


def warn_about_bandwidths(faults: Iterable[str | None]) -> None:
    """Give one `BandwidthWarning` for all that `bandwidth_fault` found."""
    if found := [fault for fault in faults if fault]:
        others = f" {len(found) - 1} more kernels have such a bandwidth." if found[1:] else ""
        warnings.warn(Message(f"{found[0]}{others}"), BandwidthWarning, stacklevel=4)


def warn_about_bandwidth(gram: Array, name: Hashable) -> None:
    """Give a `BandwidthWarning` if this Gram matrix earns one."""
    warn_about_bandwidths([bandwidth_fault(gram, name)])
