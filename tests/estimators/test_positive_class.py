"""Two labels that do not say which class holds the witnesses. The bags are simulated."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import mil_socp as ms
from mil_socp.exceptions import InputError

pytestmark = pytest.mark.filterwarnings("error")


def simulated(count=80, share=0.5, seed=0):
    X = np.random.default_rng(seed).normal(size=(count, 20, 3))
    y = (np.arange(count) % 4 < 4 * share).astype(int)
    X[y == 1, 0, 0] += 6
    return X, y


X, Y = simulated()
LABELS = np.array(["normal", "cancer"])[Y]


@pytest.mark.parametrize("share", [0.25, 0.5, 0.75])
@pytest.mark.parametrize("names", [("normal", "cancer"), ("control", "disease")])
def test_witnesses_are_found_whatever_the_names_and_the_balance(names, share):
    (bags, y), (new, truth) = simulated(share=share), simulated(seed=1)
    fit = ms.EMILClassifier().fit(bags[::-1], np.array(names)[y[::-1]])
    assert fit.pos_label_ == names[1]
    assert fit.pos_label is None
    np.testing.assert_array_equal(fit.coef_, ms.EMILClassifier().fit(bags[::-1], y[::-1]).coef_)
    assert roc_auc_score(np.array(names)[truth], fit.decision_function(new)) > 0.95


@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_a_setting_that_is_auto_is_searched_on_both_sides():
    # At lam = 1 both sides would end at w = 0.
    fit = ms.EMILClassifier(lam="auto", cv=3).fit(1e-4 * X[2:], LABELS[2:])
    assert fit.pos_label_ == "cancer"


def test_groups_stay_whole_and_one_group_of_a_class_is_too_few():
    assert ms.EMILClassifier().fit(X, LABELS, groups=np.arange(80) // 8).pos_label_ == "cancer"
    with pytest.raises(InputError, match=r"pos_label.*several groups"):
        ms.EMILClassifier().fit(X, LABELS, groups=np.where(Y, 0, np.arange(80)))


@pytest.mark.parametrize(
    "settings",
    [
        {"constraints": lambda w, b: [w >= 0]},
        {"penalty": lambda w, b: w[0]},
        {"bounds": (0, None)},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_terms_that_a_flip_would_reverse_need_pos_label(settings):
    with pytest.raises(InputError, match=f"pos_label.*meaning of {next(iter(settings))}") as caught:
        ms.EMILClassifier(**settings).fit(X, LABELS)
    assert (caught.value.setting, caught.value.cause) == ("pos_label", "no_positive_class")


def test_too_few_bags_need_pos_label_unless_the_model_is_symmetric():
    with pytest.raises(InputError, match=r"'cancer', 'normal'.*pos_label.*3 bags of each"):
        ms.EMILClassifier().fit(X[:4], LABELS[:4])
    ms.EMILClassifier(pooling="mean").fit(X[:4], LABELS[:4])


def test_make_models_chooses_as_fit_does_and_then_keeps_to_the_fit():
    fit = ms.EMILClassifier()
    np.testing.assert_array_equal(fit.make_models(X, LABELS)[0].y, 2 * Y - 1)
    assert fit._choose_positive(X, LABELS) == "cancer"
    assert not hasattr(fit, "pos_label_")
    fit.set_params(pos_label="normal").fit(X, LABELS).set_params(pos_label=None)
    np.testing.assert_array_equal(fit.make_models(X, LABELS)[0].y, 1 - 2 * Y)


def test_a_warm_start_is_taken_where_the_side_is_the_same():
    fit = ms.EMILClassifier(warm_start=True).fit(X, LABELS)
    assert fit.fit(X, LABELS).result_[0].history[0].recipe is None


def test_real_digits():
    data = ms.datasets.make_digit_bags(random_state=0)
    labels, half = np.where(data.y > 0, "cancer", "normal"), len(data.y) // 2
    fit = ms.EMILClassifier().fit(data.bags[:half], labels[:half])
    assert fit.pos_label_ == "cancer"
    other = ms.EMILClassifier(pos_label="normal").fit(data.bags[:half], labels[:half])
    aucs = [
        roc_auc_score(labels[half:], e.decision_function(data.bags[half:])) for e in (fit, other)
    ]
    assert aucs[0] > aucs[1] + 0.1
