"""A replay, a rerun or a verdict never outlives what it read."""

from decimal import Decimal

import pytest

import spark_ice as ice
from spark_ice import audits
from tests.support import bag, compact, ids


def force_a_rerun(spark, table, stage):
    stage.delete("id < 0")
    spark.sql(f"INSERT INTO {table.name} VALUES (-1, 'theirs')")


@pytest.mark.parametrize("way", [pytest.param("sql", marks=pytest.mark.core), "frame", "subquery"])
def test_a_rerun_is_refused_once_another_table_that_it_reads_has_changed(lake, spark, ns, table, way):
    landing = lake.create_table(f"{ns}.landing", spark.sql("SELECT 3L id, 'c' v"))
    with pytest.raises(ice.PublishConflict, match="landing, which has changed"), table.wap() as stage:
        if way == "sql":
            stage.sql(f"INSERT INTO {{table}} SELECT * FROM {landing.name}")
        elif way == "frame":
            stage.merge(landing.read(), "id")
        else:
            stage.delete(f"id + 1 IN (SELECT id FROM {landing.name})")
        spark.sql(f"INSERT OVERWRITE {landing.name} VALUES (4, 'd')")
        force_a_rerun(spark, table, stage)
    assert ids(table) == [-1, 1, 2] and len(table.stages()) == 1


@pytest.mark.core
def test_a_rerun_goes_on_past_a_compaction_of_its_input_and_an_unrelated_view(lake, spark, ns, table):
    landing = lake.create_table(f"{ns}.landing", spark.sql("SELECT 3L id, 'c' v"))
    spark.range(1).createOrReplaceTempView("unrelated")
    with table.wap() as stage:
        using = f"(WITH c AS (SELECT id, uuid() v FROM {landing.name} WHERE rand() < 2) SELECT * FROM c)"
        stage.sql(f"MERGE INTO {{table}} t USING {landing.name} s ON t.id = s.id WHEN NOT MATCHED THEN INSERT *")
        stage.sql(f"INSERT INTO {{table}} SELECT id + 1, v FROM {using}")
        compact(spark, landing)
        spark.range(2).createOrReplaceTempView("unrelated")
        force_a_rerun(spark, table, stage)
    assert stage.result.reruns == 1 and ids(table) == [1, 2, 3, 4]


@pytest.mark.parametrize("change", ["view", "variable"])
def test_a_rerun_is_refused_once_its_statement_means_something_else(spark, table, change):
    def define(number):
        view = f"CREATE OR REPLACE TEMP VIEW wanted AS SELECT id FROM range(9) WHERE id = {number}"
        spark.sql(view if change == "view" else f"DECLARE OR REPLACE VARIABLE wanted = {number}")

    with pytest.raises(ice.PublishConflict, match="no longer means"), table.wap() as stage:
        define(3)
        stage.sql("INSERT INTO {table} SELECT " + ("id, 'x' FROM wanted" if change == "view" else "wanted, 'x'"))
        define(4)
        force_a_rerun(spark, table, stage)
    assert ids(table) == [-1, 1, 2]


def test_a_rerun_is_refused_once_a_file_that_it_reads_was_written_anew(spark, table, tmp_path):
    (file := tmp_path / "in.csv").write_text("3,c\n")
    with pytest.raises(ice.PublishConflict, match="in.csv, which has changed"), table.wap() as stage:
        stage.append(spark.read.schema("id long, v string").csv(str(file)))
        file.write_text("44,d\n")
        force_a_rerun(spark, table, stage)
    assert ids(table) == [-1, 1, 2]


@pytest.mark.parametrize("then", [lambda s: s.delete("v = 'gone'"), lambda s: s.update({"id": "7"}, "v = 'gone'")])
def test_a_merged_key_that_a_later_write_removed_is_still_matched_against_main(spark, table, rows, then):
    with table.wap() as stage:
        stage.merge(rows("(5L, 'gone'), (6L, 'f')"), "id")
        then(stage)
        spark.sql(f"INSERT INTO {table.name} VALUES (5, 'theirs')")
    assert stage.result.reruns == 1 and 5 not in ids(table) and 6 in ids(table)


@pytest.mark.parametrize("way", ["holds", "aggregate", "view"])
def test_an_audit_that_reaches_its_own_table_by_name_is_renewed(lake, spark, ns, table, rows, way):
    lake.create_view(f"{ns}.free", f"SELECT id FROM range(9) ANTI JOIN {table.name} USING (id)")
    audit = {
        "holds": audits.holds(f"id NOT IN (SELECT id FROM {table.name})"),
        "aggregate": audits.aggregate(f"max(id) - (SELECT max(id) FROM {table.name})", min=1),
        "view": audits.references("id", f"{ns}.free"),
    }[way]
    with pytest.raises(ice.AuditFailed), table.wap(audits=[audit]) as stage:
        stage.append(rows("(3L, 'ours')"))
        stage.audit()
        spark.sql(f"INSERT INTO {table.name} VALUES (3, 'theirs')")
    assert ids(table) == [1, 2, 3]


def test_a_waiting_stage_is_audited_again_against_the_table_that_it_refers_to(lake, spark, ns, table, rows):
    known = lake.create_table(f"{ns}.known", spark.range(9))
    with table.wap(name="n", audits=[audits.references("id", known)], publish=False) as stage:
        stage.append(rows("(3L, 'c')"))
        stage.audit()
    known.delete("id = 3")
    with pytest.raises(ice.AuditFailed):
        table.stage("n").publish()


@pytest.mark.core
def test_neither_a_bound_nor_a_value_is_rounded_to_compare_them(spark):
    row = spark.sql(f"SELECT 10.01 price, {2**53 + 1}L big, {10**38 - 1}BD huge, DATE '2026-01-01' day")
    failing = [
        audits.in_range("price", max="10.005"),
        audits.in_range("price", min=Decimal("10.0100000000000000000000000000000000000001")),
        audits.in_range("big", max=float(2**53)),
        audits.in_range("big", min=1e30),
        audits.in_range("huge", max=0.5),
        audits.accepted_values("price", ["10.005", 10.014]),
        audits.accepted_values("big", [float(2**53)]),
    ]
    passing = [
        audits.in_range("price", "10.005", "10.01"),
        audits.in_range("huge", Decimal("0.001"), float("inf")),
        audits.accepted_values("price", [10.01]),
    ]
    assert bag(audits.split(row, [*failing, *passing])[1].select(audits.REASONS)) == bag([[[a.name for a in failing]]])
    with pytest.raises(ice.UsageError, match="not a value of the type date"):
        audits.split(row, [audits.in_range("day", min="2026-01-01 12:00")])
