"""eMIL over files of bags that stay on a cluster's workers."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mil_socp.cluster.connection import ClusterError, ClusterLike, open_client, require_workers
from mil_socp.data.segments import stack_rows
from mil_socp.data.targets import encode_targets, positive_class
from mil_socp.estimators.bags import Summarised, check_estimator_kappa
from mil_socp.estimators.emil import EMILClassifier, fill_classifier
from mil_socp.evaluation.workers import recorded_warnings
from mil_socp.exceptions import FileFormatError, FitWarning, InputError, warn_caller
from mil_socp.io.bag_files import read_bags
from mil_socp.io.folders import SHARD_PATTERN
from mil_socp.io.tables.source import FilePath
from mil_socp.loops.lbfgs import LBFGS
from mil_socp.loops.loop import Result
from mil_socp.models.ellipsoids import Ellipsoids, Kappa
from mil_socp.models.emil import EMIL
from mil_socp.models.hyperplane import ColumnMoments, Hyperplane, Slope, as_hyperplane, check_normal
from mil_socp.models.losses import Entrywise, Hinge
from mil_socp.models.scores import column_moments
from mil_socp.support.checks import check_number
from mil_socp.support.types import Array

_Answer = TypeVar("_Answer")
# The positive label in an array of one, and the weight of a negative and of a positive bag.
Coding = tuple[NDArray[Any], Array]
# The shards' means of a constant column differ by rounding of about this relative size.
_CONSTANT_TOL = 1e-12
# What is left of w = 0 by a descent on the rounded hinge, in units of the margin.
_NO_SPREAD = 3e-3
# The most bytes of each class's ellipsoids that the client takes, to fit the start.
_SAMPLE_BYTES = 2**24
_POLL_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Shard:
    """What is kept of one file. The client has a copy of all but the ellipsoids."""

    path: str
    modified: int
    feature_names: list[str] | None
    columns: ColumnMoments
    y: NDArray[Any]
    ellipsoids: Ellipsoids
    warnings: list[Warning]

    @classmethod
    def read(cls, path: str, kappa: Kappa, settings: dict[str, Any]) -> "Shard":
        """Read the file, and keep no instances."""
        with recorded_warnings() as said:
            data = read_bags(path, **settings)
        if data.y is None:
            raise FileFormatError(f"{path}: the bags have no labels. Name them with `label=`.")
        shapes, modified = Ellipsoids.from_stream(data.bags, kappa=kappa), os.stat(path).st_mtime_ns
        return cls(path, modified, data.feature_names, column_moments(shapes), data.y, shapes, said)

    def __sizeof__(self) -> int:
        """Tell Dask the true size, so that it brings tasks to the shard and not the reverse."""
        return 8 * int(self.ellipsoids.centres.size + self.ellipsoids.factors.rows.size)

    def datafit(self, coding: Coding) -> Entrywise:
        """Return the hinge loss of these bags."""
        positive, weights = coding
        # A file of one class may read as numbers where another reads as text.
        hit = self.y.astype(positive.dtype) == positive
        return Entrywise(Hinge(), 2.0 * hit - 1, weights[1 * hit])

    def sample(self, coding: Coding, size: float) -> tuple[Ellipsoids, Array, Array]:
        """Return `size` bytes of each class's bags, their signs, and weights with its total."""
        most, own = int(size * len(self.y) / self.__sizeof__()) + 1, self.datafit(coding)
        order, codes = np.random.default_rng(0).permutation(len(self.y)), 1 * (own.y > 0)
        which = np.sort(np.concatenate([order[codes[order] == k][:most] for k in (0, 1)]))
        stands_for = np.maximum(np.bincount(codes) / most, 1)[codes]
        return self.ellipsoids.take(which), own.y[which], (stands_for * own.weights)[which]


