"""Relevance on the scalp."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist

from mil_socp.exceptions import InputError
from mil_socp.plot import canvas
from mil_socp.plot.canvas import GREY, INK, Axes, load, one_axes, plain
from mil_socp.support.tables import check_names
from mil_socp.support.types import Array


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
    heads = _Heads(values[..., None], positions)
    labels = None if names is None else check_names(names, len(heads.places), "channel")
    ax = one_axes(ax, (6.4, 5.6))
    heads.draw([ax], edge=0.8, colorbar={"shrink": 0.6} if colorbar else None)
    if labels is not None:
        heads.write(ax, labels)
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
    heads = _Heads(canvas.as_finite("relevance", relevance, one, ("n_draws", *one)), positions)
    count = heads.values.shape[1]
    titles = [f"frame {k}" for k in range(count)]
    if times is not None:
        titles = check_names(times, count, "frame")
        if np.asarray(times).dtype.kind in "iuf":
            titles = [f"{time:g} ms" for time in times]
    panels = canvas.many_axes(ax, count, (1.6, 1.7))
    heads.draw(list(panels.flat), edge=0.5, colorbar={"pad": 0.02} if colorbar else None)
    for panel, title in zip(panels.flat, titles, strict=True):
        panel.set_title(plain(title), fontsize="medium")
    return panels


class _Heads:
    """Electrodes inside the unit circle, as discs that do not overlap, coloured on one scale."""

    def __init__(self, relevance: Array, positions: ArrayLike) -> None:
        draws = relevance.reshape(-1, *relevance.shape[-2:])
        self.values, count = np.median(draws, axis=0), draws.shape[1]
        self.caption = "relevance" if len(draws) == 1 else f"median relevance of {len(draws)} draws"
        if draws.min() < 0:
            raise InputError(f"relevance must not be negative, but holds {draws.min():g}.")
        places = canvas.as_finite("positions", positions, (count, 2))
        low, high = places.min(axis=0), places.max(axis=0)
        # Layouts put the vertex at the origin, unless they run from a corner.
        if (low >= 0).all() and count > 2:
            places -= (low + high) / 2
        places *= 0.9 / (np.linalg.norm(places, axis=1).max() or 1)
        gaps = pdist(places)
        self.places = places
        self.radius = float(np.clip(0.48 * gaps[gaps > 0].min(initial=1), 0.02, 0.09))
        # It starts well away from white, so that the faintest electrode kept never looks hollow.
        self.scale = load("cm").ScalarMappable(cmap=canvas.shades("YlOrBr", 0.25))
        self.scale.set_clim(0, self.values.max() or 1)

    def draw(self, panels: list[Axes], edge: float, colorbar: dict[str, Any] | None) -> None:
        for ax, frame in zip(panels, self.values.T, strict=True):
            self._draw_one(ax, frame, edge)
        if colorbar:
            label = f"{self.caption}\n(hollow: zero)"
            panels[0].figure.colorbar(self.scale, ax=panels, label=label, **colorbar)

    def _draw_one(self, ax: Axes, values: Array, edge: float) -> None:
        turn, half = np.linspace(0, 2 * np.pi, 121), np.linspace(-1.65, 1.65, 30)
        style: dict[str, Any] = {"color": INK, "linewidth": 1.4 * edge}
        ax.plot(np.cos(turn), np.sin(turn), **style)
        ax.plot([-0.12, 0, 0.12], [0.993, 1.12, 0.993], **style)
        for side in (-1, 1):
            ax.plot(side * (0.993 + 0.08 * np.cos(half)), 0.17 * np.sin(half), **style)
        for place, value in zip(self.places, values, strict=True):
            face, rim = (self.scale.to_rgba(value), INK) if value else ("none", GREY)
            disc = load("patches").Circle(place, self.radius, fc=face, ec=rim, lw=edge)
            ax.add_patch(disc)
        ax.set(xlim=(-1.1, 1.1), ylim=(-1.04, 1.15), aspect="equal")
        ax.set_axis_off()

    def write(self, ax: Axes, names: list[str]) -> None:
        points_per_unit = canvas.size_in_points(ax).min() / 2.2
        size = min(9, 2.8 * self.radius * points_per_unit / max(3, *map(len, names)))
        for (x, y), name, value in zip(self.places, names, self.values[:, 0], strict=True):
            ink = "white" if self.scale.norm(value) > 0.45 else INK if value else "dimgrey"
            ax.text(x, y, plain(name), color=ink, fontsize=size, ha="center", va="center_baseline")
