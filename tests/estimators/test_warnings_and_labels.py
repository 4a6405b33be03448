"""The positive class, labels that mislead, and the check that follows a fit."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import mil_socp as ms
from mil_socp.data.outliers import far_value
from mil_socp.exceptions import FitWarning, InputError, LabelWarning
from tests.support import real_bags


def simulated(count=40, size=5):
    X, y = np.random.default_rng(0).normal(size=(count, size, 3)), np.arange(count) % 2
    X[y == 1, 0, 0] += 5
    return X, y


X, Y = simulated()
pytestmark = pytest.mark.filterwarnings("error")


def test_constraints_speak_of_the_score_that_is_high_for_the_positive_class():
    settings = {"pos_label": "a", "constraints": lambda w, b: [w >= 0]}
    labels = np.array(["b", "a"])[Y]
    assert ms.EMILClassifier(**settings).fit(X, labels).score(X, labels) > 0.9


@pytest.mark.parametrize(
    "names",
    [("no", "Yes"), ("false", "TRUE"), ("negative", "Positive"), ("-1", "+1"), ("9", "10"), (0, 1)],
)
def test_labels_that_say_which_is_positive_are_believed_whatever_their_order(names):
    fit = ms.EMILClassifier().fit(X, np.array(names)[Y])
    assert fit.pos_label_ == names[1]
    np.testing.assert_array_equal(fit.coef_, ms.EMILClassifier().fit(X, Y).coef_)


def test_a_warm_start_is_not_taken_from_the_other_side():
    fit = ms.EMILClassifier(warm_start=True).fit(X, Y)
    assert fit.fit(X, Y).result_[0].history[0].recipe is None
    assert fit.set_params(pos_label=0).fit(X, 1 - Y).result_[0].history[0].recipe is not None


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.array(["a", "b"])[Y], r"pos_label is 'c', but the classes are \['a', 'b'\]"),
        (Y, "may number the labels"),
        (np.resize(["a", "b", "c"], 40), "for two classes: fit to y == 'c'"),
    ],
)
def test_a_positive_class_that_cannot_be_is_refused(y, message):
    with pytest.raises(InputError, match=message):
        ms.EMILClassifier(pos_label="c").fit(X, y)


@pytest.mark.parametrize("kind", [ms.EMILClassifier, ms.MKLClassifier])
class TestLabelsThatMislead:
    @pytest.fixture(autouse=True)
    def _random_labels_may_teach_nothing(self):
        warnings.simplefilter("ignore", FitWarning)

    @pytest.mark.parametrize("twin", ["ok.", "OK", " ok"])
    def test_spellings_of_one_label(self, kind, twin):
        with pytest.raises(InputError, match="nearly coincide"):
            kind().fit(X[:, 0], np.resize(["ok", "bad", twin], 40))

    @pytest.mark.parametrize("gap", ["[Not Available]", "#VALUE!", "N/A", "[Unknown]", "nan", " "])
    def test_text_for_a_missing_value_is_no_class(self, kind, gap):
        with pytest.raises(InputError, match="stands for a missing one"):
            kind().fit(X[:, 0], np.resize(["negative", "positive", gap], 40))

    def test_labels_that_differ_by_a_sign_are_different(self, kind):
        kind().fit(X[:, 0], np.resize(["A+", "A-", "A"], 40))

    def test_many_numbers_with_few_samples_each(self, kind):
        with pytest.warns(LabelWarning, match="34 different numbers.*Regressor"):
            kind().fit(X[:, 0], 20 + np.arange(40) % 34)


@pytest.mark.parametrize(
    ("estimator", "setting"),
    [
        (ms.EMILClassifier(), "lam"),
        (ms.MISVMClassifier(), "lam"),
        (ms.CompositeEMILClassifier(kernel_scaling=None), "lam"),
        (ms.MKLClassifier(kernel_scaling=None), "C"),
    ],
)
def test_one_class_for_all_points_at_the_scale_and_the_advice_works(estimator, setting):
    small = 0.01 * (X[1:, 0] if setting == "C" else X[1:])
    with pytest.warns(FitWarning, match=f"one class.*{setting} regularises strongly") as caught:
        estimator.fit(small, Y[1:])
    advised = float(str(caught[0].message).split(f"{setting}=")[1].split()[0])
    assert estimator.set_params(**{setting: advised}).fit(small, Y[1:]).score(small, Y[1:]) > 0.85


def test_a_rare_class_that_is_ignored_points_at_the_class_weights():
    y = np.arange(40) < 4
    with pytest.warns(FitWarning, match="True has only 10% .*class_weight='balanced'"):
        ms.RobustSVMClassifier().fit(X, y)


@pytest.mark.parametrize("kind", [ms.EMILClassifier, ms.EMILClassifierCV, ms.EMILRegressor])
def test_a_fit_that_ends_at_zero_says_so(kind):
    with pytest.warns(FitWarning, match="ended at w = 0"):
        kind().fit(np.ones_like(X), Y)


@pytest.mark.parametrize(("unit", "cause"), [(1e-3, "lower epsilon"), (1e5, "lam regularises")])
def test_a_regression_that_is_nearly_level_is_told_what_does_not_suit_the_scale_of_y(unit, cause):
    with pytest.warns(FitWarning, match=f"w = 0.*{cause}"):
        ms.EMILRegressor(loss="epsilon").fit(X, unit * X[..., 1].mean(axis=1))


@pytest.mark.parametrize(
    ("estimator", "name"),
    [(ms.MKLRegressor(kernels="rbf"), "C"), (ms.CKLRegressor(), "C"), (ms.EMILRegressor(), "lam")],
)
def test_a_loss_of_bounded_slope_on_a_large_y_is_told_of_the_units(estimator, name):
    table = np.random.default_rng(0).normal(size=(200, 3))
    y, model = table[:, 0] + table[:, 1], estimator.set_params(loss="epsilon")
    model.fit(table, y)
    with pytest.warns(
        FitWarning, match=f"{name} regularises strongly for the units of y"
    ) as caught:
        model.fit(table, 1000 * y)
    advised = float(str(caught[0].message).split(f"{name}=")[1].split()[0])
    assert model.set_params(**{name: advised}).fit(table, 1000 * y).score(table, 1000 * y) > 0.95


def test_a_run_that_was_cut_short_is_blamed_before_any_setting():
    with pytest.warns((ConvergenceWarning, FitWarning)) as caught:
        ms.EMILClassifier(time_limit=0).fit(0.01 * X[1:], Y[1:])
    assert "ended with status 'time limit'" in str(caught[-1].message)


def test_constraints_that_force_zero_are_named():
    with pytest.warns(FitWarning, match="w = 0.*Your constraints"):
        ms.EMILClassifier(constraints=lambda w, b: [w == 0]).fit(X, Y)


def test_a_huge_cell_gives_the_right_fit_or_a_warning_about_the_scale():
    spoilt = X.copy()
    spoilt[1, 1, 0] = 1e12
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = ms.EMILClassifier().fit(spoilt, Y)
    told = [str(each.message) for each in caught if each.category is ConvergenceWarning]
    assert fit.objective_[0] < 4 or (not fit.result_[0].converged and "scale" in told[0])


@pytest.mark.parametrize("kind", [ms.miSVMClassifier, ms.RobustSVMClassifier])
def test_one_class_on_the_hockey_set_warns(kind, data_dir):
    with pytest.warns(FitWarning, match="one class|w = 0"):
        kind().fit(*real_bags(data_dir, "news_rec_sport_hockey"))


@pytest.mark.parametrize("name", ["musk1", "elephant"])
def test_a_clean_fit_on_a_standard_set_is_silent(name, data_dir):
    ms.EMILClassifier(lam=10).fit(*real_bags(data_dir, name, standardise=True))


@pytest.mark.parametrize("value", [-999, -1e12])
@pytest.mark.parametrize(
    "kind", [ms.EMILClassifier, ms.CompositeEMILClassifier, ms.MISVMClassifier, ms.EMILRegressor]
)
def test_a_value_that_spoils_a_fit_is_named(kind, value):
    spoilt, weights = X.copy(), np.r_[0, np.ones(39)]
    spoilt[1, 1, 0] = value
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = kind().fit(spoilt, Y, sample_weight=weights)
    told = any(f"Bag 1 has the value {value:g} in column 0" in str(w.message) for w in caught)
    assert told != (fit.score(spoilt, Y, sample_weight=weights) == 1)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
def test_such_a_value_is_named_among_samples_unless_it_has_no_weight(store):
    spoilt = X[:, 0].copy()
    spoilt[3, 0] = 9999
    with pytest.warns(FitWarning, match="Sample 3 has the value 9999 in column 'x0'"):
        ms.MKLClassifier().fit(store(spoilt), Y)
    ms.MKLClassifier().fit(store(spoilt), Y, sample_weight=np.arange(40) != 3)


def test_a_long_tail_is_not_out_of_scale():
    tailed = np.random.default_rng(0).lognormal(sigma=2, size=(5000, 20))
    assert not far_value(tailed, str)
    tailed[7, 2] = 1e8
    assert far_value(tailed, "Row {}".format).startswith("Row 7 has the value 1e+08 in column 2,")


@pytest.mark.parametrize("gamma", [None, 0.2])
def test_a_huge_cell_leaves_the_rbf_kernel_as_it_was(gamma):
    spoilt = X.copy()
    spoilt[1, 1, 0] = 1e12
    clean, fit = (ms.EMILClassifier(kernel="rbf", gamma=gamma).fit(one, Y) for one in (X, spoilt))
    assert fit.gamma_ == pytest.approx(clean.gamma_, rel=0.05)
    assert fit.score(X, Y) == 1


@pytest.mark.parametrize("scoring", ["recall", "precision", "average_precision"])
def test_a_named_scorer_speaks_of_the_positive_class(scoring):
    noisy = X + 2 * np.random.default_rng(1).normal(size=X.shape)
    names = {1: Y, 0: 1 - Y, "cancer": np.array(["normal", "cancer"])[Y]}
    with warnings.catch_warnings(action="ignore"):
        fits = [
            ms.EMILClassifier(lam="auto", scoring=scoring, pos_label=label).fit(noisy, y)
            for label, y in names.items()
        ]
    for fit in fits[1:]:
        assert fit.cv_results_["mean_test_score"] == pytest.approx(
            fits[0].cv_results_["mean_test_score"]
        )


def test_booleans_that_a_gap_made_objects_are_told_their_remedy():
    y = pd.Series([True, False] * 5 + [None]).dropna()
    with pytest.raises(InputError, match=r"y\.astype\(int\)"):
        ms.MKLClassifier().fit(np.arange(10.0)[:, None], y)
