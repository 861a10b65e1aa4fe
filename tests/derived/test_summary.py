import math

import pytest

import spark_ice as ice
from tests.support import MODES, bag, compact, counting_jobs, data_files, expire, hidden, rollback, settings, values

MEASURES = {
    "n": "count(*)",
    "known": "count(x)",
    "total": "sum(x)",
    "mean": "avg(x)",
    "low": "min(x)",
    "high": "MAX( x )",
}


@pytest.fixture
def sync(lake, spark, ns):
    """Catches up, checks the summary against a recompute by plain Spark, and returns the result."""

    def run(by=("g",), measures=MEASURES, where=None, **options):
        result = lake.table(f"{ns}.source").summarize_to(
            f"{ns}.summary", by=by, measures=measures, where=where, **options
        )
        dimensions = by if isinstance(by, dict) else {name: name for name in by}
        listed = ", ".join(f"{text} AS {name}" for name, text in {**dimensions, **measures}.items())
        grouping = f"GROUP BY {', '.join(dimensions.values())}" if by else ""
        want = spark.sql(f"SELECT {listed} FROM {ns}.source WHERE {where or 'true'} {grouping}")
        have = spark.table(f"{ns}.summary").select(*want.columns)
        assert have.schema.simpleString() == want.schema.simpleString() and bag(have) == bag(want)
        return result

    return run


@pytest.fixture
def make(lake, spark, ns):
    return lambda text, **options: lake.create_table(f"{ns}.source", values(spark, text, "g, x"), **options)


@pytest.mark.core
@pytest.mark.parametrize("mode", MODES)
def test_null_groups_match_and_emptied_groups_go(spark, make, sync, mode):
    source = make("('a', 1), ('a', 5), ('a', 9), ('b', 2), (NULL, 3), (NULL, NULL), ('c', 4)", **MODES[mode])
    assert sync().mode == "full"
    spark.sql(f"DELETE FROM {source.name} WHERE g = 'b' OR x = 5")
    spark.sql(f"INSERT INTO {source.name} VALUES (NULL, 30), ('d', NULL)")
    result = sync()
    assert (result.mode, result.recomputed_groups) == ("incremental", 0)
    spark.sql(f"UPDATE {source.name} SET x = IF(g = 'c', NULL, 4) WHERE x IN (9, 4)")
    result = sync()
    assert (result.mode, result.recomputed_groups) == ("incremental", 2)
    with counting_jobs(spark) as jobs:
        assert source.summarize_to(result.target, by=["g"], measures=MEASURES).mode == "noop"
    assert jobs == []


def test_a_lost_maximum_rereads_only_its_own_group(spark, ns, make):
    source = make("('a', 1), ('a', 5), ('b', 2), ('c', 3)", partition_by=["g"])
    source.summarize_to(f"{ns}.summary", by="g", measures={"high": "max(x)"})
    spark.sql(f"DELETE FROM {source.name} WHERE x = 5")
    with hidden(path for path in data_files(spark, source) if "g=a" not in path):
        assert source.summarize_to(f"{ns}.summary", by="g", measures={"high": "max(x)"}).recomputed_groups == 1
    assert bag(spark.table(f"{ns}.summary").select("g", "high")) == bag([("a", 1), ("b", 2), ("c", 3)])


def test_float_sums_do_not_drift_and_recover_from_nan(spark, make, sync):
    source = make("('big', 0.25D), ('nan', 1.5D), ('inf', 2D), ('zero', 0D), ('calm', 1D)", mode="merge-on-read")
    sync()
    spark.sql(
        f"INSERT INTO {source.name} VALUES ('big', 1e30), ('nan', double('NaN')), ('inf', double('Inf')),"
        " ('zero', 0.1), ('calm', 2)"
    )
    assert sync().recomputed_groups == 0
    spark.sql(f"DELETE FROM {source.name} WHERE x > 1e20 OR x = 0.1")
    assert sync().mode == "incremental"
    assert all(math.isfinite(row.total) for row in spark.table(source.name.replace("source", "summary")).collect())


