"""Cross-validate several estimators on the same folds."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice, product
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, clone, is_classifier, is_regressor
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import get_tags
from tqdm.auto import tqdm

from mil_socp.data.bag_data import BagData
from mil_socp.data.bags import bag_batches, column_names, is_flat, without_padding
from mil_socp.data.segments import means_by_segment, stack_rows
from mil_socp.data.survival import as_survival, is_survival, read_survival
from mil_socp.data.targets import encode_targets, numeric_targets, positive_class
from mil_socp.estimators.kernel_estimator import KernelEstimator
from mil_socp.estimators.mkl import MKLRegressor
from mil_socp.estimators.pipelines import parts_of, step_texts, steps_of
from mil_socp.evaluation.design import Design, find_groups
from mil_socp.evaluation.fold import Entry, run_fold
from mil_socp.evaluation.run import (
    PerBag,
    Run,
    add_p_values,
    columns_of,
    known_instances,
    run_permuted,
)
from mil_socp.evaluation.study import Study
from mil_socp.evaluation.workers import run_all
from mil_socp.exceptions import InputError
from mil_socp.kernels.design import covariate_columns
from mil_socp.kernels.views import check_row_order, join_views, separate_tables
from mil_socp.support.checks import check_count

Models = dict[str, BaseEstimator]
Columns = dict[str, list[int]]
_IN_ORDER = (OneToOneFeatureMixin, SimpleImputer, KNNImputer)
_RIDGES = (0.01, 0.1, 1, 10, 100, 1000, 10000)


def evaluate(
    estimators: Mapping[str, BaseEstimator] | BaseEstimator,
    X: Any,
    y: Any = None,
    *,
    groups: ArrayLike | str | None = None,
    cv: Any = None,
    repeats: int = 1,
    random_state: int = 0,
    pos_label: Any = None,
    baseline: bool = True,
    permutations: int = 0,
    ids: ArrayLike | None = None,
    feature_names: Sequence[str] | None = None,
    metadata: pd.DataFrame | None = None,
    coordinates: PerBag = None,
    instance_labels: PerBag = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Study:
    """Cross-validate classifiers, regressors or survival models, on the same folds.

    Parameters
    ----------
    estimators : dict from name to estimator, or one estimator
        This package's or any others. Given bags, one that is made of scikit-learn's own parts
        alone, with no `FunctionTransformer`, sees each bag's mean.
    X : bags, samples or BagData
        As the estimators take it; a dict of views is joined first. A `BagData` also gives `y`,
        `ids`, `feature_names`, `metadata`, `coordinates` and `instance_labels`.
    y : array-like of shape (n,)
        Labels, numbers, or events and times as ``loss="cox"`` takes them.
    groups : array-like of shape (n,), a column of `metadata`, or "none"
        Rows of one group stay in one fold, also in a search within `fit`. By default they are a
        column that repeats, and is named like a patient, case, subject or donor.
    cv : int, splitter or iterable of splits, optional
        A number means shuffled folds, stratified by class or event. The default is 10, or as many
        as the rarest class allows.
    repeats : int
        How many times to draw a number of folds.
    random_state : int
        Seeds the folds and the permutations.
    pos_label : optional
        The positive class of two, which every estimator with a `pos_label` is given. See
        `Study.positive` for the default.
    baseline : bool
        Also run a self-tuned ridge "on bag means", and a model of the "covariates alone", where
        there are such.
    permutations : int
        How many times to run the estimators again on permuted y, for p-values. 199 is usual.
    ids : array-like of shape (n,), optional
        Names for the rows, in place of their positions.
    feature_names : sequence of str, optional
    metadata : DataFrame with n rows, optional
    coordinates, instance_labels : list of arrays, of shape (n_i, n_axes) and (n_i,), optional
        For `Study.instances`, the report's heatmaps, and the measure "instance_auc".
    n_jobs : int, optional
        The most fits to run side by side, as far as the memory allows. −1 is one for each core.
    verbose : bool
        Show a progress bar.

    Returns
    -------
    Study
    """
    if isinstance(X, BagData):
        y, ids = X.y if y is None else y, X.bag_ids if ids is None else ids
        feature_names = X.feature_names if feature_names is None else feature_names
        coordinates = X.coordinates if coordinates is None else coordinates
        instance_labels = X.instance_labels if instance_labels is None else instance_labels
        metadata, X = X.metadata if metadata is None else metadata, X.bags
    models = _named(estimators)
    check_row_order(X, y=y, groups=groups, ids=ids, metadata=metadata)
    takes_grams = any(get_tags(model).input_tags.pairwise for model in models.values())
    if (tables := separate_tables(X)) is not None and not takes_grams:
        X = join_views(tables)
    ids = X.index if ids is None and isinstance(X, pd.DataFrame) else ids
    X = list(X) if isinstance(X, Iterator | pd.Series) else X
    X = X.tocsr() if sparse.issparse(X) else X
    unit, counts, sizes = _count(X, models, takes_grams)
    if feature_names is None:
        feature_names = column_names(X[0] if unit == "bag" else X) or ()
    count, (column, groups) = counts[f"{unit}s"], find_groups(metadata, groups)
    y, classes = _labels(y, count, unit, classify=is_classifier(next(iter(models.values()))))
    ids = np.arange(count) if ids is None else np.asarray(ids)
    for name, own in (("y", y), ("ids", ids), ("groups", groups)):
        if own is not None and own.shape != (count,):
            raise InputError(f"{name} has shape {own.shape}. Give each of the {count} {unit}s one.")
    design = Design(
        y=y,
        ids=ids,
        groups=groups,
        groups_column=column,
        unit=unit,
        classes=classes,
        counts=counts,
        feature_names=list(feature_names) or None,
        cv=cv,
        repeats=check_count("repeats", repeats),
        seed=check_count("random_state", random_state, least=0),
    )
    design.check()
    instances = known_instances(sizes, coordinates, instance_labels)
    models, positive = _agree_on_positive(models, pos_label, classes)
    numbers = range(check_count("permutations", permutations, least=0))
    free = {name: _covariates(own, design) for name, own in models.items() if baseline or numbers}
    entries, tasks = _entries(models, X, design, free if baseline else None), list[Any]()
    for entry in entries.values():
        tasks += [partial(run_fold, entry, design, k) for k in range(len(design.splits))]
    for name, k in product(models, numbers):
        tasks.append(partial(run_permuted, entries[name], design, free[name], k))
    done = iter(list(tqdm(run_all(tasks, X, n_jobs), "Folds", len(tasks), disable=not verbose)))
    folds = {name: list(islice(done, len(design.splits))) for name in entries}
    every = list(chain(*folds.values()))
    for message in {str(said): said for fold in every for said in fold.warnings}.values():
        warnings.warn(message, stacklevel=2)
    if positive is None and len(classes) == 2:
        # A tie goes to the earliest fit's class, so that the names play no part.
        positive = mode([f.pos_label for f in every if f.pos_label is not None] or classes[1:])

    runs, about = {}, {}
    for name, (model, table) in entries.items():
        run = runs[name] = Run(design, [fold.facing(positive) for fold in folds[name]])
        if all(fold.instances for fold in run.folds):
            run.add_instances(instances, X)
        if name in models and numbers:
            add_p_values(run, list(islice(done, len(numbers))))
        steps = ["each bag's mean"] * (unit == "bag" and table is not None) + step_texts(model)
        about[name] = ", then ".join(steps)
    return Study(design, runs, about)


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


def _count(X: Any, models: Models, takes_grams: bool) -> tuple[str, dict[str, int], list[int]]:
    """Tell bags from samples, and count them, and each bag's instances."""
    if takes_grams:
        grams = list(X.values()) if isinstance(X, dict) else X
        return "sample", {"samples": np.shape(grams[0])[0]}, []
    if is_flat(X):
        return "sample", dict(zip(("samples", "features"), np.shape(X), strict=False)), []
    parts = [part for model in models.values() for part in parts_of(model)]
    if any(isinstance(part, KernelEstimator) for part in parts) and isinstance(X, np.ndarray):
        return "sample", {"samples": len(X)}, []
    if not isinstance(X, Sequence | np.ndarray) or not len(X):
        raise InputError(f"X must be a table, or a list of one or more bags, not {X!r:.60}.")
    width = {"features": X[0].shape[1]} if getattr(X[0], "ndim", 0) == 2 else {}
    bags = map(without_padding, X, range(len(X)))
    sizes = [bag.shape[0] if hasattr(bag, "shape") else len(bag) for bag in bags]
    return "bag", {"bags": len(X), "instances": sum(sizes)} | width, sizes


