"""What the plots share: their axes and their colours."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.exceptions import InputError
from mil_socp.support.checks import import_extra
from mil_socp.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    # Annotations name it, and matplotlib is imported only to draw.
    Axes = Any

Size = tuple[float, float]
# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
BLUE, VERMILION = "#0072B2", "#D55E00"
PALETTE = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
INK, GREY = "#222222", "#8A8A8A"


def load(module: str) -> Any:
    """Import a module of matplotlib, or say how to install it."""
    return import_extra(f"matplotlib.{module}", extra="plot", purpose="Plotting")


def colour(index: int) -> str:
    """Return the palette's colours in turn."""
    return PALETTE[index % len(PALETTE)]


def one_axes(ax: Any, size: Size) -> Axes:
    """Return `ax`, or the axes of a new figure of this size in inches."""
    axes = many_axes(ax, 1, size).item()
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def many_axes(ax: Any, count: int, size: Size, across: int = 7) -> Any:
    """Return an array of `count` axes: those given, or a new grid with panels of this size."""
    if ax is None:
        rows = math.ceil(count / across)
        columns = math.ceil(count / rows)
        inches = (size[0] * columns, size[1] * rows)
        figure = load("pyplot").figure(figsize=inches, layout="constrained")
        return np.array([figure.add_subplot(rows, columns, k + 1) for k in range(count)])
    given = np.asarray(ax, dtype=object)
    if given.size != count or not all(isinstance(each, load("axes").Axes) for each in given.flat):
        raise InputError(f"ax must be {count} matplotlib Axes, not {ax!r:.80}.")
    return given


def legend(ax: Axes, keys: list[Any], labels: list[str], across: int = 1) -> None:
    """Put the legend where it hides nothing: one column beside the axes, or several over them."""
    loc, at = ("upper left", (1.02, 1)) if across == 1 else ("lower center", (0.5, 1))
    style: Any = {"loc": loc, "fontsize": "small", "borderaxespad": 0.1, "columnspacing": 1.2}
    ax.legend(keys, labels, bbox_to_anchor=at, ncols=across, frameon=False, **style)


def size_in_points(ax: Axes) -> Array:
    """Return the width and height of the axes, in the unit of font sizes."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def plain(name: object) -> str:
    """Return a user's name for something as a label that matplotlib will not read as maths."""
    text = " / ".join(map(str, name)) if isinstance(name, tuple) else str(name)
    return text.replace("$", r"\$")


def as_finite(name: str, given: ArrayLike, *shapes: tuple[int | str, ...]) -> Array:
    """Return a copy as finite floats in one of the `shapes`, where a word is any length but 0."""
    values = np.array(given, dtype=float)
    if not values.size or not any(
        all(isinstance(a, str) or a == b for a, b in zip(shape, values.shape, strict=True))
        for shape in shapes
        if len(shape) == values.ndim
    ):
        wanted = " or ".join(map(str, shapes)).replace("'", "")
        raise InputError(f"{name} must have shape {wanted}, not {values.shape}.")
    if (wrong := np.argwhere(~np.isfinite(values))).size:
        raise InputError(f"{name} must be finite, but entry {wrong[0].tolist()} is not.")
    return values
