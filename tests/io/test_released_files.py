"""Files that the first release wrote from simulated bags. They are never made again."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from tests.support import brute_force_scores

RELEASED = Path(__file__).parent / "released"
TRUTH = json.loads((RELEASED / "simulated_bags.json").read_text())
BAGS = [np.array(bag) for bag in TRUTH["bags"]]
W = np.array([0.5, -1.0, 2.0])


@pytest.mark.parametrize(
    "pattern", ["dense.npz", "sparse.npz", "dense.parquet", "dense.svm", "dense.arff", "shards/*"]
)
def test_files_of_bags_open_whole(pattern):
    parts = [ms.read_bags(path) for path in sorted(RELEASED.glob(pattern))]
    bags = [sparse.csr_array(bag).toarray().tolist() for part in parts for bag in part.bags]
    assert bags == TRUTH["bags"]
    assert [label for part in parts for label in part.y] == TRUTH["y"]
    assert [name for part in parts for name in part.bag_ids] == TRUTH["bag_ids"]
    assert parts[0].feature_names == TRUTH["feature_names"]


@pytest.mark.parametrize("name", ["dense_store", "sparse_store"])
def test_stores_of_ellipsoids_open(name):
    scores = ms.Ellipsoids.open(RELEASED / name).scores(W, 1)
    np.testing.assert_allclose(scores, brute_force_scores(BAGS, W, 1, 2))


def test_a_streamed_table_opens_with_its_labels_and_rule():
    streamed, rule = ms.StreamedBags.open(RELEASED / "table_store"), ms.GaussianKappa(0.2)
    expected = brute_force_scores(BAGS, W, 1, np.array([rule(bag) for bag in BAGS]))
    np.testing.assert_allclose(streamed.ellipsoids.scores(W, 1), expected)
    assert (streamed.kappa, streamed.feature_names) == (rule, TRUTH["feature_names"])
    assert (streamed.y.tolist(), streamed.bag_ids.tolist()) == (TRUTH["y"], TRUTH["bag_ids"])
