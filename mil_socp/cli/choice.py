"""From the flags to an estimator, with every flag either used or refused."""

import inspect
from argparse import Namespace
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import get_scorer_names

import mil_socp as ms
from mil_socp.cli.flags import MODELS, SETTINGS, UsageError, flag_name, given, refuse
from mil_socp.cli.reading import Data, has_views
from mil_socp.estimators.base import Estimator
from mil_socp.exceptions import FileFormatError, InputError
from mil_socp.io.folders import is_shard_folder
from mil_socp.io.tables.groups import read_groups
from mil_socp.loops.loop import Loop
from mil_socp.models.poolings import POOLINGS
from mil_socp.support.catalogue import Listing

_FILE_FLAGS = ("feature_groups", "views")


@dataclass(frozen=True)
class Choice:
    """The model that was asked for, and the settings that were given for it, as they were typed."""

    name: str
    settings: dict[str, Any]
    encoding: str | None = None
    levels: list[str | int] | None = None
    own: Collection[str] = ()

    @classmethod
    def of(cls, args: Namespace, *, own: Collection[str] = (), numeric: bool = False) -> "Choice":
        """Check the flags before any data is read. The command acts on its `own` ones itself.

        With no --model, the flags choose one, and so does a target that proved to be `numeric`.
        """
        flags = given(args, [name for name in SETTINGS if name not in own])
        if survival := given(args, ("time", "event")):
            flags.setdefault("loss", "cox")
        blank = cls(args.model or _default_model(args, flags, numeric), {})
        if not args.model and blank.name not in ("emil", "emil-cv") and _may_search(args):
            flags.setdefault("lam" if blank.model.unit == "bag" else "C", "auto")
        if survival and not blank.regresses:
            refuse(survival, "is for emil-regressor, mkl-regressor and ckl-regressor")
        if args.series is not None:
            if "kernel" not in blank._parameters() or blank.name == "composite":
                refuse(["series"], f"is not used by --model {blank.name}")
            flags.setdefault("kernel", ["gak"])
        for name in (*flags, *given(args, ("method", "solver"))):
            if not blank.takes(name):
                users = ", ".join(other for other in MODELS if cls(other, {}).takes(name))
                refuse([name], f"is not used by --model {blank.name}. It is for {users}")
        settings = {blank._keyword(name): blank._value(name, flags[name]) for name in flags}
        choice = cls(blank.name, settings, args.encoding, args.levels, own)
        choice._refuse_idle_flags(args, flags)
        return choice

    @property
    def model(self) -> Listing:
        """Its entry in the catalogue."""
        return MODELS[self.name]

    @property
    def series(self) -> bool:
        """Whether the columns are the steps or the channels of time series."""
        kernels = self.settings.get(self._keyword("kernel"), ())
        return "gak" in ([kernels] if isinstance(kernels, str) else kernels)

    @property
    def regresses(self) -> bool:
        """Whether it predicts a number."""
        return issubclass(getattr(ms, self.model.estimator), RegressorMixin)

    @property
    def has_folds(self) -> bool:
        """Whether a fit cross-validates within itself."""
        tunes = self.model.searches or bool(self.checked()._auto_settings())
        return tunes or "probability" in self.settings

    def takes(self, setting: str) -> bool:
        """Tell whether the estimator has this setting."""
        return self._keyword(setting) in self._parameters()

    def estimator(self, data: Data, **more: Any) -> Estimator:
        """Make the estimator for these columns, with those of `more` that it takes."""
        found: dict[str, Any] = {}
        names, views, width = data.feature_names, data.reading.get("views"), data.counts["features"]
        if (path := self.settings.get("views", "columns")) != "columns":
            # In a table, a number is a name if a column has it. Columns in no view stay unused.
            views = found["views"] = read_groups(path, None, self.encoding)
            if names and not path.lower().endswith(".json"):
                known = set(names)
                views |= {k: [str(m) if str(m) in known else m for m in views[k]] for k in views}
        if (path := self.settings.get("feature_groups", "views")) != "views":
            found["feature_groups"] = groups = read_groups(path, None, self.encoding, self.levels)
            # Its members are columns, unless they are all views, or none is and there are kernels.
            with suppress(*[FileFormatError] * ("kernels" in self.settings)):
                if not set(_members(groups)) <= set(views or ()):
                    found["feature_groups"] = read_groups(path, names, self.encoding, self.levels)
        if data.covariates:
            found["covariates"] = list(range(width, width + len(data.covariates)))
        offered = {"names": data.columns, "views": views, "random_state": 0}
        return replace(self, settings=self.settings | found)._make(offered | more)

    def checked(self, **more: Any) -> Estimator:
        """Make it without its files of groups, and report a setting it refuses as a wrong flag."""
        kept = {name: value for name, value in self.settings.items() if name not in _FILE_FLAGS}
        estimator = replace(self, settings=kept)._make(more)
        try:
            estimator._check_settings()
        except InputError as error:
            raise UsageError(error.template) from None
        return estimator

    def loop(self, **more: Any) -> Loop:
        """Return the loop that the estimator would run."""
        return self.checked(**more)._concrete()._make_loop()

    def describe(self) -> str:
        """Name the model and the settings that were given, as flags."""
        words = [self.name]
        for name, value in self.settings.items():
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            words += [flag_name(name)] if value is True else [flag_name(name), text]
        return " ".join(words)

    def _make(self, offered: dict[str, Any]) -> Estimator:
        settings = {name: v for name, v in offered.items() if self.takes(name) and v is not None}
        settings |= self.settings
        if "pooling" in settings:
            settings["pooling"] = _pooling(settings["pooling"])
        if "poolings" in settings:
            settings["poolings"] = list(map(_pooling, settings["poolings"]))
        return getattr(ms, self.model.estimator)(**settings)

    def _parameters(self) -> Collection[str]:
        return inspect.signature(getattr(ms, self.model.estimator)).parameters

    def _keyword(self, setting: str) -> str:
        return "kernels" if setting == "kernel" and "kernels" in self._parameters() else setting

    def _value(self, name: str, value: Any) -> Any:
        if name == "kappa":
            kinds = {"": float, "gaussian": ms.GaussianKappa, "chebyshev": ms.ChebyshevKappa}
            forms = "a number, gaussian:ALPHA or chebyshev:ALPHA, with ALPHA between 0 and 1"
            return _rule(name, value, kinds, forms)
        if name == "scoring" and value not in get_scorer_names():
            refuse([name], f"takes a scorer of scikit-learn, such as roc_auc or f1, not {value!r}")
        if name in ("kernel_scaling", "group_weights"):
            return None if value == "none" else value
        if name not in ("kernel", "method", "solver"):
            return value
        takes_list = name == "kernel" and (self.model.searches or self._keyword(name) != name)
        if len(value) > 1 and not takes_list:
            refuse([name], f"takes one name here, not {len(value)}")
        return value if len(value) > 1 else value[0]

    def _refuse_idle_flags(self, args: Namespace, flags: Collection[str]) -> None:
        """Refuse the flags that mean something only beside another."""
        needs = self.checked()._idle_settings()
        for name in (name for name in flags if name in needs):
            refuse([name], f"needs {needs[name]}")
        if self.settings.get("feature_groups", "views") == "views":
            refuse(given(args, ["levels"]), "needs a table of groups, as --groups FILE")
        if self.regresses:
            refuse(given(args, ["positive"]), "is for classifiers")
        if args.command in ("compare", "inspect"):
            if self.has_folds:
                raise UsageError(f"{args.command} looks at one problem, and this fit solves many.")
            if not hasattr(self.checked(), "make_models"):
                raise UsageError(f"--model {self.name} has no convex subproblem to {args.command}.")


