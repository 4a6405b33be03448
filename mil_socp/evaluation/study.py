"""What a cross-validation found."""

import os
from functools import cached_property
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from mil_socp.data.bags import Bags
from mil_socp.evaluation import measures
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.fold import Folds
from mil_socp.evaluation.instances import auc_of, held_out_instances, top_instances
from mil_socp.evaluation.measures import TITLES, Estimate
from mil_socp.evaluation.permutations import Statistics
from mil_socp.evaluation.predictions import Predictions
from mil_socp.evaluation.report import write_report
from mil_socp.support.checks import check_choice
from mil_socp.support.tables import format_table
from mil_socp.support.types import Indices


class Study:
    """The result of `evaluate`. It prints as a table of `scores`, with the paired differences.

    A measure is taken over all the held-out predictions together, but for the AUC and Harrell's C,
    which are means over the folds. Past two classes, the AUC is the mean over them. A 95 % interval
    covers what these fitted models would achieve on new groups, or on new rows where there are no
    groups.

    Attributes
    ----------
    models : dict
        Each model's name, and what it was in words.
    positive : object
        Of two classes, the one that every score, weight and picture speaks of. Unless it was
        named, or the labels say, it is the one in which most fits sought witnesses, and with no
        such fits the later in sorted order. Otherwise None.
    groups_column : str or None
        The column of the metadata that made the groups.
    main_measure : {"auc", "r2", "concordance"}
    """

    def __init__(
        self,
        design: Design,
        folds: Folds,
        models: dict[str, str],
        tests: dict[str, Statistics],
        instances: Bags,
        X: Any,
    ) -> None:
        self._design, self._folds, self.models, self._tests = design, folds, models, tests
        self._instances = {
            name: held_out_instances(instances, design, own)
            for name, own in folds.items()
            if all(fold.instances for fold in own)
        }
        self._top = {name: top_instances(own, design, X) for name, own in self._instances.items()}
        self._found = {k: Predictions.joined([f.predictions for f in v]) for k, v in folds.items()}
        positives = next(iter(self._found.values())).positives
        self.positive = positives[0] if len(positives) == 1 else None
        self.groups_column, self.main_measure = design.groups_column, design.main_measure

    @property
    def protocol(self) -> str:
        """How the folds were made, in words."""
        return self._design.describe()

    @property
    def splits(self) -> list[tuple[Indices, Indices]]:
        """The training rows and the test rows of each fold, as scikit-learn's `cv` takes them."""
        return self._design.splits

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each measure's "estimate", with the "low" and "high" ends of its interval.

        Indexed by model and measure. Classifiers have accuracy, balanced_accuracy and auc; with
        two classes sensitivity and specificity; and with probabilities log_loss. Regressors have
        r2, rmse, mae and correlation, and survival models concordance. Instance labels add
        instance_auc, and permutations a column "p" for the `main_measure`.
        """
        parts = {
            name: _table({key: measures.interval(key, own[key], self._design) for key in own})
            for name, own in self._estimates.items()
        }
        p = {(name, self.main_measure): test.value for name, test in self._tests.items()}
        table = pd.concat(parts, names=["model"])
        return table.assign(p=pd.Series(p)) if p else table

    @cached_property
    def fold_scores(self) -> pd.DataFrame:
        """Each measure in each fold, and "fit_seconds". Indexed by model, repeat and fold."""
        design, rows = self._design, {}
        for name, folds in self._folds.items():
            for fold, (_, at), place in zip(folds, design.splits, design.places, strict=True):
                values = measures.estimates(design.y[at], fold.predictions)
                rows[name, *place] = values | {"fit_seconds": fold.seconds}
        return pd.DataFrame.from_dict(rows, "index").rename_axis(["model", "repeat", "fold"])

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The out-of-fold table, with a row for each model, repeat and bag or sample.

        Its columns are model, bag (or id), group where there are any, repeat, fold, score,
        probability where a model has one, prediction and label. A score above zero means the
        positive class. Past two classes there are score_CLASS and probability_CLASS. For survival,
        the prediction is the log relative risk, and event and time stand for the label.
        """
        design, rows = self._design, self._design.rows
        repeat, fold = design.places[design.folds].T
        who = {"bag" if design.unit == "bag" else "id": design.ids[rows]}
        who |= {} if design.groups is None else {"group": design.groups[rows]}
        who |= {"repeat": repeat, "fold": fold}
        y = design.y[rows]
        truth = {key: y[key] for key in y.dtype.names or ()} or {"label": y}
        parts = [
            pd.DataFrame({"model": name, **who, **found.columns(), **truth})
            for name, found in self._found.items()
        ]
        order = np.lexsort((rows, repeat))
        table = pd.concat([part.iloc[order] for part in parts], ignore_index=True)
        return table[max(parts, key=lambda part: part.shape[1]).columns]

    @cached_property
    def instances(self) -> pd.DataFrame:
        """Each instance's score and share, from the fit that had not seen its bag.

        Its columns are model, bag, repeat, instance (its place in the bag), score, share, and
        where they are known label, x, y and z. Scores are high for `positive`, and each fold's
        have their own scale. Past two classes there are score_CLASS and share_CLASS.
        """
        rows, parts = self._design.rows, {}
        for name, table in self._instances.items():
            parts[name] = table.iloc[np.lexsort((rows[table.index], table["repeat"]))]
        empty = pd.DataFrame(columns=["bag", "repeat", "instance", "score", "share"])
        return (
            pd.concat(parts or {"": empty}, names=["model"]).reset_index(0).reset_index(drop=True)
        )

    @cached_property
    def top_instances(self) -> pd.DataFrame:
        """Each feature's mean in the "top" 5 % of each fold's instances, and in the "rest".

        Indexed by model and feature. The "difference" is in standard deviations of the feature.
        """
        parts = {name: top["features"] for name, top in self._top.items() if top}
        return _stacked(parts, ["model", "feature"], ["top", "rest", "difference"])

    @cached_property
    def kept(self) -> pd.DataFrame:
        """The share of the fits that "kept" each group and each kernel, and its mean "relevance".

        Indexed by model, level ("group" or "kernel") and name. Past two classes, each class's
        problem counts as a fit. Groups are kept on noise too: the evidence is the column "p" that
        permutations add, which holds for all of a level at once.
        """
        parts = {}
        for name, folds in self._folds.items():
            if len(shares := pd.concat([fold.nodes for fold in folds]).relevance):
                totals = pd.DataFrame({"kept": shares > 0, "relevance": shares})
                totals = totals.groupby(level=[0, 1], sort=False).sum()
                fits = len(folds) * max(1, len(folds[0].predictions.positives))
                tested = {"p": self._tests[name].norms} if name in self._tests else {}
                parts[name] = (totals / fits).assign(**tested)
        return _stacked(parts, ["model", "level", "name"], ["kept", "relevance"])

    @cached_property
    def weights(self) -> pd.DataFrame:
        """The "mean" and the "sd" over the folds of each linear model's weights.

        Indexed by model, positive class and feature. They weigh the columns as the last step of a
        Pipeline sees them.
        """
        parts = {}
        for name, folds in self._folds.items():
            if all(fold.weights is not None for fold in folds):
                weights = pd.concat([fold.weights for fold in folds]).fillna(0)
                for positive, own in weights.groupby(level=0, sort=False):
                    parts[name, positive] = {"mean": own.mean(), "sd": own.std(ddof=0)}
        return _stacked(parts, ["model", "class", "feature"], ["mean", "sd"])

    def difference(self, first: str, second: str) -> pd.DataFrame:
        """Return one model's measures less another's, with paired 95 % intervals.

        Parameters
        ----------
        first, second : str
            Two of `models`.

        Returns
        -------
        DataFrame
            Indexed by measure, with the columns of `scores`.
        """
        names = (check_choice("A model", name, self.models) for name in (first, second))
        a, b = (self._estimates[name] for name in names)
        shared = [key for key in a if key in b]
        return _table({k: measures.difference(k, a[k], b[k], self._design) for k in shared})

    def write(self, path: str | os.PathLike[str], *, data: str = "") -> None:
        """Write a report: one HTML file, with its pictures inside, that opens offline.

        It needs matplotlib. The file appears whole or not at all.

        Parameters
        ----------
        path : str or path
        data : str
            What to call the data, such as the name of its file. An absolute path loses its folders.
        """
        shown = {"study": self, "scores": {name: self.scores.loc[name] for name in self.models}}
        shown |= {"differences": self._differences(), "top": self._top}
        shown["data"] = PurePath(data).name if os.path.isabs(data) else str(data)
        write_report(path, self._design, self._folds, self._found, self._instances, **shown)

    def __repr__(self) -> str:
        positive = f"Positive class: {self.positive}\n" * (self.positive is not None)
        return f"Folds: {self.protocol}\n{positive}{self.summary}"

    @property
    def summary(self) -> str:
        """The table of `scores`, the paired differences and any p-values, as text."""
        first, key = next(iter(self.models)), self.main_measure
        cells = self.scores.apply(_with_interval, axis=1)
        rows = [
            [title, *(cells.get((name, measure), "") for name in self.models)]
            for measure, title in TITLES.items()
            if measure in cells.index.unique("measure")
        ]
        lines = [format_table(["estimate (95 % interval)", *self.models], rows)]
        for name, table in self._differences().items():
            lines += [
                f"{TITLES[key]} of {first} less {name}: {_with_interval(table.loc[key], '+')}"
            ]
        for name, test in self._tests.items():
            lines += [f"{TITLES[key]} of {name} against permuted y: p = {test.value:.3g}"]
            for level, p in test.norms.groupby(level=0):
                named = [f"{at[1]} ({own:.3g})" for at, own in p[p <= 0.05].sort_values().items()]
                listed = ", ".join(named[:10] + ["…"] * (len(named) > 10)) or "none"
                lines += [f"  {level}s with p ≤ 0.05, of {len(p)}: {listed}"]
        return "\n".join(lines)

    def _differences(self) -> dict[str, pd.DataFrame]:
        first, *others = self.models
        return {name: self.difference(first, name) for name in others}

    @cached_property
    def _estimates(self) -> dict[str, dict[str, Estimate]]:
        design, found = self._design, {}
        for name, own in self._found.items():
            found[name] = measures.measure(design.y[design.rows], own, design.folds, design.units)
            if name in self._instances:
                found[name] |= auc_of(self._instances[name], design, self.positive)
        return found


def _table(rows: dict[str, tuple[float, float, float]]) -> pd.DataFrame:
    return pd.DataFrame(rows.values(), pd.Index(rows, name="measure"), ["estimate", "low", "high"])


def _with_interval(row: pd.Series, sign: str = "") -> str:
    form = sign + (".3f" if row.estimate == 0 or 1e-4 <= abs(row.estimate) < 1e4 else ".3g")
    return f"{row.estimate:{form}} ({row.low:{form}} to {row.high:{form}})"


def _stacked(parts: dict[Any, Any], levels: list[str], columns: list[str]) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame(columns=levels + columns).set_index(levels)
    return pd.concat({key: pd.DataFrame(part) for key, part in parts.items()}, names=levels)
