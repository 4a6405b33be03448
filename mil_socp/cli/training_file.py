"""Read new data as the training file was read, with its columns matched to the model's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from mil_socp.cli.data import Data
from mil_socp.estimators.pipelines import last_step
from mil_socp.exceptions import FileFormatError
from mil_socp.io.formats.readers import TABLE_READERS
from mil_socp.io.model_files.archive import ModelFile
from mil_socp.io.tables.source import FORMATS, format_of

_ROLES = ("bag", "id", "label", "series")


@dataclass(frozen=True)
class TrainingFile:
    """What a model knows of its training file: how it was read, its columns and its classes.

    Of two classes, `positive` is the one that a score above zero means. With `merges`, the other
    stands for all the rest.
    """

    reading: dict[str, Any]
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

    def read(self, path: str, flags: dict[str, Any], reader: Callable[..., Data]) -> Data:
        """Return the first reading that gives the model's columns. `flags` always hold."""
        errors, tried = [], []
        for reading in self._attempts(path, flags):
            if reading in tried:
                continue
            tried.append(reading)
            try:
                return self._checked(reader(reading), path, by_position="features" in flags)
            except FileFormatError as error:
                errors.append(error)
        # Scoring needs no labels, so a fault in them is never the cause.
        causes = [e for e, read in zip(errors, tried, strict=True) if read.get("label") is False]
        cause = min(causes or errors, key=lambda error: error.cause == "no_names")
        if "folder" in tried[-1] or "views" in tried[-1]:
            cause = errors[-1]
        if cause.cause == "no_such_column" and cause.setting not in (*flags, *_ROLES, "ignore"):
            raise _lacks(path, cause.value)
        raise cause

    def _attempts(self, path: str, flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the readings to try, for views, for a long table, or for one file a bag."""
        trained = _without(self.reading, "metadata")
        if "views" in trained:
            for recalled in (_without(trained, "ignore"), {"views": trained["views"]}):
                yield recalled | flags
                yield recalled | {"label": False} | flags
            return
        if "folder" not in flags and not ("folder" in trained and "labels" in flags):
            yield from self._as_one_file(path, flags)
        if "folder" in flags or "folder" in trained:
            recalled = trained if "folder" in trained else _only(trained, "coordinates")
            if "labels" not in flags:
                recalled = _without(recalled, "bag", "label", "sheet")
            by_name = {"features": self.names, "ignore": None} if self.names else {}
            for own in (recalled, _without(recalled, "coordinates"), {}):
                yield own | by_name | {"folder": True} | flags
            yield {"folder": True} | flags

    def _as_one_file(self, path: str, flags: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """Yield the training file's settings, then none; each with labels, and then without."""
        unknown = "format" not in flags and Path(path).suffix.lower() not in FORMATS
        stated = self.reading.get("format") if unknown else flags.get("format")
        format = format_of(Path(path), stated)
        always: dict[str, Any] = {"format": format}
        if format == "sparse" and not self.reading.keys() & {"features", "ignore"}:
            always["n_features"] = self.width
        always |= _only(self.reading, "series", "allow_missing")
        if format == "sparse":
            # A file that happens to lack the first column would otherwise have the rest moved.
            always |= _only(self.reading, "index_base")
        known = self._recalled(format)
        # New data need not have the columns that were no features.
        fewer = _without(known, "metadata"), _without(known, "metadata", "coordinates")
        for recalled in (known, *fewer, {}):
            by_name = [{"features": self.names, "ignore": None}] if self.names else []
            for columns in (*by_name, {}):
                reading = always | recalled | columns | flags
                yield reading
                # Without its column of labels, a table's other positions would have moved.
                if "label" not in flags and type(reading.get("label")) is not int:
                    yield reading | {"label": False}

    def _recalled(self, format: str) -> dict[str, Any]:
        if format == self.reading.get("format"):
            return self.reading
        if format not in TABLE_READERS:
            return {}
        roles = {role: self.reading.get(role) for role in _ROLES}
        named = {role: name for role, name in roles.items() if isinstance(name, str)}
        return named | _only(self.reading, "instance_labels", "coordinates")

    def _checked(self, data: Data, path: str, *, by_position: bool) -> Data:
        if self.width not in (None, width := data.counts["features"]):
            advice = (
                "Say which columns are which with --bag, --label, --no-label and --ignore."
                if data.reading.get("format") in TABLE_READERS and "folder" not in data.reading
                else "Make its features as those of the training data were made."
            )
            raise FileFormatError(
                f"{path} has {width} features, but the model takes {self.width}. {advice}"
            )
        if self.names and data.names and not by_position:
            for own, found in zip(self.names, data.names, strict=True):
                if own.casefold() != found.casefold():
                    raise _lacks(path, own)
        return data


def predictor(model: BaseEstimator) -> BaseEstimator:
    """Return the estimator that scores, from inside any Pipeline and calibration."""
    last = last_step(model)
    calibrated = getattr(last, "calibrated_classifiers_", None)
    return predictor(calibrated[0].estimator) if calibrated else last


def _only(reading: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in reading.items() if key in keys}


def _without(reading: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in reading.items() if key not in keys}


def _lacks(path: str, column: object) -> FileFormatError:
    return FileFormatError(f"{path}: no column is named {column!r}, which the model needs.")
