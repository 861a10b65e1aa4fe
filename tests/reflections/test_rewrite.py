"""What is rewritten, what is not, and what `explain` says. The shared table is never changed."""

import datetime as dt
from decimal import Decimal

import pytest
from pyspark.sql import functions as F

import spark_ice as ice
from tests.reflections.sales import (
    NARROW,
    WIDE,
    answers,
    assert_rewritten,
    compare,
    create,
    create_sales,
    reflections_read,
    rows_sql,
)
from tests.support import counting_jobs, settings

T = "rewrites.sales"
ZONE = "spark.sql.session.timeZone"


@pytest.fixture(scope="module", autouse=True)
def sales(lake):
    lake.create_namespace("rewrites")
    create_sales(lake.spark, T)
    create(lake, T, "wide", WIDE)
    create(lake, T, "narrow", NARROW)


@pytest.mark.core
def test_every_promised_form_is_rewritten(lake, spark):
    spark.sql(f"CREATE VIEW rewrites.mart AS SELECT region AS area, price * qty AS net, sold FROM {T} WHERE paid")
    spark.sql(f"CREATE TEMP VIEW rewrites_totals AS SELECT region, sum(qty) AS n FROM {T} GROUP BY region")
    queries = [
        f"SELECT region, product, sum(price), avg(price), avg(amount), avg(qty), count(*) FROM {T} GROUP BY ALL",
        f"SELECT month(sold), date_trunc('month', sold), min(qty) FROM {T} WHERE sold >= '2024-03-11' GROUP BY 1, 2",
        f"SELECT region, sum(qty) / count(*) FROM {T} GROUP BY 1 HAVING max(qty) > 1 ORDER BY 2, 1 LIMIT 2",
        f"SELECT count(DISTINCT region), approx_count_distinct(buyer), sum(qty) FILTER (WHERE paid) FROM {T}",
        f"SELECT region, paid, grouping_id(), sum(amount) FROM {T} GROUP BY CUBE (region, paid)",
        f"SELECT region, count(region) FROM {T} GROUP BY ROLLUP (region)",
        f"SELECT count(*), count(qty), sum(qty), avg(amount), min(note) FROM {T} WHERE region = 'nowhere'",
        f"SELECT id FROM {T} WHERE qty > (SELECT avg(qty) FROM {T})",
        f"WITH eu AS (SELECT * FROM {T} WHERE region = 'EU') SELECT product, sum(qty) FROM eu GROUP BY 1",
        f"SELECT count(*) FILTER (WHERE product = 1), count_if(product > 2), count(*) FROM {T}",
        f"SELECT * FROM (SELECT region, paid, qty FROM {T}) PIVOT (sum(qty) FOR paid IN (true, false))",
        f"SELECT DISTINCT region FROM {T}",
        f"SELECT paid, sum(qty) FROM (SELECT * FROM {T} ORDER BY id) GROUP BY 1",
        "SELECT area, year(sold), sum(net) FROM rewrites.mart GROUP BY 1, 2",
        "SELECT * FROM rewrites_totals WHERE n > 0",
    ]
    assert_rewritten(lake, queries)


def test_the_base_table_is_not_read_and_the_order_is_kept(lake, spark):
    query = f"SELECT region, sum(price) AS total FROM {T} GROUP BY region ORDER BY total DESC NULLS LAST, region"
    ours = lake.sql(query)
    assert ours.collect() == spark.sql(query).collect()
    plan = ours._jdf.queryExecution().executedPlan().toString()
    assert f"{T}__narrow__data" in plan and f"{T}[" not in plan and "Exchange" not in plan


def test_the_smallest_reflection_that_fits_is_used(lake):
    both, one = f"SELECT region, sum(qty) FROM {T} GROUP BY 1", f"SELECT size, sum(qty) FROM {T} GROUP BY 1"
    assert [reflections_read(lake.sql(query)) for query in (both, one)] == [{"narrow"}, {"wide"}]
    assert [lake.explain(query).reflection for query in (both, one)] == ["narrow", "wide"]
    assert "wide on local.rewrites.sales is not used: it fits, but narrow" in lake.explain(both).reason
    assert (
        "narrow on local.rewrites.sales is not used: it has no dimension or measure on size" in lake.explain(one).reason
    )


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("SELECT sum(qty) FROM {t} WHERE qty > 1", "qty is not one of its dimensions"),
        ("SELECT max(amount) FROM {t}", "no measure max(amount)"),
        ("SELECT try_sum(qty) FROM {t}", "no measure try_sum(qty)"),
        ("SELECT count(*) FROM {t} WHERE sold > '2024-03-11'", "by day in the time zone UTC"),
        ("SELECT count(*) FROM {t} GROUP BY CAST(rate AS STRING)", "floating-point"),
        ("SELECT count(*) FROM {t} WHERE rand() < product", "not deterministic"),
        ("SELECT count(*) FROM {t} WHERE NOT _deleted", "metadata column"),
        ("SELECT count(*) FROM {t} TABLESAMPLE (50 PERCENT)", "over a Sample"),
        ("SELECT count(*) FROM (SELECT * FROM {t} LIMIT 5)", "over a GlobalLimit"),
        ("SELECT count(*) FROM {t} a JOIN {t} b USING (region)", "over a Join"),
        ("SELECT (SELECT count(*) FROM {t} WHERE product = r.id) FROM range(9) r", "correlated"),
        ("SELECT region FROM {t}", "does not aggregate"),
        ("SELECT count(*) FROM {t}.files", "have none"),
    ],
)
def test_what_no_reflection_can_answer_reads_the_table_and_says_why(lake, query, why):
    explanation = lake.explain(query.format(t=T))
    assert explanation.reflection is None and why in explanation.reason
    assert {verdict.reflection for verdict in explanation.considered} == (
        set() if why == "have none" else {"wide", "narrow"}
    )
    assert not reflections_read(lake.sql(query.format(t=T)))


