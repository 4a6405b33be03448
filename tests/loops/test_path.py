import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.data.bags import as_bags
from mil_socp.tuning.batch import EMILBatch
from mil_socp.tuning.path import follow_path
from tests.support import random_bags

BAGS, Y = random_bags(n_bags=40, shift=2)
WEIGHTS = np.column_stack([np.ones(40), np.arange(40) % 3])
KAPPAS = np.array([1.0, 0.5])


def model_of(column, ridge):
    weights = WEIGHTS[:, column] / WEIGHTS[:, column].sum()
    ellipsoids = ms.Ellipsoids.from_bags(BAGS, kappa=KAPPAS[column])
    return ms.EMIL(ellipsoids, Y, lam=ridge, weights=weights)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_column_of_a_batch_is_the_smoothed_emil_objective(form):
    batch = EMILBatch(as_bags([form(bag) for bag in BAGS]), Y, WEIGHTS, 0.5)
    points = np.random.default_rng(0).normal(size=(5, 2))
    values, gradients = batch.smoothed(points, KAPPAS, 0.1)
    for column, b in enumerate(batch.intercepts(points)):
        model, w = model_of(column, 0.1), points[:-1, column]
        slope = model.smoothed(w, b, 0.5)
        expected = np.append(slope.w - slope.b * batch.means, slope.b)
        assert values[column] == pytest.approx(slope.value, rel=1e-5)
        np.testing.assert_allclose(gradients[:, column], expected, atol=1e-5)
        scores = batch.scores(points, KAPPAS)[:, column]
        np.testing.assert_allclose(scores, model.scores(w, b), atol=1e-5)


def test_a_path_ends_where_a_full_run_of_lbfgs_would():
    batch, ridges = EMILBatch(as_bags(BAGS), Y, WEIGHTS, 0.5), [0.1, 0.025]
    for ridge, points in zip(ridges, follow_path(batch, KAPPAS, ridges, 15), strict=True):
        for column, b in enumerate(batch.intercepts(points)):
            model = model_of(column, ridge)
            full = ms.LBFGS(deltas=[0.5], tol=1e-9).run(model).history[-1].solution
            reached = model.smoothed(points[:-1, column], b, 0.5).value
            assert reached == pytest.approx(model.smoothed(full.w, full.b, 0.5).value, rel=1e-3)


def test_the_labels_of_held_out_bags_have_no_effect():
    flipped = np.where(WEIGHTS[:, 1] == 0, -Y, Y)
    batches = (EMILBatch(as_bags(BAGS), y, WEIGHTS, 0.5) for y in (Y, flipped))
    first, second = (next(follow_path(batch, KAPPAS, [0.01], 15)) for batch in batches)
    np.testing.assert_array_equal(first[:, 1], second[:, 1])
    assert not np.allclose(first[:, 0], second[:, 0])
