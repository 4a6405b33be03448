"""``mil-socp fit``."""

from argparse import Namespace
from dataclasses import replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

import mil_socp as ms
from mil_socp.cli import large
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, shows_progress
from mil_socp.cli.data import Data
from mil_socp.cli.fit_report import describe_fit
from mil_socp.cli.flags import READING, UsageError, given, refuse
from mil_socp.cli.labels import label_of
from mil_socp.cli.outputs import check_outputs
from mil_socp.cli.reading import reading_flags, require_labels
from mil_socp.cli.training import Training
from mil_socp.estimators.inner_folds import groups_keywords
from mil_socp.estimators.pipelines import last_step, steps_of
from mil_socp.io.folders import is_shard_folder
from mil_socp.io.model_files.archive import write_model_file
from mil_socp.io.streamed import StreamedBags
from mil_socp.io.view_table import ViewTable


def run(args: Namespace) -> Answer:
    """Fit, and save the model with its scaling and with how the file was read."""
    choice = Choice.of(args)
    large.check_stream_flags(args)
    check_outputs(args, output=())
    if is_shard_folder(args.data):
        model, training = _fit_shards(args, choice)
    else:
        if not choice.runs_many:
            refuse(given(args, ["scheduler"]), "needs --restarts, inner folds or shards")
        with large.on_cluster(args):
            model, training = (_fit_stream if args.stream else _fit_in_memory)(args, choice)
    first, estimator, data = steps_of(model)[0], last_step(model), training.data
    if choice.takes("verbose"):
        estimator.set_params(verbose=False)
    # It gets the names that DataFrames would have given it. Time series have no named columns.
    if data.names and not (choice.model.unit == "bag" and estimator._takes_series()):
        getattr(first, "transformer_", first).feature_names_in_ = np.array(data.names, dtype=object)
    if views := data.reading.get("views"):
        steps = getattr(model, "steps", [("model", model)])
        model = Pipeline([("join", ViewTable(views)), *steps])
    reading = {key: value for key, value in data.reading.items() if key != "labels"}
    notes = {"reading": reading, "columns": data.names, "width": data.counts["features"]}
    notes |= {"positive": training.positive, "merges": training.merges}
    write_model_file(args.output, model, notes)
    saved = Answer({"output": args.output}, [f"Saved to {args.output}."])
    return training.heading() + describe_fit(estimator, training.positive) + saved


def _fit_in_memory(args: Namespace, choice: Choice) -> tuple[BaseEstimator, Training]:
    training = Training.of(args, choice)
    estimator = training.estimator(verbose=shows_progress(args))
    X, scaler = training.data.X, training.scaler
    if not (scaler and "folder" in training.data.reading) or training.data.is_sparse:
        model = training.pipeline(estimator)
        return model.fit(X, training.y, **groups_keywords(model, training.groups)), training
    # A folder may fill most of the memory, so its bags are scaled where they lie.
    for bag in X:
        scaler.partial_fit(bag)
    for bag in X:
        bag[:] = scaler.transform(bag)
    return _behind_scaler(training, estimator.fit(X, training.y, groups=training.groups)), training


def _behind_scaler(training: Training, fitted: BaseEstimator) -> BaseEstimator:
    """Join an estimator and the scaler, which were fitted one after the other."""
    model = training.pipeline(fitted)
    if training.scaler:
        model[0].transformer_ = training.scaler
    return model


def _require_linear_emil(choice: Choice, what: str) -> None:
    pooling = choice.settings.get("pooling", "ellipsoid")
    if choice.name != "emil" or set(choice.kernels) - {"linear"} or pooling != "ellipsoid":
        raise UsageError(f"{what} keeps no instances, so it is for linear emil on ellipsoids.")


def _fit_stream(args: Namespace, choice: Choice) -> tuple[BaseEstimator, Training]:
    _require_linear_emil(choice, "--stream")
    top = large.first_chunk(args, reading_flags(args, "bag", series=False))
    if top.y is None:
        require_labels(top, args.data)
    begun = Training.of(args, choice, top)
    if scaler := begun.scaler:
        for rows in large.chunks(args, top.reading, "Scaling"):
            scaler.partial_fit(rows.X)

    def fit(bags: StreamedBags, data: Data) -> tuple[BaseEstimator, Training]:
        require_labels(data, args.data)
        training = replace(begun, data=data)
        settings = training.estimator(verbose=shows_progress(args)).get_params(deep=False)
        # The names belong to the first step, as in a fit in memory.
        fitted = replace(bags, y=training.y, feature_names=None).fit(**settings)
        return _behind_scaler(training, fitted), training

    scale = scaler.transform if scaler else lambda X: X
    return large.over_ellipsoids(args, top, choice.estimator().kappa, scale, fit)


def _fit_shards(args: Namespace, choice: Choice) -> tuple[BaseEstimator, Training]:
    _require_linear_emil(choice, "A fit over shards")
    if choice.settings.get("method", "lbfgs") != "lbfgs":
        raise UsageError("A fit over shards needs --method lbfgs, which is its default.")
    if choice.has_folds or choice.settings.get("loss", "hinge") != "hinge":
        raise UsageError("A fit over shards takes no auto, --probability or --loss.")
    unused = ("solver", "n_jobs", "id", "series", "labels")
    refuse(given(args, unused), "is not used in a fit over shards")
    data = Data(None, None, [], None, given(args, READING), {"shards": 0})
    training = Training.of(args, choice, data)
    choice = replace(choice, settings=choice.settings | {"method": "lbfgs"})
    loop = choice.loop(verbose=shows_progress(args))
    choice.check_loops([loop])
    settings = choice.estimator().get_params(deep=False)
    shared = {name: settings[name] for name in ("lam", "kappa", "class_weight")}
    shared["pos_label"] = args.positive and label_of(args.positive)
    with ms.ShardedEMIL(args.data, cluster=args.scheduler, **shared, **data.reading) as fit:
        model = fit.classifier(loop.run(fit)).set_params(**settings | shared)
        counts = {"shards": len(fit.paths), "bags": fit.n_bags, "features": fit.n_features}
    data = replace(
        data, names=fit.feature_names, counts=counts, classes=np.asarray(fit.classes).tolist()
    )
    return model, replace(training, data=data)
