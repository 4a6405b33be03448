"""A model and its training data, with the scaling that goes between them."""

from argparse import Namespace
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import mil_socp as ms
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, aligned
from mil_socp.cli.flags import UsageError, given, refuse
from mil_socp.cli.reading import Data, read_data, reading_flags
from mil_socp.data.targets import positive_class
from mil_socp.estimators.base import Estimator
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.tables.cells import tidy
from mil_socp.models.parts import Model

# Past this many, classes that mostly have one member each are taken for a mistake.
_FEW_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Training:
    """What every command that fits starts from. `scaling` says in words what `scaler` does."""

    args: Namespace
    choice: Choice
    data: Data
    scaler: BaseEstimator | None
    scaling: str

    @classmethod
    def of(cls, args: Namespace, choice: Choice) -> "Training":
        """Read the data, and standardise unless the user, the model or the data is against it."""
        if choice.model.searches and args.standardise is not None:
            raise UsageError(f"--model {choice.name} chooses its own scaling: drop that flag.")
        if choice.series and args.standardise:
            raise UsageError("--standardise is not available for time series.")
        data = _read(args, choice)
        if choice.model.searches:
            scaler, words = None, "chosen by the search, from the training data alone"
        elif choice.series or args.standardise is False:
            scaler, words = None, "none"
        elif data.is_sparse:
            # Centring would fill the matrix, and a rare column's tiny deviation inflate it.
            scaler, words = MaxAbsScaler(), "columns divided by their largest size, and kept sparse"
        else:
            scaler, words = StandardScaler(), "columns standardised to mean 0 and variance 1"
        return cls(args, choice, data, scaler, words)

    @cached_property
    def classes(self) -> list[Any]:
        """The file's classes. A numeric target has none."""
        return [] if self.choice.regresses else np.unique(np.asarray(self.data.y)).tolist()

    @property
    def merges(self) -> bool:
        """Whether one of several classes is set against the rest."""
        return len(self.classes) > 2 and self.args.positive is not None

    @cached_property
    def positive(self) -> Any:
        """The member of `y` that a score above zero means, or None unless there are two."""
        if (text := self.args.positive) is not None:
            found = [label for label in self.classes if tidy(str(label)) == tidy(text)]
            found += [label for label in self.classes if label == label_of(text)]
            if not found:
                known = " or ".join(map(str, self.classes))
                raise UsageError(f"--positive must be {known} here, not {text}.")
            return str(found[0]) if self.merges else found[0]
        if len(self.classes) != 2:
            return None
        if self.choice.takes("pos_label"):
            return positive_class(np.array(self.classes, dtype=object), None)
        return self.classes[1]

    @property
    def y(self) -> NDArray[Any]:
        """The labels to fit."""
        y = np.asarray(self.data.y)
        return against_the_rest(y, self.positive) if self.merges else y

    @property
    def groups(self) -> NDArray[Any] | None:
        """Each bag's or sample's entry in the column of --split-by, or None."""
        if (column := self.args.split_by) is None:
            return None
        if self.data.metadata is None:
            raise InputError(f"{self.args.data} has no columns for --split-by to choose from.")
        by_name = {name.casefold(): values for name, values in self.data.metadata.items()}
        # It was asked for first, which finds one that was given by its position.
        values = np.asarray(by_name.get(str(column).casefold(), next(iter(by_name.values()))))
        for name in self.data.bag_ids[pd.isna(values) | (values.astype(str) == "")].tolist():
            raise InputError(f"--split-by {column} needs an entry in each row: {name!r} has none.")
        spellings: dict[str, str] = {}
        for text in values.astype(str).tolist():
            if (first := spellings.setdefault(text.casefold(), text)) != text:
                raise InputError(
                    f"--split-by {column}: {text!r} differs only in letter case from {first!r}. "
                    "Spell each group one way."
                )
        return values

    def estimator(self, **more: Any) -> Estimator:
        """Make the estimator for these columns, views and classes."""
        own = {"pos_label": self.positive, "views": self.data.reading.get("views")}
        return self.choice.estimator(self.data.feature_names, **own | more)

    def pipeline(self, estimator: BaseEstimator) -> BaseEstimator:
        """Return the estimator, in a Pipeline behind the scaler if there is one."""
        if self.scaler is None:
            return estimator
        scaler = ms.PerInstance(self.scaler) if self.data.unit == "bag" else self.scaler
        return Pipeline([("scale", scaler), ("model", estimator)])

    def heading(self, where: str = "", **more: str) -> Answer:
        """Say what is fitted, to what, and `where` the scaler is fitted."""
        contents: dict[str, Any] = dict(self.data.counts)
        words = ", ".join(f"{count:,} {name}" for name, count in contents.items())
        y = np.asarray(self.data.y)
        if self.choice.regresses:
            contents["target"] = {"least": y.min(), "greatest": y.max()}
            words += f"; a target from {y.min():.4g} to {y.max():.4g}"
        elif "shards" not in contents:
            contents["classes"] = sizes = dict(sorted(Counter(y.tolist()).items()))
            words += "; classes " + ", ".join(f"{name} ({n:,})" for name, n in sizes.items())
        switch = f"{where} (--no-standardise turns this off)" if self.scaler else ""
        lines = {"data": f"{self.args.data}: {words}", "model": self.choice.describe()}
        lines["scaling"] = self.scaling + switch
        facts = {"model": self.choice.name, "settings": self.choice.settings}
        facts |= {"data": contents, "scaling": self.scaling}
        if self.positive is not None and "problem" not in more:
            facts["positive"] = str(self.positive)
            lines["positive"] = f"{self._sides(self.positive)}; a score above zero means it"
        return Answer(facts, [aligned(lines | more)])

    def problem(self) -> tuple[Model, Answer]:
        """Return the one model that `compare` and `inspect` look at, and its heading."""
        several, X = len(self.classes) > 2, self.data.bags
        estimator = self.estimator(pos_label=None) if several else self.estimator()
        X = self.pipeline(estimator)[0].fit_transform(X) if self.scaler else X
        models = estimator.make_models(X, self.data.y)
        if not self.classes:
            return models[0], self.heading()
        positive = str(self.classes[0] if self.positive is None else self.positive)
        heading = self.heading(problem=f"class {self._sides(positive)}")
        at = list(map(str, self.classes)).index(positive) if several else 0
        return models[at], heading + Answer({"positive": positive})

    def _sides(self, positive: object) -> str:
        others = [label for label in self.classes if str(label) != str(positive)]
        advice = " (--positive chooses another)" * (self.args.positive is None)
        return f"{positive} against {'the rest' if others[1:] else others[0]}{advice}"


