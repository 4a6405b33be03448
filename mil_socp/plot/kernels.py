"""Which kernels, and which groups of kernels, a fit kept."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from mil_socp.estimators.paths import RegularisationPath
from mil_socp.estimators.pipelines import last_step
from mil_socp.exceptions import InputError
from mil_socp.loops.loop import Result
from mil_socp.models.ckl import CKL
from mil_socp.models.composite import CompositeEMIL
from mil_socp.models.hierarchy import Hierarchy
from mil_socp.plot import canvas
from mil_socp.plot.canvas import BLUE, GREY, PALETTE, Axes, one_axes, plain
from mil_socp.support.checks import check_count
from mil_socp.support.types import Array

# The room that a line, and a character, of a small label takes, in points.
_LINE, _CHARACTER = 10, 5.5
# The palette's lighter colours, on which dark text can be read.
_LIGHT = ("#56B4E9", "#E69F00", "#CC79A7", "#F0E442")
_SMALLEST_LINE = 6
_MOST_GROUPS, _MOST_NAMED, _MOST_LINES = 30, 10, 300
_MARKERS = "os^DvP"
Fit: TypeAlias = BaseEstimator | Result
Model: TypeAlias = CKL | CompositeEMIL | None


def kernel_weights(
    fit: Fit, *, model: Model = None, positive: Hashable = None, ax: Axes | None = None
) -> Axes:
    """Draw each kernel's weight σ as a bar, group by group, and name the tallest.

    Past 30 groups, the dropped ones are left out. A kernel in several groups stands in each, with
    its whole weight.

    Parameters
    ----------
    fit : fitted estimator that learns kernel weights, a Pipeline that ends in one, or Result
    model : CKL, optional
        With a Result, the model that was run.
    positive : optional
        Past two classes, the one whose problem to draw; or a target, by name or position.
    ax : matplotlib Axes, optional
    """
    tree = read_tree(fit, model, positive)
    level = tree.telling(0)
    nodes = [tree.hierarchy.leaf_nodes(up) for up in range(tree.hierarchy.depth)]
    order, names = np.lexsort(nodes[::-1]), tree.names(level)
    sigma = tree.sigma[tree.hierarchy.leaf_kernels]
    heights, groups = sigma[order], nodes[level][order]
    totals = np.bincount(groups, heights).astype(float)
    caption = f"{_kept(tree.sigma)} kernels kept" + f", in {_kept(totals)} groups" * (level == 0)
    if len(names) > _MOST_GROUPS and totals.any() and not totals.all():
        stays = totals[groups] > 0
        order, heights, groups = order[stays], heights[stays], groups[stays]
        caption += "; the others are not drawn"
    drawn, groups = np.unique(groups, return_inverse=True)
    places, kept = np.arange(len(groups)), heights > 0

    ax = one_axes(ax, (float(np.clip(0.19 * len(drawn), 8, 14)), 3.6))
    bars = ax.bar(places[kept], heights[kept], color=BLUE, ec=BLUE, lw=0.4, snap=False)
    sizes = np.bincount(groups)
    ax.set(xlim=(-0.7, len(places) - 0.3), xlabel=caption, ylabel="kernel weight σ")
    middles, titles = np.bincount(groups, places) / sizes, np.take(names, drawn)
    named = _with_room(ax, middles, totals[drawn], _LINE)
    is_tight = len(_with_room(ax, middles, sizes, _CHARACTER * max(map(len, titles)))) < len(sizes)
    ax.set_xticks(middles[named], titles[named], rotation=90 * is_tight, size=8)
    if level == 0:
        for stop, size in zip(np.cumsum(sizes)[::2], sizes[::2], strict=True):
            ax.axvspan(stop - size - 0.5, stop - 0.5, color=GREY, alpha=0.15, lw=0, zorder=0)
        tallest = _with_room(ax, places[kept], heights[kept], _LINE)[:_MOST_NAMED]
        labels = np.take(tree.names(-1), order[kept])
        labels[~np.isin(range(len(labels)), tallest)] = ""
        ax.bar_label(bars, labels.tolist(), rotation=90, padding=3, size=8)
        ax.margins(y=0.3)
    return ax


def relevance(
    fit: Fit,
    *,
    level: int | None = None,
    most: int = 20,
    model: Model = None,
    positive: Hashable = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each node's share of a hierarchy of any depth.

    Parameters
    ----------
    fit, model, positive
        As for `kernel_weights`.
    level : int, optional
        One level to draw as bars, from the largest down: 0 is the top groups, and −1 the kernels.
        By default each level is a column, in which a node lies beside its parent and is named if
        it has about 2 % or more. With no groups, the kernels are drawn as bars.
    most : int
        The most bars for one level.
    ax : matplotlib Axes, optional
    """
    tree = read_tree(fit, model, positive)
    check_count("most", most)
    if level is not None or len(tree.names(-2 if tree.hierarchy.depth > 1 else 0)) == 1:
        level = tree.telling(level or 0)
        return _ranked(tree.shares(level), tree.names(level), most, ax)
    return _columns(tree, ax)


