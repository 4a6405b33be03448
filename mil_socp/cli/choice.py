"""From the flags to an estimator, with every flag either used or refused."""

import inspect
from argparse import Namespace
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer_names

import mil_socp as ms
from mil_socp.cli.flags import MODELS, SETTINGS, UsageError, flag_name, given, refuse
from mil_socp.exceptions import InputError
from mil_socp.io.tables.groups import read_groups
from mil_socp.kernels.named import KERNELS
from mil_socp.loops.loop import Loop
from mil_socp.models.poolings import POOLINGS, PoolingLike
from mil_socp.support.catalogue import Listing
from mil_socp.support.checks import check_choice

_KAPPA_RULES = {"gaussian": "GaussianKappa", "chebyshev": "ChebyshevKappa"}
_POOLINGS = {"top": "TopK", "softmax": "SoftMax"}
_KERNELS_USING = {
    "gamma": ("rbf", "poly", "gak"),
    "degree": ("poly",),
    "coef0": ("poly",),
    "max_basis": ("rbf", "poly", "gak", "usual"),
}
_TUNABLE = ("lam", "C", "norm", "gamma")
_LOOP_FLAGS = ("step", "tol", "max_iter", "time_limit", "restarts")
# The settings that take a file, and the one word that each takes in its place.
_FILE_FLAGS = {"feature_groups": "views", "views": "columns"}


