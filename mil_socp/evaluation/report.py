"""A study as one HTML page. The template escapes all text, and no picture holds the user's."""

import base64
import re
from collections import Counter
from datetime import date
from io import BytesIO
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from sklearn.metrics import confusion_matrix, roc_curve

from mil_socp import __version__
from mil_socp.evaluation.design import Design
from mil_socp.evaluation.fold import Fold, Folds
from mil_socp.evaluation.measures import TITLES, comparable
from mil_socp.evaluation.predictions import Predictions
from mil_socp.io.tables.source import FilePath
from mil_socp.plot import canvas
from mil_socp.plot.canvas import GREY, Axes
from mil_socp.plot.held_out import draw_rates, heatmap, predictions
from mil_socp.support.atomic import atomic_path
from mil_socp.support.types import Array, Indices, Mask

_WORST, _CLASSES_DRAWN, _SLIDES_OF_A_KIND = 10, 12, 3
_UNSEEN = re.compile(r"[\x00-\x1f\u202a-\u202e\u2066-\u2069]")
_DOTS_AN_INCH = 130
_RATES = np.linspace(0, 1, 401)


def write_report(
    path: FilePath, design: Design, folds: Folds, found: dict[str, Predictions], **shown: object
) -> None:
    """Fill the template with what is `shown`, and with what is drawn from the folds."""
    y, positives = design.y[design.rows], next(iter(found.values())).positives
    shown["curves"] = {
        name: _roc(y == name, [own.ranking[:, k] for own in found.values()], design.folds)
        for k, name in enumerate(positives[:_CLASSES_DRAWN])
        if 0 < np.mean(y == name) < 1
    }
    shown["sections"] = {name: _section(design, found[name], own) for name, own in folds.items()}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"number": _number, "visible": _visible, "picture": _address}
    environment.globals |= {"titles": TITLES, "colour": canvas.colour, "version": __version__}
    page = environment.get_template("report.html").render(shown, design=design, today=date.today())
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _section(design: Design, found: Predictions, folds: list[Fold]) -> dict[str, Any]:
    """Gather what is shown of one model."""
    y, cases = design.y[design.rows], _cases(design, found)
    section = {
        "seconds": np.mean([fold.seconds for fold in folds]),
        "warnings": Counter(text for fold in folds for text in set(map(str, fold.warnings))),
        "worst": cases[cases.wrong > 0].head(_WORST).to_dict("records"),
        "slides": _slides(design, cases, folds),
    }
    if not design.classes:
        return section | {"scatter": predictions(y, found.predicted, ax=_axes())}
    has_chances = bool(found.probabilities.size)
    values, times = found.probabilities if has_chances else found.scores, len(y) // len(cases)
    rates = {
        name: draw_rates(_axes(), y == name, own, None, are_probabilities=has_chances, times=times)
        for name, own in zip(found.positives[:_CLASSES_DRAWN], values.T, strict=False)
    }
    confusion = confusion_matrix(y, found.predicted, labels=design.classes).tolist()
    return section | {"rates": rates, "has_chances": has_chances, "confusion": confusion}


def _cases(design: Design, found: Predictions) -> pd.DataFrame:
    """Return each bag or sample with its mean result over the repeats, from the worst down."""
    y = design.y[design.rows]
    table = pd.DataFrame({"prediction": found.predicted, "wrong": found.predicted != y})
    if not design.classes:
        table["value"], table["error"] = found.predicted, np.abs(found.predicted - y)
    else:
        hits, scores = np.column_stack([y == name for name in found.positives]), found.scores
        # How far the score of the true class falls short of zero, or of the best other class's.
        own, rival = (hits * scores).sum(axis=1), np.where(hits, -np.inf, scores).max(axis=1)
        is_binary = len(found.positives) == 1
        table["value"] = scores[:, 0] if is_binary else own
        table["error"] = np.where(hits[:, 0], -1, 1) * scores[:, 0] if is_binary else rival - own
    by_row = table.groupby(design.rows)
    cases = by_row[["value", "error", "wrong"]].mean()
    worst = table.loc[by_row.error.idxmax()].set_axis(cases.index)
    cases["prediction"], cases["worst_value"] = worst.prediction, worst.value
    cases["id"], cases["label"] = design.ids[cases.index], design.y[cases.index]
    cases["group"] = None if design.groups is None else design.groups[cases.index]
    return cases.sort_values("error", ascending=False, kind="stable")


def _slides(design: Design, cases: pd.DataFrame, folds: list[Fold]) -> list[dict[str, Any]]:
    """Draw the bags with the highest scores, those with the lowest, and the worst errors."""
    scores = {row: own for fold in folds for row, own in fold.instance_scores.items()}
    if not scores or design.coordinates is None:
        return []
    cases = cases[cases.index.isin(scores)]
    wrong = cases[cases.wrong > 0.5].index[:_SLIDES_OF_A_KIND]
    ranked = cases.drop(wrong).sort_values("value", ascending=False).index
    kinds = dict.fromkeys(ranked[:_SLIDES_OF_A_KIND], "among the highest")
    kinds |= {row: "among the lowest" for row in ranked[-_SLIDES_OF_A_KIND:] if row not in kinds}
    kinds |= dict.fromkeys(wrong, "among the worst errors")
    shown = {row: scores[row] for row in kinds}
    if len(design.classes) > 2:
        shown = {row: own[:, design.classes.index(design.y[row])] for row, own in shown.items()}
    values = np.concatenate(list(shown.values()))
    # The lower half is background, and would take the colours that witnesses need.
    limits = float(np.median(values)), float(values.max())
    cases = cases.loc[list(kinds)].assign(kind=list(kinds.values())).to_dict("index")
    for row, case in cases.items():
        case["ax"] = heatmap(
            shown[row], design.coordinates[row], limits=limits, ax=_axes((3.6, 2.9))
        )
        case["ax"].set_axis_off()
    return list(cases.values())


def _visible(value: object) -> str:
    """Spell out the characters that would hide, or turn the rest of a name round."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], str(value))


def _number(value: float, sign: str = "") -> str:
    if not np.isfinite(value):
        return "–"
    is_plain = value == 0 or 0.001 <= abs(value) < 1e4
    return format(value, f"{sign}.3f" if is_plain else f"{sign}.3g").replace("-", "−")


def _roc(hit: Mask, scores: list[Array], folds: Indices) -> Axes:
    """Draw one curve for each model's scores, over the same sets of rows as the AUC."""
    ax = _axes()
    for k, own in enumerate(scores):
        curves = [roc_curve(hit[at], own[at])[:2] for at in comparable(hit, folds)]
        mean = np.mean([np.interp(_RATES, *curve) for curve in curves], axis=0)
        ax.plot([0, *_RATES], [0, *mean], color=canvas.colour(k), zorder=len(scores) - k)
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1, zorder=0)
    ax.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    return ax


def _axes(size: tuple[float, float] = (3.6, 3.6)) -> Axes:
    # A figure that pyplot does not know of opens no window, and needs no closing.
    figure = canvas.load("figure").Figure(size, layout="constrained")
    return canvas.one_axes(figure.add_subplot(), size)


def _address(ax: Axes) -> str:
    drawn = BytesIO()
    ax.figure.savefig(drawn, format="png", dpi=_DOTS_AN_INCH)  # type: ignore[union-attr]
    return f"data:image/png;base64,{base64.b64encode(drawn.getvalue()).decode()}"
