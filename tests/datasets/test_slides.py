import numpy as np
import pytest
from scipy.spatial.distance import pdist

from mil_socp.datasets import make_slide_bags
from mil_socp.exceptions import InputError

SMALL = {"bag_size": (200, 300), "n_features": 32, "witness_fraction": (0.02, 0.05)}


def lesion_offset(data):
    pairs = zip(data.bags, data.instance_labels, strict=True)
    return np.mean([x[z > 0].mean(0) - x[z < 0].mean(0) for x, z in pairs if z.max() > 0], axis=0)


def test_a_positive_slide_has_one_small_lesion():
    data = make_slide_bags(20, slides_per_case=2, random_state=0, **SMALL)
    assert {bag.dtype for bag in data.bags} == {np.dtype("float32")}
    assert list(data.metadata["case"].value_counts()) == [2] * 10
    assert list(data.y[::2]) == list(data.y[1::2])
    for label, truth, places in zip(data.y, data.instance_labels, data.coordinates, strict=True):
        assert truth.max() == label
        assert len(np.unique(places, axis=0)) == len(truth)
        if label > 0:
            assert 0.017 < np.mean(truth > 0) < 0.053
            assert pdist(places[truth > 0]).max() < pdist(places).max() / 2


def test_the_population_fixes_the_task():
    first, second, other = (
        lesion_offset(make_slide_bags(60, population=population, random_state=seed, **SMALL))
        for population, seed in ((0, 0), (0, 1), (1, 0))
    )
    assert np.linalg.norm(first) == pytest.approx(6, abs=0.7)
    assert first @ second > 30
    assert abs(first @ other) < 20


@pytest.mark.parametrize("fraction", [(0.1, 0.01), (0, 0.1), 2, "few"])
def test_a_bad_witness_fraction_is_refused(fraction):
    with pytest.raises(InputError, match="witness_fraction"):
        make_slide_bags(2, witness_fraction=fraction)
