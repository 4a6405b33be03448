from typing import Any

def create(
    routines: tuple[Any, ...],  # dgemv, dtrsv, dsyrk, ssyrk and dpotrf, as capsules
    # The slopes and the factors' rows, each as values, columns and starts; then the offsets,
    # weights, levels, signs, linear part, Gram matrix over λ, pair and plane.
    arrays: tuple[Any, ...],
    numbers: tuple[float, float, float, int, float, float],  # λ, c₀, constant, loss, k, τ
    method: tuple[int, int, int],  # form, patience, corrections
    /,
) -> object: ...

# These two give an outcome, the value and the bound. `step` needs one `measure` before it.
def measure(core: object, /) -> tuple[int, float, float]: ...
def step(core: object, /) -> tuple[int, float, float]: ...
