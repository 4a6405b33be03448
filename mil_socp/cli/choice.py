"""From the flags to an estimator, with every flag either used or refused."""

import inspect
from argparse import Namespace
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import get_scorer_names

import mil_socp as ms
from mil_socp.cli.flags import MODELS, SETTINGS, UsageError, flag_name, given, refuse
from mil_socp.estimators.base import Estimator
from mil_socp.exceptions import InputError
from mil_socp.io.tables.groups import read_groups
from mil_socp.loops.loop import Loop
from mil_socp.models.poolings import POOLINGS
from mil_socp.support.catalogue import Listing

_LOOP_FLAGS = ("step", "tol", "max_iter", "time_limit", "restarts")
# The settings that take a file, and the one word that each takes in its place.
_FILE_FLAGS = {"feature_groups": "views", "views": "columns"}


@dataclass(frozen=True)
class Choice:
    """The model that was asked for, and the settings that were given for it, as they were typed."""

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
            if "kernel" not in blank._parameters() or blank.name == "composite":
                refuse(["series"], f"is not used by --model {blank.name}")
            flags.setdefault("kernel", ["gak"])
        for name in (*flags, *given(args, ("method", "solver"))):
            if not blank.takes(name):
                users = ", ".join(other for other in MODELS if cls(other, {}).takes(name))
                refuse([name], f"is not used by --model {blank.name}. It is for {users}")
        settings = {blank._keyword(name): blank._value(name, flags[name]) for name in flags}
        choice = cls(blank.name, settings, args.encoding, args.levels)
        choice._refuse_idle_flags(args, flags)
        if hasattr(choice.checked(), "make_models") and "method" not in own:
            choice.refuse_unless_a_loop_has([choice.loop()])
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

    @property
    def runs_many(self) -> bool:
        """Whether one fit is several runs, which can go side by side."""
        return self.has_folds or bool(self.settings.get("restarts")) or self.takes("n_starts")

    def takes(self, setting: str) -> bool:
        """Tell whether the estimator has this setting."""
        return self._keyword(setting) in self._parameters()

    def estimator(self, names: list[str] | None = None, **more: Any) -> Estimator:
        """Make the estimator for columns with these names, and with those of `more` it takes."""
        groups = {
            name: read_groups(
                path, names, self.encoding, self.levels if name == "feature_groups" else None
            )
            for name, word in _FILE_FLAGS.items()
            if (path := self.settings.get(name, word)) != word
        }
        seed = {"random_state": 0} if self.runs_many else {}
        return replace(self, settings=self.settings | groups)._make(seed | {"names": names} | more)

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

    def refuse_unless_a_loop_has(self, loops: list[Loop]) -> None:
        """Refuse a loop's flag that none of these loops has."""
        known = {field.name for loop in loops for field in fields(loop)}
        unused = [name for name in _LOOP_FLAGS if name in self.settings and name not in known]
        refuse(unused, f"is not used by the loop {type(loops[0]).__name__}")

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
        if name == "kernel_scaling":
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
        if not self.runs_many:
            needs |= dict.fromkeys(("random_state", "n_jobs"), "--restarts, or inner folds")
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
