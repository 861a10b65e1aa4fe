"""docker/ as Compose itself reads it. Nothing here needs a Docker engine, and nothing is built or started in one."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

import pytest

from spark_ice.config import load_profile
from tests.stack.services import MinIO, software

pytestmark = pytest.mark.stack
ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    command = [software.COMPOSE.path(), "-f", ROOT / "docker" / "compose.yaml", "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(tmp_path_factory.mktemp("home"))})
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_every_service_publishes_its_ports_on_loopback_only(compose):
    hosts = {name: {port.get("host_ip") for port in service["ports"]} for name, service in compose.items()}
    assert hosts == {name: {"127.0.0.1"} for name in ("spark", "minio", "catalog", "kafka")}


def test_spark_waits_until_the_other_services_are_healthy(compose):
    waits = {name: wait["condition"] for name, wait in compose["spark"]["depends_on"].items()}
    assert waits == dict.fromkeys(("minio", "catalog", "kafka"), "service_healthy")
    assert all(compose[name]["healthcheck"]["test"] for name in waits)


def test_the_build_finds_its_dockerfile(compose):
    build = compose["spark"]["build"]
    assert Path(build["context"]) == ROOT
    assert (ROOT / build["dockerfile"]).is_file()


def test_the_mounted_profile_matches_the_services(compose, monkeypatch):
    spark, database, store = (compose[name]["environment"] for name in ("spark", "catalog", "minio"))
    mounts = {volume["target"]: volume["source"] for volume in compose["spark"]["volumes"]}
    monkeypatch.delenv("SPARK_ICE_PROFILE", raising=False)
    for name, value in (spark | {"SPARK_ICE_CONFIG": mounts[spark["SPARK_ICE_CONFIG"]]}).items():
        monkeypatch.setenv(name, value)

    profile = load_profile()

    bucket = profile.catalog_properties()["warehouse"].split("/")[2]
    assert f"mkdir -p /data/{bucket} " in compose["minio"]["entrypoint"][-1]
    assert profile.kafka
    assert f"://{spark['KAFKA_BOOTSTRAP_SERVERS']}," in compose["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    expected = {
        "uri": f"jdbc:postgresql://catalog:{compose['catalog']['ports'][0]['target']}/{database['POSTGRES_DB']}",
        "jdbc.user": database["POSTGRES_USER"],
        "jdbc.password": database["POSTGRES_PASSWORD"],
        "s3.endpoint": f"http://minio:{compose['minio']['ports'][0]['target']}",
        "s3.access-key-id": store["MINIO_ROOT_USER"],
        "s3.secret-access-key": store["MINIO_ROOT_PASSWORD"],
    }
    assert {key: profile.catalog_properties()[key] for key in expected} == expected


def test_minio_takes_a_folder_for_a_bucket_as_the_compose_file_assumes(tmp_path):
    class LocalMinIO(MinIO):
        def container(self):
            return None

    (tmp_path / "data" / "warehouse").mkdir(parents=True)
    with LocalMinIO(tmp_path) as store:
        assert store.client().bucket_exists("warehouse")
