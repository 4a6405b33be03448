import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import mil_socp as ms
from mil_socp.kernels.design import kernel_dictionary
from tests.kernel_support import gaussian, random_table


def test_the_usual_dictionary_has_thirteen_kernels_on_all_columns_and_on_each():
    X, _ = random_table(n_samples=20, n_columns=5)
    frame = pd.DataFrame(X, columns=list("abcde"))
    stack = ms.KernelStack.from_kernels(frame, kernel_dictionary(frame))
    assert len(stack) == len(kernel_dictionary(5)) == 13 * 6
    assert_allclose(stack.gram(stack.names.index("all columns: rbf 2")), gaussian(X, X, 1 / 8))
    assert_allclose(stack.gram(stack.names.index("c: poly 3")), (np.outer(*X.T[[2, 2]]) + 1) ** 3)


def test_widths_degrees_and_views_can_be_chosen():
    kernels = kernel_dictionary(4, widths=[1], degrees=[2], views={"u": [0, 3], "v": [3]})
    assert [kernel.name for kernel in kernels] == ["u: rbf 1", "u: poly 2", "v: rbf 1", "v: poly 2"]
    assert kernels[1].columns.tolist() == [0, 3]
