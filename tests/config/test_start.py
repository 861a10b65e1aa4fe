"""Each fixture runs one program of programs/ in a JVM of its own, and the tests judge what it saw."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from spark_ice.config import Profile
from spark_ice.errors import ConfigError
from spark_ice.launch.installed import find_platform
from spark_ice.launch.jars import resolve_jars
from spark_ice.launch.start import start_session
from tests.config.servers import rest_catalog

PROGRAMS = Path(__file__).parent / "programs"
SECRET = "the-client-s3cr3t"
process = pytest.mark.process


def run(folder: Path, program: str, *arguments: str, launcher=(sys.executable,), **variables: str) -> dict:
    (folder / "work").mkdir()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "SPARK_ICE_D"))}
    environment |= {"AWS_EC2_METADATA_DISABLED": "true", "SPARK_LOCAL_IP": "127.0.0.1", **variables}
    command = [*launcher, str(PROGRAMS / program), *arguments]
    done = subprocess.run(command, cwd=folder / "work", env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((folder / "seen.json").read_text()) | {"output": done.stdout + done.stderr}


@pytest.fixture(scope="module")
def lifecycle(tmp_path_factory) -> dict:
    grants: list[str] = []
    with rest_catalog(SECRET, {"/v1/namespaces": (200, {"namespaces": [["shop"]]})}, grants) as url:
        return run(tmp_path_factory.mktemp("lifecycle"), "lifecycle.py", url, SECRET) | {"grants": grants}


@pytest.fixture(scope="module")
def plain(tmp_path_factory) -> dict:
    return run(tmp_path_factory.mktemp("plain"), "plain.py")


@pytest.fixture(scope="module")
def submitted(tmp_path_factory) -> dict:
    home = find_platform().home
    jars = ",".join(map(str, resolve_jars(Profile.embedded("unused"))))
    submit = [str(home / "bin/spark-submit"), "--master", "local[1]", "--jars", jars, "-c", "spark.ui.enabled=false"]
    submit += ["--driver-java-options", "-XX:TieredStopAtLevel=1"]
    variables = {"SPARK_HOME": str(home), "PYSPARK_PYTHON": sys.executable}
    return run(tmp_path_factory.mktemp("submitted"), "submitted.py", launcher=submit, **variables)


@pytest.fixture(scope="module")
def on_s3(tmp_path_factory) -> dict:
    from tests.stack.services import MinIO

    folder = tmp_path_factory.mktemp("s3")
    with MinIO(folder / "minio") as store:
        store.put_old_object("w/n/t/data/stray.parquet", timedelta(days=10))
        arguments = (store.endpoint, store.access_key, store.secret_key, store.bucket)
        return run(folder, "on_s3.py", *arguments, AWS_ENDPOINT_URL=store.endpoint) | {"objects": store.objects()}


def test_a_process_set_up_for_spark_connect_is_refused(monkeypatch, closed_port):
    monkeypatch.setenv("SPARK_REMOTE", f"sc://127.0.0.1:{closed_port}")
    with pytest.raises(ConfigError, match="Spark Connect does not expose"):
        start_session(Profile.embedded("lake"))


@process
def test_the_first_statement_works_in_a_folder_with_spaces_and_any_letters(lifecycle):
    assert lifecycle["first statement"] == [1]
    assert lifecycle["same again"] is True


@process
def test_another_writers_commit_is_seen_at_once(lifecycle):
    assert lifecycle["after another writer"] == [1, 2]


@process
def test_a_local_session_is_quiet_small_and_leaves_no_files(lifecycle):
    assert "on purpose" in lifecycle["failed query"]
    assert lifecycle["output"] == ""
    assert lifecycle["litter"] == []
    assert lifecycle["defaults"][0] == "127.0.0.1"
    assert int(lifecycle["defaults"][1]) <= 16


@process
def test_no_secret_is_in_the_ui_or_the_process_list(lifecycle):
    assert "spark.sql.catalog.rest.credential" in lifecycle["ui"]
    assert SECRET not in lifecycle["ui"] + " ".join(lifecycle["command line"])


@process
def test_two_warehouses_under_one_catalog_name_stay_apart(lifecycle):
    assert lifecycle["two warehouses"] == [[[1, 2]] * 3, [[7]] * 3]
    assert lifecycle["current namespace"] == ["local", "n"]
    assert lifecycle["leaks"][0] != "Asia/Kathmandu"
    assert lifecycle["leaks"][1] is None


@process
def test_a_lake_that_was_deleted_is_not_served_from_the_old_file(lifecycle):
    assert lifecycle["made again"] == []


@process
@pytest.mark.parametrize(
    ("name", "expected"),
    [("other jars", "spark-sql-kafka"), ("other master", "spark.master"), ("other memory", "spark.driver.memory")],
)
def test_a_second_profile_that_cannot_share_the_jvm_is_refused(lifecycle, name, expected):
    assert lifecycle[name].startswith("ConfigError")
    assert expected in lifecycle[name]


@process
def test_a_job_outlives_five_second_tokens_that_cannot_be_exchanged(lifecycle):
    assert lifecycle["long job"] == ["shop"]
    assert lifecycle["grants"].count("client_credentials") >= 4


@process
def test_a_rest_catalog_that_stops_answering_fails_the_statement(lifecycle):
    message, seconds = lifecycle["frozen"]
    assert "REST catalog can't be reached, or did not answer" in message
    assert seconds < 50  # One wait of 25 s and no second, however busy the machine is.


@process
def test_a_session_starts_afresh_after_a_stop(lifecycle):
    assert "has been stopped" in lifecycle["stopped"]
    assert re.match(r"(?s)ConfigError: Spark did not start.*shuffle.partitions", lifecycle["bad setting"])
    assert lifecycle["after stop"] == [[1, 2], None]


@process
def test_doctor_passes_a_sound_lake_and_explains_a_wrong_secret_and_a_blocked_folder(lifecycle):
    assert {"catalog local ok", "storage of local ok"} <= set(lifecycle["doctor"])
    assert all(key.endswith(" ok") for key in lifecycle["doctor"])
    faults = lifecycle["doctor on faults"]
    assert "REST catalog refused" in faults["catalog wrong failed"]
    assert "not-the-secret" not in str(faults)
    assert {"catalog blocked failed", "storage of blocked failed"} & set(faults)


@process
@pytest.mark.parametrize("way", ["connect", "adopt"])
@pytest.mark.heavy
def test_a_jvm_without_iceberg_is_refused_with_the_jar_to_add(plain, way):
    assert "jars cannot be added to a running JVM" in plain[way]
    assert find_platform().runtime in plain[way]


@process
@pytest.mark.heavy
def test_a_loaded_jar_for_another_spark_is_refused(plain):
    assert "built for Spark 3.4" in plain["unfit jar"]


@process
@pytest.mark.heavy
def test_under_spark_submit_its_jars_and_master_apply_and_no_local_defaults(submitted):
    assert submitted["first statement"] == 1
    assert submitted["settings"] == ["local[1]", "200"]
    assert "needs org.apache.iceberg:iceberg-aws-bundle:1.12.0" in submitted["lacking jars"]


@process
@pytest.mark.heavy
def test_an_adopted_session_needs_the_extensions_and_keeps_its_settings(submitted):
    assert "lacks Iceberg's SQL extensions" in submitted["no extensions"]
    assert "spark.sql.extensions" in submitted["connect without extensions"]
    assert submitted["adopt"] == [None, True]
    assert "another catalog named 'local'" in submitted["same name"]


@process
@pytest.mark.stack
@pytest.mark.heavy
def test_s3_works_without_a_region_in_the_environment_and_without_hadoop_aws(on_s3):
    assert on_s3["insert"] == 1
    assert on_s3["orphans"] == ["s3://lake/w/n/t/data/stray.parquet"]


@process
@pytest.mark.stack
@pytest.mark.heavy
def test_doctor_writes_to_s3_and_explains_wrong_keys_and_a_missing_bucket(on_s3):
    checks = on_s3["doctor"]
    assert checks["storage of good"][0] == "ok"
    assert not [name for name in on_s3["objects"] if "doctor" in name]
    assert "refused the credentials" in checks["storage of keys"][1]
    assert "bucket does not exist" in checks["storage of bucket"][1]