def test_a_dataframe_is_accelerated_and_stays_composable(lake, spark):
    table = lake.table(T).read()
    grouped = table.where(F.col("paid")).groupBy("region").agg(F.avg("amount").alias("mean"), F.count("*"))
    originals = [grouped, table.rollup("region").count(), table.select("region", "paid").distinct()]
    faster = [lake.accelerate(frame) for frame in originals]
    assert all(map(reflections_read, faster)) and lake.explain(grouped).reflection == "narrow"
    assert [frame.schema for frame in faster] == [frame.schema for frame in originals]
    for frames in (originals, faster):
        frames.append(
            frames[0].alias("a").join(frames[0].alias("b"), "region").join(frames[1], "region").where("a.mean > 0")
        )
    assert answers(faster) == answers(originals)
    incremental = spark.read.option("split-size", "1000000").table(T).groupBy().count()
    assert lake.accelerate(incremental) is incremental and "split-size" in lake.explain(incremental).reason


def test_days_of_another_time_zone_are_not_used(lake, spark):
    by_day = [f"SELECT {day}, count(*) FROM {T} GROUP BY 1" for day in ("to_date(sold)", "date_trunc('month', sold)")]
    since = [f"SELECT count(*) FROM {T} WHERE sold >= {bound}" for bound in ("DATE '2024-03-11'", "'2024-03-11'")]
    same = [f"SELECT max(shipped), min(sold) FROM {T} WHERE sold >= TIMESTAMP '2024-03-11 00:00:00Z'"]
    with settings(spark, {ZONE: "Asia/Kolkata"}):
        assert compare(lake, by_day + since + same) == [False] * 4 + [True]
        assert "timeZone=UTC" in lake.explain(by_day[0]).reason


def test_settings_that_change_values_but_no_plan_keep_a_reflection_out(lake, spark, ns):
    table = f"{ns}.t"
    rows = "SELECT CAST(1.0001 AS DECIMAL(20, 4)) AS a"
    spark.sql(f"CREATE TABLE {table} USING iceberg AS {rows}")
    create(lake, table, "r", "DIMENSIONS (a * a AS square)")
    query = f"SELECT DISTINCT CAST(a * a AS STRING) FROM {table}"
    assert_rewritten(lake, [query])
    with settings(spark, {"spark.sql.decimalOperations.allowPrecisionLoss": "false"}):
        assert lake.sql(query).first()[0] == "1.00020001"
        assert "allowPrecisionLoss=true" in lake.explain(query).reason


def test_days_are_exact_where_clocks_go_back_over_midnight(lake, spark, ns):
    for zone, night, is_unbroken in (("America/Havana", "2023-11-05", True), ("America/St_Johns", "2006-10-29", False)):
        table = f"{ns}.{zone.split('/')[1].lower()}"
        with settings(spark, {ZONE: zone}):
            ticks = f"TIMESTAMP '{night} 00:00:00Z' + make_dt_interval(0, 0, CAST(id AS INT) * 15, 30)"
            spark.sql(f"CREATE TABLE {table} USING iceberg AS SELECT {ticks} AS ts FROM range(0, 40, 1, 1)")
            create(lake, table, "days", "DIMENSIONS (ts BY DAY)")
            queries = [
                f"SELECT unix_seconds(date_trunc('{unit}', ts)), count(*) FROM {table} GROUP BY 1"
                for unit in ("DD", "WEEK")
            ]
            assert compare(lake, [*queries, f"SELECT count(*) FROM {table} WHERE ts >= '{night}'"]) == [
                True,
                True,
                is_unbroken,
            ]


