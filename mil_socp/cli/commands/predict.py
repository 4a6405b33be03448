"""``mil-socp predict``."""

import sys
import warnings
from argparse import Namespace
from copy import copy
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from mil_socp.cli.commands.fit import keeps_only_ellipsoids
from mil_socp.cli.console import Answer, remark
from mil_socp.cli.flags import UsageError, given, refuse
from mil_socp.cli.outputs import TABLES, check_outputs
from mil_socp.cli.reading import Data, over_ellipsoids, reading_flags, view_of
from mil_socp.cli.stored import TrainingFile, predictor
from mil_socp.cli.training import against_the_rest
from mil_socp.estimators.bags import BagEstimator
from mil_socp.estimators.pipelines import last_step, steps_of, transformed
from mil_socp.evaluation.measures import TITLES, Predictions, by_class, estimates
from mil_socp.exceptions import InputError
from mil_socp.io.model_files.archive import read_model_file
from mil_socp.io.streamed import StreamedBags
from mil_socp.io.tables.cells import id_text
from mil_socp.io.tables.columns import listing
from mil_socp.io.tables.writer import write_delimited, write_table

# A Pipeline copies what it scales, so it is given about this many numbers at a time.
_BATCH = 2**24


def run(args: Namespace) -> Answer | None:
    """Score each bag or sample, and on request each instance."""
    args.output = None if args.output == "-" else args.output
    check_outputs(args, output=TABLES, instance_scores=TABLES)
    stored = read_model_file(args.model_file)
    unit, series = _kind_of(model := stored.estimator, args)
    trained = TrainingFile.of(stored, series=series)
    if len(args.files) > 1 and unit == "sample" and "views" not in trained.reading:
        raise UsageError(f"{args.model_file} was fitted on one table, and takes one.")
    data = trained.read(args, unit, reading_flags(args, unit, series=series), series=series)
    with warnings.catch_warnings():
        # The columns are matched by name as they are read, and then go on as plain arrays.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        data, found = (_score_stream if args.stream else _score)(args, model, data, trained)
    names = data.feature_names
    if bool(trained.names) != bool(names) or not (names or "folder" in data.reading):
        unnamed = "file" if trained.names else "model"
        remark(args, f"The {unnamed} has no column names, so columns are matched by position.")
    offered = {view_of(file)[0] for file in args.files}
    if absent := [view for view in trained.reading.get("views", ()) if view not in offered]:
        remark(args, f"No file was given for {listing(absent)}, which every sample then lacks.")
    table = pd.DataFrame({"bag" if unit == "bag" else "id": data.bag_ids, **found.columns()})
    if (y := data.y) is not None:
        table = table.assign(**{key: y[key] for key in y.dtype.names or ()} or {"label": y})
    summary = _summary(data, found, model, trained)
    written = given(args, ("output", "instance_scores"))
    words = summary.paragraphs + [f"Wrote {' and '.join(written.values())}."] * bool(written)
    if args.output:
        write_table(args.output, table)
    if args.output or args.json:
        rows = {"predictions": table.to_dict("records")} if args.json else {}
        return Answer(summary.facts | rows | written, [" ".join(map(str, words))])
    write_delimited(sys.stdout, table)
    sys.stdout.flush()
    remark(args, " ".join(map(str, words)))
    return None


def _kind_of(model: BaseEstimator, args: Namespace) -> tuple[str, bool]:
    """Return what the model scores, and whether it takes time series."""
    estimator = last_step(model)
    if not hasattr(estimator, "predict"):
        raise InputError(f"{args.model_file} holds a transformer, which cannot predict.")
    if args.stream and not keeps_only_ellipsoids(estimator):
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
    args: Namespace, model: BaseEstimator, data: Data, trained: TrainingFile
) -> tuple[Data, Predictions]:
    X = (data if get_tags(steps_of(model)[0]).input_tags.sparse else data.densified()).bags
    size = 0 if data.is_sparse else data.counts.get("instances", 0) * data.counts["features"]
    count = min(len(X), 1 + size // _BATCH)
    batches = [X[a:b] for a, b in pairwise(np.arange(count + 1) * len(X) // count)]
    found = Predictions.joined([Predictions.of(model, own, trained.positive) for own in batches])
    if args.instance_scores:
        estimator, scores, shares = last_step(model), [], []
        for batch in map(partial(transformed, model), batches):
            scores += estimator.instance_scores(batch)
            shares += estimator.instance_shares(batch)
        sizes = list(map(len, scores))
        table = {"bag": np.repeat(data.bag_ids, sizes)}
        table["instance"] = np.concatenate(list(map(np.arange, sizes)))
        if data.lines:
            table["series" if "series" in data.reading else "line"] = np.concatenate(data.lines)
        for title, values in (("score", scores), ("share", shares)):
            table |= by_class(
                title, np.concatenate(values).reshape(sum(sizes), -1), found.positives
            )
        if data.coordinates:
            table |= dict(zip("xyz", np.concatenate(data.coordinates).T, strict=False))
        write_table(args.instance_scores, pd.DataFrame(table))
    return data, found


def _score_stream(
    args: Namespace, model: BaseEstimator, top: Data, trained: TrainingFile
) -> tuple[Data, Predictions]:
    estimator = copy(last_step(model))

    def score(bags: StreamedBags, data: Data) -> tuple[Data, Predictions]:
        planes = zip(estimator.coef_, estimator.intercept_, strict=True)
        scores = np.column_stack([bags.ellipsoids.scores(w, b) for w, b in planes])
        # The copy is handed its bags' scores, and does the rest as usual: signs and calibration.
        estimator._scores = lambda given: given
        return data, Predictions.of(estimator, scores, trained.positive)

    return over_ellipsoids(args, top, estimator.kappa, partial(transformed, model), score)


def _summary(data: Data, found: Predictions, model: BaseEstimator, trained: TrainingFile) -> Answer:
    """Count what was scored, and compare it with the file's labels if it has any."""
    count, y, classes = len(data.bag_ids), data.y, getattr(model, "classes_", None)
    facts = {f"{data.unit}s": count, "classes": classes}
    said = Answer(facts, [f"Scored {count:,} {data.unit}{'s' * (count > 1)}."])
    if (positive := trained.positive) is not None:
        said += Answer({"positive": str(positive)}, [f"A score above zero means {positive}."])
    if y is None:
        return said
    if classes is None:
        if y.dtype.kind not in "biufV":
            return said + Answer({}, ["The file's labels are not numbers, and are not compared."])
        values = estimates(y if y.dtype.names else y.astype(float), found)
        listed = ", ".join(f"{TITLES[key]} {v:.3g}" for key, v in values.items() if np.isfinite(v))
        return said + Answer(values, [f"Against the file's labels: {listed}."])
    # Labels are compared as text, since a file with only some of the classes may read as numbers.
    y = against_the_rest(y, positive) if trained.merges else y
    known, labels, chosen = (list(map(id_text, v.tolist())) for v in (classes, y, found.predicted))
    if strange := sorted(set(labels).difference(known)):
        cause = f"the label {strange[0]} is not one of the model's classes ({', '.join(known)})"
        return said + Answer({"accuracy": None}, [f"There is no accuracy: {cause}."])
    accuracy = float(np.mean(np.array(labels) == chosen))
    words = f"Against the file's labels, the accuracy is {accuracy:.3f}."
    return said + Answer({"accuracy": accuracy}, [words])
