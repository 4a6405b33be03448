"""Make an ordinary fitted classifier from runs on a model whose bags are not at hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mil_socp.estimators.bag_predictor import check_estimator_kappa
from mil_socp.estimators.emil import EMILClassifier
from mil_socp.exceptions import InputError
from mil_socp.loops.result import Result
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import as_hyperplane


def as_classifier(
    model: EMIL,
    result: Result,
    *,
    kappa: Any,
    classes: Any = (-1, 1),
    feature_names: Sequence[str] | None = None,
) -> EMILClassifier:
    """Turn a run on an `EMIL` model into an `EMILClassifier`, which can predict and be saved.

    Parameters
    ----------
    model : EMIL
    result : Result
        What a loop gave for that model.
    kappa : float or function of a bag
        The one that made the model's ellipsoids. New bags are scored with it.
    classes : pair
        The labels that −1 and +1 stand for.
    feature_names : sequence of str, optional
        With them, the columns of DataFrames are matched by name.
    """
    if not isinstance(model, EMIL):
        raise InputError(
            f"as_classifier takes an EMIL model, not {type(model).__name__}. "
            "A ShardedEMIL has its own: model.classifier(result)."
        )
    if np.shape(classes) != (2,) or len(set(classes)) != 2:
        raise InputError(f"classes must be two labels, the negative one first, not {classes!r}.")
    classifier = EMILClassifier(lam=model.lam, kappa=check_estimator_kappa(kappa))
    return fill_classifier(classifier, [result], classes, model.n_features, feature_names)


def fill_classifier(
    classifier: EMILClassifier,
    results: Sequence[Result],
    classes: Any,
    n_features: int,
    feature_names: Sequence[str] | None,
) -> EMILClassifier:
    """Give a new linear classifier the state that `fit` would, from one Result a problem."""
    if not all(isinstance(result, Result) for result in results):
        raise InputError("result must be the Result that a loop's run gave.")
    if feature_names is not None and len(feature_names) != n_features:
        raise InputError(f"There are {len(feature_names)} feature_names for {n_features} features.")
    for result in results:
        as_hyperplane(result, n_features)
    classifier.fitted_on_table_, classifier.n_features_in_ = False, n_features
    classifier.classes_ = np.array(classes)
    classifier._keep_results(list(results))
    classifier._keep_planes(None)
    if feature_names is not None:
        classifier.feature_names_in_ = np.array(feature_names, dtype=object)
    return classifier
