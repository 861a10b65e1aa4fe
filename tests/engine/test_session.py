"""What the session holds besides the rows (settings, variables, functions) is fixed, noticed or refused."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import spark_ice as ice
from spark_ice.engine.catalyst.analysis import facts
from spark_ice.engine.catalyst.row_only import FUNCTIONS
from spark_ice.engine.resources import Recent
from tests.support import bag, ids, java_table, settings, values

ROW = "SELECT 1 AS id, 'a' AS v, DATE '2026-01-01' AS day, array(1) AS list, named_struct('p', 1) AS pair"
ROW_ONLY = [
    "id BETWEEN 1 AND 5 AND v NOT LIKE 'x%' OR v ILIKE ANY ('a', 'b') OR v RLIKE 'c' OR (id > 1) IS TRUE",
    "CASE WHEN id IN (1, 2) THEN -id % 2 ELSE id DIV 2 & 1 | ~id END <=> pair.p + list[0]",
    "exists(list, x -> x > ID) AND size(transform(list, (x, at) -> x + at + pair.p)) > 0",
    "trim(BOTH 'x' FROM v) || substring(v FROM 1) || position('a' IN v) || try_cast(v AS int) || to_json(struct(id))",
    "extract(YEAR FROM day + INTERVAL 1 DAY) + timestampdiff(DAY, day, day)",
    "v = 'today'",
    "system.bucket(4, id)",
]
BEYOND = {
    "day < current_date": "the time",
    "day < 'today'": "the time",
    "day < CAST('08:00' AS timestamp)": "the time",
    "day < TIMESTAMP'08:00'": "the time",
    "day < DATE 'yesterday'": "the time",
    "unix_timestamp() > id": "the time",
    "v = current_user": "the session",
    "v = version()": "the function version",
    "reflect('java.lang.System', 'getProperty', v)": "",
    "rand() < id": "chance",
    "id IN (SELECT 1)": "a query",
    "sum(id)": "other rows",
    "rank() OVER (ORDER BY id)": "other rows",
    "explode(list)": "several rows",
    "IDENTIFIER('i' || 'd') > 0": "Identifier",
    "doubled(id)": "the function doubled",
    "upper(v)": "the function upper, which could be defined anew",
}


@pytest.fixture
def own(spark, lake_in, tmp_path):
    """A lake on a session of its own, in which a test may define what it likes."""
    with lake_in(tmp_path) as lake:
        yield lake


@pytest.mark.core
def test_only_what_is_listed_depends_on_the_row_alone(own):
    spark, beyond = own.spark, dict(BEYOND)
    spark.udf.register("doubled", lambda n: 2 * n, "int")
    spark.udf.register("upper", lambda text: text, "string")
    if own.engine.version >= (4, 0):
        spark.sql("DECLARE cutoff = 5")
        spark.sql("DECLARE shape = 'k int'")
        spark.sql("CREATE TEMPORARY FUNCTION most() RETURN 2")
        beyond |= {"id > cutoff": "cutoff", "id > session.cutoff": "session.cutoff", "from_json(v, shape).k": "shape"}
        beyond |= {"exists(list, x -> x > cutoff)": "cutoff", "id < most()": "the function most"}
    row = spark.sql(ROW)
    assert {text: facts(own.engine, row, [text]).outside for text in ROW_ONLY} == dict.fromkeys(ROW_ONLY)
    found = {text: facts(own.engine, row, ["id", text]).outside for text in beyond if text != "sum(id)"}
    found["sum(id)"] = facts(own.engine, row, ["sum(id)"]).outside
    assert {text: why for text, why in found.items() if why is None or beyond[text] not in why} == {}
    assert facts(own.engine, row, ["to_date(timestamp_seconds(id))"]).uses_time_zone
    assert not facts(own.engine, row, ["CAST(id AS string) || day"]).uses_time_zone


def test_each_listed_function_is_one_of_sparks(spark):
    assert FUNCTIONS - {row[0] for row in spark.sql("SHOW SYSTEM FUNCTIONS").collect()} == set()


def test_a_variable_is_refused_in_a_definition_and_read_once_by_a_write(own):
    table = own.create_table("ns.t", values(own.spark, "(1, 10), (2, 50)"))
    own.spark.sql("DECLARE cutoff = 20")
    with pytest.raises(ice.UsageError, match="cutoff"):
        table.summarize_to("ns.s", by=[], measures={"n": "count(*)"}, where="v > cutoff")
    with pytest.raises(ice.UsageError, match="cutoff"):
        table.replicate_to("ns.s", keys="id", where="v > cutoff")
    with settings(own.spark, {"spark.wap.branch": "elsewhere"}):  # the statement runs in a copy of the session
        table.delete("v > cutoff")
    with pytest.raises(ice.PublishConflict, match="variable"), table.wap() as stage:
        stage.delete("v > cutoff")
        own.spark.sql("SET VAR cutoff = 5")
        own.spark.sql("INSERT INTO ns.t VALUES (3, 30)")
    assert ids(table) == [1, 3]


def test_a_setting_that_changes_values_is_part_of_a_definition_and_of_a_stage(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, "(1, CAST(NULL AS array<int>)), (2, array(1))"))
    definition = {"by": {"items": "size(v)"}, "measures": {"n": "count(*)"}}
    with settings(spark, {"spark.sql.ansi.enabled": "false"}):  # under which a null has the size -1
        table.summarize_to(f"{ns}.s", **definition)
        with table.wap(name="lenient", publish=False) as stage:
            stage.delete("size(v) < 0")
    spark.sql(f"INSERT INTO {table.name} VALUES (3, NULL)")
    assert table.summarize_to(f"{ns}.s", **definition).mode == "full"
    assert bag(spark.table(f"{ns}.s").select("items", "n")) == bag([(None, 2), (1, 1)])
    with settings(spark, {"spark.sql.legacy.sizeOfNull": "true", "spark.sql.shuffle.partitions": "3"}):
        assert table.summarize_to(f"{ns}.s", **definition).mode == "noop"
    with pytest.raises(ice.PublishConflict, match="other settings"):
        table.stage("lenient").publish()


@pytest.mark.core
def test_parser_settings_change_no_statement_and_stay_in_force_for_the_user(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", values(spark, r"(1, 7, 'a\\b'), (2, 8, 'it\'s')", "id, `cost(usd)`, v"))
    odd = {"spark.sql.parser.quotedRegexColumnNames": "true", "spark.sql.parser.escapedStringLiterals": "true"}
    with settings(spark, odd):
        table.replicate_to(f"{ns}.copy", keys="id", audits=[ice.audits.accepted_values("v", ["a\\b", "it's"])])
        with pytest.raises(ice.UsageError, match="escapedStringLiterals"):
            table.delete(r"v = 'a\b'")
        assert ids(table.changes().where(r"v = 'a\b'")) == [1]
    assert bag(spark.table(f"{ns}.copy")) == bag([(1, 7, "a\\b"), (2, 8, "it's")])


def test_a_schema_is_read_alike_on_every_thread(own):
    own.spark.conf.set("spark.sql.timestampType", "TIMESTAMP_NTZ")
    with ThreadPoolExecutor(1) as pool:
        table = pool.submit(own.create_table, "ns.t", "at timestamp").result()
    assert table.schema.simpleString() == "struct<at:timestamp_ntz>"


def test_a_fork_opens_no_catalog_a_second_time(own, tmp_path):
    other = {"": "org.apache.iceberg.spark.SparkCatalog", ".type": "hadoop", ".warehouse": str(tmp_path / "other")}
    for key, value in other.items():
        own.spark.conf.set(f"spark.sql.catalog.other{key}", value)
    assert own.engine.fork().catalog("other").equals(own.engine.catalog("other"))


def test_changes_hold_their_files_only_while_a_frame_refers_to_them(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.range(3))
    manager, java = spark._jvm.org.apache.iceberg.spark.ScanTaskSetManager.get(), java_table(spark, table)
    with ice.Lake(spark) as own:
        kept = own.table(table.name).changes().where("id > 0")  # made from a frame that is gone
        for _ in range(10):
            own.table(table.name).changes()
        assert len(manager.fetchSetIds(java)) > 1
        for _ in range(10):
            gc.collect()
            time.sleep(1.1)  # py4j tells the JVM once a second what Python has dropped
            spark._jvm.System.gc()
            own.table(table.name).changes()
            if len(manager.fetchSetIds(java)) <= 4:
                break
        assert len(manager.fetchSetIds(java)) <= 4 and ids(kept) == [1, 2]
    assert len(manager.fetchSetIds(java)) == 0


def test_a_cache_keeps_the_latest_values_under_many_threads():
    cache = Recent(8)
    with ThreadPoolExecutor(4) as pool:
        dropped = [value for value in pool.map(lambda key: cache.put(key, str(key)), range(2000)) if value]
    kept = [value for key in range(2000) if (value := cache.get(key))]
    assert len(kept) == 8 and sorted(map(int, dropped + kept)) == list(range(2000))
