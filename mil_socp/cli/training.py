"""A model and its training data, with the scaling that goes between them."""

from argparse import Namespace
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import mil_socp as ms
from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, aligned
from mil_socp.cli.covariates import column_of
from mil_socp.cli.flags import UsageError, given, refuse
from mil_socp.cli.reading import Data, read_data, reading_flags
from mil_socp.data.targets import positive_class
from mil_socp.estimators.base import Estimator
from mil_socp.evaluation.design import find_groups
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
        if not (args.model or args.positive or choice.regresses) and _is_measurement(data.y):
            choice = Choice.of(args, own=choice.own, numeric=True)
        if not (choice.regresses or getattr(args, "stream", None)):
            check_classes(data, args.data)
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
    def named(self) -> Any:
        """The member of `y` that --positive names, or None."""
        if (text := self.args.positive) is None:
            return None
        found = [label for label in self.classes if tidy(str(label)) == tidy(text)]
        found += [label for label in self.classes if label == label_of(text)]
        if not found:
            known = " or ".join(map(str, self.classes))
            raise UsageError(f"--positive must be {known} here, not {text}.")
        return str(found[0]) if self.merges else found[0]

    def positive(self, found: Any) -> Any:
        """Return the class that a score above zero means, given the one that a fit `found`."""
        if self.named is not None or len(self.classes) != 2:
            return self.named
        return self.classes[1 if found is None else self.classes.index(found)]

    @property
    def y(self) -> NDArray[Any]:
        """The labels to fit."""
        y = np.asarray(self.data.y)
        return against_the_rest(y, self.named) if self.merges else y

    @property
    def has_folds(self) -> bool:
        """Whether one fit cross-validates: for its settings, or to find the positive class."""
        is_open = self.choice.takes("pos_label") and len(self.classes) == 2 and self.named is None
        is_open = is_open and positive_class(np.unique(self.y), None) is None
        return is_open or self.choice.has_folds

    @property
    def split_by(self) -> str | None:
        """The column of --split-by, as the metadata spell it; or "none", or None."""
        if (column := self.args.split_by) in (None, "none"):
            return column
        if isinstance(column, int) and self.data.metadata is not None:
            # It was asked for first.
            return str(self.data.metadata.columns[0])
        return str(column_of(self.data.metadata, str(column), "--split-by").name)

    @cached_property
    def groups(self) -> tuple[str | None, NDArray[Any] | None]:
        """The column that keeps rows in one fold, if any does, and its entries."""
        return find_groups(self.data.metadata, self.split_by)

    def estimator(self, **more: Any) -> Estimator:
        """Make the estimator for these columns, views and classes."""
        return self.choice.estimator(self.data, **{"pos_label": self.named} | more)

    def pipeline(self, estimator: BaseEstimator) -> BaseEstimator:
        """Return the estimator, in a Pipeline behind the scaler if there is one."""
        if self.scaler is None:
            return estimator
        scaler = ms.PerInstance(self.scaler) if self.data.unit == "bag" else self.scaler
        return Pipeline([("scale", scaler), ("model", estimator)])

    def heading(self, positive: Any, where: str = "", **more: str) -> Answer:
        """Say what is fitted, to what, for which class, and `where` the scaler is fitted."""
        contents: dict[str, Any] = dict(self.data.counts)
        words = ", ".join(f"{count:,} {name}" for name, count in contents.items())
        y = np.asarray(self.data.y)
        if y.dtype.names:
            contents["events"] = int(y["event"].sum())
            words += f"; {contents['events']:,} events, and times up to {y['time'].max():.4g}"
        elif self.choice.regresses:
            contents["target"] = {"least": y.min(), "greatest": y.max()}
            words += f"; a target from {y.min():.4g} to {y.max():.4g}"
        elif "shards" not in contents:
            contents["classes"] = sizes = dict(sorted(Counter(y.tolist()).items()))
            words += "; classes " + ", ".join(f"{name} ({n:,})" for name, n in sizes.items())
        switch = f"{where} (--no-standardise turns this off)" if self.scaler else ""
        other = "" if self.args.model else " (--model chooses another)"
        lines = {"data": f"{self.args.data}: {words}", "model": self.choice.describe() + other}
        lines["scaling"] = self.scaling + switch
        facts = {"model": self.choice.name, "settings": self.choice.settings}
        facts |= {"data": contents, "scaling": self.scaling}
        if positive is not None:
            facts["positive"] = str(positive)
            lines["positive"] = f"{self._sides(positive)}; a score above zero means it"
        return Answer(facts, [aligned(lines | more)])

    def problem(self) -> tuple[Model, Answer]:
        """Return the one model that `compare` and `inspect` look at, and its heading."""
        X, y = self.data.bags, self.y
        estimator = self.estimator()
        X = self.pipeline(estimator)[0].fit_transform(X) if self.scaler else X
        if len(self.classes) > 2 and self.named is None:
            return estimator.make_models(X, y)[0], self.heading(self.classes[0])
        positive = self.named
        if self.classes and positive is None:
            groups = find_groups(self.data.metadata, None)[1]
            positive = self.positive(estimator._choose_positive(X, y, groups=groups))
        return self.estimator(pos_label=positive).make_models(X, y)[0], self.heading(positive)

    def _sides(self, positive: object) -> str:
        others = [label for label in self.classes if str(label) != str(positive)]
        advice = " (--positive chooses another)" * (self.args.positive is None)
        return f"{positive} against {'the rest' if others[1:] else others[0]}{advice}"


def _read(args: Namespace, choice: Choice) -> Data:
    unit = choice.model.unit
    if choice.series:
        refuse(given(args, ["covariates"]), "cannot go with time series")
    reading = reading_flags(args, unit, series=choice.series)
    if unit == "sample" and (len(args.files) > 1 or args.labels):
        refuse(given(args, ("views", "features")), "cannot go with several files or --labels")
        reading["views"] = None
    elif unit == "sample" and args.views not in (None, "columns"):
        reading["allow_missing"] = True
    try:
        data = read_data(args, unit, reading | given(args, ["covariates"]), series=choice.series)
    except FileFormatError as error:
        if args.model or error.cause != "no_bag_column":
            raise
        end = "-regressor" * choice.regresses
        raise InputError(
            f"{error.template} For samples, use --model mkl{end} or ckl{end}."
        ) from None
    if data.y is None:
        column = "If a column holds them, name it with --label."
        advice = "Give a sheet of them with --labels." if "folder" in reading else column
        raise InputError(f"{args.data} has no labels. {advice}")
    return data.densified() if choice.series else data


def _is_measurement(y: NDArray[Any] | None) -> bool:
    """Tell whether a target has fractions, or too many distinct numbers to be classes."""
    if y is None or y.dtype.kind not in "iuf":
        return False
    values, counts = np.unique(y, return_counts=True)
    return bool((values % 1).any()) or len(values) > _FEW_CLASSES * (1 if counts.min() == 1 else 2)


def check_classes(data: Data, path: str) -> None:
    """Refuse labels that are measurements or ids."""
    y = np.asarray(data.y)
    values = np.unique(y).tolist()
    if (y.dtype.kind == "f" and (y % 1).any()) or len(values) > max(_FEW_CLASSES, len(y) / 2):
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
    return ms.cluster.parallel(args.scheduler)
