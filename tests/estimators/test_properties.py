"""What must hold of every estimator in the catalogue, on seeded, simulated data."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.utils.validation import has_fit_parameter

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.support.catalogue import CATALOGUE

# Each is tried on every estimator that has all its settings.
VARIANTS = {
    "default": {},
    "rbf": {"kernel": "rbf", "max_basis": 20},
    "kernels": {"kernels": ["linear", "rbf"]},
    "max": {"pooling": "max"},
    "probability": {"probability": True, "cv": 2},
}


def make(listing, variant):
    estimator = getattr(ms, listing.estimator)()
    known = estimator.get_params()
    if not VARIANTS[variant].keys() <= known.keys():
        return None
    small = {"cv": 2, "max_basis": 20} if listing.searches else {}
    small |= {"cooling": 10} if "cooling" in known else {}
    return estimator.set_params(**(small | VARIANTS[variant]))


CASES = {
    f"{listing.name}-{variant}": (estimator, listing.unit)
    for listing in CATALOGUE
    for variant in VARIANTS
    if (estimator := make(listing, variant)) is not None
}


def cases(keep=lambda estimator: True):
    return pytest.mark.parametrize("name", [name for name in CASES if keep(CASES[name][0])])


def is_default(estimator):
    return any(estimator is CASES[name][0] for name in CASES if name.endswith("default"))


def problem(name, seed=0, count=30):
    """An unfitted estimator, and data of its kind. Every third bag or sample is positive."""
    (estimator, unit), rng = CASES[name], np.random.default_rng(seed)
    y = (np.arange(count) % 3 == 0).astype(int)
    bags = [rng.normal(size=(rng.integers(1, 5), 3)) for _ in y]
    for bag, label in zip(bags, y, strict=True):
        bag[0, :2] += 4 * label
    X = bags if unit == "bag" else np.array([bag[0] for bag in bags])
    return clone(estimator), X, y if is_classifier(estimator) else y + 0.1 * rng.normal(size=count)


def outputs(estimator, X):
    return getattr(estimator, "decision_function", estimator.predict)(X)


@pytest.fixture(scope="module")
def fitted():
    """Each case's fit. A clean one gives no warning."""
    with warnings.catch_warnings(action="error"):
        return {name: (e.fit(X, y), X, y) for name in CASES for e, X, y in [problem(name)]}


@cases(is_classifier)
def test_renaming_the_labels_changes_nothing_once_pos_label_follows(fitted, name):
    fit, X, y = fitted[name]
    names = np.array(["normal", "cancer"])
    has_side = "pos_label" in fit.get_params()
    if isinstance(fit, ms.EMILClassifierCV):
        # With no pos_label it searches both directions, whatever the labels.
        fit = clone(fit).set_params(pos_label=1).fit(X, y)
    renamed = clone(fit).set_params(**{"pos_label": "cancer"} if has_side else {}).fit(X, names[y])
    assert renamed.classes_.tolist() == ["cancer", "normal"]
    np.testing.assert_array_equal(renamed.predict(X), names[fit.predict(X)])
    # A model with no positive side solves the mirrored problem, to its solver's tolerance.
    np.testing.assert_allclose(-outputs(renamed, X), outputs(fit, X), atol=0 if has_side else 0.02)
    if has_side:
        np.testing.assert_array_equal(*(np.hstack(e.instance_scores(X)) for e in (renamed, fit)))


@cases(lambda estimator: is_classifier(estimator) and is_default(estimator))
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_swapping_two_names_changes_no_prediction(name):
    (estimator, X, y), new = problem(name, seed=3, count=18), problem(name, seed=4)[1]
    names, has_side = np.array(["normal", "cancer"]), "pos_label" in estimator.get_params()
    first, second = (clone(estimator).set_params(cv=2).fit(X, names[one]) for one in (y, 1 - y))
    assert np.all(first.predict(new) != second.predict(new))
    np.testing.assert_allclose(
        -outputs(first, new), outputs(second, new), atol=0.02 * (not has_side)
    )


