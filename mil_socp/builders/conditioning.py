"""An equivalent problem that solvers find easier: centred, scaled, and without idle columns."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mil_socp.builders.hinges import HingePoint, Hinges
from mil_socp.data.bags import Bags
from mil_socp.data.segments import column_squares, owners_of, scale_columns
from mil_socp.support.types import Array, Indices, Matrix

# Centring a constant column leaves rounding of about this size, relative to the constant.
_CENTRING_ERROR = 1e-13
# The native solver damps each step in a free column by a ridge, this many times below the others'.
_FREER = 100
# A row this many times longer than the median must not set the origin for the rest.
_OUTLIER = 100


@dataclass(frozen=True, eq=False)
class Conditioning:
    """The change of data x ↦ (x − origin)[columns] / scales, which w and b absorb exactly.

    Attributes
    ----------
    origin : ndarray of shape (n_features,)
        For sparse data, which centring would fill, it is zero but in the free columns.
    columns : ndarray of int
        Those that vary. The others have w = 0 at the optimum.
    scales : ndarray or 1
        The changed problem's penalty is (λ/2)‖w / scales‖².
    """

    origin: Array
    columns: Indices
    scales: Array | float = 1.0

    @classmethod
    def of(cls, hinges: Hinges, *, rescale: bool = False) -> "Conditioning":
        """Choose the change for these data. `rescale` brings every column to size."""
        count, free = len(hinges.signs), hinges.penalty.free
        origin = np.zeros(hinges.n_features)
        if not sparse.issparse(hinges.slopes):
            shares = usual_shares(hinges.slopes, hinges.lam)
            origin = (shares * hinges.signs) @ hinges.slopes / shares.sum()
        elif free.size:
            origin[free] = hinges.signs @ hinges.slopes[:, free] / count
        squares = _squares(hinges, origin) + column_squares(hinges.factors.rows)
        varies = squares > count * (_CENTRING_ERROR * origin) ** 2
        # Solvers need a variable, even where no column varies.
        columns = np.flatnonzero(varies) if varies.any() else np.arange(1)
        if rescale:
            # λ counts too, or a column of rounding noise would be blown up with its penalty.
            lam = hinges.relative_lam * hinges.penalty.penalised(np.ones(len(origin)))
            sizes = np.sqrt((squares + lam)[columns] / count)
            return cls(origin, columns, np.where(sizes > 0, sizes, 1.0))
        if not varies[free].any():
            return cls(origin, columns)
        wanted = _FREER * max(_FREER * hinges.relative_lam, hinges.penalty.penalised(squares).max())
        scales = np.where(np.isin(columns, free), np.sqrt(squares[columns] / wanted), 1.0)
        return cls(origin, columns, scales)

    def suits(self, hinges: Hinges) -> bool:
        """Tell whether a problem with the same factors varies only in the columns kept."""
        if len(self.columns) == len(self.origin):
            return True
        noise = len(hinges.signs) * (_CENTRING_ERROR * self.origin) ** 2
        varies = _squares(hinges, self.origin) > noise
        return bool(varies.sum() == varies[self.columns].sum())

    def apply(self, hinges: Hinges, factors: Bags | None = None) -> Hinges:
        """Return the changed problem. Pass `factors` where they have been changed already."""
        if factors is None:
            factors = Bags(self._restrict(hinges.factors.rows), hinges.factors.offsets)
        linear, free = hinges.linear - hinges.linear_bias * self.origin, hinges.penalty.free
        free = np.flatnonzero(np.isin(self.columns, free)) if free.size else free
        return replace(
            hinges,
            slopes=self._restrict(_centred(hinges, self.origin)),
            factors=factors,
            linear=linear[self.columns] / self.scales,
            penalty=replace(hinges.penalty, free=free),
        )

    def forward(self, point: HingePoint) -> HingePoint:
        """Express a point of the given problem in the changed one."""
        b = point.b + float(self.origin @ point.w)
        return replace(point, w=point.w[self.columns] * self.scales, b=b)

    def restore(self, point: HingePoint) -> HingePoint:
        """Express a point of the changed problem in the given one."""
        w = np.zeros(len(self.origin))
        w[self.columns] = point.w / self.scales
        return replace(point, w=w, b=point.b - float(self.origin @ w))

    def _restrict(self, matrix: Matrix) -> Matrix:
        if len(self.columns) < len(self.origin):
            dense = not sparse.issparse(matrix)
            matrix = matrix.take(self.columns, axis=1) if dense else matrix[:, self.columns]
        return scale_columns(matrix, 1 / np.array(self.scales)) if np.ndim(self.scales) else matrix


def usual_shares(rows: Matrix, lam: float) -> Array:
    """Return 1 for each row, but for an outlier the share of its squared length that is usual."""
    if sparse.issparse(rows):
        squares = np.bincount(owners_of(rows.indptr), rows.data**2, rows.shape[0]).astype(float)
    else:
        squares = np.einsum("ij,ij->i", rows, rows)
    squares = squares + max(lam, 1e-300)
    median = np.partition(squares, len(squares) // 2)[len(squares) // 2]
    return np.minimum(_OUTLIER**2 * median / squares, 1.0)


def _centred(hinges: Hinges, origin: Array) -> Matrix:
    if sparse.issparse(hinges.slopes):
        if not hinges.penalty.free.size:
            return hinges.slopes
        return hinges.slopes - sparse.csr_array(hinges.signs[:, None]) @ sparse.csr_array([origin])
    # A second temporary of this size would cost more than the arithmetic.
    shifts = hinges.signs[:, None] * origin
    return np.subtract(hinges.slopes, shifts, out=shifts)


def _squares(hinges: Hinges, origin: Array) -> Array:
    linear = hinges.linear - hinges.linear_bias * origin
    return column_squares(_centred(hinges, origin)) + linear**2 / len(hinges.signs)
