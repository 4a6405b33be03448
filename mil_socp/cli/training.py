"""A model and its training data, with the scaling that goes between them."""

from argparse import Namespace
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

from mil_socp.cli.choice import Choice
from mil_socp.cli.console import Answer, aligned
from mil_socp.cli.data import Data, read_training
from mil_socp.cli.flags import UsageError
from mil_socp.estimators.per_instance import PerInstance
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
        data = data or read_training(args, choice.model.unit, series=choice.series)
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

    def pipeline(self, estimator: BaseEstimator) -> BaseEstimator:
        """Return the estimator, in a Pipeline behind the scaler if there is one."""
        if self.scaler is None:
            return estimator
        scaler = PerInstance(self.scaler) if self.data.unit == "bag" else self.scaler
        return Pipeline([("scale", scaler), ("model", estimator)])

    def heading(self, where: str = "", **more: str) -> Answer:
        """Say what is fitted, to what, and `where` the scaler is fitted."""
        switch = f"{where} (--no-standardise turns this off)" if self.scaler else ""
        lines = {
            "data": f"{self.args.data}: {self.data.describe()}",
            "model": self.choice.describe(),
            "scaling": self.scaling + switch,
        }
        facts = {"model": self.choice.name, "settings": self.choice.settings}
        facts |= {"data": self.data.facts(), "scaling": self.scaling}
        return Answer(facts, [aligned(lines | more)])

    def problem(self) -> tuple[Model, Answer]:
        """Return the one model that `compare` and `inspect` look at, and its heading."""
        classes = [str(label) for label in np.unique(self.data.y).tolist()]
        positives = classes if len(classes) > 2 else classes[1:]
        positive = positives[0] if self.args.positive is None else self.args.positive
        if positive not in positives:
            raise UsageError(f"--positive must be {' or '.join(positives)} here, not {positive}.")
        estimator = self.choice.estimator(self.data.names)
        X = self.pipeline(estimator)[0].fit_transform(self.data.X) if self.scaler else self.data.X
        model = estimator.make_models(X, self.data.y)[positives.index(positive)]
        against = "the rest (--positive chooses another)" if len(classes) > 2 else classes[0]
        heading = self.heading(problem=f"class {positive} against {against}")
        return model, heading + Answer({"positive": positive})