@cases(is_default)
def test_ids_in_another_order_are_refused_and_in_the_same_order_change_nothing(fitted, name):
    fit, X, y = fitted[name]
    ids = [f"s{at}" for at in range(len(y))]
    named, y = (pd.Series if isinstance(X, list) else pd.DataFrame)(X, ids), pd.Series(y, ids)
    np.testing.assert_allclose(outputs(clone(fit).fit(named, y), X), outputs(fit, X), atol=1e-6)
    other = pd.Series(np.arange(1.0, len(y) + 1), ids)[::-1]
    for wrong in ({"y": y[::-1]}, {"groups": other}, {"sample_weight": other}):
        with pytest.raises(InputError, match=r"another order|takes no sample_weight"):
            clone(fit).fit(named, **{"y": y} | wrong)
    with pytest.raises(InputError, match=r"another order.*y\.loc\[X\.index\]"):
        fit.score(named, y[::-1])


@cases(lambda estimator: not hasattr(estimator, "instance_scores"))
def test_the_order_of_views_and_of_samples_changes_nothing(name):
    estimator, X, y = problem(name)
    table = pd.DataFrame(X, [f"s{at}" for at in range(30)], list("abc"))
    views, turned = {"u": table[["a", "b"]], "v": table[["c"]]}, table[::-1]
    expected = outputs(clone(estimator).fit(views, y), views)
    other = estimator.fit({"v": table[["c"]], "u": table[["b", "a"]]}, y)
    np.testing.assert_allclose(outputs(other, views), expected, atol=0.02)
    with pytest.raises(InputError, match="join_views"):
        other.predict({"u": turned[["a", "b"]], "v": table[["c"]]})
    if not getattr(estimator, "probability", False):
        other.fit({"u": turned[["a", "b"]], "v": turned[["c"]]}, y[::-1])
        np.testing.assert_allclose(outputs(other, views), expected, atol=0.02)


@pytest.mark.parametrize(
    "name", ["emil-regressor-max", *(f"{k}-regressor-default" for k in ("emil", "mkl", "ckl"))]
)
@pytest.mark.parametrize("solver", ["auto", "native", "clarabel", "scs", "ecos"])
def test_a_fit_under_the_squared_loss_follows_the_units_of_y(name, solver):
    if solver == "ecos":
        pytest.importorskip("ecos")
    estimator, X, y = problem(name, count=20)
    usual = estimator.set_params(solver=solver).fit(X, y).predict(X)
    for unit in (1e-6, 1e6):
        predicted = estimator.fit(X, unit * y).predict(X)
        np.testing.assert_allclose(predicted / unit, usual, atol=0.01 * y.std())


@cases(lambda estimator: has_fit_parameter(estimator, "sample_weight"))
def test_rows_of_weight_zero_change_nothing(fitted, name):
    fit, X, y = fitted[name]
    order = np.argsort(np.tile(np.arange(len(y)), 2), kind="stable")
    padded = [[*(100 * row for row in X), *X][at] for at in order]
    weights = np.repeat([0, 1], len(y))[order]
    other = clone(fit).fit(padded, np.concatenate([y[::-1], y])[order], sample_weight=weights)
    np.testing.assert_allclose(outputs(other, X), outputs(fit, X), atol=1e-3)


@cases()
def test_predicting_in_pieces_equals_predicting_at_once(fitted, name, monkeypatch):
    fit, X = fitted[name][0], problem(name, seed=1)[1]
    at_once = outputs(fit, X)
    pieces = [outputs(fit, X[start:stop]) for start, stop in [(0, 1), (1, 12), (12, 30)]]
    np.testing.assert_allclose(np.concatenate(pieces), at_once, atol=1e-9)
    monkeypatch.setattr("mil_socp.data.bags._LEAST_BATCH", 7)
    np.testing.assert_allclose(outputs(fit, X), at_once, atol=1e-9)


@cases(lambda estimator: "probability" in estimator.get_params() and estimator.probability)
def test_labels_scores_and_probabilities_agree(fitted, name):
    fit, X = fitted[name][0], problem(name, seed=1)[1]
    chances = fit.predict_proba(X)
    np.testing.assert_allclose(chances[:, 1], 1 / (1 + np.exp(-fit.decision_function(X))))
    np.testing.assert_array_equal(fit.classes_[chances.argmax(axis=1)], fit.predict(X))


