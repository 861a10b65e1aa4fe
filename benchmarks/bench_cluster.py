"""The driver's memory while one pipeline runs on a standalone cluster of two workers, with its tables in MinIO.

The pipeline loads TPC-H's orders and their lines, audits and joins them, and aggregates the result. It runs on a
tenth of scale 1 and on all of it, each time by spark-submit, and DuckDB checks the aggregate.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import duckdb

from benchmarks.harness import Bench, Measurement, timed
from spark_ice.config import load_profile, pyiceberg_catalog
from tests.stack.services import MinIO, PostgreSQL, SparkCluster, aws_environment, software

TABLES = ("lineitem", "orders")
PROFILE = """
[profiles.cluster.catalogs.lake]
type = "jdbc"
uri = "{uri}"
user = "ice"
password = "{password}"
warehouse = "s3://lake/tables"
s3 = {{ endpoint = "{store.endpoint}", access_key_id = "{store.access_key}", secret_access_key = "{store.secret_key}", s3a = true }}
"""  # noqa: E501
SOURCE = """
[[sources]]
kind = "load"
table = "{space}.{table}"
files = ["s3a://lake/incoming/{space}/{table}/*.parquet"]
create = true
"""
JOINED = """SELECT l_orderkey, l_linenumber, l_extendedprice, l_discount, l_shipmode, o_orderdate
    FROM lineitem JOIN orders ON l_orderkey = o_orderkey"""
SALES = "SELECT l_shipmode, year(o_orderdate) AS year, sum(l_extendedprice) AS total FROM lines GROUP BY 1, 2"
MODELS = f"""
    CREATE MATERIALIZED VIEW lines (CONSTRAINT priced EXPECT (l_discount < 0.1) ON VIOLATION DROP ROW) AS {JOINED};
    CREATE MATERIALIZED VIEW sales AS {SALES}"""
DRIVER = """
import json, resource, threading, time
import spark_ice as ice
from spark_ice.runner import load_job, run_job

lake, heaps = ice.connect(), []
memory = lake.spark._jvm.java.lang.management.ManagementFactory.getMemoryMXBean()

def weigh():
    while True:
        memory.gc()
        heaps.append(memory.getHeapMemoryUsage().getUsed() / 2**20)
        time.sleep(3)

threading.Thread(target=weigh, daemon=True).start()
run_job(load_job("pipeline.toml"), lake)
assert lake.spark._jsc.sc().getExecutorIds().size() == 2
with open("memory.json", "w") as file:
    json.dump([max(heaps), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10], file)
"""


def submit(folder: Path, cluster: SparkCluster) -> None:
    options = {"cwd": folder, "check": True, "stdout": subprocess.PIPE, "text": True}
    conf = subprocess.run([sys.executable, "-m", "spark_ice", "conf", "--format=submit", "--show-secrets"], **options)
    flags = ["--master", cluster.url, "--driver-memory", "1g", *shlex.split(conf.stdout.replace("\\\n", ""))]
    for setting in ("spark.driver.host=127.0.0.1", "spark.ui.enabled=false", "spark.sql.shuffle.partitions=8"):
        flags += ["--conf", setting]
    (folder / "driver.py").write_text(DRIVER)
    subprocess.run([software.spark_home() / "bin" / "spark-submit", *flags, "driver.py"], **options)


def one_run(bench: Bench, scale: float, store: MinIO, cluster: SparkCluster) -> list[float]:
    """The most that the JVM's heap held after a collection, Python's peak, and the seconds."""
    space, folder, oracle = f"scale{scale:g}".replace(".", "_"), bench.folder, duckdb.connect()
    for table in TABLES:
        files = bench.tpch_files(table, scale)
        oracle.read_parquet(f"{files}/*.parquet").create_view(table)
        for file in files.iterdir():
            store.client().fput_object(store.bucket, f"incoming/{space}/{table}/{file.name}", str(file))
    sources = "".join(SOURCE.format(space=space, table=table) for table in TABLES)
    (folder / "pipeline.toml").write_text(f'kind = "pipeline"\nmodels = "models"\nnamespace = "{space}"\n{sources}')
    seconds, _ = timed(lambda: submit(folder, cluster))
    wanted = oracle.sql(f"WITH lines AS ({JOINED} WHERE l_discount < 0.1) {SALES}").fetchall()
    stored = pyiceberg_catalog(load_profile()).load_table(f"{space}.sales").scan().to_arrow().to_pylist()
    if sorted((row["l_shipmode"], row["year"], row["total"]) for row in stored) != sorted(wanted):
        raise AssertionError(f"The pipeline's answer at scale {scale:g} is not DuckDB's.")
    return [*json.loads((folder / "memory.json").read_text()), seconds]


def run(bench: Bench) -> None:
    folder, scale = bench.folder, min(bench.scale, 1)
    with (
        MinIO(folder / "minio") as store,
        PostgreSQL(folder / "postgres") as postgres,
        SparkCluster(folder / "cluster", store.endpoint) as cluster,
    ):
        profile = PROFILE.format(uri=postgres.jdbc_uri(), password=postgres.password, store=store)
        (folder / "spark-ice.toml").write_text(profile)
        (folder / "models").mkdir()
        (folder / "models" / "sales.sql").write_text(MODELS)
        os.environ.update(aws_environment(store.endpoint), SPARK_ICE_CONFIG=str(folder / "spark-ice.toml"))
        os.environ.update(SPARK_HOME=str(software.spark_home()), PYSPARK_PYTHON=sys.executable)
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1")
        small, large = (one_run(bench, each, store, cluster) for each in (scale / 10, scale))
    note = f"scale {scale:g}; the runs took {small[2]:.0f} s and {large[2]:.0f} s"
    for at, what in enumerate(("heap after GC", "Python memory")):
        work = f"A pipeline on a cluster: the driver's peak {what}"
        bench.record(Measurement(work, "on a tenth of the rows", large[at], small[at], 1 / 1.25, "MB", note))