def regularisation_path(
    path: RegularisationPath, *, level: int = 0, positive: Hashable = None, ax: Axes | None = None
) -> Axes:
    """Draw each group's relevance, or each feature's weight, and along the top how many are kept.

    The six that rise highest are named, and the next 300 are grey.

    Parameters
    ----------
    path : RegularisationPath
    level : int
        0 is the top groups, and −1 the kernels. Where there is one group, the kernels are drawn.
    positive : optional
        Past two classes, the one whose problem to draw; or a target, by name or position.
    ax : matplotlib Axes, optional
    """
    order, first = np.argsort(path.values), path.estimators[0]
    if has_kernels := hasattr(first, "leaf_norms_"):
        trees = [read_tree(path.estimators[k], None, positive) for k in order]
        level = trees[0].telling(level)
        heights, names = np.array([tree.shares(level) for tree in trees]), trees[0].names(level)
    else:
        heights = path.coef[order, _problem(first, len(first.coef_), positive)]
        names = list(map(plain, path.feature_names))
    values, peaks = path.values[order], np.abs(heights).max(axis=0)
    ranked = np.argsort(-peaks, kind="stable")[: np.count_nonzero(peaks)]
    named, rest = ranked[: len(PALETTE)], ranked[len(PALETTE) :]

    ax = one_axes(ax, (7, 4))
    grey = ax.plot(values, heights[:, rest[:_MOST_LINES]], color=GREY, linewidth=0.7, alpha=0.6)
    lines = [
        ax.plot(values, heights[:, node], color=tint, marker=marker, markersize=4)[0]
        for node, tint, marker in zip(named, PALETTE, _MARKERS, strict=False)
    ]
    labels = [names[node] for node in named] + [f"{len(rest)} more"] * bool(grey)
    canvas.legend(ax, lines + grey[:1], labels)
    ax.set(xlabel=path.setting, ylabel="share of the relevance" if has_kernels else "weight")
    if values[0] > 0:
        ax.set_xscale("log")
    top, step = ax.secondary_xaxis("top"), 1 + len(values) // 13
    top.set_xticks(values[::step], np.count_nonzero(heights[::step], axis=1).astype(str))
    top.minorticks_off()
    top.set_xlabel(f"kept, of {len(names)}")
    return ax


def _kept(values: Array) -> str:
    return f"{np.count_nonzero(values)} of {len(values)}"


def _with_room(ax: Axes, places: np.ndarray, weights: np.ndarray, room: float) -> list[int]:
    """Choose places from the heaviest down, as far as they stay `room` points apart."""
    points = places * canvas.size_in_points(ax)[0] / np.ptp(ax.get_xlim())
    chosen: list[int] = []
    for at in np.argsort(-weights, kind="stable"):
        if (np.abs(points[chosen] - points[at]) >= room).all():
            chosen.append(at)
    return chosen


def _ranked(shares: Array, names: list[str], most: int, ax: Axes | None) -> Axes:
    shown = np.argsort(-shares, kind="stable")[:most]
    rows, values = np.arange(len(shown)), shares[shown]
    ax = one_axes(ax, (6, 1 + 0.22 * len(shown)))
    ax.barh(rows, values, color=BLUE)
    ax.set_yticks(rows, [names[node] for node in shown])
    cut = f"; the first {most} are shown" if np.count_nonzero(shares) > most else ""
    ax.set(ylim=(len(shown) - 0.4, -0.6), xlim=(0, None))
    ax.set_xlabel(f"share of the relevance ({_kept(shares)} kept{cut})")
    return ax


