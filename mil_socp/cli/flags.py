"""The models and flags of the command line, as tables. `--help` needs them, so they import little.

A model takes the flags that its estimator has settings for, and a loop those that it has fields
for. So a new model is one row in the catalogue, and a new loop or backend needs none.
"""

import shlex
from argparse import ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Iterable
from typing import Any

from mil_socp.exceptions import InputError
from mil_socp.support.catalogue import CATALOGUE


class UsageError(InputError):
    """The flags are wrong, or do not go together."""


MODELS = {listing.name: listing for listing in CATALOGUE}


def column(text: str) -> str | int:
    """Read a column's name, or its position."""
    return int(text) if text.removeprefix("-").isdecimal() else text


def words(text: str) -> list[str]:
    """Read a list with commas between its entries."""
    return [entry.strip() for entry in text.split(",")]


def columns(text: str) -> list[str | int]:
    """Read a list of columns."""
    return [column(entry) for entry in words(text)]


def number_or_auto(text: str) -> float | str:
    """Read a setting that a search can choose."""
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise ArgumentTypeError(f"invalid float value: {text!r}. Give a number, or auto") from None


def numbers(text: str) -> list[float]:
    """Read a list of numbers."""
    return [float(entry) for entry in words(text)]


def exponents(text: str) -> float | tuple[float, ...]:
    """Read one exponent, or one for each level."""
    first, *others = numbers(text)
    return (first, *others) if others else first


def bounds(text: str) -> tuple[float | None, float | None]:
    """Read LOW,HIGH, of which either may be none or left out."""
    low, high = (end.strip().lower() for end in text.split(","))
    return tuple(None if end in ("", "none") else float(end) for end in (low, high))  # type: ignore[return-value]


def jobs(text: str) -> int:
    """Read a number of processes."""
    if not int(text):
        raise ArgumentTypeError("give 1 or more, or -1 for all cores")
    return int(text)


def _separator(text: str) -> str:
    return "\t" if text in ("tab", "\\t") else text


def flag(kind: Any, metavar: str, help: str, **more: Any) -> dict[str, Any]:
    """Describe a flag that takes a value. `also` is a second spelling."""
    return {"type": kind, "metavar": metavar, "help": help, **more}


def switch(help: str) -> dict[str, Any]:
    """Describe a flag that takes none, and is None unless it is given."""
    return {"action": "store_const", "const": True, "help": help}


