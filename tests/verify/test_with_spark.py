"""Tables that Spark writes are sound, and the two readers agree on them until one is made to differ."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from spark_ice.engine.cross_check import verify_with_spark
from spark_ice.metadata.locations import absolute
from spark_ice.names import TableName
from spark_ice.verify import verify
from tests.support import expire, java_table

ALL_TYPES = """
    id bigint NOT NULL, b boolean, i int, f float, d double, small decimal(7, 2), big decimal(38, 10), day date,
    at timestamp, local timestamp_ntz, s string, bin binary, `odd.name` struct<x: int, `y y`: struct<z: double>>,
    list array<struct<k: string, v: array<int>>>, dict map<string, array<decimal(20, 0)>>
"""
ROWS = """
    (1, true, -2147483648, float('NaN'), -0.0D, -1.28, 1234567890123456789012345678.0123456789, DATE '0001-01-03',
     TIMESTAMP '1969-12-31 23:59:58.5Z', TIMESTAMP_NTZ '2021-03-14 02:30:00.000001', 'ü😀 and a long tail to cut off',
     X'00FF', named_struct('x', 1, 'y y', named_struct('z', double('NaN'))),
     array(named_struct('k', 'a', 'v', array(1, NULL, 1)), NULL), map('a', array(-129BD), 'b', NULL)),
    (2, false, 7, float(1.1), double('-Infinity'), 0, -0.0000000001, DATE '9999-12-31',
     TIMESTAMP '2262-01-31 23:59:59.999999Z', TIMESTAMP_NTZ '1700-01-01 00:00:00', '', X'',
     named_struct('x', NULL, 'y y', NULL), array(), map()),
    (3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
    (4, true, 7, float(0), 2.5D, 99999.99, 4294967296.5, DATE '1969-12-31', TIMESTAMP '2024-02-29 12:00:00Z',
     TIMESTAMP_NTZ '1970-01-01 00:00:00', 'plain', X'80', NULL, array(NULL), map('', array(18446744073709551616BD))),
    (5, true, 7, float(0), 2.5D, 1, 1, DATE '1969-12-31', NULL, NULL, 'plain', NULL, NULL, NULL, NULL)
"""
MERGE_ON_READ = ", ".join(f"'write.{verb}.mode' = 'merge-on-read'" for verb in ("delete", "update", "merge"))


class SparkTable:
    def __init__(self, spark, namespace):
        self.spark, self.name = spark, TableName("local", (namespace,), f"t_{uuid.uuid4().hex[:8]}")

    def sql(self, *statements):
        for statement in statements:
            result = self.spark.sql(statement.replace("{t}", str(self.name)))
        return result

    @property
    def location(self):
        return self.sql("SELECT file FROM {t}.metadata_log_entries").collect()[-1][0]

    def cross_check(self, **options):
        return verify_with_spark(self.spark, self.name, self.location, depth="rows", io_properties={}, **options)

    def assert_sound(self, rows, **options):
        report = self.cross_check(**(options or {"all_snapshots": True}))
        assert [f for f in report.findings if f.severity != "info"] == []
        assert (report.rows, report.compared_with_spark) == (rows, True)
        return report


@pytest.fixture(scope="module")
def namespace(spark):
    name = f"verify_{uuid.uuid4().hex[:8]}"
    spark.sql(f"CREATE NAMESPACE local.{name}")
    return name


@pytest.fixture
def table(spark, namespace):
    return SparkTable(spark, namespace)


@pytest.fixture
def settings(spark):
    before = {}

    def change(key, value):
        before.setdefault(key, spark.conf.get(key))
        spark.conf.set(key, value)

    yield change
    for key, value in before.items():
        spark.conf.set(key, value)


@pytest.mark.core
def test_every_type_has_one_checksum_in_all_formats_zones_and_modes(spark, namespace, settings):
    checksums = set()
    for file_format, version, zone, ansi in [
        ("parquet", 3, "America/New_York", "true"),
        ("orc", 2, "Asia/Kathmandu", "false"),
        ("avro", 2, "UTC", "true"),
    ]:
        table = SparkTable(spark, namespace)
        table.sql(
            f"CREATE TABLE {{t}} ({ALL_TYPES}) USING iceberg TBLPROPERTIES ('format-version' = '{version}', "
            f"'write.format.default' = '{file_format}', "
            f"'write.avro.compression-codec' = 'zstd', 'write.metadata.compression-codec' = 'gzip', {MERGE_ON_READ})",
            f"INSERT INTO {{t}} VALUES {ROWS}",
            "DELETE FROM {t} WHERE id % 5 = 0",
        )
        settings("spark.sql.session.timeZone", zone)
        settings("spark.sql.ansi.enabled", ansi)
        report = table.assert_sound(4)
        assert report.complete
        checksums.add(report.checksum)
    assert len(checksums) == 1


def test_every_transform_puts_rows_where_the_verifier_expects_them(table):
    table.sql(
        f"CREATE TABLE {{t}} ({ALL_TYPES}) USING iceberg PARTITIONED BY (b, d, small, bucket(7, id), bucket(5, big), "
        "bucket(3, s), bucket(9, at), truncate(3, i), truncate(2, s), truncate(1, bin), truncate(50, big), "
        "months(day), days(at), hours(local), `odd.name`.x) TBLPROPERTIES ('format-version' = '1')",
        f"INSERT INTO {{t}} VALUES {ROWS.replace('-2147483648', '-5')}",
    )
    table.assert_sound(5)


@pytest.mark.parametrize("first_version", [1, 2])
def test_a_long_history_of_changes_and_maintenance_is_sound(table, first_version):
    table.sql(
        "CREATE TABLE {t} (id int, k string, x float, n decimal(5, 1), gone int) USING iceberg "
        f"PARTITIONED BY (k, bucket(2, id)) TBLPROPERTIES ('format-version' = '{first_version}')",
        "INSERT INTO {t} SELECT id, concat('k', id % 2), id / 3, id, id FROM range(40)",
        "ALTER TABLE {t} CREATE TAG first",
        "ALTER TABLE {t} DROP PARTITION FIELD k",
        f"ALTER TABLE {{t}} SET TBLPROPERTIES ('format-version' = '2', {MERGE_ON_READ})",
        "DELETE FROM {t} WHERE id % 10 = 1",
        "ALTER TABLE {t} ALTER COLUMN id TYPE bigint",
        "ALTER TABLE {t} ALTER COLUMN x TYPE double",
        "ALTER TABLE {t} ALTER COLUMN n TYPE decimal(25, 1)",
        "ALTER TABLE {t} DROP COLUMN gone",
        "ALTER TABLE {t} ADD COLUMN gone string",
        "ALTER TABLE {t} RENAME COLUMN k TO kind",
        "ALTER TABLE {t} WRITE ORDERED BY kind DESC NULLS LAST, x",
        f"ALTER TABLE {{t}} SET TBLPROPERTIES ('format-version' = '{first_version + 1}')",
        "UPDATE {t} SET gone = 'back' WHERE id % 10 = 3",
        "ALTER TABLE {t} CREATE BRANCH side",
        "DELETE FROM {t}.branch_side WHERE id % 10 = 5",
    )
    before = table.assert_sound(36)
    table.assert_sound(32, snapshot="side")
    table.sql(
        "CALL local.system.rewrite_manifests('{t}')",
        "CALL local.system.rewrite_position_delete_files(table => '{t}', options => map('rewrite-all', 'true'))",
        "CALL local.system.rewrite_data_files(table => '{t}', strategy => 'sort', "
        "options => map('rewrite-all', 'true'))",
    )
    assert verify(table.location, depth="rows", all_snapshots=True).errors == ()
    table.sql(
        "CALL local.system.compute_table_stats('{t}')",
        "CALL local.system.expire_snapshots(table => '{t}', older_than => TIMESTAMP '2999-01-01 00:00:00')",
    )
    assert table.assert_sound(36).checksum == before.checksum


def test_a_row_deleted_during_a_compaction_stays_deleted(table):
    table.sql(
        f"CREATE TABLE {{t}} (id bigint) USING iceberg TBLPROPERTIES ({MERGE_ON_READ})",
        "INSERT INTO {t} SELECT id FROM range(0, 10, 1, 2)",
    )
    statements = [
        "CALL local.system.rewrite_data_files(table => '{t}', options => map('rewrite-all', 'true'))",
        "DELETE FROM {t} WHERE id % 10 = 3",
    ]
    with ThreadPoolExecutor(2) as pool:
        failures = [run.exception() for run in [pool.submit(table.sql, statement) for statement in statements]]
    assert None in failures
    table.sql(*(statement for statement, failure in zip(statements, failures, strict=True) if failure))
    table.assert_sound(9)


def test_a_replaced_table_and_an_empty_one_are_sound(table):
    table.sql("CREATE TABLE {t} (a int, b string) USING iceberg")
    assert (table.cross_check().ok, table.cross_check().rows) == (True, 0)
    table.sql("INSERT INTO {t} VALUES (1, 'x')", "REPLACE TABLE {t} USING iceberg AS SELECT 'one' AS a, 2.5D AS b")
    table.assert_sound(1)


@pytest.mark.parametrize("file_format", ["parquet", "avro", "orc"])
def test_the_ends_of_time_are_never_an_error(table, file_format):
    table.sql(
        f"CREATE TABLE {{t}} (at timestamp) USING iceberg TBLPROPERTIES ('write.format.default' = '{file_format}')",
        "INSERT INTO {t} VALUES (TIMESTAMP '9999-12-31 23:59:59Z'), (TIMESTAMP '0001-01-01 00:00:00Z')",
    )
    report = table.cross_check()
    assert report.findings == ()
    assert report.verdict == (
        "not fully checked" if file_format == "orc" else "sound"
    )  # Arrow reads ORC in nanoseconds


def test_variants_are_counted_and_their_values_reported_as_not_checked(spark, table):
    if spark.version.startswith("3."):
        pytest.skip("Spark 3.5 has no variant type")
    table.sql(
        "CREATE TABLE {t} (id int, v variant) USING iceberg TBLPROPERTIES ('format-version' = '3')",
        """INSERT INTO {t} VALUES (1, parse_json('{"a": [1, 2]}')), (2, NULL)""",
    )
    assert [gap.what for gap in table.assert_sound(2).not_checked] == ["variant values"]


def test_x_spark_fires_when_the_readers_see_other_values_rows_or_files(table, tmp_path):
    table.sql(
        "CREATE TABLE {t} (a int, b int) USING iceberg",
        "INSERT INTO {t} VALUES (1, 2)",
        "INSERT INTO {t} VALUES (3, 4)",
    )

    def differences(change):
        document = json.loads(Path(absolute(table.location)).read_text())
        change(document)
        (tmp_path / "other.metadata.json").write_text(json.dumps(document))
        other = str(tmp_path / "other.metadata.json")
        report = verify_with_spark(table.spark, table.name, other, depth="rows", io_properties={})
        assert not report.ok
        assert {finding.refs for finding in report.errors} == {("main",)}
        return [finding.message.split(":")[0] for finding in report.errors if finding.rule == "X-SPARK"]

    def take_the_parents_list(document):
        document["snapshots"][1]["manifest-list"] = document["snapshots"][0]["manifest-list"]

    assert differences(lambda document: document["schemas"][0]["fields"].reverse()) == [
        "Spark reads other values, by their checksum"
    ]
    assert differences(take_the_parents_list) == ["Spark's list of files differs", "Spark reads another number of rows"]


def test_a_snapshot_that_only_spark_can_not_read_is_an_error_and_an_expired_one_is_not(table, tmp_path):
    table.sql("CREATE TABLE {t} (id int) USING iceberg", "INSERT INTO {t} VALUES (1)")
    location, first = table.location, table.sql("SELECT _file FROM {t}").collect()[0][0]
    folder = Path(absolute(location)).parents[1]
    remap = {str(folder): str(shutil.copytree(folder, tmp_path / "copy"))}
    Path(absolute(first)).unlink()
    (finding,) = table.cross_check(remap=remap).errors
    assert (finding.rule, Path(first).name in finding.found) == ("X-SPARK", True)
    table.sql(
        "INSERT INTO {t} VALUES (2)",
        "CALL local.system.expire_snapshots(table => '{t}', older_than => TIMESTAMP '2999-01-01 00:00:00')",
    )
    report = verify_with_spark(table.spark, table.name, location, depth="rows", io_properties={}, remap=remap)
    assert (report.ok, [gap.what for gap in report.not_checked]) == (True, ["comparison with Spark"])


def test_an_expiry_during_table_verify_is_no_alarm_wherever_the_next_metadata_file_goes(lake, table, tmp_path):
    table.sql("CREATE TABLE {t} (id int) USING iceberg", "INSERT INTO {t} VALUES (1)")
    statements = [
        f"ALTER TABLE {{t}} SET TBLPROPERTIES ('write.metadata.path' = '{tmp_path}')",  # only the catalog leads there
        "INSERT OVERWRITE {t} VALUES (2), (3)",
    ]
    handle = lake.table(str(table.name))

    def progress(stage, done, total):
        if stage == "manifest lists" and statements:
            table.sql(*statements)
            statements.clear()
            expire(table.spark, handle)

    report = handle.verify(depth="rows", progress=progress)
    assert (report.verdict, report.rows, report.compared_with_spark) == ("sound", 2, True), report.findings


def test_the_printed_calls_bring_a_broken_table_back(table):
    table.sql(
        "CREATE TABLE {t} (id int) USING iceberg",
        "INSERT INTO {t} VALUES (1)",
        "INSERT INTO {t} VALUES (2)",
        "ALTER TABLE {t} CREATE BRANCH `my side`",
    )
    lost = table.sql("SELECT _file FROM {t} WHERE id = 2").collect()[0][0]
    Path(absolute(lost)).unlink()
    report = table.cross_check()
    assert [finding.rule for finding in report.errors] == ["F-EXISTS"]
    table.sql(*(way.call for way in report.recovery))
    table.assert_sound(1, snapshot=None)

    last = table.location
    Path(absolute(last)).unlink()
    (way,) = verify(last, in_place=True, name=table.name, depth="metadata").recovery
    assert table.sql(way.call, "SELECT id FROM {t}_recovered").collect()[0][0] == 1


def test_uuid_partitions_in_the_signed_order_of_java_are_no_error(spark, table):
    table.sql("CREATE TABLE {t} (id int) USING iceberg")
    kind = spark._jvm.org.apache.iceberg.types.Types.fromPrimitiveString("uuid")
    java_table(spark, SimpleNamespace(name=str(table.name))).updateSchema().addColumn("u", kind).commit()
    table.sql(
        "REFRESH TABLE {t}",
        "ALTER TABLE {t} ADD PARTITION FIELD u",
        f"INSERT INTO {{t}} VALUES (1, '{uuid.UUID(int=1)}'), (2, '{uuid.UUID(int=15 << 124)}')",
    )
    report = table.cross_check()
    assert (report.verdict, report.rows, report.compared_with_spark) == ("sound", 2, True), report.findings
