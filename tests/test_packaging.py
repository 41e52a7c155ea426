"""The root distribution is the four packages together."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parent.parent
WHOLE = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PARTS = [tomllib.loads(p.read_text())["project"] for p in ROOT.glob("packages/*/pyproject.toml")]


def requirements(project):
    extras = project.get("optional-dependencies", {})
    lists = [project["dependencies"], *(extras[name] for name in extras if name != "dev")]
    return {line for lines in lists for line in lines if not line.startswith("step-")}


def test_the_root_requires_what_the_packages_do():
    assert len(PARTS) == 4
    assert requirements(WHOLE) == set().union(*map(requirements, PARTS))
    for part in PARTS:
        assert requirements({"dependencies": part["dependencies"]}) <= set(WHOLE["dependencies"])


def test_the_root_has_the_packages_version_scripts_and_entry_points():
    assert {part["version"] for part in PARTS} == {WHOLE["version"]}
    for table in "scripts", "entry-points":
        assert WHOLE[table] == {k: v for part in PARTS for k, v in part.get(table, {}).items()}


def test_every_requirement_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, requirements(WHOLE)):
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
