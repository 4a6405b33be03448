"""``mil-socp fit``."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator

import mil_socp as ms
from mil_socp.cli import large
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, shows_progress
from mil_socp.cli.data import Data, reading_flags, require_labels
from mil_socp.cli.fit_report import describe_fit
from mil_socp.cli.flags import READING, UsageError, given, refuse
from mil_socp.cli.outputs import check_output
from mil_socp.cli.training import Training
from mil_socp.estimators.pipelines import last_step, steps_of
from mil_socp.io.model_files.archive import write_model_file


def run(args: Namespace) -> Answer:
    """Fit, and save the model with its scaling and with how the file was read."""
    choice = Choice.of(args)
    large.check_stream_flags(args)
    check_output(args.output, (args.data, args.feature_groups, args.views))
    if Path(args.data).is_dir():
        model, training = _fit_shards(args, choice)
    else:
        if not choice.runs_many:
            refuse(given(args, ["scheduler"]), "needs --restarts, emil-cv or a folder of shards")
        with large.on_cluster(args):
            model, training = (_fit_stream if args.stream else _fit_in_memory)(args, choice)
    first, estimator, data = steps_of(model)[0], last_step(model), training.data
    if choice.takes("verbose"):
        estimator.set_params(verbose=False)
    # It gets the names that DataFrames would have given it. Time series have no named columns.
    if data.names and not (choice.model.unit == "bag" and estimator._takes_series()):
        getattr(first, "transformer_", first).feature_names_in_ = np.array(data.names, dtype=object)
    notes = {"reading": data.reading, "columns": data.names, "width": data.counts["features"]}
    write_model_file(args.output, model, notes)
    saved = Answer({"output": args.output}, [f"Saved to {args.output}."])
    return training.heading() + describe_fit(estimator) + saved


def _fit_in_memory(args: Namespace, choice: Choice) -> tuple[BaseEstimator, Training]:
    training = Training.of(args, choice)
    estimator = choice.estimator(training.data.names, verbose=shows_progress(args))
    return training.pipeline(estimator).fit(training.data.X, training.data.y), training


def _require_linear_emil(choice: Choice, what: str) -> None:
    if choice.name != "emil" or set(choice.kernels) - {"linear"}:
        raise UsageError(f"{what} keeps no instances, so it is for --model emil with no kernel.")


def _fit_stream(args: Namespace, choice: Choice) -> tuple[BaseEstimator, Training]:
    _require_linear_emil(choice, "--stream")
    top = large.first_chunk(args, reading_flags(args, "bag", series=False))
    if top.y is None:
        require_labels(None, args.data)
    training = Training.of(args, choice, top)
    if scaler := training.scaler:
        for rows in large.chunks(args, top.reading, "Scaling"):
            scaler.partial_fit(rows.X)
    settings = choice.estimator(verbose=shows_progress(args)).get_params(deep=False)
    scale = scaler.transform if scaler else lambda X: X
    with large.streamed(args, top, settings["kappa"], scale) as (bags, data):
        require_labels(bags.y, args.data)
        # The names belong to the first step, as in a fit in memory.
        model = training.pipeline(replace(bags, feature_names=None).fit(**settings))
    if scaler:
        model[0].transformer_ = scaler
    return model, replace(training, data=data)


def _fit_shards(args: Namespace, choice: Choice) -> tuple[BaseEstimator, Training]:
    _require_linear_emil(choice, "A fit over shards")
    if choice.settings.get("method", "lbfgs") != "lbfgs":
        raise UsageError("A fit over shards needs --method lbfgs, which is its default.")
    unused = ("stream", "solver", "n_jobs", "id", "series")
    refuse(given(args, unused), "is not used in a fit over shards")
    data = Data(None, None, [], None, given(args, READING), {"shards": 0})
    training = Training.of(args, choice, data)
    choice = replace(choice, settings=choice.settings | {"method": "lbfgs"})
    loop = choice.loop(verbose=shows_progress(args))
    choice.check_loops([loop])
    settings = choice.estimator().get_params(deep=False)
    shared = {name: settings[name] for name in ("lam", "kappa", "class_weight")}
    with ms.ShardedEMIL(args.data, cluster=args.scheduler, **shared, **data.reading) as fit:
        model = fit.classifier(loop.run(fit)).set_params(**settings)
        counts = {"shards": len(fit.paths), "bags": fit.n_bags, "features": fit.n_features}
    return model, replace(training, data=replace(data, names=fit.feature_names, counts=counts))
