"""From an estimator to JSON values and the bytes of its arrays, and back."""

import inspect
import math
import os
import re
import warnings
from collections.abc import Callable, Iterable, KeysView, Mapping
from dataclasses import MISSING, fields
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.metadata_routing import MetadataRequest

from mil_socp.exceptions import InputError, MissingDependencyError, warn_caller
from mil_socp.io.model_files import tags
from mil_socp.io.model_files.tags import migrate
from mil_socp.support.savable import NotStored

Node = dict[str, Any]
_ARRAY_KINDS, _ALIGNMENT = "biufUSMm", 16
_PANDAS_ARRAYS = pd.DataFrame | pd.Index | pd.api.extensions.ExtensionArray
_ends = attrgetter("start", "stop", "step")
# By the type of its node: a value's class, the items that stand for it, and the way back.
_CONTAINERS: dict[str, tuple[type, Callable[[Any], Iterable[Any]], Callable[..., Any]]] = {
    "tuple": (tuple, list, lambda *items: items),
    "set": (set, list, lambda *items: set(items)),
    "series": (pd.Series, lambda one: [one.to_numpy(), one.index.to_numpy()], pd.Series),
    "range": (range, _ends, range),
    "slice": (slice, _ends, slice),
    "generator": (np.random.Generator, lambda rng: [rng.bit_generator], np.random.Generator),
    "random_state": (np.random.RandomState, lambda rng: rng.get_state(), lambda *s: _seeded(s)),
}
# Prediction needs none of these, so the user's own are left out.
_FOR_FITTING = ("constraints", "penalty", "loss")
_NAMES_A_PATH = re.compile(r"file|dir(?!ect)|folder|path|log|write|save|dump|output", re.IGNORECASE)
_ADVICE = {
    "kernel": "Use a kernel by name: 'linear', 'rbf', 'poly' or 'gak'.",
    "kappa": "Use a number, GaussianKappa or ChebyshevKappa.",
    "pooling": "Prediction needs the pooling itself. Use one by name, TopK or SoftMax, or pickle.",
    "score_func": "A fitted selector needs none: give it f_classif, through set_params.",
    "solver": "A fitted model needs no solver: call set_params(solver='auto') first.",
    "method": "A fitted model needs no loop: call set_params(method='auto') first.",
    "scoring": "A fitted search needs no scorer: call set_params(scoring=None) first.",
    "cv": "A fitted search needs no splits: call set_params(cv=5) first.",
}


class UnknownPartError(Exception):
    """The file names a tag, a setting or a field that this release does not have."""


class Encoder:
    """Encodes values as JSON, and gathers their arrays' bytes in `blocks`."""

    def __init__(self) -> None:
        self.blocks: list[memoryview | bytes] = []
        self._size = 0
        # Each array is kept alive beside its node, so that no other takes its id.
        self._arrays: dict[int, tuple[np.ndarray, Node]] = {}

    def encode(self, value: Any, place: str) -> Any:
        """Return the node for `value`, which errors call `place`."""
        kind: Any = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        tag = tags.tag_of(value if inspect.isfunction(value) else kind)
        # A FunctionTransformer is for code, but for the one that a fit puts for "passthrough".
        if tag and (tag != "identity" or re.search(r"\.transformers?_", place)):
            return self._object(tag, value, place)
        if isinstance(value, np.generic):
            return {"type": "scalar", "array": self._array(np.asarray(value), place)}
        if isinstance(value, np.dtype) or value is np.float64 or value is np.float32:
            return {"type": "dtype", "name": np.dtype(value).str, "is_class": kind is type}
        if kind in (np.ndarray, np.memmap) or isinstance(value, _PANDAS_ARRAYS):
            return self._array(np.asarray(value), place)
        if isinstance(value, list | KeysView):
            return [self.encode(item, f"{place}[{at}]") for at, item in enumerate(value)]
        for name, (container, items_of, _) in _CONTAINERS.items():
            if isinstance(value, container):
                return {"type": name, "items": self.encode([*items_of(value)], place)}
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            items = self.encode([matrix.data, matrix.indices, matrix.indptr], place)
            return {"type": "csr", "shape": list(map(int, matrix.shape)), "items": items}
        if isinstance(value, Mapping):
            items = [self.encode(item, f"{place}[{key!r}]") for key, item in value.items()]
            return {"type": "dict", "keys": self.encode([*value], place), "items": items}
        raise _refusal(value, place)

    def _array(self, array: np.ndarray, place: str) -> Node:
        if array.dtype.kind in "OT":
            items = self.encode(array.ravel().tolist(), place)
            return {"type": "objects", "shape": list(array.shape), "items": items}
        if array.dtype.kind not in _ARRAY_KINDS:
            raise InputError(f"{place} is an array of {array.dtype}, which cannot be stored.")
        if id(array) not in self._arrays:
            # BLAS rounds differently in the other order, and scores are to be identical.
            order: Any = "F" if array.ndim > 1 and array.strides[0] < array.strides[-1] else "C"
            node = {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape)}
            self._arrays[id(array)] = array, node | {"order": order, "offset": self._size}
            padding = -array.nbytes % _ALIGNMENT
            self.blocks += [array.ravel(order).view(np.uint8).data, bytes(padding)]
            self._size += array.nbytes + padding
        return self._arrays[id(array)][1]

    def _object(self, tag: str, value: Any, place: str) -> Node:
        node: Node = {"type": "object", "tag": tag}
        settings, state = _parts(tag, value)
        if (requests := state.pop("_metadata_request", None)) is not None:
            asked = {name: getattr(one, "requests", None) for name, one in vars(requests).items()}
            node["requests"] = {name: dict(wanted) for name, wanted in asked.items() if wanted}
        for key, part in (("settings", settings), ("state", state)):
            node[key] = {name: self.encode(one, f"{place}.{name}") for name, one in part.items()}
        return {key: part for key, part in node.items() if part}


