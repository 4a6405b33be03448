"""Take groups to the folds that a model draws inside its own fit."""

import warnings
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
from sklearn.utils.validation import has_fit_parameter

from mil_socp.estimators.base import Estimator
from mil_socp.estimators.emil_cv import EMILClassifierCV
from mil_socp.estimators.minimiser import Minimiser
from mil_socp.estimators.pipelines import parts_of
from mil_socp.exceptions import InputError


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
