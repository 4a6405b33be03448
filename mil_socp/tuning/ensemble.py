"""Try every λ and pooling in every representation. One that fails does not lose the others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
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


class WholeFit(NamedTuple):
    """A setting fitted on all bags: w and then b, and the bags' scores, a column a problem."""

    representation: Representation
    plane: Array
    scores: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleSearch:
    """A grid and its folds. Each trial's `fit` is a `WholeFit`.

    `lams` fall, and each of `poolings` holds a `pooling` and a `kappa`.
    """

    folds: Folds
    lams: Array
    poolings: Sequence[Mapping[str, Any]]
    map_settings: Mapping[str, Any]
    steps: int

    def run(
        self, bags: Bags, plans: Mapping[str, Plan], n_jobs: int | None, progress: bool
    ) -> list[Trial]:
        """Return a trial for each representation, λ and pooling, in that order."""
        tasks = (delayed(self._trials)(bags, *entry) for entry in plans.items())
        found = Parallel(n_jobs, return_as=return_as())(tasks)
        return list(chain(*tqdm(found, "Search", len(plans), unit=" kinds", disable=not progress)))

    def _trials(self, bags: Bags, name: str, plan: Plan) -> list[Trial]:
        lams = (float(f"{lam:.12g}") for lam in self.lams)
        settings = [
            {"representation": name, "lam": lam, **p} for lam in lams for p in self.poolings
        ]
        try:
            # One BLAS thread makes the answer the same for any n_jobs.
            with blas_threads_for(0), np.errstate(all="ignore"):
                fitted = plan.fit(bags, self.folds.targets.sample_weights, **self.map_settings)
                return [
                    Trial(s, *end) for s, end in zip(settings, self._follow(*fitted), strict=True)
                ]
        except Exception as error:
            return [Trial(setting, error) for setting in settings]

    def _follow(
        self, representation: Representation, parts: list[Bags]
    ) -> Iterator[tuple[Array, WholeFit]]:
        """Take every problem, fold and pooling down the path of λ in step."""
        targets, splits = self.folds.targets, self.folds.splits
        weights = np.array([*(targets.only(train).weights for train, _ in splits), targets.weights])
        groups = np.split(weights, range(_FOLDS_TOGETHER, len(weights), _FOLDS_TOGETHER))
        poolings = [as_pooling(**settings) for settings in self.poolings]
        paths = [
            [Path(EMILBatch(parts, y, group), poolings) for group in groups] for y in targets.values
        ]
        for ridge in self.lams / targets.weights.sum():
            ends = [[path.advance(ridge, self.steps) for path in row] for row in paths]
            planes = np.stack([row[-1][0][:, -1] for row in ends], axis=-1).astype(float)
            scores = np.stack([np.hstack([end[1] for end in row]) for row in ends], axis=-1)
            for plane, by_fold in zip(planes, scores.astype(float), strict=True):
                held_out = np.vstack([by_fold[j, test] for j, (_, test) in enumerate(splits)])
                yield held_out, WholeFit(representation, plane, by_fold[-1])
