"""Checks of settings, labels and optional packages, with messages that name the cause."""

import difflib
import importlib
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pandas import isna

from mil_socp.exceptions import InputError, MissingDependencyError
from mil_socp.support.types import Array, Seed


def check_number(name: str, value: object, *, allow_zero: bool = False) -> float:
    """Return `value` as a float if it is finite and above zero (or zero, where allowed)."""
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and (number > 0 or (allow_zero and number == 0)):
            return number
    bound = "of zero or more" if allow_zero else "above zero"
    raise InputError(f"{_named(name)} must be a finite number {bound}, not {value!r}.")


def check_share(name: str, value: object, *, allow_one: bool = False) -> float:
    """Return `value` as a float if it is above zero, and below one (or one, where allowed)."""
    if (share := check_number(name, value)) < 1 or (allow_one and share == 1):
        return share
    raise InputError(f"{_named(name)} is a share, so it must lie between 0 and 1, not {value!r}.")


def check_count(name: str, value: object, *, least: int = 1) -> int:
    """Return `value` as an int if it is a whole number of at least `least`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise InputError(f"{_named(name)} must be a whole number of at least {least}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` if it is one of `choices`; otherwise list them and the nearest."""
    if isinstance(value, str) and value in choices:
        return value
    nearest = difflib.get_close_matches(str(value), list(choices), n=1)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(map(repr, choices))
    raise InputError(f"{_named(name)} must be one of {listed}, not {value!r}.{guess}")


def is_word(setting: object, word: str) -> bool:
    """Tell whether a setting is this word, where it may also be an array."""
    return isinstance(setting, str) and setting == word


def check_seed(random_state: Seed) -> np.random.Generator:
    """Return the generator that a seed, a generator or None means."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise InputError(f"`random_state` must be a seed or None, not {random_state!r}.") from None


def check_weights(
    weights: ArrayLike | None, count: int, unit: str, *, name: str = "weights"
) -> Array:
    """Return a copy of `weights` as `count` finite numbers of zero or more. None gives ones."""
    if weights is None:
        return np.ones(count)
    try:
        values = np.asarray(weights).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{_named(name)} must be numbers: {error}") from None
    if values.ndim == 0:
        values = np.full(count, values)
    if values.shape != (count,):
        raise InputError(
            f"{_named(name)} must hold one number for each of the {count} {unit}s, "
            f"but has shape {values.shape}."
        )
    wrong = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
    if wrong.size:
        raise InputError(
            f"{_named(name)} must be finite and not negative, "
            f"but {unit} {wrong[0]} has {values[wrong[0]]}."
        )
    return values


def _named(name: str) -> str:
    """Mark a setting's name, but not a phrase that stands for one."""
    return f"`{name}`" if name.isidentifier() else name


def first_missing(values: NDArray[Any]) -> int | None:
    """Return the position of the first None, NaN or NA, if there is one."""
    return next(iter(np.flatnonzero(isna(values)).tolist()), None)


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`, which `purpose` needs and the package's `extra` installs."""
    try:
        return importlib.import_module(module)
    except Exception as error:
        package = module.partition(".")[0]
        is_absent = isinstance(error, ModuleNotFoundError) and error.name in (package, module)
        fault, flag = ("is not installed", "") if is_absent else (f"is broken ({error})", "-U ")
        raise MissingDependencyError(
            f"{purpose} needs {package}, which {fault}. Run `pip install {flag}{package}`, "
            f'or `pip install ".[{extra}]"` in a clone of mil_socp.'
        ) from error
