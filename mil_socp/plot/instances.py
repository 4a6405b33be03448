"""Instances' scores, at their places on a slide."""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from mil_socp.exceptions import InputError
from mil_socp.plot import canvas
from mil_socp.plot.canvas import Axes, load, one_axes
from mil_socp.support.types import Array

_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) - 0.5
# The smallest tile, as a share of the slide, that is sure to be seen.
_SMALLEST = 1 / 250


def heatmap(
    scores: Any,
    coordinates: Any,
    *,
    limits: tuple[float, float] | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each instance of one bag as a tile at its place, darker for a higher score.

    As in an image, y runs downwards. Where tiles overlap, the higher score is on top.

    Parameters
    ----------
    scores : array of shape (n_instances,)
        One bag's entry of `instance_scores`, or of `instance_shares`.
    coordinates : array of shape (n_instances, 2)
    limits : (float, float), optional
        The scores at the two ends of the colours. Give several bags the same, to compare them.
        By default they are this bag's least and greatest.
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
    order = np.argsort(values)
    tiles = load("collections").PolyCollection(
        places[order, None] + _tile_size(places) * _CORNERS,
        array=values[order],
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
        ax.figure.colorbar(tiles, ax=ax, shrink=0.8, label="instance score")
    return ax


def _tile_size(places: Array) -> float:
    """Return the usual distance from one instance to the next."""
    distinct = np.unique(places, axis=0)
    if len(distinct) < 2:
        return 1.0
    gaps = KDTree(distinct).query(distinct, k=2, p=np.inf)[0][:, 1]
    return float(max(np.median(gaps), _SMALLEST * np.ptp(places, axis=0).max()))
