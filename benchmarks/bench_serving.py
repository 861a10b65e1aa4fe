"""Dashboard queries through PyHive: `spark-ice serve` beside Spark's own Thrift server, on like tables and settings.

A comment that differs each time keeps a query from the cache. From scale 10 on, a query takes Spark's server most
of a minute, so each figure has one run of it.
"""

from __future__ import annotations

import itertools
import statistics
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from pyhive import hive

from benchmarks import bench_reflections
from benchmarks.bench_reflections import NET
from benchmarks.harness import Bench, Measurement, timed
from spark_ice import Profile
from spark_ice.launch.jars import resolve_jars
from tests.serving.clients import ask, sparks_own_server
from tests.stack.services.base import free_port

JOINED = """lineitem JOIN orders ON l_orderkey = o_orderkey JOIN customer ON o_custkey = c_custkey
    JOIN nation ON c_nationkey = n_nationkey"""
MART = f"""SELECT n_name AS nation, c_mktsegment AS segment, o_orderpriority AS priority, l_returnflag AS flag,
    trunc(o_orderdate, 'month') AS month, {NET} AS revenue FROM {JOINED}"""
QUERIES = {
    **dict(itertools.islice(bench_reflections.QUERIES.items(), 3)),
    "Nations by year, through the view": """
        SELECT nation, year(month) AS `Year`, sum(revenue) AS `SUM(revenue)` FROM mart GROUP BY 1, 2 ORDER BY 1, 2""",
    "Returns by segment, with the joins spelled backwards": f"""
        SELECT c_mktsegment, sum(CASE WHEN l_returnflag = 'R' THEN {NET} ELSE 0 END) AS returned, count(*) AS lines
        FROM nation, customer, orders, lineitem
        WHERE n_nationkey = c_nationkey AND c_custkey = o_custkey AND o_orderkey = l_orderkey GROUP BY 1 ORDER BY 1""",
    "Priorities, with fewer joins": f"""
        SELECT o_orderpriority, sum({NET}) AS revenue FROM lineitem JOIN orders ON l_orderkey = o_orderkey
        GROUP BY 1 ORDER BY 1""",
}
MISSES = {
    "one table": bench_reflections.MISS,
    "a join": "SELECT segment, max(revenue) FROM mart GROUP BY 1 ORDER BY 1",
}
CLIENTS, WARM_UP = 16, 20
_numbers = itertools.count()


def run(bench: Bench) -> None:
    _load(bench)
    shared = ("spark.sql.", "spark.master", "spark.driver.memory")
    settings = {key: value for key, value in bench.spark.sparkContext.getConf().getAll() if key.startswith(shared)}
    jars = resolve_jars(Profile.embedded(bench.folder / "lake"))
    _free_memory(bench)
    with _our_server(bench.folder / "lake") as port, sparks_own_server(settings, jars, bench.folder) as sparks_port:
        ours, theirs = _connect(port), _connect(sparks_port)
        for query in [*QUERIES.values()] * WARM_UP:  # a server has run for a while, and its JVM has compiled
            _anew(ours, query)
        is_full, is_large = bench.scale >= 1, bench.scale >= 10
        for query in itertools.islice(QUERIES.values(), 1 if is_large else None):
            ask(theirs, query)
        for name, query in QUERIES.items():
            baseline = {"baseline_name": "Spark's server", "baseline": partial(ask, theirs, query)}
            compare = partial(bench.compare, **baseline, baseline_once=is_large)
            compare(f"Served: {name}", partial(_anew, ours, query), at_least=15 if is_full else None)
            compare(f"Served again: {name}", partial(ask, ours, query), at_least=100 if is_full else None)
        for name, query in MISSES.items():
            work, sides = f"Served, no reflection fits: {name}", (partial(_anew, one, query) for one in (ours, theirs))
            rounds = {"warm_up": 0, "runs": 1, "note": "one run"} if is_large else {"warm_up": 2, "runs": 5}
            bench.compare(work, next(sides), "Spark's server", next(sides), at_least=1 / 1.1, **rounds)
        _crowd(bench, port, sparks_port)


def _load(bench: Bench) -> None:
    lake = bench.lake
    for name in ("lineitem", "orders", "customer", "nation"):
        table = lake.create_table(f"tpch.{name}", bench.tpch(name).limit(0))
        table.procedures.add_files(source_table=f"`parquet`.`{bench.tpch_files(name)}`")
    lake.sql("USE tpch")
    for name, clauses in bench_reflections.REFLECTIONS.items():
        lake.sql(f"ALTER TABLE lineitem CREATE AGGREGATE REFLECTION {name} USING {clauses}")
    lake.create_view("tpch.mart", MART)
    clauses = "DIMENSIONS (nation, segment, priority, flag, year(month) AS year) MEASURES (revenue (SUM))"
    lake.sql(f"ALTER VIEW mart CREATE AGGREGATE REFLECTION sales USING {clauses}")
    for name, query in {**QUERIES, **MISSES}.items():
        if ((verdict := lake.explain(query)).reflection is None) != (name in MISSES):
            raise AssertionError(f"{name}: {verdict.reason}")


def _free_memory(bench: Bench) -> None:
    """A JVM may take a third of the machine, so the one that loaded the tables must make room for the two servers."""
    jvm = bench.spark._jvm
    bench.spark.stop()
    jvm.System.gc()


def _crowd(bench: Bench, port: int, sparks_port: int) -> None:
    """Each client opens the dashboard once, each at another chart. Spark's server gets only that first chart."""

    def client(at: int, count: int, number: int) -> list[float]:
        with _connect(at) as connection:
            queries = itertools.islice(itertools.cycle(QUERIES.values()), number, number + count)
            return [timed(partial(_anew, connection, query))[0] for query in queries]

    times = []
    for side in (partial(client, port, len(QUERIES)), partial(client, sparks_port, 1)):
        with ThreadPoolExecutor(CLIENTS) as pool:
            times.append([seconds for each in pool.map(side, range(CLIENTS)) for seconds in each])
    for name, at in (("median", 9), ("95th percentile", 18)):
        found = (statistics.quantiles(side, n=20, method="inclusive")[at] for side in times)
        bench.record(Measurement(f"Served to {CLIENTS} clients, uncached: {name}", "Spark's server", *found, None))


def _connect(port: int) -> hive.Connection:
    return hive.connect("127.0.0.1", port, database="tpch", configuration={"spark.sql.session.timeZone": "UTC"})


def _anew(connection: hive.Connection, query: str) -> list:
    return ask(connection, f"/* {next(_numbers)} */ {query}")


@contextmanager
def _our_server(warehouse: Path) -> Iterator[int]:
    port = free_port()
    command = [Path(sys.executable).with_name("spark-ice"), "serve", "--warehouse", warehouse, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not process.stdout.readline().startswith("Serving"):
                raise AssertionError("The server did not start.")
            yield port
        finally:
            process.terminate()
