"""Choose the cheapest form of the Newton system that fits in memory."""

from typing import Literal, NamedTuple

from scipy import sparse

from mil_socp.builders.hinges import Hinges
from mil_socp.data.segments import column_squares
from mil_socp.models.losses import has_corner
from mil_socp.support.memory import fits_in_memory, require_memory

# The row form divides by λ, and loses too many digits once the data outweigh it by this much.
_STIFF = 1e6
_STIFFEST = 1e9
_AFFORDABLE_WIDTH = 3000
# A sparse product costs about this many of BLAS's operations for each stored entry.
_SPARSE_ENTRY = 150
_FEWEST_STEPS = 25
_NARROW = 32
# Weighing an entry of the Gram matrix on both sides costs about this many.
_WEIGHING = 60


class Form(NamedTuple):
    """How to solve the Newton system.

    Attributes
    ----------
    by : {"columns", "rows", "iteration"}
    patience : int or None
        The steps of conjugate gradients in one solve after which the row form takes over.
    corrections : int
        The most correctors an iteration. They pay where a solve is cheap beside a factorisation.
    """

    by: Literal["columns", "rows", "iteration"]
    patience: int | None = None
    corrections: int = 1


def iteration_cost(hinges: Hinges) -> float:
    """Estimate the operations in one iteration of the cheaper direct form."""
    return min(_direct_costs(hinges))


def softening(hinges: Hinges) -> float:
    """Return the share of the weights that the row form can bear, where no other form will do."""
    by_columns, by_rows = _direct_costs(hinges)
    if (
        hinges.n_features <= _AFFORDABLE_WIDTH
        or by_columns <= by_rows
        or not _keeps_optimum(hinges)
    ):
        return 1.0
    return _STIFFEST / max(_stiffness(hinges), _STIFFEST)


def choose_form(hinges: Hinges) -> Form:
    """Return the form to use, or raise `MemoryLimitError` where none fits."""
    height, width = _shape(hinges)
    by_columns, by_rows = _direct_costs(hinges)
    columns = by_columns <= by_rows or (width <= _AFFORDABLE_WIDTH and _stiffness(hinges) > _STIFF)
    entries = hinges.slopes.size + hinges.factors.rows.size
    size = 8.0 * (entries + (3 * width**2 if columns else 4 * height**2))
    if sparse.issparse(hinges.slopes):
        # How many steps of conjugate gradients cost as much as the direct form.
        steps = int(min(by_columns, by_rows) / (_SPARSE_ENTRY * (entries + 20 * height)))
        if not fits_in_memory(size):
            return Form("iteration")
        if steps >= _FEWEST_STEPS and not columns:
            return Form("iteration", steps)
    require_memory(
        size,
        f"The native solver, on {height:,} rows and {width:,} columns,",
        "Use LBFGS (`method='lbfgs'`), which needs no such matrix.",
    )
    return Form(
        "columns" if columns else "rows", corrections=3 if min(height, width) > _NARROW else 1
    )


def _keeps_optimum(hinges: Hinges) -> bool:
    """Tell whether lower weights leave the optimum of separable bags where it is."""
    return has_corner(hinges.loss) and not hinges.linear_bias


def _shape(hinges: Hinges) -> tuple[int, int]:
    return len(hinges.signs) + int(hinges.factors.offsets[-1]), hinges.n_features


def _direct_costs(hinges: Hinges) -> tuple[float, float]:
    """Count operations at the rate of a product in double precision.

    A Cholesky runs at about half of that rate, and most of the column form's product at twice.
    """
    height, width = map(float, _shape(hinges))
    by_columns = 0.7 * height * width**2 + 2 * width**3 / 3
    gram = 0 if sparse.issparse(hinges.slopes) else height**2 * width / 10
    return by_columns, 2 * height**3 / 3 + _WEIGHING * height**2 + gram


def _stiffness(hinges: Hinges) -> float:
    squares = column_squares(hinges.slopes).sum() + column_squares(hinges.factors.rows).sum()
    return float(squares / len(hinges.signs) * hinges.weights.mean() / hinges.lam)
