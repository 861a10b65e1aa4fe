"""The commands without a JVM assume a profile's role. Moto's record of requests shows who asked for what."""

import base64
import json
import sys
import uuid
from urllib.parse import parse_qs
from urllib.request import urlopen

import pytest

from spark_ice import config
from spark_ice.cli.main import main
from spark_ice.errors import ConfigError, ServiceError
from spark_ice.verify import verify
from tests.stack import services
from tests.verify.forge import write_orders

ROLE = "arn:aws:iam::123456789012:role/reader"


@pytest.fixture
def table(moto, monkeypatch, tmp_path):
    """One table that a Glue catalog and a Hadoop catalog both find. Their profiles are in force."""
    for name, value in services.aws_environment(moto.endpoint).items():
        monkeypatch.setenv(name, value)
    name = f"n{uuid.uuid4().hex[:12]}"
    moto.client("s3").create_bucket(Bucket=name)
    store = {"warehouse": f"s3://{name}", "s3": config.S3(endpoint=moto.endpoint)}
    glue = config.GlueCatalog(endpoint=moto.endpoint, **store)
    catalog = config.pyiceberg_catalog(config.Profile(catalogs={"lake": glue}))
    catalog.create_namespace(name)
    source = write_orders(catalog, f"{name}.orders").metadata_location.removeprefix("s3://")
    moto.client("s3").copy_object(Bucket=name, CopySource=source, Key=f"{name}/orders/metadata/v1.metadata.json")
    shared = f"""
        warehouse = "s3://{name}"
        s3 = {{ endpoint = "{moto.endpoint}", role_arn = "{ROLE}", external_id = "{name}", role_session_name = "me" }}
    """
    (tmp_path / "spark-ice.toml").write_text(f"""
        [profiles.glue.catalogs.lake]
        type = "glue"
        endpoint = "{moto.endpoint}"{shared}
        [profiles.hadoop.catalogs.lake]
        type = "hadoop"{shared}
    """)
    monkeypatch.setenv("SPARK_ICE_CONFIG", str(tmp_path))
    return f"{name}.orders"


def recorder(moto, verb, data=b""):
    with urlopen(f"{moto.endpoint}/moto-api/recorder/{verb}-recording", data) as response:
        return response.read().decode()


@pytest.mark.parametrize("profile", ["glue", "hadoop"])
@pytest.mark.parametrize("command", [["verify", "--depth", "rows"], ["tree"], ["status"]], ids=lambda words: words[0])
def test_every_request_is_made_as_the_role(moto, table, profile, command):
    recorder(moto, "reset")
    recorder(moto, "start")
    with pytest.raises(SystemExit) as stop:
        main([*command, table, "--profile", profile])
    recorder(moto, "stop")
    requests = [json.loads(line) for line in recorder(moto, "download", None).splitlines()]
    signed = [(request["headers"].get("Authorization"), request) for request in requests]
    to_sts = [request for signature, request in signed if signature and "/sts/" in signature]
    others = [signature for signature, _ in signed if signature and "/sts/" not in signature]
    assert stop.value.code == 0
    assert to_sts and any("/s3/" in signature for signature in others)
    assert all("Credential=ASIA" in signature for signature in others)  # as temporary keys begin
    for request in to_sts:
        asked = parse_qs(base64.b64decode(request["body"]).decode() if request["body_encoded"] else request["body"])
        assert (asked["RoleArn"], asked["RoleSessionName"]) == ([ROLE], ["me"])
        assert asked["ExternalId"] == [table.removesuffix(".orders")]


def test_a_role_that_can_not_be_assumed_is_an_error_and_no_damage(table, monkeypatch):
    found = config.locate_table(config.load_profile("glue"), table)
    with pytest.raises(ServiceError, match="The role short could not be assumed"):
        verify(found.metadata_location, io_properties=found.io_properties | {"client.assume-role.arn": "short"})
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ConfigError, match="pip install boto3"):
        verify(found.metadata_location, io_properties=found.io_properties | {"client.assume-role.arn": f"{ROLE}2"})
