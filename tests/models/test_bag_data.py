import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from mil_socp.data.bag_data import make_bags
from mil_socp.exceptions import InputError

X = np.arange(8.0).reshape(4, 2)
IDS = ["7", "007", "7", "a"]


@pytest.mark.parametrize("y", [[1, 0, 1, 2], [1, 0, 2], {"a": 2, "7": 1, "007": 0}])
def test_rows_are_gathered_in_order_of_first_appearance(y):
    data = make_bags(pd.DataFrame(X, columns=["p", "q"]), IDS, y)
    assert [bag.tolist() for bag in data.bags] == [[[0, 1], [4, 5]], [[2, 3]], [[6, 7]]]
    assert (data.bag_ids.tolist(), data.y.tolist()) == (["7", "007", "a"], [1, 0, 2])
    assert data.feature_names == ["p", "q"]
    assert repr(data) == "BagData(3 bags, 4 instances, 2 features)"


def test_sparse_rows_stay_sparse_and_dense_ones_are_copied():
    assert sparse.issparse(make_bags(sparse.coo_array(X), IDS).bags[0])
    assert not np.shares_memory(make_bags(X, [0, 0, 1, 1]).bags[0], X)


@pytest.mark.parametrize(
    ("ids", "y", "message"),
    [
        (IDS, [1, 0, 0, 1], "Bag '7' has conflicting labels: 1 on row 0 and 0 on row 2"),
        (IDS, [1, np.nan, 1, 0], "Bag '007' has a missing label"),
        (IDS, {"7": 1}, "Bag '007' has no label"),
        (IDS, [1, 0], "one label a row"),
        (["a", None, "a", "b"], None, "Row 1 has no bag id"),
        (IDS[:3], None, "X has 4 rows"),
    ],
)
def test_bad_input(ids, y, message):
    with pytest.raises(InputError, match=message):
        make_bags(X, ids, y)


def test_series_whose_rows_are_in_another_order_are_refused():
    table = pd.DataFrame(X).assign(bag=IDS, y=[1, 0, 1, 0])
    with pytest.raises(InputError, match="order of their index"):
        make_bags(table[[0, 1]], table.bag[::-1], table.y[::-1])
