"""From an estimator to plain JSON values and a list of arrays."""

import inspect
import math
import re
from collections.abc import KeysView, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from scipy import sparse

from mil_socp.exceptions import InputError
from mil_socp.io.model_files import tags
from mil_socp.io.model_files.omissions import without_code, without_paths

ARRAY_KINDS = "biufUSMm"
ALIGNMENT = 16
_ADVICE = {
    "kernel": "Use a kernel by name: 'linear', 'rbf', 'poly' or 'gak'.",
    "kappa": "Use a number, GaussianKappa or ChebyshevKappa.",
    "pooling": "Prediction needs the pooling itself. Use one by name, TopK or SoftMax, or pickle.",
    "score_func": "A fitted selector needs none: give it f_classif, through set_params.",
    "callback": "Give the estimator a loop without one, through set_params(method=...).",
    "solver": "A fitted model needs no solver: call set_params(solver='auto') first.",
    "method": "A fitted model needs no loop: give a method by name, through set_params.",
    "scoring": "A fitted search needs no scorer: call set_params(scoring=None) first.",
    "cv": "A fitted search needs no splits: call set_params(cv=5) first.",
}


class Encoder:
    """Encodes values as JSON, and gathers their arrays' bytes in `blocks`."""

    def __init__(self) -> None:
        self.blocks: list[Any] = []
        self._size = 0
        # Each array is kept alive beside its node, so that no other takes its id.
        self._arrays: dict[int, tuple[Any, dict[str, Any]]] = {}

    def encode(self, value: Any, place: str) -> Any:
        """Return the node for `value`, which errors call `place`."""
        kind: Any = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"type": "float", "value": repr(value)}
        tag = tags.tag_of(kind)
        # A FunctionTransformer is for code, but for the one that a fit puts for "passthrough".
        if tag and (tag != "identity" or re.search(r"\.transformers?_", place)):
            return self._object(tag, value, place)
        if isinstance(value, np.generic):
            if value.dtype.kind == "U":
                return {"type": "scalar", "dtype": value.dtype.str, "value": value.item()}
            return {"type": "scalar", "array": self._array(np.asarray(value), place)}
        if kind in (np.ndarray, np.memmap):
            return self._array(value, place)
        if isinstance(value, list | KeysView):
            return self._items(value, place)
        if isinstance(value, tuple) or kind is set:
            return {"type": "set" if kind is set else "tuple", "items": self._items(value, place)}
        if kind in (range, slice):
            parts = (value.start, value.stop, value.step)
            return {"type": kind.__name__, "items": self._items(parts, place)}
        if sparse.issparse(value):
            matrix = sparse.csr_array(value)
            items = self._items((matrix.data, matrix.indices, matrix.indptr), place)
            return {"type": "csr", "shape": list(map(int, matrix.shape)), "items": items}
        if isinstance(value, Mapping):
            values = [self.encode(entry, f"{place}[{key!r}]") for key, entry in value.items()]
            return {"type": "dict", "keys": self._items(value, place), "items": values}
        if inspect.isfunction(value) and (tag := tags.tag_of(value)):
            return {"type": "object", "tag": tag}
        if isinstance(value, np.dtype) or value is np.float64 or value is np.float32:
            return {"type": "dtype", "name": np.dtype(value).str, "is_class": type(value) is type}
        if type(value) is np.random.Generator:
            return {"type": "generator", "items": self._items([value.bit_generator], place)}
        if type(value) is np.random.RandomState:
            return {"type": "random_state", "items": self._items(value.get_state(), place)}
        if type(value).__module__.partition(".")[0] == "pandas" and hasattr(value, "ndim"):
            return self._array(np.asarray(value), place)
        raise _refusal(value, place)

    def _items(self, values: Any, place: str) -> list[Any]:
        return [self.encode(value, f"{place}[{at}]") for at, value in enumerate(values)]

    def _named(self, values: Mapping[str, Any], place: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{place}.{name}") for name, value in values.items()}

    def _array(self, array: np.ndarray, place: str) -> dict[str, Any]:
        if array.dtype.kind in "OT":
            items = self._items(array.ravel().tolist(), place)
            return {"type": "objects", "shape": list(array.shape), "items": items}
        if array.dtype.kind not in ARRAY_KINDS:
            raise InputError(f"{place} is an array of {array.dtype}, which cannot be stored.")
        if id(array) not in self._arrays:
            # BLAS rounds differently in the other order, and scores are to be identical.
            order: Any = "F" if array.ndim > 1 and array.strides[0] < array.strides[-1] else "C"
            node = {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape)}
            self._arrays[id(array)] = array, node | {"order": order, "offset": self._size}
            padding = -array.nbytes % ALIGNMENT
            self.blocks += [np.asarray(array).ravel(order).view(np.uint8).data, bytes(padding)]
            self._size += array.nbytes + padding
        return self._arrays[id(array)][1]

    def _object(self, tag: str, value: Any, place: str) -> dict[str, Any]:
        settings, state = _parts(tag, value)
        requests = state.pop("_metadata_request", None)
        parts = {"settings": self._named(settings, place), "state": self._named(state, place)}
        if requests is not None:
            asked = {
                name: m.requests for name, m in vars(requests).items() if hasattr(m, "requests")
            }
            parts["requests"] = {name: dict(wanted) for name, wanted in asked.items() if wanted}
        return {"type": "object", "tag": tag} | {key: part for key, part in parts.items() if part}


def _parts(tag: str, value: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what goes to the object's constructor, and what is set on it afterwards."""
    if tag in tags.ESTIMATORS:
        settings = value.get_params(deep=False)
        state = {name: v for name, v in vars(value).items() if name not in settings}
        if tag == "isotonic_regression":
            # A function, which is made again from the thresholds.
            state.pop("f_", None)
        return without_code(tag, settings), state
    if tag in tags.RECORDS:
        return {}, {field.name: getattr(value, field.name) for field in fields(tags.class_of(tag))}
    if tag in tags.BACKENDS:
        settings = without_paths(value.settings(), value.name)
        return settings | ({"name": value.name} if tag == "cvxpy_solver" else {}), {}
    if tag in tags.SPLITTERS or tag in tags.HOLDERS:
        # A repeated splitter keeps the arguments of the one that it repeats apart.
        inner, names = (
            getattr(value, "cvargs", {}),
            inspect.signature(tags.class_of(tag)).parameters,
        )
        return {name: inner[name] if name in inner else getattr(value, name) for name in names}, {}
    return ({"value": value.value}, {}) if tag in tags.ENUMS else ({}, {"state": value.state})


def _refusal(value: Any, place: str) -> InputError:
    if inspect.isroutine(value):
        what = f"the function {value.__name__}"
    else:
        what = f"an object of the class {type(value).__name__}"
    settings = [step.partition("[")[0].rstrip("s_") for step in reversed(place.split(".")[1:])]
    advice = next((_ADVICE[name] for name in settings if name in _ADVICE), "")
    if hasattr(value, "best_estimator_"):
        advice = "Save its best_estimator_."
    return InputError(
        f"{place} is {what}, which cannot be stored: a model file holds data, and no code. "
        + (advice or "It takes this package's own classes, and scikit-learn's usual steps.")
    )