@pytest.mark.core
def test_digits_of_averages_and_estimates_are_sparks_own(lake, spark, ns):
    table = f"{ns}.digits"
    # Each group of 32 has an average that ends in 5 just past its last digit.
    value = "IF(id % 32 = 0, 2 * (id DIV 32) + 1, 0) / CAST(100 AS DECIMAL(3, 0))"
    columns = [
        f"CAST({value} AS DECIMAL({kind})) AS {name}" for name, kind in (("a", "9,2"), ("b", "18,2"), ("c", "38,10"))
    ]
    rows = f"SELECT CAST(id DIV 32 AS SMALLINT) AS g, {', '.join(columns)}, id * 1000003 AS n FROM range(0, 9600, 1, 1)"
    spark.sql(f"CREATE TABLE {table} USING iceberg AS {rows}")
    made = create(
        lake, table, "r", "DIMENSIONS (g) MEASURES (a (AVG), b (AVG), c (AVG), n (AVG, APPROX_COUNT_DISTINCT))"
    )
    measures = "avg(a), avg(b), avg(c), avg(n), approx_count_distinct(n)"
    queries = [f"SELECT {group}, {measures}, count(*) FROM {table} GROUP BY 1" for group in ("g", "g % 3", "'all'")]
    assert_rewritten(lake, queries)
    finished = spark.sql(f"SELECT g, a_avg, b_avg, c_avg, n_avg, n_approx_count_distinct, row_count FROM {made.view}")
    shown, expected = answers([finished, spark.sql(queries[0])])
    assert shown == expected


@pytest.mark.core
def test_time_travel_branches_and_older_dataframes_get_their_own_rows(lake, spark, ns):
    table = f"{ns}.sales"
    create_sales(spark, table, rows=50)
    first = lake.table(table).snapshot_id
    spark.sql(f"ALTER TABLE {table} CREATE TAG old")
    spark.sql(f"ALTER TABLE {table} CREATE BRANCH side")
    spark.sql(f"INSERT INTO {table}.branch_side {rows_sql(100, 120)}")
    spark.sql(f"INSERT INTO {table} {rows_sql(50, 60)}")
    create(lake, table, "r", "DIMENSIONS (region) MEASURES (qty (SUM))")
    selectors = [f" VERSION AS OF {first}", ".tag_old", ".branch_side", " VERSION AS OF 'side'", ".branch_main", ""]
    queries = [f"SELECT count(*), sum(qty) FROM {table}{selector}" for selector in selectors]
    assert_rewritten(lake, queries)
    day = dt.timedelta(days=1)
    assert [lake.sql(query, max_staleness=day).first()[0] for query in queries[1:3]] == [50, 70]
    spark.table(table).createTempView(f"{ns}_rows")
    spark.sql(queries[-1]).createTempView(f"{ns}_totals")
    spark.sql(f"INSERT INTO {table} {rows_sql(60, 65)}")
    assert [lake.sql(f"SELECT {read}").first()[0] for read in (f"count(*) FROM {ns}_rows", f"* FROM {ns}_totals")] == [
        65,
        65,
    ]
    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('write.wap.enabled' = 'true')")
    with settings(spark, {"spark.wap.branch": "side"}):
        assert lake.sql(queries[-1]).first()[0] == 70
        assert "spark.wap.branch is set" in lake.explain(queries[-1]).reason
    spark.sql(f"ALTER TABLE {table} RENAME COLUMN qty TO pieces")
    spark.sql(f"ALTER TABLE {table} RENAME COLUMN size TO qty")
    assert compare(lake, [queries[0], queries[-1], queries[-1].replace("qty", "pieces")]) == [False, False, True]


def test_other_statements_run_once_and_explain_runs_none(lake, spark, ns):
    spark.sql(f"CREATE TABLE {ns}.log (n bigint) USING iceberg")
    counting = f"SELECT count(*) FROM {T}"
    statements = [f"INSERT INTO {ns}.log {counting}", f"WITH c AS ({counting}) INSERT INTO {ns}.log TABLE c"]
    for statement in statements:
        assert lake.explain(statement).reflection is None
        lake.sql(statement).collect()
    assert [row.n for row in spark.table(f"{ns}.log").collect()] == [300, 300]
    lake.sql(f"CREATE TEMP VIEW {ns}_view AS {counting}")
    assert not reflections_read(spark.table(f"{ns}_view"))
    assert lake.sql("SHOW NAMESPACES").count() >= 2


def test_parameters_and_options(lake, spark):
    query = f"SELECT sum(price) FROM {T} WHERE region = :region"
    ours = lake.sql(query, args={"region": "EU"})
    assert reflections_read(ours) and ours.first()[0] == spark.sql(query, {"region": "EU"}).first()[0] > Decimal()
    assert not reflections_read(lake.sql(query, args={"region": "EU"}, reflections=False))
    for call in (lambda: lake.sql(query, max_staleness=5), lambda: lake.accelerate(query), lambda: lake.sql("SELEC 1")):
        with pytest.raises(ice.UsageError):
            call()


@pytest.mark.core
@pytest.mark.parametrize("groups", ["region, paid", "ROLLUP (region, paid)"])
def test_a_small_reflection_answers_in_one_job(lake, spark, groups):
    query = f"SELECT region, paid, grouping(paid), sum(qty) FROM {T} GROUP BY {groups} ORDER BY 1, 2, 3, 4"
    query = query if "ROLLUP" in groups else query.replace("grouping(paid)", "count(*)")
    with counting_jobs(spark) as jobs:
        rows = lake.sql(query).collect()
    assert rows == spark.sql(query).collect() and len(jobs) == 1
