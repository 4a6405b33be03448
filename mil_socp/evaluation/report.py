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
from mil_socp.evaluation.measures import TITLES, Predictions
from mil_socp.evaluation.run import Run
from mil_socp.io.tables.source import FilePath
from mil_socp.plot import canvas
from mil_socp.plot.canvas import GREY, Axes
from mil_socp.plot.held_out import draw_rates, heatmap, predictions, survival_curves
from mil_socp.support.atomic import atomic_path
from mil_socp.support.types import Array, Indices, Mask

_WORST, _CLASSES_DRAWN, _SLIDES_OF_A_KIND = 10, 12, 3
_UNSEEN = re.compile(r"[\x00-\x1f\u202a-\u202e\u2066-\u2069]")
_DOTS_AN_INCH = 130
_RATES = np.linspace(0, 1, 401)


def write_report(path: FilePath, runs: dict[str, Run], **shown: object) -> None:
    """Fill the template with what is `shown`, and with what is drawn from the runs."""
    design, positives = (first := next(iter(runs.values()))).design, first.found.positives
    y = design.y[design.rows]
    shown["curves"] = {
        name: _roc(y == name, [run.found.ranking[:, k] for run in runs.values()], design.folds)
        for k, name in enumerate(positives[:_CLASSES_DRAWN])
        if len(np.intersect1d(design.folds[y == name], design.folds[y != name]))
    }
    shown["sections"] = {name: _section(design, run.found, run) for name, run in runs.items()}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    environment.filters |= {"number": _number, "visible": _visible, "picture": _address}
    environment.globals |= {"titles": TITLES, "colour": canvas.colour, "version": __version__}
    page = environment.get_template("report.html").render(shown, design=design, today=date.today())
    with atomic_path(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def _section(design: Design, found: Predictions, run: Run) -> dict[str, Any]:
    """Gather what is shown of one model."""
    y, cases = design.y[design.rows], _cases(design, found)
    section = {
        "run": run,
        "seconds": np.mean([fold.seconds for fold in run.folds]),
        "warnings": Counter(text for fold in run.folds for text in set(map(str, fold.warnings))),
        "worst": cases[cases.wrong > 0].head(_WORST).to_dict("index"),
        "slides": "x" in run.instances and _slides(design, cases, run),
        "shares": run.top_shares is not None and _shares(design, run.top_shares),
    }
    if design.main_measure == "concordance":
        # Each fit's risks have a scale and an origin of their own, so they are ranked in its fold.
        by_fold = pd.Series(found.predicted).groupby(design.folds)
        risks = (by_fold.rank() / (by_fold.transform("size") + 1)).groupby(design.rows).mean()
        return section | {"curves": survival_curves(design.y[risks.index], risks, ax=_axes(5, 3.8))}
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
    """Return each bag's or sample's worst repeat, from the largest mean error down."""
    # A risk has no error.
    y = found.predicted if design.main_measure == "concordance" else design.y[design.rows]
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
    cases = table.loc[by_row.error.idxmax()].set_axis(np.unique(design.rows))
    cases[["error", "wrong"]] = by_row[["error", "wrong"]].mean()
    return cases.sort_values("error", ascending=False, kind="stable")


def _slides(design: Design, cases: pd.DataFrame, run: Run) -> dict[int, dict[str, Any]]:
    """Draw the bags with the highest scores, those with the lowest, and the worst errors."""
    instances = run.instances[run.instances["repeat"] == 0]
    instances = instances.set_axis(design.rows[instances.index])
    cases = cases[cases.index.isin(instances.index)]
    wrong = cases[cases.wrong > 0.5].index[:_SLIDES_OF_A_KIND]
    ranked = cases.drop(wrong).sort_values("value", ascending=False).index
    kinds = dict.fromkeys(ranked[:_SLIDES_OF_A_KIND], "among the highest")
    kinds |= {row: "among the lowest" for row in ranked[-_SLIDES_OF_A_KIND:] if row not in kinds}
    kinds |= dict.fromkeys(wrong, "among the worst errors")
    column = "score" if "score" in instances else "score_{}"
    shown = {row: run.side * instances.loc[[row], column.format(design.y[row])] for row in kinds}
    values = np.concatenate(list(shown.values()))
    # The lower half is background, and would take the colours that witnesses need.
    limits = float(np.median(values)), float(values.max())
    cases = cases.loc[list(kinds)].assign(kind=list(kinds.values())).to_dict("index")
    for row, case in cases.items():
        places = instances.loc[[row]].filter(["x", "y"])
        case["ax"] = heatmap(shown[row], places, limits=limits, ax=_axes(3.6, 2.9))
        case["ax"].set_axis_off()
    return dict(cases)


def _shares(design: Design, shares: pd.Series) -> dict[str, Any]:
    """Draw each bag's share of top instances, against its class, its target or its time."""
    ax, y = _axes(), design.y[shares.index]
    places, kinds = (y["time"], y["event"]) if y.dtype.names else (y, 0 * shares)
    if design.classes:
        kinds = y == design.classes[1]
        places = kinds + np.random.default_rng(0).uniform(-0.25, 0.25, len(y))
        ax.set(xticks=[], xlim=(-0.5, 1.5))
    tints = [canvas.colour(int(kind)) for kind in kinds]
    ax.scatter(places, 100 * shares, s=16, c=tints, lw=0, alpha=np.clip(200 / len(y), 0.2, 0.8))
    across = {"auc": "class", "r2": "observed", "concordance": "time"}[design.main_measure]
    ax.set(xlabel=across, ylabel="top instances, in % of the bag")
    return {"ax": ax, "means": {name: shares[y == name].mean() for name in design.classes}}


def _visible(value: object) -> str:
    """Spell out the characters that would hide, or turn the rest of a name round."""
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], str(value))


def _number(value: float, sign: str = "") -> str:
    form = ".3f" if value == 0 or 0.001 <= abs(value) < 100 else ".4g"
    return format(value, sign + form).replace("-", "−") if np.isfinite(value) else "–"


def _roc(hit: Mask, scores: list[Array], folds: Indices) -> Axes:
    """Draw each model's mean curve over the folds. Dashes let the first show under an equal one."""
    ax, mixed = _axes(), np.intersect1d(folds[hit], folds[~hit])
    for k, own in enumerate(scores):
        curves = [roc_curve(hit[at], own[at])[:2] for at in folds == mixed[:, None]]
        mean = np.mean([np.interp(_RATES, *curve) for curve in curves], axis=0)
        ax.plot([0, *_RATES], [0, *mean], color=canvas.colour(k), linestyle="--" if k else "-")
    ax.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    ax.set(xlabel="1 − specificity", ylabel="sensitivity", aspect="equal")
    return ax


def _axes(*size: float) -> Axes:
    # A figure that pyplot does not know of opens no window, and needs no closing.
    figure = canvas.load("figure").Figure(size or (3.6, 3.6), layout="constrained")
    return canvas.one_axes(figure.add_subplot(), figure.get_size_inches())


def _address(ax: Axes) -> str:
    drawn = BytesIO()
    ax.figure.savefig(drawn, format="png", dpi=_DOTS_AN_INCH)  # type: ignore[union-attr]
    return f"data:image/png;base64,{base64.b64encode(drawn.getvalue()).decode()}"