@dataclass(frozen=True)
class Choice:
    """The model that was asked for, and the settings that were given for it."""

    name: str
    settings: dict[str, Any]
    encoding: str | None = None
    levels: list[str | int] | None = None

    @classmethod
    def of(cls, args: Namespace, *, own: Collection[str] = ()) -> "Choice":
        """Check the flags before any data is read. The command acts on its `own` ones itself."""
        blank = cls(args.model or "emil", {})
        flags = given(args, [name for name in SETTINGS if name not in own])
        if args.series is not None:
            if "kernel" not in blank._parameters():
                refuse(["series"], f"is not used by --model {blank.name}")
            flags.setdefault("kernel", ["gak"])
        for name in (*flags, *given(args, ("method", "solver"))):
            if not blank.takes(name):
                users = ", ".join(other for other in MODELS if cls(other, {}).takes(name))
                refuse([name], f"is not used by --model {blank.name}. It is for {users}")
        blank._check_kernel_flags(flags)
        settings = {blank._keyword(name): blank._value(name, flags[name]) for name in flags}
        choice = cls(blank.name, settings, args.encoding, args.levels)
        choice._check_needs(args, flags.keys())
        if choice.is_one_problem and "method" not in own:
            choice.check_loops([choice.loop()])
        elif args.command in ("compare", "inspect") and not choice.is_one_problem:
            raise UsageError(f"--model {choice.name} has no convex subproblem to {args.command}.")
        elif hasattr(getattr(ms, choice.model.estimator), "_check_settings"):
            with _as_usage():
                choice.estimator()._check_settings()
        return choice

    @property
    def model(self) -> Listing:
        """Its entry in the table."""
        return MODELS[self.name]

    @property
    def kernels(self) -> list[str]:
        """The names of the kernels that were asked for."""
        named = self.settings.get("kernel", self.settings.get("kernels", []))
        return [named] if isinstance(named, str) else list(named)

    @property
    def series(self) -> bool:
        """Whether the columns are the steps or the channels of time series."""
        return "gak" in self.kernels

    @property
    def regresses(self) -> bool:
        """Whether it predicts a number."""
        return issubclass(getattr(ms, self.model.estimator), RegressorMixin)

    @property
    def is_one_problem(self) -> bool:
        """Whether one loop minimises one model, which `compare` and `inspect` can look at."""
        return hasattr(getattr(ms, self.model.estimator), "make_models")

    @property
    def tunes(self) -> bool:
        """Whether a fit chooses some of its own settings."""
        return self.model.searches or any(self.settings.get(name) == "auto" for name in _TUNABLE)

    @property
    def has_folds(self) -> bool:
        """Whether a fit cross-validates within itself."""
        return self.tunes or "probability" in self.settings

    @property
    def runs_many(self) -> bool:
        """Whether one fit is several runs, which can go side by side."""
        return self.has_folds or bool(self.settings.get("restarts")) or self.takes("n_starts")

    def takes(self, setting: str) -> bool:
        """Tell whether the model acts on this setting."""
        return self._keyword(setting) in self._parameters() and setting not in self.model.unused

    def estimator(self, names: list[str] | None = None, **more: Any) -> BaseEstimator:
        """Make the estimator for columns with these names, and with those of `more` it takes."""
        settings = dict(self.settings)
        if "pooling" in settings:
            settings["pooling"] = _pooling(settings["pooling"])
        if "poolings" in settings:
            settings["poolings"] = list(map(_pooling, settings["poolings"]))
        for name, word in _FILE_FLAGS.items():
            if settings.get(name, word) != word:
                levels = self.levels if name == "feature_groups" else None
                settings[name] = read_groups(settings[name], names, self.encoding, levels)
        seeded = {"random_state": 0} if self.runs_many else {}
        offered = seeded | {"names": names} | more
        taken = {name: v for name, v in offered.items() if self.takes(name) and v is not None}
        return getattr(ms, self.model.estimator)(**(taken | settings))

    def loop(self, **more: Any) -> Loop:
        """Return the loop that the estimator would run, having checked its settings."""
        # Files of groups have no say in it, and cannot be read before the columns are known.
        kept = {name: value for name, value in self.settings.items() if name not in _FILE_FLAGS}
        estimator = replace(self, settings=kept).estimator(**more)
        with _as_usage():
            estimator._loss()
            return estimator._concrete()._loop()

    def check_loops(self, loops: list[Loop]) -> None:
        """Refuse a loop's flag that none of these loops has."""
        known = {field.name for loop in loops for field in fields(loop)}
        unused = [name for name in _LOOP_FLAGS if name in self.settings and name not in known]
        refuse(unused, f"is not used by the loop {type(loops[0]).__name__}")

    def describe(self) -> str:
        """Name the model and the settings that were given, as flags."""
        values = {
            name: ",".join(map(str, value)) if isinstance(value, list | tuple) else value
            for name, value in self.settings.items()
        }
        flags = (
            flag_name(name) + f" {value}" * (value is not True) for name, value in values.items()
        )
        return " ".join([self.name, *flags])

    def _parameters(self) -> Collection[str]:
        return inspect.signature(getattr(ms, self.model.estimator)).parameters

    def _keyword(self, setting: str) -> str:
        return "kernels" if setting == "kernel" and "kernels" in self._parameters() else setting

    def _value(self, name: str, value: Any) -> Any:
        if name == "kappa":
            return _kappa(value)
        if name == "scoring" and value not in get_scorer_names():
            refuse([name], f"takes a scorer of scikit-learn, such as roc_auc or f1, not {value!r}")
        if name == "kernel_scaling":
            return None if value == "none" else value
        if name not in ("kernel", "method", "solver"):
            return value
        takes_list = name == "kernel" and (self.model.searches or self._keyword(name) != name)
        if len(value) > 1 and not takes_list:
            refuse([name], f"takes one name here, not {len(value)}")
        return value if len(value) > 1 else value[0]

    def _check_needs(self, args: Namespace, flags: Set[str]) -> None:
        """Refuse the flags that mean something only beside another."""
        if args.command in ("compare", "inspect") and self.has_folds:
            why = "auto tries" if self.tunes else "--probability fits"
            why = f"--model {self.name} tries" if self.model.searches else why
            raise UsageError(f"{args.command} looks at one problem, and {why} many.")
        search = "a setting that is auto, or emil-cv"
        if not self.tunes:
            refuse(flags & {"scoring"}, f"needs {search}")
        if not self.has_folds:
            inner = {"cv"} | (given(args, ["split_by"]).keys() if args.command == "fit" else set())
            refuse(inner & {*flags, "split_by"}, f"needs inner folds: --probability, {search}")
        if not self.runs_many:
            refuse(flags & {"random_state", "n_jobs"}, f"needs --restarts, --probability, {search}")
        if self.regresses and self.settings.get("loss") != "epsilon":
            refuse(flags & {"epsilon"}, "needs --loss epsilon")
        pooling = self.settings.get("pooling", "mean" if self.regresses else "ellipsoid")
        if pooling != "ellipsoid":
            refuse(flags & {"kappa"}, "needs --pooling ellipsoid")
        if self.settings.get("feature_groups", "views") == "views":
            refuse(given(args, ["levels"]), "needs a table of groups, as --groups FILE")
        if self.regresses:
            refuse(given(args, ["positive"]), "is for classifiers")

    def _check_kernel_flags(self, flags: dict[str, Any]) -> None:
        kernels = flags.get("kernel", ["auto"] * self.model.searches)
        extra = ["auto"] if self.model.searches else ["usual"] * self.takes("views")
        with _as_usage():
            for kernel in kernels:
                check_choice("--kernel", kernel, [*KERNELS, *extra * (len(kernels) == 1)])
        for name, users in _KERNELS_USING.items():
            if name in flags and not {*users, "auto"} & set(kernels):
                refuse([name], f"needs --kernel {' or '.join(k for k in users if k in KERNELS)}")


@contextmanager
def _as_usage() -> Iterator[None]:
    """Report a setting that an estimator refuses as a wrong flag."""
    try:
        yield
    except InputError as error:
        raise UsageError(error.template) from None


def _pooling(text: str) -> PoolingLike:
    kind, _, number = text.lower().partition(":")
    try:
        if kind in _POOLINGS:
            return getattr(ms, _POOLINGS[kind])(float(number))
        return check_choice("pooling", text.lower(), POOLINGS)
    except ValueError:
        raise UsageError(
            f"--pooling takes {', '.join(POOLINGS)}, top:K with K of 1 or more, or softmax:TAU "
            f"with TAU above 0; not {text!r}."
        ) from None


def _kappa(text: str) -> Any:
    rule, _, number = text.rpartition(":")
    try:
        return getattr(ms, _KAPPA_RULES[rule.lower()])(float(number)) if rule else float(number)
    except (KeyError, ValueError):
        raise UsageError(
            "--kappa takes a number, gaussian:ALPHA or chebyshev:ALPHA, with ALPHA between 0 and "
            f"1; not {text!r}."
        ) from None
