"""Predictions against what was observed."""

from typing import Any

import numpy as np
from scipy.stats import binomtest

from mil_socp.exceptions import InputError
from mil_socp.plot import canvas
from mil_socp.plot.canvas import BLUE, GREY, Axes, one_axes, plain
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array, Mask

_ROWS_A_BIN = 15


def predictions(y: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a regressor's predictions against the observed values, with the line of no error.

    Parameters
    ----------
    y, predicted : arrays of shape (n,)
    ax : matplotlib Axes, optional
    """
    observed = canvas.as_finite("y", y)
    guessed = canvas.as_finite("predicted", predicted, len(observed))
    ax = one_axes(ax, (4.6, 4.6))
    ax.scatter(observed, guessed, s=14, c=BLUE, lw=0, alpha=np.clip(200 / len(guessed), 0.1, 0.8))
    ends = min(ax.get_xlim() + ax.get_ylim()), max(ax.get_xlim() + ax.get_ylim())
    ax.plot(ends, ends, color=GREY, linewidth=1, zorder=0)
    ax.set(xlim=ends, ylim=ends, aspect="equal", xlabel="observed", ylabel="predicted")
    return ax


def calibration(
    y: Any,
    probability: Any,
    *,
    pos_label: Any = None,
    bins: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how often a class occurs, against the probability that it was given.

    The rows are sorted by probability, and cut into bins of equal size. Each bar is Wilson's 95 %
    interval, which takes the rows to be independent. Use predictions on rows that were held out.

    Parameters
    ----------
    y : array-like of shape (n,)
    probability : array of shape (n,) or (n, n_classes)
        That of `pos_label`, or all of `predict_proba`.
    pos_label : optional
        The class to draw. Of two, it is by default the later in sorted order.
    bins : int, optional
        By default, one for every 15 rows, from 2 to 10.
    ax : matplotlib Axes, optional
    """
    labels, chances = np.ravel(y), canvas.as_numbers("probability", probability)
    classes = np.unique(labels).tolist()
    positive = classes[1] if pos_label is None and len(classes) == 2 else pos_label
    if positive not in classes:
        raise InputError(f"`pos_label` must be one of {classes[:10]}, not {pos_label!r}.")
    if chances.shape[1:] == (len(classes),):
        chances = chances[:, classes.index(positive)]
    chances = canvas.as_finite("probability", chances, len(labels))
    if chances.min() < 0 or chances.max() > 1:
        raise InputError(
            "Probabilities lie from 0 to 1, and these look like scores. Fit with "
            "`probability=True`, and give predict_proba."
        )
    count = None if bins is None else check_count("bins", bins)
    ax = one_axes(ax, (4.6, 4.6))
    draw_rates(ax, labels == positive, chances, count, are_probabilities=True)
    ax.set_xlabel(f"predicted probability of {plain(positive)}")
    return ax


def draw_rates(
    ax: Axes, hit: Mask, values: Array, bins: int | None, *, are_probabilities: bool, times: int = 1
) -> None:
    """Draw the share of hits in each bin of `values`, where each case stands `times` times."""
    bins = bins or int(np.clip(len(hit) // times // _ROWS_A_BIN, 2, 10))
    owners = np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
    members = [owners == owner for owner in np.unique(owners)]
    places, rates = (np.array([part[at].mean() for at in members]) for part in (values, hit))
    sizes = [max(1, round(at.sum() / times)) for at in members]
    tests = [binomtest(round(rate * size), size) for rate, size in zip(rates, sizes, strict=True)]
    ax.plot(places, rates, color=BLUE, marker="o", markersize=5)
    low, high = np.transpose([test.proportion_ci(method="wilson") for test in tests])
    ax.vlines(places, low, high, color=BLUE, alpha=0.4)
    ax.set(ylim=(-0.03, 1.03), xlabel="score", ylabel="observed share")
    ax.locator_params(axis="x", nbins=6)
    if are_probabilities:
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, zorder=0)
        ax.set(xlim=(-0.03, 1.03), xlabel="predicted probability", aspect="equal")
