"""The objective along one run or several."""

from collections.abc import Mapping

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.loops.result import Result
from mil_socp.plot import canvas
from mil_socp.plot.canvas import Axes, load, one_axes, plain
from mil_socp.support.checks import check_choice

_MARKERS = "os^Dv"
_MOST_MARKERS = 40
# Past this ratio, a linear axis would squeeze the smaller into a corner.
_WIDE = 10
# A start that widens the range by this factor would flatten all the rounds after it.
_STEEP = 3
_ROOM = np.array([-0.05, 0.15])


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