def _default_model(args: Namespace, flags: dict[str, Any], numeric: bool) -> str:
    """Name the model that tunes itself on this kind of data, unless a flag asks for `emil`."""
    suffix = "-regressor" * (numeric or flags.get("loss") in ("squared", "epsilon", "cox"))
    if has_views(args):
        return ("ckl" if flags.keys() & {"feature_groups", "p", "q"} else "mkl") + suffix
    suits = args.standardise is None and all(map(Choice("emil-cv", {}).takes, flags))
    return "emil" + (suffix or "-cv" * (suits and _may_search(args)))


def _may_search(args: Namespace) -> bool:
    """Tell whether the command can run a search, which needs many fits and every instance."""
    is_large = getattr(args, "stream", None) or is_shard_folder(args.data)
    return args.command in ("fit", "cv") and not is_large


def _members(groups: object) -> list[object]:
    inner = list(groups.values()) if isinstance(groups, dict) else groups
    return [leaf for one in inner for leaf in _members(one)] if isinstance(inner, list) else [inner]


def _pooling(text: str) -> object:
    forms = f"{', '.join(POOLINGS)}, top:K with K of 1 or more, or softmax:TAU with TAU above 0"
    kinds = {"top": ms.TopK, "softmax": ms.SoftMax}
    return text.lower() if text.lower() in POOLINGS else _rule("pooling", text, kinds, forms)


def _rule(flag: str, text: str, kinds: Mapping[str, Callable[[float], Any]], forms: str) -> object:
    """Make what KIND:NUMBER stands for."""
    kind, _, number = text.lower().rpartition(":")
    try:
        return kinds[kind](float(number))
    except (KeyError, ValueError):
        raise UsageError(f"--{flag} takes {forms}; not {text!r}.") from None