# The keywords of read_bags, with `id` for a table of samples and `series` for time series.
READING: dict[str, dict[str, Any]] = {
    "labels": flag(str, "FILE", "a sheet for a folder or for views; repeat it", action="append"),
    "label": flag(column, "COLUMN", "the labels (default: a column named label, class, ...)"),
    "time": flag(column, "COLUMN", "a censored time, in place of labels"),
    "event": flag(column, "COLUMN", "whether it ended in the event: 0/1, yes/no, dead/alive, ..."),
    "missing": flag(str, "TEXT", "marks a missing label, as NA does; repeat it", action="append"),
    "bag": flag(column, "COLUMN", "the bag of each row (default: a column named bag, ...)"),
    "id": flag(column, "COLUMN", "the name of each sample, for mkl and ckl"),
    "series": flag(column, "COLUMN", "each row is one step of the time series named here"),
    "features": flag(columns, "A,B", "read these features only", action="extend"),
    "ignore": flag(columns, "A,B", "leave these columns out", action="extend"),
    "metadata": flag(columns, "A,B", "these describe a bag, and are no features", action="extend"),
    "coordinates": flag(columns, "X,Y", "these say where an instance lies, and are no features"),
    "instance_labels": switch("the labels are the instances', and a bag takes the largest"),
    "layer": flag(str, "NAME", "the layer or obsm entry of an .h5ad (default: X)"),
    "format": flag(str, "NAME", "such as csv, c45 or sparse (default: by the extension)"),
    "header": {"action": BooleanOptionalAction, "help": "whether there is a row of names"},
    "separator": flag(_separator, "MARK", "between cells, such as ';' or tab"),
    "decimal": flag(str, "MARK", "'.' or ','"),
    "sheet": flag(column, "SHEET", "the sheet of a workbook"),
    "encoding": flag(str, "NAME", "of a text file (default: UTF-8)"),
    "n_features": flag(int, "N", "the width of sparse text"),
    "index_base": {"type": int, "choices": (0, 1), "help": "the first index of sparse text"},
    "size_limit": flag(float, "BYTES", "the largest file to read whole (default: 2e9)"),
}
# The estimators' settings. Where one is not given, the estimator's own default holds.
SETTINGS: dict[str, dict[str, Any]] = {
    "lam": flag(number_or_auto, "X", "λ for bags, or auto; larger regularises more (default: 1)"),
    "pooling": flag(str, "NAME", "ellipsoid, mean, max, top:K or softmax:TAU"),
    "loss": flag(str, "NAME", "hinge or logistic; for a regressor, squared, epsilon or cox"),
    "epsilon": flag(float, "X", "the error that --loss epsilon lets pass; or apr's ε"),
    "bounds": flag(bounds, "LOW,HIGH", "on each weight of a linear model of bags, as in 0,none"),
    "l1": flag(number_or_auto, "X", "the weight of a 1-norm, which gives exact zeros; or auto"),
    "covariates": flag(words, "A,B", "columns of the sheet that enter with no penalty"),
    "probability": switch("calibrate the scores, and give probabilities"),
    "kappa": flag(str, "X", "an ellipsoid's reach: a number, gaussian:ALPHA or chebyshev:ALPHA"),
    "C": flag(number_or_auto, "X", "for mkl and ckl, or auto; larger regularises less", also="-C"),
    "p": flag(exponents, "X[,X]", "the exponent of the groups; one for each level of a tree"),
    "q": flag(float, "X", "the exponent of the kernels"),
    "norm": flag(number_or_auto, "X", "on the weights of mkl (or auto) or mica; 1 selects"),
    "kernel": flag(words, "NAME", "linear, rbf, poly, gak, usual or a list", also="--kernels"),
    "gamma": flag(number_or_auto, "X", "the kernel's bandwidth, or auto (default: from the data)"),
    "degree": flag(int, "N", "of poly"),
    "coef0": flag(float, "X", "of poly"),
    "max_basis": flag(int, "N", "the most rows in a kernel map; for mkl and ckl too"),
    "feature_groups": flag(str, "FILE", ".gmt, JSON or a table; or views", also="--groups"),
    "group_weights": {"choices": ("size", "none"), "help": "size (the default) evens out sizes"},
    "views": flag(str, "FILE", "sets of columns that each get every kernel; or the word columns"),
    "kernel_scaling": {"choices": ("variance", "trace", "none"), "help": "default: variance"},
    "memory_gb": flag(float, "X", "a budget for Gram matrices"),
    "class_weight": {"choices": ("balanced",), "help": "give each class the same total weight"},
    "temperature": flag(float, "X", "where al-svm, alp-svm and aw-svm start to anneal"),
    "cooling": flag(float, "X", "what divides the temperature (default: 1.5)"),
    "positive_share": flag(float, "X", "of a positive bag's instances, for alp-svm (default: 0.7)"),
    "balance": flag(float, "X", "how hard alp-svm holds to that share"),
    "n_starts": flag(int, "N", "em-dd's starts"),
    "margin": flag(float, "X", "how far outside apr's box a column rejects an instance"),
    "tau": flag(float, "X", "apr's τ, which sets how far its box is widened"),
    "lams": flag(numbers, "X,X", "the λ that emil-cv tries"),
    "kappas": flag(numbers, "X,X", "the κ that emil-cv tries"),
    "poolings": flag(words, "NAME,NAME", "the poolings that emil-cv tries"),
    "n_best": flag(int, "N", "how many settings emil-cv averages"),
    "cv": flag(int, "N", "the folds within a search or a calibration"),
    "scoring": flag(str, "NAME", "what a search maximises, such as roc_auc"),
    "method": flag(words, "NAME", "the outer loop; `mil-socp solvers` lists them"),
    "solver": flag(words, "NAME", "for every subproblem; `mil-socp solvers` lists them"),
    "step": {"choices": ("tight", "paper"), "help": "CCCP's bound; paper is Algorithm 1"},
    "tol": flag(float, "X", "the relative fall, or gap, at which the loop stops"),
    "max_iter": flag(int, "N", "the most rounds"),
    "time_limit": flag(float, "SECONDS", "for each binary problem"),
    "restarts": flag(int, "N", "further descents, from perturbed starts"),
    "random_state": flag(int, "N", "for folds, restarts and searches (default: 0)", also="--seed"),
    "n_jobs": flag(jobs, "N", "the cores for the same (default: all)", also="--jobs"),
}
# Other Python names that messages mention.
_SPELT = {"stream_bags": "--stream", "read_bags": "the same command without --stream"}
_RENAMED = {"pos_label": "positive", "groups": "split_by", "kernels": "kernel"}


def flag_name(setting: str) -> str:
    """Return the flag of a Python keyword."""
    return f"--{setting.replace('_', '-')}"


def as_flag(name: str, value: str | None) -> str:
    """Spell a Python name that a message mentions, with the text after its "=" if it has one."""
    name = _RENAMED.get(name, name)
    if name not in (*READING, *SETTINGS, *_RENAMED.values(), "directory", "levels"):
        return _SPELT.get(name, name if value is None else f"{name}={value}")
    if value in ("True", "False"):
        return flag_name(name if value == "True" else f"no_{name}")
    return " ".join([flag_name(name), *([shlex.quote(value.strip("'\""))] if value else [])])


def given(args: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of these flags that the user gave."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def refuse(found: Iterable[str], reason: str) -> None:
    """Refuse the first of these flags, if there is one. `reason` follows its name."""
    for name in found:
        raise UsageError(f"{flag_name(name)} {reason}.")
