import numpy as np
import pytest
from sklearn.model_selection import KFold, StratifiedKFold

from mil_socp.tuning.folds import draw_splits

SIZES = np.arange(5, 25)
GROUPS = np.repeat(np.arange(20), SIZES)
LABELS = GROUPS % 2


def partition(splits):
    return frozenset(frozenset(test.tolist()) for _, test in splits)


@pytest.mark.parametrize("strata", [LABELS, 0 * LABELS], ids=["classes", "numbers"])
def test_groups_of_unlike_sizes_get_other_folds_under_each_seed(strata):
    drawn = [draw_splits(5, strata, GROUPS, seed) for seed in range(5)]
    assert len(set(map(partition, drawn))) == 5
    for splits in drawn:
        assert sorted(np.concatenate([test for _, test in splits])) == list(range(len(GROUPS)))
        for train, test in splits:
            assert not set(GROUPS[train]) & set(GROUPS[test])
            assert set(strata[test]) == set(strata)
            assert 0.7 < 5 * len(test) / len(GROUPS) < 1.3


def test_a_rare_class_reaches_every_fold_that_it_can():
    rare = np.isin(GROUPS, [0, 1, 2, 18, 19])
    for seed in range(20):
        assert all(rare[test].any() for _, test in draw_splits(5, rare, GROUPS, seed))


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_the_spelling_of_labels_changes_no_fold(groups):
    renamed = None if groups is None else np.array([f"case {99 - group}" for group in groups])
    names = np.array(["b", "a"])[LABELS]
    assert partition(draw_splits(4, LABELS, groups)) == partition(draw_splits(4, names, renamed))


@pytest.mark.parametrize(("strata", "kind"), [(LABELS, StratifiedKFold), (0 * LABELS, KFold)])
def test_without_groups_the_folds_are_scikit_learns(strata, kind):
    expected = kind(5, shuffle=True, random_state=3).split(strata, strata)
    assert partition(draw_splits(5, strata, None, 3)) == partition(expected)
