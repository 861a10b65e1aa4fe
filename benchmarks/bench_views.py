"""Materialized views on merge-on-read TPC-H, against a rebuild, after 1,500 orders come and 1,500 go.

SPARK_ICE_VIEWS names the views to time, with commas between; by default all of them. From scale 10 on, each
baseline runs once, in the last round.
"""

from __future__ import annotations

import math
import os
import statistics
from functools import partial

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
        has_baseline = bench.scale < 10 or round_number == bench.runs
        for name, query in queries.items():
            sides = [
                partial(bench.lake.materialize, f"kept_{name}", query),
                partial(bench.spark.sql, f"INSERT OVERWRITE rebuilt_{name} {query}"),
            ]
            order = (0, 1) if round_number % 2 else (1, 0)  # the second finds Spark's generated code compiled
            took = {side: timed(sides[side]) for side in order if side == 0 or has_baseline}
            sums = {checksum(bench.spark.table(f"{side}_{name}")) for side in ("kept", "rebuilt") if has_baseline}
            if len(sums) > 1:
                raise AssertionError(f"{name}: the view differs from its query")
            seconds = " against ".join(f"{took[side][0]:.2f} s" for side in sorted(took))
            print(f"round {round_number}, {name}: {seconds}, {took[0][1].reason}", flush=True)
            if round_number:
                modes[name].append(took[0][1].mode)
                for side in took:
                    times[name][side].append(took[side][0])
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
    """The oldest orders go with their lines. The new ones are copies of others, so that no total stays as it was."""
    sql = bench.spark.sql
    first, last = sql("SELECT min(o_orderkey), max(o_orderkey) FROM orders").first()
    middle = first + int(bench.scale * 3_000_000)

    def span(start: int) -> str:
        near = f"SELECT o_orderkey FROM orders WHERE o_orderkey BETWEEN {start} AND {start + 100 * ORDERS}"
        return f"BETWEEN {start} AND {sql(f'{near} ORDER BY 1').take(ORDERS)[-1][0]}"

    going, copied = span(first), span(middle)
    for table, key in (("orders", "o_orderkey"), ("lineitem", "l_orderkey")):
        rows = bench.spark.table(table).where(f"{key} {copied}")
        rows.withColumn(key, rows[key] + last + 1 - middle).coalesce(1).writeTo(table).append()
        sql(f"DELETE FROM {table} WHERE {key} {going}")
