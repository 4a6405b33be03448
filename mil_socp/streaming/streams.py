"""Take bags one at a time, and keep only their centres and factors."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.data.bags import Bags, as_bags, is_flat
from mil_socp.data.factors import Factors, covariance_factors
from mil_socp.data.segments import means_by_segment, offsets_of, stack_rows
from mil_socp.exceptions import InputError
from mil_socp.streaming.store import Directory, FactorStore, batch_bytes, build_store
from mil_socp.support.checks import check_number, check_weights
from mil_socp.support.types import Matrix

# Python and SciPy spend about this many bytes on holding a bag, however small it is.
_BAG_OVERHEAD = 1000


class StreamKappa:
    """κ for bags whose number is not known yet: a number, one a bag, or a function of the bag."""

    def __init__(self, kappa: Any) -> None:
        if callable(kappa):
            self._kappa = kappa
        elif np.ndim(kappa) == 0:
            self._kappa = check_number("kappa", kappa, allow_zero=True)
        else:
            self._kappa = check_weights(kappa, len(kappa), "bag", name="kappa")

    def of(self, index: int, bag: Any) -> float:
        """Return κ for the bag at this place in the stream."""
        if callable(self._kappa):
            return check_number(f"The kappa of bag {index}", self._kappa(bag), allow_zero=True)
        if isinstance(self._kappa, float):
            return self._kappa
        if index >= len(self._kappa):
            raise InputError(f"kappa holds {len(self._kappa)} numbers, so bag {index} has none.")
        return float(self._kappa[index])

    def check_total(self, count: int) -> None:
        """Refuse an array that does not hold one κ for each of `count` bags."""
        if isinstance(self._kappa, np.ndarray):
            check_weights(self._kappa, count, "bag", name="kappa")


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


def factor_stream(stream: Any, kappa: Any, directory: Directory | None) -> tuple[Matrix, Factors]:
    """Return the centres and factors of whole bags, which are taken a few megabytes at a time."""
    return build_store(partial(store_bags, stream, StreamKappa(kappa)), directory)


def store_bags(stream: Any, kappa: StreamKappa, store: FactorStore) -> None:
    """Factor the bags into `store`."""
    limit, held = batch_bytes(), 0
    batch: list[Matrix] = []
    scales: list[float] = []

    def flush() -> None:
        bags = Bags(stack_rows(batch), offsets_of([bag.shape[0] for bag in batch]))
        centres = means_by_segment(bags.instances, bags.offsets)
        store.append(centres, covariance_factors(bags, np.array(scales)))
        batch.clear()
        scales.clear()

    for index, bag in enumerate(checked_bags(stream)):
        batch.append(bag.instances)
        scales.append(kappa.of(index, bag.instances))
        held += (16 if sparse.issparse(bag.instances) else 8) * bag.instances.size + _BAG_OVERHEAD
        if held >= limit:
            flush()
            held = 0
    if batch:
        flush()
    kappa.check_total(store.count)
