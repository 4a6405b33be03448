"""The tree of groups over the kernels, and the mixed norm that it defines."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mil_socp.exceptions import InputError
from mil_socp.kernels.kernel import describe, plain, read_paths
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.models.parts import require
from mil_socp.support.checks import check_count, check_number, is_word
from mil_socp.support.types import Array, Indices, Mask

# Exponents such as 0.1, 0.2 and 0.7 are meant to add up to one exactly.
_SUM_TOLERANCE = 1e-9


@dataclass(init=False, eq=False, repr=False)
class Hierarchy:
    """Groups of kernels, to any depth, with one exponent a level.

    With two levels, Ω(a) = (Σ_l (Σ_{m in l} a_m^s)^(r/s))^(1/r), where s = 2/(q+1) and
    r = 2/(p+q+1). In general level j is joined with the power 2/(1 + p_j + … + q).

    A *leaf* is one kernel's place in one group. Without overlap, leaf m is kernel m.

    Parameters
    ----------
    groups : sequence, dict or None
        One label for each kernel; or one path for each, such as (region, electrode), which may
        end in a name for the kernel itself; or a dict from name to kernels, nested to any depth,
        in which a kernel may stand in several groups. None is one group.
    p : float or sequence of float
        The exponent of the groups: one for each level of groups, from the top.
    q : float
        The exponent of the kernels.
    kernels : int or sequence of str, optional
        The number of kernels, or their names. Needed where a dict lists kernels by name.
    unit : str
        What errors call a kernel, such as "column".
    group_weights : "size", dict or None
        A factor c on each group's norm in Ω, so that a larger one makes the group dearer. "size"
        makes groups of any size as likely to be chosen on noise. A dict gives c by name, or by
        path below the top; other groups have one.

    Attributes
    ----------
    exponents : tuple of float
        p and then q. Level 0 is the top groups, and level −1 the leaves.
    names : tuple of list
        For each level, the name of each node: its label at the top, and its path below that.
        Numbered groups are in rising order, and others in order of appearance.
    parents : tuple of ndarray of int
        For each level, each node's position in the level above; zeros at the top.
    leaf_kernels : ndarray of shape (n_leaves,)
        The kernel behind each leaf, in rising order.
    leaf_scales : float or ndarray of shape (n_leaves,)
        What each leaf's kernel is multiplied by: in Ω, its norm is divided by the root of this.
    counted : ndarray of bool of shape (n_kernels,) or None
        The kernels that add to a group's size, where groups are weighed by that.

    Examples
    --------
    >>> Hierarchy([0, 0, 1, 1], p=1, q=0).is_convex
    True
    >>> Hierarchy({"left": {"a": [0, 1], "b": [1, 2]}}, p=(0.5, 0.5), q=0).sparse_levels
    (0,)
    """

    exponents: tuple[float, ...]
    names: tuple[list[Any], ...]
    parents: tuple[Indices, ...]
    leaf_kernels: Indices
    leaf_scales: Array | float = 1.0
    counted: Mask | None = None

    def __init__(
        self,
        groups: Any = None,
        *,
        p: float | Sequence[float] = 0.5,
        q: float = 0.5,
        kernels: int | Iterable[Hashable] | None = None,
        unit: str = "kernel",
        group_weights: str | Mapping[Any, float] | None = None,
    ) -> None:
        self.exponents = _checked_exponents(p, q)
        if kernels is not None and not isinstance(kernels, Iterable):
            kernels = range(check_count("kernels", kernels))
        members = None if kernels is None else [plain(name) for name in kernels]
        leaves = read_paths(groups, members, unit)
        listed = np.array([member for _, member in leaves], dtype=np.intp)
        members = members or list(range(listed.max() + 1))
        paths, given = [path for path, _ in leaves], len(leaves[0][0])
        # A path ends in its leaf, unless the exponents show that it already does.
        if given == self.depth - 1 > 0:
            paths = [(*path, members[member]) for path, member in leaves]
        elif not (given == self.depth > 1 and len(set(paths)) == len(paths)):
            raise InputError(
                f"The number of exponents is wrong: {describe(paths[0])} lies at depth {given}, so "
                f"p must hold {given}, one a level of groups, but it holds {self.depth - 1}."
            )
        order = np.argsort(listed, kind="stable")
        self.leaf_kernels = listed[order]
        levels = [list(dict.fromkeys(path[:end] for path in paths)) for end in range(self.depth)]
        positions = {node: at for nodes in levels for at, node in enumerate(nodes)}
        levels = [*levels[1:], [paths[leaf] for leaf in order]]
        self.parents = tuple(np.array([positions[node[:-1]] for node in nodes]) for nodes in levels)
        self.names = ([node[0] for node in levels[0]], *levels[1:])
        self.check_covers(members, unit)
        if is_word(group_weights, "size"):
            self.counted = np.ones(self.n_kernels, dtype=bool)
            self._weigh_by_size()
        elif group_weights is not None:
            self.leaf_scales = self._scales_by_name(group_weights)

    def with_exponents(self, p: float | Sequence[float], q: float) -> "Hierarchy":
        """Return the same tree under as many other exponents."""
        other = copy(self)
        other.exponents = _checked_exponents(p, q)
        return other._weigh_by_size()

    def counting(self, varying: Mask) -> "Hierarchy":
        """Return the same tree, in which only these kernels add to a group's size."""
        other = copy(self)
        other.counted = None if self.counted is None else varying
        return other._weigh_by_size()

    @property
    def depth(self) -> int:
        """The number of levels, the leaves included."""
        return len(self.exponents)

    @property
    def n_kernels(self) -> int:
        """The number of distinct kernels."""
        return int(self.leaf_kernels[-1]) + 1

    @property
    def n_leaves(self) -> int:
        """The number of leaves: more than `n_kernels` where groups overlap."""
        return len(self.leaf_kernels)

    @property
    def overlaps(self) -> bool:
        """Whether some kernel lies in several groups."""
        return self.n_leaves > self.n_kernels

    @property
    def group_names(self) -> list[Any]:
        """The names of the top groups."""
        return self.names[0]

    @property
    def powers(self) -> tuple[float, ...]:
        """The power that joins each level; (r, s) for two levels."""
        sums = [sum(self.exponents[level:]) for level in range(self.depth)]
        return tuple(1.0 if abs(total - 1) < _SUM_TOLERANCE else 2 / (1 + total) for total in sums)

    @property
    def is_convex(self) -> bool:
        """Whether Ω is a norm, which needs the exponents to add up to at most one."""
        return self.powers[0] >= 1

    @property
    def sparse_levels(self) -> tuple[int, ...]:
        """The levels whose nodes can be dropped one by one, with weights of exactly zero."""
        return tuple(level for level, power in enumerate(self.powers) if power <= 1)

    @property
    def nested(self) -> NestedNorm:
        """Ω as a tree with one root, so that level j is its tier j + 1."""
        return NestedNorm(self.parents, self.powers)

    def norm(self, norms: ArrayLike) -> float:
        """Return Ω of the leaves' norms a, of shape (n_leaves,)."""
        return float(self._values(norms)[0][0])

    def dual_norm(self, pulls: Array) -> float:
        """Return Ω*, the mixed norm with the conjugate powers. Ω must be convex."""
        return float(self.nested.dual.values(pulls * np.sqrt(self.leaf_scales))[0][0])

    def node_norms(self, norms: ArrayLike, level: int = 0) -> Array:
        """Return the mixed norm of each node of `level`; g_l for the top groups."""
        return self._values(norms)[1:][self._level(level)]

    def pruned(self, wanted: Mask) -> tuple["Hierarchy", Indices]:
        """Return the tree of the `wanted` leaves and of each group's first, and their positions.

        It has no `leaf_scales`.
        """
        other, (*upper, parents) = copy(self), self.parents
        leaves = np.union1d(np.flatnonzero(wanted), np.unique(parents, return_index=True)[1])
        other.leaf_kernels, other.parents = self.leaf_kernels[leaves], (*upper, parents[leaves])
        other.leaf_scales = 1.0
        return other, leaves

    def tangent(self, norms: Array) -> "Hierarchy":
        """Return the norm that bounds an Ω that is not convex from above, and touches it here.

        Ω is concave in the norms g_l of its lowest sparse level. Its tangent Σ c_l g_l divides
        their kernels by c_l², and so leaves out the nodes at zero.
        """
        level, sums = self.sparse_levels[-1], np.cumsum([0, *self.exponents[::-1]])
        *p, q = np.diff(np.minimum(sums, 1))[::-1]
        other = self.with_exponents(p, q)
        slopes = self.nested.products(self._values(norms, or_equal=True), -1, np.ones(1))[level + 1]
        other.leaf_scales = np.nan_to_num(slopes**-2.0)[self.leaf_nodes(level)] * self.leaf_scales
        return other

    def sigma(self, norms: ArrayLike = ()) -> Array:
        """Return the leaf weights on the hierarchical simplex that minimise Σ a²/σ, to Ω².

        With no norms, or all of them zero, the leaves count as equal: the loops' start.
        """
        values = self._values(norms, or_equal=True)
        return self.nested.products(values, -2, np.ones(1), sign=-1)[-1] * self.leaf_scales

    @property
    def equal_sigma(self) -> Array:
        """Each kernel's weight where all leaves count as equal, of shape (n_kernels,)."""
        return self.sum_by_kernel(self.sigma())

    def relevance(self, norms: ArrayLike, level: int = 0) -> Array:
        """Return each node's share σ_level. Those of a level add up to one, or are all zero."""
        return self.nested.products(self._values(norms), 0, np.ones(1))[1:][self._level(level)]

    def leaf_nodes(self, level: int = 0) -> Indices:
        """Return the node of `level` under which each leaf lies."""
        return self.nested.below(self._level(level) + 1).spread(np.arange(len(self.parents[level])))

    def sum_by_kernel(self, leaf_values: Array) -> Array:
        """Add up the leaves of each kernel: its weight is the sum of its copies' weights."""
        return np.bincount(self.leaf_kernels, leaf_values).astype(float, copy=False)

    def divide(self, values: Array, shares: Array | None = None) -> Array:
        """Undo `sum_by_kernel`, in proportion to the leaves' `shares` or, lacking any, evenly."""
        if not self.overlaps:
            return values
        copies = self.leaf_kernels
        if shares is None or np.shape(shares) != copies.shape:
            shares = np.ones(len(copies))
        shares = np.where(self.sum_by_kernel(shares)[copies] > 0, shares, 1.0)
        return shares * (values / self.sum_by_kernel(shares))[copies]

    def check_covers(self, names: Sequence[Hashable], unit: str = "kernel") -> None:
        """Refuse unless the leaves stand for exactly the kernels with these names."""
        if (last := self.n_kernels - 1) >= len(names):
            group = self.group_names[self.leaf_nodes()[-1]]
            raise InputError(f"The group {group!r} holds {unit} {last}, of only {len(names)}.")
        missing = np.flatnonzero(np.bincount(self.leaf_kernels, minlength=len(names)) == 0)
        if missing.size:
            others = f", nor are {missing.size - 1} more" if missing.size > 1 else ""
            raise InputError(f"The {unit} {names[missing[0]]!r} is in no group{others}.")

    def _weigh_by_size(self) -> "Hierarchy":
        """Weigh each group by the dual norm that it has on noise, level by level.

        A level with no exponent plays no part, so its children count as its parent's.
        """
        if self.counted is None:
            return self
        scales, below = np.ones(self.n_leaves), np.arange(self.n_leaves)
        live = self.counted[self.leaf_kernels]
        for level in np.flatnonzero(self.exponents[:-1])[::-1]:
            nodes, firsts = self.leaf_nodes(level), np.unique(below[live], return_index=True)[1]
            sizes, below = np.bincount(nodes[live][firsts], minlength=nodes.max() + 1), nodes
            if len(set(sizes) - {0}) > 1:
                weights = _expected_dual_norms(sizes.clip(min=1), self.powers[level + 1])
                scales /= (weights / weights[sizes > 0].mean())[nodes] ** 2
        self.leaf_scales = scales
        return self

    def _scales_by_name(self, given: Any) -> Array:
        if not hasattr(given, "items"):
            raise InputError(f"`group_weights` must be 'size', None or a dict, not {given!r}.")
        scales, left = np.ones(self.n_leaves), dict(given.items())
        for level, names in enumerate(self.names[:-1]):
            weights = [check_number(f"The weight of {k!r}", left.pop(k, 1)) for k in names]
            scales /= np.array(weights)[self.leaf_nodes(level)] ** 2
        for name in left:
            first = self.group_names[0]
            raise InputError(
                f"`group_weights` names {name!r}, which is no group such as {first!r}."
            )
        return scales

    def _values(self, norms: ArrayLike, *, or_equal: bool = False) -> list[Array]:
        """Return every tier of Ω; with `or_equal`, for equal leaves where all `norms` are zero."""
        if or_equal and not np.any(norms):
            return self.nested.values(np.ones(self.n_leaves))
        if np.shape(norms) != (self.n_leaves,):
            raise InputError(f"There must be one norm for each of the {self.n_leaves} leaves.")
        roots = np.sqrt(self.leaf_scales)
        return self.nested.values(np.abs(norms) / np.where(roots > 0, roots, np.inf))

    def _level(self, level: int) -> int:
        if not isinstance(level, Integral) or not -self.depth <= level < self.depth:
            raise InputError(f"level must be from 0 (the top) to {self.depth - 1}, not {level!r}.")
        return int(level) % self.depth

    def __repr__(self) -> str:
        *upper, q = self.exponents
        p = upper[0] if len(upper) == 1 else tuple(upper)
        sizes = " > ".join(str(len(level)) for level in self.parents[:-1])
        return f"Hierarchy({sizes} groups, {self.n_kernels} kernels, p={p}, q={q})"


