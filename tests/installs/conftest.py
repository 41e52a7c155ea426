import os
import subprocess
import sys

import pytest

from tests.conftest import ROOT

# pip hands a variable, unlike a flag, on to the environments in which it builds.
CONSTRAINED = dict.fromkeys(
    ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), str(ROOT / "constraints.txt")
)


class Environment:
    """A new virtual environment outside the checkout. Its commands run in its own folder."""

    def __init__(self, folder, requirements, python=sys.executable):
        self.folder = folder
        # Python compiles the modules that are used, which is quicker than pip compiling all.
        self.variables = (
            os.environ | CONSTRAINED | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
        )
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.run("pip install --quiet --no-compile", *requirements)
        self.run("pip check")

    def start(self, command, *more, **options):
        program, *arguments = *command.split(), *more
        call = [self.folder / "venv" / "bin" / program, *arguments]
        return subprocess.Popen(call, cwd=self.folder, env=self.variables, text=True, **options)

    def run(self, command, *more):
        with self.start(command, *more, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
        assert process.returncode == 0, output
        return output

    def installed(self):
        lines = self.run("pip list --format freeze").lower().splitlines()
        return {line.partition("==")[0] for line in lines}


@pytest.fixture
def install(tmp_path):
    return lambda *requirements, **options: Environment(tmp_path, requirements, **options)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The wheel of a package, or of the whole, built once."""
    folder = tmp_path_factory.mktemp("wheels")

    def wheel(name):
        if not (built := folder / name).exists():
            source = ROOT if name == "whole" else ROOT / "packages" / name
            build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir"]
            subprocess.run([*build, built, source], check=True, env=os.environ | CONSTRAINED)
        (path,) = built.glob("*.whl")
        return path

    return wheel