@pytest.mark.core
def test_decimals_and_longs_are_exact(lake, spark, ns, sync):
    source = lake.create_table(f"{ns}.source", "g int, wide decimal(38, 10), money decimal(18, 2), big bigint, f float")
    measures = {
        f"{function}_{column}": f"{function}({column})" for function in ("sum", "avg") for column in ("wide", "money")
    }
    measures |= {"sum_big": "sum(big)", "sum_f": "sum(f)", "kinds": "count(DISTINCT money)"}
    spark.sql(
        f"INSERT INTO {source.name} SELECT id % 3, 123456789012345678901234.0123456789 + id,"
        " (id * id - 700) / 7, 9000000000000000 + id, id FROM range(50)"
    )
    sync(measures=measures)
    spark.sql(
        f"INSERT INTO {source.name} VALUES (3, 1, -0.01, 9223372036854775807, 1),"
        " (4, 1234567890123456789012345.0123456789 / 10, 9999999999999999.99, 0, 1)"
    )
    spark.sql(f"DELETE FROM {source.name} WHERE f % 7 = 0")
    assert sync(measures=measures).mode == "incremental"
    spark.sql(f"INSERT INTO {source.name} VALUES (3, 0, 0, 1, 0)")
    with pytest.raises(ice.DataError, match="does not fit"):
        source.summarize_to(f"{ns}.summary", by=["g"], measures=measures)


def test_retracting_a_38_digit_decimal_loses_no_digit(lake, spark, ns, sync):
    source = lake.create_table(f"{ns}.source", "g int, x decimal(38, 10)")
    spark.sql(f"INSERT INTO {source.name} VALUES (1, 1234567890123456789012345678.0123456789), (1, 0.0000000001)")
    sync(measures={"total": "sum(x)"})
    spark.sql(f"DELETE FROM {source.name} WHERE x > 1")
    assert sync(measures={"total": "sum(x)"}).mode == "incremental"


def test_a_summary_without_groups_always_has_its_one_row(spark, make, sync):
    source = make("('a', 1), ('b', 2)")
    sync(by=[], where="g <> 'b'")
    spark.sql(f"DELETE FROM {source.name} WHERE g = 'a'")
    assert sync(by=[], where="g <> 'b'").mode == "incremental"
    spark.sql(f"INSERT INTO {source.name} VALUES ('c', 7)")
    assert sync(by=[], where="g <> 'b'").mode == "incremental"


def test_rollback_of_the_source_and_upkeep_of_the_target(lake, spark, ns, make, sync):
    source = make("('a', 1), ('a', 2)")
    start = source.snapshot_id
    spark.sql(f"INSERT INTO {source.name} VALUES ('a', 9), ('b', 3)")
    summary = lake.table(sync().target)
    compact(spark, summary)
    expire(spark, summary)
    assert sync().mode == "noop"
    rollback(spark, source, start)
    expire(spark, source)
    assert sync().mode == "incremental"


def test_a_commit_during_a_refresh_counts_once(spark, ns, make, sync, monkeypatch):
    from spark_ice.derived.summary import Summary

    source = make("('a', 1)")
    sync()
    spark.sql(f"INSERT INTO {source.name} VALUES ('a', 2)")
    apply = Summary.apply
    with monkeypatch.context() as patch:
        patch.setattr(
            Summary, "apply", lambda *given: (spark.sql(f"INSERT INTO {source.name} VALUES ('a', 4)"), apply(*given))[1]
        )
        source.summarize_to(f"{ns}.summary", by=["g"], measures=MEASURES)
    assert spark.table(f"{ns}.summary").first().total == 3
    assert sync().mode == "incremental"


def test_what_changes_the_values_rebuilds(lake, spark, ns, sync):
    source = lake.create_table(f"{ns}.source", spark.sql("SELECT TIMESTAMP '2024-01-01 23:00:00' AS ts, 1 AS x"))
    by = {"day": "to_date(ts)"}
    sync(by=by)
    with settings(spark, {"spark.sql.session.timeZone": "Asia/Tokyo"}):
        assert sync(by=by).mode == "full"
        assert sync(by={"one": "x + 0"}).mode == "full"
    assert sync(by={"one": "x + 0"}).mode == "noop"
    spark.sql(f"ALTER TABLE {source.name} DROP COLUMN x")
    spark.sql(f"ALTER TABLE {source.name} ADD COLUMN x bigint")
    assert sync(by={"one": "x + 0"}).mode == "full"


def test_a_renamed_column_is_followed(spark, ns, make, sync):
    source = make("('a', 1)")
    sync()
    source.evolve(rename={"x": "y", "g": "h"})
    spark.sql(f"INSERT INTO {source.name} VALUES ('a', 2)")
    assert source.summarize_to(f"{ns}.summary", by=["g"], measures=MEASURES).mode == "incremental"
    assert bag(spark.table(f"{ns}.summary").select("g", "total")) == bag([("a", 3)])


