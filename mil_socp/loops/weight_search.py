"""Choose the next σ of composite eMIL: further than the closed form goes, and with exact zeros.

The closed form multiplies each weight by a number near one, so it is slow and never reaches zero.
Any σ from the hierarchy bounds the objective, so a longer step may be tried, and then refused.
"""

import numpy as np

from mil_socp.backends.protocol import Outcome
from mil_socp.builders.composite import CompositeStep, composite_socp
from mil_socp.models.composite import CompositeEMIL, CompositePlane
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.support.types import Array

# A node is dropped once its share, over the largest, is below this times its rate of shrinking.
_DROP_RATIO = 0.2
# The same factor for the one sweep at the end, which clears the nodes that are dying slowly.
_LAST_DROP_RATIO = 10.0
# Momentum never moves a norm by more than this factor.
_LARGEST_MOMENTUM = 4.0
# A dropped node returns only if its dual condition fails by more than a solver's error.
_VIOLATION = 1e-5
# Each time a node returns, it must be this much smaller to be dropped again, or it would cycle.
_RETURN_DISCOUNT = 0.05
# σ moves in short steps, so its own gain must fall this far below tol before it counts as settled.
_SIGMA_TOL_FACTOR = 0.1
# In a convex problem the gap should end the run, so the other rule is this much stricter.
_CONVEX_TOL_FACTOR = 1e-3
# The most rounds in a row that gain nothing, and are spent on dropping and reviving nodes.
_MOST_LEVEL_ROUNDS = 4


