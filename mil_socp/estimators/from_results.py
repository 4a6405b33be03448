"""Make an ordinary fitted classifier from runs on a model whose bags are not at hand."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mil_socp.estimators.bags import MappedTraining, check_estimator_kappa
from mil_socp.estimators.emil import EMILClassifier
from mil_socp.exceptions import InputError
from mil_socp.kernels.design import is_word
from mil_socp.loops.result import Result
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import as_hyperplane
from mil_socp.models.losses import Hinge


def as_classifier(
    model: EMIL,
    result: Result,
    *,
    kappa: Any = None,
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
        The one that made the model's ellipsoids, to score new bags with. Pooled bags need none.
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
    classifier = EMILClassifier(lam=model.lam, **_parts_of(model, kappa))
    return fill_classifier(classifier, [result], classes, model.n_features, feature_names)


def _parts_of(model: EMIL, kappa: Any) -> dict[str, Any]:
    """Return the settings that make an estimator's model this one."""
    if model.loss.regression:
        raise InputError(
            "as_classifier takes a model of labels, but this one's loss is of numbers."
        )
    parts: dict[str, Any] = {} if model.loss == Hinge() else {"loss": model.loss}
    parts |= model.extra.settings
    pooling = model.score.pooling
    if pooling is not None and pooling.kind != "ellipsoid":
        return parts | {"pooling": pooling}
    if kappa is None and pooling is None:
        raise InputError(
            "Pass `kappa=`: ellipsoids do not keep it, and new bags are scored with it."
        )
    given = getattr(pooling, "kappa", None) if kappa is None else kappa
    return parts | {"kappa": check_estimator_kappa(given)}


def fit_ellipsoids(
    classifier: EMILClassifier,
    ellipsoids: Ellipsoids,
    y: Any,
    sample_weight: Any,
    feature_names: Sequence[str] | None,
) -> EMILClassifier:
    """Fit a new linear classifier to ellipsoids, as `fit` would to the bags that they stand for."""
    if not classifier._is_linear:
        raise InputError("A `kernel` needs the instances, which streamed bags do not keep.")
    if not is_word(classifier.pooling, "ellipsoid"):
        raise InputError("That `pooling` needs the instances, which streamed bags do not keep.")

    def prepare(fresh: EMILClassifier) -> MappedTraining:
        _remember_columns(fresh, ellipsoids.n_features, feature_names)
        return MappedTraining(fresh._targets(y, len(ellipsoids), "bag", sample_weight), ellipsoids)

    classifier._check_settings()
    fresh = classifier._blank()
    fresh._review(fresh._fit_prepared(prepare, None, classifier))
    return classifier._adopt(fresh)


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
    for result in results:
        as_hyperplane(result, n_features)
    _remember_columns(classifier, n_features, feature_names)
    classifier.classes_ = np.array(classes)
    if len(results) == 1:
        classifier.pos_label_ = classifier.classes_[1]
    classifier._keep_results(list(results))
    classifier._keep_planes(None)
    return classifier


def _remember_columns(classifier: EMILClassifier, count: int, names: Sequence[str] | None) -> None:
    if names is not None and len(names) != count:
        raise InputError(f"There are {len(names)} feature_names for {count} features.")
    classifier.fitted_on_table_, classifier.n_features_in_ = False, count
    if names is not None:
        classifier.feature_names_in_ = np.array(names, dtype=object)
