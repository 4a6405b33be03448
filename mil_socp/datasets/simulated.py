"""Seeded generators of simulated bags."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from mil_socp.data.bag_data import BagData
from mil_socp.data.segments import offsets_of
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
    rng = as_generator(random_state)
    columns = _shifted_columns(shifted_features, check_count("n_features", n_features))
    y = draw_labels(n_bags, positive_fraction, rng)
    sizes = draw_sizes("bag_size", bag_size, n_bags, rng)
    truth = draw_witnesses(y, sizes, n_witnesses, rng)
    check_number("The size of shift", abs(shift), allow_zero=True)
    bags = _normal_bags(sizes, n_features, rng)
    for bag, labels in zip(bags, truth, strict=True):
        bag[np.ix_(labels > 0, columns)] += shift
    return SimulatedBags(bags, y, numbered_ids(n_bags), instance_labels=truth)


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
    rng = as_generator(random_state)
    spread = check_number("spread", spread)
    y = draw_labels(n_bags, positive_fraction, rng)
    sizes = draw_sizes("bag_size", bag_size, n_bags, rng, least=2)
    bags = _normal_bags(sizes, check_count("n_features", n_features), rng)
    for bag, label in zip(bags, y, strict=True):
        bag -= bag.mean(axis=0)
        bag *= spread if label > 0 else 1.0
    return BagData(bags, y, numbered_ids(n_bags))


def as_generator(random_state: Seed) -> np.random.Generator:
    """Return a generator for a seed in NumPy's or scikit-learn's manner."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    return np.random.default_rng(random_state)


def numbered_ids(n_bags: int) -> Any:
    """Return the ids "0", "1", ..., which are text like those read from a file."""
    return np.array([str(index) for index in range(n_bags)])


def draw_labels(n_bags: int, positive_fraction: float, rng: np.random.Generator) -> Indices:
    """Return labels of ±1 in random order, with that share of them positive."""
    check_count("n_bags", n_bags)
    if not (isinstance(positive_fraction, Real) and 0 <= positive_fraction <= 1):
        raise InputError(f"positive_fraction must be from 0 to 1, not {positive_fraction!r}.")
    return rng.permutation(np.where(np.arange(n_bags) < round(n_bags * positive_fraction), 1, -1))


def draw_sizes(
    name: str, size: Any, count: int, rng: np.random.Generator, *, least: int = 1
) -> Indices:
    """Return `count` sizes from a setting that is one size, or the least and the most."""
    low, high = size if np.shape(size) == (2,) else (size, size)
    low = check_count(name, low, least=least)
    high = check_count(f"The upper end of {name}", high, least=low)
    return rng.integers(low, high, size=count, endpoint=True)


def draw_witnesses(
    y: Indices, sizes: Indices, n_witnesses: int, rng: np.random.Generator
) -> list[Indices]:
    """Return each bag's instance labels, with the witnesses at random places."""
    if check_count("n_witnesses", n_witnesses) > sizes.min():
        raise InputError(f"n_witnesses is {n_witnesses}, but a bag has {sizes.min()} instances.")
    return [
        np.where(rng.permutation(size) < n_witnesses, label, -1)
        for size, label in zip(sizes, y, strict=True)
    ]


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


def _normal_bags(sizes: Indices, n_features: int, rng: np.random.Generator) -> list[Array]:
    offsets = offsets_of(sizes)
    require_memory(
        8.0 * offsets[-1] * n_features, "The simulated bags", "Simulate them a batch at a time."
    )
    return np.split(rng.standard_normal((offsets[-1], n_features)), offsets[1:-1])
