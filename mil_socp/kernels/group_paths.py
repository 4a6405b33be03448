"""Read the ways of writing groups (labels, paths, nested dicts) into one path for each leaf."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.support.types import Indices

Path: TypeAlias = tuple[Hashable, ...]
ONE_GROUP = "all"
_DEEPEST = 100


def read_paths(groups: Any, names: Sequence[Any] | None, unit: str) -> list[tuple[Path, int]]:
    """Return (path, member) for each leaf, in the order in which groups are to be listed.

    `names` are those of the members, which `unit` calls "kernel", "column" or "view".
    """
    if groups is None:
        if names is None:
            raise InputError("groups=None is one group of everything, so it needs kernels= too.")
        return [((ONE_GROUP,), member) for member in range(len(names))]
    check_depth(groups)
    if isinstance(groups, Mapping):
        leaves = list(_walk(groups, (), names, unit))
    else:
        leaves = _read_labels(groups, names, unit)
    first = leaves[0][0]
    for path, _ in leaves:
        if len(path) != len(first):
            raise InputError(
                f"The tree is ragged: {describe(path)} lies at depth {len(path)}, but "
                f"{describe(first)} at depth {len(first)}. Every branch must be equally deep."
            )
    return leaves


def check_depth(groups: Any, depth: int = 1) -> None:
    """Refuse nested dicts that go too deep, as one that holds itself does."""
    if not isinstance(groups, Mapping):
        return
    if depth > _DEEPEST:
        raise InputError(
            f"The tree of groups holds itself, or is more than {_DEEPEST} levels deep."
        )
    for content in groups.values():
        check_depth(content, depth + 1)


def describe(path: Path) -> str:
    """Name a node in a message."""
    return f"group {path[0]!r}" if len(path) == 1 else f"group {path!r}"


def find_members(members: Any, names: Sequence[Any] | None, owner: str, unit: str) -> Indices:
    """Turn names, positions, a slice or a mask into positions among `names`."""
    if isinstance(members, slice) and names is not None:
        members = range(len(names))[members]
    single = isinstance(members, str) or not isinstance(members, Iterable)
    listed = [members] if single else list(members)
    if listed and all(isinstance(member, bool | np.bool_) for member in listed):
        if names is not None and len(listed) != len(names):
            raise InputError(f"The mask of {owner} has {len(listed)} entries, not {len(names)}.")
        listed = np.flatnonzero(listed).tolist()
    if not listed:
        raise InputError(f"The {owner} is empty: give it at least one {unit}.")
    by_name = not all(isinstance(member, Integral) for member in listed)
    lookup = {name: at for at, name in enumerate(names)} if by_name and names is not None else {}
    positions = [_position(member, lookup, names, owner, unit) for member in listed]
    if len(set(positions)) < len(positions):
        twice = listed[next(k for k, at in enumerate(positions) if at in positions[:k])]
        raise InputError(f"The {owner} lists {unit} {plain(twice)!r} twice.")
    return np.array(positions, dtype=np.intp)


def plain(label: Any) -> Any:
    """Return a NumPy scalar as Python's own, so that it prints and stores plainly."""
    return label.item() if isinstance(label, np.generic) else label


def _position(
    member: Any, lookup: dict[Any, int], names: Sequence[Any] | None, owner: str, unit: str
) -> int:
    if isinstance(member, Integral):
        if int(member) >= 0 and (names is None or int(member) < len(names)):
            return int(member)
    elif isinstance(member, Hashable) and member in lookup:
        return lookup[member]
    advice = "Give positions from 0, or pass the names as kernels=."
    if names is not None:
        advice = f"Give positions from 0 to {len(names) - 1}, or names such as {names[0]!r}."
    raise InputError(f"The {owner} lists {plain(member)!r}, which is not a {unit}. {advice}")


def _walk(
    node: Mapping[Any, Any], path: Path, names: Sequence[Any] | None, unit: str
) -> Iterator[tuple[Path, int]]:
    if not node:
        raise InputError(f"The {describe(path) if path else 'dict of groups'} is empty.")
    for name, content in node.items():
        below = (*path, plain(name))
        if isinstance(content, Mapping):
            yield from _walk(content, below, names, unit)
        else:
            for member in find_members(content, names, describe(below), unit).tolist():
                yield below, member


def _read_labels(groups: Any, names: Sequence[Any] | None, unit: str) -> list[tuple[Path, int]]:
    if isinstance(groups, str) or not isinstance(groups, Iterable):
        raise InputError(
            f"Groups must be one label or path for each {unit}, or a dict from name to {unit}s, "
            f"not {groups!r}."
        )
    if (
        hasattr(groups, "loc")
        and groups.index.dtype.kind == "O"
        and set(groups.index) == set(names or ())
    ):
        groups = groups.loc[list(names or ())]
    labels = np.asarray(groups, dtype=object) if hasattr(groups, "columns") else list(groups)
    if not len(labels) or (names is not None and len(labels) != len(names)):
        wanted = f"each {unit}" if names is None else f"each of the {len(names)} {unit}s"
        raise InputError(f"Groups need one label for {wanted}, but there are {len(labels)}.")
    if isinstance(groups, np.ndarray) and groups.ndim == 1 and groups.dtype.kind in "iuU":
        order = (
            np.arange(len(groups)) if groups.dtype.kind == "U" else groups.argsort(kind="stable")
        )
        return list(zip(zip(groups[order].tolist(), strict=True), order.tolist(), strict=True))
    leaves = []
    for member, label in enumerate(labels):
        is_path = isinstance(label, tuple | list | np.ndarray)
        path = tuple(map(plain, label)) if is_path else (plain(label),)
        if not path or not all(isinstance(step, str | Real) and step == step for step in path):
            name = member if names is None else names[member]
            raise InputError(f"The {unit} {name!r} is in no group: its label is {plain(label)!r}.")
        leaves.append((path, member))
    numbered = all(isinstance(step, Real) for path, _ in leaves for step in path)
    return sorted(leaves) if numbered else leaves
