import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import mil_socp as ms

PACKAGE = Path(ms.__file__).parent
LAYERS = [
    {"exceptions"},
    {"support"},
    {"data"},
    {"streaming"},
    {"kernels"},
    {"models"},
    {"conic"},
    {"builders"},
    {"backends"},
    {"loops"},
    {"tuning"},
    {"estimators"},
    {"io"},
    {"plot", "datasets", "cluster", "evaluation", "extend"},
    {"cli"},
    {"__main__", "__init__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


def imports_of(path):
    """Every module that a file imports, late imports included."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def modules_loaded_by(script):
    command = [sys.executable, "-c", f"import sys; {script}; print(*sys.modules)"]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_imports_run_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {module}"
        for path in PACKAGE.rglob("*.py")
        for module in imports_of(path)
        if module.startswith("mil_socp.")
        and RANK.get(module.split(".")[1], -1)
        > RANK[path.relative_to(PACKAGE).parts[0].removesuffix(".py")]
    ]
    assert upward == []


def test_no_files_import_each_other():
    files = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {
        name: {m if m in files else m.rpartition(".")[0] for m in imports_of(path)} & files.keys()
        for name, path in files.items()
    }
    # This raises a CycleError that lists the files.
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(files)


def test_no_signature_takes_a_model_as_any():
    loose = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.arg)
        and node.arg in ("model", "models")
        and node.annotation
        and "Any" in ast.unparse(node.annotation)
    ]
    assert loose == []


def test_models_need_numpy_and_scipy_only_besides_their_cvxpy_expressions():
    used = {m.split(".")[0] for path in (PACKAGE / "models").glob("*.py") for m in imports_of(path)}
    assert used - sys.stdlib_module_names <= {"mil_socp", "numpy", "scipy", "cvxpy"}


def test_importing_the_package_loads_nothing_heavy():
    assert not {"numpy", "cvxpy", "sklearn"} & modules_loaded_by("import mil_socp")


def test_native_fits_never_import_cvxpy_or_an_extra():
    loaded = modules_loaded_by(
        "import mil_socp as ms; data = ms.datasets.make_witness_bags(20, random_state=0);"
        "ms.EMILClassifier().fit(data.bags, data.y).predict(data.bags);"
        "ms.CompositeEMILClassifier().fit(data.bags, data.y);"
        "ms.MKLClassifier().fit([bag[0] for bag in data.bags], data.y)"
    )
    assert "mil_socp.backends.native.hinge.interior_point" in loaded
    assert not {"cvxpy", "matplotlib", "tslearn", "dask"} & loaded


@pytest.mark.parametrize("package", ["", "backends", "cluster", "datasets", "extend", "plot"])
def test_every_public_name_loads_and_is_documented(package):
    module = getattr(ms, package) if package else ms
    reference = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    for name in module.__all__:
        member = getattr(module, name)
        assert member.__doc__, name
        assert any(
            f"::: {path}\n" in reference for path in (module.__name__, f"mil_socp.{name}")
        ), name
