"""What a model predicts: against what was observed, and for each instance on a slide."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.stats import CensoredData, binomtest, ecdf

from mil_socp.data.survival import read_survival
from mil_socp.exceptions import InputError
from mil_socp.plot import canvas
from mil_socp.plot.canvas import BLUE, GREY, VERMILION, Axes, one_axes, plain
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array, Mask

_ROWS_A_BIN = 15
# With more tiles than this across a slide, one of them could be overlooked.
_MOST_ACROSS = 100


def predictions(y: ArrayLike, predicted: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw a regressor's predictions against the observed values, with the line of no error.

    Parameters
    ----------
    y, predicted : arrays of shape (n,)
    ax : matplotlib Axes, optional
    """
    observed = canvas.as_finite("y", y, ("n",))
    guessed = canvas.as_finite("predicted", predicted, observed.shape)
    ax = one_axes(ax, (4.6, 4.6))
    ax.scatter(observed, guessed, s=14, c=BLUE, lw=0, alpha=np.clip(200 / len(guessed), 0.1, 0.8))
    ends = min(ax.get_xlim() + ax.get_ylim()), max(ax.get_xlim() + ax.get_ylim())
    ax.plot(ends, ends, color=GREY, linewidth=1, zorder=0)
    ax.set(xlim=ends, ylim=ends, aspect="equal", xlabel="observed", ylabel="predicted")
    ax.locator_params(nbins=5)
    return ax


def calibration(
    y: ArrayLike,
    probability: ArrayLike,
    *,
    pos_label: object = None,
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
    labels = np.ravel(y)
    classes = np.unique(labels).tolist()
    positive = classes[1] if pos_label is None and len(classes) == 2 else pos_label
    if positive not in classes:
        raise InputError(f"`pos_label` must be one of {classes[:10]}, not {pos_label!r}.")
    chances = canvas.as_finite("probability", probability, (n := len(labels),), (n, len(classes)))
    chances = chances[:, classes.index(positive)] if chances.ndim == 2 else chances
    if chances.min() < 0 or chances.max() > 1:
        raise InputError("These look like scores. Fit with `probability=True`; give predict_proba.")
    count = None if bins is None else check_count("bins", bins)
    ax = one_axes(ax, (4.6, 4.6))
    draw_rates(ax, labels == positive, chances, count, are_probabilities=True)
    ax.set_xlabel(f"predicted probability of {plain(positive)}")
    return ax


def draw_rates(
    ax: Axes, hit: Mask, values: Array, bins: int | None, *, are_probabilities: bool, times: int = 1
) -> Axes:
    """Draw the share of hits in each bin of `values`, where each case stands `times` times."""
    bins = bins or int(np.clip(len(hit) // times // _ROWS_A_BIN, 2, 10))
    owners = np.searchsorted(np.quantile(values, np.arange(1, bins) / bins), values)
    _, owners, sizes = np.unique(owners, return_inverse=True, return_counts=True)
    places, rates = (np.bincount(owners, part) / sizes for part in (values, hit))
    ax.plot(places, rates, color=BLUE, marker="o", markersize=5)
    for place, rate, size in zip(places, rates, np.maximum(sizes // times, 1), strict=True):
        ends = binomtest(round(rate * size), size).proportion_ci(method="wilson")
        ax.vlines(place, *ends, color=BLUE, alpha=0.4)
    ax.set(ylim=(-0.03, 1.03), xlabel="score", ylabel="observed share")
    ax.locator_params(axis="x", nbins=6)
    if are_probabilities:
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, zorder=0)
        ax.set(xlim=(-0.03, 1.03), xlabel="predicted probability", aspect="equal")
    return ax


def survival_curves(y: ArrayLike, risk: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """Draw Kaplan–Meier curves of the rows above the median risk and of the others.

    Ticks are censored times, and each band is a 95 % interval. Use risks that were held out.

    Parameters
    ----------
    y : structured array or DataFrame of n events and times
        As ``loss="cox"`` takes it.
    risk : array of shape (n,)
    ax : matplotlib Axes, optional
    """
    events, times = read_survival(y)
    risks = canvas.as_finite("risk", risk, times.shape)
    ax, is_high = one_axes(ax, (6, 4.2)), risks > np.median(risks)
    halves = ("high", is_high, VERMILION), ("low", ~is_high, BLUE)
    for name, at, tint in (half for half in halves if half[1].any()):
        curve = ecdf(CensoredData.right_censored(times[at], ~events[at])).sf
        steps, censored = np.append(0, curve.quantiles), times[at & ~events]
        label = f"{name} risk: {at.sum()}, with {events[at].sum()} events"
        ax.step(steps, [1, *curve.probabilities], where="post", color=tint, label=label)
        ax.plot(censored, curve.evaluate(censored), "|", color=tint, markersize=5, mew=0.7)
        # SciPy warns that there is no interval where a curve is at 0 or 1.
        with warnings.catch_warnings(action="ignore"):
            band = curve.confidence_interval(method="log-log")
        low, high = band.low.probabilities, band.high.probabilities
        ax.fill_between(steps[1:], low, high, step="post", color=tint, alpha=0.12, lw=0)
    ax.set(xlim=(0, None), ylim=(-0.02, 1.02), xlabel="time", ylabel="share without an event")
    canvas.legend(ax, *ax.get_legend_handles_labels(), across=2)
    return ax


def heatmap(
    scores: ArrayLike,
    coordinates: ArrayLike,
    *,
    limits: tuple[float, float] | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each instance of one bag as a tile at its place, darker for a higher score.

    As in an image, y runs downwards. The tiles form a grid, at the usual distance between
    neighbours, and past 100 across they are merged into squares. Each shows its highest score.

    Parameters
    ----------
    scores : array of shape (n_instances,)
        One bag's entry of `instance_scores`, or of `instance_shares`.
    coordinates : array of shape (n_instances, n_axes)
        One axis is drawn as a strip. Past two, the first two are drawn.
    limits : (float, float), optional
        The scores at the two ends of the colours. Give several bags the same, to compare them.
        By default they are the least and the greatest that are drawn.
    colorbar : bool
    ax : matplotlib Axes, optional
    """
    values = canvas.as_finite("scores, of one bag and one class,", scores, ("n_instances",))
    places = canvas.as_finite("coordinates", coordinates, (len(values), "n_axes"))
    places = np.pad(places, [(0, 0), (0, 1)])[:, :2]
    distinct, corner = np.unique(places, axis=0), places.min(axis=0)
    gaps = KDTree(distinct).query(distinct, k=2, p=np.inf)[0][:, 1]
    size = np.median(gaps) if len(distinct) > 1 else 1.0
    # Whole numbers of tiles to a square, or the squares' maxima would form a pattern.
    side = int(np.ptp(places, axis=0).max() / size / _MOST_ACROSS) + 1
    cells = ((places - corner) / size + 0.501).astype(int) // side
    grid = np.full(cells.max(axis=0) + 1, np.nan)
    np.fmax.at(grid, tuple(cells.T), values)
    (left, top), (right, bottom) = corner + size * (np.outer([0, side], grid.shape) - 0.5)
    ax, extent = one_axes(ax, (6, 5)), (left, right, bottom, top)
    image = ax.imshow(grid.T, "magma_r", extent=extent, interpolation="nearest", clim=limits)
    ax.set(xlabel="x", ylabel="y")
    if colorbar:
        label = f"highest score of {side} × {side} tiles" if side > 1 else "instance score"
        ax.figure.colorbar(image, ax=ax, shrink=0.8, label=label)
    return ax
