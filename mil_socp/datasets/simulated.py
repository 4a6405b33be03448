"""Seeded generators of bags: of normal instances, digit images, time series and slides' tiles."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mil_socp.data.bag_data import BagData
from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_choice, check_count, check_number, check_seed
from mil_socp.support.resources import require_memory
from mil_socp.support.types import Array, Indices, Seed

Size = int | tuple[int, int]
_DIGITS_CREDIT = "Optical Recognition of Handwritten Digits: Alpaydin and Kaynak 1998; UCI"
# The share of defects that strike a second sensor as well.
_SECOND_STRIKE = 0.15
_TISSUES, _NOISE_RANK, _TILE_PIXELS = 6, 16, 256
# Standard deviations on each feature, where the noise has 1.
_BETWEEN_TISSUES, _BETWEEN_CASES, _BETWEEN_SLIDES = 0.5, 0.08, 0.06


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
) -> BagData:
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
    BagData
        With labels of ±1 in random order, and `instance_labels` of +1 for the witnesses.
    """
    check_count("n_features", n_features)
    given = min(2, n_features) if shifted_features is None else shifted_features
    columns = np.unique(range(int(given)) if isinstance(given, Integral) else given)
    if not columns.size or not set(columns) <= set(range(n_features)):
        raise InputError(f"shifted_features must be a count or positions below {n_features}.")
    draw = Draw(n_bags, positive_fraction, bag_size, random_state)
    truth = draw.witnesses(n_witnesses)
    check_number("The size of shift", abs(shift), allow_zero=True)
    bags = draw.normal_bags(n_features)
    for bag, labels in zip(bags, truth, strict=True):
        bag[np.ix_(labels > 0, columns)] += shift
    return BagData(bags, draw.y, draw.ids, instance_labels=truth)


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

    def __init__(self, n_bags: int, share: float, size: Size, seed: Seed, least: int = 1) -> None:
        if not (isinstance(share, Real) and 0 <= share <= 1):
            raise InputError(f"positive_fraction must be from 0 to 1, not {share!r}.")
        self.rng: np.random.Generator = check_seed(seed)
        numbers = np.arange(check_count("n_bags", n_bags))
        # Text, like the ids that are read from a file.
        self.ids: NDArray[np.str_] = numbers.astype(str)
        self.y: Indices = self.rng.permutation(np.where(numbers < round(n_bags * share), 1, -1))
        self.sizes: Indices = self.counts("bag_size", size, n_bags, least)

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


def make_digit_bags(
    n_bags: int = 100,
    *,
    subset: str = "train",
    digit: int = 9,
    bag_size: Size = (4, 8),
    n_witnesses: int = 1,
    positive_fraction: float = 0.5,
    random_state: Seed = None,
) -> BagData:
    """Draw bags of real 8 × 8 digit images. A bag is positive if it holds `digit`.

    No download is needed. The two subsets never share an image, whatever their seeds. Within a
    subset, an image is used again only once all the others of its kind have been used.

    Parameters
    ----------
    n_bags : int
    subset : {"train", "test"}
        Draw from the first or the second half of the 1,797 images.
    digit : int
    bag_size : int or (int, int)
        The number of images in a bag, or the least and the most.
    n_witnesses : int
        The number of images of `digit` in a positive bag.
    positive_fraction : float
    random_state : int, Generator or None

    Returns
    -------
    BagData
        Each instance is 64 pixels from 0 to 1; ``instance.reshape(8, 8)`` is the image.
    """
    from sklearn.datasets import load_digits

    half = ("train", "test").index(check_choice("subset", subset, ("train", "test")))
    if digit not in range(10):
        raise InputError(f"digit must be a whole number from 0 to 9, not {digit!r}.")
    draw = Draw(n_bags, positive_fraction, bag_size, random_state)
    truth = draw.witnesses(n_witnesses)

    digits = load_digits()
    pool = np.array_split(np.arange(len(digits.target)), 2)[half]
    is_witness = np.concatenate(truth) > 0
    chosen = np.empty(len(is_witness), dtype=np.intp)
    for wanted in (True, False):
        images = draw.rng.permutation(pool[(digits.target[pool] == digit) == wanted])
        places = np.flatnonzero(is_witness == wanted)
        chosen[places] = np.resize(images, len(places))
    bags = np.split(digits.data[chosen] / 16, np.cumsum(draw.sizes)[:-1])
    names = list(digits.feature_names)
    return BagData(bags, draw.y, draw.ids, names, _DIGITS_CREDIT, instance_labels=truth)


