import numpy as np
import pytest
from numpy.testing import assert_allclose

import mil_socp as ms
from mil_socp.exceptions import InputError, MemoryLimitError
from mil_socp.kernels.functions import Gaussian, Linear, Polynomial
from mil_socp.kernels.kernel import Kernel
from tests.kernel_support import gaussian, linear_model, random_table

X, Y = random_table(n_samples=150, n_columns=5)
KERNELS = {
    "rbf": Kernel(Gaussian(0.5), [0, 1]),
    "pair": (Linear(), [3, 1]),
    "poly": Polynomial(2),
    "own": (gaussian, slice(2, 4)),
    "one": (Linear(), [4]),
}
GRAMS = np.array(
    [
        gaussian(X[:, :2], X[:, :2]),
        X[:, [1, 3]] @ X[:, [1, 3]].T,
        (X @ X.T + 1) ** 2,
        gaussian(X[:, 2:4], X[:, 2:4]),
        np.outer(X[:, 4], X[:, 4]),
    ]
)


@pytest.fixture(params=["stored", "on demand", "precomputed"])
def stack(request):
    if request.param == "precomputed":
        return ms.KernelStack.from_grams(np.moveaxis(GRAMS, 0, -1), names=KERNELS)
    budget = 4e-4 if request.param == "on demand" else None
    made = ms.KernelStack.from_kernels(X, KERNELS, memory_gb=budget)
    assert made.on_demand == (budget is not None)
    return made


@pytest.mark.parametrize("density", [0.2, 1])
def test_every_kind_of_storage_agrees_with_dense_matrices(stack, density):
    rng = np.random.default_rng(0)
    vector = rng.normal(size=150) * (rng.random(150) < density)
    sigma = np.array([0.5, 0.2, 0, 0.1, 2])
    combined = np.tensordot(sigma, GRAMS, 1)
    squares, scores = stack.measure(vector, sigma)
    assert stack.names == list(KERNELS)
    assert_allclose(stack.products(vector), GRAMS @ vector, atol=1e-9)
    assert_allclose(squares, GRAMS @ vector @ vector)
    assert_allclose(scores, combined @ vector)
    assert_allclose(stack.combine(sigma), combined, atol=1e-12)
    assert_allclose(stack.merged(sigma).gram(0), combined, atol=1e-12)
    part = stack.take(np.array([1, 3]), np.arange(0, 150, 2))
    assert_allclose([part.gram(0), part.gram(1)], GRAMS[[1, 3], ::2, ::2], atol=1e-12)


def test_scaling_gives_unit_variance_or_unit_trace(stack):
    by_variance, by_trace = stack.scaled("variance"), stack.scaled("trace")
    for m in range(len(stack)):
        gram = by_variance.gram(m)
        assert_allclose(gram.diagonal().mean() - gram.mean(), 1)
        assert_allclose(by_trace.gram(m).trace(), 1)


@pytest.mark.parametrize("scaling", ["variance", "trace"])
def test_scaling_counts_a_weight_as_repeats(stack, scaling):
    counts = np.arange(150) % 3
    repeated = ms.KernelStack.from_kernels(np.repeat(X, counts, axis=0), KERNELS)
    assert_allclose(stack.scaled(scaling, weights=counts).scales, repeated.scaled(scaling).scales)


def test_constant_columns_are_left_alone_and_large_offsets_do_not_cancel():
    table = np.column_stack([np.full(150, 0.1), 1e9 + X[:, 0]])
    assert_allclose(ms.KernelStack.linear(table).scaled().scales, [1, 1 / X[:, 0].var()], rtol=1e-6)


def test_linear_kernels_never_become_gram_matrices():
    assert not ms.KernelStack.linear(np.ones((100_000, 3))).grams


def test_low_rank_and_single_precision_are_accepted():
    low_rank = X[:, :2] @ X[:, :2].T
    vectors = np.linalg.qr(np.random.default_rng(0).normal(size=(150, 150)))[0]
    slightly_negative = (vectors * np.r_[-1e-7, np.linspace(0, 1, 149)]) @ vectors.T
    grams = [low_rank, low_rank.astype("float32"), slightly_negative.astype("float32")]
    model = ms.CKL(ms.KernelStack.from_grams(grams), Y, C=10)
    result = ms.Newton().run(model)
    assert result.status == "optimal"
    assert ms.weighted_svm(model, result.solution.sigma).problem.solve() == pytest.approx(
        result.objective, rel=1e-4
    )


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (GRAMS[0] - 0.1 * np.eye(150), "'bad' is indefinite"),
        (np.triu(GRAMS[0]), "'bad' is not symmetric"),
        (GRAMS[0][:100, :100], r"'bad' has shape \(100, 100\)"),
        (GRAMS[0] * np.nan, "'bad' contains NaN"),
    ],
)
def test_a_bad_gram_matrix_is_named(bad, message):
    with pytest.raises(InputError, match=message):
        ms.KernelStack.from_grams({"good": GRAMS[1], "bad": bad})


@pytest.mark.parametrize("memory_gb", [None, 4e-4])
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (lambda a, b: -gaussian(a, b), "'bad' is indefinite"),
        (lambda a, b: a, "'bad' must map"),
        ((Gaussian(1), [7]), "'bad' lists 7"),
        ("rbf", "'bad' must be a function"),
    ],
)
def test_a_bad_function_is_named(bad, message, memory_gb):
    with pytest.raises(InputError, match=message):
        ms.KernelStack.from_kernels(X, {"bad": bad}, memory_gb=memory_gb)


def test_a_dictionary_past_memory_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setenv("MIL_SOCP_MEMORY_GB", "4")

    def never(left, right):
        raise AssertionError

    with pytest.raises(MemoryLimitError, match=r"200 Gram matrices.*20\.4 GB.*memory_gb"):
        ms.KernelStack.from_kernels(np.zeros((5000, 2)), [never] * 200)
    with pytest.raises(MemoryLimitError, match="too little"):
        ms.KernelStack.from_kernels(np.zeros((5000, 2)), [never], memory_gb=0.1)


def test_the_objective_and_gap_follow_their_formulas():
    model = linear_model(0.5, 0.5)
    solution = ms.Wrapper(max_iter=1, warn=False).run(model).solution
    table, y = random_table()
    u = (solution.alpha * y) @ table
    w = solution.sigma * u
    omega = np.linalg.norm(w.reshape(4, 3), 4 / 3, axis=1).sum()
    J = omega**2 / 2 + 0.3 * np.maximum(0, 1 - y * (table @ w + solution.b)).sum()
    bound = solution.alpha.sum() - np.linalg.norm(u.reshape(4, 3), 4, axis=1).max() ** 2 / 2
    assert_allclose([model.objective(solution), model.mixed_norm(solution)], [J, omega])
    assert_allclose(model.gap(solution), 1 - bound / J)
    assert linear_model(1, 1).gap(solution) is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hierarchy": ms.Hierarchy([0, 0, 1])}, "kernel 'x3' is in no group"),
        ({"hierarchy": ms.Hierarchy(list("aabbcc"))}, "group 'c' holds kernel 5"),
        ({"y": np.ones(150)}, "one class"),
        ({"C": 0}, "C must be"),
        ({"kernels": X}, "must be a KernelStack"),
    ],
)
def test_a_bad_model_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        ms.CKL(**{"kernels": ms.KernelStack.linear(X), "y": Y} | arguments)
