"""Where a subproblem's non-zeros lie."""

from typing import Any

import numpy as np

from mil_socp.conic.inspectable import Inspectable
from mil_socp.conic.standard_form import StandardForm
from mil_socp.exceptions import InputError
from mil_socp.plot import canvas
from mil_socp.plot.canvas import GREY, Axes, load, one_axes, plain

# Fewer cells than the axes have pixels, so that no lone entry is lost in the drawing.
_MOST_CELLS = 250
_CHARACTERS_ACROSS = 50


def sparsity(subproblem: Inspectable | StandardForm, *, ax: Axes | None = None) -> Axes:
    """Draw the non-zeros of A, coloured by constraint, under the names of the variables.

    A large matrix is drawn in cells, and a cell that holds any non-zero is filled.

    Parameters
    ----------
    subproblem : Subproblem or StandardForm
    ax : matplotlib Axes, optional
    """
    form = subproblem.standard_form() if isinstance(subproblem, Inspectable) else subproblem
    if not isinstance(form, StandardForm):
        raise InputError(
            f"sparsity takes a subproblem, such as emil_socp gives, not a {type(form).__name__}."
        )
    ax = one_axes(ax, (6.4, 4.8), boxed=True)
    roles = list(dict.fromkeys(block.name for block in form.blocks))
    # The two roles that nearly every problem has keep their colours from one to the next.
    roles.sort(key=lambda role: (role != "margin", role != "slack"))
    tints = [canvas.colour(k) for k in range(len(roles))]
    height, width = form.A.shape
    ax.imshow(
        _cells(form, roles),
        cmap=load("colors").ListedColormap(tints),
        vmin=-0.5,
        vmax=len(roles) - 0.5,
        extent=(-0.5, width - 0.5, height - 0.5, -0.5),
        aspect="auto",
        interpolation="nearest",
    )
    # A margin keeps the frame off the first and last rows and columns.
    ax.use_sticky_edges = False
    ax.margins(0.01)
    _name_variables(ax, form)
    ax.set(xlabel=f"column of A ({height:,} × {width:,}, {form.A.nnz:,} non-zeros)", ylabel="row")
    keys = [load("patches").Patch(color=tint) for tint in tints]
    canvas.legend_beside(ax, keys, [plain(role) for role in roles])
    return ax


def _cells(form: StandardForm, roles: list[str]) -> Any:
    """Return the role in each cell, masked where it holds no non-zero."""
    role_of_row = np.repeat(
        [roles.index(block.name) for block in form.blocks],
        [block.count * block.size for block in form.blocks],
    )
    entries, shape = form.A.tocoo(), np.minimum(form.A.shape, _MOST_CELLS)
    places = np.array(entries.coords, dtype=np.int64).T * shape // form.A.shape
    cells = np.full(shape, -1)
    cells[tuple(places.T)] = role_of_row[entries.row]
    return np.ma.masked_less(cells, 0)


def _name_variables(ax: Axes, form: StandardForm) -> None:
    """Put the names along the top, joining those that would run into each other."""
    character = len(form.c) / _CHARACTERS_ACROSS
    labels: list[tuple[float, str]] = []
    for variable in form.variables:
        place, text = variable.start + (variable.size - 1) / 2, plain(variable.name)
        while labels and place - labels[-1][0] < character * (_width(labels[-1][1], text) + 1):
            before, earlier = labels.pop()
            place, text = (before + place) / 2, f"{earlier}\n{text}"
        labels.append((place, text))
        if variable.start:
            ax.axvline(variable.start - 0.5, color=GREY, linewidth=0.5, zorder=-1)
    top = ax.secondary_xaxis("top")
    top.set_xticks(*zip(*labels, strict=True))
    top.tick_params(length=0)


def _width(*texts: str) -> float:
    return float(np.mean([max(map(len, text.split("\n"))) for text in texts]))
