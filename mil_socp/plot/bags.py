"""Bags as ellipses, with the hyperplane that separates them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from mil_socp.data.bags import Bags, BagsLike, as_bags
from mil_socp.data.targets import encode_targets
from mil_socp.estimators.baselines import RobustSVMClassifier
from mil_socp.estimators.emil import EMILClassifier
from mil_socp.estimators.pipelines import last_step, transformed
from mil_socp.exceptions import InputError
from mil_socp.models.ellipsoids import Ellipsoids, PooledBags
from mil_socp.models.hyperplane import as_hyperplane
from mil_socp.models.poolings import Pooling, PoolingLike, as_pooling
from mil_socp.plot import canvas
from mil_socp.plot.canvas import BLUE, INK, VERMILION, Axes, load, one_axes, plain
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array, Indices, Mask

# Past the first number of bags, their outlines are a tangle, and only the second are drawn.
_FEW, _SOME = 30, 6
_TURN = np.linspace(0, 2 * np.pi, 97)
_CIRCLE = np.column_stack([np.cos(_TURN), np.sin(_TURN)])


def ellipsoids(
    bags: BagsLike,
    y: ArrayLike,
    solution: Any = None,
    *,
    kappa: Any = None,
    robust: bool | None = None,
    instances: bool = True,
    legend: bool = True,
    pooling: PoolingLike | None = None,
    most: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each bag's ellipsoid, with the hyperplane, the margin and the witnesses.

    Bags of more than two features are projected on a plane through w, in which distances to the
    hyperplane are true. Under another pooling, a bag is drawn as the hull of its instances. Either
    way, a witness lies where an instance would have the bag's score.

    Parameters
    ----------
    bags : list of (n_i, d) arrays, sparse matrices or DataFrames, a 3-D array, or Ellipsoids
    y : array-like of shape (n_bags,)
        Labels of two classes. The positive one is the estimator's, or the later in sorted order.
    solution : fitted linear estimator or Pipeline, Result, Hyperplane or (w, b), optional
        The bags are drawn as the last step of a Pipeline sees them.
    kappa : float, array of shape (n_bags,) or function of a bag, optional
        By default the estimator's own, or 1.
    robust : bool, optional
        Mark each ellipsoid's worst point, which the robust SVM must place, rather than its
        witness, the farthest along w. By default true for a `RobustSVMClassifier`.
    instances, legend : bool
        Whether to draw these.
    pooling : str, TopK or SoftMax, optional
        By default the estimator's own, or the ellipsoid.
    most : int, optional
        The most bags to outline, chosen evenly over each class's range of scores. Each of the rest
        is one point: its witness, or with no solution its mean. By default, all of up to 30 bags,
        and 6 of more.
    ax : matplotlib Axes, optional
    """
    if hasattr(solution, "fit"):
        bags, solution = transformed(solution, bags), last_step(solution)
    pooling = getattr(solution, "pooling", "ellipsoid") if pooling is None else pooling
    if not isinstance(bags, Ellipsoids):
        stacked, kappa = as_bags(bags), getattr(solution, "kappa", 1) if kappa is None else kappa
        shapes = Ellipsoids.from_bags(stacked, kappa=kappa)
    elif pooling == "ellipsoid":
        stacked, shapes = None, bags if kappa is None else bags.inflated(kappa)
    else:
        raise InputError(f"The pooling {pooling!r} needs the bags, and not their ellipsoids.")
    classes, positive = _two_classes(y, len(shapes), solution)
    robust = isinstance(solution, RobustSVMClassifier) if robust is None else robust
    if hasattr(solution, "fit"):
        if getattr(solution, "kernel_map_", None) is not None or not hasattr(solution, "coef_"):
            raise InputError("That is no fitted linear classifier, so it has no hyperplane.")
        solution = (np.ravel(solution.coef_), solution.intercept_)
    found = None if solution is None else as_hyperplane(solution, shapes.n_features)
    most = (len(shapes) if len(shapes) <= _FEW else _SOME) if most is None else most
    check_count("most", most, least=0)
    pool = None if pooling == "ellipsoid" else as_pooling(pooling)
    flat = _FlatBags(
        shapes, stacked, np.zeros(shapes.n_features) if found is None else found.w, pool
    )
    marks, is_whole = flat.witnesses(positive & robust), most >= len(shapes)

    ax = one_axes(ax, (6, 5))
    kinds = (classes[1], positive, VERMILION, "^"), (classes[0], ~positive, BLUE, "o")
    for label, members, tint, marker in kinds:
        at = drawn = np.flatnonzero(members)
        if not is_whole:
            ranks = (np.arange(most // 2) + 0.5) * len(at) // max(most // 2, 1)
            drawn = np.unique(at[np.argsort(marks[at] @ flat.normal)[ranks.astype(int)]])
        _draw_outlines(ax, flat, drawn, tint, marker if instances else None)
        name = plain(label) if isinstance(label, str) else f"class {label}"
        across, up = (flat.shapes.centres if is_whole else marks)[at].T
        ax.scatter(across, up, s=34, c=tint, marker=marker, ec="w", lw=0.5, zorder=2, label=name)
    mark = ("worst point" if robust else "witness") if flat.has_line else "mean"
    if flat.has_line and is_whole:
        ax.scatter(marks[:, 0], marks[:, 1], s=20, fc="w", ec=INK, marker="D", zorder=3, label=mark)
    if found is not None:
        _draw_hyperplane(ax, flat, found.b)
    ax.set(xlabel=plain(flat.titles[0]), ylabel=plain(flat.titles[1]))
    if not is_whole:
        outlined = sum(min(most // 2, count) for count in np.bincount(positive))
        note = f"each bag's {mark}; {outlined} of {len(shapes)} are outlined"
        ax.set_xlabel(f"{ax.get_xlabel()}\n({note})")
    # In a projection the spread across w may dwarf that along it, which is the one that matters.
    if shapes.n_features <= 2:
        ax.set_aspect("equal", adjustable="datalim")
    if legend:
        canvas.legend(ax, *ax.get_legend_handles_labels(), across=3 if is_whole else 4)
    return ax


def emil_and_robust_svm(
    bags: BagsLike, y: ArrayLike, *, lam: float = 1.0, kappa: float = 1.0, ax: Any = None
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
    kinds = {"eMIL": EMILClassifier, "Robust SVM": RobustSVMClassifier}
    fits = {title: kind(lam=lam, kappa=kappa).fit(bags, y) for title, kind in kinds.items()}
    panels = canvas.many_axes(ax, 2, (4.8, 4.4))
    for panel, (title, fit) in zip(panels.flat, fits.items(), strict=True):
        ellipsoids(bags, y, fit, ax=panel)
        panel.set_title(title, pad=38, fontweight="bold")
    return panels


def _two_classes(y: ArrayLike, count: int, solution: object = None) -> tuple[Any, Mask]:
    """Return the classes, with the positive one last, and which bags have it."""
    classes = np.asarray(encode_targets(y, count, "bag").classes)
    if len(classes) != 2:
        raise InputError(f"One hyperplane parts two classes, but there are {len(classes)}.")
    if unknown := set(classes.tolist()) - set(getattr(solution, "classes_", classes)):
        raise InputError(f"y holds {max(unknown)!r}, which is not a class of this estimator.")
    classes = classes[::-1] if getattr(solution, "pos_label_", None) == classes[0] else classes
    return classes, np.ravel(y) == classes[1]


def _draw_outlines(ax: Axes, flat: "_FlatBags", drawn: Indices, tint: str, marker: Any) -> None:
    """Outline some bags and, given a `marker`, draw their instances."""
    # The more there are, the fainter each must be for any to be seen.
    opacity = min(0.12, 1 / max(len(drawn), 1))
    style = {"facecolors": [(tint, opacity)], "edgecolors": [(tint, 0.2 + 4 * opacity)]}
    ax.add_collection(load("collections").PolyCollection(list(map(flat.outline, drawn)), **style))
    if marker and flat.points and len(drawn):
        x, y = np.vstack([flat.points[k] for k in drawn]).T
        opacity = float(np.clip(150 / len(x), 0.06, 0.45))
        ax.scatter(x, y, s=9, color=tint, marker=marker, alpha=opacity, linewidths=0)


def _draw_hyperplane(ax: Axes, flat: "_FlatBags", b: float) -> None:
    if not flat.has_line:
        note = "w ≈ 0, so there is no hyperplane"
        ax.annotate(note, (0.5, 0.03), xycoords="axes fraction", ha="center", backgroundcolor="w")
        return
    normal, middle = flat.normal, flat.shapes.centres.mean(axis=0)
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


class _FlatBags:
    """Bags and a normal `w`, or zeros, on a plane. `pooling` is None for the ellipsoid."""

    def __init__(
        self, shapes: Ellipsoids, bags: Bags | None, w: Array, pooling: Pooling | None
    ) -> None:
        basis, self.titles = _choose_plane(shapes, w, None if bags is None else bags.feature_names)
        factors = Bags(shapes.factors.rows @ basis, shapes.factors.offsets)
        self.shapes, self.pooling = Ellipsoids(shapes.centres @ basis, factors), pooling
        self.points = [] if bags is None else bags.split(bags.rows @ basis)
        self.normal = w @ basis
        extent = np.ptp(self.shapes.centres, axis=0).max() + np.abs(factors.rows).max(initial=0)
        # Whether the score changes across the picture, beside the margin of one.
        self.has_line = bool(np.linalg.norm(self.normal) * extent >= 1e-4)

    def witnesses(self, mirrored: Mask) -> Array:
        """Return the point that has each bag's score; for those `mirrored`, its lowest point."""
        if not self.has_line:
            return self.shapes.centres
        score = self.shapes if self.pooling is None else PooledBags(self.points, self.pooling)
        normal, points = self.normal, score.witnesses(self.normal)
        # A soft-max scores a little below the mean of its instances by their shares.
        points += np.outer(score.scores(normal, 0) - points @ normal, normal / (normal @ normal))
        points[mirrored] = score.witnesses(-normal)[mirrored]
        return points

    def outline(self, index: int) -> Array:
        """Return the corners of a bag's ellipse or, under another pooling, of its hull."""
        if self.pooling is None:
            factor = self.shapes.factors[index]
            squares, turn = np.linalg.eigh(factor.T @ factor)
            return self.shapes.centres[index] + (_CIRCLE * np.sqrt(squares.clip(min=0))) @ turn.T
        own = self.points[index]
        # Joggling lets points on one line have a hull too.
        return own if len(own) < 4 else own[ConvexHull(own, qhull_options="QJ").vertices]


def _choose_plane(shapes: Ellipsoids, w: Array, names: Any) -> tuple[Array, list[str]]:
    """Return the columns themselves if there are at most two, and otherwise a plane through `w`.

    They come as an orthonormal basis of shape (n_features, 2), with a label for each direction.
    In a plane through w every distance to the hyperplane is true, as it is in no other.
    """
    width = shapes.n_features
    if width <= 2:
        return np.eye(width, 2), [*(names or [f"feature {j}" for j in range(width)]), ""]
    basis, centres = np.random.default_rng(0).normal(size=(width, 2)), shapes.centres
    # Subspace iteration finds the directions of most spread, and keeps sparse bags sparse.
    for _ in range(30):
        places, reaches = centres @ basis, shapes.factors.rows @ basis
        basis = centres.T @ (places - places.mean(axis=0)) + shapes.factors.rows.T @ reaches
        basis, _ = np.linalg.qr(np.column_stack([w, basis[:, 1]]) if w.any() else basis)
    if w.any():
        return basis * np.sign(w @ basis[:, 0]), ["along w", "widest direction across w"]
    return basis, ["first principal direction", "second principal direction"]
