"""Relevance on the scalp."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist

from mil_socp.exceptions import InputError
from mil_socp.plot import canvas
from mil_socp.plot.canvas import GREY, INK, Axes, Size, load, plain
from mil_socp.support.tables import check_names
from mil_socp.support.types import Array

_TURN, _ARC = np.linspace(0, 2 * np.pi, 121), np.linspace(-1.65, 1.65, 30)
_SKULL, _NOSE = (np.cos(_TURN), np.sin(_TURN)), ([-0.12, 0, 0.12], [0.993, 1.12, 0.993])
_EAR = 0.993 + 0.08 * np.cos(_ARC), 0.17 * np.sin(_ARC)
# They start well away from white, so that the faintest electrode kept never looks hollow.
_SHADES = ("#FEE391", "#EC7014", "#662506")


def scalp(
    relevance: ArrayLike,
    positions: ArrayLike,
    names: Any = None,
    *,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each electrode's relevance on a head. Those at exactly zero are hollow.

    Parameters
    ----------
    relevance : array of shape (n_channels,) or (n_draws, n_channels)
        Zero or more. Of several draws, the median is drawn.
    positions : array of shape (n_channels, 2)
        Seen from above, with the nose towards +y, in any unit.
    names : sequence of str, optional
        Written on the electrodes.
    colorbar : bool
    ax : matplotlib Axes, optional
    """
    values = canvas.as_finite("relevance", relevance, ("n_channels",), ("n_draws", "n_channels"))
    labels = None if names is None else check_names(names, values.shape[-1], "channel")
    (ax,) = _draw_heads(values[..., None], positions, ax, (6.4, 5.6), colorbar, labels).flat
    return ax


def scalp_frames(
    relevance: ArrayLike,
    positions: ArrayLike,
    *,
    times: Any = None,
    colorbar: bool = True,
    ax: Any = None,
) -> Any:
    """Draw one head for each frame, all on one scale. Electrodes at exactly zero are hollow.

    Parameters
    ----------
    relevance : array of shape (n_channels, n_frames) or (n_draws, n_channels, n_frames)
        Zero or more. Of several draws, the median is drawn.
    positions : array of shape (n_channels, 2)
        As for `scalp`.
    times : sequence, optional
        A title for each frame. Numbers are read as milliseconds.
    colorbar : bool
    ax : n_frames matplotlib Axes, optional

    Returns
    -------
    ndarray of Axes
    """
    one = ("n_channels", "n_frames")
    values = canvas.as_finite("relevance", relevance, one, ("n_draws", *one))
    titles = check_names(times, values.shape[-1], "frame")
    form = "frame {}" if times is None else "{}"
    if np.asarray(times).dtype.kind in "iuf":
        form, titles = "{:g} ms", times
    panels = _draw_heads(values, positions, ax, (1.6, 1.7), colorbar)
    for panel, title in zip(panels.flat, titles, strict=True):
        panel.set_title(plain(form.format(title)), fontsize="medium")
    return panels


def _draw_heads(
    relevance: Array, positions: ArrayLike, given: Any, size: Size, bar: bool, names: Any = None
) -> Any:
    """Draw a head for each frame, with electrodes that do not overlap, coloured on one scale."""
    draws = relevance.reshape(-1, *relevance.shape[-2:])
    if draws.min() < 0:
        raise InputError(f"relevance must not be negative, but holds {draws.min():g}.")
    values, places = np.median(draws, axis=0), _on_head(positions, draws.shape[1])
    gaps, edge = pdist(places), 0.8 if size[0] > 2 else 0.5
    radius = float(np.clip(0.48 * gaps[gaps > 0].min(initial=1), 0.02, 0.09))
    shades = load("colors").LinearSegmentedColormap.from_list("relevance", _SHADES)
    scale = load("cm").ScalarMappable(cmap=shades)
    scale.set_clim(0, values.max() or 1)
    panels = canvas.many_axes(given, values.shape[1], size)
    for ax, frame in zip(panels.flat, values.T, strict=True):
        ax.plot(*_SKULL, *_NOSE, *_EAR, -_EAR[0], _EAR[1], color=INK, linewidth=1.4 * edge)
        for place, value in zip(places, frame, strict=True):
            face, rim = (scale.to_rgba(value), INK) if value else ("none", GREY)
            ax.add_patch(load("patches").Circle(place, radius, fc=face, ec=rim, lw=edge))
        ax.set(xlim=(-1.1, 1.1), ylim=(-1.04, 1.15), aspect="equal")
        ax.set_axis_off()
    if bar:
        label = "relevance" if len(draws) == 1 else f"median relevance of {len(draws)} draws"
        ax.figure.colorbar(scale, ax=panels, label=f"{label}\n(hollow: zero)", shrink=0.7, pad=0.02)
    for place, name, value in zip(places, names or (), frame, strict=False):
        font = min(9, 1.27 * radius * canvas.size_in_points(ax).min() / max(3, *map(len, names)))
        ink = "white" if scale.norm(value) > 0.45 else INK if value else "dimgrey"
        ax.text(*place, plain(name), color=ink, size=font, ha="center", va="center_baseline")
    return panels


def _on_head(positions: ArrayLike, count: int) -> Array:
    places = canvas.as_finite("positions", positions, (count, 2))
    # Layouts put the vertex at the origin, unless they run from a corner.
    if places.min() >= 0 and count > 2:
        places -= (places.min(axis=0) + places.max(axis=0)) / 2
    return places * 0.9 / (np.linalg.norm(places, axis=1).max() or 1)
