"""Run a search's paths through joblib. A representation that fails does not lose the others."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from mil_socp.data.bags import Bags
from mil_socp.data.targets import Targets
from mil_socp.exceptions import BandwidthWarning
from mil_socp.support.jobs import return_as
from mil_socp.support.threads import blas_threads_for
from mil_socp.support.types import Array
from mil_socp.tuning import defaults
from mil_socp.tuning.batch import PRECISION, EMILBatch
from mil_socp.tuning.folds import Split
from mil_socp.tuning.path import follow_path
from mil_socp.tuning.representation import Representation, Plan

# Five folds and the fit on all bags share each pass over the data. More would only cost memory.
_FOLDS_TOGETHER = 6


@dataclass(frozen=True, eq=False)
class Paths:
    """Every λ and κ in one representation.

    Attributes
    ----------
    representation : Representation
    held_out : list of ndarray
        For each split, the held-out scores, of shape (n_lams, n_kappas, n_held_out, n_problems).
    planes : ndarray of shape (n_lams, n_kappas, n_features + 1, n_problems)
        w and then b, fitted on all bags.
    """

    representation: Representation
    held_out: list[Array]
    planes: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Search:
    """A grid, its splits and how to run it. `ridges` are the falling λ over the total weight."""

    targets: Targets
    splits: Sequence[Split]
    kappas: Array
    ridges: Array
    map_settings: Mapping[str, Any]
    n_jobs: int | None
    progress: bool

    def run(self, bags: Bags, plans: Mapping[str, Plan]) -> dict[str, Paths | Exception]:
        """Return each plan's paths, or the error that stopped it."""
        everything = np.arange(len(bags))
        splits = [*self.splits, (everything, everything[:0])]
        batches = [
            splits[at : at + _FOLDS_TOGETHER] for at in range(0, len(splits), _FOLDS_TOGETHER)
        ]
        jobs = list(product(self.targets.signs, batches))
        total = len(plans) * (1 + len(jobs))
        with tqdm(total=total, desc="Search", unit=" tasks", disable=not self.progress) as bar:
            tasks = [(plan, bags, self.map_settings) for plan in plans.values()]
            found = dict(zip(plans, self._each(_represent, tasks, bar), strict=True))
            mapped = {name: one for name, one in found.items() if not isinstance(one, Exception)}
            bar.update(len(jobs) * (len(found) - len(mapped)))
            grid = (self.targets.weights, self.kappas, self.ridges)
            runs = [(features, *job, *grid) for _, features in mapped.values() for job in jobs]
            answers = iter(self._each(_follow, runs, bar))
        for name, (representation, _) in mapped.items():
            by_problem = [[next(answers) for _ in batches] for _ in self.targets.signs]
            found[name] = _gather(representation, by_problem)
        return found

    def _each(self, work: Callable[..., Any], tasks: Sequence[Any], bar: Any) -> list[Any]:
        answers = []
        pool = Parallel(self.n_jobs, return_as=return_as())
        for answer in pool(delayed(_attempt)(work, *task) for task in tasks):
            answers.append(answer)
            bar.update()
        return answers


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """Return the answer or the error. One BLAS thread makes it the same for any `n_jobs`."""
    try:
        with blas_threads_for(0), np.errstate(all="ignore"):
            return work(*arguments)
    except Exception as error:
        return error


def _represent(
    plan: Plan, bags: Bags, map_settings: Mapping[str, Any]
) -> tuple[Representation, Bags]:
    with warnings.catch_warnings():
        if not callable(plan.kernel):
            # The search chose this bandwidth, and its score will tell.
            warnings.simplefilter("ignore", BandwidthWarning)
        representation, mapped = plan.fit(bags, **map_settings)
    return representation, Bags(mapped.instances.astype(PRECISION), mapped.offsets)


def _follow(
    bags: Bags, y: Array, splits: Sequence[Split], weights: Array, kappas: Array, ridges: Array
) -> tuple[list[Array], Array]:
    """Return each split's held-out scores, and the planes of the last split."""
    masks = np.column_stack([np.bincount(train, minlength=len(y)) for train, _ in splits])
    batch = EMILBatch(bags, y, np.tile(weights[:, None] * masks, len(kappas)), defaults.DELTA)
    columns, count = np.repeat(kappas, len(splits)), len(splits)
    scores, planes = [], []
    for points in follow_path(batch, columns, list(ridges), defaults.STEPS):
        scores.append(batch.scores(points, columns).T)
        planes.append(np.vstack([points[:-1], batch.intercepts(points)]).T[count - 1 :: count])
    stacked = np.array(scores)
    return [stacked[:, k::count][..., test] for k, (_, test) in enumerate(splits)], np.array(planes)


def _gather(representation: Representation, by_problem: list[list[Any]]) -> Paths | Exception:
    for answer in (answer for batches in by_problem for answer in batches):
        if isinstance(answer, Exception):
            return answer
    scores = [[split for held_out, _ in batches for split in held_out] for batches in by_problem]
    held_out = [np.stack(split, axis=-1) for split in zip(*scores, strict=True)][:-1]
    planes = np.stack([batches[-1][1] for batches in by_problem], axis=-1)
    return Paths(representation, held_out, planes)
