"""Descent through a sample of each large bag."""

import numpy as np
import pytest

import mil_socp as ms
from mil_socp.loops.descent import Descent, Sample, SampledDescent, descent_for
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.poolings import Spread

RNG = np.random.default_rng(0)
Y = np.resize([1, -1], 30)
BAGS = [RNG.normal(size=(size, 6)) for size in (1, 20, *RNG.integers(200, 400, 28))]
for bag in BAGS[::2]:
    bag[:8, :2] += [3, -3]
TARGETS = Y + RNG.normal(0, 0.3, 30)
POOLINGS = [ms.SoftMax(0.5), "max", ms.TopK(40.5), Spread(RNG.uniform(2, 3, 30))]
SETTINGS = {
    "hinge": {"y": Y},
    "squared": {"y": TARGETS, "loss": "squared"},
    "cox": {"y": np.column_stack([np.arange(30) % 3 > 0, np.exp(-TARGETS)]), "loss": "cox"},
    "sparse": {"y": Y, "loss": "logistic", "l1": 1.0, "bounds": (0, None)},
}
START = Hyperplane(np.array([0.5, 0, 0.1, 0, 0.1, 0]), -1.0)


@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_sample_has_the_exact_value_and_gradient_where_it_was_taken(pooling):
    model = ms.EMIL(ms.PooledBags(BAGS, pooling), Y)
    found, exact = (each.smoothed(START.w, -1, 0.5) for each in (Sample(model, START.w), model))
    assert (found.value, found.b) == pytest.approx((exact.value, exact.b))
    np.testing.assert_allclose(found.w, exact.w)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize("pooling", POOLINGS)
def test_it_never_rises_and_ends_where_plain_descent_does(pooling, name):
    def value(point):
        return model.smoothed(point.w, point.b, 0.5).value + model.penalty.l1 * abs(point.w).sum()

    model, path = ms.EMIL(ms.PooledBags(BAGS, pooling), **SETTINGS[name]), []
    settings = {"delta": 0.5 / model.datafit.unit, "tol": 1e-5, "max_iter": 200}
    end = SampledDescent(model).run(START, watch=lambda at: path.append(value(at())), **settings)
    plain = Descent(model).run(START, **settings)
    assert np.diff(path).max() <= 1e-9
    assert value(end) <= 1.01 * value(plain)
    assert (end.w == 0).any() == (name == "sparse")


def test_only_large_and_tall_bags_are_sampled():
    def kind(*shape):
        bags = ms.PooledBags(np.zeros(shape, np.float32), "max")
        return type(descent_for(ms.EMIL(bags, np.resize([1, -1], shape[0]))))

    assert kind(8, 8000, 64) is SampledDescent
    assert kind(8, 800, 64) is kind(800, 80, 64) is Descent


def test_witnesses_that_the_covariances_sample_misses_are_still_found(monkeypatch):
    monkeypatch.setattr("mil_socp.models.emil._FEW_COLUMNS", 1)
    rng, line = np.random.default_rng(1), np.full(32, 32**-0.5)
    bags = rng.standard_normal((40, 4000, 32), dtype=np.float32)
    bags[::2, 1:21] += 5 * line
    # Only the spread tells the classes apart.
    bags -= bags.mean(axis=1, keepdims=True)
    model = ms.EMIL(ms.PooledBags(bags, ms.SoftMax(0.5)), np.resize([1, -1], 40))
    assert model.stride == 25
    for sampled, side in zip(model.scatters, (bags[::2], bags[1::2]), strict=True):
        rows = side[:, ::25].reshape(-1, 32)
        np.testing.assert_allclose(sampled, rows.T @ rows / len(rows), atol=1e-4)
    start = ms.LBFGS().initial(model).w
    assert start @ line > 0.9 * np.linalg.norm(start)
