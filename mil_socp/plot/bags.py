"""Bags as ellipses, with the hyperplane that separates them."""

from typing import Any

import numpy as np

from mil_socp.data.bags import as_bags
from mil_socp.data.factors import Factors
from mil_socp.estimators.emil import EMILClassifier
from mil_socp.estimators.robust_svm import RobustSVMClassifier
from mil_socp.exceptions import InputError
from mil_socp.models.ellipsoids import Ellipsoids
from mil_socp.models.hyperplane import Hyperplane, as_hyperplane
from mil_socp.plot import canvas
from mil_socp.plot.canvas import BLUE, INK, VERMILION, Axes, load, one_axes, plain
from mil_socp.plot.plane import choose_plane
from mil_socp.support.types import Array, Mask

_TURN = np.linspace(0, 2 * np.pi, 97)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])


def ellipsoids(
    bags: Any,
    y: Any,
    solution: Any = None,
    *,
    kappa: Any = None,
    robust: bool | None = None,
    instances: bool = True,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each bag's ellipsoid, with the hyperplane, the margin and the witnesses.

    Bags of more than two features are projected on a plane through w, in which distances to the
    hyperplane are true.

    Parameters
    ----------
    bags : list of (n_i, d) arrays, sparse matrices or DataFrames, a 3-D array, or Ellipsoids
    y : array-like of shape (n_bags,)
        Labels of two classes. As in the estimators, the later in sorted order is positive.
    solution : fitted linear estimator, Result, Hyperplane or (w, b), optional
    kappa : float, array of shape (n_bags,) or function of a bag, optional
        By default the estimator's own, or 1.
    robust : bool, optional
        Mark each ellipsoid's worst point, which the robust SVM must place, rather than its
        witness, the farthest along w. By default true for a `RobustSVMClassifier`.
    instances, legend : bool
        Whether to draw these.
    ax : matplotlib Axes, optional
    """
    stacked = None
    if isinstance(bags, Ellipsoids):
        shapes = bags if kappa is None else bags.inflated(kappa)
    else:
        stacked = as_bags(bags)
        kappa = getattr(solution, "kappa", 1.0) if kappa is None else kappa
        shapes = Ellipsoids.from_bags(stacked, kappa=kappa)
    classes, positive = _two_classes(y, len(shapes), solution)
    found = None if solution is None else _hyperplane(solution, shapes.n_features)
    names = None if stacked is None else stacked.feature_names
    basis, titles = choose_plane(shapes, None if found is None else found.w, names)
    factors = Factors(shapes.factors.rows @ basis, shapes.factors.offsets)
    flat = Ellipsoids(shapes.centres @ basis, factors)

    ax = one_axes(ax, (6, 5), boxed=True)
    for label, members, tint, marker in zip(
        classes[::-1], (positive, ~positive), (VERMILION, BLUE), "^o", strict=True
    ):
        name = plain(label) if isinstance(label, str) else f"class {label}"
        _draw_class(ax, flat.take(members), tint, marker, name)
        if instances and stacked is not None:
            across, up = (stacked.instances @ basis)[np.repeat(members, stacked.sizes)].T
            ax.scatter(across, up, s=9, color=tint, marker=marker, alpha=0.45, linewidths=0)
    if found is not None and _is_flat(flat, found.w @ basis):
        note = "w ≈ 0, so there is no hyperplane"
        ax.annotate(note, (0.5, 0.03), xycoords="axes fraction", ha="center", backgroundcolor="w")
    elif found is not None:
        robust = isinstance(solution, RobustSVMClassifier) if robust is None else robust
        normal = found.w @ basis
        _draw_witnesses(ax, flat, normal, positive if robust else None)
        _draw_hyperplane(ax, normal, found.b, flat.centres.mean(axis=0))
    ax.set(xlabel=plain(titles[0]), ylabel=plain(titles[1]))
    ax.set_aspect("equal", adjustable="datalim")
    if legend:
        canvas.legend_above(ax, *ax.get_legend_handles_labels(), across=3)
    return ax


def emil_and_robust_svm(
    bags: Any, y: Any, *, lam: float = 1.0, kappa: Any = 1.0, ax: Any = None
) -> Any:
    """Fit eMIL and the robust SVM to the same bags, and draw the two side by side.

    eMIL asks that some of each positive ellipsoid lie past the margin. The robust SVM asks it of
    the whole.

    Parameters
    ----------
    bags, y
        As for `EMILClassifier.fit`, with two classes.
    lam, kappa
        As for `EMILClassifier`.
    ax : two matplotlib Axes, optional

    Returns
    -------
    ndarray of two Axes
    """
    _two_classes(y, len(as_bags(bags)))
    fits = {
        "eMIL": EMILClassifier(lam=lam, kappa=kappa).fit(bags, y),
        "Robust SVM": RobustSVMClassifier(lam=lam, kappa=kappa).fit(bags, y),
    }
    panels = canvas.many_axes(ax, 2, (4.8, 4.4))
    for panel, (title, fit) in zip(panels.flat, fits.items(), strict=True):
        ellipsoids(bags, y, fit, ax=panel)
        panel.set_title(title, pad=38, fontweight="bold")
    return panels


def _two_classes(y: Any, count: int, solution: Any = None) -> tuple[Any, Mask]:
    labels = np.asarray(y)
    if labels.shape != (count,):
        raise InputError(f"There are {count} bags, but y has shape {labels.shape}.")
    classes = getattr(solution, "classes_", np.unique(labels))
    if len(classes) != 2:
        raise InputError(f"One hyperplane parts two classes, but there are {len(classes)}.")
    unknown = labels[~np.isin(labels, classes)].tolist()
    if unknown:
        raise InputError(f"y holds {unknown[0]!r}, but the classes are {classes.tolist()}.")
    return classes, labels == classes[1]


def _hyperplane(solution: Any, n_features: int) -> Hyperplane:
    if hasattr(solution, "fit"):
        if getattr(solution, "kernel_map_", None) is not None or not hasattr(solution, "coef_"):
            raise InputError(
                f"This {type(solution).__name__} has no hyperplane on the bags' columns: give a "
                "fitted linear classifier. Of a Pipeline, give the last step and the bags it sees."
            )
        solution = (np.ravel(solution.coef_), solution.intercept_)
    return as_hyperplane(solution, n_features)


def _is_flat(flat: Ellipsoids, normal: Array) -> bool:
    """Tell whether the score barely changes across the picture, beside the margin of one."""
    extent = np.ptp(flat.centres, axis=0).max() + np.abs(flat.factors.rows).max(initial=0)
    return bool(np.linalg.norm(normal) * extent < 1e-4)


def _draw_class(ax: Axes, flat: Ellipsoids, tint: str, marker: str, label: str) -> None:
    outlines = []
    for index, centre in enumerate(flat.centres):
        squares, directions = np.linalg.eigh(flat.factors[index].T @ flat.factors[index])
        outlines.append(centre + (_CIRCLE * np.sqrt(squares.clip(min=0))) @ directions.T)
    x, y = flat.centres.T
    # The more ellipses there are, the fainter each must be for any to be seen.
    opacity = min(0.16, 1 / max(len(flat), 1))
    style = {"facecolors": [(tint, opacity)], "edgecolors": [(tint, 0.2 + 4 * opacity)]}
    ax.add_collection(load("collections").PolyCollection(outlines, **style))
    ax.scatter(x, y, s=34, c=tint, marker=marker, ec="white", lw=0.5, zorder=2, label=label)


def _draw_witnesses(ax: Axes, flat: Ellipsoids, normal: Array, mirrored: Mask | None) -> None:
    points = flat.witnesses(normal)
    if mirrored is not None:
        points[mirrored] = flat.witnesses(-normal)[mirrored]
    x, y = points.T
    label = "witness" if mirrored is None else "worst point"
    ax.scatter(x, y, s=20, facecolors="white", edgecolors=INK, marker="D", zorder=3, label=label)


def _draw_hyperplane(ax: Axes, normal: Array, b: float, middle: Array) -> None:
    # The lines are endless, and must not stretch the view to wherever they are anchored.
    limits = ax.dataLim.frozen()
    lines = ((0, "-", "hyperplane"), (1, "--", "margin"), (-1, "--", None))
    along = np.array([-normal[1], normal[0]]) / np.linalg.norm(normal) * (max(limits.size) or 1)
    for level, style, label in lines:
        foot = middle + (level - b - normal @ middle) * normal / (normal @ normal)
        ends = tuple(foot), tuple(foot + along)
        ax.axline(*ends, color=INK, linestyle=style, linewidth=0.9 if level else 1.5, label=label)
    ax.dataLim.set(limits)
    ax.autoscale_view()
