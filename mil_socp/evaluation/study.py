"""What a cross-validation found."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mil_socp.evaluation import measures
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.measures import TITLES
from mil_socp.evaluation.report import write_report
from mil_socp.evaluation.run import Run
from mil_socp.support.checks import check_choice
from mil_socp.support.tables import format_table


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
    protocol : str
        How the folds were made, in words.
    splits : list
        The training rows and the test rows of each fold, as scikit-learn's `cv` takes them.
    """

    def __init__(self, design: Design, runs: dict[str, Run], models: dict[str, str]) -> None:
        self._design, self._runs, self.models = design, runs, models
        positives = next(iter(runs.values())).found.positives
        self.positive = positives[0] if len(positives) == 1 else None
        self.groups_column, self.main_measure = design.groups_column, design.main_measure
        self.protocol, self.splits = design.describe(), design.splits

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each measure's "estimate", with the "low" and "high" ends of its interval.

        Indexed by model and measure. Classifiers have accuracy, balanced_accuracy and auc; with
        two classes sensitivity and specificity; and with probabilities log_loss. Regressors have
        r2, rmse, mae and correlation, and survival models concordance. Instance labels add
        instance_auc, and permutations a column "p" for the `main_measure`.
        """
        parts = {}
        for name, run in self._runs.items():
            ends = {k: measures.interval(k, own, self._design) for k, own in run.estimates.items()}
            p = {"p": pd.Series({self.main_measure: run.p})} if run.p > 0 else {}
            parts[name] = _table(ends).assign(**p)
        return pd.concat(parts, names=["model"])

    @cached_property
    def fold_scores(self) -> pd.DataFrame:
        """Each measure in each fold, and "fit_seconds". Indexed by model, repeat and fold."""
        design, rows = self._design, {}
        for name, run in self._runs.items():
            for fold, (_, at), place in zip(run.folds, design.splits, design.places, strict=True):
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
            pd.DataFrame({"model": name, **who, **run.found.columns(), **truth})
            for name, run in self._runs.items()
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
        parts = {
            name: table.iloc[np.lexsort((self._design.rows[table.index], table["repeat"]))]
            for name, run in self._runs.items()
            if len(table := run.instances)
        }
        table = _stacked(parts, ["model", "row"], ["bag", "repeat", "instance", "score", "share"])
        return table.reset_index("model").reset_index(drop=True)

    @cached_property
    def kept(self) -> pd.DataFrame:
        """The share of the fits that "kept" each group and each kernel, and its mean "relevance".

        Indexed by model, level ("group" or "kernel") and name. Past two classes, each class's
        problem counts as a fit. Groups are kept on noise too: the evidence is the column "p" that
        permutations add, which holds for all of a level at once.
        """
        shown = ["kept", "relevance", "p"]
        parts = {k: run.nodes.filter(shown) for k, run in self._runs.items() if len(run.nodes)}
        return _stacked(parts, ["model", "level", "name"], ["kept", "relevance"])

    @cached_property
    def weights(self) -> pd.DataFrame:
        """The "mean" and the "sd" over the folds of each linear model's weights.

        Indexed by model, positive class and feature. They weigh the columns as the last step of a
        Pipeline sees them.
        """
        parts = {}
        for name, run in self._runs.items():
            if all(fold.weights is not None for fold in run.folds):
                weights = pd.concat([fold.weights for fold in run.folds]).fillna(0)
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
        a, b = (self._runs[name].estimates for name in names)
        return _table({k: measures.difference(k, a[k], b[k], self._design) for k in a if k in b})

    def write(self, path: str | os.PathLike[str], *, data: str = "") -> None:
        """Write a report: one HTML file, with its pictures inside, that opens offline.

        It needs matplotlib. The file appears whole or not at all.

        Parameters
        ----------
        path : str or path
        data : str
            What to call the data, such as the name of its file. Absolute paths lose their folders.
        """
        names = str(data).split(", ")
        data = ", ".join(Path(name).name if os.path.isabs(name) else name for name in names)
        shown = {"study": self, "scores": {name: self.scores.loc[name] for name in self.models}}
        write_report(path, self._runs, data=data, differences=self._differences(), **shown)

    def __repr__(self) -> str:
        positive = f"Positive class: {self.positive}\n" * (self.positive is not None)
        return f"Folds: {self.protocol}\n{positive}{self.summary}"

    @property
    def summary(self) -> str:
        """The table of `scores`, the paired differences and any p-values, as text."""
        first, key = next(iter(self.models)), self.main_measure
        cells = self.scores.apply(_in_words, axis=1)
        rows = [
            [title, *(cells.get((name, measure), "") for name in self.models)]
            for measure, title in TITLES.items()
            if measure in cells.index.unique("measure")
        ]
        lines = [format_table(["estimate (95 % interval)", *self.models], rows)]
        for name, table in self._differences().items():
            lines += [f"{TITLES[key]} of {first} less {name}: {_in_words(table.loc[key], '+')}"]
        for name, run in ((name, run) for name, run in self._runs.items() if run.p > 0):
            lines += [f"{TITLES[key]} of {name} against permuted y: p = {run.p:.3g}"]
            for level, p in run.nodes.p.groupby(level=0):
                named = [f"{at[1]} ({own:.3g})" for at, own in p[p <= 0.05].sort_values().items()]
                listed = ", ".join(named[:10] + ["…"] * (len(named) > 10)) or "none"
                lines += [f"  {level}s with p ≤ 0.05, of {len(p)}: {listed}"]
        return "\n".join(lines)

    def _differences(self) -> dict[str, pd.DataFrame]:
        first, *others = self.models
        return {name: self.difference(first, name) for name in others}


def _table(rows: dict[str, tuple[float, float, float]]) -> pd.DataFrame:
    return pd.DataFrame(rows.values(), pd.Index(rows, name="measure"), ["estimate", "low", "high"])


def _in_words(row: pd.Series, sign: str = "") -> str:
    form = sign + (".3f" if row.estimate == 0 or 1e-4 <= abs(row.estimate) < 1e4 else ".3g")
    return f"{row.estimate:{form}} ({row.low:{form}} to {row.high:{form}})"


def _stacked(parts: dict[Any, Any], levels: list[str], columns: list[str]) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame(columns=levels + columns).set_index(levels)
    return pd.concat({key: pd.DataFrame(part) for key, part in parts.items()}, names=levels)
