"""Try every λ and pooling in every representation. One that fails does not lose the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score
from tqdm.auto import tqdm

from mil_socp.data.bags import Bags
from mil_socp.models.poolings import as_pooling
from mil_socp.support.threads import blas_threads_for, return_as
from mil_socp.support.types import Array
from mil_socp.tuning.batch import EMILBatch
from mil_socp.tuning.folds import Folds
from mil_socp.tuning.path import Path
from mil_socp.tuning.representation import Plan, Representation
from mil_socp.tuning.search import Trial

# Five folds and the fit on all bags share each pass over the data. More would only cost memory.
_FOLDS_TOGETHER = 6
# In a race a pooling is dropped, after so many λ, if its AUC is below the best by a standard error
# and this margin; and an AUC this high ends the search.
_LEAST_LAMS, _RACE_MARGIN, _UNBEATABLE = 2, 0.03, 0.995


class WholeFit(NamedTuple):
    """A setting fitted on all bags: w and then b, and the bags' scores, a column a problem."""

    representation: Representation
    plane: Array
    scores: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleSearch:
    """A grid and its folds. Each trial's `fit` is a `WholeFit`.

    `lams` fall, and each of `poolings` holds a `pooling` and a `kappa`. Where the search `races`,
    it drops what ranks the held-out bags far worse than the best so far.
    """

    folds: Folds
    lams: Array
    poolings: Sequence[Mapping[str, Any]]
    map_settings: Mapping[str, Any]
    steps: int
    races: bool

    def run(
        self, bags: Bags, plans: Mapping[str, Plan], n_jobs: int | None, progress: bool
    ) -> list[Trial]:
        """Return a trial for each representation, λ and pooling that was reached, in that order.

        In a race the first representation sets the mark for the others, so that the order in which
        they finish cannot matter.
        """
        waiting, trials, mark = list(plans.items()), [], 0.0
        with tqdm(desc="Search", total=len(plans), unit=" kinds", disable=not progress) as bar:
            if self.races:
                trials = self._trials(bags, *waiting.pop(0), mark)
                mark = max(self._auc(trial.held_out) for trial in trials)
                bar.update(len(plans) if mark >= _UNBEATABLE else 1)
            if mark < _UNBEATABLE:
                tasks = (delayed(self._trials)(bags, *entry, mark) for entry in waiting)
                for found in Parallel(n_jobs, return_as=return_as())(tasks):
                    trials += found
                    bar.update()
        return trials

    def _trials(self, bags: Bags, name: str, plan: Plan, mark: float) -> list[Trial]:
        def params(lam: float, k: int) -> dict[str, Any]:
            return {"representation": name, "lam": float(f"{lam:.12g}"), **self.poolings[k]}

        try:
            # One BLAS thread makes the answer the same for any n_jobs.
            with blas_threads_for(0), np.errstate(all="ignore"):
                weights = self.folds.targets.sample_weights
                return self._follow(*plan.fit(bags, weights, **self.map_settings), params, mark)
        except Exception as error:
            kinds = range(len(self.poolings))
            return [Trial(params(lam, k), error) for lam in self.lams for k in kinds]

    def _follow(
        self,
        representation: Representation,
        parts: list[Bags],
        params: Callable[[float, int], dict[str, Any]],
        mark: float,
    ) -> list[Trial]:
        """Take every problem, fold and pooling down the path of λ in step."""
        targets, splits = self.folds.targets, self.folds.splits
        weights = np.array([*(targets.only(train).weights for train, _ in splits), targets.weights])
        groups = np.split(weights, range(_FOLDS_TOGETHER, len(weights), _FOLDS_TOGETHER))
        poolings = [as_pooling(**settings) for settings in self.poolings]
        paths = [
            [Path(EMILBatch(parts, y, group), poolings) for group in groups] for y in targets.values
        ]
        trials, reached = [], dict.fromkeys(range(len(poolings)), 0.0)
        for step, lam in enumerate(self.lams):
            ridge, live = lam / targets.weights.sum(), list(reached)
            ends = [[path.advance(ridge, live, self.steps) for path in row] for row in paths]
            planes = np.stack([row[-1][0][:, -1] for row in ends], axis=-1).astype(float)
            scores = np.stack([np.hstack([end[1] for end in row]) for row in ends], axis=-1)
            for k, plane, by_fold in zip(live, planes, scores.astype(float), strict=True):
                held_out = np.vstack([by_fold[j, test] for j, (_, test) in enumerate(splits)])
                fit = WholeFit(representation, plane, by_fold[-1])
                trials.append(Trial(params(lam, k), held_out, fit))
                reached[k] = max(reached[k], self._auc(held_out) if self.races else 0)
            if self.races and step + 1 >= _LEAST_LAMS:
                best, fewest = max(mark, *reached.values()), np.bincount(targets.codes).min()
                least = best - _RACE_MARGIN - np.sqrt(best * (1 - best) / fewest)
                spared = paths[0][0].starts_afresh
                reached = {k: auc for k, auc in reached.items() if auc >= least or spared(k)}
                if not reached:
                    break
        return trials

    def _auc(self, held_out: Array | Exception) -> float:
        """Return the mean AUC of the problems, which unlike accuracy is telling at a large λ."""
        if isinstance(held_out, Exception):
            return 0.0
        positive = self.folds.targets.values.T[self.folds.held] > 0
        return float(np.nan_to_num(roc_auc_score(positive, np.nan_to_num(held_out))))
