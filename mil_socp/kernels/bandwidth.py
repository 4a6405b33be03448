"""Choose a bandwidth from the data, and notice one that does not suit them."""

import warnings
from typing import Any

import numpy as np

from mil_socp.exceptions import BandwidthWarning
from mil_socp.kernels.functions import squared_distances
from mil_socp.support.types import Array, Matrix

_SAMPLE = 500
# A sample is alone if its similarity to every different sample is below this.
_ALONE = 1e-3
_SAME = 1 - 1e-9


def median_squared_distance(samples: Matrix) -> float:
    """Take the median over distinct pairs of evenly spaced samples, or 1 if all are equal."""
    count = samples.shape[0]
    chosen = samples[np.linspace(0, count - 1, min(count, _SAMPLE)).astype(int)]
    distances = squared_distances(chosen, chosen)
    distinct = distances[distances > 1e-12 * distances.max()]
    return float(np.median(distinct)) if distinct.size else 1.0


def warn_about_bandwidth(gram: Array, kernel: Any) -> None:
    """Give a `BandwidthWarning` if the Gram matrix is nearly the identity, or nearly constant."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 0))
    if len(gram) < 3 or not lengths.all():
        return
    similarities = np.abs(gram) / lengths / lengths[:, None]
    if similarities.min() > _SAME:
        # A linear kernel on one column has cosines of ±1 too, but its entries vary.
        if gram.min() < _SAME * gram.max():
            return
        symptom = "constant, so all samples look alike. Raise gamma"
    elif np.mean(np.where(similarities > _SAME, 0, similarities).max(axis=1) < _ALONE) > 0.9:
        symptom = "the identity, so nothing learnt carries over to new samples. Lower gamma"
    else:
        return
    warnings.warn(
        f"The Gram matrix of {kernel!r} is nearly {symptom}, or let gamma=None choose the "
        "bandwidth.",
        BandwidthWarning,
        stacklevel=2,
    )
