"""Look through Pipelines and fitted searches, to the estimator at the end."""

from collections.abc import Collection
from copy import copy
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from mil_socp.exceptions import InputError
from mil_socp.support.types import Array

_LONGEST_SETTING = 100


def steps_of(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the estimators that the data goes through, in order."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return [model]
    used = [step for _, step in model.steps if step not in (None, "passthrough")]
    return [inner for step in used for inner in steps_of(step)]


def parts_of(model: BaseEstimator) -> list[BaseEstimator]:
    """Return the model, and every estimator among its settings at any depth."""
    parts = (model, *model.get_params().values())
    return [part for part in parts if hasattr(part, "get_params") and not isinstance(part, type)]


def last_step(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator at the end of a Pipeline, or the model itself."""
    return steps_of(model)[-1]


def step_texts(model: BaseEstimator) -> list[str]:
    """Write each step with its settings, on one line. Long lists would crowd out the others."""
    steps = [copy(step) for step in steps_of(model)]
    for step in steps:
        for name, value in step.get_params(deep=False).items():
            if isinstance(value, Collection) and len(repr(value)) > _LONGEST_SETTING:
                setattr(step, name, "…")
    return [" ".join(repr(step).split()).replace("'…'", "…") for step in steps]


def transformed(model: BaseEstimator, X: Any) -> Any:
    """Return X as the last step of a fitted model sees it."""
    for step in steps_of(model)[:-1]:
        X = step.transform(X)
    return X


def instance_scores(model: BaseEstimator, bags: Any) -> list[Array]:
    """Score each instance with a fitted estimator of bags, or with a Pipeline that ends in one.

    Parameters
    ----------
    model : fitted estimator, Pipeline or GridSearchCV
    bags : list of (n_i, d) arrays, sparse matrices or DataFrames, or a 3-D array
        As the first step takes them.

    Returns
    -------
    list of ndarray, each of shape (n_i,), or (n_i, n_classes) for more than two classes
        High for the positive class.
    """
    check_is_fitted(model)
    if not hasattr(estimator := last_step(model), "instance_scores"):
        raise InputError(
            f"{type(estimator).__name__} does not score instances. Give an estimator of bags, "
            "such as EMILClassifier, or a Pipeline that ends in one."
        )
    return list(estimator.instance_scores(transformed(model, bags)))
