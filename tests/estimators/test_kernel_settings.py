"""Group weights, covariates, constraints on σ and Cox's loss, as settings of MKL and CKL."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

import mil_socp as ms
from mil_socp.exceptions import InputError

RNG = np.random.default_rng(0)
NAMES = ["a1", "a2", "age", "b1", "b2", "c1", "c2"]
X = pd.DataFrame(RNG.normal(size=(80, 7)), [f"s{i}" for i in range(80)], NAMES)
X["age"] = 60 + 10 * X["age"]
Y = (X["a1"] - X["a2"] + (X["age"] - 60) / 10 + RNG.normal(size=80)).to_numpy()
TIMES = np.ceil(10 * RNG.exponential(np.exp(-Y / 2)))
SURVIVAL = pd.DataFrame({"event": RNG.random(80) < 0.7, "time": TIMES}, X.index)
GROUPS = {"a": ["a1", "a2"], "b": ["b1", "b2"], "c": ["c1", "c2"]}
TARGETS = {"squared": Y, "epsilon": Y, "hinge": Y > 0, "logistic": Y > 0, "cox": SURVIVAL}


def ckl(loss, **settings):
    kind = ms.CKLClassifier if loss in ("hinge", "logistic") else ms.CKLRegressor
    return kind(**{"loss": loss, "p": 1, "q": 0, "C": 0.1, "covariates": ["age"]} | settings)


def scores(fit, data):
    return getattr(fit, "decision_function", fit.predict)(data)


def datafit(loss, f):
    signs = np.where(Y > 0, 1, -1)
    if loss == "cox":
        return sum(
            cp.log_sum_exp(f[TIMES[i] <= TIMES]) - f[i] for i in np.flatnonzero(SURVIVAL["event"])
        )
    terms = {
        "squared": cp.square(Y - f) / 2,
        "epsilon": cp.pos(cp.abs(Y - f) - 0.1),
        "hinge": cp.pos(1 - cp.multiply(signs, f)),
        "logistic": cp.logistic(-cp.multiply(signs, f)),
    }
    return cp.sum(terms[loss])


@pytest.mark.parametrize("loss", TARGETS)
def test_a_free_covariate_has_the_coefficient_of_the_problem_in_cvxpy(loss, tmp_path):
    fit = ckl(loss, feature_groups=GROUPS, kernel_scaling=None, tol=1e-9).fit(X, TARGETS[loss])
    w, b = cp.Variable(7), 0 if loss == "cox" else cp.Variable()
    omega = sum(cp.norm(w[at]) for at in ([0, 1], [3, 4], [5, 6]))
    f = (X - X.mean()).to_numpy() @ w + b
    best = cp.Problem(cp.Minimize(omega**2 / 2 + 0.1 * datafit(loss, f))).solve("CLARABEL")
    assert fit.objective_[0] == pytest.approx(best, rel=1e-6)
    assert fit.covariate_weights()["age"].item() == pytest.approx(w.value[2], abs=1e-4)
    assert_allclose(fit.coef_[0], w.value, atol=1e-3)
    assert "age" not in fit.kernel_names_
    fit.save(tmp_path / "free.model")
    assert_allclose(scores(ms.load(tmp_path / "free.model"), X), f.value, atol=5e-3)


def test_every_way_of_naming_covariates_gives_the_same_fit():
    tables = {view: X[columns] for view, columns in GROUPS.items()}
    labels, clinical = [name[0] for name in NAMES if name != "age"], X[["age"]]
    cases = [
        (X, {"views": GROUPS}),
        (X, {"views": labels}),
        (X, {"views": [*"aa", "clinical", *"bbcc"], "covariates": "clinical"}),
        (X, {"feature_groups": GROUPS | {"c": ["c1", "c2", "age"]}}),
        (X.to_numpy(), {"views": GROUPS, "names": NAMES}),
        (sparse.csr_array(X), {"views": labels, "covariates": [2]}),
        (tables | {"clinical": clinical}, {"covariates": ["clinical"]}),
        (tables | {"clinical": clinical}, {"kernels": dict.fromkeys("abc", "rbf")}),
        (ms.join_views(tables).join(clinical), {}),
        (X, {"views": GROUPS, "max_basis": 80}),
    ]
    base = ms.MKLRegressor(kernels="rbf", covariates=["age"], tol=1e-9)
    first, *others = (clone(base).set_params(**own).fit(A, Y).predict(A) for A, own in cases)
    for other in others:
        assert_allclose(other, first, atol=1e-3)


def test_a_kernel_on_all_the_columns_leaves_the_covariates_out():
    fit = ms.MKLRegressor(kernels="rbf", covariates=["age"]).fit(X, Y)
    older = fit.predict(X.assign(age=X["age"] + 500))
    assert_allclose(older - fit.predict(X), 500 * fit.covariate_coef_.item())


@pytest.mark.parametrize("loss", ["squared", "cox"])
def test_the_search_scores_what_a_grid_search_does(loss):
    cv, plain = KFold(3), ckl(loss, feature_groups=GROUPS, kernel_scaling=None, tol=1e-8)
    table = clone(plain).set_params(C="auto", cv=cv).fit(X, TARGETS[loss]).cv_results_
    grid = GridSearchCV(plain, {"C": list(table["param_C"][::4])}, cv=cv).fit(X, TARGETS[loss])
    assert_allclose(table["mean_test_score"][::4], grid.cv_results_["mean_test_score"], atol=2e-3)


def test_cox_takes_missing_views_trees_and_gram_matrices():
    tables = {"a": X[GROUPS["a"]], "b": X[GROUPS["b"]][:60], "clinical": X[["age"]]}
    fit = ckl("cox", kernels=["linear", "rbf"], feature_groups="views", q=0.5, p=0.5)
    fit.fit(tables, SURVIVAL)
    assert fit.relevance().idxmax(axis=1).item() == "a"
    assert fit.score(tables, SURVIVAL) > 0.65
    curves = fit.predict_survival(tables, [1, 5, 20])
    assert (np.diff(curves) < 0).all()
    assert curves[:, 1].argmin() == fit.predict(tables).argmax()
    K = [(A := X[columns].to_numpy()) @ A.T for columns in GROUPS.values()]
    given = ms.MKLRegressor(loss="cox", kernels="precomputed", kernel_scaling=None, tol=1e-9)
    linear = clone(given).set_params(kernels=None, views=GROUPS).fit(X, SURVIVAL)
    assert_allclose(np.ptp(given.fit(K, SURVIVAL).predict(K) - linear.predict(X)), 0, atol=1e-3)


def test_groups_of_columns_get_a_kernel_on_their_part_of_each_view():
    tables = {"rna": X[["a1", "b1", "c1"]], "cnv": X[["a2", "b2"]][:70]}
    sets = {"one": ["rna::a1", "cnv::a2"], "two": ["rna::b1", "rna::c1", "cnv::b2", "rna::a1"]}
    fit = ms.CKLRegressor(feature_groups=sets).fit(tables, Y)
    assert fit.kernel_names_ == ["one/rna", "one/cnv", "two/rna", "two/cnv"]
    assert [kernel.columns.tolist() for kernel in fit.kernels_] == [[0], [3], [1, 2, 0], [4]]
    assert fit.relevance().idxmax(axis=1).item() == "one"


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
@pytest.mark.parametrize("kind", [ms.CKLClassifier, ms.CompositeEMILClassifier])
def test_size_gives_a_group_no_advantage_on_noise(kind):
    sizes, kept = [2] * 5 + [30], {"size": 0, None: 0}
    penalty = {"C": 0.01} if kind is ms.CKLClassifier else {"lam": 100}
    groups, y = np.repeat(np.arange(6), sizes), np.arange(60) % 2
    for seed in range(12):
        noise = np.random.default_rng(seed).normal(size=(60, 40))
        for weights in kept:
            own = {"group_weights": None} if weights is None else {}
            fit = kind(feature_groups=groups, p=1, q=0, **penalty, **own).fit(noise, y)
            kept[weights] += fit.group_relevance_.argmax() == 5
    assert kept["size"] <= 4 < 11 <= kept[None]


def test_constant_columns_add_nothing_to_a_groups_size():
    padded, groups = X.assign(b3=0.0, b4=7.0), GROUPS | {"b": ["b1", "b2", "b3", "b4"]}
    wide = ckl("squared", feature_groups=groups).fit(padded, Y)
    assert_allclose(
        wide.objective_, ckl("squared", feature_groups=GROUPS).fit(X, Y).objective_, 1e-5
    )


def test_groups_of_one_size_are_unchanged_and_a_weight_by_name_is_a_prior():
    plain = ckl("squared", feature_groups=GROUPS, group_weights=None).fit(X, Y)
    assert_allclose(ckl("squared", feature_groups=GROUPS).fit(X, Y).coef_, plain.coef_)
    against = clone(plain).set_params(group_weights={"a": 100, "b": 1, "c": 1}).fit(X, Y)
    assert against.relevance()["a"].item() == 0 < plain.relevance()["a"].item()


@pytest.mark.parametrize("settings", [{"kernels": "linear"}, {"kernel_scaling": None}])
@pytest.mark.parametrize("kind", [ms.MKLClassifier, ms.CKLRegressor, ms.CompositeEMILClassifier])
def test_the_search_reaches_the_narrow_columns_beside_a_wide_one(kind, settings):
    table, y = np.random.default_rng(0).normal(size=(100, 5)), np.arange(100) % 2
    table[y == 1, :2] += 4
    table[:, 4] *= 1e5
    auto = {"lam" if kind is ms.CompositeEMILClassifier else "C": "auto"}
    assert kind(cv=2, **auto, **settings).fit(table, y).score(table, y) > 0.85


def test_a_floor_on_a_views_weight_holds():
    free = ms.MKLRegressor(views=GROUPS, covariates=["age"], C=0.1).fit(X, Y)
    held = clone(free).set_params(constraints=lambda sigma: [sigma[2] >= 0.3]).fit(X, Y)
    assert free.sigma_[0, 2] < 0.1
    assert held.sigma_[0, 2] == pytest.approx(0.3, abs=1e-3)
    model = held.make_models(X, Y)[0]
    assert_allclose(held.predict(X), model.scores(held.result_[0].solution), atol=1e-8)


@pytest.mark.parametrize(
    ("settings", "data", "cause"),
    [
        ({"covariates": ["agee"]}, X, "'agee'.*'age'"),
        ({}, X.assign(age=50.0), "'age' is constant"),
        ({"covariates": ["age", "b1"]}, X.assign(b1=12 * X["age"]), "'b1' is collinear"),
        ({}, X.assign(age=Y), "alone separate"),
        ({}, X.assign(age=X["age"].mask(X.index == "s3")), "'age' is missing.*sample 's3'"),
        ({}, X.assign(c2=np.nan), "'c2' reads NaN"),
        ({"covariates": NAMES}, X, "leaves no kernel"),
        ({"kernels": [ms.Kernel("rbf", ["a1", "age"])]}, X, "reads one of the covariates"),
        ({"kernels": "precomputed"}, np.eye(80), "needs columns"),
        ({"views": GROUPS, "feature_groups": {"x": ["a", "bb"]}}, X, "neither.*3 views"),
        ({"constraints": lambda sigma: [sigma >= 0.9], "p": 0, "q": 1}, X, "constraints"),
        ({"constraints": lambda sigma: [sigma[0] >= 0.1], "q": 1}, X, "convex"),
    ],
)
def test_bad_input_is_named(settings, data, cause):
    with pytest.raises(InputError, match=cause):
        ckl("hinge", **settings).fit(data, Y > 0)


def test_a_covariate_cannot_be_left_out_at_prediction():
    tables = {"a": X[GROUPS["a"]], "clinical": X[["age"]]}
    with pytest.raises(InputError, match="'clinical::age' is missing"):
        ms.MKLRegressor(covariates="clinical").fit(tables, Y).predict({"a": tables["a"]})
