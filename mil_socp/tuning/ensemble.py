"""Try every λ and pooling in every representation. One that fails does not lose the others."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed, effective_n_jobs
from tqdm.auto import tqdm

from mil_socp.data.bags import Bags
from mil_socp.models.poolings import PoolingLike, as_pooling
from mil_socp.support.resources import blas_threads_for, return_as
from mil_socp.support.types import Array, Indices
from mil_socp.tuning.batch import EMILBatch, Mapper, Path, Variant
from mil_socp.tuning.folds import Folds, fit_sigmoids
from mil_socp.tuning.representation import Plan
from mil_socp.tuning.search import Trial

# Five folds and the fit on all bags share each pass over the data. More would only cost memory.
_FOLDS_TOGETHER = 6
# From this many instances on, so many poolings go on from the middle of the first path and its end.
_MANY_INSTANCES, _KEPT_POOLINGS = 5000, (3, 2)
# A setting whose held-out log loss is this far above the best one's has missed what that one found.
MOST_EXTRA_LOSS = 0.2
# In bags of this many instances, witnesses may be too rare to show in the means.
_LARGE_BAG = 200
# Wider features cost too much to decompose, for the start along the widest line.
_MOST_FEATURES = 2560
# With `max_basis="auto"`, a kernel map has about this many numbers, within these widths.
_MAP_NUMBERS, _MAP_WIDTHS = 2_000_000, (200, 500)
# Scores that do not rise with the class keep this deviation as log-odds, and so their order.
_LEAST_LOG_ODDS = 1e-3


@dataclass(frozen=True, eq=False)
class TunedModel:
    """One of the eMIL models that a search kept. It gives a bag the log-odds slope · f + offset.

    Attributes
    ----------
    representation : str
        A key of the search's `representations_`, whose features `coef` weighs.
    lam, kappa : float
    coef : ndarray of shape (n_problems, n_components)
    intercept : ndarray of shape (n_problems,)
    pooling : str or Pooling
        `kappa` is 1 unless this is "ellipsoid".
    start : {"means", "widest"}
        The fit to the bags' means, or the line along which one class's bags are widest.
    pos_label
        Of two classes, the one in which this model seeks witnesses, and for which f is high.
    slope, offset : ndarray of shape (n_problems,)
        Fitted on held-out scores. The slope is negative where `pos_label` is not the search's.
    """

    representation: str
    lam: float
    kappa: float
    coef: Array
    intercept: Array
    pooling: PoolingLike = "ellipsoid"
    start: str = "means"
    pos_label: Any = None
    slope: Array | float = 1.0
    offset: Array | float = 0.0

    def pooled(self, z: Array, offsets: Indices) -> tuple[Array, Array, Array]:
        """Return the bags' log-odds, and the instances' log-odds and shares, from their w·x."""
        pool, b = as_pooling(self.pooling, self.kappa), self.intercept
        pairs = [pool(column, offsets) for column in z.T]
        values, shares = map(np.column_stack, zip(*pairs, strict=True))
        return self.slope * (values + b) + self.offset, self.slope * (z + b) + self.offset, shares


@dataclass(frozen=True, eq=False)
class EnsembleSearch:
    """A grid, with falling `lams`, and the bags and folds that it is tried on.

    A trial holds out log-odds. Its `fit`, on all bags, is the model, its representation, and the
    bags' log-odds.
    """

    bags: Bags
    folds: Folds
    lams: Array
    max_basis: int | str | None
    seed: int

    def run(
        self, plans: dict[str, Plan], variants: list[Variant], n_jobs: int | None, progress: bool
    ) -> list[Trial]:
        """Return a trial for each representation, λ and variant that was reached, in that order.

        Jobs share out the representations. On many instances the first goes alone, with its runs
        in threads, and prunes the variants. Their number changes nothing.
        """
        bags, waiting, trials = self.bags, list(plans.items()), []
        sharp = [one for one in variants if one.pool.kind not in ("mean", "ellipsoid")]
        is_large = bags.sizes.mean() >= _LARGE_BAG and bags.n_features <= _MOST_FEATURES
        if is_large and waiting[0][1].scaling == "damped":
            variants = variants + [replace(one, start="widest") for one in sharp]
        with blas_threads_for(0), tqdm(None, "Search", len(plans), disable=not progress) as bar:
            if bags.offsets[-1] >= _MANY_INSTANCES:
                count = min(effective_n_jobs(n_jobs), cpu_count())
                with ThreadPoolExecutor(count, initializer=np.seterr, initargs=("ignore",)) as pool:
                    mapper = pool.map if count > 1 else map
                    trials = self._attempt(*waiting.pop(0), variants, mapper, prunes=True)
                bar.update()
            tasks = (delayed(self._attempt)(name, plan, variants) for name, plan in waiting)
            for found in Parallel(n_jobs, prefer="threads", return_as=return_as())(tasks):
                trials += found
                bar.update()
        return trials

    def _attempt(
        self, name: str, plan: Plan, live: list[Variant], mapper: Mapper = map, prunes: bool = False
    ) -> list[Trial]:
        live = [one for one in live if one.is_mean] if plan.on_means else live
        try:
            with blas_threads_for(0), np.errstate(all="ignore"):
                return list(self._follow(name, plan, live, mapper, prunes)) if live else []
        except Exception as error:
            settings = (self._params(name, *at) for at in product(self.lams, live))
            return [Trial(self.folds, params, error) for params in settings]

    def _follow(
        self, name: str, plan: Plan, live: list[Variant], mapper: Mapper, prunes: bool
    ) -> Iterator[Trial]:
        """Yield the trials in one representation. Where it `prunes`, it changes `live` in place."""
        targets, splits, basis = self.folds.targets, self.folds.splits, self.max_basis
        if isinstance(basis, str):
            basis = int(np.clip(_MAP_NUMBERS // self.bags.offsets[-1], *_MAP_WIDTHS))
        fitted, runs = plan.fit(self.bags, targets.sample_weights, basis, self.seed)
        # The last fold has all the bags.
        weights = np.array([*(targets.only(train).weights for train, _ in splits), targets.weights])
        groups = np.split(weights, range(_FOLDS_TOGETHER, len(weights), _FOLDS_TOGETHER))
        paths = [[Path(EMILBatch(runs, y, w, mapper)) for w in groups] for y in targets.values]
        # A fold's intercept follows its share of positives, which falls as the held-out one rises.
        positive, extra = targets.values.T > 0, targets.weights.mean()
        priors = np.log((weights @ positive + extra) / (weights @ ~positive + extra))[:, None, None]
        least, last = dict.fromkeys(live, np.inf), len(self.lams)
        checks = dict(zip(((last + 1) // 2, last), _KEPT_POOLINGS, strict=True)) if prunes else {}
        for step, lam in enumerate(self.lams, 1):
            ends = [[path.advance(lam / weights[-1].sum(), live) for path in row] for row in paths]
            planes = np.stack([row[-1][0][:, -1] for row in ends], axis=-1).astype(float)
            scores = np.stack([np.hstack([end[1] for end in row]) for row in ends], axis=-1)
            by_fold = scores.swapaxes(0, 1) - (priors - priors[-1])
            held_out = np.hstack([by_fold[k][:, test] for k, (_, test) in enumerate(splits)])
            for k, (slope, offset) in enumerate(zip(*self._lines(held_out), strict=True)):
                one, plane = live[k], live[k].sign * planes[k]
                own = {"coef": plane[:-1].T, "intercept": plane[-1], "offset": offset}
                params = self._params(name, lam, one)
                model = TunedModel(**params, **own, slope=one.sign * slope)
                fit = model, fitted, slope * by_fold[-1, k] + offset
                yield (trial := Trial(self.folds, params, slope * held_out[k] + offset, fit))
                least[one] = min(least[one], trial.loss)
            if step in checks:
                # A widest start may show its worth only at a small λ, so it is not ranked early.
                ranked = [v for v in live if not v.is_mean and (v.start == "means" or step == last)]
                worse = sorted(ranked, key=least.__getitem__)[checks[step] :]
                reach = min(least.values()) + MOST_EXTRA_LOSS
                live[:] = [v for v in live if v.is_mean or (v not in worse and least[v] <= reach)]

    def _lines(self, held_out: Array) -> tuple[Array, Array]:
        """Return the slopes, all above zero, and the offsets that make log-odds of these scores."""
        weights = self.folds.targets.weights
        slopes, offsets = fit_sigmoids(self.folds, held_out, weights / weights.mean())
        least = (slopes == 0) * _LEAST_LOG_ODDS / np.maximum(held_out.std(axis=1), _LEAST_LOG_ODDS)
        return slopes + least, offsets - least * held_out.mean(axis=1)

    def _params(self, name: str, lam: float, variant: Variant) -> dict[str, Any]:
        targets = self.folds.targets
        params = {"representation": name, "lam": float(f"{lam:.12g}"), "kappa": variant.kappa}
        params |= {"pooling": variant.pooling, "start": variant.start}
        if targets.classes is not None and len(targets.classes) == 2:
            params["pos_label"] = targets.classes.tolist()[int(variant.sign == targets.sign)]
        return params
