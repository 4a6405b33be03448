"""Inside a fit: the objective along its rounds, and where a subproblem's non-zeros lie."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mil_socp.builders.subproblem import Subproblem
from mil_socp.conic.standard_form import StandardForm
from mil_socp.exceptions import InputError
from mil_socp.loops.result import Result
from mil_socp.plot import canvas
from mil_socp.plot.canvas import GREY, Axes, load, one_axes, plain
from mil_socp.support.checks import check_choice

_MARKERS = "os^Dv"
_MOST_MARKERS = 40
# Past this ratio, a linear axis would squeeze the smaller into a corner.
_WIDE = 10
# A start that widens the range by this factor would flatten all the rounds after it.
_STEEP = 3
_ROOM = np.array([-0.05, 0.15])
# Fewer cells than the axes have pixels, so that no lone entry is lost in the drawing.
_MOST_CELLS = 250
_CHARACTERS_ACROSS = 50


def objective(
    results: Mapping[str, Result] | Result, *, against: str = "round", ax: Axes | None = None
) -> Axes:
    """Draw the objective of each run. An axis that spans over a factor of ten is logarithmic.

    A start that lies far above all the later rounds is left off the top, and its value is written.

    Parameters
    ----------
    results : Comparison, dict from name to Result, or Result
    against : {"round", "time"}
    ax : matplotlib Axes, optional
    """
    by_time = check_choice("against", against, ("round", "time")) == "time"
    named = {"run": results} if isinstance(results, Result) else results
    if not (isinstance(named, Mapping) and {type(each) for each in named.values()} == {Result}):
        raise InputError("results must be what compare gives, a dict of Results, or one Result.")
    ax = one_axes(ax, (6, 4))
    lines, labels = [], []
    for k, (name, result) in enumerate(named.items()):
        lines += ax.plot(
            [entry.seconds if by_time else entry.index for entry in result.history],
            [entry.objective for entry in result.history],
            # Until a round ends, the objective is still that of the round before.
            drawstyle="steps-post" if by_time else "default",
            color=canvas.colour(k),
            marker=_MARKERS[k % len(_MARKERS)],
            markersize=4,
            markevery=None if result.rounds < _MOST_MARKERS else [0, -1],
        )
        labels.append(f"{plain(name)}: {result.objective:.6g}, {result.status}")
    ends = [float(np.max(line.get_xdata())) for line in lines]
    curves = [np.asarray(line.get_ydata()) for line in lines]
    values, later = np.concatenate(curves), np.concatenate([c[len(c) > 1 :] for c in curves])
    is_cut = 0 < _STEEP * np.ptp(later) < np.ptp(values)
    _scale_axes(ax, ends, later if is_cut else values, by_time)
    if is_cut:
        _leave_out_start(ax, later, values.max())
    ax.set(xlabel="seconds" if by_time else "round", ylabel="objective")
    canvas.legend_above(ax, lines, labels, across=2)
    return ax


def _leave_out_start(ax: Axes, later: np.ndarray, start: float) -> None:
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array([later.min(), later.max()]))
    ax.set_ylim(*scale.inverted().transform(np.array([low, high]) + (high - low) * _ROOM))
    note = f"↑ round 0 is at {start:.4g}"
    ax.annotate(note, (0.98, 0.98), xycoords="axes fraction", ha="right", va="top", size="small")


def _scale_axes(ax: Axes, ends: list[float], values: np.ndarray, by_time: bool) -> None:
    if 0 < _WIDE * min(ends) < max(ends):
        # Runs start at zero, which a plain logarithmic axis has no place for.
        linear = 10 ** np.floor(np.log10(min(ends)))
        ax.set_xscale("symlog", linthresh=linear)
        ax.set_xlim(left=-0.05 * linear)
        ax.xaxis.set_major_formatter("{x:g}")
    elif not by_time:
        ax.xaxis.set_major_locator(load("ticker").MaxNLocator("auto", integer=True))
    if 0 < _WIDE * values.min() < values.max():
        ax.set_yscale("log")
        canvas.log_ticks(ax.yaxis, values)


def sparsity(subproblem: Subproblem | StandardForm, *, ax: Axes | None = None) -> Axes:
    """Draw the non-zeros of A, coloured by constraint, under the names of the variables.

    A large matrix is drawn in cells, and a cell that holds any non-zero is filled.

    Parameters
    ----------
    subproblem : Subproblem or StandardForm
    ax : matplotlib Axes, optional
    """
    form = subproblem.standard_form() if hasattr(subproblem, "standard_form") else subproblem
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
