"""Simulated slides: large bags of embeddings, of which a few are witnesses."""

import numpy as np
import pandas as pd

from mil_socp.data.bag_data import BagData
from mil_socp.datasets.simulated import Draw, Size
from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_count, check_number
from mil_socp.support.memory import require_memory
from mil_socp.support.types import Array, Indices, Seed

_TISSUES, _NOISE_RANK, _TILE_PIXELS = 6, 16, 256
# Standard deviations on each feature, where the noise has 1.
_BETWEEN_TISSUES, _BETWEEN_CASES, _BETWEEN_SLIDES = 0.5, 0.08, 0.06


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
