"""Bags of the handwritten digits that come with scikit-learn."""

import numpy as np

from mil_socp.datasets.simulated import Draw, Seed, SimulatedBags, Size
from mil_socp.exceptions import InputError
from mil_socp.support.checks import check_choice

CREDIT = "Optical Recognition of Handwritten Digits: Alpaydin and Kaynak 1998; UCI"


def make_digit_bags(
    n_bags: int = 100,
    *,
    subset: str = "train",
    digit: int = 9,
    bag_size: Size = (4, 8),
    n_witnesses: int = 1,
    positive_fraction: float = 0.5,
    random_state: Seed = None,
) -> SimulatedBags:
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
    SimulatedBags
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
    return SimulatedBags(bags, draw.y, draw.ids, names, CREDIT, instance_labels=truth)
