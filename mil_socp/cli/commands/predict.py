"""``mil-socp predict``."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

import mil_socp as ms
from mil_socp.cli import large
from mil_socp.cli.console import Answer, remark
from mil_socp.cli.data import Data, densified, read_data, reading_flags
from mil_socp.cli.flags import UsageError, given, refuse
from mil_socp.cli.outputs import check_output, same_file
from mil_socp.cli.training_file import TrainingFile
from mil_socp.data.bag_estimator import BagEstimator
from mil_socp.data.targets import predict_classes, squeeze_scores
from mil_socp.estimators.pipelines import last_step, steps_of, transformed
from mil_socp.exceptions import InputError
from mil_socp.io.model_files.archive import read_model_file
from mil_socp.io.tables.rows import id_text
from mil_socp.io.tables.writer import write_delimited, write_table
from mil_socp.support.types import Array

_EXTENSIONS = (".csv", ".tsv", ".xlsx", ".parquet")


def run(args: Namespace) -> Answer | None:
    """Score each bag or sample, and on request each instance."""
    args.output = None if args.output == "-" else args.output
    _check_outputs(args)
    stored = read_model_file(args.model_file)
    model, estimator = stored.estimator, last_step(stored.estimator)
    unit = _unit_of(estimator, args)
    series = unit == "bag" and estimator._takes_series()
    trained = TrainingFile.of(stored, series=series)
    flags = reading_flags(args, unit, series=series)
    if args.stream and (not isinstance(estimator, ms.EMILClassifier) or estimator.kernel_map_):
        raise UsageError("--stream keeps no instances, so it is for emil with no kernel.")
    whole, top = partial(read_data, args.data, unit), partial(large.first_chunk, args)
    data = trained.read(args.data, flags, top if args.stream else whole)
    with warnings.catch_warnings():
        # The columns are matched by name as they are read, and then go on as plain arrays.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        data, scores = (_score_stream if args.stream else _score)(args, model, data)
    if not (trained.names and data.names):
        unnamed = "file" if trained.names else "model"
        remark(args, f"The {unnamed} has no column names, so columns are matched by position.")
    return _deliver(args, data, scores, estimator.classes_)


def _check_outputs(args: Namespace) -> None:
    large.check_stream_flags(args)
    outputs = given(args, ("output", "instance_scores"))
    for path in outputs.values():
        check_output(path, (args.model_file, args.data), _EXTENSIONS)
    if len(outputs) == 2 and same_file(*(Path(path).expanduser() for path in outputs.values())):
        raise UsageError("--output and --instance-scores must be two files.")


def _unit_of(estimator: BaseEstimator, args: Namespace) -> str:
    if not hasattr(estimator, "classes_"):
        raise InputError(f"{args.model_file} holds a transformer, which cannot predict.")
    if isinstance(estimator, BagEstimator):
        return "bag"
    refuse(given(args, ("instance_scores", "stream")), "is for models of bags")
    if estimator.kernels_ is None or len(estimator.sample_shape_) > 1:
        raise InputError(
            f"{args.model_file} takes precomputed kernels or a 3-D array, which a table cannot "
            "give. Open it with mil_socp.load."
        )
    return "sample"


def _score(args: Namespace, model: BaseEstimator, data: Data) -> tuple[Data, Array]:
    first, estimator = steps_of(model)[0], last_step(model)
    takes_sparse = get_tags(first).input_tags.sparse
    X = transformed(model, (data if takes_sparse else densified(data)).X)
    scores = estimator.decision_function(X)
    if args.instance_scores:
        place = "series" if "series" in data.reading else "line"
        header = ["bag", "instance", place, *_score_titles(estimator.classes_)]
        rows = _instance_rows(data, estimator.instance_scores(X))
        write_table(args.instance_scores, header, rows)
    return data, scores


def _instance_rows(data: Data, scores: list[Array]) -> Iterator[list[Any]]:
    for name, places, bag in zip(data.ids, data.instances or (), scores, strict=True):
        for at, (place, row) in enumerate(zip(places, bag.reshape(len(bag), -1), strict=True)):
            yield [name, at, place, *row.tolist()]


def _score_stream(args: Namespace, model: BaseEstimator, top: Data) -> tuple[Data, Array]:
    estimator = last_step(model)
    with large.streamed(args, top, estimator.kappa, partial(transformed, model)) as (bags, data):
        planes = zip(estimator.coef_, estimator.intercept_, strict=True)
        scores = np.column_stack([bags.ellipsoids.scores(w, b) for w, b in planes])
    return data, squeeze_scores(scores)


def _score_titles(classes: Any) -> list[str]:
    return [f"score_{name}" for name in classes.tolist()] if len(classes) > 2 else ["score"]


def _deliver(args: Namespace, data: Data, scores: Array, classes: Any) -> Answer | None:
    predictions = predict_classes(classes, scores).tolist()
    by_class = scores.reshape(len(data.ids), -1).T.tolist()
    columns: dict[str, list[Any]] = {"bag" if data.unit == "bag" else "id": data.ids}
    columns |= dict(zip(_score_titles(classes), by_class, strict=True))
    columns["prediction"] = predictions
    facts: dict[str, Any] = {f"{data.unit}s": len(data.ids), "classes": classes}
    words = f"Scored {len(data.ids):,} {data.unit}s."
    if data.y is not None:
        columns["label"] = data.y.tolist()
        facts["accuracy"], judgement = _judge(predictions, columns["label"], classes)
        words += judgement
    rows = list(zip(*columns.values(), strict=True))
    if args.output:
        write_table(args.output, list(columns), rows)
    written = given(args, ("output", "instance_scores"))
    words += f" Wrote {' and '.join(written.values())}." if written else ""
    if args.json:
        facts["predictions"] = [dict(zip(columns, row, strict=True)) for row in rows]
    if args.output or args.json:
        return Answer(facts | written, [words])
    write_delimited(sys.stdout, list(columns), rows)
    sys.stdout.flush()
    remark(args, words)
    return None


def _judge(predictions: list[Any], labels: list[Any], classes: Any) -> tuple[float | None, str]:
    """Compare labels as text, since a file with only some of the classes may read as numbers."""
    known = [id_text(name) for name in classes.tolist()]
    if strange := sorted(set(map(id_text, labels)).difference(known)):
        return None, (
            f" There is no accuracy: the label {strange[0]} is not one of the model's classes "
            f"({', '.join(known)})."
        )
    pairs = zip(predictions, labels, strict=True)
    accuracy = float(np.mean([id_text(found) == id_text(label) for found, label in pairs]))
    return accuracy, f" Against the file's labels, the accuracy is {accuracy:.3f}."
