import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import softmax

import mil_socp as ms
from mil_socp.exceptions import InputError

GROUPS = np.array([0, 0, 1, 1, 1, 2])
NORMS = np.array([0.3, 1.2, 0.7, 0.1, 2.0, 0.5])
TREE = {"left": {"a": [0, 1], "b": [2]}, "right": {"c": [3, 4, 5]}}
exponents = st.floats(0, 2)


@pytest.mark.parametrize(
    ("p", "q", "convex", "sparse_levels"),
    [
        (0, 1, True, (0, 1)),
        (1, 0, True, (0,)),
        (0.5, 0.5, True, (0,)),
        (1, 1, False, (0, 1)),
        (0, 0.5, True, ()),
        (0, 2, False, (0, 1)),
    ],
)
def test_it_says_whether_it_is_convex_and_where_it_is_sparse(p, q, convex, sparse_levels):
    hierarchy = ms.Hierarchy(GROUPS, p=p, q=q)
    assert (hierarchy.is_convex, hierarchy.sparse_levels) == (convex, sparse_levels)


def test_exponents_that_round_past_one_are_still_convex():
    assert ms.Hierarchy(TREE, p=(0.1, 0.34), q=0.56).powers[0] == 1


@given(exponents, exponents)
def test_norm_and_sigma_follow_the_two_level_formulas(p, q):
    s, r = 2 / (q + 1), 2 / (p + q + 1)
    g = np.array([np.sum(NORMS[group == GROUPS] ** s) ** (1 / s) for group in range(3)])
    omega = np.sum(g**r) ** (1 / r)
    top = (g / omega) ** r
    hierarchy = ms.Hierarchy(GROUPS, p=p, q=q)
    assert_allclose(hierarchy.norm(NORMS), omega)
    assert_allclose(hierarchy.node_norms(NORMS), g)
    assert_allclose(hierarchy.relevance(NORMS), top)
    within = top[GROUPS] * (NORMS / g[GROUPS]) ** s
    assert_allclose(hierarchy.sigma(NORMS), top[GROUPS] ** p * within**q)


@pytest.mark.parametrize(
    ("groups", "p", "q"),
    [(GROUPS, 0, 1), (GROUPS, 0.5, 0.5), (GROUPS, 1, 1), (GROUPS, 1, 0), (TREE, (0.3, 0.6), 0.4)],
)
def test_closed_form_sigma_matches_a_numerical_minimiser(groups, p, q):
    hierarchy = ms.Hierarchy(groups, p=p, q=q)
    nodes = [hierarchy.leaf_nodes(level) for level in range(hierarchy.depth)]
    ends = np.cumsum([level.max() + 1 for level in nodes])

    def sigma_of(free):
        simplices = map(softmax, np.split(free, ends[:-1]))
        levels = zip(simplices, nodes, hierarchy.exponents, strict=True)
        return np.prod([simplex[node] ** power for simplex, node, power in levels], axis=0)

    found = minimize(lambda free: np.sum(NORMS**2 / sigma_of(free)), np.zeros(ends[-1]), tol=1e-9)
    assert_allclose(found.fun, hierarchy.norm(NORMS) ** 2, rtol=1e-8)
    assert_allclose(sigma_of(found.x), hierarchy.sigma(NORMS), rtol=1e-3)


def test_a_group_at_zero_gets_no_weight_except_in_the_plain_svm():
    norms = NORMS * (GROUPS != 1)
    assert_allclose(ms.Hierarchy(GROUPS, p=1, q=0).sigma(norms) > 0, GROUPS != 1)
    assert_allclose(ms.Hierarchy(GROUPS, p=0, q=0).sigma(norms), 1)
    assert_allclose(ms.Hierarchy(GROUPS, p=0, q=1).sigma(0 * norms), 1 / 6)


def test_the_gradient_has_a_dual_norm_of_one():
    hierarchy = ms.Hierarchy(TREE, p=(0.2, 0.3), q=0.4)
    steps = [hierarchy.norm(NORMS + h) - hierarchy.norm(NORMS - h) for h in 1e-6 * np.eye(6)]
    assert_allclose(hierarchy.dual_norm(np.array(steps) / 2e-6), 1, rtol=1e-6)


@pytest.mark.parametrize(("p", "q"), [((0.5, 0.5), 1), ((1, 0.3), 0.4), ((0, 2), 0)])
def test_the_tangent_is_a_norm_that_touches_from_above(p, q):
    hierarchy = ms.Hierarchy(TREE, p=p, q=q)
    tangent = hierarchy.tangent(NORMS)
    assert tangent.is_convex
    assert_allclose(tangent.norm(NORMS), hierarchy.norm(NORMS))
    for norms in np.random.default_rng(0).random((20, 6)):
        assert tangent.norm(norms) >= hierarchy.norm(norms)


def test_labels_paths_tables_and_nested_dicts_give_the_same_tree():
    paths = [("left", "a"), ("left", "a"), ("left", "b"), *[("right", "c")] * 3]
    with_leaves = [(*path, f"frame {m}") for m, path in enumerate(paths)]
    expected = ms.Hierarchy(TREE, p=(0.2, 0.3), q=0.4)
    for groups in (paths, with_leaves, np.array(paths), pd.DataFrame(paths)):
        hierarchy = ms.Hierarchy(groups, p=(0.2, 0.3), q=0.4)
        assert hierarchy.names[:2] == expected.names[:2]
        assert_allclose(hierarchy.sigma(NORMS), expected.sigma(NORMS))