def make_wheel_bags(
    n_bags: int = 100,
    *,
    n_sensors: int = 8,
    length: Size = (30, 50),
    defect: float = 0.5,
    noise: float = 0.05,
    positive_fraction: float = 0.5,
    random_state: Seed = None,
) -> BagData:
    """Simulate the vertical force of train wheels as they pass sensors in the track.

    A bag is a wheel, and an instance is one sensor's series: a plateau, whose height is the
    wheel's load, with a slow sway and noise. A defect adds a short, ringing impact to one
    sensor's series, or in 15% of defective wheels to two. The setting is that of Krummenacher,
    Ong and Buhmann (2013), §5; the shapes are invented, and not fitted to measurements.

    Parameters
    ----------
    n_bags : int
    n_sensors : int
    length : int or (int, int)
        The least and the most samples in a series. At least 8.
    defect : float
        The typical height of an impact, where the typical load is 1.
    noise : float
        The standard deviation of the noise on each sample.
    positive_fraction : float
    random_state : int, Generator or None

    Returns
    -------
    BagData
        Each bag is a list of `n_sensors` arrays of shape (length,). Defective wheels are +1.
    """
    defect = check_number("defect", defect, allow_zero=True)
    noise = check_number("noise", noise, allow_zero=True)
    draw = Draw(n_bags, positive_fraction, check_count("n_sensors", n_sensors), random_state)
    rng, truth, bags = draw.rng, draw.witnesses(1), []
    for label, struck in zip(draw.y, truth, strict=True):
        if label > 0 and n_sensors > 1 and rng.random() < _SECOND_STRIKE:
            struck[rng.choice(np.flatnonzero(struck < 0))] = 1
        load = rng.uniform(0.9, 1.1)
        series = zip(draw.counts("length", length, n_sensors, 8), struck > 0, strict=True)
        bags.append([_force(samples, load, defect * hit, noise, rng) for samples, hit in series])
    return BagData(bags, draw.y, draw.ids, instance_labels=truth)


def _force(
    samples: int, load: float, impact: float, noise: float, rng: np.random.Generator
) -> Array:
    time = np.linspace(0, 1, samples)
    plateau = (np.tanh((time - 0.15) / 0.05) - np.tanh((time - 0.85) / 0.05)) / 2
    sway = 0.04 * np.sin(2 * np.pi * (rng.uniform(1, 2) * time + rng.random()))
    since = time - time[int(rng.uniform(0.25, 0.65) * samples)]
    ringing = (since >= 0) * np.exp(-np.abs(since) / 0.1) * np.cos(2 * np.pi * since / 0.16)
    force = plateau * (load + sway) + impact * rng.uniform(0.6, 1.4) * ringing
    return force + noise * rng.standard_normal(samples)


