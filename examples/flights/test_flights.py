import shutil
from pathlib import Path

import pytest
from deliver import deliver

from spark_ice.runner import load_job, run_job


@pytest.fixture
def project(tmp_path):
    shutil.copytree(Path(__file__).parent / "models", tmp_path / "models")
    shutil.copy(Path(__file__).parent / "flights.toml", tmp_path)
    deliver(1, tmp_path / "incoming")
    return tmp_path


def test_a_flight_without_a_plane_is_set_aside(ice_lake, project):
    run = run_job(load_job(project / "flights.toml", keys={"select": "+silver.flights"}), ice_lake)
    assert run["silver.flights"].quarantined == 155
    assert ice_lake.sql("SELECT * FROM silver.flights WHERE tailnum IS NULL").isEmpty()


def test_the_models_are_valid_and_a_check_writes_nothing(ice_lake, project):
    assert run_job(load_job(project / "flights.toml", keys={"dry_run": True}), ice_lake).ok
    assert ice_lake.namespaces() == []
