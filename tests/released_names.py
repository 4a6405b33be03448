"""List a tree's public names, methods and arguments: ``python tests/released_names.py``."""

import inspect
import json

import mil_socp as ms

MODULES = ("backends", "cluster", "datasets", "exceptions", "extend", "plot")


def arguments(member):
    """Names in order. One that cannot be given by position starts with a star."""
    try:
        parameters = inspect.signature(member).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        "*" * (each.kind == each.KEYWORD_ONLY) + each.name
        for each in parameters
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
    ]


def public_names():
    found = {}
    for prefix, module in {"": ms, **{f"{name}.": getattr(ms, name) for name in MODULES}}.items():
        for name in module.__all__:
            member = getattr(module, name)
            found[prefix + name] = arguments(member)
            for inner in dir(member) if inspect.isclass(member) else ():
                owner = next((kind for kind in member.__mro__ if inner in vars(kind)), object)
                if not inner.startswith(("_", "set_")) and owner.__module__.startswith("mil_socp"):
                    found[f"{prefix}{name}.{inner}"] = arguments(getattr(member, inner))
    return found


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(names)}" for name, names in public_names().items())
    print("{\n" + ",\n".join(lines) + "\n}")