def make_slide_bags(
    n_bags: int = 100,
    *,
    bag_size: Size = (500, 1500),
    n_features: int = 256,
    shift: float = 6.0,
    witness_fraction: tuple[float, float] = (0.003, 0.03),
    slides_per_case: int = 1,
    positive_fraction: float = 0.5,
    population: int = 0,
    random_state: Seed = None,
) -> BagData:
    """Simulate slides of tissue, as bags of tiles that each have an embedding and a position.

    A tile is one of six kinds of tissue, plus correlated noise of variance 1, plus a small offset
    for its case and one for its slide. Each slide has its own mix of tissues. A positive slide has
    one lesion: neighbouring tiles that are moved along one direction. The model is invented, and
    not fitted to real slides.

    Parameters
    ----------
    n_bags : int
    bag_size : int or (int, int)
        The number of tiles in a slide, or the least and the most.
    n_features : int
    shift : float
        How far a witness is moved.
    witness_fraction : (float, float)
        The least and the most of a positive slide that is lesion, drawn evenly in the logarithm.
        A lesion has at least one tile.
    slides_per_case : int
        The slides of a case (a patient) share their label and an offset.
    positive_fraction : float
        The share of the cases that are positive.
    population : int
        Seeds the tissues, the noise's correlations and the lesions' direction. Calls that differ
        in `random_state` alone give new slides for the same task.
    random_state : int, Generator or None

    Returns
    -------
    BagData
        Bags in float32, with labels of ±1, each tile's `coordinates` in pixels, and the column
        "case" in `metadata`.
    """
    width = check_count("n_features", n_features)
    check_number("shift", shift, allow_zero=True)
    low, high = (check_number("witness_fraction", end) for end in np.resize(witness_fraction, 2))
    if not low <= high <= 1:
        raise InputError(f"witness_fraction must rise within (0, 1], but is {witness_fraction!r}.")
    check_count("slides_per_case", slides_per_case)
    case = np.arange(check_count("n_bags", n_bags)) // slides_per_case
    draw = Draw(int(case[-1]) + 1, positive_fraction, bag_size, random_state)
    rng, y, sizes = draw.rng, draw.y[case], draw.counts("bag_size", bag_size, n_bags, 1)
    require_memory(4.0 * sizes.sum() * width, "The simulated slides", "Simulate fewer at a time.")

    # The second number keeps this stream apart from that of an equal random_state.
    fixed = np.random.default_rng([check_count("population", population, least=0), 1])
    tissues = _BETWEEN_TISSUES * fixed.standard_normal((_TISSUES, width))
    mixing = (fixed.standard_normal((_NOISE_RANK, width)) / np.sqrt(_NOISE_RANK)).astype(np.float32)
    direction = fixed.standard_normal(width)
    direction *= shift / np.linalg.norm(direction)

    offsets = _BETWEEN_CASES * rng.standard_normal((len(draw.y), width))[case]
    offsets += _BETWEEN_SLIDES * rng.standard_normal(offsets.shape)
    bags, coordinates, truth = [], [], []
    for size, label, offset in zip(sizes, y, offsets, strict=True):
        places = _outline(size, rng)
        bag = rng.standard_normal((size, width), dtype=np.float32)
        bag += rng.standard_normal((size, _NOISE_RANK), dtype=np.float32) @ mixing
        bag *= 0.5**0.5
        bag += (tissues + offset).astype(np.float32)[_regions(places, rng)]
        count = max(1, round(size * low * (high / low) ** rng.random())) * (label > 0)
        lesion = np.argsort(np.linalg.norm(places - places[rng.integers(size)], axis=1))[:count]
        bag[lesion] += direction
        bags.append(bag)
        coordinates.append(_TILE_PIXELS * places)
        truth.append(np.where(np.isin(np.arange(size), lesion), 1, -1))
    ids = np.array([f"slide{number:03}" for number in range(n_bags)])
    cases = pd.DataFrame({"case": [f"case{number:03}" for number in case]})
    return BagData(bags, y, ids, instance_labels=truth, metadata=cases, coordinates=coordinates)


def _outline(size: int, rng: np.random.Generator) -> Array:
    """Return the `size` cells of a grid that lie within a wavy, rounded outline."""
    reach = int(np.sqrt(size)) + 1
    x, y = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    waves = np.sin(np.outer(np.arctan2(y, x), (2, 3, 5)) + rng.uniform(0, 2 * np.pi, 3))
    inside = np.sort(np.argsort(np.hypot(x, y) * (1 + waves @ (0.2, 0.1, 0.05)))[:size])
    places = np.column_stack([x, y])[inside]
    return (places - places.min(axis=0)).astype(float)


def _regions(places: Array, rng: np.random.Generator) -> Indices:
    """Give the tissues, in a random mix, to bands that run across the slide."""
    counts = rng.multinomial(len(places), rng.dirichlet(np.ones(_TISSUES)))
    ranks = np.argsort(np.argsort(places @ rng.normal(size=2)))
    return np.repeat(np.arange(_TISSUES), counts)[ranks]