@cases(lambda estimator: getattr(estimator, "probability", False))
def test_metadata_routing_changes_no_probability(fitted, name):
    fit, X, y = fitted[name]
    with config_context(enable_metadata_routing=True):
        np.testing.assert_array_equal(clone(fit).fit(X, y).predict_proba(X), fit.predict_proba(X))


def test_routed_groups_reach_the_inner_folds_unasked():
    estimator, X, y = problem("emil-probability")
    settings = {"cv": GroupKFold(2), "params": {"groups": np.arange(30) % 4}}
    with config_context(enable_metadata_routing=True):
        found = cross_validate(estimator.set_params(cv=GroupKFold(2)), X, y, **settings)
    assert found["test_score"].min() > 0.7


@cases(lambda estimator: hasattr(estimator, "make_models"))
def test_a_converged_fit_is_beaten_neither_by_its_start_nor_by_zero(name):
    estimator, X, y = problem(name, seed=2)
    rare = np.where(np.arange(len(y)) < 15, y, 0) if is_classifier(estimator) else y
    with warnings.catch_warnings(action="ignore", category=ms.exceptions.FitWarning):
        result = estimator.fit(X, rare).result_[0]
        # With every row the same, nothing but b is left to fit.
        level = clone(estimator).set_params(**{"probability": False} if rare is not y else {})
        level.fit([0 * row for row in X], rare)
    assert result.converged
    assert result.objective <= result.history[0].objective + 1e-9
    assert result.objective <= level.objective_[0] * (1 + 1e-4)


@cases()
def test_a_refit_leaves_nothing_of_the_fit_before(fitted, name):
    fit, X, y = fitted[name]
    named = {"columns": list("abc")}
    listed = isinstance(X, list)
    frames = [pd.DataFrame(bag, **named) for bag in X] if listed else pd.DataFrame(X, **named)
    again = clone(fit).fit(frames, y)
    assert again.feature_names_in_.tolist() == list("abc")
    again.left_over_ = True
    assert vars(again.fit(X, y)).keys() == vars(fit).keys()


def abilities(estimator, X, y):
    """All that a fitted estimator can tell of X, a rebuilt subproblem and a refit included."""
    told = {"outputs": outputs(estimator, X), "predict": estimator.predict(X)}
    for method in ("predict_proba", "instance_scores", "instance_shares"):
        if hasattr(estimator, method):
            told[method] = np.hstack(getattr(estimator, method)(X))
    if hasattr(estimator, "make_models"):
        result, model = estimator.result_[0], estimator.make_models(X, y)[0]
        for entry in [entry for entry in result.history if entry.recipe][-1:]:
            told["subproblem"] = np.array(repr(result.subproblem(model, entry.index)))
    return told | {"refit": outputs(estimator.fit(X, y), X)}


def test_a_model_loaded_in_a_new_process_can_do_all_that_the_fitted_one_could(fitted, tmp_path):
    for name, (fit, _, _) in fitted.items():
        # Names such as MI-SVM and mi-SVM differ in case alone.
        ms.save(fit, tmp_path / f"{list(fitted).index(name)}.model")
    (tmp_path / "data").write_bytes(pickle.dumps([entry[1:] for entry in fitted.values()]))
    script = (
        "import pathlib, pickle, sys; import mil_socp as ms;"
        "from tests.estimators.test_properties import abilities;"
        "folder = pathlib.Path(sys.argv[1]); data = pickle.loads((folder / 'data').read_bytes());"
        "told = [abilities(ms.load(folder / f'{k}.model'), *Xy) for k, Xy in enumerate(data)];"
        "(folder / 'told').write_bytes(pickle.dumps(told))"
    )
    subprocess.run([sys.executable, "-c", script, str(tmp_path)], check=True)
    for name, told in zip(fitted, pickle.loads((tmp_path / "told").read_bytes()), strict=True):
        np.testing.assert_equal(told, abilities(*fitted[name]), err_msg=name)