def _labels(y: Any, count: int, unit: str, *, classify: bool) -> tuple[NDArray[Any], list[Any]]:
    if classify:
        return np.ravel(y), np.asarray(encode_targets(y, count, unit).classes).tolist()
    if is_survival(y):
        return as_survival(*read_survival(y)), []
    return numeric_targets(y, count, unit).values.T.squeeze(), []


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
    if len(classes) != 2:
        return models, None
    positive = positive_class(np.array(classes, dtype=object), *named or [None])
    told = {name: dict.fromkeys(keys if named else (), positive) for name, keys in settings.items()}
    return {name: clone(own).set_params(**told[name]) for name, own in models.items()}, positive


def _covariates(model: BaseEstimator, design: Design) -> list[int]:
    """Return the columns of X that the model takes as covariates."""
    *steps, last = steps_of(model)
    if (given := getattr(getattr(last, "estimator", last), "covariates", None)) is None:
        return []
    in_order = all(isinstance(getattr(step, "transformer", step), _IN_ORDER) for step in steps)
    by_name = all(isinstance(one, str) for one in np.ravel(np.array(given, dtype=object)))
    if not (in_order or (by_name and design.feature_names)):
        raise InputError(
            "The steps of this Pipeline may move its covariates, so they cannot be found in X. "
            "Give them by name, or pass `baseline=False` and no `permutations`."
        )
    names = design.feature_names or [f"x{j}" for j in range(design.counts.get("features", 0))]
    names = (in_order and getattr(last, "names", None)) or names
    views = getattr(last, "views", None) or [str(name).partition("::")[0] for name in names]
    return list(covariate_columns(given, views, names).values())


