"""A summary after an update of recent rows, beside Iceberg's changelog view; and the unfriendly cases."""

from __future__ import annotations

from benchmarks import lineitem
from benchmarks.harness import Bench, timed
from benchmarks.lineitem import BY, UPDATED_ROWS

LONG_WARM_UP = 25  # a job that follows a table runs for days, and both sides gain as the JVM compiles them
MERGE = f"""
    MERGE INTO tpch.by_hand t
    USING (
        SELECT {", ".join(BY)}, sum(sign) AS n, sum(sign * l_quantity) AS pieces, sum(sign * l_extendedprice) AS price
        FROM (SELECT *, IF(_change_type = 'INSERT', 1, -1) AS sign FROM changed) GROUP BY ALL
    ) s
    ON {" AND ".join(f"t.{name} <=> s.{name}" for name in BY)}
    WHEN MATCHED AND t.n + s.n = 0 THEN DELETE
    WHEN MATCHED THEN UPDATE SET n = t.n + s.n, pieces = t.pieces + s.pieces, price = t.price + s.price
    WHEN NOT MATCHED THEN INSERT *"""
FLOOR = f"""
    INSERT OVERWRITE tpch.floor
    SELECT {", ".join(BY)}, sum(n) AS n, sum(pieces), sum(price)
    FROM (
        SELECT /*+ COALESCE(1) */ * FROM (
            SELECT * FROM tpch.floor
            UNION ALL SELECT {", ".join(BY)}, 1, l_quantity, l_extendedprice FROM added
            UNION ALL SELECT {", ".join(BY)}, -1, -l_quantity, -l_extendedprice FROM removed
        )
    )
    GROUP BY ALL HAVING sum(n) > 0"""


def run(bench: Bench) -> None:
    summary(bench)
    unfriendly(bench)


def summary(bench: Bench) -> None:
    spark, table = bench.spark, bench.lineitem("tpch.rewritten")
    where, heads = lineitem.recent(table), [table.snapshot_id]
    lineitem.summarize(table)
    by_hand = bench.lake.create_table("tpch.by_hand", lineitem.recompute(table))
    floor_table = bench.lake.create_table("tpch.floor", by_hand.read())

    def update(_: int) -> None:
        lineitem.update(spark, table.name, where)
        heads.append(table.snapshot_id)

    def with_changelog_view() -> None:
        span = f"map('start-snapshot-id', '{heads[-2]}', 'end-snapshot-id', '{heads[-1]}')"
        spark.sql(f"CALL system.create_changelog_view('{table.name}', changelog_view => 'changed', options => {span})")
        spark.sql(MERGE)

    def time_the_floor() -> float:
        """Finding the changed files, and their schema, is off the clock."""
        files = lineitem.last_changed_files(table)
        for name, sign in (("added", 1), ("removed", -1)):
            spark.read.parquet(*(file.file_path for file in files if file.sign == sign)).createOrReplaceTempView(name)
        return timed(lambda: spark.sql(FLOOR))[0]

    def same(ours, _) -> bool:
        kept, *others = map(lineitem.summary_rows, (spark.table(ours.target), by_hand.read(), floor_table.read()))
        return ours.mode == "incremental" and others == [kept, kept]

    work = f"Summary after {UPDATED_ROWS:,} recent rows change, copy-on-write"
    sides = (lambda: lineitem.summarize(table), "create_changelog_view and MERGE INTO by hand", with_changelog_view)
    for when, target, warm_up, runs in (("rounds 2 to 4", 4, 1, 3), ("rounds 30 to 36", 3, LONG_WARM_UP, 7)):
        options = {"before": update, "same": same, "warm_up": warm_up, "runs": runs}
        floor = (f"one bare statement that adds the changed files to the totals, {when}", time_the_floor)
        bench.compare(f"{work}, {when}", *sides, at_least=target, floor=floor, **options)


def unfriendly(bench: Bench) -> None:
    spark = bench.spark
    scattered = "pmod(hash(l_orderkey, l_linenumber), 1000) = 0"
    rewritten, merged = bench.lake.table("tpch.rewritten"), bench.lineitem("tpch.merged", mode="merge-on-read")
    lineitem.summarize(merged)

    def around_a_compaction(_: int) -> None:
        lineitem.update(spark, merged.name, where)
        merged.procedures.rewrite_data_files(where=newest_tenth, options={"rewrite-all": "true"})
        lineitem.update(spark, merged.name, where)

    where = lineitem.recent(merged)
    newest_tenth = f"l_orderkey > {int(where.split()[-1]) * 0.9:.0f}"
    for work, table, change in (
        ("a compaction inside the range", merged, around_a_compaction),
        ("random keys in every file, merge-on-read", merged, lambda _: lineitem.update(spark, merged.name, scattered)),
        ("every file rewritten", rewritten, lambda _: lineitem.update(spark, rewritten.name, scattered)),
    ):
        change(0)
        bench.compare(
            f"Summary, {work}",
            lambda table=table: lineitem.summarize(table),
            "the aggregate query, with no write",
            lambda table=table: lineitem.summary_rows(lineitem.recompute(table)),
            at_least=None,
            same=lambda ours, rows: lineitem.summary_rows(spark.table(ours.target)) == rows,
            warm_up=0,
            runs=1,
            note=lambda ours: f"one run; {ours.mode}: {ours.reason}",
        )
