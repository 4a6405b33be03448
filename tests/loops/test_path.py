import numpy as np
import pytest
from scipy import sparse

import mil_socp as ms
from mil_socp.data.bags import Bags, as_bags, batches_of
from mil_socp.tuning.batch import EMILBatch, Path, Variant
from tests.support import random_bags

BAGS, Y = random_bags(n_bags=40, shift=2)
WEIGHTS = np.array([np.ones(40), np.arange(40) % 3])
VARIANTS = [
    Variant("mean"),
    Variant("ellipsoid", 0.5),
    Variant(ms.SoftMax(0.5)),
    Variant(ms.SoftMax(0.5), sign=-1),
]


def model_of(variant, weights, ridge):
    """The other direction is the plain model of the other class, at −w and −b."""
    score, shares = ms.PooledBags(BAGS, variant.pool), weights / weights.sum()
    return ms.EMIL(score, variant.sign * Y, lam=ridge, weights=shares, loss="logistic")


def batch_of(bags, y):
    runs = batches_of(as_bags(bags), most_rows=50)
    single = [Bags(run.rows.astype(np.float32), run.offsets) for run in runs]
    return EMILBatch(single, y, WEIGHTS)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_each_point_of_a_batch_has_the_logistic_emil_objective(form):
    batch = batch_of([form(bag) for bag in BAGS], Y)
    points = np.random.default_rng(0).normal(size=(4, 2, 5))
    (values, gradients), ends = batch.smoothed(points, VARIANTS, 0.1), batch.ends(points, VARIANTS)
    for k, fold in np.ndindex(4, 2):
        model, sign = model_of(VARIANTS[k], WEIGHTS[fold], 0.1), VARIANTS[k].sign
        *w, b = sign * ends[k][0][fold]
        slope = model.smoothed(np.array(w), b, 0.5)
        expected = sign * np.append(slope.w - slope.b * batch.means, slope.b)
        assert values[k, fold, 0] == pytest.approx(slope.value, rel=1e-5)
        np.testing.assert_allclose(gradients[k, fold], expected, atol=1e-5)
        np.testing.assert_allclose(ends[k][1][fold], sign * model.scores(np.array(w), b), atol=1e-5)


def test_a_path_ends_where_a_full_run_of_lbfgs_would():
    path = Path(batch_of(BAGS, Y))
    for ridge in (0.1, 0.01):
        planes = path.advance(ridge, VARIANTS[:3])[0].astype(float)
        for k, fold in np.ndindex(3, 2):
            model, plane = model_of(VARIANTS[k], WEIGHTS[fold], ridge), planes[k, fold]
            least = ms.LBFGS(tol=1e-9).run(model).objective
            assert model.objective(plane[:-1], plane[-1]) == pytest.approx(least, rel=1e-3)


def test_the_labels_of_held_out_bags_have_no_effect():
    variants = [*VARIANTS, Variant(ms.SoftMax(0.5), start="widest")]
    paths = (Path(batch_of(BAGS, y)) for y in (Y, np.where(WEIGHTS[1] == 0, -Y, Y)))
    first, second = (path.advance(0.01, variants)[0] for path in paths)
    np.testing.assert_array_equal(first[:, 1], second[:, 1])
    assert not np.allclose(first[:, 0], second[:, 0])
