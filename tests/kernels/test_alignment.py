import numpy as np
import pytest

import mil_socp as ms
from mil_socp.exceptions import BandwidthWarning, InputError

pytest.importorskip("tslearn")


def alignments(n, m):
    """Every monotone path from (0, 0) to (n − 1, m − 1)."""
    if (n, m) == (1, 1):
        return [[(0, 0)]]
    earlier = [(n - 1, m), (n, m - 1), (n - 1, m - 1)]
    return [[*path, (n - 1, m - 1)] for at in earlier if min(at) > 0 for path in alignments(*at)]


def brute_force(a, b, gamma):
    local = np.array([[np.exp(-gamma * np.sum((s - t) ** 2)) for t in b] for s in a])
    local /= 2 - local
    return sum(np.prod([local[pair] for pair in path]) for path in alignments(len(a), len(b)))


def padded(series):
    table = np.full((len(series), max(map(len, series)), *series[0].shape[1:]), np.nan)
    for row, values in zip(table, series, strict=True):
        row[: len(values)] = values
    return table


def spiked_bags(n_bags=16, channels=(), seed=0):
    rng = np.random.default_rng(seed)
    y = np.resize(["worn", "sound"], n_bags)
    bags = [[0.1 * rng.normal(size=(rng.integers(7, 10), *channels)) for _ in range(3)] for _ in y]
    for bag in bags[::2]:
        bag[1][3] += 2
    return bags, y


@pytest.mark.parametrize("channels", [(), (3,)])
def test_it_is_the_normalised_sum_over_all_alignments(channels):
    rng = np.random.default_rng(0)
    series = [rng.normal(size=(length, *channels)) for length in (1, 2, 4, 5)]
    sums = np.array([[brute_force(a, b, 0.3) for b in series] for a in series])
    expected = sums / np.sqrt(np.outer(sums.diagonal(), sums.diagonal()))
    kernel = ms.GlobalAlignment(0.3)
    np.testing.assert_allclose(kernel(series, series), expected)
    np.testing.assert_allclose(kernel(padded(series), series[1:3]), expected[:, 1:3])


@pytest.mark.parametrize(
    "series",
    [
        [np.sin(np.arange(length) / 50) for length in (2000, 1990)],
        [np.ones(5), np.ones(9), np.ones(5)],
        [np.zeros(4), np.full(7, 1e9)],
    ],
    ids=["long", "constant", "far apart"],
)
def test_awkward_series_give_a_finite_kernel_with_a_unit_diagonal(series):
    kernel = ms.GlobalAlignment.for_series(series)
    gram = kernel(series, series)
    assert kernel.gamma > 0
    assert np.all((gram >= 0) & (gram <= 1 + 1e-9))
    np.testing.assert_allclose(gram.diagonal(), 1)


def test_the_default_bandwidth_follows_the_units():
    series = spiked_bags()[0][0]
    gammas = [ms.GlobalAlignment.for_series([k * s for s in series]).gamma for k in (1, 100)]
    assert gammas[0] == pytest.approx(1e4 * gammas[1])


@pytest.mark.parametrize(
    "estimator",
    [ms.EMILClassifier(kernel="gak", lam=0.01), ms.MISVMClassifier(kernel="gak", lam=0.01)],
)
@pytest.mark.parametrize("channels", [(), (2,)])
def test_classifiers_find_the_spiked_series(estimator, channels):
    fitted = estimator.fit(*spiked_bags(channels=channels))
    bags, y = spiked_bags(channels=channels, seed=1)
    assert fitted.score(bags, y) == 1
    assert all(scores.argmax() == 1 for scores in fitted.instance_scores(bags[::2]))


@pytest.mark.parametrize("channels", [(), (2,)])
def test_the_search_recognises_series(channels):
    search = ms.EMILClassifierCV(max_basis=20).fit(*spiked_bags(channels=channels))
    assert search.best_params_["representation"].startswith("gak")
    assert search.score(*spiked_bags(channels=channels, seed=1)) == 1


def test_lists_and_padded_arrays_give_the_same_fit_with_the_given_bandwidth():
    bags, y = spiked_bags(8)
    table = padded([series for bag in bags for series in bag]).reshape(8, 3, -1)
    forms = (bags, table, np.ma.masked_invalid(table), table[..., None])
    fits = [ms.EMILClassifier(kernel="gak", gamma=0.5).fit(X, y) for X in forms]
    assert {fit.gamma_ for fit in fits} == {fits[0].kernel_map_.kernel_.gamma} == {0.5}
    np.testing.assert_allclose([fit.objective_ for fit in fits], fits[0].objective_[0])


def test_a_narrow_bandwidth_is_warned_about():
    with pytest.warns(BandwidthWarning, match="identity"):
        ms.KernelMap(kernel="gak", gamma=1e4).fit(spiked_bags(4)[0])


@pytest.mark.parametrize(
    ("bag", "message"),
    [
        ([], "Bag 2 is empty"),
        ([np.array([1, np.nan, 2])], "Bag 2, series 0 holds NaN or infinity at step 1"),
        ([np.ones(3), np.array([np.inf])], "Bag 2, series 1 holds NaN or infinity"),
        ([np.full(3, np.nan)], "Bag 2, series 0 is empty"),
        ([np.ones((4, 2))], "Bag 2, series 0 has 2 channels"),
        ([["a", "b"]], "Bag 2, series 0 is not a series of numbers"),
        (np.ones(4), "bag of one series"),
    ],
)
def test_a_bad_series_is_named(bag, message):
    bags, y = spiked_bags(4)
    bags[2] = bag
    with pytest.raises(InputError, match=message):
        ms.EMILClassifier(kernel="gak").fit(bags, y)


@pytest.mark.parametrize("channels", [(), (2,)])
def test_a_bare_bag_is_refused(channels):
    bags, y = spiked_bags(4, channels)
    with pytest.raises(InputError, match=r"\[X\]"):
        ms.EMILClassifier(kernel="gak", pos_label="worn").fit(bags, y).predict(bags[0])


def test_series_without_the_kernel_get_a_pointer_to_it():
    with pytest.raises(InputError, match="gak"):
        ms.EMILClassifier().fit(*spiked_bags(4))
