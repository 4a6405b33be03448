"""Which instances matter: their held-out scores, beside their labels, places and features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mil_socp.data.bags import Bags, bag_batches
from mil_socp.data.segments import column_squares, offsets_of
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.fold import Fold
from mil_socp.evaluation.measures import Estimate, instance_auc
from mil_socp.evaluation.predictions import by_class
from mil_socp.exceptions import InputError

TOP_SHARE = 0.05
PerBag = Sequence[ArrayLike] | None


def known_instances(sizes: list[int], coordinates: PerBag, labels: PerBag) -> Bags:
    """Return a table of every instance's number, label and place, with the offsets of the bags."""
    offsets = offsets_of(sizes)
    table = pd.DataFrame({"instance": np.arange(offsets[-1]) - offsets[:-1].repeat(sizes)})
    for name, given in (("instance_labels", labels), ("coordinates", coordinates)):
        if given is not None and [np.shape(own)[0] for own in given] != sizes:
            raise InputError(f"`{name}` must have an array for each bag, with a row an instance.")
    if labels is not None:
        table["label"] = np.concatenate(labels)
    if coordinates is not None:
        places = np.concatenate(coordinates).reshape(len(table), -1)
        table = table.assign(**dict(zip("xyz", places.T, strict=False)))
    return Bags(table, offsets)


def held_out_instances(known: Bags, design: Design, folds: list[Fold]) -> pd.DataFrame:
    """Return one model's table, indexed by the position of each instance's bag in `design.rows`."""
    at = np.arange(len(design.rows)).repeat(known.sizes[design.rows])
    table = known.rows.iloc[known.row_indices(design.rows)].set_axis(at)
    columns = {"bag": design.ids[design.rows[at]], "repeat": design.places[design.folds[at], 0]}
    columns["instance"] = table.pop("instance")
    for key in folds[0].instances:
        values = np.vstack([fold.instances[key] for fold in folds])
        columns |= by_class(key, values, folds[0].predictions.positives)
    return pd.DataFrame(columns | dict(table.items()), at)


def auc_of(table: pd.DataFrame, design: Design, positive: Any) -> dict[str, Estimate]:
    """Rank the instances that have one of two labels.

    The one that counts as positive is the commoner in positive bags, or else the later.
    """
    if "score" not in table or "label" not in table or table.label.nunique() != 2:
        return {}
    table = table[table.label.notna()]
    rows, hit = table.index.to_numpy(), (table.label == max(table.label.unique())).to_numpy(bool)
    if design.classes and np.cov(hit, design.y[design.rows[rows]] == positive)[0, 1] < 0:
        hit = ~hit
    return {"instance_auc": instance_auc(hit, table.score.to_numpy(), rows, design)}


def top_instances(table: pd.DataFrame, design: Design, X: Any) -> dict[str, Any]:
    """Compare the highest-scoring instances of each fold with the rest, in the first repeat.

    Returns each bag's share of them, and each feature's mean in both, or nothing where there are
    several scores, or the instances are not rows of numbers.
    """
    if "score" not in table or "features" not in design.counts:
        return {}
    scores = table.score[table["repeat"] == 0]
    ranks = scores.groupby(design.folds[scores.index]).rank(pct=True)
    is_top, first = (ranks > 1 - TOP_SHARE).to_numpy(), 0
    rows, sums = design.rows[scores.index.unique()], np.zeros((3, design.counts["features"]))
    try:
        for some in bag_batches([X[row] for row in rows]):
            own, first = is_top[first : first + some.offsets[-1]], first + some.offsets[-1]
            sums += [1.0 * own @ some.rows, 1.0 * ~own @ some.rows, column_squares(some.rows)]
    except InputError:
        return {}
    top, rest = sums[:2] / np.maximum([[is_top.sum()], [(~is_top).sum()]], 1)
    variances = sums[2] / first - (sums[:2].sum(axis=0) / first) ** 2
    deviations = np.sqrt(np.where(variances > 1e-12 * sums[2] / first, variances, np.inf))
    names = design.feature_names or [f"x{j}" for j in range(len(top))]
    features = pd.DataFrame(
        {"top": top, "rest": rest, "difference": (top - rest) / deviations}, names
    )
    return {
        "features": features,
        "shares": pd.Series(is_top).groupby(design.rows[scores.index]).mean(),
    }
