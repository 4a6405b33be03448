"""Inside a fit: the objective along its rounds, and where a subproblem's non-zeros lie."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from mil_socp.builders.subproblem import Subproblem
from mil_socp.conic.standard_form import StandardForm
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Result
from mil_socp.plot import canvas
from mil_socp.plot.canvas import GREY, Axes, load, one_axes, plain
from mil_socp.support.checks import check_choice

_MARKERS = "os^Dv"
# Past this ratio, a linear axis would squeeze the smaller into a corner.
_WIDE = 10
# A start that widens the range by this factor would flatten all the rounds after it.
_STEEP = 3
# Fewer cells than the axes have pixels, so that no lone entry is lost in the drawing.
_MOST_CELLS = 250
_SLOTS = 11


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
            markevery=0.03,
        )
        labels.append(f"{plain(name)}: {result.objective:.6g}, {result.status}")
    lengths = [float(np.max(line.get_xdata())) for line in lines]
    curves = [np.asarray(line.get_ydata()) for line in lines]
    values, later = np.concatenate(curves), np.concatenate([c[len(c) > 1 :] for c in curves])
    if 0 < _STEEP * np.ptp(later) < np.ptp(values):
        note = f"↑ round 0 is at {values.max():.4g}"
        ax.text(0.98, 0.98, note, transform=ax.transAxes, ha="right", va="top", size="small")
        ax.dataLim.intervaly, values = (later.min(), later.max()), later
    if 0 < _WIDE * values.min() < values.max():
        ax.set_yscale("log")
    if 0 < _WIDE * min(lengths) < max(lengths):
        # Runs start at zero, which a plain logarithmic axis has no place for.
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(min(lengths))))
    elif not by_time:
        ax.locator_params(axis="x", integer=True)
    ax.margins(x=0.02, y=0.1)
    ax.set(xlabel="seconds" if by_time else "round", ylabel="objective")
    canvas.legend(ax, lines, labels, across=2)
    return ax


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
        raise InputError(f"sparsity takes a subproblem, not a {type(form).__name__}.")
    ax = one_axes(ax, (6.4, 4.8))
    roles = sorted({block.name for block in form.blocks})
    tints = [canvas.colour(k) for k in range(len(roles))]
    (height, width), entries = form.A.shape, form.A.tocoo()
    sizes = [block.count * block.size for block in form.blocks]
    role_of_row = np.repeat([roles.index(block.name) for block in form.blocks], sizes)
    cells = np.zeros((*np.minimum(form.A.shape, _MOST_CELLS), 4))
    places = np.array(entries.coords, dtype=np.int64).T * cells.shape[:2] // form.A.shape
    cells[tuple(places.T)] = load("colors").to_rgba_array(tints)[role_of_row[entries.row]]
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    ax.imshow(cells, extent=extent, aspect="auto", interpolation="nearest")
    # A margin keeps the frame off the first and last rows and columns.
    ax.use_sticky_edges = False
    ax.margins(0.01)
    # Names that share a slot along the top stand one above another.
    slots, room = defaultdict(list), width / _SLOTS
    for variable in form.variables:
        slots[(variable.start + variable.size / 2) // room].append(plain(variable.name))
        ax.axvline(variable.start - 0.5, color=GREY, linewidth=0.5, zorder=-1)
    top = ax.secondary_xaxis("top")
    top.set_xticks([(slot + 0.5) * room for slot in slots], list(map("\n".join, slots.values())))
    top.tick_params(length=0)
    ax.set(xlabel=f"column of A ({height:,} × {width:,}, {form.A.nnz:,} non-zeros)", ylabel="row")
    keys = [load("patches").Patch(color=tint) for tint in tints]
    canvas.legend(ax, keys, [plain(role) for role in roles])
    return ax
