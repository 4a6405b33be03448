import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mil_socp.data.bags import as_bags, is_flat
from mil_socp.exceptions import InputError, MemoryLimitError

GOOD = np.ones((2, 3))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.empty((0, 3)), "Bag 1 is empty"),
        ([], "Bag 1 is empty"),
        ([[1, 2, 3], [1, np.nan, 3]], "Bag 1, instance 1 holds NaN in feature 1"),
        ([[1, 2, -np.inf]], "Bag 1, instance 0 holds infinity in feature 2"),
        (sparse.csr_array([[0, 0, 0], [0, 0, np.nan]]), "Bag 1, instance 1 holds NaN in feature 2"),
        (np.ones((2, 4)), "Bag 1 has 4 features, but bag 0 has 3"),
        (np.ones(3), r"Bag 1 has shape \(3,\)"),
        ([["a", "b", "c"]], "Bag 1 is not a table of numbers"),
        ([[1, 2, 3], [1, 2]], "Bag 1 is not a table of numbers"),
        (GOOD * 1j, "Bag 1 holds complex"),
        (np.ma.masked_equal([[1, 2, 3]], 2), "Bag 1, instance 0 is partly masked"),
    ],
)
def test_a_bad_bag_is_named_with_its_cause(bad, message):
    with pytest.raises(InputError, match=message):
        as_bags([GOOD, bad, GOOD])


@pytest.mark.parametrize(
    ("X", "message"), [([], "no bags"), (GOOD, r"\[X\]"), ({"a": GOOD}, "not a dict")]
)
def test_what_is_not_a_collection_of_bags_is_refused(X, message):
    with pytest.raises(InputError, match=message):
        as_bags(X)


def test_padding_is_dropped_where_masked_and_otherwise_explained():
    padded = np.arange(12.0).reshape(2, 3, 2)
    padded[1, 1:] = np.nan
    assert as_bags(np.ma.masked_invalid(padded)).sizes.tolist() == [3, 1]
    with pytest.raises(InputError, match=r"Bag 1, instance 1 is all NaN.*strip"):
        as_bags(padded)


def test_frames_are_matched_by_column_name():
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]})
    bags = as_bags([frame, frame[["b", "a"]]])
    assert bags.feature_names == ("a", "b")
    np.testing.assert_array_equal(bags[0], bags[1])
    with pytest.raises(InputError, match=r"Bag 1 .* \['b', 'c'\]"):
        as_bags([frame, frame.rename(columns={"b": "c"})])


def test_every_container_of_bags_is_told_from_a_table():
    ragged = [GOOD, GOOD[:1]]
    boxed = np.empty(2, dtype=object)
    boxed[:] = ragged
    for X in (ragged, tuple(ragged), boxed, pd.Series(ragged), [b.tolist() for b in ragged]):
        assert not is_flat(X)
        assert as_bags(X).sizes.tolist() == [2, 1]
    assert len(as_bags(iter(ragged))) == 2
    assert all(map(is_flat, (GOOD, GOOD.tolist(), sparse.dok_array(GOOD), pd.DataFrame(GOOD))))


def test_bags_past_the_memory_limit_are_refused(monkeypatch):
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "0.0001")
    with pytest.raises(MemoryLimitError, match=r"0\.8 MB.*from_stream"):
        as_bags([np.zeros((100, 100))] * 10)
