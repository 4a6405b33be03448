"""Type aliases for arrays and seeds."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
# A dense 2-D array or a CSR array. SciPy ships no annotations for the second.
Matrix: TypeAlias = Any
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None
