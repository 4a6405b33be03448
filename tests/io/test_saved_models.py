"""What a loaded model can do: one with parts of the user's own, and one from an earlier release."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

import mil_socp as ms
from mil_socp.exceptions import InputError
from mil_socp.models.losses import Epsilon, Logistic
from mil_socp.models.poolings import Mean
from tests.model_support import STORED, as_input, target_for, training_data

BAGS, Y = training_data()
TABLE, AMOUNTS = as_input(BAGS, "table"), [bag.sum() for bag in BAGS]


class OwnLoss(Logistic):
    pass


class OwnPooling(Mean):
    pass


def positive_weights(w, b):
    return [w >= 0]


@pytest.fixture
def again(tmp_path):
    def save_and_load(estimator):
        estimator.save(tmp_path / "m.model")
        return ms.load(tmp_path / "m.model")

    return save_and_load


@pytest.mark.parametrize(
    ("estimator", "X", "y", "method"),
    [
        (ms.EMILClassifier(pooling=ms.TopK(1.5), loss=Logistic()), BAGS, Y, "instance_shares"),
        (ms.EMILClassifier(pooling=ms.SoftMax(0.5), pos_label="no"), BAGS, Y, "decision_function"),
        (ms.EMILClassifier(probability=True, lam="auto", cv=2), BAGS, Y, "predict_proba"),
        (ms.MKLClassifier(probability=True, C="auto", cv=2), TABLE, Y, "predict_proba"),
        (ms.EMILRegressor(pooling=Mean(), loss=Epsilon(0.2)), BAGS, AMOUNTS, "predict"),
        (ms.MKLRegressor(), TABLE, np.c_[AMOUNTS, TABLE[:, 0]], "predict"),
    ],
)
@pytest.mark.filterwarnings("ignore::mil_socp.exceptions.FitWarning")
def test_built_in_parts_are_stored(estimator, X, y, method, again):
    loaded = again(estimator.fit(X, y))
    np.testing.assert_equal(getattr(loaded, method)(X), getattr(estimator, method)(X))
    assert loaded.get_params() == estimator.get_params()


@pytest.mark.parametrize(
    ("kind", "X", "name", "value"),
    [
        (ms.EMILClassifier, BAGS, "constraints", positive_weights),
        (ms.MISVMClassifier, BAGS, "penalty", lambda w, b: w @ np.ones(4)),
        (ms.EMILClassifier, BAGS, "loss", OwnLoss()),
        (ms.CompositeEMILClassifier, BAGS, "loss", OwnLoss()),
        (ms.MKLClassifier, TABLE, "loss", OwnLoss()),
    ],
)
def test_own_code_is_left_out_and_asked_for_by_a_refit(kind, X, name, value, again):
    estimator = kind(**{name: value}).fit(X, Y)
    loaded, scores = again(again(estimator)), estimator.decision_function(X)
    np.testing.assert_array_equal(loaded.decision_function(X), scores)
    for method in (loaded.fit, clone(loaded).fit, loaded.make_models):
        with pytest.raises(InputError, match=rf"your own {name} .*set_params\({name}=\.\.\.\)"):
            method(X, Y)
    np.testing.assert_allclose(
        loaded.set_params(**{name: value}).fit(X, Y).decision_function(X), scores
    )


def test_an_own_pooling_is_refused_with_advice(again):
    with pytest.raises(InputError, match=r"pooling is .* OwnPooling.*TopK or SoftMax, or pickle"):
        again(ms.EMILClassifier(pooling=OwnPooling()).fit(BAGS, Y))


def use_fully(file):
    """Rebuild the problem that a stored model solved and its rounds, and call every method."""
    record = json.loads(file.with_suffix(".json").read_text())
    X = as_input([np.array(bag) for bag in record["simulated_bags"]], record["form"])
    model = ms.load(file)
    if hasattr(model, "make_models"):
        problem = model.make_models(X, target_for(model))[0]
        result = model.result_[0]
        found = result.solution
        point = [found] if hasattr(found, "alpha") else [found.w, found.b]
        point += [found.split] if hasattr(found, "split") else []
        # The robust SVM's objective is its cone program's, and not its model's.
        if not isinstance(model, ms.RobustSVMClassifier):
            assert problem.objective(*point) == pytest.approx(result.objective, rel=1e-6)
        rounds = [at for at, entry in enumerate(result.history) if entry.recipe is not None]
        assert all(result.subproblem(problem, at).offset is not None for at in rounds)
    for name in ("predict", "instance_scores", "instance_shares"):
        if hasattr(model, name):
            assert getattr(model, name)(X) is not None
    if hasattr(model, "relevance"):
        assert len(model.relevance())


def test_a_new_process_can_do_everything_with_the_stored_files():
    script = (
        "from tests.io.test_saved_models import STORED, use_fully\n"
        "for file in sorted(STORED.glob('v*/*.model')): print(file); use_fully(file)"
    )
    root = Path(__file__).parents[2]
    run = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    assert run.returncode == 0, (run.stdout[-200:], run.stderr)
    assert len(run.stdout.splitlines()) == len(list(STORED.glob("v*/*.model")))
