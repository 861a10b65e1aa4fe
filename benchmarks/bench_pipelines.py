"""A run of 50 models with nothing new, and `spark-ice status` on 1,000 tables. Targets: 3 s, and 10 s."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys

from benchmarks.harness import Bench, Measurement, timed
from spark_ice.runner import Context, load_job, run_job

QUERIES = (
    "SELECT id, v FROM {0} WHERE v >= 0",
    "SELECT id, sum(v) AS v FROM {0} GROUP BY id",
    "SELECT id, a.v + b.v AS v FROM {0} a JOIN {1} b USING (id)",
    "SELECT id, CAST(rank() OVER (PARTITION BY id % 5 ORDER BY v) AS BIGINT) AS v FROM {0}",
    "SELECT id, v FROM {0} UNION SELECT id + 1000, v FROM {1}",
)
FUNCTION = """
from spark_ice import pipelines

@pipelines.materialized_view(name="{name}")
def model(spark):
    return spark.table("{source}").where("v >= 0").groupBy("id").agg({{"v": "sum"}}).toDF("id", "v")
"""


def run(bench: Bench) -> None:
    for label, in_python in (("50 SQL models", 0), ("50 Python models", 50)):
        nothing_new(bench, label, in_python)
    status(bench)


def nothing_new(bench: Bench, label: str, in_python: int) -> None:
    """Five layers of ten models, on ten tables."""
    lake, folder, namespace = bench.lake, bench.folder / f"p{in_python}", f"p{in_python}"
    (folder / "models").mkdir(parents=True)
    for at in range(10):
        lake.create_table(f"{namespace}.t{at}", bench.spark.sql("SELECT id, id AS v FROM range(100)"))
    for at in range(10, 60):
        name, sources = f"{namespace}.t{at}", [f"{namespace}.t{at // 10 * 10 - 10 + (at + n) % 10}" for n in (0, 1)]
        if at >= 60 - in_python:
            (folder / f"models/t{at}.py").write_text(FUNCTION.format(name=name, source=sources[0]))
        else:
            query = QUERIES[(at + at // 10) % 5].format(*sources)
            (folder / f"models/t{at}.sql").write_text(f"CREATE MATERIALIZED VIEW {name} AS {query}")
    (folder / "job.toml").write_text('kind = "pipeline"\nmodels = "models"')

    def once() -> set[str]:
        result = run_job(load_job(folder / "job.toml"), lake, Context(namespace, write=lambda _: None))
        return {one.mode for one in result.tables}

    assert once() == {"full"}
    scheduler = bench.spark.sparkContext._jsc.sc().dagScheduler()
    before, rounds = scheduler.numTotalJobs(), [timed(once) for _ in range(1 + bench.runs)]
    assert all(modes == {"noop"} for _, modes in rounds) and scheduler.numTotalJobs() == before
    seconds = statistics.median(seconds for seconds, _ in rounds[1:])
    bench.record(Measurement(f"{label}, with nothing new", "the limit", seconds, 3, 1, note="no Spark job"))


def status(bench: Bench) -> None:
    """The pipelines' tables, and further ones with 20 snapshots each."""
    lake = bench.lake
    original = lake.create_table("more.t", "id bigint")
    for _ in range(20):
        original.append(bench.spark.range(1))
    location = original.handle.load().state.metadata_location
    for at in range(1000 - len(lake.status().tables)):
        name = f"more.t{at}"
        bench.spark.sql(f"CALL system.register_table(table => '{name}', metadata_file => '{location}')").collect()
    command = [sys.executable, "-m", "spark_ice", "status", "--check", "--json", "--warehouse", bench.folder / "lake"]
    # With no PATH there is no Java to start.
    rounds = [
        timed(lambda: subprocess.run(command, env={}, check=True, capture_output=True)) for _ in range(bench.runs)
    ]
    assert all(len(json.loads(done.stdout)["tables"]) == 1000 for _, done in rounds)
    seconds = statistics.median(seconds for seconds, _ in rounds)
    bench.record(Measurement("spark-ice status on 1,000 tables", "the limit", seconds, 10, 1, note="no JVM"))
