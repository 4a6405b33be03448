"""``mil-socp predict``."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from copy import copy
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

import mil_socp as ms
from mil_socp.cli import large
from mil_socp.cli.console import Answer, remark
from mil_socp.cli.data import Data
from mil_socp.cli.flags import UsageError, given, refuse
from mil_socp.cli.labels import against_the_rest
from mil_socp.cli.outputs import TABLES, check_outputs
from mil_socp.cli.reading import read_data, reading_flags, view_of
from mil_socp.cli.training_file import TrainingFile, predictor
from mil_socp.data.bag_estimator import BagEstimator
from mil_socp.estimators.pipelines import last_step, steps_of, transformed
from mil_socp.evaluation.measures import TITLES, measure
from mil_socp.evaluation.predictions import Predictions, by_class
from mil_socp.exceptions import InputError
from mil_socp.io.model_files.archive import read_model_file
from mil_socp.io.streamed import StreamedBags
from mil_socp.io.tables.columns import listing
from mil_socp.io.tables.rows import id_text
from mil_socp.io.tables.writer import write_delimited, write_table

# A Pipeline copies what it scales, so it is given about this many numbers at a time.
_BATCH = 2**24


def run(args: Namespace) -> Answer | None:
    """Score each bag or sample, and on request each instance."""
    args.output = None if args.output == "-" else args.output
    large.check_stream_flags(args)
    check_outputs(args, output=TABLES, instance_scores=TABLES)
    stored = read_model_file(args.model_file)
    unit, series = _kind_of(stored.estimator, args)
    trained = TrainingFile.of(stored, series=series)
    if len(args.files) > 1 and unit == "sample" and "views" not in trained.reading:
        raise UsageError(f"{args.model_file} was fitted on one table, and takes one.")
    whole, top = partial(read_data, args.files, unit), partial(large.first_chunk, args)
    flags = reading_flags(args, unit, series=series)
    data = trained.read(args.data, flags, top if args.stream else whole)
    with warnings.catch_warnings():
        # The columns are matched by name as they are read, and then go on as plain arrays.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        score = _score_stream if args.stream else _score
        data, found = score(args, stored.estimator, data, trained.positive)
    if bool(trained.names) != bool(data.names) or not (data.names or "folder" in data.reading):
        unnamed = "file" if trained.names else "model"
        remark(args, f"The {unnamed} has no column names, so columns are matched by position.")
    offered = {view_of(file)[0] for file in args.files}
    if absent := [view for view in trained.reading.get("views", ()) if view not in offered]:
        remark(args, f"No file was given for {listing(absent)}, which every sample then lacks.")
    return _deliver(args, data, found, getattr(stored.estimator, "classes_", None), trained)


def _kind_of(model: BaseEstimator, args: Namespace) -> tuple[str, bool]:
    """Return what the model scores, and whether it takes time series."""
    estimator = last_step(model)
    if not hasattr(estimator, "predict"):
        raise InputError(f"{args.model_file} holds a transformer, which cannot predict.")
    if args.stream and not (
        isinstance(estimator, ms.EMILClassifier)
        and (estimator.kernel_map_, estimator.pooling) == (None, "ellipsoid")
    ):
        raise UsageError("--stream keeps no instances, so it is for linear emil on ellipsoids.")
    if not hasattr(estimator, "instance_scores"):
        refuse(given(args, ["instance_scores"]), "is for models of bags that score instances")
    estimator = predictor(model)
    if len(getattr(estimator, "target_names_", None) or ()) > 1:
        cause = "predicts several targets"
    elif isinstance(estimator, BagEstimator):
        return "bag", estimator._takes_series()
    elif getattr(estimator, "kernels_", ()) is None or getattr(estimator, "sample_shape_", ())[1:]:
        cause = "takes precomputed kernels or a 3-D array, which a table cannot give"
    else:
        return "sample", False
    raise InputError(f"{args.model_file} {cause}. Open it with mil_socp.load.")


def _score(
    args: Namespace, model: BaseEstimator, data: Data, positive: Any
) -> tuple[Data, Predictions]:
    X = (data if get_tags(steps_of(model)[0]).input_tags.sparse else data.densified()).X
    count = 1
    if data.unit == "bag" and not data.is_sparse:
        count = min(len(X), 1 + data.counts["instances"] * data.counts["features"] // _BATCH)
    batches = [X[a:b] for a, b in pairwise(np.arange(count + 1) * len(data.ids) // count)]
    found = Predictions.joined([Predictions.of(model, batch, positive) for batch in batches])
    if args.instance_scores:
        tables = _instance_tables(model, data, batches, found.positives)
        header = list(first := next(tables))
        rows = (row for table in chain([first], tables) for row in _rows(table))
        write_table(args.instance_scores, header, rows)
    return data, found


def _instance_tables(
    model: BaseEstimator, data: Data, batches: list[Any], positives: list[Any]
) -> Iterator[dict[str, Any]]:
    """Yield the columns of --instance-scores, a bag at a time."""
    estimator, seen = last_step(model), (transformed(model, batch) for batch in batches)
    both = (
        zip(estimator.instance_scores(X), estimator.instance_shares(X), strict=True) for X in seen
    )
    for at, (scores, shares) in enumerate(chain.from_iterable(both)):
        table: dict[str, Any] = {
            "bag": [data.ids[at]] * len(scores),
            "instance": range(len(scores)),
        }
        if data.instances:
            table["series" if "series" in data.reading else "line"] = data.instances[at]
        for title, values in (("score", scores), ("share", shares)):
            table |= by_class(title, values.reshape(len(values), -1), positives)
        if data.coordinates:
            table |= dict(zip("xyz", data.coordinates[at].T, strict=False))
        yield table


def _score_stream(
    args: Namespace, model: BaseEstimator, top: Data, positive: Any
) -> tuple[Data, Predictions]:
    estimator = copy(last_step(model))

    def score(bags: StreamedBags, data: Data) -> tuple[Data, Predictions]:
        planes = zip(estimator.coef_, estimator.intercept_, strict=True)
        scores = np.column_stack([bags.ellipsoids.scores(w, b) for w, b in planes])
        # The copy is handed its bags' scores, and does the rest as usual: signs and calibration.
        estimator._scores = lambda given: given
        return data, Predictions.of(estimator, scores, positive)

    return large.over_ellipsoids(args, top, estimator.kappa, partial(transformed, model), score)


def _rows(columns: dict[str, Any]) -> list[tuple[Any, ...]]:
    lists = (own.tolist() if isinstance(own, np.ndarray) else own for own in columns.values())
    return list(zip(*lists, strict=True))


def _deliver(
    args: Namespace, data: Data, found: Predictions, classes: Any, trained: TrainingFile
) -> Answer | None:
    columns = {"bag" if data.unit == "bag" else "id": data.ids, **found.columns()}
    facts: dict[str, Any] = {f"{data.unit}s": len(data.ids), "classes": classes}
    words = f"Scored {len(data.ids):,} {data.unit}{'s' * (len(data.ids) > 1)}."
    if trained.positive is not None:
        facts["positive"] = str(trained.positive)
        words += f" A score above zero means {trained.positive}."
    if data.y is not None:
        columns["label"] = data.y
        y = against_the_rest(data.y, trained.positive) if trained.merges else data.y
        judged = _judge_numbers(found, y) if classes is None else _judge(found, y, classes)
        facts, words = facts | judged.facts, f"{words} {judged.paragraphs[0]}"
    rows = _rows(columns)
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


def _judge(found: Predictions, y: Any, classes: Any) -> Answer:
    """Compare labels as text, since a file with only some of the classes may read as numbers."""
    known, labels, predicted = (
        list(map(id_text, v.tolist())) for v in (classes, y, found.predicted)
    )
    if strange := sorted(set(labels).difference(known)):
        cause = f"the label {strange[0]} is not one of the model's classes ({', '.join(known)})"
        return Answer({"accuracy": None}, [f"There is no accuracy: {cause}."])
    accuracy = float(np.mean(np.array(labels) == predicted))
    words = f"Against the file's labels, the accuracy is {accuracy:.3f}."
    return Answer({"accuracy": accuracy}, [words])


def _judge_numbers(found: Predictions, y: Any) -> Answer:
    if y.dtype.kind not in "biuf":
        return Answer({}, ["The file's labels are not numbers, so they are not compared."])
    values = measure(y.astype(float), found, np.zeros(len(y), int), np.ones((1, len(y))))
    facts = {key: values[key][0] for key in ("r2", "rmse", "correlation")}
    listed = ", ".join(f"{TITLES[key]} {v:.3g}" for key, v in facts.items() if np.isfinite(v))
    return Answer(facts, [f"Against the file's labels: {listed}."])
