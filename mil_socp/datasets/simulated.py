"""Seeded generators of simulated bags."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_count, check_number
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices

Seed = int | np.random.Generator | np.random.RandomState | None
Size = int | tuple[int, int]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SimulatedBags(BagData):
    """A `BagData` that also knows the truth about each instance.

    Attributes
    ----------
    instance_labels : list of ndarray, each of shape (n_i,)
        +1 for an instance that makes its bag positive, and -1 for the others.
    """

    instance_labels: list[Indices]


def make_witness_bags(
    n_bags: int = 100,
    *,
    bag_size: Size = 8,
    n_features: int = 10,
    shift: float = 3.0,
    shifted_features: int | Sequence[int] | None = None,
    n_witnesses: int = 1,
    positive_fraction: float = 0.5,
    random_state: Seed = None,
) -> SimulatedBags:
    """Simulate bags of standard normal instances, with a shifted witness in each positive bag.

    Parameters
    ----------
    n_bags : int
    bag_size : int or (int, int)
        The number of instances in a bag, or the least and the most.
    n_features : int
    shift : float
        What is added to each shifted column of a witness.
    shifted_features : int or sequence of int, optional
        The shifted columns, or how many of the first columns. The default is the first two.
    n_witnesses : int
        The number of shifted instances in a positive bag.
    positive_fraction : float
    random_state : int, Generator or None

    Returns
    -------
    SimulatedBags
        With labels of ±1, in random order.
    """
    columns = _shifted_columns(shifted_features, check_count("n_features", n_features))
    draw = Draw(n_bags, positive_fraction, bag_size, random_state)
    truth = draw.witnesses(n_witnesses)
    check_number("The size of shift", abs(shift), allow_zero=True)
    bags = draw.normal_bags(n_features)
    for bag, labels in zip(bags, truth, strict=True):
        bag[np.ix_(labels > 0, columns)] += shift
    return SimulatedBags(bags, draw.y, draw.ids, instance_labels=truth)


def make_spread_bags(
    n_bags: int = 100,
    *,
    bag_size: Size = 20,
    n_features: int = 2,
    spread: float = 3.0,
    positive_fraction: float = 0.5,
    random_state: Seed = None,
) -> BagData:
    """Simulate bags that differ in spread alone: the mean of every bag is zero, to rounding.

    Parameters
    ----------
    n_bags : int
    bag_size : int or (int, int)
        The number of instances in a bag, or the least and the most. At least 2.
    n_features : int
    spread : float
        The standard deviation of a positive bag's instances. A negative bag's is 1.
    positive_fraction : float
    random_state : int, Generator or None

    Returns
    -------
    BagData
        With labels of ±1, in random order.
    """
    spread = check_number("spread", spread)
    draw = Draw(n_bags, positive_fraction, bag_size, random_state, least=2)
    bags = draw.normal_bags(check_count("n_features", n_features))
    for bag, label in zip(bags, draw.y, strict=True):
        bag -= bag.mean(axis=0)
        bag *= spread if label > 0 else 1.0
    return BagData(bags, draw.y, draw.ids)


class Draw:
    """What every generator starts from: labels of ±1 in random order, and each bag's size."""

    rng: np.random.Generator
    ids: NDArray[np.str_]
    y: Indices
    sizes: Indices

    def __init__(self, n_bags: int, share: float, size: Size, seed: Seed, least: int = 1) -> None:
        if not (isinstance(share, Real) and 0 <= share <= 1):
            raise InputError(f"positive_fraction must be from 0 to 1, not {share!r}.")
        seed = seed.randint(2**31) if isinstance(seed, np.random.RandomState) else seed
        self.rng = np.random.default_rng(seed)
        numbers = np.arange(check_count("n_bags", n_bags))
        # Text, like the ids that are read from a file.
        self.ids = numbers.astype(str)
        self.y = self.rng.permutation(np.where(numbers < round(n_bags * share), 1, -1))
        self.sizes = self.counts("bag_size", size, n_bags, least)

    def counts(self, name: str, size: Any, how_many: int, least: int) -> Indices:
        """Draw from a setting that is one count, or the least and the most."""
        low, high = size if np.shape(size) == (2,) else (size, size)
        low = check_count(name, low, least=least)
        high = check_count(f"The upper end of {name}", high, least=low)
        return self.rng.integers(low, high, size=how_many, endpoint=True)

    def witnesses(self, count: int) -> list[Indices]:
        """Return each bag's instance labels, with the witnesses at random places."""
        if check_count("n_witnesses", count) > self.sizes.min():
            raise InputError(f"n_witnesses is {count}, but a bag has {self.sizes.min()} instances.")
        pairs = zip(self.sizes, self.y, strict=True)
        return [np.where(self.rng.permutation(size) < count, label, -1) for size, label in pairs]

    def normal_bags(self, n_features: int) -> list[Array]:
        """Return bags of standard normal instances."""
        ends, advice = np.cumsum(self.sizes), "Simulate them a batch at a time."
        require_memory(8.0 * ends[-1] * n_features, "The simulated bags", advice)
        return np.split(self.rng.standard_normal((ends[-1], n_features)), ends[:-1])


def _shifted_columns(features: Any, n_features: int) -> Indices:
    if features is None:
        features = min(2, n_features)
    columns = np.arange(int(features)) if isinstance(features, Integral) else np.asarray(features)
    valid = columns.dtype.kind in "iu" and columns.ndim == 1 and columns.size > 0
    if not valid or columns.min() < 0 or columns.max() >= n_features:
        raise InputError(
            f"shifted_features must be a count, or positions from 0 to {n_features - 1}, "
            f"not {features!r}."
        )
    return np.unique(columns)
