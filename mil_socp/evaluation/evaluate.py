"""Cross-validate several estimators on the same folds."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import get_tags
from tqdm.auto import tqdm

from mil_socp.data.bag_data import BagData
from mil_socp.data.bags import bag_batches, column_names, is_flat
from mil_socp.data.segments import means_by_segment, stack_rows
from mil_socp.data.targets import encode_targets, numeric_targets, positive_class
from mil_socp.estimators.kernel_estimator import KernelEstimator
from mil_socp.estimators.pipelines import parts_of, step_texts
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.fold import run_fold
from mil_socp.evaluation.study import Study
from mil_socp.exceptions import InputError
from mil_socp.kernels.views import check_row_order, join_views, separate_tables
from mil_socp.support.checks import check_choice, check_count, first_missing
from mil_socp.support.threads import return_as
from mil_socp.support.types import Array

Models = dict[str, BaseEstimator]
BASELINE = "ridge on bag means"
_RIDGES = (0.01, 0.1, 1, 10, 100, 1000, 10000)


def evaluate(
    estimators: Mapping[str, BaseEstimator] | BaseEstimator,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    repeats: int = 1,
    random_state: int = 0,
    pos_label: Any = None,
    baseline: bool = True,
    ids: Any = None,
    feature_names: Sequence[str] | None = None,
    coordinates: Any = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Study:
    """Cross-validate classifiers, or regressors, on the same folds.

    Parameters
    ----------
    estimators : dict from name to estimator, or one estimator
        This package's or any others. Given bags, one that is made of scikit-learn's own parts
        alone, with no `FunctionTransformer`, sees each bag's mean.
    X : bags, samples or BagData
        As the estimators take it; a dict of views is joined first. A `BagData` also gives `y`,
        `ids`, `feature_names` and `coordinates`.
    y : array-like of shape (n,)
    groups : array-like of shape (n,) or str, optional
        Rows of one group, such as a patient, stay in one fold, also in a search within `fit`, and
        are resampled together. With a `BagData`, it may be a column of its `metadata`.
    cv : int, splitter or iterable of splits, optional
        A number means shuffled folds, stratified for classes. The default is 10, or as many as
        the rarest class allows.
    repeats : int
        How many times to draw a number of folds.
    random_state : int
        Seeds the folds and the confidence intervals.
    pos_label : optional
        The positive class of two, which every estimator with a `pos_label` is given. By default
        the estimators' own, or else the later in sorted order.
    baseline : bool
        For bags of rows, also run "ridge on bag means", which tunes itself.
    ids : array-like of shape (n,), optional
        Names for the rows, in place of their positions.
    feature_names : sequence of str, optional
    coordinates : list of (n_i, 2) arrays, optional
        The instances' positions, for the report's heatmaps.
    n_jobs : int, optional
        Runs the fits side by side, through joblib.
    verbose : bool
        Show a progress bar.

    Returns
    -------
    Study
    """
    if isinstance(X, BagData):
        y, ids = X.y if y is None else y, X.bag_ids if ids is None else ids
        coordinates = X.coordinates if coordinates is None else coordinates
        feature_names = X.feature_names if feature_names is None else feature_names
        if isinstance(groups, str):
            known = {} if X.metadata is None else X.metadata
            groups = np.asarray(known[check_choice("groups", groups, list(known))])
        X = X.bags
    models = _named(estimators)
    check_row_order(X, y=y, groups=groups, ids=ids)
    takes_grams = any(get_tags(model).input_tags.pairwise for model in models.values())
    if (tables := separate_tables(X)) is not None and not takes_grams:
        X = join_views(tables)
    ids = X.index if ids is None and isinstance(X, pd.DataFrame) else ids
    X = list(X) if isinstance(X, Iterator | pd.Series) else X
    X = X.tocsr() if sparse.issparse(X) else X
    unit, counts = _count(X, models, takes_grams)
    if feature_names is None:
        feature_names = column_names(X[0] if unit == "bag" else X) or ()
    count = counts[f"{unit}s"]
    y, classes = _labels(y, count, unit, classify=is_classifier(next(iter(models.values()))))
    models, positive = _agree_on_positive(models, pos_label, classes)
    design = Design(
        y=y,
        ids=np.arange(count) if ids is None else _one_each("ids", ids, count, unit),
        groups=None if groups is None else _one_each("groups", groups, count, unit),
        unit=unit,
        classes=classes,
        positive=positive,
        counts=counts,
        feature_names=list(feature_names) or None,
        coordinates=None if coordinates is None else _positions(coordinates, X, unit),
        cv=cv,
        repeats=check_count("repeats", repeats),
        seed=check_count("random_state", random_state, least=0),
    )
    splits = range(len(design.splits))
    pooled = [name for name, model in models.items() if unit == "bag" and _takes_rows(model)]
    means = _bag_means(X) if pooled or (baseline and unit == "bag") else None
    if pooled and means is None:
        raise InputError(f"{pooled[0]!r} takes a table, and these bags have no means to make one.")
    if baseline and means is not None and BASELINE not in models:
        ridge = (RidgeClassifierCV if classes else RidgeCV)(alphas=_RIDGES)
        scaler = StandardScaler(with_mean=not sparse.issparse(means))
        models[BASELINE] = make_pipeline(scaler, ridge)
        pooled.append(BASELINE)

    tasks = [
        delayed(run_fold)(models[name], means if name in pooled else X, design, split)
        for name, split in product(models, splits)
    ]
    done = Parallel(n_jobs, return_as=return_as())(tasks)
    folds = list(tqdm(done, "Folds", len(tasks), unit="fold", disable=not verbose))
    for message in {str(said): said for fold in folds for said in fold.warnings}.values():
        warnings.warn(message, stacklevel=2)
    by_model = {name: folds[k * len(splits) :][: len(splits)] for k, name in enumerate(models)}
    about = {
        name: "each bag's mean, then " * (name in pooled) + ", then ".join(step_texts(model))
        for name, model in models.items()
    }
    return Study(design, by_model, about)


def _named(given: Mapping[str, BaseEstimator] | BaseEstimator) -> Models:
    models = dict(given) if isinstance(given, Mapping) else {type(given).__name__: given}
    for name, own in models.items():
        if not isinstance(own, BaseEstimator) or not (is_classifier(own) or is_regressor(own)):
            raise InputError(f"{name!r} is not a classifier or a regressor, or a dict of them.")
    if len(set(map(is_classifier, models.values()))) != 1:
        raise InputError("Give at least one estimator, and only classifiers or only regressors.")
    return {str(name): model for name, model in models.items()}


def _takes_rows(model: BaseEstimator) -> bool:
    return all(
        type(part).__module__.startswith("sklearn.") and not isinstance(part, FunctionTransformer)
        for part in parts_of(model)
    )


def _count(X: Any, models: Models, takes_grams: bool) -> tuple[str, dict[str, int]]:
    """Tell bags from samples, and count them."""
    if takes_grams:
        grams = list(X.values()) if isinstance(X, dict) else X
        return "sample", {"samples": np.shape(grams[0])[0]}
    if is_flat(X):
        return "sample", dict(zip(("samples", "features"), np.shape(X), strict=False))
    parts = [part for model in models.values() for part in parts_of(model)]
    if any(isinstance(part, KernelEstimator) for part in parts) and isinstance(X, np.ndarray):
        return "sample", {"samples": len(X)}
    if not isinstance(X, Sequence | np.ndarray) or not len(X):
        raise InputError(f"X must be a table, or a list of one or more bags, not {X!r:.60}.")
    width = {"features": X[0].shape[1]} if getattr(X[0], "ndim", 0) == 2 else {}
    return "bag", {"bags": len(X), "instances": sum(map(_size, X))} | width


def _labels(y: Any, count: int, unit: str, *, classify: bool) -> tuple[NDArray[Any], list[Any]]:
    if classify:
        return np.ravel(y), np.asarray(encode_targets(y, count, unit).classes).tolist()
    first, *others = numeric_targets(y, count, unit).values
    if others:
        raise InputError(f"A study has one target, but y has {1 + len(others)}. Evaluate each.")
    return first, []


def _one_each(name: str, given: Any, count: int, unit: str) -> NDArray[Any]:
    values = np.asarray(given)
    if values.shape != (count,):
        raise InputError(f"{name} has shape {values.shape}. Name each of the {count} {unit}s.")
    blank = [row for row, value in enumerate(values) if not str(value)]
    if (row := next(iter(blank), first_missing(values))) is not None:
        raise InputError(f"{name} has no entry for {unit} {row}.")
    return values


def _positions(coordinates: Sequence[Array], X: Any, unit: str) -> list[Array]:
    if unit != "bag" or list(map(np.shape, coordinates)) != [(_size(bag), 2) for bag in X]:
        raise InputError("coordinates must have an array of shape (instances, 2) for each bag.")
    return list(coordinates)


def _size(bag: Any) -> int:
    return int(bag.shape[0] if hasattr(bag, "shape") else len(bag))


def _agree_on_positive(models: Models, given: Any, classes: list[Any]) -> tuple[Models, Any]:
    """Return the positive class, and the models with any that the caller or one of them names."""
    settings = {
        name: {k: v for k, v in model.get_params().items() if k.rpartition("__")[2] == "pos_label"}
        for name, model in models.items()
    }
    own = [label for labels in settings.values() for label in labels.values()]
    if len(named := list({given, *own} - {None})) > 1:
        raise InputError(f"A study has one positive class, but `pos_label` names {named}.")
    if named and (len(classes) != 2 or named[0] not in classes):
        raise InputError(f"`pos_label` must be one of two classes, but y has {classes[:10]}.")
    if len(classes) != 2 or not (named or own):
        return models, classes[1] if len(classes) == 2 else None
    positive = positive_class(np.array(classes, dtype=object), *named or [None])
    told = {name: dict.fromkeys(keys if named else (), positive) for name, keys in settings.items()}
    return {name: clone(own).set_params(**told[name]) for name, own in models.items()}, positive


def _bag_means(bags: Any) -> Any:
    """Return a table of the bags' means, or None if they are not all rows of finite numbers."""
    try:
        return stack_rows([means_by_segment(some.rows, some.offsets) for some in bag_batches(bags)])
    except InputError:
        return None
