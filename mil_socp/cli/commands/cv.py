"""``mil-socp cv``."""

import time
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, clone
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.utils import _safe_indexing
from tqdm import tqdm

from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, shows_progress
from mil_socp.cli.flags import UsageError
from mil_socp.cli.large import on_cluster
from mil_socp.cli.training import Training
from mil_socp.data.targets import predict_classes
from mil_socp.exceptions import InputError
from mil_socp.support.tables import format_table

_FOLDS = 10
_TITLES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "fit_seconds": "seconds a fit",
}


def run(args: Namespace) -> Answer:
    """Fit the scaling and the model within each fold, and score those that were held out."""
    choice = Choice.of(args, own=("random_state", "n_jobs"))
    seed = args.random_state or 0
    if args.repeats < 1:
        raise UsageError(f"--repeats must be 1 or more, not {args.repeats}.")
    training = Training.of(args, choice)
    data, y = training.data, training.data.y
    model = training.pipeline(choice.estimator(data.names, random_state=seed))
    folds = _count_folds(args.folds, data.y, data.unit)
    splitter = RepeatedStratifiedKFold(n_splits=folds, n_repeats=args.repeats, random_state=seed)
    tasks = (delayed(_fold)(model, data.X, y, *rows) for rows in splitter.split(y, y))
    with on_cluster(args):
        # Dask's backend gives its results only once they are all there.
        runs = Parallel(args.n_jobs, return_as="list" if args.scheduler else "generator")(tasks)
        total, hidden = folds * args.repeats, not shows_progress(args)
        outcomes = list(tqdm(runs, "Folds", total, unit="fold", disable=hidden))
    for _, caught in outcomes:
        for message in caught:
            warnings.warn(message, stacklevel=1)
    scores = {name: _spread([fold[name] for fold, _ in outcomes]) for name in _TITLES}
    how = f"{args.repeats} × {folds}, stratified, with seed {seed}"
    rows = [(_TITLES[key], f"{s['mean']:.3f}", f"{s['std']:.3f}") for key, s in scores.items()]
    protocol = {"folds": folds, "repeats": args.repeats, "seed": seed}
    table = format_table(("", "mean", "sd over folds"), rows)
    return training.heading(", within each fold", folds=how) + Answer(protocol | scores, [table])


def _count_folds(asked: int | None, y: Any, unit: str) -> int:
    classes, sizes = np.unique(y, return_counts=True)
    fewest, rarest = int(sizes.min()), classes.tolist()[sizes.argmin()]
    if asked is not None and asked < 2:
        raise UsageError(f"--folds must be 2 or more, not {asked}.")
    if fewest < (asked or 2):
        raise InputError(
            f"{asked or 2} folds need as many {unit}s of each class, but class {rarest!r} has "
            f"{fewest}.{' Lower --folds.' if fewest > 1 else ''}"
        )
    return asked or min(_FOLDS, fewest)


def _fold(
    model: BaseEstimator, X: Any, y: Any, train: Any, test: Any
) -> tuple[dict[str, float], list[Warning | str]]:
    """Return one fold's scores and its warnings, which another process could not show well."""
    with warnings.catch_warnings(record=True) as caught:
        began = time.perf_counter()
        fitted = clone(model).fit(_safe_indexing(X, train), y[train])
        seconds = time.perf_counter() - began
    scores, classes = fitted.decision_function(_safe_indexing(X, test)), fitted.classes_
    predictions, by_class = predict_classes(classes, scores), scores.reshape(len(scores), -1).T
    problems = zip(classes[-len(by_class) :], by_class, strict=True)
    return {
        "accuracy": float(np.mean(predictions == y[test])),
        "balanced_accuracy": balanced_accuracy_score(y[test], predictions),
        "auc": float(np.mean([roc_auc_score(y[test] == name, own) for name, own in problems])),
        "fit_seconds": seconds,
    }, [entry.message for entry in caught]


def _spread(values: list[float]) -> dict[str, Any]:
    return {"mean": np.mean(values), "std": np.std(values), "by_fold": values}
