import datetime as dt
import time

import pytest

import spark_ice as ice
from tests.support import bag, data_files, expire, hidden, ids, metadata, settings


@pytest.mark.core
def test_many_changes_are_one_commit_that_rewrites_no_file(lake, spark, ns):
    table = lake.create_table(
        f"{ns}.t",
        "id int NOT NULL, old string, s struct<a: int, b: float>, l array<struct<x: int>>, ts timestamp",
        partition_by="old",
    )
    spark.sql(f"INSERT INTO {table.name} VALUES (1, 'o', struct(2, 0.5), array(struct(3)), NULL)")
    files, commits = data_files(spark, table), len(metadata(spark, table)["metadata-log"])
    table.evolve(
        add={"note": "string COMMENT 'free text'", "s.c": "map<string, int>", "l.element.y": "date"},
        drop="s.a",
        rename={"id": "key", "s.b": "beta", "old": "kind"},
        widen={"id": "bigint", "s.b": "double"},
        comment={"ts": "when"},
        move={"ts": None, "note": "id"},
        drop_partition="old",
        add_partition=["hours(ts)", "truncate(2, note)", "bucket(8, key) AS shard"],
        sort_by=["key DESC NULLS FIRST", "years(ts)"],
        identifier_fields="key",
    )
    state = metadata(spark, table)
    assert len(state["metadata-log"]) == commits + 1 and data_files(spark, table) == files
    assert table.schema.simpleString() == (
        "struct<ts:timestamp,key:bigint,note:string,kind:string,s:struct<beta:double,c:map<string,int>>,"
        "l:array<struct<x:int,y:date>>>"
    )
    assert [table.schema[name].metadata["comment"] for name in ("ts", "note")] == ["when", "free text"]
    assert bag(table.read()) == bag([(None, 1, None, "o", (0.5, None), [(3, None)])])
    assert [field["name"] for field in state["partition-specs"][-1]["fields"]] == ["ts_hour", "note_trunc_2", "shard"]
    assert state["sort-orders"][-1]["fields"][0]["null-order"] == "nulls-first"


def test_a_wrong_change_changes_nothing(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id bigint, v string")
    before = metadata(spark, table)
    for wrong in (
        {"widen": {"id": "int"}},
        {"drop": "nope"},
        {"add_partition": "days(v)"},
        {"rename": {"v": "id"}},
        {"add": {"x": "int NOT NULL"}},
        {"adds": {}},
    ):
        with pytest.raises(ice.UsageError):
            table.evolve(**{"add": {"fine": "int"}, **wrong})
    assert metadata(spark, table) == before


def test_a_filter_prunes_under_the_old_and_the_new_partitioning(lake, spark, ns):
    days = "SELECT id, timestamp_seconds(id * 20 * 86400) AS ts FROM range(4)"
    table = lake.create_table(
        f"{ns}.t", spark.sql(days), partition_by="months(ts)", properties={"write.metadata.metrics.default": "none"}
    )
    table.evolve(drop_partition="months(ts)", add_partition="days(ts)")
    table.append(spark.sql(days))
    others = [path for path in data_files(spark, table) if "1970-02" not in path]
    with hidden(others):
        assert ids(table.read().where("ts = TIMESTAMP '1970-02-10 00:00:00'")) == [2, 2]
    assert len(others) == 5  # two months and three days


@pytest.mark.core
def test_time_travel_by_snapshot_ref_and_instant(lake, spark, ns, monkeypatch):
    table = lake.create_table(f"{ns}.t", spark.range(1))
    first, between = table.snapshot_id, dt.datetime.now(dt.timezone(dt.timedelta(hours=-8)))
    table.create_tag("2024")
    table.create_branch("dev")
    table.evolve(add={"v": "string"})
    table.append(spark.range(1, 2))
    monkeypatch.setenv("TZ", "Asia/Kolkata")
    time.tzset()
    try:
        with settings(spark, {"spark.sql.session.timeZone": "Pacific/Auckland"}):
            for point in ({"snapshot": first}, {"ref": "2024"}, {"as_of": between}):
                assert bag(table.read(**point)) == bag([(0,)])
            assert bag(table.read(ref="dev")) == bag([(0, None)]) and ids(table.changes(between)) == [1]
            with pytest.raises(ice.SnapshotNotFound, match="2001-01-01 00:00:00-08:00"):
                table.read(as_of=dt.datetime(2001, 1, 1, tzinfo=between.tzinfo))
    finally:
        monkeypatch.undo()
        time.tzset()
    for wrong in (
        {"as_of": between.replace(tzinfo=None)},
        {"snapshot": first, "ref": "dev"},
        {"ref": "nope"},
        {"snapshot": "dev"},
    ):
        with pytest.raises(ice.UsageError):
            table.read(**wrong)


def test_refs_with_retention_and_rollback(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.range(1))
    first = table.snapshot_id
    table.append(spark.range(1, 2))
    tag = table.create_tag("week", first, retain=dt.timedelta(days=7))
    assert abs(tag.expires_at - dt.datetime.now(dt.timezone.utc) - dt.timedelta(days=7)) < dt.timedelta(minutes=1)
    table.create_tag("brief", retain=dt.timedelta(milliseconds=1))
    assert table.create_branch("dev", min_snapshots=3, max_snapshot_age=dt.timedelta(days=2)).min_snapshots == 3
    with pytest.raises(ice.UsageError, match="replace=True"):
        table.create_tag("week")
    staged = table.append(spark.range(2, 3), target="dev").snapshot_id
    with pytest.raises(ice.UsageError, match="never at"):
        table.rollback(staged)
    assert table.rollback("week").snapshot_id == first and ids(table) == [0]
    expire(spark, table)
    assert [(ref.name, ref.min_snapshots) for ref in table.refs()] == [("dev", 3), ("main", None), ("week", None)]
    with pytest.raises(ice.SnapshotNotFound):
        table.drop_tag("dev")
    table.drop_branch("dev")
    table.drop_tag("week")
    assert table.metadata("refs").count() == 1 and [commit.snapshot_id for commit in table.history()] == [first]


def test_a_former_partition_column_goes_only_with_its_partitioning(lake, spark, ns):
    rows = spark.sql("SELECT id, 9 AS h FROM range(0, 3, 1, 1)")
    table = lake.create_table(f"{ns}.t", rows, partition_by="h", mode="merge-on-read")
    with pytest.raises(ice.UsageError, match="is or was partitioned by h"):
        table.evolve(drop_partition="h", drop="h")
    table.evolve(drop_partition="h")
    with pytest.raises(ice.UsageError, match="clean_expired_metadata"):
        table.evolve(drop="h")
    table.procedures.rewrite_data_files(options={"rewrite-all": "true"})
    table.append(rows.where("id = 1"))
    table.procedures.expire_snapshots(older_than=dt.datetime.now(dt.timezone.utc), clean_expired_metadata=True)
    table.evolve(drop="h")
    table.delete("id = 1")
    assert bag(table.read()) == bag([(0,), (2,)]) and table.maintain().ok
