"""The same behaviour on every catalog, with the tables in MinIO, from one profile and one Spark session."""

from __future__ import annotations

import json

import pytest
from pyiceberg.table import StaticTable

import spark_ice as ice
from spark_ice import audits
from spark_ice.cli.main import main
from spark_ice.config import load_profile, locate_table, pyiceberg_catalog

CATALOGS = ["postgres", "mariadb", "hive", "hadoop", "glue", "rest", "spark_catalog"]
pytestmark = [pytest.mark.stack, pytest.mark.parametrize("catalog", CATALOGS)]

COLUMNS = "id bigint, region string, total bigint"
ORDERS = [(1, "EU", 10), (2, "EU", 20), (3, "US", 30)]


def rows(frame, *columns):
    return sorted(tuple(row) for row in frame.select(*(columns or frame.columns)).collect())


def verify_by_command(name, capsys):
    """The command finds the table and its keys from the profile alone, not through the session."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        main(["verify", name, "--depth", "rows", "--json"])
    return ended.value.code, json.loads(capsys.readouterr().out)


@pytest.fixture
def name(spark, ns):
    """A merge-on-read table that holds ORDERS."""
    modes = ", ".join(f"'write.{verb}.mode' = 'merge-on-read'" for verb in ("delete", "update", "merge"))
    spark.sql(f"CREATE TABLE {ns}.orders ({COLUMNS}) USING iceberg TBLPROPERTIES ({modes})")
    spark.sql(f"INSERT INTO {ns}.orders VALUES {', '.join(map(str, ORDERS))}")
    return f"{ns}.orders"


def test_a_table_is_created_in_the_store_altered_and_dropped(lake, ns, catalog, minio):
    name, folder = f"{ns}.events", ns.split(".")[1]
    lake.sql(f"CREATE TABLE {name} (id bigint) USING iceberg PARTITIONED BY (bucket(2, id))")
    lake.sql(f"ALTER TABLE {name} ADD COLUMN note string")
    lake.sql(f"INSERT INTO {name} VALUES (1, 'first')")
    lake.sql(f"ALTER TABLE {name} RENAME COLUMN note TO remark")

    assert [row.asDict() for row in lake.table(name).read().collect()] == [{"id": 1, "remark": "first"}]
    assert len([key for key in minio.objects() if folder in key and key.endswith(".parquet")]) == 1

    lake.sql(f"DROP TABLE {name}")
    assert lake.sql(f"SHOW TABLES IN {ns}").collect() == []


def test_only_audited_writes_reach_main_and_each_token_once(lake, spark, name):
    orders = lake.table(name)
    before = orders.snapshot_id
    checks = [audits.unique("id"), audits.holds("total >= 0")]
    with pytest.raises(ice.AuditFailed), orders.wap(audits=checks) as stage:
        stage.sql("INSERT INTO {table} VALUES (4, 'US', -1)")
    assert orders.snapshot_id == before

    for repeated in (False, True):
        with orders.wap(audits=checks, token="monday") as stage:
            stage.sql("INSERT INTO {table} VALUES (4, 'US', 40)")
            stage.delete("id = 1")
        assert stage.already_published == repeated

    assert rows(spark.table(name)) == [*ORDERS[1:], (4, "US", 40)]
    assert rows(spark.table(f"{name}.history"), "snapshot_id") == sorted([(before,), (orders.snapshot_id,)])


def test_changes_and_a_summary_follow_an_update_and_a_delete(lake, spark, ns, name):
    orders = lake.table(name)
    summary = {"by": ["region"], "measures": {"n": "count(*)", "revenue": "sum(total)"}}
    start = orders.snapshot_id
    assert orders.summarize_to(f"{ns}.sales", **summary).mode == "full"
    spark.sql(f"UPDATE {name} SET total = 25 WHERE id = 2")
    spark.sql(f"DELETE FROM {name} WHERE id = 3")

    assert rows(orders.changes(start=start, keys=["id"]), "id", "total", "_change_type") == [
        (2, 20, "UPDATE_BEFORE"),
        (2, 25, "UPDATE_AFTER"),
        (3, 30, "DELETE"),
    ]
    assert orders.summarize_to(f"{ns}.sales", **summary).mode == "incremental"
    assert rows(spark.table(f"{ns}.sales"), "region", "n", "revenue") == [("EU", 2, 35)]


@pytest.mark.heavy
def test_a_view_with_a_long_query_follows_a_self_join(lake, spark, ns, name):
    kept = ", ".join(map(str, range(2000)))  # longer than a metastore's property
    query = f"SELECT region, sum(b.total) AS n FROM {name} a JOIN {name} b USING (region) WHERE a.id IN ({kept})"
    lake.materialize(f"{ns}.pairs", f"{query} GROUP BY region")
    spark.sql(f"UPDATE {name} SET region = 'US' WHERE id = 2")

    assert lake.refresh(ns)["pairs"].mode == "incremental"
    assert rows(spark.table(f"{ns}.pairs")) == [("EU", 10), ("US", 100)]
    lake.sql(f"DROP MATERIALIZED VIEW {ns}.pairs")
    assert [table.name for table in lake.tables(ns)] == [name]


def test_pyiceberg_reads_what_a_procedure_rewrote(lake, spark, name, catalog):
    spark.sql(f"INSERT INTO {name} VALUES (4, 'US', 40)")
    result = lake.table(name).procedures.rewrite_data_files(options={"rewrite-all": "true"})
    assert (result.rewritten_data_files_count, result.added_data_files_count) == (2, 1)

    if catalog == "hadoop":  # PyIceberg has no such catalog
        found = locate_table(load_profile(), name)
        table = StaticTable.from_metadata(found.metadata_location, found.io_properties)
    else:
        table = pyiceberg_catalog(load_profile(), catalog).load_table(name.removeprefix(f"{catalog}."))
    assert table.current_snapshot().summary.operation.value == "replace"
    assert sorted(tuple(row.values()) for row in table.scan().to_arrow().to_pylist()) == [*ORDERS, (4, "US", 40)]


def test_the_verifier_counts_a_sound_table_and_names_a_lost_file(lake, spark, name, minio, capsys):
    spark.sql(f"DELETE FROM {name} WHERE id = 1")
    report = lake.table(name).verify(depth="rows")
    assert (report.ok, report.rows) == (True, 2), report.findings
    status, printed = verify_by_command(name, capsys)
    assert (status, printed["ok"], printed["rows"]) == (0, True, 2)

    [(lost,)] = rows(spark.table(f"{name}.data_files"), "file_path")
    minio.client().remove_object(minio.bucket, lost.split("/", 3)[3])
    status, printed = verify_by_command(name, capsys)
    assert (status, printed["ok"]) == (1, False)
    faulty = [finding["path"] for finding in printed["findings"] if finding["severity"] == "error"]
    assert faulty == [lost.replace("s3a://", "s3://")]  # The verifier has one spelling for S3's schemes.
