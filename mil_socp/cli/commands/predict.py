"""``mil-socp predict``."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

import mil_socp as ms
from mil_socp.cli import large
from mil_socp.cli.console import Answer, remark
from mil_socp.cli.data import Data, densified, read_data, reading_flags
from mil_socp.cli.flags import UsageError, given, refuse
from mil_socp.cli.outputs import check_output, same_file
from mil_socp.cli.recall import Recall
from mil_socp.cli.scaling import last_step, transformed
from mil_socp.data.bag_estimator import BagEstimator
from mil_socp.data.targets import predict_classes, squeeze_scores
from mil_socp.exceptions import InputError
from mil_socp.io.model_files.archive import read_model_file
from mil_socp.io.tables.rows import Rows, id_text
from mil_socp.io.tables.writer import write_delimited, write_table
from mil_socp.support.types import Array

_EXTENSIONS = (".csv", ".tsv", ".xlsx", ".parquet")


@dataclass(frozen=True, eq=False)
class _Scored:
    """The scores of a file, with its ids, its labels and its features' names, if it has any."""

    ids: list[str]
    y: Any
    names: list[str] | None
    scores: Array
    instances: tuple[list[str], Iterator[list[Any]]] | None = None


def run(args: Namespace) -> Answer | None:
    """Score each bag or sample, and on request each instance."""
    args.output = None if args.output == "-" else args.output
    _check_outputs(args)
    stored = read_model_file(args.model_file)
    model, estimator = stored.estimator, last_step(stored.estimator)
    unit = _unit_of(estimator, args)
    series = unit == "bag" and estimator._takes_series()
    recall = Recall.of(stored, series=series)
    flags = reading_flags(args, unit, series=series)
    with warnings.catch_warnings():
        # The columns are matched by name as they are read, and then go on as plain arrays.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        if args.stream:
            scored = _score_stream(args, model, recall, flags)
        else:
            scored = _score(args, model, _read(args, unit, recall, flags))
    if not (recall.names and scored.names):
        unnamed = "file" if recall.names else "model"
        remark(args, f"The {unnamed} has no column names, so columns are matched by position.")
    return _deliver(args, scored, estimator.classes_, unit)


def _check_outputs(args: Namespace) -> None:
    large.check_stream_flags(args)
    outputs = given(args, ("output", "instance_scores"))
    for path in outputs.values():
        check_output(path, (args.model_file, args.data), _EXTENSIONS)
    if len(outputs) == 2 and same_file(*(Path(path).expanduser() for path in outputs.values())):
        raise UsageError("--output and --instance-scores must be two files.")


def _unit_of(estimator: Any, args: Namespace) -> str:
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


def _read(args: Namespace, unit: str, recall: Recall, flags: dict[str, Any]) -> Data:
    def reader(reading: dict[str, Any]) -> tuple[Rows, Data]:
        data = read_data(args.data, unit, reading)
        return data.rows, data

    return recall.read(args.data, flags, reader)


def _score(args: Namespace, model: Any, data: Data) -> _Scored:
    estimator = last_step(model)
    data = data if _takes_sparse(model) else densified(data)
    X = transformed(model, data.X)
    instances = None
    if args.instance_scores:
        place = "series" if "series" in data.reading else "line"
        header = ["bag", "instance", place, *_score_titles(estimator.classes_)]
        instances = header, _instance_rows(data, estimator.instance_scores(X))
    return _Scored(data.ids, data.y, data.names, estimator.decision_function(X), instances)


def _takes_sparse(model: Any) -> bool:
    first = model[0] if isinstance(model, Pipeline) else model
    return first == "passthrough" or get_tags(first).input_tags.sparse


def _instance_rows(data: Data, scores: list[Array]) -> Iterator[list[Any]]:
    for name, places, bag in zip(data.ids, data.instances or (), scores, strict=True):
        for at, (place, row) in enumerate(zip(places, bag.reshape(len(bag), -1), strict=True)):
            yield [name, at, place, *row.tolist()]


def _score_stream(args: Namespace, model: Any, recall: Recall, flags: dict[str, Any]) -> _Scored:
    estimator = last_step(model)
    if not isinstance(estimator, ms.EMILClassifier) or estimator.kernel_map_ is not None:
        raise UsageError("--stream keeps no instances, so it is for emil with no kernel.")
    reading = recall.read(args.data, flags, lambda reading: large.first_chunk(args, reading))
    with large.streamed(args, reading, estimator.kappa, lambda X: transformed(model, X)) as bags:
        planes = zip(estimator.coef_, estimator.intercept_, strict=True)
        scores = np.column_stack([bags.ellipsoids.scores(w, b) for w, b in planes])
    return _Scored(bags.bag_ids.tolist(), bags.y, bags.feature_names, squeeze_scores(scores))


def _score_titles(classes: Any) -> list[str]:
    return [f"score_{name}" for name in classes.tolist()] if len(classes) > 2 else ["score"]


def _deliver(args: Namespace, scored: _Scored, classes: Any, unit: str) -> Answer | None:
    predictions = predict_classes(classes, scored.scores).tolist()
    by_class = scored.scores.reshape(len(scored.ids), -1).T.tolist()
    columns: dict[str, list[Any]] = {"bag" if unit == "bag" else "id": scored.ids}
    columns |= dict(zip(_score_titles(classes), by_class, strict=True))
    columns["prediction"] = predictions
    facts: dict[str, Any] = {f"{unit}s": len(scored.ids), "classes": classes}
    words = f"Scored {len(scored.ids):,} {unit}s."
    if scored.y is not None:
        columns["label"] = scored.y.tolist()
        facts["accuracy"], verdict = _judge(predictions, columns["label"], classes)
        words += verdict
    rows = list(zip(*columns.values(), strict=True))
    if scored.instances:
        write_table(args.instance_scores, *scored.instances)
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