def check_hierarchy(hierarchy: Hierarchy | None, names: Sequence[Hashable], unit: str) -> Hierarchy:
    """Return a model's tree over the kernels with these names: by default that of the ℓ1 norm."""
    if hierarchy is None:
        return Hierarchy(p=0, q=1, kernels=names)
    require(hierarchy, Hierarchy, "`hierarchy`", "a Hierarchy").check_covers(names, unit)
    return hierarchy


def _expected_dual_norms(sizes: Indices, power: float) -> Array:
    """Return E‖g‖_r for so many standard normals, up to one factor; r is conjugate to `power`.

    It is proportional to the integral over x > 0 of 1 − φ(x)^size, with φ(x) = E exp(−|g/x|^r).
    """
    g, x = np.arange(0.01, 7, 0.02), np.geomspace(1e-3, 1e5, 400)
    density, r = np.exp(-(g**2) / 2), power / (power - 1) if power > 1 else np.inf
    with np.errstate(over="ignore"):
        phi = np.exp(-((g / x[:, None]) ** r)) @ density / density.sum()
    distinct, which = np.unique(sizes, return_inverse=True)
    return ((1 - phi.clip(max=1) ** distinct[:, None]) @ x)[which]


def _checked_exponents(p: float | Sequence[float], q: float) -> tuple[float, ...]:
    upper = list(p) if isinstance(p, Sequence | np.ndarray) and np.ndim(p) else [p]
    checked = (check_number("p", exponent, allow_zero=True) for exponent in upper)
    return (*checked, check_number("q", q, allow_zero=True))