def test_bad_definitions_are_refused_before_a_target_is_made(lake, ns, make):
    source = make("('a', 1)")
    for by, measure in (
        ("g", "x + sum(x)"),
        ("g", "sum(g)"),
        ("g", "sum(y)"),
        ("gg", "sum(x)"),
        ("g", "sum(rand())"),
        ("m", "sum(sum(x))"),
    ):
        with pytest.raises(ice.UsageError):
            source.summarize_to(f"{ns}.summary", by=[by], measures={"m": measure})
    assert not lake.table(f"{ns}.summary").exists()


def test_a_rebuild_that_is_refused_leaves_the_old_columns(lake, spark, ns):
    source, summary = lake.create_table(f"{ns}.source", spark.range(3)), lake.table(f"{ns}.summary")
    source.summarize_to(summary, by=[], measures={"n": "count(*)"})
    with pytest.raises(ice.AuditFailed):
        source.summarize_to(summary, by=[], measures={"top": "max(id)"}, audits=[ice.audits.holds("top > 9")])
    assert summary.read().first().n == 3
    assert source.summarize_to(summary, by=[], measures={"top": "max(id)"}).mode == "full"
    assert summary.read().first().top == 2 and "n" not in summary.schema.names


def test_a_recompute_is_chosen_when_most_files_were_rewritten(lake, spark, ns, monkeypatch):
    monkeypatch.setattr("spark_ice.derived.catch_up.SMALL_TABLE_ROWS", 10)
    source = lake.create_table(f"{ns}.source", spark.range(0, 100, 1, 4).selectExpr("id", "1 AS x"))
    for where, mode in ((None, "full"), ("id = 0", "incremental"), ("id % 10 = 1", "full")):
        if where:
            spark.sql(f"UPDATE {source.name} SET x = 2 WHERE {where}")
        result = source.summarize_to(f"{ns}.summary", by=[], measures={"total": "sum(x)"})
        assert result.mode == mode
    assert "cheaper" in result.reason and spark.table(f"{ns}.summary").first().total == 111


@pytest.mark.parametrize(("where", "layout"), [("x > 100", {}), ("g <> 'b' OR g < 'a'", {"partition_by": "g"})])
def test_a_filter_keeps_the_same_rows_in_a_build_and_a_catch_up(spark, ns, make, where, layout):
    source = make("('a', 1D), (NULL, 1D), ('a', double('NaN'))", mode="merge-on-read", **layout)
    for expected in ({"x": [("a", 1)], "g": [("a", 2)]}, {"x": [], "g": [("a", 1)]}):
        source.summarize_to(f"{ns}.summary", by="g", measures={"n": "count(*)"}, where=where)
        assert bag(spark.table(f"{ns}.summary").select("g", "n")) == bag(expected[where[0]])
        spark.sql(f"DELETE FROM {source.name} WHERE isnan(x)")


def test_what_a_catch_up_could_not_compare_is_refused_at_once(lake, ns, make):
    source, folded = make("('a', map(1, 2))"), "g COLLATE UTF8_LCASE"
    for by, measure, cause in (
        (folded, "count(*)", "no collation"),
        (f"array({folded})", "count(*)", "no collation"),
        ("g", f"max({folded})", "no collation"),
        ("x", "count(*)", "can't compare"),
    ):
        with pytest.raises(ice.UsageError, match=cause):
            source.summarize_to(f"{ns}.target", by={"d": by}, measures={"m": measure})
    with pytest.raises(ice.UsageError, match="can't compare"):
        source.replicate_to(f"{ns}.target", keys="x")
    assert not lake.table(f"{ns}.target").exists()


def test_a_large_summary_writes_only_the_groups_that_changed(lake, spark, ns):
    source = lake.create_table(f"{ns}.source", spark.range(100_001))
    for _ in range(2):
        source.summarize_to(f"{ns}.summary", by="id", measures={"n": "count(*)"})
        spark.sql(f"INSERT INTO {source.name} VALUES (5)")
    summary = lake.table(f"{ns}.summary")
    assert summary.metadata("snapshots").orderBy("committed_at").collect()[-1].summary["added-records"] == "1"
    assert summary.read().selectExpr("count(*)", "sum(n)").first() == (100_001, 100_002)
