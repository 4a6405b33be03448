"""From JSON values and the arrays' bytes back to an estimator."""

import inspect
import math
import warnings
from collections.abc import Callable
from dataclasses import MISSING, fields
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.metadata_routing import MetadataRequest

from mil_socp.exceptions import MissingDependencyError
from mil_socp.io.model_files import tags
from mil_socp.io.model_files.encoder import ARRAY_KINDS
from mil_socp.io.model_files.migrations import migrate
from mil_socp.io.model_files.omissions import NEVER_STORED, without_paths

Node = dict[str, Any]


class UnknownPartError(Exception):
    """The file names a tag, a setting or a field that this release does not have."""


class Decoder:
    """Decodes the nodes of a file of one format `version`, whose arrays lie in `buffer`."""

    def __init__(self, buffer: np.ndarray, version: int) -> None:
        self._buffer, self._version = buffer, version

    def decode(self, node: Any) -> Any:
        """Return the value that a node stands for."""
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        kind = node["type"]
        if kind in _CONTAINERS:
            return _CONTAINERS[kind](self.decode(node["items"]), node)
        if kind == "dict":
            return dict(zip(self.decode(node["keys"]), self.decode(node["items"]), strict=True))
        if kind == "float":
            return float(node["value"])
        if kind == "scalar" and "array" in node:
            return self._array(node["array"])[()]
        if kind == "scalar":
            return _dtype(node).type(self.decode(node["value"]))
        if kind == "array":
            return self._array(node)
        if kind == "dtype":
            return np.dtype(node["name"]).type if node["is_class"] else np.dtype(node["name"])
        if kind == "object":
            return self._object(node)
        raise UnknownPartError(f"a value of the type {kind!r}")

    def _array(self, node: Node) -> np.ndarray:
        flat = np.frombuffer(self._buffer, _dtype(node), math.prod(node["shape"]), node["offset"])
        return flat.reshape(node["shape"], order=node["order"])

    def _object(self, node: Node) -> Any:
        tag = node["tag"]
        if tag not in tags.TAGS:
            raise UnknownPartError(f"an object with the tag {tag!r}")
        settings, state = (
            {name: self.decode(value) for name, value in node.get(part, {}).items()}
            for part in ("settings", "state")
        )
        migrate(self._version, tag, settings, state)
        kind = tags.class_of(tag)
        if tag in tags.FUNCTIONS:
            return kind
        if tag in tags.RECORDS:
            return _record(kind, state)
        if tag in tags.BACKENDS:
            return _backend(tag, settings)
        if tag in tags.ENUMS:
            return kind(settings["value"])
        if tag in tags.BIT_GENERATORS:
            generator = kind()
            generator.state = state["state"]
            return generator
        made = kind(**_known_settings(tag, settings))
        if state or "requests" in node:
            _restore(made, settings, state, node.get("requests", {}))
        if tag == "isotonic_regression":
            made.__setstate__(made.__getstate__())
        return made


def _restore(made: Any, settings: Node, state: Node, requests: dict[str, Node]) -> None:
    """Give a new estimator its fitted attributes, and its requests for metadata."""
    for name in state:
        if name in settings or name.startswith("__") or callable(getattr(type(made), name, None)):
            raise ValueError(f"{name} is not a fitted attribute of {type(made).__name__}")
    vars(made).update({name: state[name] for name in state.keys() - vars(made).keys()})
    if requests:
        # set_fit_request would refuse, unless routing is switched on.
        made._metadata_request = MetadataRequest(owner=made)
        for method, wanted in requests.items():
            vars(made._metadata_request)[method].requests.update(wanted)


def _dtype(node: Node) -> np.dtype:
    dtype = np.dtype(node["dtype"])
    if dtype.kind not in ARRAY_KINDS:
        raise ValueError(f"an array has the type {dtype}")
    return dtype


def _known_settings(tag: str, settings: dict[str, Any]) -> dict[str, Any]:
    kind = tags.class_of(tag)
    known = inspect.signature(kind).parameters.keys() - NEVER_STORED.get(tag, ())
    # scikit-learn adds and drops settings in its own time, and a fitted step needs none of those.
    if (unknown := sorted(settings.keys() - known)) and tags.TAGS[tag].startswith("mil_socp"):
        raise UnknownPartError(f"the setting {unknown[0]!r} of {kind.__name__}")
    return {name: value for name, value in settings.items() if name in known}


def _record(kind: Any, state: dict[str, Any]) -> Any:
    """Fill a dataclass without its constructor, in which a loop would look for its solver."""
    made, left = object.__new__(kind), dict(state)
    for field in fields(kind):
        value = left.pop(field.name, field.default)
        if value is MISSING and callable(field.default_factory):
            value = field.default_factory()
        if value is MISSING:
            raise ValueError(f"a {kind.__name__} has no {field.name}")
        object.__setattr__(made, field.name, value)
    if left:
        raise UnknownPartError(f"the field {next(iter(left))!r} of {kind.__name__}")
    return made


def _backend(tag: str, settings: dict[str, Any]) -> Any:
    name = settings.get("name", tag)
    try:
        return tags.class_of(tag)(**without_paths(settings, name))
    except MissingDependencyError:
        warnings.warn(
            f"The model was fitted with {name}, which is not installed. It predicts as before, "
            "but keeps only that solver's name.",
            stacklevel=2,
        )
        return name


def _objects(items: list[Any], node: Node) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(node["shape"])


def _csr(items: list[Any], node: Node) -> Any:
    matrix = sparse.csr_array(tuple(items), shape=tuple(node["shape"]))
    # SciPy's compiled loops trust the indices.
    matrix.check_format(full_check=True)
    return matrix


def _random_state(items: list[Any], _: Node) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(tuple(items))
    return generator


_CONTAINERS: dict[str, Callable[[list[Any], Node], Any]] = {
    "tuple": lambda items, _: tuple(items),
    "set": lambda items, _: set(items),
    "range": lambda items, _: range(*items),
    "slice": lambda items, _: slice(*items),
    "generator": lambda items, _: np.random.Generator(*items),
    "random_state": _random_state,
    "objects": _objects,
    "csr": _csr,
}
