"""The services keep their data through a restart, as PyIceberg or a plain client sees it."""

from __future__ import annotations

import io
import socket
import sys

import psutil
import psycopg
import pyarrow as pa
import pymysql
import pytest
from pyiceberg.catalog import load_catalog

from tests.stack.services import Service, ServiceError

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


def test_minio_keeps_its_objects_through_a_crash(minio):
    minio.client().put_object(minio.bucket, "proof/greeting", io.BytesIO(b"hello"), 5)
    minio.stop(kill=True)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", minio.port))
    minio.start()
    assert minio.client().get_object(minio.bucket, "proof/greeting").read() == b"hello"


@pytest.mark.parametrize("name", ["postgres", "mariadb"])
def test_a_database_holds_a_catalog_through_a_restart_and_wants_its_password(request, name, minio, monkeypatch):
    database = request.getfixturevalue(name)
    database.execute("CREATE DATABASE proof")
    properties = {"type": "sql", "uri": database.sqlalchemy_uri("proof"), "warehouse": f"s3://lake/proof-{name}"}
    write_table(minio, **properties)
    database.restart()
    assert read_table(minio, **properties) == [1, 2, 3]

    monkeypatch.setattr(database, "password", "wrong")
    with pytest.raises((psycopg.OperationalError, pymysql.OperationalError), match="authentication failed|denied"):
        database.execute("SELECT 1")


def test_the_rest_server_keeps_its_tables_through_a_crash(rest, minio):
    write_table(minio, type="rest", uri=rest.uri)
    rest.restart(kill=True)
    assert read_table(minio, type="rest", uri=rest.uri) == [1, 2, 3]


def test_a_service_that_dies_on_start_shows_its_log(tmp_path):
    class Broken(Service):
        def command(self):
            return [sys.executable, "-c", "raise SystemExit('no room for the data')"]

    with pytest.raises(ServiceError, match=r"(?s)Broken on port \d+ exited with status 1.*no room for the data"):
        Broken(tmp_path).start()


def test_a_service_that_listens_on_another_address_is_stopped(tmp_path):
    class Stray(Service):
        def command(self):
            listen = f"[socket.create_server((host, {self.port})) for host in ('127.0.0.2', '127.0.0.1')]"
            return [sys.executable, "-c", f"import socket, time; held = {listen}; time.sleep(60)"]

    stray = Stray(tmp_path)
    with pytest.raises(ServiceError, match="listens on 127.0.0.2"):
        stray.start()
    assert stray.process is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells the state of each thread")
def test_every_thread_of_a_frozen_service_has_stopped(tmp_path):
    class Threaded(Service):
        def command(self):
            threads = "[threading.Thread(target=time.sleep, args=[60]).start() for _ in range(200)]"
            listen = f"socket.create_server(('127.0.0.1', {self.port}))"
            return [sys.executable, "-c", f"import socket, threading, time; {threads}; held = {listen}; time.sleep(60)"]

    with Threaded(tmp_path) as service:
        threads = [psutil.Process(thread.id) for thread in psutil.Process(service.process.pid).threads()]
        assert len(threads) > 200
        for _ in range(20):
            with service.frozen():
                assert {thread.status() for thread in threads} == {psutil.STATUS_STOPPED}
