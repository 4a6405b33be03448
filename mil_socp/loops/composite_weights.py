"""Choose the next σ of composite eMIL: further than the closed form goes, and with exact zeros.

The closed form multiplies each weight by a number near one, so it is slow and never reaches zero.
Any σ from the hierarchy bounds the objective, so a bolder one may be tried, and then refused.
"""

import numpy as np

from mil_socp.models.hierarchy import Hierarchy, pruned
from mil_socp.models.nested_norm import NestedNorm
from mil_socp.support.types import Array, Mask

# A node is dropped once its share, over the largest, is below this times its rate of shrinking.
_DROP_RATIO = 0.2
# The same factor for the one sweep at the end, which clears the nodes that are dying slowly.
_LAST_DROP_RATIO = 10.0
# Momentum never moves a norm by more than this factor.
_FARTHEST = 4.0
# A dropped node returns only if its dual condition fails by more than a solver's error.
_VIOLATION = 1e-5
# Each time a node returns, it must be this much smaller to be dropped again, or it would cycle.
_WARINESS = 0.05


class WeightSearch:
    """Proposes the leaf norms from which the next σ is taken.

    Nodes are dropped and revived at the deepest sparse level, or nowhere if there is none.

    Attributes
    ----------
    hierarchy : Hierarchy
        The tree that is searched: that of the `wanted` leaves.
    leaves : ndarray of shape (n_leaves,)
        Their positions in the whole tree.
    proposal : ndarray of shape (n_leaves,)
    is_plain : bool
        Whether the proposal is the iterate's own norms, whose step cannot raise the objective.
    changes_support : bool
        Whether it drops or revives a node.
    """

    def __init__(self, hierarchy: Hierarchy, norms: Array, wanted: Mask) -> None:
        self.hierarchy, self.leaves = hierarchy, leaves = pruned(hierarchy, wanted)
        norms = norms[leaves]
        self._level = max(hierarchy.sparse_levels, default=-1)
        below = slice(self._level + 1, None)
        conjugates = tuple(power / (power - 1) for power in hierarchy.powers[below])
        self._dual_below = NestedNorm(hierarchy.parents[below], conjugates)
        self._norms, self._streak, self._drop_ratio = norms, 0, _DROP_RATIO
        self._boldness = np.ones(len(hierarchy.parents[self._level]))
        self._fading, self._swept = np.zeros(1, dtype=bool), False
        self.proposal, self.is_plain, self.changes_support = norms, True, False

    def retreat(self) -> None:
        """After a refused step, propose the closed form, and be more careful from then on."""
        if self.changes_support:
            self._drop_ratio /= 2
        self._streak = 0
        self.proposal, self.is_plain, self.changes_support = self._norms, True, False

    def sweep(self) -> bool:
        """Once in a run, drop every small node that is still shrinking. Tell whether any was."""
        if self._swept or self.is_plain or not self._fading.any():
            return False
        self.proposal = np.where(self._dual_below.spread(self._fading), 0.0, self.proposal)
        self._swept = self.changes_support = True
        return True

    def advance(self, norms: Array, pulls: Array) -> None:
        """Take an accepted step's leaf norms, and the norm of the loss's slope on each over λ."""
        tried, earlier, self._norms = self.proposal, self._norms, norms
        self._streak += 1
        self.proposal, self.is_plain, self.changes_support = norms, True, False
        if not (norms.any() and any(self.hierarchy.exponents)):
            return
        growth = np.divide(norms, earlier, out=np.ones(len(norms)), where=earlier > 0)
        momentum = self._streak / (self._streak + 2)
        ahead = norms * np.clip(growth, 1 / _FARTHEST, _FARTHEST) ** momentum
        duals = self._dual_below.values(pulls)
        sizes = self._node_sizes(tried, duals[0])
        # A leaf at zero would stay there, so it starts again where the dual would put it.
        directions = self._dual_below.products(duals, -1, sizes)[-1]
        kept = self._dual_below.spread(sizes) > 0
        self.proposal, self.is_plain = np.where(norms > 0, ahead, directions) * kept, False

    def _node_sizes(self, tried: Array, pulls: Array) -> Array:
        """Return each node's norm: zero for those to drop, and small for those to revive."""
        hierarchy, level, norms = self.hierarchy, self._level, self._norms
        if level < 0:
            return np.array([hierarchy.norm(norms)])
        sizes = hierarchy.node_norms(norms, level)
        shares, before = hierarchy.relevance(norms, level), hierarchy.relevance(tried, level)
        shrinking = 1 - np.divide(shares, before, out=np.ones(len(shares)), where=before > 0)
        self._fading = (sizes > 0) & (
            shares < np.minimum(_LAST_DROP_RATIO * shrinking, 0.5) * shares.max()
        )
        dying = shares < self._boldness * self._drop_ratio * shrinking * shares.max()
        changed = np.where(dying, 0.0, sizes)
        if hierarchy.powers[level] == 1:
            # Ω has a corner at zero, where the node stays if its pull is within Ω's slope.
            excess = pulls / (hierarchy.norm(norms) * hierarchy.gradient(norms, level)) - 1
            revived = (sizes == 0) & (excess > _VIOLATION)
            if revived.any():
                step = self._drop_ratio * np.minimum(excess[revived], 1) * sizes.max()
                changed[revived] = step * np.sqrt(self._boldness[revived] / revived.sum())
                self._boldness[revived] *= _WARINESS
        self.changes_support = bool(((changed > 0) != (sizes > 0)).any())
        return changed