def _parts(tag: str, value: Any) -> tuple[Node, Node]:
    """Return what goes to the object's constructor, and what is set on it afterwards."""
    kind = tags.class_of(tag)
    if tag in tags.ESTIMATORS:
        settings = value.get_params(deep=False)
        # An isotonic regression's f_ is a function, which is made again from its thresholds.
        state = {name: one for name, one in vars(value).items() if name not in (*settings, "f_")}
        for name in _FOR_FITTING if tags.TAGS[tag].startswith("mil_socp") else ():
            own = settings.get(name)
            if not isinstance(own, str | None) and not tags.tag_of(own.__class__):
                settings[name] = NotStored(name, getattr(own, "__name__", type(own).__name__))
        return _without_paths(tag, settings), state
    if tag in tags.RECORDS:
        return {}, {field.name: getattr(value, field.name) for field in fields(kind)}
    if tag in tags.BACKENDS:
        named = {"name": value.name} if tag == "cvxpy_solver" else {}
        return _without_paths(tag, value.settings() | named), {}
    if tag in tags.BIT_GENERATORS:
        return {}, {"state": value.state}
    if tag in tags.FUNCTIONS:
        return {}, {}
    # A repeated splitter keeps the arguments of the one that it repeats apart.
    inner = getattr(value, "cvargs", {})
    names = ["value"] if tag in tags.ENUMS else inspect.signature(kind).parameters
    return {name: inner[name] if name in inner else getattr(value, name) for name in names}, {}


def _refusal(value: object, place: str) -> InputError:
    what = f"an object of the class {type(value).__name__}"
    what = f"the function {value.__name__}" if inspect.isroutine(value) else what
    settings = [step.partition("[")[0].rstrip("s_") for step in reversed(place.split(".")[1:])]
    usual = "It takes this package's own classes, and scikit-learn's usual steps."
    advice = next((_ADVICE[name] for name in settings if name in _ADVICE), usual)
    return InputError(
        f"{place} is {what}, which cannot be stored: a model file holds data, and no code. "
        + ("Save its best_estimator_." if hasattr(value, "best_estimator_") else advice)
    )


def _without_paths(tag: str, settings: Mapping[str, Any]) -> Node:
    """Drop a Pipeline's cache and a solver's paths: no file may tell a later fit where to write."""
    if tag not in tags.BACKENDS:
        return {name: value for name, value in settings.items() if name != "memory"}
    kept = {}
    for name, value in settings.items():
        if not _names_a_path(str(name), value):
            kept[name] = _without_paths(tag, value) if isinstance(value, Mapping) else value
            continue
        text = (
            f"The solver's option {name}={value!r} names a path, so it is dropped: a model file "
            "must not make a later fit write there. Give the solver again to use it."
        )
        warn_caller(text, UserWarning)
    return kept


