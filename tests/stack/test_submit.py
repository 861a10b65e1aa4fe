"""A job as it is deployed: spark-submit, a standalone master, two workers, a catalog in PostgreSQL, and MinIO."""

from __future__ import annotations

import io
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from spark_ice.config import load_profile, pyiceberg_catalog
from tests.stack.services import software

pytestmark = [pytest.mark.stack, pytest.mark.process, pytest.mark.heavy]
JOBS = Path(__file__).resolve().parents[2] / "jobs"
QUICK = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
ORDERS = [(number, "EU" if number % 3 else "US", number * 2) for number in range(400)]

PROFILE = """
[profiles.cluster.catalogs.lake]
type = "jdbc"
uri = "{postgres}"
user = "ice"
password = "${{DATABASE_PASSWORD}}"
warehouse = "s3://lake/submitted"

[profiles.cluster.catalogs.lake.s3]
endpoint = "{store}"
access_key_id = "${{S3_ACCESS_KEY}}"
secret_access_key = "${{S3_SECRET_KEY}}"
s3a = true
"""
JOB = """
table = "shop.orders"
files = ["s3a://lake/incoming/*.csv"]
create = true
audits = [{ kind = "unique", columns = ["id"] }]

[[then]]
kind = "summarize"
source = "shop.orders"
target = "mart.sales"
by = ["region"]
measures = { n = "count(*)", revenue = "sum(total)" }
"""
MODEL = """
from pyspark.sql.functions import udf
from spark_ice import pipelines

@pipelines.materialized_view(name="mart.loud")
def loud(spark):
    return spark.table("shop.orders").select("id", udf(lambda text: text + "!")("region").alias("said"))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, minio, postgres):
    """Runs a command in a folder that has the profile and the job, and returns what it printed."""
    (tmp_path / "spark-ice.toml").write_text(PROFILE.format(postgres=postgres.jdbc_uri(), store=minio.endpoint))
    (tmp_path / "orders.toml").write_text(JOB)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SPARK_ICE_CONFIG", raising=False)
    secrets = {"DATABASE_PASSWORD": postgres.password, "S3_SECRET_KEY": minio.secret_key}
    for name, value in {**secrets, "S3_ACCESS_KEY": minio.access_key}.items():
        monkeypatch.setenv(name, value)
    environment = os.environ | {"SPARK_HOME": str(software.spark_home()), "PYSPARK_PYTHON": sys.executable}

    def command(*words):
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True, env=environment, timeout=600)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        assert "--show-secrets" in words or not [each for each in secrets.values() if each in done.stdout + done.stderr]
        return done.stdout

    return command


def test_spark_submit_loads_and_summarizes_on_two_workers(run, tmp_path, cluster, minio, postgres):
    for part in range(4):
        text = "id,region,total\n" + "".join(f"{id},{region},{total}\n" for id, region, total in ORDERS[part::4])
        minio.client().put_object(minio.bucket, f"incoming/{part}.csv", io.BytesIO(text.encode()), len(text))
    kit = (sys.executable, "-m", "spark_ice")
    (events := tmp_path / "events").mkdir()
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.executor.extraJavaOptions": QUICK,
        "spark.cores.max": 2,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "300s",
        "spark.sql.shuffle.partitions": 2,
        "spark.ui.enabled": "false",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.dir": events.as_uri(),
        "spark.eventLog.compress": "false",
        "spark.eventLog.rolling.enabled": "false",
    }
    flags = [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    flags += ["--master", cluster.url, "--driver-java-options", QUICK]
    flags += shlex.split(run(*kit, "conf", "--format", "submit", "--show-secrets").replace("\\\n", ""))

    printed = run(software.spark_home() / "bin" / "spark-submit", *flags, JOBS / "load.py", "orders.toml")

    log = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert [entry["event"] for entry in log] == ["started", "ran", "ran", "finished"]
    [history] = [file.read_text() for file in events.glob("app-*")]
    ended = [json.loads(line)["Task Info"] for line in history.splitlines() if '"SparkListenerTaskEnd"' in line]
    assert {task["Executor ID"] for task in ended if not task["Failed"]} == {"0", "1"}
    assert all(list((worker.folder / "work").glob("app-*/*")) for worker in cluster.workers)
    assert postgres.password not in history and minio.secret_key not in history  # What the history server shows.

    catalog = pyiceberg_catalog(load_profile())
    assert read(catalog, "shop.orders", "id", "region", "total") == ORDERS
    totals = {region: [row[2] for row in ORDERS if row[1] == region] for region in ("EU", "US")}
    assert read(catalog, "mart.sales", "region", "n", "revenue") == [(r, len(t), sum(t)) for r, t in totals.items()]
    for name, rows in (("shop.orders", len(ORDERS)), ("mart.sales", 2)):
        report = json.loads(run(*kit, "verify", name, "--depth", "rows", "--json"))
        assert (report["ok"], report["rows"]) == (True, rows)

    (tmp_path / "models").mkdir()
    (tmp_path / "models/loud.py").write_text(MODEL)
    (tmp_path / "models/eu.sql").write_text(
        "CREATE MATERIALIZED VIEW mart.eu AS SELECT id FROM mart.loud WHERE said = 'EU!'"
    )
    (tmp_path / "shop.toml").write_text('kind = "pipeline"\nmodels = "models"')
    run(software.spark_home() / "bin" / "spark-submit", *flags, JOBS / "pipeline.py", "shop.toml")
    assert read(catalog, "mart.eu", "id") == [(id,) for id, region, _ in ORDERS if region == "EU"]


def read(catalog, name, *columns):
    rows = catalog.load_table(name).scan().to_arrow().to_pylist()
    return sorted(tuple(row[column] for column in columns) for row in rows)