def test_a_level_with_no_exponent_changes_nothing():
    deep = ms.Hierarchy(TREE, p=(0, 0.7), q=0.6)
    flat = ms.Hierarchy(["a", "a", "b", "c", "c", "c"], p=0.7, q=0.6)
    assert_allclose(deep.sigma(NORMS), flat.sigma(NORMS))
    assert_allclose(deep.relevance(NORMS, level=1), flat.relevance(NORMS))


def test_numbered_groups_are_sorted_and_named_ones_keep_their_order():
    assert ms.Hierarchy([5, 2, 5]).group_names == [2, 5]
    assert ms.Hierarchy(["z", "a", "z"]).group_names == ["z", "a"]


def test_overlap_gives_one_leaf_in_each_group():
    hierarchy = ms.Hierarchy({"a": ["u", "v"], "b": ["v", "w"]}, kernels=["u", "v", "w"])
    assert hierarchy.leaf_kernels.tolist() == [0, 1, 1, 2]
    assert_allclose(hierarchy.sum_by_kernel(np.arange(4.0)), [0, 3, 3])


@pytest.mark.parametrize(
    ("groups", "settings", "message"),
    [
        ({"a": {"x": [0]}, "b": [1]}, {"p": (1, 1)}, "ragged: group 'b'"),
        ([("a", "x"), ("b",)], {"p": (1, 1)}, "ragged: group 'b'"),
        ({"a": [0], "b": []}, {}, "group 'b' is empty"),
        ({"a": {"x": [0], "y": {}}}, {"p": (1, 1)}, r"group \('a', 'y'\) is empty"),
        ({"a": [0], "b": [2]}, {}, "kernel 1 is in no group"),
        ({"a": ["u"]}, {"kernels": ["u", "v"]}, "kernel 'v' is in no group"),
        (["a", None], {}, "kernel 1 is in no group"),
        ([0.0, np.nan], {}, "kernel 1 is in no group"),
        (TREE, {"p": 1}, r"exponents.*\('left', 'a'\).*must hold 2"),
        (GROUPS, {"p": (1, 1)}, "exponents.*group 0.*must hold 1"),
        ({"a": ["u", "z"]}, {"kernels": ["u"]}, "group 'a' lists 'z'"),
        ({"a": [0, 0]}, {}, "group 'a' lists kernel 0 twice"),
        ([0, 1], {"kernels": 3}, "each of the 3 kernels"),
        (GROUPS, {"p": -1}, "p must be"),
        (GROUPS, {"group_weights": {7: 1}}, "names 7, which is no group"),
        (GROUPS, {"group_weights": {1: 0}}, "weight of 1 must be"),
        (GROUPS, {"group_weights": "sqrt"}, "size., None or a dict"),
        (GROUPS, {"q": np.inf}, "q must be"),
    ],
)
def test_bad_trees_name_the_node(groups, settings, message):
    with pytest.raises(InputError, match=message):
        ms.Hierarchy(groups, **settings)


@pytest.mark.parametrize(("q", "dual"), [(0, 2), (0.5, 4), (0.9, 20), (1, np.inf), (2, np.inf)])
def test_size_weights_are_the_dual_norms_of_noise(q, dual):
    sizes, noise = [1, 2, 7, 90], np.random.default_rng(0).normal(size=(20_000, 90))
    expected = np.array([np.linalg.norm(noise[:, :d], dual, axis=1).mean() for d in sizes])
    hierarchy = ms.Hierarchy(np.repeat(range(4), sizes), p=1, q=0.3, group_weights="size")
    weights = hierarchy.with_exponents(1, q).leaf_scales[np.cumsum(sizes) - 1] ** -0.5
    assert_allclose(weights, expected / expected.mean(), rtol=0.02)


def test_size_weights_leave_equal_groups_and_levels_with_no_exponent_alone():
    def scales(groups, p):
        return ms.Hierarchy(groups, p=p, q=0.5, group_weights="size").leaf_scales

    assert (scales([0, 0, 1, 1], 0.5) == 1).all()
    assert (scales(GROUPS, 0) == 1).all()
    assert_allclose(scales(TREE, (0, 0.5)), scales([0, 0, 1, 2, 2, 2], 0.5))
    assert (scales(TREE, (0.5, 0)) == 1).all()


def test_kernels_that_do_not_vary_add_nothing_to_a_groups_size():
    padded = ms.Hierarchy([*GROUPS, 2, 2, 3], group_weights="size").counting(np.arange(9) < 6)
    assert_allclose(padded.leaf_scales[:6], ms.Hierarchy(GROUPS, group_weights="size").leaf_scales)
    assert ms.Hierarchy(GROUPS).counting(GROUPS > 0).leaf_scales == 1


def test_weights_by_name_multiply_down_the_tree():
    weights = pd.Series({"left": 2.0, ("left", "b"): 5.0})
    hierarchy = ms.Hierarchy(TREE, p=(0.2, 0.3), q=0.4, group_weights=weights)
    expected = ms.Hierarchy(TREE, p=(0.2, 0.3), q=0.4).norm(NORMS * [2, 2, 10, 1, 1, 1])
    assert_allclose(hierarchy.norm(NORMS), expected)
    assert_allclose(np.sum(NORMS**2 / hierarchy.sigma(NORMS)), expected**2)
