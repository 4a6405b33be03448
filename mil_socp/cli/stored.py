"""A model file as the command line uses it: new data is read as the training file was."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from mil_socp.cli.reading import Data, Reading, read_data
from mil_socp.estimators.pipelines import last_step
from mil_socp.exceptions import FileFormatError
from mil_socp.io.formats.readers import TABLE_READERS
from mil_socp.io.model_files.archive import ModelFile
from mil_socp.io.tables.source import FORMATS, TABLE_FORMATS

_COLUMNS = ("bag", "id", "label", "time", "event", "features", "ignore", "metadata", "coordinates")
# These hold for a file of any format.
_OF_THE_DATA = (
    "views",
    "covariates",
    "missing",
    "series",
    "allow_missing",
    "instance_labels",
    "coordinates",
)


@dataclass(frozen=True)
class TrainingFile:
    """What a model knows of its training file: how it was read, its columns and its classes.

    Of two classes, `positive` is the one that a score above zero means. With `merges`, the other
    stands for all the rest.
    """

    reading: Reading
    names: list[str] | None
    width: int | None
    positive: Any = None
    merges: bool = False

    @classmethod
    def of(cls, stored: ModelFile, *, series: bool) -> "TrainingFile":
        """Take it from the notes that `fit` left, or else from the estimator."""
        model, notes = stored.estimator, stored.notes or {}
        classes = np.asarray(getattr(model, "classes_", ())).tolist()
        usual = getattr(predictor(model), "pos_label_", classes[1]) if len(classes) == 2 else None
        positive = usual if notes.get("positive") is None else notes["positive"]
        if notes:
            known = notes["reading"], notes["columns"], notes["width"]
            return cls(*known, positive, notes.get("merges", False))
        if columns := getattr(last_step(model), "view_columns_", None):
            views = {view: [f"{view}:{name}" for name in own] for view, own in columns.items()}
            titles = [title for own in views.values() for title in own]
            return cls({"views": views}, titles, len(titles), positive)
        names = getattr(model, "feature_names_in_", None)
        width = None if series else getattr(model, "n_features_in_", None)
        return cls({}, None if names is None else [str(name) for name in names], width, positive)

    def read(self, args: Namespace, unit: str, flags: Reading, *, series: bool) -> Data:
        """Read new data with the stored settings under the flags, and the model's columns."""
        try:
            data = read_data(args, unit, self._recalled(args.data, flags), series=series)
        except FileFormatError as error:
            if "folder" not in self.reading or error.cause != "no_bag_column":
                raise
            # A table with no bag column is one bag, as in the folder that the model came from.
            alone = self._recalled(args.data, flags | {"folder": True})
            data = read_data(args, unit, alone, series=series)
        if self.width not in (None, width := data.counts["features"]):
            advice = (
                "Say which columns are which with --bag, --label, --no-label and --ignore."
                if data.reading.get("format") in TABLE_READERS
                else "Make its features as those of the training data were made."
            )
            raise FileFormatError(
                f"{args.data} has {width} features, but the model takes {self.width}. {advice}"
            )
        return data

    def _recalled(self, path: str, flags: Reading) -> Reading:
        stored = self.reading
        format = flags.get("format") or FORMATS.get(Path(path).suffix.lower(), stored.get("format"))
        if "folder" in flags or "folder" in stored:
            is_alike = "folder" in flags and "folder" in stored
        else:
            is_alike = "views" in stored or format == stored.get("format")
        # In another kind of table, only the names of columns still mean the same.
        named = _COLUMNS if format in TABLE_FORMATS else ()
        recalled = {
            key: value
            for key, value in stored.items()
            if is_alike or key in _OF_THE_DATA or (key in named and isinstance(value, str))
        }
        if "folder" in flags and "labels" not in flags:
            recalled.pop("sheet", None)
        if self.names:
            recalled |= {"ignore": None, "metadata": None}
            recalled |= {} if "views" in stored else {"features": self.names}
        if format == "sparse" and not stored.keys() & {"features", "ignore"}:
            recalled["n_features"] = self.width
        may_lack = [key for key in _COLUMNS if key not in flags]
        return recalled | flags | {"may_lack": may_lack}


def predictor(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator that scores, from inside any Pipeline and calibration."""
    last = last_step(model)
    calibrated = getattr(last, "calibrated_classifiers_", None)
    return predictor(calibrated[0].estimator) if calibrated else last
