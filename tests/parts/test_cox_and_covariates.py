"""Cox's partial likelihood against its definition, and columns that have no penalty."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import logsumexp

import mil_socp as ms
from mil_socp.data.bags import as_bags
from mil_socp.exceptions import InputError
from mil_socp.models.ellipsoids import bag_score
from mil_socp.models.losses import Cox
from tests.parts_support import POOLINGS
from tests.support import objectives, random_bags

RNG = np.random.default_rng(0)
EVENTS, TIMES = RNG.random(30) < 0.6, RNG.integers(0, 9, 30)
WEIGHTS, SCORES = RNG.integers(0, 4, 30).astype(float), RNG.normal(size=30)
SURVIVAL = np.column_stack([EVENTS, TIMES])
COX = Cox().datafit(SURVIVAL, WEIGHTS)
BAGS, Y = random_bags(n_bags=30)
AGE = 60 + 8 * RNG.normal(size=30) + 3 * Y


def partial_likelihood(scores):
    """Breslow's, with each row repeated as often as its weight says."""
    f, events, times = (np.repeat(each, WEIGHTS.astype(int)) for each in (scores, EVENTS, TIMES))
    return sum(logsumexp(f[times >= times[i]]) - f[i] for i in np.flatnonzero(events))


def with_columns(*columns):
    rows = np.column_stack(columns)
    return [np.hstack([bag, np.tile(z, (len(bag), 1))]) for bag, z in zip(BAGS, rows, strict=True)]


@pytest.mark.parametrize("size", [1, 1000])
def test_the_value_and_slopes_are_those_of_the_definition(size):
    f, steps = size * SCORES, 1e-5 * np.eye(30)
    value, slopes = COX.smoothed(f, 1.0)
    assert value == pytest.approx(partial_likelihood(f))
    expected = [(partial_likelihood(f + e) - partial_likelihood(f - e)) / 2e-5 for e in steps]
    np.testing.assert_allclose(slopes, expected, atol=1e-4)


def test_the_cones_give_the_value():
    rising, cones = COX.expression(cp.Constant(SCORES))
    least = cp.Problem(cp.Minimize(rising), cones).solve("CLARABEL")
    assert least - COX.event_weights @ SCORES == pytest.approx(partial_likelihood(SCORES))


def test_the_baseline_hazard_is_breslows():
    times, logs = COX.baseline_hazard(SCORES)
    np.testing.assert_array_equal(times, np.unique(TIMES[EVENTS & (WEIGHTS > 0)]))
    risks = WEIGHTS * np.exp(SCORES)
    jumps = [WEIGHTS @ (EVENTS & (t == TIMES)) / risks[t <= TIMES].sum() for t in times]
    np.testing.assert_allclose(np.exp(logs), np.cumsum(jumps))


def test_max_pooling_recovers_the_weights_of_simulated_bags():
    rng, truth = np.random.default_rng(1), np.array([1.5, -1, 0, 0.5])
    bags = rng.normal(size=(600, 5, 4))
    times = rng.exponential(np.exp(-(bags @ truth).max(axis=1)))
    ends = rng.exponential(3 * np.median(times), 600)
    y = np.column_stack([times < ends, np.minimum(times, ends)])
    result = ms.LBFGS().run(ms.EMIL(ms.PooledBags(bags, "max"), y, loss="cox"))
    np.testing.assert_allclose(result.solution.w, truth, atol=0.2)
    assert (result.status, result.solution.b) == ("converged", 0)
    assert np.diff(objectives(result)).max() <= 1e-9


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (TIMES, "an event and a time for each bag"),
        (np.column_stack([0 * EVENTS, TIMES]), "no events"),
        (np.column_stack([TIMES + 2, EVENTS]), "event"),
        (np.column_stack([EVENTS, TIMES - 9]), "time of row 0 is -"),
    ],
)
def test_bad_survival_is_refused_with_its_cause(y, message):
    with pytest.raises(InputError, match=message):
        ms.EMIL(ms.PooledBags(BAGS, "max"), y, loss="cox")


