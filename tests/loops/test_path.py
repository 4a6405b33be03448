import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.data.bags import Bags, as_bags, batches_of
from mil_socp.models.poolings import Spread
from mil_socp.tuning.batch import EMILBatch
from mil_socp.tuning.path import Path
from tests.support import random_bags

BAGS, Y = random_bags(n_bags=40, shift=2)
WEIGHTS = np.array([np.ones(40), np.arange(40) % 3])
POOLINGS = [Spread(1.0), Spread(0.5), ms.SoftMax(0.5)]
COLUMNS = [(pooling, weights) for pooling in POOLINGS for weights in WEIGHTS]


def model_of(column, ridge):
    pooling, weights = COLUMNS[column]
    return ms.EMIL(ms.PooledBags(BAGS, pooling), Y, lam=ridge, weights=weights / weights.sum())


def batch_of(bags, y, weights):
    parts = batches_of(as_bags(bags), most_rows=500 if bags[0].shape[0] > 50 else 50)
    single = [Bags(part.rows.astype(np.float32), part.offsets) for part in parts]
    return EMILBatch(single, y, weights)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_column_of_a_batch_is_the_smoothed_emil_objective(form):
    batch = batch_of([form(bag) for bag in BAGS], Y, WEIGHTS)
    points = np.random.default_rng(0).normal(size=(5, 6))
    values, gradients = batch.smoothed(points, POOLINGS, 0.1)
    for column, b in enumerate(batch.intercepts(points)):
        model, w = model_of(column, 0.1), points[:-1, column]
        slope = model.smoothed(w, b, 0.5)
        expected = np.append(slope.w - slope.b * batch.means, slope.b)
        assert values[column] == pytest.approx(slope.value, rel=1e-5)
        np.testing.assert_allclose(gradients[:, column], expected, atol=1e-5)
        scores = batch.scores(points, POOLINGS)[column]
        np.testing.assert_allclose(scores, model.scores(w, b), atol=1e-5)


def test_a_path_ends_where_a_full_run_of_lbfgs_would():
    path = Path(batch_of(BAGS, Y, WEIGHTS), POOLINGS)
    for ridge in (0.1, 0.025):
        for column, plane in enumerate(path.advance(ridge, 15)[0].reshape(6, -1)):
            model = model_of(column, ridge)
            full = ms.LBFGS(deltas=[0.5], tol=1e-9).run(model).history[-1].solution
            reached = model.smoothed(plane[:-1], plane[-1], 0.5).value
            assert reached == pytest.approx(model.smoothed(full.w, full.b, 0.5).value, rel=1e-3)


@pytest.mark.parametrize("sizes", [(1, 7), (200, 220)], ids=["small", "large"])
def test_the_labels_of_held_out_bags_have_no_effect(sizes):
    bags, y = random_bags(n_bags=40, sizes=sizes, shift=8)
    flipped = np.where(WEIGHTS[1] == 0, -y, y)
    paths = (Path(batch_of(bags, labels, WEIGHTS), POOLINGS) for labels in (y, flipped))
    first, second = (path.advance(0.01, 15)[0] for path in paths)
    np.testing.assert_array_equal(first[:, 1], second[:, 1])
    assert not np.allclose(first[:, 0], second[:, 0])
