import os
import subprocess
import sys
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.conftest import JVM_OPTIONS

RELEASES = ["8ce6b32"]
ROOT = Path(__file__).parents[2]


@dataclass
class Release:
    folder: Path

    def run(self, program, *arguments):
        """Runs a program of this folder on the release's package, and returns what it printed."""
        variables = {"PYTHONPATH": os.pathsep.join(map(str, (self.folder, ROOT))), "SPARK_SUBMIT_OPTS": JVM_OPTIONS}
        command = [sys.executable, Path(__file__).with_name(program), self.folder, *arguments]
        ran = subprocess.run(command, cwd=self.folder, env=os.environ | variables, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr[-3000:]
        return ran.stdout


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A release's package and manual, from the repository's history."""
    folder = tmp_path_factory.mktemp(request.param)
    command = ["git", "archive", "--output", folder / "all.tar", request.param, "spark_ice", "docs", "README.md"]
    if (ran := subprocess.run(command, cwd=ROOT, capture_output=True, text=True)).returncode:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"This needs a clone with its history (git fetch --unshallow): {ran.stderr}")
    with tarfile.open(folder / "all.tar") as archive:
        archive.extractall(folder, filter="data")
    return Release(folder)
