import json
import os
import subprocess
import sys

import pytest

from tests.conftest import JVM_OPTIONS


@pytest.mark.process
def test_the_demo_passes_its_checks_on_the_real_flights(tmp_path):
    command, environment = (
        [sys.executable, "-m", "spark_ice", "demo", "--json"],
        {**os.environ, "SPARK_SUBMIT_OPTS": JVM_OPTIONS},
    )
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    result = json.loads(ran.stdout)
    assert (result["ok"], result["loaded"], result["refused_rows"], result["rows"]) == (True, 336_776, 2_682, 335_515)
    assert result["catch_ups"] == ["full"] * 2 + ["incremental"] * 2 + ["noop"] * 2
    assert [path.name for path in tmp_path.iterdir()] == ["demo-lake"]
