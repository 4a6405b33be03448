import json

import clarabel
import cvxpy as cp
import numpy as np
import picos
import pytest

import mil_socp as ms
from mil_socp.conic import standard_form as export
from mil_socp.conic.encoding import Block
from mil_socp.exceptions import InputError
from tests.support import real_bags

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:picos")


def solve_cbf(path):
    problem = picos.import_cbf(str(path))[0]
    problem.solve(solver="cvxopt")
    return problem.value


def solve_json(path):
    solver = clarabel.load_from_file(str(path))
    solver.print_to_buffer()
    notes = json.loads(path.read_text())
    value = solver.solve().obj_val + notes["offset"]
    return -value if notes["negated"] else value


@pytest.mark.parametrize(
    "subproblem", ["eq22", "quadratic", "robust", "svm", "dual svm", "mixed norm"], indirect=True
)
def test_picos_solves_the_cbf_to_our_value(subproblem, optimum, tmp_path):
    subproblem.write(tmp_path / "step.cbf")
    assert solve_cbf(tmp_path / "step.cbf") == pytest.approx(optimum, rel=1e-5)


def test_clarabel_solves_its_json_to_our_value(subproblem, optimum, tmp_path):
    subproblem.write(str(tmp_path / "step.JSON"))
    assert solve_json(tmp_path / "step.JSON") == pytest.approx(optimum, rel=1e-5)


def test_eq_22_on_musk1_is_solved_to_the_native_value(data_dir, tmp_path):
    bags, y = real_bags(data_dir, "musk1", standardise=True)
    model = ms.EMIL(ms.Ellipsoids.from_bags(bags), y, lam=10.0)
    step = ms.emil_socp(model, ms.backends.solve(ms.centre_svm(model)).solution.w)
    value = ms.backends.solve(step, "native").report.value
    for name, solve in (("step.cbf", solve_cbf), ("step.json", solve_json)):
        step.write(tmp_path / name)
        assert solve(tmp_path / name) == pytest.approx(value, rel=1e-5)


@pytest.mark.parametrize("subproblem", ["power cones"], indirect=True)
def test_power_cones_follow_version_3(subproblem, optimum, tmp_path):
    # PICOS reads the first version only, so this reads the file as the format's manual says.
    subproblem.write(tmp_path / "step.txt", format="cbf")
    _, *sections = (tmp_path / "step.txt").read_text().strip().split("\n\n")
    items = {key: body for key, *body in (section.split("\n") for section in sections)}
    assert items["VER"] == ["3"]
    height, width = (int(items[key][0].split()[0]) for key in ("CON", "VAR"))
    A, b, c = np.zeros((height, width)), np.zeros(height), np.zeros(width)
    for array, key in ((A, "ACOORD"), (b, "BCOORD"), (c, "OBJACOORD")):
        assert int(items[key][0]) == len(items[key]) - 1
        for *place, value in map(str.split, items[key][1:]):
            array[tuple(map(int, place))] = float(value)
    weights = np.array(items["POWCONES"][1:], dtype=float).reshape(-1, 3)[:, 1:]
    x, start, constraints = cp.Variable(width), 0, []
    for kind, size in map(str.split, items["CON"][1:]):
        rows = slice(start, start := start + int(size))
        s = A[rows] @ x + b[rows]
        if kind.endswith(":POW"):
            first, second = weights[int(kind[1:-4])]
            constraints.append(cp.PowCone3D(s[0], s[1], s[2], first / (first + second)))
        else:
            constraints.append({"L+": s >= 0, "Q": cp.SOC(s[0], s[1:])}[kind])
    value = cp.Problem(cp.Minimize(c @ x), constraints).solve(solver="CLARABEL")
    assert value == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("name", ["step.cbf", "step.json"])
def test_a_cone_that_is_not_written_is_refused_by_name(eq22, tmp_path, name):
    encoding = eq22.encode()
    b = encoding.problem.var_dict["b"]
    encoding.blocks.append(Block("spectrum", b * np.eye(2) + np.ones((2, 2)) >> 0))
    encoding.problem = cp.Problem(
        encoding.problem.objective, [block.constraint for block in encoding.blocks]
    )
    eq22.encode = lambda: encoding
    with pytest.raises(InputError, match=r"constraint is of the kind (Svec)?PSD"):
        eq22.write(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_a_bad_path_or_format_is_named(eq22, tmp_path):
    with pytest.raises(InputError, match=r"step\.mps.*\.cbf.*\.json"):
        eq22.write(tmp_path / "step.mps")
    with pytest.raises(InputError, match="format must be one of"):
        eq22.write(tmp_path / "step.cbf", format="mps")
    with pytest.raises(InputError, match="does not exist"):
        eq22.write(tmp_path / "missing" / "step.cbf")


def test_a_failure_leaves_the_old_file(eq22, tmp_path, monkeypatch):
    def full_disk(form, file):
        file.write("VER")
        raise OSError("No space left on device")

    path = tmp_path / "step.cbf"
    path.write_text("old")
    monkeypatch.setattr(export, "_dump_cbf", full_disk)
    with pytest.raises(OSError, match="No space"):
        eq22.write(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
