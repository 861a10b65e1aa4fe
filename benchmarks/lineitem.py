"""The update, the summary and the replica that the benchmarks of derived tables share."""

from __future__ import annotations

from benchmarks.harness import checksum

KEYS = ["l_orderkey", "l_linenumber"]
BY = ["l_returnflag", "l_linestatus", "l_shipmode"]
MEASURES = {"n": "count(*)", "pieces": "sum(l_quantity)", "price": "sum(l_extendedprice)"}
UPDATED_ROWS = 6000
WARM_UP = 5


def recent(table) -> str:
    """A condition for the newest 6,000 rows or so: order keys rise by one for each row, on average."""
    return f"l_orderkey > {table.spark.sql(f'SELECT max(l_orderkey) FROM {table.name}').first()[0] - UPDATED_ROWS}"


def update(spark, name: str, where: str) -> None:
    spark.sql(f"UPDATE {name} SET l_quantity = l_quantity + 1 WHERE {where}")


def last_changed_files(table) -> list:
    """The path, the number of rows and the sign of each file that the last commit added (1) or removed (-1)."""
    entries = table.metadata("entries").where(f"status <> 0 AND snapshot_id = {table.snapshot_id}")
    return entries.selectExpr("data_file.*", "IF(status = 1, 1, -1) AS sign").collect()


def summarize(table, **options):
    return table.summarize_to(f"{table.name}_summary", by=BY, measures=MEASURES, **options)


def replicate(table, **options):
    return table.replicate_to(f"{table.name}_replica", keys=KEYS, **options)


def recompute(table):
    measures = ", ".join(f"{text} AS {name}" for name, text in MEASURES.items())
    return table.spark.sql(f"SELECT {', '.join(BY)}, {measures} FROM {table.name} GROUP BY ALL")


def summary_rows(rows) -> list:
    return sorted(map(tuple, rows.select(*BY, *MEASURES).collect()))


def summary_is_right(table) -> bool:
    return summary_rows(table.spark.table(f"{table.name}_summary")) == summary_rows(recompute(table))


def replica_is_right(table, where: str = "true") -> bool:
    return checksum(table.spark.table(f"{table.name}_replica").where(where)) == checksum(table.read().where(where))
