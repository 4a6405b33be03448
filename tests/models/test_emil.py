import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.support import brute_force_objective, random_bags, random_model


@given(seed=st.integers(0, 999))
def test_the_objective_is_equation_6(seed):
    rng = np.random.default_rng(seed)
    bags, y = random_bags(seed)
    w, weights = rng.normal(size=4), rng.uniform(size=len(y))
    model = ms.EMIL(ms.Ellipsoids.from_bags(bags, kappa=1.5), y, lam=0.3, weights=weights)
    expected = brute_force_objective(bags, y, w, 0.2, 0.3, kappa=1.5, weights=weights)
    assert model.objective(w, 0.2) == pytest.approx(expected)


@given(seed=st.integers(0, 999), delta=st.sampled_from([1.0, 0.1]))
def test_the_gradient_matches_finite_differences(seed, delta):
    model, x = random_model(seed), np.random.default_rng(seed).normal(size=5)
    slope = model.smoothed(x[:-1], x[-1], delta)
    numerical = approx_fprime(x, lambda v: model.smoothed(v[:-1], v[-1], delta).value, 1e-7)
    np.testing.assert_allclose([*slope.w, slope.b], numerical, atol=1e-3)
    assert -1e-12 <= model.objective(x[:-1], x[-1]) - slope.value <= len(model.y) * delta / 2


def test_a_witness_is_the_farthest_point_of_its_ellipsoid():
    model, w = random_model(n_features=2, sizes=(3, 7)), np.array([3.0, -4.0])
    angles = np.linspace(0, 2 * np.pi, 20_000)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    for i, witness in enumerate(model.witnesses(w)):
        outline = model.score.centres[i] + circle @ model.score.factors[i]
        np.testing.assert_allclose(witness, outline[np.argmax(outline @ w)], atol=2e-3)
    np.testing.assert_allclose(model.signed_distances(w, 1), (model.witnesses(w) @ w + 1) / 5)


def test_at_zero_the_witnesses_are_the_centres():
    model = random_model()
    np.testing.assert_array_equal(model.witnesses(np.zeros(4)), model.score.centres)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [1, 0, 1, 0]}, "bag 1 has 0"),
        ({"y": [1, 1, 1, 1]}, "one class"),
        ({"y": [1, -1]}, "each of the 4 bags"),
        ({"lam": 0}, "lam must be"),
        ({"weights": [1, -1, 1, 1]}, "bag 1 has -1"),
        ({"weights": [0, 1, 0, 1]}, "one class only, among the bags that have a weight"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    bags, y = random_bags(n_bags=4)
    with pytest.raises(InputError, match=message):
        ms.EMIL(ms.Ellipsoids.from_bags(bags), **{"y": y} | arguments)
