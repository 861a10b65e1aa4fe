"""Materialized views on merge-on-read TPC-H, against a rebuild, after 1,500 orders come and 1,500 go.

SPARK_ICE_VIEWS names the views to time, with commas between; by default all of them.
"""

from __future__ import annotations

import math
import os
import statistics

from benchmarks.harness import Bench, Measurement, checksum, timed
from tests import tpc

ORDERS = 1500
STAR = """
    SELECT n_name, year(o_orderdate) AS year, sum(l_extendedprice * (1 - l_discount)) AS revenue, count(*) AS lines
    FROM lineitem JOIN orders ON l_orderkey = o_orderkey JOIN customer ON o_custkey = c_custkey
    JOIN nation ON c_nationkey = n_nationkey
    GROUP BY n_name, year(o_orderdate)"""
ROWS = """
    SELECT l_orderkey, l_linenumber, l_quantity, l_extendedprice, l_shipdate, o_orderdate, o_orderpriority, c_name,
        c_mktsegment
    FROM lineitem JOIN orders ON l_orderkey = o_orderkey JOIN customer ON o_custkey = c_custkey"""


def run(bench: Bench) -> None:
    load(bench)
    queries = {"star": STAR, **({"rows": ROWS} if bench.scale <= 1 else {}), **tpc.queries("tpch")}
    if chosen := os.environ.get("SPARK_ICE_VIEWS"):
        queries = {name: queries[name] for name in chosen.split(",")}
    times = {name: ([], []) for name in queries}
    modes = {name: [] for name in queries}
    for name, query in queries.items():
        bench.lake.materialize(f"kept_{name}", query)
        bench.lake.create_table(f"rebuilt_{name}", bench.spark.sql(query).schema)
    for round_number in range(1 + bench.runs):
        turn_over(bench)
        for name, query in queries.items():
            ours, result = timed(lambda n=name, q=query: bench.lake.materialize(f"kept_{n}", q))
            baseline, _ = timed(lambda n=name, q=query: bench.spark.sql(f"INSERT OVERWRITE rebuilt_{n} {q}"))
            if len({checksum(bench.spark.table(f"{side}_{name}")) for side in ("kept", "rebuilt")}) > 1:
                raise AssertionError(f"{name}: the view differs from its query")
            print(f"round {round_number}, {name}: {ours:.2f} s against {baseline:.2f} s, {result.reason}", flush=True)
            if round_number:
                times[name][0].append(ours), times[name][1].append(baseline), modes[name].append(result.mode)
    targets = {"star": 10 if bench.scale >= 10 else 1 / 1.3, "rows": 5}
    found = {
        name: bench.record(
            Measurement(
                f"View {name}",
                "INSERT OVERWRITE of its query",
                *map(statistics.median, times[name]),
                targets.get(name, 1 / 1.3),
                note=", ".join(dict.fromkeys(modes[name])),
            )
        )
        for name in queries
    }
    if len(tpch := [one for name, one in found.items() if name.startswith("q")]) == 22:
        means = (math.prod(getattr(one, side) for one in tpch) ** (1 / 22) for side in ("ours", "baseline"))
        target = 5 if bench.scale >= 10 else None
        bench.record(Measurement("The 22 views, geometric mean", "INSERT OVERWRITE of each", *means, target))


def load(bench: Bench) -> None:
    for name in tpc.TPCH_TABLES:
        table = bench.lake.create_table(f"tpch.{name}", bench.tpch(name).limit(0), mode="merge-on-read")
        table.procedures.add_files(source_table=f"`parquet`.`{bench.tpch_files(name)}`")
    bench.spark.sql("USE tpch")


def turn_over(bench: Bench) -> None:
    """The oldest orders go with their lines, and come again under new keys."""
    sql = bench.spark.sql
    first, last = sql("SELECT min(o_orderkey), max(o_orderkey) FROM orders").first()
    oldest = sql(f"SELECT o_orderkey FROM orders WHERE o_orderkey < {first + 100 * ORDERS} ORDER BY 1").take(ORDERS)
    for table, key in (("orders", "o_orderkey"), ("lineitem", "l_orderkey")):
        going = f"{key} <= {oldest[-1][0]}"
        rows = bench.spark.table(table).where(going)
        rows.withColumn(key, rows[key] + last).coalesce(1).writeTo(table).append()
        sql(f"DELETE FROM {table} WHERE {going}")
