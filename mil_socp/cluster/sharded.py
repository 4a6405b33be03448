"""eMIL over files of bags that stay on a cluster's workers."""

import os
import warnings
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from mil_socp.cluster.connection import TIMEOUT, open_client
from mil_socp.cluster.objective import ShardedObjective
from mil_socp.cluster.pool import ShardPool
from mil_socp.cluster.shard import Coding, ShardSummary
from mil_socp.cluster.start import fit_centres, is_flat, leave_flat_start
from mil_socp.data.labels import positive_class
from mil_socp.data.targets import encode_targets
from mil_socp.estimators.emil import EMILClassifier
from mil_socp.estimators.from_results import check_estimator_kappa, fill_classifier
from mil_socp.exceptions import FitWarning, InputError, Message
from mil_socp.io.folders import SHARD_PATTERN
from mil_socp.loops.result import Result
from mil_socp.models.columns import ColumnMoments
from mil_socp.models.hyperplane import Hyperplane
from mil_socp.models.smoothing import Slope
from mil_socp.support.checks import check_number

# The shards' means of a constant column differ by rounding of about this relative size.
_ROUNDING = 1e-12
# What is left of w = 0 by a descent on the rounded hinge, in units of the margin.
_NO_SPREAD = 3e-3


class ShardedEMIL:
    """The objective of `EMIL` (Eq. 6), as a sum over files that the workers read and keep.

    ``LBFGS().run(model)`` fits it; only w and gradients travel. A shard that is lost with its
    worker is rebuilt from its file. Use it in a ``with`` block, or call `close`.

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
        The class whose bags hold a witness, as for `EMILClassifier`.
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

    def __init__(
        self,
        shards: Any,
        *,
        lam: float = 1.0,
        kappa: Any = 1.0,
        class_weight: Any = None,
        pos_label: Any = None,
        cluster: Any = None,
        timeout: float = TIMEOUT,
        **settings: Any,
    ) -> None:
        self.lam = check_number("lam", lam)
        self.kappa, self.class_weight = check_estimator_kappa(kappa), class_weight
        self.paths = _shard_paths(shards)
        with ExitStack() as stack:
            client = open_client(stack, cluster, None, timeout)
            pool = ShardPool(client, self.paths, self.kappa, settings, timeout)
            stack.callback(pool.close)
            summaries = pool.summarise()
            self.feature_names = _shared_names(summaries)
            self.columns = _pooled_columns(summaries)
            self.n_features = len(self.columns.means)
            coding = self._code_labels(summaries, pos_label)
            self._sum = ShardedObjective(pool, coding, self.lam, self.weights, self.columns)
            self._opened = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """Leave the cluster with the original: a copy only borrows it, as restarts do."""
        return vars(self) | {"_opened": ExitStack()}

    def __repr__(self) -> str:
        return (
            f"ShardedEMIL({self.n_bags} bags in {len(self.paths)} shards, "
            f"{self.n_features} features, lam={self.lam:g})"
        )

    def close(self) -> None:
        """Free the shards, and close any client or cluster that was opened for this model."""
        self._opened.close()

    def objective(self, w: Any, b: float) -> float:
        """Return F (Eq. 6)."""
        return self._sum.objective(w, b)

    def smoothed(self, w: Any, b: float, delta: float) -> Slope:
        """Return F with the hinge's corner rounded over a width `delta`, and its gradient."""
        return self._sum.smoothed(w, b, delta)

    def initial_hyperplane(self) -> Hyperplane:
        """Return the SVM on the centres (Eq. 18), found by descent."""
        return fit_centres(self._sum)

    def leave_origin(self, point: Hyperplane) -> Hyperplane:
        """Return `point`, or a lower one where it sits at the stationary w = 0."""
        return leave_flat_start(self._sum, point)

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
        if is_flat(self.columns, result.solution, _NO_SPREAD):
            text = (
                "The fit ended at w = 0: all the bags have the same score. Try a smaller `lam`, "
                "`class_weight='balanced'`, or standardised columns."
            )
            warnings.warn(Message(text), FitWarning, stacklevel=2)
        return fitted

    def _code_labels(self, summaries: list[ShardSummary], pos_label: Any) -> Coding:
        counts: Counter[Any] = Counter()
        for summary in summaries:
            counts.update(summary.counts)
            if len(counts) > 2:
                raise InputError(
                    f"ShardedEMIL takes two classes, but with {summary.path} the labels include "
                    f"{list(counts)[:5]}."
                )
        # A file of one class may read as numbers where another reads as text.
        has_text = any(isinstance(label, str) for label in counts)
        labels = sorted(counts, key=str) if has_text else sorted(counts)
        sizes = np.array([counts[label] for label in labels])
        targets = encode_targets(
            labels, len(labels), "bag", class_weight=self.class_weight, sample_weight=sizes
        )
        self.classes, self.weights, self.n_bags = targets.classes, targets.weights, int(sizes.sum())
        self.pos_label = positive_class(np.asarray(self.classes), pos_label)
        self._named_positive = pos_label
        signs = np.where(self.classes == self.pos_label, 1.0, -1.0)
        return dict(zip(labels, zip(signs, targets.weights / sizes, strict=True), strict=True))


def _shard_paths(shards: Any) -> list[str]:
    if isinstance(shards, str | os.PathLike):
        folder = Path(shards).expanduser()
        shards = sorted(folder.glob(SHARD_PATTERN)) if folder.is_dir() else [folder]
    given = list(shards) if np.iterable(shards) else [shards]
    if not given:
        raise InputError(f"There are no shards. Give files, or a folder of {SHARD_PATTERN} files.")
    if not all(isinstance(path, str | os.PathLike) for path in given):
        raise InputError("shards must be paths of files. write_shards makes them from bags.")
    # A worker has a working folder of its own.
    paths = [os.path.abspath(os.path.expanduser(path)) for path in given]
    path, uses = Counter(paths).most_common(1)[0]
    if uses > 1:
        raise InputError(f"The shard {path} is listed {uses} times.")
    return paths


def _shared_names(summaries: list[ShardSummary]) -> list[str] | None:
    """Return the features' names, and refuse shards whose columns differ."""
    first = next((summary for summary in summaries if summary.feature_names), summaries[0])
    for summary in summaries:
        width, own = len(first.columns.means), len(summary.columns.means)
        if own != width:
            raise InputError(
                f"{summary.path} has {own} features, but {first.path} has {width}. "
                "For sparse text, give the width as `n_features=`."
            )
        if summary.feature_names and summary.feature_names != first.feature_names:
            raise InputError(
                f"{summary.path} and {first.path} differ in their columns' names or order. "
                "List the columns with `features=`."
            )
    return first.feature_names


def _pooled_columns(summaries: list[ShardSummary]) -> ColumnMoments:
    sizes = np.array([sum(summary.counts.values()) for summary in summaries])
    shares = sizes / sizes.sum()
    own_means = np.array([summary.columns.means for summary in summaries])
    within = np.array([summary.columns.variances for summary in summaries])
    means = shares @ own_means
    variances = shares @ (within + (own_means - means) ** 2)
    return ColumnMoments(means, np.where(variances > (_ROUNDING * means) ** 2, variances, 0.0))