class ShardedEMIL(AbstractContextManager["ShardedEMIL"]):
    """The objective of `EMIL` (Eq. 6), as a sum over files that the workers read and keep.

    ``LBFGS().run(model)`` fits it. After a sample of the ellipsoids for the start, only w and
    gradients travel. Dask rebuilds from its file a shard that is lost with its worker. Use it in
    a ``with`` block, or call `close`.

    Parameters
    ----------
    shards : sequence of paths, or a folder that `write_shards` filled
        Files that `read_bags` reads, at paths that every worker can see. A bag lies whole in one
        of them. A file may hold one class only.
    lam : float
        λ, above zero.
    kappa : float or function of a bag
    class_weight : dict or "balanced", optional
    pos_label : label, optional
        The class whose bags hold a witness. By default it is found as by `EMILClassifier`.
    cluster, timeout
        As for `connect`.
    **settings
        For `read_bags`, such as `label` and `bag`.

    Attributes
    ----------
    classes : ndarray of shape (2,)
        The two labels, sorted.
    pos_label : label
        The positive one of them.
    paths : list of str
    n_bags, n_features : int
    feature_names : list of str or None
    weights : ndarray of shape (2,)
        The total weight of each class.
    """

    holds_connection = True

    def __init__(
        self,
        shards: FilePath | Iterable[FilePath],
        *,
        lam: float = 1.0,
        kappa: Kappa = 1.0,
        class_weight: Any = None,
        pos_label: Any = None,
        cluster: ClusterLike = None,
        timeout: float = 5.0,
        **settings: Any,
    ) -> None:
        self.lam = check_number("lam", lam)
        self.kappa, self.class_weight = check_estimator_kappa(kappa), class_weight
        self.paths, self._named_positive = _shard_paths(shards), pos_label
        self._modified: dict[str, int] = {}
        self._read = partial(Shard.read, kappa=self.kappa, settings=settings)
        self._groups, self._timeout = list[Any](), timeout
        with ExitStack() as stack:
            self._client: Any = open_client(stack, cluster, None, timeout)
            self._n_groups = min(sum(self._client.nthreads().values()), len(self.paths))
            summaries = self._map(lambda s: replace(s, ellipsoids=s.ellipsoids.take(np.arange(0))))
            self._modified = {summary.path: summary.modified for summary in summaries}
            for said in (said for summary in summaries for said in summary.warnings):
                warn_caller(said.args[0], type(said))
            self.feature_names, self.columns = _pooled_columns(summaries)
            self.n_features = len(self.columns.means)
            self._coding = self._code_labels(summaries, pos_label)
            self._opened = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"ShardedEMIL({self.n_bags} bags in {len(self.paths)} shards, lam={self.lam:g})"

    def close(self) -> None:
        """Free the shards, and close any client or cluster that was opened for this model."""
        self._client, self._groups = None, []
        self._opened.close()

    def objective(self, w: ArrayLike, b: float) -> float:
        """Return F (Eq. 6)."""
        w, coding = check_normal(w, self.n_features), self._coding
        losses = self._map(lambda shard: shard.datafit(coding).value(shard.ellipsoids.scores(w, b)))
        return float(sum(losses) + 0.5 * self.lam * w @ w)

    def smoothed(self, w: ArrayLike, b: float, delta: float) -> Slope:
        """Return F with the hinge's corner rounded over a width `delta`, and its gradient."""
        w, coding = check_normal(w, self.n_features), self._coding
        parts = self._map(lambda own: own.ellipsoids.smoothed(own.datafit(coding), w, b, delta))
        value, normal, bias = map(sum, zip(*parts, strict=True))
        return Slope(value + self.lam / 2 * float(w @ w), normal + self.lam * w, bias)

    def initial_hyperplane(self) -> Hyperplane:
        """Return the fit to a sample of each class, which is made on the client."""
        sample, y, weights = self._sample(self._coding)
        model = EMIL(sample, y, lam=self.lam, weights=weights)
        return as_hyperplane(LBFGS(tol=1e-3, warn=False).run(model), self.n_features)

    def classifier(self, result: Result) -> EMILClassifier:
        """Turn a run on this model into an `EMILClassifier`, which needs no cluster.

        Parameters
        ----------
        result : Result
            What `LBFGS` gave.
        """
        unfitted = EMILClassifier(
            lam=self.lam, kappa=self.kappa, method="lbfgs", class_weight=self.class_weight
        )
        names = self.feature_names
        fitted = fill_classifier(unfitted, [result], self.classes, self.n_features, names)
        fitted.pos_label, fitted.pos_label_ = self._named_positive, self.pos_label
        if np.sqrt(result.solution.w**2 @ self.columns.variances) <= _NO_SPREAD:
            advice = "Try a smaller `lam`, `class_weight='balanced'`, or standardised columns."
            warn_caller(f"The fit ended at w = 0: all bags score the same. {advice}", FitWarning)
        return fitted

    def _map(self, function: Callable[[Shard], _Answer]) -> list[_Answer]:
        """Return the function of each shard, in order, at the cost of one task a worker thread."""
        from distributed import wait

        if (client := self._client) is None:
            raise ClusterError("This ShardedEMIL is closed, so its shards are gone. Make another.")
        read, modified, count, futures = self._read, self._modified, self._n_groups, list[Any]()

        def call(group: list[Shard]) -> list[_Answer]:
            for own in group:
                if modified.get(own.path, own.modified) != own.modified:
                    raise FileFormatError(f"{own.path} has changed since this model read it.")
            return list(map(function, group))

        while True:
            # Client.restart cancels every future, and so does the loss of the scheduler.
            if not self._groups or any(f.cancelled() for f in self._groups + futures):
                require_workers(client, self._timeout)
                groups = [self.paths[j::count] for j in range(count)]
                self._groups = client.map(lambda own: list(map(read, own)), groups, pure=False)
                futures = []
            futures = futures or client.map(call, self._groups, pure=False)
            with suppress(TimeoutError, CancelledError), client.as_current():
                wait(futures, timeout=_POLL_SECONDS)
                by_group = client.gather(futures)
                return [by_group[k % count][k // count] for k in range(len(self.paths))]
            require_workers(client, self._timeout)

    def _code_labels(self, shards: list[Shard], pos_label: Any) -> Coding:
        y = np.concatenate([shard.y for shard in shards])
        if len(firsts := np.sort(np.unique(y, return_index=True)[1])) > 2:
            path = np.repeat(self.paths, [len(shard.y) for shard in shards])[firsts[2]]
            raise InputError(f"ShardedEMIL takes two classes, but with {path} comes a third.")
        targets = encode_targets(y, len(y), "bag", class_weight=self.class_weight)
        self.classes, self.n_bags = np.asarray(targets.classes), len(y)
        self.weights = np.bincount(targets.codes, targets.weights)
        each = self.weights / np.bincount(targets.codes)
        self.pos_label = positive_class(self.classes, pos_label)
        if self.pos_label is None:
            sample, signs, weights = self._sample((self.classes[1:], each))
            both_ways = EMILClassifier(lam=self.lam, kappa=self.kappa, method="lbfgs", tol=1e-3)
            labels = self.classes[1 * (signs > 0)]
            self.pos_label = both_ways._choose_positive(Summarised(sample, None), labels, weights)
        is_positive = self.classes == self.pos_label
        return self.classes[is_positive], each[np.argsort(is_positive)]

    def _sample(self, coding: Coding) -> tuple[Ellipsoids, Array, Array]:
        draw = partial(Shard.sample, coding=coding, size=_SAMPLE_BYTES / len(self.paths))
        shapes, y, weights = zip(*self._map(draw), strict=True)
        factors = [factor for part in shapes for factor in part.factors]
        sample = Ellipsoids.from_moments(stack_rows([s.centres for s in shapes]), factors=factors)
        return sample, np.concatenate(y), np.concatenate(weights)


def _shard_paths(shards: Any) -> list[str]:
    if isinstance(shards, str | os.PathLike):
        folder = Path(shards).expanduser()
        shards = sorted(folder.glob(SHARD_PATTERN)) if folder.is_dir() else [folder]
    given = list(shards) if np.iterable(shards) else []
    if not given or not all(isinstance(path, str | os.PathLike) for path in given):
        raise InputError(f"There are no shards. Give paths, or a folder of {SHARD_PATTERN} files.")
    # A worker has a working folder of its own.
    paths = [os.path.abspath(os.path.expanduser(path)) for path in given]
    path, uses = Counter(paths).most_common(1)[0]
    if uses > 1:
        raise InputError(f"The shard {path} is listed {uses} times.")
    return paths


def _pooled_columns(shards: list[Shard]) -> tuple[list[str] | None, ColumnMoments]:
    """Return the features' names and moments, and refuse shards whose columns differ."""
    first = next((shard for shard in shards if shard.feature_names), shards[0])
    for shard in shards:
        width, names = len(shard.columns.means), shard.feature_names
        if width != len(first.columns.means) or names not in (None, first.feature_names):
            raise InputError(
                f"{shard.path} has {width} features, whose number, names or order differ from "
                f"{first.path}'s. List them with `features=`, or for sparse text `n_features=`."
            )
    sizes = [len(shard.y) for shard in shards]
    own, within = np.swapaxes([(s.columns.means, s.columns.variances) for s in shards], 0, 1)
    means = np.average(own, 0, sizes)
    variances = np.average(within + (own - means) ** 2, 0, sizes)
    variances[variances <= (_CONSTANT_TOL * means) ** 2] = 0
    return first.feature_names, ColumnMoments(means, variances)
