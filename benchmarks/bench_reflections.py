"""Dashboard queries from reflections and from the table, a refresh beside a rebuild, and the cost of a miss."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys

from benchmarks.harness import Bench, Measurement, checksum, timed

TABLE = "tpch.lineitem"
NET = "l_extendedprice * (1 - l_discount)"
REFLECTIONS = {
    "pricing": f"""DIMENSIONS (l_returnflag, l_linestatus, l_shipdate)
        MEASURES (l_quantity (SUM, AVG), l_extendedprice (SUM, AVG), l_discount (AVG),
                  {NET} AS net (SUM), {NET} * (1 + l_tax) AS charge (SUM))
        LOCALSORT BY (l_shipdate)""",
    "shipping": f"""DIMENSIONS (l_shipmode, l_shipinstruct, l_returnflag, year(l_shipdate) AS ship_year)
        MEASURES (l_quantity (SUM), l_discount (AVG), {NET} AS net (SUM),
                  datediff(l_receiptdate, l_shipdate) AS transit (AVG))""",
}
QUERIES = {
    "TPC-H Q1": f"""
        SELECT l_returnflag, l_linestatus, sum(l_quantity) AS sum_qty, sum(l_extendedprice) AS sum_base_price,
               sum({NET}) AS sum_disc_price, sum({NET} * (1 + l_tax)) AS sum_charge, avg(l_quantity) AS avg_qty,
               avg(l_extendedprice) AS avg_price, avg(l_discount) AS avg_disc, count(*) AS count_order
        FROM {TABLE} WHERE l_shipdate <= DATE '1998-12-01' - INTERVAL 90 DAYS
        GROUP BY l_returnflag, l_linestatus ORDER BY l_returnflag, l_linestatus""",
    "Revenue by month": f"""
        SELECT trunc(l_shipdate, 'month') AS month, sum({NET}) AS revenue, sum(l_quantity) AS pieces, count(*) AS lines
        FROM {TABLE} GROUP BY 1 ORDER BY 1""",
    "Ship modes by year, with ROLLUP": f"""
        SELECT l_shipmode, year(l_shipdate) AS year, sum({NET}) AS revenue, avg(l_discount) AS discount
        FROM {TABLE} GROUP BY ROLLUP (l_shipmode, year(l_shipdate)) ORDER BY 1, 2""",
    "Slowest deliveries, top 10": f"""
        SELECT l_shipmode, l_shipinstruct, avg(datediff(l_receiptdate, l_shipdate)) AS days, sum({NET}) AS revenue
        FROM {TABLE} GROUP BY 1, 2 HAVING count(*) > 100 ORDER BY days DESC, 1, 2 LIMIT 10""",
    "Share of returns by year": f"""
        SELECT year(l_shipdate) AS year, sum({NET}) FILTER (WHERE l_returnflag = 'R') / sum({NET}) AS share
        FROM {TABLE} GROUP BY 1 ORDER BY 1""",
    "Price per piece, through a view": """
        SELECT mode, year, sum(revenue) / sum(pieces) AS price, avg(discount) AS discount
        FROM tpch.sales_mart GROUP BY 1, 2 ORDER BY 1, 2""",
}
MART = f"""SELECT l_shipmode AS mode, year(l_shipdate) AS year, {NET} AS revenue, l_quantity AS pieces,
                  l_discount AS discount FROM {TABLE} WHERE l_shipinstruct <> 'NONE'"""
# Every column of it is known to a reflection, so the mismatch is found as late as it can be.
MISS = QUERIES["TPC-H Q1"].replace("count(*)", "max(l_tax)")
WARM_UP = 20
UPDATED_ROWS = 6000
NEW_SESSION = """
import json, sys
import spark_ice as ice
from benchmarks.harness import timed
lake, (ours, theirs) = ice.connect(warehouse=sys.argv[1]), sys.argv[2:]
rounds = [(timed(lambda: lake.sql(ours).collect()), timed(lambda: lake.spark.sql(theirs).collect())) for _ in range(10)]
assert all(left[1] == right[1] for left, right in rounds)
print(json.dumps([[side[0] for side in both] for both in rounds]))
"""


def run(bench: Bench) -> None:
    table = bench.lineitem(TABLE)
    for name, clauses in REFLECTIONS.items():
        bench.lake.sql(f"ALTER TABLE {TABLE} CREATE AGGREGATE REFLECTION {name} USING {clauses}")
    bench.lake.create_view("tpch.sales_mart", MART)
    first_queries(bench)
    dashboards(bench)
    miss(bench)
    refresh(bench, table)


def first_queries(bench: Bench) -> None:
    """In a process of its own. The floor is Spark alone, on a table that holds just the reflection's rows."""
    query = QUERIES["Revenue by month"]
    days = f"SELECT l_shipdate, sum({NET}) AS net, sum(l_quantity) AS pieces, count(*) AS n FROM {TABLE}"
    bench.lake.create_table("tpch.days", bench.spark.sql(f"{days} GROUP BY l_returnflag, l_linestatus, 1").coalesce(1))
    by_hand = """SELECT trunc(l_shipdate, 'month'), sum(net), sum(pieces), sum(n)
        FROM (SELECT /*+ COALESCE(1) */ * FROM tpch.days) GROUP BY 1 ORDER BY 1"""
    for work, ours, target in (
        ("Reflection: the first ten queries of a session", query, 15 if bench.scale >= 1 else None),
        ("Floor: the same from a small table that is kept by hand", by_hand, None),
    ):
        command = [sys.executable, "-c", NEW_SESSION, str(bench.folder / "lake"), ours, query]
        rounds = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
        medians = map(statistics.median, zip(*rounds, strict=True))
        note = f"revenue by month; the very first took {rounds[0][0]:.2f} s"
        bench.record(Measurement(work, "the same query on the table", *medians, target, note=note))


