"""A model and its training data, with the scaling that goes between them."""

from argparse import Namespace
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, aligned
from mil_socp.cli.data import Data
from mil_socp.cli.flags import UsageError
from mil_socp.cli.labels import against_the_rest, class_named
from mil_socp.cli.reading import read_training
from mil_socp.data.labels import positive_class
from mil_socp.estimators.per_instance import PerInstance
from mil_socp.exceptions import InputError
from mil_socp.models.protocols import Model


@dataclass(frozen=True, eq=False)
class Training:
    """What every command that fits starts from. `scaling` says in words what `scaler` does."""

    args: Namespace
    choice: Choice
    data: Data
    scaler: BaseEstimator | None
    scaling: str

    @classmethod
    def of(cls, args: Namespace, choice: Choice, data: Data | None = None) -> "Training":
        """Read the file, and standardise unless the user, the model or the data is against it."""
        data = data or read_training(args, choice)
        scaler, words = None, "none"
        if choice.model.searches:
            if args.standardise is not None:
                raise UsageError(
                    f"--model {choice.name} chooses its own scaling: drop --standardise and "
                    "--no-standardise."
                )
            words = "chosen by the search, from the training data alone"
        elif what := "time series" if choice.series else "shards" * ("shards" in data.counts):
            if args.standardise:
                raise UsageError(f"--standardise is not available for {what}.")
            words = f"none: {what} are used as they are"
        elif args.standardise is not False:
            scaler, words = StandardScaler(), "columns standardised to mean 0 and variance 1"
            if data.is_sparse:
                # Centring would fill the matrix, and a rare column's tiny deviation inflate it.
                scaler = MaxAbsScaler()
                words = "columns divided by their largest size, and kept sparse"
        return cls(args, choice, data, scaler, words)

    @cached_property
    def classes(self) -> list[Any]:
        """The file's classes. A numeric target has none."""
        has_none = self.choice.regresses or self.data.y is None
        return self.data.classes if has_none else np.unique(self.data.y).tolist()

    @property
    def merges(self) -> bool:
        """Whether one of several classes is set against the rest."""
        return len(self.classes) > 2 and self.args.positive is not None

    @cached_property
    def positive(self) -> Any:
        """The member of `y` that a score above zero means, or None unless there are two."""
        if self.args.positive is not None and self.classes:
            named = class_named(self.args.positive, self.classes)
            return str(named) if self.merges else named
        if len(self.classes) != 2:
            return None
        if self.choice.takes("pos_label"):
            return positive_class(np.array(self.classes, dtype=object), None)
        return self.classes[1]

    @property
    def y(self) -> Any:
        """The labels to fit."""
        return against_the_rest(self.data.y, self.positive) if self.merges else self.data.y

    @property
    def groups(self) -> Any:
        """Each bag's or sample's entry in the column of --split-by, or None."""
        if (column := self.args.split_by) is None:
            return None
        by_name = {name.casefold(): values for name, values in self.data.metadata.items()}
        if not by_name:
            raise InputError(f"{self.args.data} has no columns for --split-by to choose from.")
        # It was asked for first, which finds one that was given by its position.
        values = np.asarray(by_name.get(str(column).casefold(), next(iter(by_name.values()))))
        for row in np.flatnonzero(pd.isna(values) | (values.astype(str) == ""))[:1]:
            who = f"{self.data.unit} {self.data.ids[row]!r}"
            raise InputError(
                f"--split-by {column} needs an entry in every row, but {who} has none."
            )
        spellings: dict[str, str] = {}
        for text in values.astype(str).tolist():
            if (first := spellings.setdefault(text.casefold(), text)) != text:
                raise InputError(
                    f"--split-by {column}: {text!r} differs only in letter case from {first!r}. "
                    "Spell each group one way."
                )
        return values

    def estimator(self, **more: Any) -> BaseEstimator:
        """Make the estimator for these columns, views and classes."""
        own = {"pos_label": self.positive, "views": self.data.reading.get("views")}
        return self.choice.estimator(self.data.names, **own | more)

    def pipeline(self, estimator: BaseEstimator) -> BaseEstimator:
        """Return the estimator, in a Pipeline behind the scaler if there is one."""
        if self.scaler is None:
            return estimator
        scaler = PerInstance(self.scaler) if self.data.unit == "bag" else self.scaler
        return Pipeline([("scale", scaler), ("model", estimator)])

    def heading(self, where: str = "", **more: str) -> Answer:
        """Say what is fitted, to what, and `where` the scaler is fitted."""
        switch = f"{where} (--no-standardise turns this off)" if self.scaler else ""
        numeric = self.choice.regresses
        lines = {
            "data": f"{self.args.data}: {self.data.describe(numeric=numeric)}",
            "model": self.choice.describe(),
            "scaling": self.scaling + switch,
        }
        facts = {"model": self.choice.name, "settings": self.choice.settings}
        facts |= {"data": self.data.facts(numeric=numeric), "scaling": self.scaling}
        if self.positive is not None and "problem" not in more:
            facts["positive"] = str(self.positive)
            lines["positive"] = f"{self._sides(self.positive)}; a score above zero means it"
        return Answer(facts, [aligned(lines | more)])

    def problem(self) -> tuple[Model, Answer]:
        """Return the one model that `compare` and `inspect` look at, and its heading."""
        several = len(self.classes) > 2
        estimator = self.estimator(pos_label=None) if several else self.estimator()
        X = self.pipeline(estimator)[0].fit_transform(self.data.X) if self.scaler else self.data.X
        models = estimator.make_models(X, self.data.y)
        if not self.classes:
            return models[0], self.heading()
        positive = str(self.classes[0] if self.positive is None else self.positive)
        heading = self.heading(problem=f"class {self._sides(positive)}")
        at = list(map(str, self.classes)).index(positive) if several else 0
        return models[at], heading + Answer({"positive": positive})

    def _sides(self, positive: Any) -> str:
        others = [label for label in self.classes if str(label) != str(positive)]
        advice = " (--positive chooses another)" * (self.args.positive is None)
        return f"{positive} against {'the rest' if others[1:] else others[0]}{advice}"
