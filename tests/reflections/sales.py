"""A small table with awkward values, and a comparison of rewritten queries with Spark's own answers."""

import re
from collections import Counter
from functools import reduce

from pyspark.sql import DataFrame

from tests.support import settings

COLUMNS = """
    id bigint NOT NULL, region string COMMENT 'where it was sold', product int, paid boolean NOT NULL, size int,
    shipped date, sold timestamp, rate double, place struct<city: string, zip: int>, note string, buyer string,
    qty int, price decimal(9, 2), amount decimal(20, 4), weight double"""
WIDE = """
    DIMENSIONS (region, product, paid, size, shipped, sold BY DAY, rate, place.city, length(note) AS note_length)
    MEASURES (qty (SUM, AVG, MIN, MAX), price (AVG, MAX), amount (SUM, MIN), weight (SUM, MAX), note (MIN), sold (MIN),
              price * qty AS revenue (SUM), buyer (MAX, APPROXIMATE COUNT DISTINCT))"""
NARROW = "DIMENSIONS (region, product, paid) MEASURES (qty (SUM), price (SUM), amount (AVG), weight (AVG))"


def rows_sql(start, end):
    """Few combinations of dimensions, so that groups have several rows; times lie around New York's clock changes."""

    def pick(salt, *values, key="id % 23"):
        return f"array({', '.join(values)})[pmod(hash({key}, {salt}), {len(values)})]"

    def number(salt, bound):
        return f"CASE WHEN id % 23 > 1 AND pmod(hash(id, {salt}), 7) > 0 THEN pmod(xxhash64(id, {salt}), {bound}) END"

    days = [f"TIMESTAMP '{day} 00:00:00Z'" for day in ("2023-12-31", "2024-03-10", "2024-03-11", "2024-11-03")]
    values = [
        "id",
        pick(1, "'EU'", "'US'", "'us'", "'APAC'", "''", "NULL"),
        pick(2, "1", "2", "3", "4", "5", "NULL"),
        pick(3, "true", "false"),
        pick(4, "1", "2", "NULL"),
        pick(5, "DATE '2023-12-31'", "DATE '2024-02-29'", "DATE '2024-03-01'", "DATE '2024-11-03'", "NULL"),
        pick(6, *days, "NULL") + " + make_dt_interval(0, pmod(hash(id), 30))",
        pick(7, "0.0D", "CAST('-0.0' AS DOUBLE)", "0.25D", "NULL", key="id % 46"),
        "named_struct('city', " + pick(8, "'Oslo'", "'Lima'", "NULL") + ", 'zip', CAST(id AS INT))",
        pick(9, "'a'", "'b'", "'éé'", "NULL", key="id"),
        f"concat('buyer', {number(10, 5000)})",
        f"CAST({number(11, 9)} - 2 AS INT)",
        f"CAST({number(12, 100000)} / 100 AS DECIMAL(9, 2))",
        f"CAST(CAST({number(13, 10**17)} AS DECIMAL(20, 0)) / 10000 AS DECIMAL(20, 4))",
        f"{number(14, 400)} / 4D",  # quarters, so that Spark's own sums don't depend on the order of the rows
    ]
    return f"SELECT {', '.join(values)} FROM range({start}, {end}, 1, 1)"


def create_sales(spark, name, rows=300, clauses=""):
    spark.sql(f"CREATE TABLE {name} ({COLUMNS}) USING iceberg {clauses}")
    if rows:
        spark.sql(f"INSERT INTO {name} {rows_sql(0, rows)}")


# Compiling code for hundreds of one-off queries takes far longer than interpreting them over so few rows.
INTERPRETED = {
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
}


def answers(frames):
    """The rows of each DataFrame as text, from one Spark action."""
    tagged = [
        frame.selectExpr(f"{index} AS query", "CAST(struct(*) AS STRING) AS row") for index, frame in enumerate(frames)
    ]
    found = [Counter() for _ in frames]
    for row in reduce(DataFrame.union, tagged).collect():
        found[row.query][row.row] += 1
    return found


def reflections_read(frame):
    """The reflections' tables in the plan. This looks at the plan itself, not at what the kit reports."""
    return set(re.findall(r"__(\w+?)(?:_[0-9a-f]{6})?__data", frame._jdf.queryExecution().analyzed().toString()))


def compare(lake, queries):
    """Asserts that each query gives Spark's own schema and rows, and tells which ones read a reflection."""
    ours, sparks = [lake.sql(query) for query in queries], [lake.spark.sql(query) for query in queries]
    rewritten = [bool(reflections_read(frame)) for frame in ours]
    for query, frame, expected in zip(queries, ours, sparks, strict=True):
        assert frame.schema == expected.schema, query
    changed = [index for index, flag in enumerate(rewritten) if flag]  # the others are Spark's own DataFrames
    if changed:
        with settings(lake.spark, INTERPRETED):
            found, wanted = (answers([frames[index] for index in changed]) for frames in (ours, sparks))
        pairs = zip(changed, found, wanted, strict=True)
        wrong = [f"{queries[at]}: {rows - right} for {right - rows}" for at, rows, right in pairs if rows != right]
        assert not wrong, "\n".join(wrong)
    return rewritten


def create(lake, table, name, clauses):
    return lake.sql(f"ALTER TABLE {table} CREATE AGGREGATE REFLECTION {name} USING {clauses}").first()


def assert_rewritten(lake, queries):
    missed = [query for query, rewritten in zip(queries, compare(lake, queries), strict=True) if not rewritten]
    assert not missed, [(query, lake.explain(query).reason) for query in missed]
