"""What a release holds."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from setuptools.command.egg_info import FileList

ROOT = Path(__file__).parents[1]


def test_the_source_archive_holds_every_test_and_its_data(monkeypatch):
    monkeypatch.chdir(ROOT)
    listed = FileList()
    for line in (ROOT / "MANIFEST.in").read_text().splitlines():
        listed.process_template_line(line)
    wanted = [path for path in Path("tests").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    assert set(wanted) <= set(map(Path, listed.files))


def test_scs_is_recent_enough_not_to_warn_on_every_solve():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (scs,) = (entry for entry in map(Requirement, project["dependencies"]) if entry.name == "scs")
    assert "3.2.7" not in scs.specifier