def _entries(models: Models, X: Any, design: Design, free: Columns | None) -> dict[str, Entry]:
    """Give models of tables the bags' means, and add the baselines unless `free` is None."""
    entries, table, baselines = {name: (model, None) for name, model in models.items()}, X, {}
    if design.unit == "bag":
        table, pooled = None, [name for name, model in models.items() if _takes_rows(model)]
        # Series have no means, and so no baseline.
        with suppress(*[InputError] * (not pooled)):
            if pooled or free is not None:
                table = stack_rows([means_by_segment(b.rows, b.offsets) for b in bag_batches(X)])
                baselines["ridge on bag means"] = table
        entries |= {name: (models[name], table) for name in pooled}
    if table is not None and (columns := sorted(set(chain(*(free or {}).values())))):
        names = [design.feature_names[j] if design.feature_names else f"x{j}" for j in columns]
        frame = pd.DataFrame(columns_of(table, columns), columns=names)
        baselines["covariates alone"] = frame.fillna(frame.mean())
    for name, own in baselines.items() if free is not None else ():
        ridge = (RidgeClassifierCV if design.classes else RidgeCV)(alphas=_RIDGES)
        if design.main_measure == "concordance":
            C = 10 if name == "covariates alone" else "auto"
            ridge = MKLRegressor(loss="cox", C=C, views={"all": range(own.shape[1])})
        scaler = StandardScaler(with_mean=not sparse.issparse(own))
        entries.setdefault(name, (make_pipeline(scaler, ridge), own))
    return entries
