"""The pictures of a report, as PNG inside an address. No text of the user's is drawn in them."""

import base64
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from sklearn.metrics import roc_curve

from mil_socp.evaluation.measures import comparable
from mil_socp.plot import canvas
from mil_socp.plot.canvas import GREY, Axes
from mil_socp.plot.held_out import draw_rates, predictions
from mil_socp.plot.instances import heatmap
from mil_socp.support.types import Array, Indices, Mask

_DOTS_AN_INCH = 130
_RATES = np.linspace(0, 1, 401)


def roc(hit: Mask, scores: Sequence[Array], folds: Indices) -> str:
    """Draw one curve for each model's scores, over the same sets of rows as the AUC."""
    ax = _axes(3.6, 3.6)
    for k, own in enumerate(scores):
        curves = [roc_curve(hit[at], own[at])[:2] for at in comparable(hit, folds)]
        mean = np.mean([np.interp(_RATES, *curve) for curve in curves], axis=0)
        ax.plot([0, *_RATES], [0, *mean], color=canvas.colour(k), zorder=len(scores) - k)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, zorder=0)
    ax.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    return _address(ax)


def rates(hit: Mask, values: Array, times: int, *, are_probabilities: bool) -> str:
    """Draw how often a class occurs, against its probability or its score."""
    ax = _axes(3.6, 3.6)
    draw_rates(ax, hit, values, None, are_probabilities=are_probabilities, times=times)
    return _address(ax)


def scatter(y: Array, predicted: Array) -> str:
    """Draw predicted against observed."""
    return _address(predictions(y, predicted, ax=_axes(3.6, 3.6)))


def slide(scores: Array, coordinates: Array, limits: tuple[float, float]) -> str:
    """Draw one bag's heatmap."""
    ax = heatmap(scores, coordinates, limits=limits, ax=_axes(3.6, 2.9))
    ax.set_axis_off()
    return _address(ax)


def _axes(width: float, height: float) -> Axes:
    # A figure that pyplot does not know of opens no window, and needs no closing.
    figure = canvas.load("figure").Figure((width, height), layout="constrained")
    return canvas.one_axes(figure.add_subplot(), (width, height))


def _address(ax: Axes) -> str:
    drawn = BytesIO()
    ax.figure.savefig(drawn, format="png", dpi=_DOTS_AN_INCH)  # type: ignore[union-attr]
    return f"data:image/png;base64,{base64.b64encode(drawn.getvalue()).decode()}"
