"""``mil-socp fit``."""

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mil_socp as ms
from mil_socp.cli import large
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, aligned, shows_progress
from mil_socp.cli.data import (
    count_facts,
    describe_counts,
    read_training,
    reading_flags,
    require_labels,
)
from mil_socp.cli.flags import READING, UsageError, given, refuse
from mil_socp.cli.outputs import check_output
from mil_socp.cli.scaling import Scaling, last_step, name_columns
from mil_socp.cli.summary import describe_fit
from mil_socp.io.model_files.archive import write_model_file


@dataclass(frozen=True, eq=False)
class _Fitted:
    model: Any
    scaling: Scaling
    counts: dict[str, Any]
    names: list[str] | None
    reading: dict[str, Any]


def run(args: Namespace) -> Answer:
    """Fit, and save the model with its scaling and with how the file was read."""
    choice = Choice.of(args)
    large.check_stream_flags(args)
    check_output(args.output, (args.data, args.feature_groups, args.views))
    if Path(args.data).is_dir():
        fitted = _fit_shards(args, choice)
    else:
        if not choice.runs_many:
            refuse(given(args, ["scheduler"]), "needs --restarts, emil-cv or a folder of shards")
        with large.on_cluster(args):
            fitted = (_fit_stream if args.stream else _fit_in_memory)(args, choice)
    estimator = last_step(fitted.model)
    if choice.takes("verbose"):
        estimator.set_params(verbose=False)
    # An estimator of time series has channels and steps, and no named columns.
    if not (choice.model.unit == "bag" and estimator._takes_series()):
        name_columns(fitted.model, fitted.names)
    notes = {"reading": fitted.reading, "columns": fitted.names, "width": fitted.counts["features"]}
    write_model_file(args.output, fitted.model, notes)
    lines = {
        "data": f"{args.data}: {describe_counts(fitted.counts)}",
        "model": choice.describe(),
        "scaling": fitted.scaling.describe(),
    }
    found = describe_fit(estimator)
    facts = {"data": fitted.counts, "scaling": fitted.scaling.words, "output": args.output}
    paragraphs = [aligned(lines), *found.paragraphs, f"Saved to {args.output}."]
    return Answer(choice.facts() | facts | found.facts, paragraphs)


def _fit_in_memory(args: Namespace, choice: Choice) -> _Fitted:
    data = read_training(args, choice.model.unit, series=choice.series)
    scaling = Scaling.of(args, choice, is_sparse=data.is_sparse)
    model = scaling.before(choice.estimator(data.names, verbose=shows_progress(args)), data.unit)
    return _Fitted(model.fit(data.X, data.y), scaling, data.facts(), data.names, data.reading)


def _require_linear_emil(choice: Choice, what: str) -> None:
    if choice.name != "emil" or set(choice.kernels) - {"linear"}:
        raise UsageError(f"{what} keeps no instances, so it is for --model emil with no kernel.")


def _fit_stream(args: Namespace, choice: Choice) -> _Fitted:
    _require_linear_emil(choice, "--stream")
    top, reading = large.first_chunk(args, reading_flags(args, "bag", series=False))
    if top.labels is None:
        require_labels(None, args.data)
    scaling = Scaling.of(args, choice)
    scaler = scaling.kind and scaling.kind()
    for rows, _ in large.chunks(args, reading, "Scaling") if scaler else ():
        scaler.partial_fit(rows.X)
    settings = choice.estimator(verbose=shows_progress(args)).get_params(deep=False)
    scale = scaler.transform if scaler else lambda X: X
    with large.streamed(args, reading, settings["kappa"], scale) as bags:
        require_labels(bags.y, args.data)
        # The names belong to the first step, as in a fit in memory.
        model = scaling.before(replace(bags, feature_names=None).fit(**settings), "bag")
        counts = count_facts({"bags": len(bags.bag_ids), "features": top.X.shape[1]}, bags.y)
    if scaler:
        model[0].transformer_ = scaler
    return _Fitted(model, scaling, counts, top.feature_names, reading)


def _fit_shards(args: Namespace, choice: Choice) -> _Fitted:
    _require_linear_emil(choice, "A fit over shards")
    if choice.settings.get("method", "lbfgs") != "lbfgs":
        raise UsageError("A fit over shards needs --method lbfgs, which is its default.")
    unused = ("stream", "solver", "n_jobs", "id", "series")
    refuse(given(args, unused), "is not used in a fit over shards")
    scaling = Scaling.none(args, "shards")
    choice = replace(choice, settings=choice.settings | {"method": "lbfgs"})
    loop = choice.loop(verbose=shows_progress(args))
    choice.check_loops([loop])
    settings, reading = choice.estimator().get_params(deep=False), given(args, READING)
    shared = {name: settings[name] for name in ("lam", "kappa", "class_weight")}
    with ms.ShardedEMIL(args.data, cluster=args.scheduler, **shared, **reading) as sharded:
        model = sharded.classifier(loop.run(sharded)).set_params(**settings)
        counts = {"shards": len(sharded.paths), "bags": sharded.n_bags}
        counts["features"] = sharded.n_features
    return _Fitted(model, scaling, counts, sharded.feature_names, reading)