def _columns(tree: "Tree", ax: Axes | None) -> Axes:
    """Stack each level's nodes, in their parents' order and then from the largest.

    Names run across a column, so that even a thin node has room for a long one.
    """
    depth = tree.hierarchy.depth
    shares = [tree.shares(level) for level in range(depth)]
    names = [tree.names(level, whole=False) for level in range(depth)]
    longest = [max(map(len, kept), default=0) for kept in map(compress, names, shares)]
    widths = _CHARACTER * np.maximum(np.add(longest, 2), 12)
    height = np.clip(0.2 / shares[-1][shares[-1] > 0].min(initial=1), 3, 6.5)
    ax = one_axes(ax, (max(5, 1 + widths.sum() / 72), height))
    middles, (across, down) = np.cumsum(widths) - widths / 2, canvas.size_in_points(ax)
    largest = min(_LINE, _LINE * across / widths.sum())
    ranks = families = np.zeros(1, dtype=np.intp)
    for level, (parents, own) in enumerate(zip(tree.hierarchy.parents, shares, strict=True)):
        order = np.lexsort((-own, ranks[parents]))
        ranks = np.argsort(order)
        families = families[parents] if level else ranks
        kept = order[own[order] > 0]
        tints, tops = np.take(_LIGHT, families[kept], mode="wrap"), np.cumsum(own[kept]) - own[kept]
        # A white edge would swallow a thin node.
        edges = 0.5 * (own[kept] > 0.004)
        ax.bar(middles[level], own[kept], widths[level] - 2, tops, color=tints, ec="w", lw=edges)
        for node, top in zip(kept, tops, strict=True):
            if (room := own[node] * down) >= _SMALLEST_LINE:
                place, size = (middles[level], top + own[node] / 2), min(0.85 * largest, room)
                ax.text(*place, names[level][node], ha="center", va="center_baseline", size=size)
    titles = [*(f"level {level}" for level in range(depth - 1)), "kernels"]
    ax.set_xticks(middles, list(map("{}\n{}".format, titles, map(_kept, shares))))
    ax.set(xlim=(0, widths.sum()), ylim=(1, 0), ylabel="share of the relevance")
    ax.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
    ax.spines["bottom"].set_visible(False)
    return ax


@dataclass(frozen=True, eq=False)
class Tree:
    """One binary problem's hierarchy, with each leaf's norm and each kernel's weight and name."""

    hierarchy: Hierarchy
    norms: Array
    sigma: Array
    kernel_names: list[Any]

    def shares(self, level: int) -> Array:
        """Return each node's relevance."""
        return self.hierarchy.relevance(self.norms, level)

    def names(self, level: int, *, whole: bool = True) -> list[str]:
        """Return each node's label: a kernel's name, or a group's path or the end of that."""
        names = self.hierarchy.names[level]
        if level in (-1, self.hierarchy.depth - 1):
            names = [self.kernel_names[kernel] for kernel in self.hierarchy.leaf_kernels]
        return [plain(n[-1] if isinstance(n, tuple) and not whole else n) for n in names]

    def telling(self, level: int) -> int:
        """Return the level, or that of the kernels if all of them are in its one group."""
        return level if len(self.shares(level)) > 1 else -1


def read_tree(fit: Fit, model: Model, positive: Hashable) -> Tree:
    """Read a fitted estimator, or a Result or solution together with its model."""
    found: Any = getattr(fit, "solution", None) or last_step(fit)
    if isinstance(model, CKL):
        return Tree(model.hierarchy, model.norms(found), found.sigma, model.kernels.names)
    if isinstance(model, CompositeEMIL):
        names = list(range(model.hierarchy.n_kernels))
        return Tree(model.hierarchy, model.norms(found.w, found.split), found.sigma, names)
    if model is not None or not hasattr(found, "leaf_norms_"):
        raise InputError(
            f"This {type(fit).__name__} has no kernel weights to draw. Give a fitted estimator "
            "that learns them, such as CKLClassifier, or a Result and model=, the CKL it ran on."
        )
    k = _problem(found, len(found.sigma_), positive)
    return Tree(found.hierarchy_, found.leaf_norms_[k], found.sigma_[k], list(found.kernel_names_))


def _problem(found: BaseEstimator, count: int, positive: Hashable) -> int:
    """Return the position of a class, or of a target that goes by its name or its position."""
    classes = np.asarray(getattr(found, "classes_", range(count))).tolist()
    if positive not in classes:
        classes = getattr(found, "target_names_", None) or classes
    if positive not in (classes if count > 1 else [None, *classes]):
        raise InputError(f"Each has its own weights: positive must be one of {classes}.")
    return int(classes.index(positive)) if count > 1 else 0
