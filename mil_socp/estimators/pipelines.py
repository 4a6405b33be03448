"""Bags in scikit-learn's Pipelines and wrappers: a step for them, and ways to reach the last."""

import warnings
from collections.abc import Collection
from copy import copy
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import model_selection as selection
from sklearn.base import BaseEstimator, MetaEstimatorMixin, TransformerMixin, clone, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from mil_socp.data.bags import is_flat, without_padding
from mil_socp.data.segments import offsets_of, stack_rows
from mil_socp.estimators.base import Estimator
from mil_socp.exceptions import InputError
from mil_socp.support.savable import Savable
from mil_socp.support.types import Array, Indices

_LONGEST_SETTING = 100


class PerInstance(MetaEstimatorMixin, TransformerMixin, Savable, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Fit a scikit-learn transformer on all instances, and apply it bag by bag.

    DataFrames reach the transformer as DataFrames, and missing values reach it too, so that
    column selectors, encoders and imputers work. A plain 2-D table passes through as a table.

    Parameters
    ----------
    transformer : estimator
        One that needs labels gets each bag's label on its instances.

    Attributes
    ----------
    transformer_ : estimator
        The fitted clone, whose `n_features_in_` and `feature_names_in_` are also this one's.
    """

    def __init__(self, transformer: Any) -> None:
        self.transformer = transformer

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit on the stacked instances of the bags `X`, each with its bag's label and weight."""
        self.fit_transform(X, y, sample_weight)
        return self

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit, and return the transformed bags as a list."""
        (instances, offsets), transformer = _stack(X), clone(self.transformer)
        weights = _spread(sample_weight, offsets, "weights")
        given = {} if weights is None else {"sample_weight": weights}
        outcome = transformer.fit_transform(instances, _spread(y, offsets, "labels"), **given)
        self.transformer_ = transformer
        return _split(outcome, offsets)

    def transform(self, X: Any) -> Any:
        """Return the transformed bags as a list."""
        check_is_fitted(self)
        instances, offsets = _stack(X)
        return _split(self.transformer_.transform(instances), offsets)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Return the transformer's names for its output columns."""
        check_is_fitted(self)
        return self.transformer_.get_feature_names_out(input_features)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose the container of each transformed bag, as in scikit-learn."""
        for transformer in (self.transformer, getattr(self, "transformer_", self.transformer)):
            transformer.set_output(transform=transform)
        return self

    n_features_in_ = property(lambda self: self.transformer_.n_features_in_)
    feature_names_in_ = property(lambda self: self.transformer_.feature_names_in_)

    def get_metadata_routing(self) -> Any:
        """Ask for `sample_weight` as the transformer does, unless told otherwise."""
        request, inner = super().get_metadata_routing(), get_routing_for_object(self.transformer)
        if request.fit.requests.get("sample_weight") is None:
            own = getattr(getattr(inner, "fit", None), "requests", {}).get("sample_weight")
            wanted = own or bool(inner.consumes("fit", ["sample_weight"]))
            request.fit.add_request(param="sample_weight", alias=wanted)
        return request

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.transformer)
        tags.input_tags.three_d_array = True
        tags.input_tags.sparse = inner.input_tags.sparse
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        tags.target_tags.required = inner.target_tags.required
        return tags


def _stack(X: Any) -> tuple[Any, Indices | None]:
    """Stack bags without judging their values, which is the transformer's business."""
    if is_flat(X := getattr(X, "bags", X)):
        return X, None
    bags = [without_padding(bag, index) for index, bag in enumerate(X)]
    if not (bags := [bag if hasattr(bag, "shape") else np.asarray(bag) for bag in bags]):
        raise InputError("There are no bags.")
    framed = all(hasattr(bag, "iloc") for bag in bags)
    for index, bag in enumerate(bags):
        if bag.ndim != 2 or bag.shape[1:] != bags[0].shape[1:] or not bag.shape[0]:
            raise InputError(
                f"Bag {index} has shape {bag.shape}, but a bag is (instances, features), is not "
                f"empty, and has the features of bag 0, which is {bags[0].shape}."
            )
        if framed and (odd := bag.columns.symmetric_difference(bags[0].columns).tolist()):
            raise InputError(f"Bag {index} and the first bag differ in the columns {odd}.")
    stacked = pd.concat(bags, ignore_index=True) if framed else stack_rows(bags)
    return stacked, offsets_of([bag.shape[0] for bag in bags])


def _spread(values: Any, offsets: Indices | None, name: str) -> Any:
    if values is None or offsets is None or np.isscalar(values):
        return values
    if len(values) != len(offsets) - 1:
        raise InputError(f"There are {len(offsets) - 1} bags, but {len(values)} {name}.")
    return np.repeat(np.asarray(values), np.diff(offsets), axis=0)


def _split(instances: Any, offsets: Indices | None) -> Any:
    if offsets is None:
        return instances
    rows = instances.tocsr() if sparse.issparse(instances) else instances
    return [getattr(rows, "iloc", rows)[start:stop] for start, stop in pairwise(offsets)]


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
        raise InputError(f"{type(estimator).__name__} does not score instances: it takes no bags.")
    return list(estimator.instance_scores(transformed(model, bags)))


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
        keywords, reached = _route(model[-1], groups, y)
        return {f"{model.steps[-1][0]}__{key}": groups for key in keywords}, reached
    if isinstance(model, TransformedTargetRegressor):
        return _route(model.regressor, groups, y)
    is_search = isinstance(model, selection.GridSearchCV | selection.RandomizedSearchCV)
    if not is_search and not isinstance(model, CalibratedClassifierCV):
        return ({"groups": groups}, [model]) if has_fit_parameter(model, "groups") else ({}, [])
    if model.cv is None or isinstance(model.cv, Integral):
        kind = selection.StratifiedGroupKFold if is_classifier(model) else selection.GroupKFold
        model.cv = kind(min(model.cv or 5, max(2, len(set(groups)))))
    if is_search:
        return {"groups": groups}, [model]
    if y is None or model.cv == "prefit":
        return {}, []
    # It hands keywords on to its estimator, and none to its splitter.
    model.cv = list(selection.check_cv(model.cv).split(y, y, groups))
    keywords, reached = _route(model.estimator, groups, None)
    return keywords, [model, *reached]


def _draws_folds(part: Any) -> bool:
    if isinstance(part, Estimator):
        return "cv" not in part._idle_settings()
    # Ridges leave out single rows by a closed form, as a study's baseline does.
    has_folds = hasattr(part, "cv") and not (hasattr(part, "store_cv_results") and part.cv is None)
    return has_folds or getattr(part, "probability", None) is True
