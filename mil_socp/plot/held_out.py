"""What a model predicts: against what was observed, and for each instance on a slide."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree
from scipy.stats import binomtest

from mil_socp.exceptions import InputError
from mil_socp.plot import canvas
from mil_socp.plot.canvas import BLUE, GREY, Axes, load, one_axes, plain
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array, Mask

_ROWS_A_BIN = 15
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) - 0.5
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
    chances = canvas.as_finite(
        "probability", probability, labels.shape, (len(labels), len(classes))
    )
    chances = chances[:, classes.index(positive)] if chances.ndim == 2 else chances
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


def heatmap(
    scores: ArrayLike,
    coordinates: ArrayLike,
    *,
    limits: tuple[float, float] | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each instance of one bag as a tile at its place, darker for a higher score.

    As in an image, y runs downwards. Where tiles overlap, the higher score is on top. Past 100
    tiles across, they are merged into squares, each with its highest score.

    Parameters
    ----------
    scores : array of shape (n_instances,)
        One bag's entry of `instance_scores`, or of `instance_shares`.
    coordinates : array of shape (n_instances, 2)
    limits : (float, float), optional
        The scores at the two ends of the colours. Give several bags the same, to compare them.
        By default they are the least and the greatest that are drawn.
    colorbar : bool
    ax : matplotlib Axes, optional
    """
    values = canvas.as_finite("scores, of one bag and one class,", scores, ("n_instances",))
    places = canvas.as_finite("coordinates", coordinates, (len(values), 2))
    order, size, label = np.argsort(values), _tile_size(places), "instance score"
    values, places, corner = values[order], places[order], places.min(axis=0)
    if (side := int(np.ptp(places, axis=0).max() / size / _MOST_ACROSS) + 1) > 1:
        # Whole numbers of tiles to a square, or the squares' maxima would form a pattern.
        squares = np.rint((places - corner) / size) // side
        highest = np.sort(len(values) - 1 - np.unique(squares[::-1], axis=0, return_index=True)[1])
        values, places = values[highest], corner + size * (side * squares[highest] + (side - 1) / 2)
        size, label = size * side, f"highest score of {side} × {side} tiles"
    tiles = load("collections").PolyCollection(
        places[:, None] + size * _CORNERS,
        array=values,
        cmap=canvas.shades("magma_r", 0.03),
        clim=limits,
        linewidths=0,
        antialiased=False,
    )
    ax = one_axes(ax, (6, 5))
    ax.add_collection(tiles)
    ax.autoscale_view()
    ax.set(xlabel="x", ylabel="y", aspect="equal", ylim=sorted(ax.get_ylim(), reverse=True))
    if colorbar:
        ax.figure.colorbar(tiles, ax=ax, shrink=0.8, label=label)
    return ax


def _tile_size(places: Array) -> float:
    """Return the usual distance from one instance to the next."""
    distinct = np.unique(places, axis=0)
    if len(distinct) < 2:
        return 1.0
    gaps = KDTree(distinct).query(distinct, k=2, p=np.inf)[0][:, 1]
    return float(np.median(gaps))