def dashboards(bench: Bench) -> None:
    lake, spark = bench.lake, bench.spark
    target = 50 if bench.scale >= 10 else 10 if bench.scale >= 1 else None
    # The JVM compiles Spark's planner only after many queries, as a dashboard's session has run. Both sides gain.
    for _ in range(WARM_UP):
        for query in QUERIES.values():
            lake.sql(query).collect()
    for name, query in QUERIES.items():
        if (used := lake.explain(query).reflection) is None:
            raise AssertionError(f"{name} was not rewritten: {lake.explain(query).reason}")
        bench.compare(
            f"Reflection: {name}",
            lambda query=query: lake.sql(query).collect(),
            "the same query on the table",
            lambda query=query: spark.sql(query).collect(),
            at_least=target,
            baseline_once=bench.scale >= 10,
            note=f"from {used}; planning included; no plan or result is cached",
        )


def miss(bench: Bench) -> None:
    lake, spark = bench.lake, bench.spark
    if lake.explain(MISS).reflection is not None:
        raise AssertionError("A reflection fits the query that should miss.")
    extra = [timed(lambda: lake.sql(MISS))[0] - timed(lambda: spark.sql(MISS))[0] for _ in range(40)]
    milliseconds = max(0.1, 1000 * statistics.median(extra))
    work = "Reflection: extra planning of a query that none of two fits"
    bench.record(Measurement(work, "the allowance", milliseconds, 50, 1, unit="ms"))


def refresh(bench: Bench, table) -> None:
    lake, reflections = bench.lake, table.reflections
    last = bench.spark.sql(f"SELECT max(l_orderkey) FROM {TABLE}").first()[0]
    stored = reflections.get("pricing").table
    lake.sql(f"ALTER TABLE {TABLE} CREATE AGGREGATE REFLECTION rebuilt USING {REFLECTIONS['pricing']}")

    def update(_: int) -> None:  # order keys rise by one for each row, on average
        lake.sql(f"UPDATE {TABLE} SET l_quantity = l_quantity + 1 WHERE l_orderkey > {last - UPDATED_ROWS}")

    def same(ours, theirs) -> bool:
        tables = (stored, reflections.get("rebuilt").table)
        sums = [checksum(bench.spark.table(name)) for name in tables]
        return (ours[0].mode, theirs[0].mode) == ("incremental", "full") and sums[0] == sums[1]

    bench.compare(
        f"Reflection: refresh after {UPDATED_ROWS:,} recent rows change",
        lambda: reflections.refresh("pricing"),
        "a rebuild",
        lambda: reflections.refresh("rebuilt", full=True),
        at_least=10 if bench.scale >= 10 else None,
        before=update,
        same=same,
        warm_up=3,
        baseline_once=True,
    )
    reflections.drop("rebuilt")
    query = QUERIES["TPC-H Q1"]
    bench.compare(
        "Reflection: the first Q1 after that update, before any refresh",
        lambda: lake.sql(query).collect(),
        "the same query on the table",
        lambda: bench.spark.sql(query).collect(),
        at_least=None,
        before=update,
        baseline_once=True,
    )