def _read(args: Namespace, choice: Choice) -> Data:
    unit = choice.model.unit
    reading = reading_flags(args, unit, series=choice.series)
    if unit == "sample" and (len(args.files) > 1 or args.labels):
        refuse(given(args, ("views", "features")), "cannot go with several files or --labels")
        reading["views"] = None
    elif unit == "sample" and args.views not in (None, "columns"):
        reading["allow_missing"] = True
    try:
        data = read_data(args, unit, reading)
    except FileFormatError as error:
        if args.model or error.cause != "no_bag_column":
            raise
        raise InputError(f"{error.template} For samples, use --model mkl or ckl.") from None
    if data.y is None:
        column = "If a column holds them, name it with --label."
        advice = "Give a sheet of them with --labels." if "folder" in reading else column
        raise InputError(f"{args.data} has no labels. {advice}")
    if not getattr(args, "stream", None):
        check_labels(data, args.data, numeric=choice.regresses)
    return data.densified() if choice.series else data


def check_labels(data: Data, path: str, *, numeric: bool) -> None:
    """Refuse labels that are not of the model's kind."""
    y = np.asarray(data.y)
    values = np.unique(y).tolist()
    if numeric and y.dtype.kind not in "biuf":
        raise InputError(
            f"{path}: a regressor needs numbers, but the labels include {values[-1]!r}. "
            "Name the target's column with --label, or use a classifier."
        )
    is_fractional = y.dtype.kind == "f" and (y % 1 != 0).any()
    if not numeric and (is_fractional or len(values) > max(_FEW_CLASSES, len(y) / 2)):
        regressor = "emil-regressor" if data.unit == "bag" else "mkl-regressor"
        raise InputError(
            f"{path}: the labels are measurements or ids, not classes: they take {len(values)} "
            f"values, such as {values[-1]!r}. Name the classes' column with --label, or "
            f"predict a number with --model {regressor}."
        )


def label_of(text: str) -> float | bool | str:
    """Return what a reader would make of this label: a number, a truth value or text."""
    try:
        return float(text)
    except ValueError:
        return {"true": True, "false": False}.get(text.lower(), text)


def against_the_rest(y: NDArray[Any], positive: str) -> NDArray[np.str_]:
    """Return the labels as text, with one name for all but the positive class."""
    return np.where(y.astype(str) == positive, positive, "others" if positive == "rest" else "rest")


def on_cluster(args: Namespace) -> AbstractContextManager[object]:
    """Send joblib's work to the scheduler, if one was given."""
    if args.scheduler is None:
        return nullcontext()
    refuse(given(args, ["n_jobs"]), "is not used with --scheduler, where every worker takes part")
    return ms.cluster.parallel(args.scheduler)
