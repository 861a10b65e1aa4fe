"""Each service, proved with PyIceberg or a plain client and no Spark session."""

from __future__ import annotations

import io
import ipaddress
import json
import socket
import sys

import psutil
import psycopg
import pyarrow as pa
import pymysql
import pytest
from pyiceberg.catalog import load_catalog

from tests.stack.services import Record, Service, ServiceError, SparkCluster

pytestmark = pytest.mark.stack
ROWS = pa.table({"id": [1, 2, 3]})


def write_table(store, **properties):
    catalog = load_catalog("proof", **store.iceberg_properties(), **properties)
    catalog.create_namespace("proof")
    table = catalog.create_table("proof.numbers", ROWS.schema)
    table.append(ROWS)
    assert store.objects(table.location().removeprefix(f"s3://{store.bucket}/") + "/data/")


def read_table(store, **properties):
    table = load_catalog("proof", **store.iceberg_properties(), **properties).load_table("proof.numbers")
    return table.scan().to_arrow()["id"].to_pylist()


def assert_loopback_only(service):
    if service.process is None:  # in a container
        return
    connections = psutil.Process(service.process.pid).net_connections("tcp")
    listening = [c.laddr for c in connections if c.status == psutil.CONN_LISTEN]
    assert service.port in [address.port for address in listening]
    assert all(ipaddress.ip_address(a.ip.removeprefix("::ffff:")).is_loopback for a in listening), listening


def test_minio_keeps_its_objects_through_a_crash(minio):
    minio.client().put_object(minio.bucket, "proof/greeting", io.BytesIO(b"hello"), 5)
    minio.stop(kill=True)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", minio.port))
    minio.start()
    assert minio.client().get_object(minio.bucket, "proof/greeting").read() == b"hello"
    assert_loopback_only(minio)


@pytest.mark.parametrize("name", ["postgres", "mariadb"])
def test_a_database_holds_a_catalog_through_a_restart_and_wants_its_password(request, name, minio, monkeypatch):
    database = request.getfixturevalue(name)
    database.execute("CREATE DATABASE proof")
    properties = {"type": "sql", "uri": database.sqlalchemy_uri("proof"), "warehouse": f"s3://lake/proof-{name}"}
    write_table(minio, **properties)
    database.restart()
    assert read_table(minio, **properties) == [1, 2, 3]
    assert_loopback_only(database)

    monkeypatch.setattr(database, "password", "wrong")
    with pytest.raises((psycopg.OperationalError, pymysql.OperationalError), match="authentication failed|denied"):
        database.execute("SELECT 1")


@pytest.mark.parametrize("name", ["hive", "rest"])
def test_a_catalog_server_keeps_its_tables_through_a_crash(request, name, minio):
    server = request.getfixturevalue(name)
    write_table(minio, type=name, uri=server.uri)
    server.restart(kill=True)
    assert read_table(minio, type=name, uri=server.uri) == [1, 2, 3]
    assert_loopback_only(server)


def test_moto_serves_glue_and_dynamodb(moto, minio):
    properties = {"type": "glue", "glue.endpoint": moto.endpoint, "warehouse": "s3://lake/proof-glue"}
    write_table(minio, **properties)
    assert read_table(minio, **properties) == [1, 2, 3]

    dynamodb = moto.client("dynamodb")
    dynamodb.create_table(
        TableName="proof",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    assert "proof" in dynamodb.list_tables()["TableNames"]
    assert_loopback_only(moto)


def test_kafka_keeps_keys_headers_and_tombstones_through_a_restart(kafka):
    records = [Record(b"one", b"k", {"source": b"test"}, partition=1), Record(None, b"k", {}, partition=1)]
    kafka.create_topic("proof", partitions=2)
    kafka.produce("proof", records)
    kafka.restart()
    assert kafka.consume("proof", 2) == records
    assert_loopback_only(kafka)


def test_debezium_streams_a_snapshot_and_then_changes(connect, kafka, postgres):
    postgres.execute("CREATE DATABASE captured")
    postgres.execute("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10)", "captured")
    connect.capture("captured", postgres, database="captured")
    postgres.execute("INSERT INTO t VALUES (2, 20); UPDATE t SET n = 11 WHERE id = 1; TRUNCATE t", "captured")

    events = [json.loads(record.value)["payload"] for record in kafka.consume("captured.public.t", 4)]
    assert [(event["op"], event["after"]) for event in events] == [
        ("r", {"id": 1, "n": 10}),
        ("c", {"id": 2, "n": 20}),
        ("u", {"id": 1, "n": 11}),
        ("t", None),
    ]
    assert_loopback_only(connect)
    connect.unregister("captured")


def test_the_spark_master_has_two_workers(cluster: SparkCluster):
    assert [worker["state"] for worker in cluster.status()["workers"]] == ["ALIVE", "ALIVE"]
    for daemon in (cluster, *cluster.workers):
        assert_loopback_only(daemon)


def test_a_service_that_dies_on_start_shows_its_log(tmp_path):
    class Broken(Service):
        def command(self):
            return [sys.executable, "-c", "raise SystemExit('no room for the data')"]

    with pytest.raises(ServiceError, match=r"(?s)Broken on port \d+ exited with status 1.*no room for the data"):
        Broken(tmp_path).start()
