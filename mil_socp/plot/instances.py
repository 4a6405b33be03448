"""Instances' scores, at their places on a slide."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from mil_socp.exceptions import InputError
from mil_socp.plot import canvas
from mil_socp.plot.canvas import Axes, load, one_axes
from mil_socp.support.types import Array

_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) - 0.5
# With more tiles than this across a slide, one of them could be overlooked.
_MOST_ACROSS = 100


def heatmap(
    scores: Any,
    coordinates: Any,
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
    values = canvas.as_finite("scores, of one bag and one class,", scores)
    places = canvas.as_numbers("coordinates", coordinates)
    if places.shape != (len(values), 2):
        raise InputError(
            f"There are {len(values)} scores, so coordinates must have shape ({len(values)}, 2), "
            f"not {places.shape}."
        )
    canvas.as_finite("coordinates", places.ravel())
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
