"""What a cross-validation found."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mil_socp.evaluation.design import Design
from mil_socp.evaluation.fold import Folds
from mil_socp.evaluation.measures import TITLES, measure
from mil_socp.evaluation.predictions import Predictions
from mil_socp.evaluation.report import write_report
from mil_socp.support.checks import check_choice
from mil_socp.support.tables import format_table
from mil_socp.support.types import Array, Indices

_RESAMPLES, _ENDS = 2000, (0.025, 0.975)
# The most weights that are held at once while resampling.
_BATCH = 1_000_000


class Study:
    """The result of `evaluate`. It prints as a table of `scores`.

    A measure is taken over all the held-out predictions together, but for the AUC and the
    correlation, which are means over the folds where those allow it. Past two classes, the AUC
    is the mean over them. An interval is the middle 95 % of 2,000 resamples of the groups, or of
    the rows where there are none. It allows for the luck of who was tested, and not for that of
    who was trained on.

    Attributes
    ----------
    models : dict
        Each model's name, and what it was in words.
    """

    def __init__(self, design: Design, folds: Folds, models: dict[str, str]) -> None:
        self._design, self._folds, self.models = design, folds, models
        self._found = {k: Predictions.joined([f.predictions for f in v]) for k, v in folds.items()}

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
        r2, rmse, mae and correlation.
        """
        parts = {name: _intervals(draws) for name, draws in self._draws.items()}
        return pd.concat(parts, names=["model"])

    @cached_property
    def fold_scores(self) -> pd.DataFrame:
        """Each measure in each fold, and "fit_seconds". Indexed by model, repeat and fold."""
        design, rows = self._design, {}
        for name, folds in self._folds.items():
            for fold, (_, at), place in zip(folds, design.splits, design.places, strict=True):
                values = measure(design.y[at], fold.predictions, 0 * at, np.ones((1, len(at))))
                rows[name, *place] = {key: value[0] for key, value in values.items()}
                rows[name, *place]["fit_seconds"] = fold.seconds
        return pd.DataFrame.from_dict(rows, "index").rename_axis(["model", "repeat", "fold"])

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The out-of-fold table, with a row for each model, repeat and bag or sample.

        Its columns are model, bag (or id), group where there are any, repeat, fold, score,
        probability where a model has one, prediction and label. A score above zero means the
        positive class. Past two classes there are score_CLASS and probability_CLASS.
        """
        design, rows = self._design, self._design.rows
        repeat, fold = design.places[design.folds].T
        who = {"bag" if design.unit == "bag" else "id": design.ids[rows]}
        who |= {} if design.groups is None else {"group": design.groups[rows]}
        who |= {"repeat": repeat, "fold": fold}
        parts = [
            pd.DataFrame({"model": name, **who, **found.columns(), "label": design.y[rows]})
            for name, found in self._found.items()
        ]
        order = np.lexsort((rows, repeat))
        table = pd.concat([part.iloc[order] for part in parts], ignore_index=True)
        return table[max(parts, key=lambda part: part.shape[1]).columns]

    @cached_property
    def kept(self) -> pd.DataFrame:
        """The share of the fits that "kept" each group and each kernel, and its mean "relevance".

        Indexed by model, level ("group" or "kernel") and name. Past two classes, each class's
        problem counts as a fit.
        """
        parts = {}
        for name, folds in self._folds.items():
            for level in dict.fromkeys(level for fold in folds for level in fold.relevance):
                shares = pd.concat([fold.relevance.get(level) for fold in folds]).fillna(0)
                parts[name, level] = {"kept": (shares > 0).mean(), "relevance": shares.mean()}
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
        """Return one model's measures less another's, with intervals from the same resamples.

        Parameters
        ----------
        first, second : str
            Two of `models`.

        Returns
        -------
        DataFrame
            Indexed by measure, with the columns of `scores`.
        """
        a, b = (self._draws[check_choice("A model", name, self.models)] for name in (first, second))
        return _intervals({key: a[key] - b[key] for key in a if key in b})

    def write(self, path: str | os.PathLike[str], *, data: str = "") -> None:
        """Write a report: one HTML file, with its pictures inside, that opens offline.

        It needs matplotlib. The file appears whole or not at all.

        Parameters
        ----------
        path : str or path
        data : str
            What to call the data, such as the name of its file.
        """
        first, *others = self.models
        shown = {"study": self, "scores": {name: self.scores.loc[name] for name in self.models}}
        shown["differences"] = {name: self.difference(first, name) for name in others}
        write_report(path, self._design, self._folds, self._found, data=data, **shown)

    def __repr__(self) -> str:
        rows = [
            (name, TITLES[key], f"{row.estimate:.3f}", f"{row.low:.3f} to {row.high:.3f}")
            for (name, key), row in self.scores.iterrows()
        ]
        table = format_table(("model", "measure", "estimate", "95 % interval"), rows)
        return f"Folds: {self.protocol}\n{table}"

    @cached_property
    def _draws(self) -> dict[str, dict[str, Array]]:
        """Each measure on the data as it is, and then on resamples that every model shares."""
        return {name: self._resampled(found) for name, found in self._found.items()}

    def _resampled(self, found: Predictions) -> dict[str, Array]:
        design = self._design
        y, owners = design.y[design.rows], design.owners[design.rows]
        tested, owners = np.unique(owners, return_inverse=True)
        plain = measure(y, found, design.folds, np.ones((1, len(y))))
        # Each row says how often one resample draws each group.
        draw = stats.multinomial(len(tested), np.full(len(tested), 1 / len(tested)), design.seed)
        size = max(1, min(_RESAMPLES, _BATCH // len(y)))
        batches = [plain] + [
            measure(y, found, design.folds, draw.rvs(size)[:, owners].astype(float))
            for _ in range(0, _RESAMPLES if len(tested) > 1 else 0, size)
        ]
        return {key: np.concatenate([batch[key] for batch in batches]) for key in plain}


def _intervals(draws: dict[str, Array]) -> pd.DataFrame:
    """Return each measure's first value, and the percentiles of the others that are defined."""
    table = pd.DataFrame(draws).rename_axis(columns="measure")
    low, high = (table[1:].quantile(share) for share in _ENDS)
    return pd.DataFrame({"estimate": table.iloc[0], "low": low, "high": high})


def _stacked(parts: dict[Any, Any], levels: list[str], columns: list[str]) -> pd.DataFrame:
    if not parts:
        return pd.DataFrame(columns=levels + columns).set_index(levels)
    return pd.concat({key: pd.DataFrame(part) for key, part in parts.items()}, names=levels)
