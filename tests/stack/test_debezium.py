"""PostgreSQL, Debezium and Kafka feed the job under a random workload. It is killed, and still ends up equal."""

from __future__ import annotations

import datetime as dt
import json
import os
import random
import signal
import subprocess
import sys
import threading
import uuid
from collections import Counter
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
from pyiceberg.catalog import Catalog

from spark_ice.config import load_profile, pyiceberg_catalog
from spark_ice.runner.files import load_job
from spark_ice.runner.loop import run_job
from tests.support import frozen

pytestmark = [pytest.mark.stack, pytest.mark.process, pytest.mark.heavy]

TABLES = """
    CREATE TABLE inventory (
        id int PRIMARY KEY, shelf text, quantity int, price numeric(10, 2), weight numeric, day date, seen timestamptz,
        local timestamp, uid uuid, attributes jsonb, tags text[], manual text, photo bytea
    );
    ALTER TABLE inventory ALTER manual SET STORAGE EXTERNAL, ALTER photo SET STORAGE EXTERNAL;
    CREATE TABLE offers (shop int, code text, until date, ends timestamptz, PRIMARY KEY (shop, code));
    INSERT INTO offers VALUES (1, 'gone', '2020-01-01', now())"""
JOB = """
kind = "debezium"
profile = "rival"
checkpoint = "checkpoint"
trigger = "TRIGGER"
namespace = "NAMESPACE"
source = { bootstrap_servers = "SERVERS", topic_pattern = 'cdc\\.public\\..*' }

[[then]]
kind = "summarize"
source = "NAMESPACE.inventory"
target = "NAMESPACE.inventory_summary"
by = ["shelf"]
measures = { items = "count(*)", quantity = "sum(quantity)" }
"""


class Workload:
    def __init__(self, connection: psycopg.Connection) -> None:
        self.connection, self.rng = connection, random.Random(20260131)

    def run(self, transactions: int) -> None:
        for _ in range(transactions):
            try:
                with self.connection.transaction():
                    for _ in range(self.rng.randint(1, 4)):
                        self.connection.execute(*self._statement())
            except psycopg.errors.UniqueViolation:
                continue

    def _statement(self) -> tuple[str, tuple]:
        rng = self.rng
        key, shelf = rng.randrange(80), rng.choice("abc")
        moment = dt.datetime.fromisoformat("1950-01-01") + dt.timedelta(microseconds=rng.randrange(10**15 * 3))
        numbers = (
            Decimal(rng.randrange(-(10**9), 10**9)) / 100,
            Decimal(rng.randrange(10**25)).scaleb(-rng.randint(6, 18)),
        )
        times = moment.date(), moment.replace(tzinfo=dt.timezone(dt.timedelta(hours=5))), moment
        others = uuid.UUID(int=rng.getrandbits(128)), json.dumps({"k": key}), [shelf, None]
        large = rng.randbytes(1500).hex(), rng.randbytes(3000)
        insert = f"INSERT INTO inventory VALUES ({', '.join(['%s'] * 13)}) ON CONFLICT DO NOTHING"
        return rng.choice(
            [
                *[(insert, (key, shelf, rng.randrange(100), *numbers, *times, *others, *large))] * 3,
                *[("UPDATE inventory SET quantity = quantity + 1, shelf = %s WHERE id = %s", (shelf, key))] * 2,
                *[("UPDATE inventory SET id = %s WHERE id = %s", (rng.randrange(80), key))] * 3,
                ("UPDATE inventory SET manual = %s WHERE id = %s", (rng.choice([None, large[0]]), key)),
                ("DELETE FROM inventory WHERE id = %s", (key,)),
            ]
        )


def job_file(folder: Path, ns: str, servers: str, trigger: str) -> Path:
    path = folder / "job.toml"
    path.write_text(JOB.replace("NAMESPACE", ns).replace("SERVERS", servers).replace("TRIGGER", trigger))
    return path


def kill_between_its_commits(path: Path, catalog: Catalog, shop: str, workload: Workload) -> None:
    """Once a batch has reached the summary, and the next has remembered its deletes but not published its rows."""
    command = [sys.executable, "-m", "spark_ice", "run", str(path)]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    job = subprocess.Popen(command, cwd=path.parent, start_new_session=True, **output)
    log, is_following = [], False
    reader = threading.Thread(target=lambda: log.extend(job.stdout), daemon=True)
    reader.start()
    try:
        while True:
            assert job.poll() is None, (reader.join(5), log)
            if any('"kind": "summarize"' in line for line in log):
                if not is_following:
                    workload.run(60)
                is_following, refs = True, catalog.load_table(f"{shop}.inventory").metadata.refs
                if any(name.startswith("ice_stage_") for name in refs):
                    return
            reader.join(0.1)
    finally:
        if job.poll() is None:
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()


def iceberg_rows(catalog: Catalog, name: str) -> Counter:
    rows = catalog.load_table(name).scan().to_arrow().to_pylist()
    return Counter(frozen([value for name, value in row.items() if not name.startswith("_ice_")]) for row in rows)


def test_the_tables_equal_the_database_after_the_job_is_killed_midway(tmp_path, lake, ns, postgres, kafka, connect):
    postgres.execute("CREATE DATABASE cdc")
    postgres.execute(TABLES, "cdc")
    for topic in ("inventory", "offers"):
        kafka.create_topic(f"cdc.public.{topic}", partitions=3)
    catalog, shop = pyiceberg_catalog(load_profile(), "postgres"), ns.removeprefix("postgres.")
    with closing(postgres.connect("cdc")) as connection:
        workload = Workload(connection)
        workload.run(60)
        connect.capture("cdc", postgres, database="cdc")
        kill_between_its_commits(job_file(tmp_path, ns, kafka.bootstrap_servers, "1s"), catalog, shop, workload)

        connection.execute("ALTER TABLE inventory ADD note text")
        connection.execute("UPDATE inventory SET note = 'new' WHERE id % 3 = 0")
        workload.run(60)
        connection.execute("TRUNCATE offers")
        connection.execute(
            "INSERT INTO offers VALUES (2, 'always', 'infinity', 'infinity'), (2, 'never', '-infinity', '-infinity')"
        )
        kafka.consume("cdc.public.offers", 4)  # the connector sends in the order of commits
        run_job(load_job(job_file(tmp_path, ns, kafka.bootstrap_servers, "available_now")), lake)

        columns = "id, shelf, quantity, price, weight, day, seen, local, uid::text, attributes::text, tags"
        expected = Counter(
            frozen(row) for row in connection.execute(f"SELECT {columns}, manual, photo, note FROM inventory")
        )
        summary = Counter(connection.execute("SELECT shelf, count(*), sum(quantity) FROM inventory GROUP BY shelf"))
    assert len(expected) > 30
    assert iceberg_rows(catalog, f"{shop}.inventory") == expected
    assert iceberg_rows(catalog, f"{shop}.inventory_summary") == summary
    first, last = (end.replace(tzinfo=dt.timezone.utc) for end in (dt.datetime.min, dt.datetime.max))  # noqa: DTZ901
    assert set(iceberg_rows(catalog, f"{shop}.offers")) == {
        (2, "always", last.date(), last),
        (2, "never", first.date(), first),
    }
    assert all(table.verify(depth="rows").ok for table in lake.tables(ns))
    connect.unregister("cdc")
