"""Try every λ and κ in every representation. One that fails does not lose the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from mil_socp.data.bags import Bags
from mil_socp.support.jobs import return_as
from mil_socp.support.threads import blas_threads_for
from mil_socp.support.types import Array
from mil_socp.tuning import defaults
from mil_socp.tuning.batch import PRECISION, EMILBatch
from mil_socp.tuning.folds import Folds
from mil_socp.tuning.path import follow_path
from mil_socp.tuning.representation import Plan, Representation
from mil_socp.tuning.results import Trial

# Five folds and the fit on all bags share each pass over the data. More would only cost memory.
_FOLDS_TOGETHER = 6


class WholeFit(NamedTuple):
    """A setting fitted on all bags: w and then b, and the bags' scores, a column a problem."""

    representation: Representation
    plane: Array
    scores: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleSearch:
    """A grid of falling λ and of κ, and its folds. Each trial's `fit` is a `WholeFit`."""

    folds: Folds
    lams: Array
    kappas: Array
    map_settings: Mapping[str, Any]

    def run(
        self, bags: Bags, plans: Mapping[str, Plan], n_jobs: int | None, progress: bool
    ) -> list[Trial]:
        """Return a trial for each representation, λ and κ, in that order."""
        tasks = (delayed(self._trials)(bags, name, plan) for name, plan in plans.items())
        answers = Parallel(n_jobs, return_as=return_as())(tasks)
        shown = tqdm(answers, "Search", len(plans), unit=" representations", disable=not progress)
        return [trial for trials in shown for trial in trials]

    def _trials(self, bags: Bags, name: str, plan: Plan) -> list[Trial]:
        grid = [
            {"representation": name, "lam": float(f"{lam:.12g}"), "kappa": float(kappa)}
            for lam, kappa in product(self.lams, self.kappas)
        ]
        try:
            # One BLAS thread makes the answer the same for any n_jobs.
            with blas_threads_for(0), np.errstate(all="ignore"):
                weights = self.folds.targets.sample_weights
                representation, mapped = plan.fit(bags, weights, **self.map_settings)
                mapped = Bags(mapped.instances.astype(PRECISION), mapped.offsets)
                paths = [self._follow(mapped, y) for y in self.folds.targets.values]
        except Exception as error:
            return [Trial(params, error) for params in grid]
        held_out, *whole = (np.stack(part, axis=-1) for part in zip(*paths, strict=True))
        fits = [WholeFit(representation, *parts) for parts in zip(*whole, strict=True)]
        return list(map(Trial, grid, held_out, fits))

    def _follow(self, bags: Bags, y: Array) -> tuple[Array, Array, Array]:
        """Return each setting's held-out scores, and its plane and scores on all bags."""
        everything, weights = np.arange(len(y)), self.folds.targets.weights
        splits, held_out = [*self.folds.splits, (everything, everything[:0])], []
        for at in range(0, len(splits), _FOLDS_TOGETHER):
            some = splits[at : at + _FOLDS_TOGETHER]
            masks = np.column_stack([np.bincount(train, minlength=len(y)) for train, _ in some])
            shares = np.tile(weights[:, None] * masks, len(self.kappas))
            batch = EMILBatch(bags, y, shares, defaults.DELTA)
            columns, count = np.repeat(self.kappas, len(some)), len(some)
            path = list(follow_path(batch, columns, self.lams / weights.sum(), defaults.STEPS))
            scores = np.vstack([batch.scores(points, columns).T for points in path])
            held_out += [scores[k::count, test] for k, (_, test) in enumerate(some)]
        planes = np.hstack([np.vstack([points[:-1], batch.intercepts(points)]) for points in path])
        whole = slice(count - 1, None, count)
        return np.hstack(held_out).astype(float), planes.T[whole].astype(float), scores[whole]
