"""Censored times as y, and the Cox loss on bags. All data are simulated."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.model_selection import cross_val_score

import mil_socp as ms
from mil_socp.data.survival import (
    as_survival,
    concordance,
    event_flags,
    ranked_pairs,
    read_survival,
)
from mil_socp.exceptions import InputError

W = np.array([1.5, -1.0, 0.0])
REGRESSORS = [ms.EMILRegressor, ms.MKLRegressor, ms.CKLRegressor]


def simulated(count=60, size=4, seed=0):
    rng = np.random.default_rng(seed)
    bags = rng.normal(size=(count, size, 3))
    times = rng.exponential(np.exp(2 - (bags @ W).max(axis=1)))
    ends = rng.exponential(4 * np.median(times), count)
    return bags, pd.DataFrame({"event": times <= ends, "time": np.minimum(times, ends)})


BAGS, Y = simulated()
TABLE, TIED = simulated(size=1)[0][:, 0], simulated(size=1)[1].round({"time": 0})


@pytest.mark.parametrize("seed", range(5))
def test_concordance_equals_a_loop_over_pairs(seed):
    rng = np.random.default_rng(seed)
    events, weights = rng.random(40) < 0.6, rng.random(40)
    times, risks = rng.integers(0, 3 + 9 * seed, size=(2, 40)).astype(float)
    pairs = [
        (weights[i] * weights[j], (1 + np.sign(risks[i] - risks[j])) / 2)
        for i, j in permutations(range(40), 2)
        if events[i] and (times[i] < times[j] or (times[i] == times[j] and not events[j]))
    ]
    products, right = np.transpose(pairs)
    assert concordance(events, times, risks, weights) == pytest.approx(
        products @ right / sum(products)
    )


def test_each_row_s_pairs_within_sets_equal_a_loop():
    rng = np.random.default_rng(0)
    events, (times, risks, sets) = rng.random(50) < 0.6, rng.integers(0, [[9], [5], [3]], (3, 50))
    expected = np.zeros((2, 50))
    for i, j in permutations(range(50), 2):
        if events[i] and sets[i] == sets[j] and (times[i], False) < (times[j], not events[j]):
            expected[:, [i, j]] += [[(1 + np.sign(risks[i] - risks[j])) / 2], [1]]
    np.testing.assert_allclose(ranked_pairs(events, times, risks, sets), expected)


def test_concordance_without_a_pair_is_nan():
    assert np.isnan(concordance(np.array([False, True]), np.array([1.0, 2.0]), np.arange(2.0)))


@pytest.mark.parametrize(
    "spelt",
    [
        (1, 0),
        (True, False),
        ("1.0", "0"),
        ("Yes", "no"),
        ("Dead", "ALIVE"),
        ("1:DECEASED", "0:LIVING"),
    ],
)
def test_events_in_their_usual_spellings(spelt):
    np.testing.assert_array_equal(event_flags([*spelt, None, pd.NA]), [1, 0, np.nan, np.nan])


def test_every_form_of_y_is_read_alike():
    named = np.array(list(zip(Y.event, Y.time, strict=True)), [("Status", bool), ("days", float)])
    days = Y.assign(time=pd.to_timedelta(Y.time, unit="D"))
    for y in (as_survival(Y.event, Y.time), named, Y.rename(columns=str.title).iloc[:, ::-1], days):
        np.testing.assert_allclose(read_survival(y), Y.T.astype(float), rtol=1e-6)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (Y.assign(event=False), "no events"),
        (Y.assign(time=-Y.time), "time of row 0 .* 0 or more"),
        (Y.assign(event=np.arange(60) % 3), "'event' holds 2"),
        (Y.assign(time=Y.time.where(Y.index != 7)), "time of .* 7 is missing"),
        (Y.assign(time=pd.Timestamp("2020-01-01")), "are dates"),
        (Y.to_numpy()[:50], "columns 'event' and 'time'"),
        (Y.time, "columns 'event' and 'time'"),
    ],
)
def test_bad_survival_is_refused(kind, y, message):
    with pytest.raises(InputError, match=message):
        kind(loss="cox").fit(TABLE, y)


@pytest.mark.parametrize("kind", [*REGRESSORS, ms.EMILClassifier, ms.MKLClassifier])
def test_survival_needs_the_cox_loss(kind):
    for y in (Y, as_survival(Y.event, Y.time), Y.set_axis(["OS_STATUS", "OS_MONTHS"], axis=1)):
        with pytest.raises(InputError, match="loss='cox'"):
            kind().fit(TABLE, y)
    assert not hasattr(kind(), "predict_survival")


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
def test_bags_of_one_are_ridge_cox_with_breslow_s_ties(solver):
    def objective(w):
        f = TABLE @ w
        terms = [logsumexp(f[TIED.time >= t]) - f[i] for i, t in TIED.time[TIED.event].items()]
        return sum(terms) + w @ w

    best = minimize(objective, np.zeros(3))
    fit = ms.EMILRegressor(loss="cox", lam=2, solver=solver).fit(TABLE, TIED)
    np.testing.assert_allclose(fit.coef_[0], best.x, atol=1e-4)
    assert fit.objective_[0] == pytest.approx(best.fun)
    assert fit.intercept_[0] == 0


@pytest.mark.parametrize("kind", REGRESSORS)
def test_curves_are_breslow_s_and_do_not_move_with_the_origin(kind):
    fit, times = kind(loss="cox").fit(TABLE, TIED), [0, 0.5, 3, 1e6]
    risks = np.exp(fit.predict(TABLE))
    hazard = [
        sum(1 / risks[TIED.time >= t].sum() for t in TIED.time[TIED.event] if t <= end)
        for end in times
    ]
    curves = fit.predict_survival(TABLE, times)
    np.testing.assert_allclose(curves, np.exp(-np.outer(risks, hazard)), atol=1e-9)
    moved = kind(loss="cox").fit(TABLE + 5000, TIED).predict_survival(TABLE + 5000, times)
    np.testing.assert_allclose(moved, curves, atol=5e-3)
    assert fit.predict_survival(TABLE).shape == (60, TIED.time[TIED.event].nunique())
    assert fit.score(TABLE, TIED) == concordance(*read_survival(TIED), fit.predict(TABLE))


def test_max_pooling_recovers_the_weights():
    fit = ms.EMILRegressor(loss="cox", pooling="max").fit(*simulated(600))
    np.testing.assert_allclose(fit.coef_[0], W, atol=0.2)


@pytest.mark.parametrize("pooling", ["max", "ellipsoid", ms.SoftMax(0.5), ms.TopK(2)], ids=str)
def test_cccp_never_rises_and_ends_where_descent_does(pooling):
    steps = ms.EMILRegressor(loss="cox", pooling=pooling, method="cccp").fit(BAGS, Y)
    assert np.all(np.diff([entry.objective for entry in steps.result_[0].history]) <= 1e-9)
    fast = ms.EMILRegressor(loss="cox", pooling=pooling).fit(BAGS, Y)
    assert fast.objective_[0] == pytest.approx(steps.objective_[0], rel=5e-3)


def test_a_weight_is_a_number_of_copies():
    counts = np.arange(60) % 3
    rows, model = np.repeat(np.arange(60), counts), ms.EMILRegressor(loss="cox")
    weighed = model.fit(BAGS, Y, sample_weight=counts).predict_survival(BAGS, [1, 2])
    copied = model.fit(BAGS[rows], Y.iloc[rows]).predict_survival(BAGS, [1, 2])
    np.testing.assert_allclose(weighed, copied, atol=1e-4)


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_a_search_a_kernel_scikit_learn_and_a_model_file(tmp_path):
    model = ms.EMILRegressor(
        loss="cox", pooling="max", lam="auto", kernel="rbf", max_basis=20, cv=2
    )
    assert (
        cross_val_score(
            ms.EMILRegressor(loss="cox", pooling="max"), BAGS, as_survival(Y.event, Y.time), cv=2
        ).mean()
        > 0.6
    )
    model.fit(BAGS, Y).save(tmp_path / "m.model")
    loaded = ms.load(tmp_path / "m.model")
    np.testing.assert_array_equal(loaded.predict_survival(BAGS), model.predict_survival(BAGS))


@pytest.mark.parametrize("kind", REGRESSORS)
def test_a_rare_level_with_no_event_is_fitted_as_if_its_rows_were_absent(kind):
    """Such levels are common in the training folds of a clinical sheet."""
    rare = np.isin(np.arange(60), TIED.index[~TIED.event & (TIED.time > 0)][:3])
    settings = {"loss": "cox", **({"lam": 1e-3} if kind is ms.EMILRegressor else {"C": 1e3})}
    fit = kind(covariates=[3], **settings).fit(np.c_[TABLE, rare], TIED)
    without = kind(**settings).fit(TABLE[~rare], TIED[~rare])
    np.testing.assert_allclose(fit.coef_[0, :3], without.coef_[0], atol=0.03)
    assert fit.covariate_coef_[0, 0] < -3


def test_a_search_needs_an_event_for_each_fold():
    few = Y.assign(event=np.arange(60) < 4)
    with pytest.raises(InputError, match="too few events for the folds: 4, where cv=5"):
        ms.EMILRegressor(loss="cox", lam="auto").fit(BAGS, few)
    with pytest.raises(InputError, match="There are no events"):
        ms.EMILRegressor(loss="cox", lam="auto").fit(BAGS, Y.assign(event=False))


@pytest.mark.parametrize("column", ["event", "time"])
def test_a_missing_outcome_is_refused_wherever_a_missing_label_is(column):
    gap = Y.index != 7
    labels, survival = (Y.time > 1).astype(float).where(gap), Y.assign(**{column: Y[column][gap]})
    for model, y in ((ms.MKLClassifier(), labels), (ms.MKLRegressor(loss="cox"), survival)):
        for run in (type(model).fit, ms.evaluate):
            with pytest.raises(InputError, match=r" 7 is missing.* Leave .* out"):
                run(model, TABLE, y)


def test_the_advice_for_survival_in_another_order_works():
    X, model = pd.DataFrame(TABLE).rename(index="p{}".format), ms.MKLRegressor(loss="cox")
    y = TIED.set_axis(X.index[::-1])
    with pytest.raises(InputError, match=r"y\.to_records\(index=False\)"):
        model.fit(X, y)
    assert model.fit(X, y.to_records(index=False)).score(X, TIED) > 0.7


def test_a_bad_covariate_is_named_as_the_user_would_know_it():
    X = pd.DataFrame(TABLE, columns=["a", "b", "age"]).rename(index="p{}".format)
    model = ms.MKLRegressor(loss="cox", covariates=["age"])
    with pytest.raises(InputError, match="missing or infinite in sample 'p0'"):
        model.fit(X.assign(age=X.age[1:]), Y)
    with pytest.raises(InputError, match="named columns, which a scaler keeps"):
        model.fit(TABLE, Y)
