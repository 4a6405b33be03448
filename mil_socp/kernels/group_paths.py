"""Read the ways of writing groups (labels, paths, nested dicts) into one path for each leaf."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from mil_socp.exceptions import InputError
from mil_socp.support.types import Indices

Path: TypeAlias = tuple[Hashable, ...]
_DEEPEST = 100


def read_paths(groups: Any, names: Sequence[Any] | None, unit: str) -> list[tuple[Path, int]]:
    """Return (path, member) for each leaf, in the order in which groups are to be listed.

    `names` are those of the members, which `unit` calls "kernel", "column" or "view".
    """
    if groups is None:
        if names is None:
            raise InputError("groups=None is one group of everything, so it needs kernels= too.")
        return [(("all",), member) for member in range(len(names))]
    leaves = list((_walk if isinstance(groups, Mapping) else _read_labels)(groups, names, unit))
    first = leaves[0][0]
    for path, _ in leaves:
        if len(path) != len(first):
            raise InputError(
                f"The tree is ragged: {describe(path)} lies at depth {len(path)}, but "
                f"{describe(first)} at depth {len(first)}. Every branch must be equally deep."
            )
    return leaves


def describe(path: Path) -> str:
    """Name a node in a message."""
    return f"group {path[0]!r}" if len(path) == 1 else f"group {path!r}"


def find_members(
    members: Any, names: Sequence[Any] | None, owner: str, unit: str = "column"
) -> Indices:
    """Turn names, positions, a slice or a mask into positions among `names`."""
    if isinstance(members, slice) and names is not None:
        members = range(len(names))[members]
    listed = list(members) if np.iterable(members) and not isinstance(members, str) else [members]
    if listed and all(isinstance(member, bool | np.bool_) for member in listed):
        if names is not None and len(listed) != len(names):
            raise InputError(f"The mask of {owner} has {len(listed)} entries, not {len(names)}.")
        listed = np.flatnonzero(listed).tolist()
    if not listed:
        raise InputError(f"The {owner} is empty: give it at least one {unit}.")
    by_name = not all(isinstance(member, Integral) for member in listed)
    lookup = {name: at for at, name in enumerate(names or ())} if by_name else {}
    positions: dict[int, None] = {}
    for member in map(plain, listed):
        known = isinstance(member, Hashable) and member in lookup
        at = member if isinstance(member, int) else lookup[member] if known else -1
        if not 0 <= at < (len(names) if names else np.inf):
            last = f" to {len(names) - 1}, or names such as {names[0]!r}" if names else ""
            advice = f"Give positions from 0{last or ', or pass the names as kernels='}."
            raise InputError(f"The {owner} lists {member!r}, which is not a {unit}. {advice}")
        if at in positions:
            raise InputError(f"The {owner} lists {unit} {member!r} twice.")
        positions[at] = None
    return np.array(list(positions), dtype=np.intp)


def plain(label: Any) -> Any:
    """Return a NumPy scalar as Python's own, so that it prints and stores plainly."""
    return label.item() if isinstance(label, np.generic) else label


def _walk(
    node: Mapping[Any, Any], names: Sequence[Any] | None, unit: str, path: Path = ()
) -> Iterator[tuple[Path, int]]:
    if len(path) >= _DEEPEST:
        raise InputError(f"The tree of groups holds itself, or is over {_DEEPEST} levels deep.")
    if not node:
        raise InputError(f"The {describe(path) if path else 'dict of groups'} is empty.")
    for name, content in node.items():
        below = (*path, plain(name))
        if isinstance(content, Mapping):
            yield from _walk(content, names, unit, below)
        else:
            for member in find_members(content, names, describe(below), unit).tolist():
                yield below, member


def _read_labels(groups: Any, names: Sequence[Any] | None, unit: str) -> list[tuple[Path, int]]:
    if isinstance(groups, str) or not hasattr(groups, "__iter__"):
        raise InputError(
            f"Groups must be one label or path for each {unit}, or a dict from name to {unit}s, "
            f"not {groups!r}."
        )
    if hasattr(groups, "loc") and set(groups.index) == set(names or ()):
        groups = groups.loc[list(names or ())]
    labels = np.asarray(groups, dtype=object) if hasattr(groups, "columns") else list(groups)
    if not len(labels) or (names is not None and len(labels) != len(names)):
        wanted = f"each {unit}" if names is None else f"each of the {len(names)} {unit}s"
        raise InputError(f"Groups need one label for {wanted}, but there are {len(labels)}.")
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
