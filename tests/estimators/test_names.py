"""What comes with names is matched by name, never by position."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.support import random_bags


def test_labels_from_groupby_follow_their_bag_ids():
    table = pd.DataFrame({"bag": list("bbaacc"), "x": range(6), "y": [1, 1, 0, 0, 0, 0]})
    data = ms.make_bags(table[["x"]], table.bag, table.groupby("bag").y.max())
    assert (data.bag_ids.tolist(), data.y.tolist()) == (["b", "a", "c"], [1, 0, 0])
    with pytest.raises(InputError, match="bag ids or just row numbers"):
        ms.make_bags(table[["x"]], [1, 1, 0, 0, 2, 2], pd.Series([0, 1, 0]))


def test_masked_rows_of_a_long_table_are_refused():
    with pytest.raises(InputError, match="masked"):
        ms.make_bags(np.ma.masked_equal([[1], [-999]], -999), ["a", "a"])


def test_the_columns_of_bag_data_are_matched_by_name():
    bags, y = random_bags()
    data = ms.BagData(bags, y, np.arange(len(y)), list("abcd"))
    turned = replace(data, bags=[bag[:, ::-1] for bag in bags], feature_names=list("dcba"))
    fitted = ms.EMILClassifier().fit(data, y)
    np.testing.assert_allclose(fitted.decision_function(turned), fitted.decision_function(bags))


def test_groups_in_a_series_follow_their_column_names():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)), columns=list("abcd"))
    groups = pd.Series({"d": "late", "c": "late", "b": "early", "a": "early"})
    fitted = ms.CKLClassifier(feature_groups=groups).fit(X, X.a > 0)
    assert fitted.relevance().iloc[0].idxmax() == "early"