@pytest.mark.parametrize("loop", [ms.LBFGS(tol=1e-9), ms.CCCP(tol=1e-8)])
@pytest.mark.parametrize("loss", ["logistic", "cox"])
@pytest.mark.parametrize("extra", [{}, {"l1": 1.0, "bounds": (None, 0)}])
def test_a_covariate_has_the_coefficient_that_plain_cvxpy_gives(loop, loss, extra):
    w, gamma, b = cp.Variable(4), cp.Variable(), cp.Variable()
    f = np.array([bag.mean(axis=0) for bag in BAGS]) @ w + (AGE - 60) * gamma
    if loss == "cox":
        terms = [cp.log_sum_exp(f[TIMES[i] <= TIMES]) - f[i] for i in np.flatnonzero(EVENTS)]
    else:
        terms = list(cp.logistic(-cp.multiply(Y, f + b)))
    total = sum(terms) + 25 * cp.sum_squares(w) + extra.get("l1", 0) * cp.norm1(w)
    least = cp.Problem(cp.Minimize(total), [w <= 0] if extra else []).solve("CLARABEL")
    y, means = SURVIVAL if loss == "cox" else Y, ms.PooledBags(with_columns(AGE), "mean")
    result = loop.run(ms.EMIL(means, y, lam=50, loss=loss, covariates=[4], **extra))
    assert result.objective == pytest.approx(least, rel=1e-6)
    assert result.solution.w[4] == pytest.approx(gamma.value, abs=1e-4)


@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("loop", [ms.LBFGS(), ms.CCCP()])
def test_the_units_of_a_covariate_change_nothing(pooling, loop):
    def fit(unit):
        score = bag_score(with_columns(unit * AGE), POOLINGS[pooling][0])
        return loop.run(ms.EMIL(score, Y, lam=10, loss="logistic", covariates=[4]))

    years, millennia = fit(1), fit(1e-3)
    assert millennia.objective == pytest.approx(years.objective, rel=1e-3)
    assert millennia.solution.w[4] == pytest.approx(1e3 * years.solution.w[4], rel=0.03)


RARE = np.arange(30) == 0


@pytest.mark.parametrize(
    ("bags", "covariates", "message"),
    [
        (with_columns(0 * AGE + 3), {"site": 4}, "'site' is constant"),
        (with_columns(AGE, 12 * AGE), {"years": 4, "months": 5}, r"'months'.*with \['years'\]"),
        (with_columns(AGE, Y), {"age": 4, "label": 5}, r"\['label'\] alone separate"),
        (with_columns(AGE, Y - AGE), [4, 5], r"\[4, 5\] alone separate"),
        (with_columns(RARE), [4], "at some of their values"),
        (BAGS, {"size": 0}, "'size' varies within a bag"),
        (BAGS, [4], "columns from 0 to 3"),
    ],
)
def test_bad_covariates_are_refused_with_their_cause(bags, covariates, message):
    with pytest.raises(InputError, match=message):
        ms.EMIL(ms.Ellipsoids.from_bags(bags), Y, loss="logistic", covariates=covariates)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_covariate_of_tall_bags_in_single_precision_is_judged_exactly(pooling):
    X = np.random.default_rng(0).normal(size=(30, 4000, 18)).astype(np.float32)
    X[:, :, 0] = AGE[:, None]
    ms.EMIL(ms.PooledBags(as_bags(X, in_place=True), pooling), Y, covariates=[0])
    X[7, 1234, 0] += 0.01
    with pytest.raises(InputError, match="varies within a bag"):
        ms.EMIL(ms.PooledBags(as_bags(X, in_place=True), pooling), Y, covariates=[0])


def test_the_hinge_takes_a_covariate_that_separates_only_some_bags():
    ms.EMIL(ms.Ellipsoids.from_bags(with_columns(RARE)), Y, covariates=[4])
    with pytest.raises(InputError, match="alone separate the classes, so"):
        ms.EMIL(ms.Ellipsoids.from_bags(with_columns(Y)), Y, covariates=[4])


def test_a_pooling_that_would_bend_a_covariate_is_refused():
    bags = with_columns(AGE)
    ms.EMIL(ms.PooledBags(bags, lambda z: (cp.max(z) + cp.mean(z)) / 2), Y, covariates=[4])
    with pytest.raises(InputError, match="rises by c when every score does"):
        ms.EMIL(ms.PooledBags(bags, lambda z: cp.norm(cp.pos(z))), Y, covariates=[4])


@pytest.mark.parametrize(
    ("columns", "named"),
    [((AGE, TIMES), "5"), ((EVENTS, AGE), "4"), ((AGE, AGE + TIMES), "4, 5")],
    ids=["the time", "the event", "a mixture"],
)
def test_covariates_that_give_survival_away_are_refused(columns, named):
    means = ms.PooledBags(with_columns(*columns), "mean")
    with pytest.raises(InputError, match=rf"\[{named}\] alone put every event above"):
        ms.EMIL(means, SURVIVAL, loss="cox", weights=WEIGHTS, covariates=[4, 5])
