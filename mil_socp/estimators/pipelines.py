"""Look through Pipelines and fitted searches, to the estimator at the end."""

import warnings
from collections.abc import Collection
from copy import copy
from numbers import Integral
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    RandomizedSearchCV,
    StratifiedGroupKFold,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from mil_socp.estimators.base import Estimator
from mil_socp.estimators.emil_cv import EMILClassifierCV
from mil_socp.estimators.minimiser import Minimiser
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


def groups_keywords(model: BaseEstimator, groups: Any, y: Any = None) -> dict[str, Any]:
    """Return the keywords of `fit` that take any groups to the folds inside the model.

    scikit-learn's wrappers on the way are given folds of whole groups, in place. Folds that the
    groups cannot reach are warned about.
    """
    if groups is None:
        return {}
    keywords, reached = _route(model, groups, y)
    for part in parts_of(model):
        if _draws_folds(part) and not any(part is other for other in reached):
            cause = f"The groups cannot reach the folds of the {type(part).__name__} in this model"
            if "Group" in type(getattr(part, "cv", None)).__name__:
                raise InputError(f"{cause}, and its `cv` needs them.")
            warnings.warn(f"{cause}, so it may tune or calibrate itself badly.", stacklevel=2)
    return keywords


def _route(model: BaseEstimator, groups: Any, y: Any) -> tuple[dict[str, Any], list[BaseEstimator]]:
    """Return the keywords, and the parts whose folds then keep the groups whole."""
    if isinstance(model, Pipeline):
        name, step = model.steps[-1]
        keywords, reached = _route(step, groups, y)
        return {f"{name}__{key}": groups for key in keywords}, reached
    if isinstance(model, TransformedTargetRegressor):
        return _route(model.regressor, groups, y)
    if isinstance(model, CalibratedClassifierCV) and y is not None and model.cv != "prefit":
        # It hands keywords on to its estimator, and none to its splitter.
        model.cv = list(_group_splitter(model, groups).split(y, y, groups))
        keywords, reached = _route(model.estimator, groups, None)
        return keywords, [model, *reached]
    if isinstance(model, GridSearchCV | RandomizedSearchCV):
        model.cv = _group_splitter(model, groups)
    elif not has_fit_parameter(model, "groups"):
        return {}, []
    return {"groups": groups}, [model]


def _group_splitter(model: BaseEstimator, groups: Any) -> Any:
    if model.cv is not None and not isinstance(model.cv, Integral):
        return check_cv(model.cv)
    kind = StratifiedGroupKFold if is_classifier(model) else GroupKFold
    return kind(min(check_cv(model.cv).get_n_splits(), max(2, len(set(groups)))))


def _draws_folds(part: Any) -> bool:
    if getattr(part, "probability", None) is True:
        return True
    if isinstance(part, Estimator) and not isinstance(part, EMILClassifierCV):
        return isinstance(part, Minimiser) and bool(part._auto_settings())
    # These leave out single rows by a closed form, as a study's baseline does.
    is_closed_form = isinstance(part, RidgeCV | RidgeClassifierCV) and part.cv is None
    return hasattr(part, "cv") and not is_closed_form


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
