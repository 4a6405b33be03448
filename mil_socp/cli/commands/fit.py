"""``mil-socp fit``."""

from argparse import Namespace
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

import mil_socp as ms
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, shows_progress
from mil_socp.cli.fit_report import describe_covariates, describe_fit
from mil_socp.cli.flags import READING, UsageError, given, refuse
from mil_socp.cli.outputs import check_outputs
from mil_socp.cli.reading import Data, chunks, over_ellipsoids
from mil_socp.cli.training import Training, check_classes, label_of, on_cluster
from mil_socp.estimators.pipelines import groups_keywords, last_step, steps_of
from mil_socp.io.folders import is_shard_folder
from mil_socp.io.model_files.archive import write_model_file
from mil_socp.io.streamed import StreamedBags
from mil_socp.io.views import ViewTable


def run(args: Namespace) -> Answer:
    """Fit, and save the model with its scaling and with how the file was read."""
    choice, is_sharded = Choice.of(args), is_shard_folder(args.data)
    check_outputs(args, output=())
    if (is_sharded or args.stream) and not keeps_only_ellipsoids(choice.checked()):
        what = "A fit over shards" if is_sharded else "--stream"
        raise UsageError(f"{what} keeps no instances, so it is for linear emil on ellipsoids.")
    if is_sharded:
        model, training = _fit_shards(args, choice)
    else:
        training = Training.of(args, choice)
        with on_cluster(args):
            model, training = (_fit_stream if args.stream else _fit)(training)
    first, estimator, data = steps_of(model)[0], last_step(model), training.data
    positive = training.positive(getattr(estimator, "pos_label_", None))
    # What served this run alone is not stored.
    quiet = {"verbose": False, "n_jobs": args.n_jobs}
    estimator.set_params(**{k: v for k, v in quiet.items() if training.choice.takes(k)})
    # It gets the names that DataFrames would have given it. Time series have no named columns.
    if (names := data.columns) and not (data.unit == "bag" and choice.series):
        getattr(first, "transformer_", first).feature_names_in_ = np.array(names, dtype=object)
    if views := data.reading.get("views"):
        views = views | ({"covariates": data.covariates} if data.covariates else {})
        model = Pipeline([("join", ViewTable(views)), *getattr(model, "steps", [("model", model)])])
    reading = {key: value for key, value in data.reading.items() if key != "labels"}
    notes = {"reading": reading, "columns": data.feature_names, "width": data.counts["features"]}
    notes |= {"positive": positive, "merges": training.merges}
    write_model_file(args.output, model, notes)
    saved = Answer({"output": args.output}, [f"Saved to {args.output}."])
    column = training.groups[0] if training.has_folds else None
    folds = {"folds": f"inner ones keep each {column!r} whole"} if column else {}
    described = describe_fit(estimator, positive) + describe_covariates(model, data.covariates)
    return training.heading(positive, **folds) + described + saved


def keeps_only_ellipsoids(estimator: BaseEstimator) -> bool:
    """Tell whether a model can do without the instances, as streams and shards must."""
    is_emil = type(estimator) is ms.EMILClassifier
    return is_emil and (estimator.kernel, estimator.pooling) == ("linear", "ellipsoid")


def _fit(training: Training) -> tuple[BaseEstimator, Training]:
    estimator = training.estimator(verbose=shows_progress(training.args), n_jobs=-1)
    X, scaler = training.data.bags, training.scaler
    groups = training.groups[1] if training.has_folds else None
    if not (scaler and "folder" in training.data.reading) or training.data.is_sparse:
        model = training.pipeline(estimator)
        return model.fit(X, training.y, **groups_keywords(model, groups)), training
    # A folder may fill most of the memory, so its bags are scaled where they lie.
    for bag in X:
        scaler.partial_fit(bag)
    for bag in X:
        bag[:] = scaler.transform(bag)
    return _behind_scaler(training, estimator.fit(X, training.y, groups=groups))


def _behind_scaler(training: Training, fitted: BaseEstimator) -> tuple[BaseEstimator, Training]:
    """Join an estimator and the scaler, which were fitted one after the other."""
    model = training.pipeline(fitted)
    if training.scaler:
        model[0].transformer_ = training.scaler
    return model, training


def _fit_stream(begun: Training) -> tuple[BaseEstimator, Training]:
    args, top = begun.args, begun.data
    if scaler := begun.scaler:
        for rows in chunks(args, top.reading, "Scaling"):
            scaler.partial_fit(rows.X)

    def fit(bags: StreamedBags, data: Data) -> tuple[BaseEstimator, Training]:
        check_classes(data, args.data)
        training = replace(begun, data=data)
        settings = training.estimator(verbose=shows_progress(args)).get_params(deep=False)
        # The names belong to the first step, as in a fit in memory.
        fitted = replace(bags, y=training.y, feature_names=None).fit(**settings)
        return _behind_scaler(training, fitted)

    scale = scaler.transform if scaler else lambda X: X
    return over_ellipsoids(args, top, begun.choice.checked().kappa, scale, fit)


def _fit_shards(args: Namespace, choice: Choice) -> tuple[BaseEstimator, Training]:
    if choice.settings.get("method", "lbfgs") != "lbfgs":
        raise UsageError("A fit over shards needs --method lbfgs, which is its default.")
    if choice.has_folds or choice.settings.get("loss", "hinge") != "hinge" or args.standardise:
        raise UsageError("A fit over shards takes no auto, --probability, --loss or --standardise.")
    unused = ("solver", "step", "n_jobs", "id", "series", "labels", "split_by", "stream")
    refuse(given(args, unused), "is not used in a fit over shards")
    choice = replace(choice, settings=choice.settings | {"method": "lbfgs"})
    settings, reading = choice.checked(random_state=0).get_params(deep=False), given(args, READING)
    shared = {name: settings[name] for name in ("lam", "kappa", "class_weight")}
    shared["pos_label"] = args.positive and label_of(args.positive)
    with ms.ShardedEMIL(args.data, cluster=args.scheduler, **shared, **reading) as fit:
        result = choice.loop(verbose=shows_progress(args)).run(fit)
        model = fit.classifier(result).set_params(**settings | shared)
        counts = {"shards": len(fit.paths), "bags": fit.n_bags, "features": fit.n_features}
    # The labels stay with the workers, so the classes stand for them.
    data = Data([], model.classes_, np.array([]), fit.feature_names, reading=reading, counts=counts)
    return model, Training(args, choice, data, None, "none: shards are used as they are")
