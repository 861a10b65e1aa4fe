"""Nine audits of a 1% append, and the price of write-audit-publish when there is no audit."""

from __future__ import annotations

from benchmarks.harness import Bench
from spark_ice import audits

KEY = ("l_orderkey", "l_linenumber")
WARM_UP = 60
FLAGS, MODE = ("A", "N", "R"), "[A-Z ]+"
AUDITS = [
    audits.not_null("l_orderkey"),
    audits.not_null("l_shipdate"),
    audits.unique(*KEY),
    audits.accepted_values("l_returnflag", FLAGS),
    audits.in_range("l_discount", 0, 1),
    audits.in_range("l_quantity", 1, 50),
    audits.matches("l_shipmode", MODE),
    audits.holds("l_shipdate <= l_receiptdate"),
    audits.references("l_suppkey", "tpch.supplier", "s_suppkey"),
]
OFFENDERS = [
    "{branch} WHERE l_orderkey IS NULL",
    "{branch} WHERE l_shipdate IS NULL",
    "(SELECT 1 FROM {branch} GROUP BY l_orderkey, l_linenumber HAVING count(*) > 1)",
    f"{{branch}} WHERE l_returnflag NOT IN {FLAGS}",
    "{branch} WHERE l_discount NOT BETWEEN 0 AND 1",
    "{branch} WHERE l_quantity NOT BETWEEN 1 AND 50",
    f"{{branch}} WHERE NOT l_shipmode RLIKE '^{MODE}$'",
    "{branch} WHERE l_shipdate > l_receiptdate",
    "{branch} LEFT ANTI JOIN tpch.supplier ON l_suppkey = s_suppkey",
]


def run(bench: Bench) -> None:
    bare_append(bench)
    audit_costs(bench)


def bare_append(bench: Bench) -> None:
    path = str(bench.folder / "million")
    bench.tpch().limit(1_000_000).repartition(2).write.parquet(path)
    rows = bench.spark.read.parquet(path)
    ours, theirs = (bench.lake.create_table(f"append.{name}", rows.limit(0)) for name in ("ours", "bare"))

    def through_a_stage() -> None:
        with ours.wap() as stage:
            stage.append(rows)

    bench.compare(
        "Write-audit-publish of a million rows, no audits",
        through_a_stage,
        "a bare append",
        lambda: rows.writeTo(theirs.name).append(),
        at_least=1 / 1.15,
        same=lambda *_: ours.read().count() == theirs.read().count(),
        warm_up=2,
        runs=max(5, bench.runs),
    )


def audit_costs(bench: Bench) -> None:
    spark, table = bench.spark, bench.lineitem("tpch.lineitem")
    bench.lake.create_table("tpch.supplier", bench.tpch("supplier"))
    last = spark.sql(f"SELECT max(l_orderkey) FROM {table.name}").first()[0]
    recent = table.read().where(f"l_orderkey > {last * 0.99:.0f}")
    with table.wap(audits=AUDITS, publish=False) as stage:
        stage.append(recent.withColumn("l_orderkey", recent.l_orderkey + last).coalesce(1))
    branch = f"{table.name}.branch_{stage.branch}"

    def ours() -> list[int]:
        return [outcome.offending for outcome in stage.audit().outcomes]

    def by_query() -> list[int]:
        return [spark.sql(f"SELECT count(*) FROM {rows.format(branch=branch)}").first()[0] for rows in OFFENDERS]

    work, baseline = "Nine audits of a 1% append", "a query per audit on the branch"
    bench.compare(f"{work}, in a young JVM", ours, baseline, by_query, at_least=None, runs=1, note="the second run")
    for _ in range(WARM_UP):  # most of our time is Spark's planner, which the JVM compiles only after many queries
        ours()
    bench.compare(work, ours, baseline, by_query, at_least=15, note=f"after {WARM_UP} runs")
    bench.compare(
        work,
        ours,
        "cuallee on the branch",
        lambda: with_cuallee(spark.table(branch)),
        at_least=1,
        baseline_once=True,
        same=lambda found, theirs: found[:8] == theirs,
        note="cuallee runs eight of them: it has no check of references",
    )


def with_cuallee(rows) -> list[int]:
    from cuallee import Check

    check = Check().is_complete("l_orderkey").is_complete("l_shipdate").are_unique(KEY)
    check = check.is_contained_in("l_returnflag", FLAGS).is_between("l_discount", (0, 1))
    check = check.is_between("l_quantity", (1, 50)).has_pattern("l_shipmode", f"^{MODE}$")
    check = check.satisfies("l_shipdate", "l_shipdate <= l_receiptdate")
    return [row.violations for row in check.validate(rows).collect()]
