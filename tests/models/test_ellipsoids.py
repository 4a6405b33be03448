import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import mil_socp as ms
from mil_socp.exceptions import InputError
from tests.support import brute_force_scores, random_bags


def radii(shapes, w):
    return [np.linalg.norm(factor @ w) for factor in shapes.factors]


@given(
    seed=st.integers(0, 999),
    width=st.sampled_from([1, 3, 70]),
    largest=st.sampled_from([2, 6, 100]),
    as_sparse=st.booleans(),
)
def test_factors_square_to_the_covariance(seed, width, largest, as_sparse):
    bags, _ = random_bags(seed, n_bags=5, n_features=width, sizes=(1, largest))
    kappa = np.linspace(0, 2, 5)
    given_bags = [sparse.csr_matrix(bag) for bag in bags] if as_sparse else bags
    ellipsoids = ms.Ellipsoids.from_bags(given_bags, kappa=kappa)
    assert sparse.issparse(ellipsoids.factors.rows) == as_sparse
    for i, bag in enumerate(bags):
        factor = sparse.csr_array(ellipsoids.factors[i]).toarray()
        covariance = np.atleast_2d(np.cov(bag.T)) if len(bag) > 1 else 0
        np.testing.assert_allclose(factor.T @ factor, kappa[i] ** 2 * covariance, atol=1e-10)
        assert len(factor) <= (len(bag) - 1 if as_sparse else min(len(bag) - 1, width))


def test_a_large_sparse_bag_does_not_fill_in():
    bag = sparse.eye_array(1024, 66_000, format="csr")
    assert ms.Ellipsoids.from_bags([bag]).factors.rows.nnz <= 10 * bag.nnz


def test_a_far_origin_costs_no_accuracy():
    bags, _ = random_bags()
    far = ms.Ellipsoids.from_bags([bag + 1e9 for bag in bags])
    w = np.arange(4.0)
    np.testing.assert_allclose(radii(far, w), radii(ms.Ellipsoids.from_bags(bags), w), atol=1e-5)


def test_moments_give_the_same_scores_as_bags():
    bags, _ = random_bags(sizes=(2, 7))
    centres, w = [bag.mean(axis=0) for bag in bags], np.arange(4.0)
    factors = [(bag - bag.mean(axis=0)) / np.sqrt(len(bag) - 1) for bag in bags]
    for ellipsoids in (
        ms.Ellipsoids.from_moments(centres, [np.cov(bag.T) for bag in bags], kappa=2),
        ms.Ellipsoids.from_moments(centres, factors=factors, kappa=2),
        ms.Ellipsoids.from_bags(bags).inflated(2),
    ):
        np.testing.assert_allclose(ellipsoids.scores(w, 1), brute_force_scores(bags, w, 1, 2))
    diagonal = ms.Ellipsoids.from_moments([[0, 0]], [[9, 16]])
    assert radii(diagonal, [1, 1]) == pytest.approx([5])


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 2], [2, 1]], "bag 1 is not positive semidefinite"),
        ([[1, 1], [0, 1]], "bag 1 is not a symmetric"),
        ([1, -1], "bag 1 has a negative variance"),
        ([[1, 0], [0, np.nan]], "bag 1 holds NaN"),
        (np.eye(3), "bag 1 must have shape"),
    ],
)
def test_a_bad_covariance_is_named(covariance, message):
    with pytest.raises(InputError, match=message):
        ms.Ellipsoids.from_moments(np.zeros((2, 2)), [np.eye(2), covariance])


def test_gaussian_kappa_covers_the_stated_mass():
    points = np.random.default_rng(0).normal(size=(20_000, 3))
    kappa = ms.GaussianKappa(0.1)(points)
    assert np.mean(np.linalg.norm(points, axis=1) <= kappa) == pytest.approx(0.9, abs=0.01)
    assert ms.GaussianKappa(0.1, dof=7)(points) ** 2 == pytest.approx(stats.chi2.ppf(0.9, 7))


def test_a_kappa_rule_scales_every_bag():
    bags, _ = random_bags()
    w = np.arange(4.0)
    ellipsoids = ms.Ellipsoids.from_bags(bags, kappa=ms.ChebyshevKappa(0.2))
    np.testing.assert_allclose(ellipsoids.scores(w, 0), brute_force_scores(bags, w, 0, kappa=2))


@pytest.mark.parametrize("kappa", [-1, np.nan, "wide", [1, 2], lambda bag: -1])
def test_a_bad_kappa_is_refused(kappa):
    with pytest.raises(InputError, match="kappa"):
        ms.Ellipsoids.from_bags(random_bags()[0], kappa=kappa)