class WeightSearch:
    """CCCP's steps for a `CompositeEMIL`, each with the σ of the leaf norms that this proposes.

    Nodes are dropped and revived at the deepest sparse level, or nowhere if there is none.

    Attributes
    ----------
    is_plain : bool
        Whether the proposal is the iterate's own norms, whose step cannot raise the objective.
    """

    def __init__(
        self, model: CompositeEMIL, start: Hyperplane, tol: float, **settings: str
    ) -> None:
        self._model, self._settings, self._level_rounds = model, settings, 0
        self._tol = tol * (_CONVEX_TOL_FACTOR if model.is_convex else 1)
        # Blocks that are all zeros, as most of a sparse vocabulary is, are left out.
        sizes = model.columns.variances + np.abs(model.columns.means) + bool(model.extra)
        filled = np.bincount(model.blocks, sizes)[model.hierarchy.leaf_kernels] > 0
        self._tree, self._leaves = hierarchy, leaves = model.hierarchy.pruned(filled)
        # The search runs in units that take in the groups' weights.
        self._roots = np.sqrt(np.ones(len(filled)) * model.hierarchy.leaf_scales)[leaves]
        norms = model.norms(start.w, getattr(start, "split", None))[leaves] / self._roots
        self._level = max(hierarchy.sparse_levels, default=-1)
        self._dual_below = hierarchy.nested.below(self._level + 1).dual
        self._norms, self._streak, self._drop_ratio = norms, 0, _DROP_RATIO
        self._drop_factors = np.ones(len(hierarchy.parents[self._level]))
        self._fading, self._swept = np.zeros(1, dtype=bool), False
        self._proposal, self.is_plain, self._changes_support = norms, True, False

    def build(self, at: Hyperplane, anchor: Hyperplane) -> tuple[CompositeStep, Hyperplane]:
        """Return the step whose witnesses are taken `at` a point, and `anchor` in its units."""
        self._leaf_sigma = np.zeros(self._model.hierarchy.n_leaves)
        self._leaf_sigma[self._leaves] = self._tree.sigma(self._proposal) * self._roots**2
        sigma = self._model.hierarchy.sum_by_kernel(self._leaf_sigma)
        self._step = composite_socp(self._model, at.w, sigma, **self._settings)
        if self._changes_support and self._model.extra and not self._step.is_feasible():
            self._retreat()
            return self.build(at, anchor)
        return self._step, self._step.forward(anchor)

    def read(self, outcome: Outcome) -> tuple[CompositePlane, float, float]:
        """Return the step's end, its objective, and a lower bound if the model is convex."""
        model, tree, point = self._model, self._tree, self._step.restore(outcome.solution)
        plane = model.plane(point.w, point.b, self._leaf_sigma)
        norms = model.norms(plane.w, plane.split)[self._leaves] / self._roots
        penalty, scaled = 0.5 * model.lam * tree.norm(norms) ** 2, outcome.solution.w
        hinges, found = self._step.unscaled, outcome.solution
        linear, slope = hinges.dual_parts(*hinges.feasible_duals(found.a, found.u))
        pulls = model.regulariser.block_norms(slope)[tree.leaf_kernels] * self._roots / model.lam
        self._seen, self._sigma_gain = (norms, pulls), 0.5 * model.lam * (scaled @ scaled) - penalty
        loss = model.total_loss(plane.w, plane.b) + model.extra.value(plane.w, plane.b)
        reach = tree.dual_norm(pulls) if model.is_convex else np.inf
        return plane, loss + penalty, linear - 0.5 * model.lam * reach**2

    def ends(self, before: float, after: float, closed: bool, was_ahead: bool) -> bool:
        """Choose the next σ, and tell whether the descent is over."""
        if after > before:
            over = closed or (self.is_plain and not was_ahead)
            self._retreat()
            return over
        self._advance(*self._seen)
        fall = max(before - after, self._sigma_gain / _SIGMA_TOL_FACTOR)
        level = closed or fall <= self._tol * abs(before)
        self._level_rounds = self._level_rounds + 1 if level else 0
        allowed = _MOST_LEVEL_ROUNDS if self._changes_support else 0
        return self._level_rounds > allowed and not was_ahead and not self._sweep()

    def _retreat(self) -> None:
        """After a refused step, propose the closed form, and be more careful from then on."""
        if self._changes_support:
            self._drop_ratio /= 2
        self._streak = 0
        self._proposal, self.is_plain, self._changes_support = self._norms, True, False

    def _sweep(self) -> bool:
        """Once in a run, drop every small node that is still shrinking. Tell whether any was."""
        if self._swept or self.is_plain or not self._fading.any():
            return False
        self._proposal = np.where(self._dual_below.spread(self._fading), 0.0, self._proposal)
        self._swept = self._changes_support = True
        return True

    def _advance(self, norms: Array, pulls: Array) -> None:
        """Take an accepted step's leaf norms, and the norm of the loss's slope on each over λ."""
        tried, earlier, self._norms = self._proposal, self._norms, norms
        self._streak += 1
        self._proposal, self.is_plain, self._changes_support = norms, True, False
        if not (norms.any() and any(self._tree.exponents)):
            return
        growth = np.divide(norms, earlier, out=np.ones(len(norms)), where=earlier > 0)
        momentum = self._streak / (self._streak + 2)
        ahead = norms * np.clip(growth, 1 / _LARGEST_MOMENTUM, _LARGEST_MOMENTUM) ** momentum
        duals = self._dual_below.values(pulls)
        sizes = self._node_sizes(tried, duals[0])
        # A leaf at zero would stay there, so it starts again where the dual would put it.
        directions = self._dual_below.products(duals, -1, sizes)[-1]
        kept = self._dual_below.spread(sizes) > 0
        self._proposal, self.is_plain = np.where(norms > 0, ahead, directions) * kept, False

    def _node_sizes(self, tried: Array, pulls: Array) -> Array:
        """Return each node's norm: zero for those to drop, and small for those to revive."""
        nested, level, root = self._tree.nested, self._level, np.ones(1)
        values = nested.values(self._norms)
        sizes = values[level + 1]
        if level < 0:
            return sizes
        shares = nested.products(values, 0, root)[level + 1]
        before = nested.products(nested.values(tried), 0, root)[level + 1]
        shrinking = 1 - np.divide(shares, before, out=np.ones(len(shares)), where=before > 0)
        relative = shares / shares.max()
        self._fading = (sizes > 0) & (relative < np.minimum(_LAST_DROP_RATIO * shrinking, 0.5))
        dying = relative < self._drop_factors * self._drop_ratio * shrinking
        changed = np.where(dying, 0.0, sizes)
        if nested.powers[level] == 1:
            # Ω has a corner at zero, where the node stays if its pull is within Ω's slope.
            excess = pulls / nested.products(values, -1, values[0])[level + 1] - 1
            revived = (sizes == 0) & (excess > _VIOLATION)
            if revived.any():
                step = self._drop_ratio * np.minimum(excess[revived], 1) * sizes.max()
                changed[revived] = step * np.sqrt(self._drop_factors[revived] / revived.sum())
                self._drop_factors[revived] *= _RETURN_DISCOUNT
        self._changes_support = bool(((changed > 0) != (sizes > 0)).any())
        return changed