def _names_a_path(name: str, value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(_names_a_path(name, item) for item in value)
    if isinstance(value, str | bytes):
        return bool(_NAMES_A_PATH.search(name) or re.search(r"[/\\]", os.fsdecode(value)))
    return isinstance(value, os.PathLike)


def decode(node: Any, buffer: np.ndarray, version: int) -> Any:
    """Return the value of a node in a file of this `version`, whose arrays lie in `buffer`."""
    if isinstance(node, list):
        return [decode(item, buffer, version) for item in node]
    if not isinstance(node, dict):
        return node
    items, keys = decode([node.get("items"), node.get("keys")], buffer, version)
    match node["type"]:
        case name if name in _CONTAINERS:
            return _CONTAINERS[name][2](*items)
        case "dict":
            return dict(zip(keys, items, strict=True))
        case "objects":
            return np.fromiter(items, dtype=object, count=len(items)).reshape(node["shape"])
        case "csr":
            matrix = sparse.csr_array(tuple(items), shape=tuple(node["shape"]))
            # SciPy's compiled loops trust the indices.
            matrix.check_format(full_check=True)
            return matrix
        case "float":
            return float(node["value"])
        case "scalar" if "array" in node:
            return decode(node["array"], buffer, version)[()]
        case "scalar":
            return _dtype(node).type(decode(node["value"], buffer, version))
        case "array":
            flat = np.frombuffer(buffer, _dtype(node), math.prod(node["shape"]), node["offset"])
            return flat.reshape(node["shape"], order=node["order"])
        case "dtype":
            return np.dtype(node["name"]).type if node["is_class"] else np.dtype(node["name"])
        case "object" if node["tag"] in tags.TAGS:
            settings, state = (
                {name: decode(one, buffer, version) for name, one in node.get(part, {}).items()}
                for part in ("settings", "state")
            )
            migrate(version, node["tag"], settings, state)
            return _make(node["tag"], settings, state, node.get("requests", {}))
        case "object":
            raise UnknownPartError(f"an object with the tag {node['tag']!r}")
    raise UnknownPartError(f"a value of the type {node['type']!r}")


def _dtype(node: Node) -> np.dtype:
    if (dtype := np.dtype(node["dtype"])).kind not in _ARRAY_KINDS:
        raise ValueError(f"an array has the type {dtype}")
    return dtype


def _seeded(state: tuple[Any, ...]) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _make(tag: str, settings: Node, state: Node, requests: dict[str, Node]) -> Any:
    """Undo `_parts`."""
    kind, settings = tags.class_of(tag), _without_paths(tag, settings)
    if tag in tags.FUNCTIONS:
        return kind
    if tag in tags.ENUMS:
        return kind(settings["value"])
    if tag in tags.BACKENDS:
        try:
            return kind(**settings)
        except MissingDependencyError:
            name = settings.get("name", tag)
            text = f"The model was fitted with {name}, which is not installed. It predicts as "
            warnings.warn(f"{text}before, but keeps only that solver's name.", stacklevel=2)
            return name
    if tag in tags.BIT_GENERATORS:
        made = kind()
        made.state = state["state"]
        return made
    is_record = tag in tags.RECORDS
    known = {one.name for one in fields(kind)} if is_record else inspect.signature(kind).parameters
    # scikit-learn adds and drops settings in its own time, and a fitted step needs none of those.
    for name in state if is_record else settings if tags.TAGS[tag].startswith("mil_socp") else ():
        if name not in known:
            raise UnknownPartError(f"the setting {name!r} of {kind.__name__}")
    if is_record:
        return _record(kind, state)
    made = kind(**{name: value for name, value in settings.items() if name in known})
    for name, value in state.items():
        if name in settings or name.startswith("__") or callable(getattr(kind, name, None)):
            raise ValueError(f"{name} is not a fitted attribute of {kind.__name__}")
        vars(made).setdefault(name, value)
    if requests:
        # set_fit_request would refuse, unless routing is switched on.
        made._metadata_request = MetadataRequest(owner=made)
        for method, wanted in requests.items():
            vars(made._metadata_request)[method].requests.update(wanted)
    if tag == "isotonic_regression":
        made.__setstate__(made.__getstate__())
    return made


def _record(kind: Any, state: Node) -> Any:
    """Fill a dataclass without its constructor, in which a loop would look for its solver."""
    made = object.__new__(kind)
    for field in fields(kind):
        default = field.default_factory() if callable(field.default_factory) else field.default
        if (value := state.get(field.name, default)) is MISSING:
            raise ValueError(f"a {kind.__name__} has no {field.name}")
        object.__setattr__(made, field.name, value)
    return made
