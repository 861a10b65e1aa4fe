import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import JVM_OPTIONS


@pytest.mark.process
def test_the_demo_runs_from_a_wheel_outside_the_checkout_and_passes_its_checks(tmp_path, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    install = ["install", "--quiet", "--no-deps", "--target", site, Path(__file__).parents[1]]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    environment = {**os.environ, "SPARK_SUBMIT_OPTS": JVM_OPTIONS, "PYTHONPATH": str(site)}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    found = subprocess.run([sys.executable, "-c", "import spark_ice; print(spark_ice.__file__)"], **options)
    assert found.stdout.startswith(str(site)) and (site / "spark_ice" / "py.typed").exists()
    ran = subprocess.run([site / "bin" / "spark-ice", "demo", "--json"], **options)
    assert ran.returncode == 0, ran.stderr
    result = json.loads(ran.stdout)
    assert (result["ok"], result["loaded"], result["refused_rows"], result["rows"]) == (True, 336_776, 2_682, 335_515)
    assert result["catch_ups"] == ["full"] * 2 + ["incremental"] * 2 + ["noop"] * 2
    assert result["view_refreshes"] == ["full", "incremental"] and result["view_equals_query"]
    assert [path.name for path in tmp_path.iterdir()] == ["demo-lake"]
