"""Tokens that moved to the side table behave as those in the ledger do, on real tables."""

import datetime as dt
import hashlib
import json
from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.engine.jvm.small_tables import SmallTable
from spark_ice.engine.loaded import LoadedTable
from spark_ice.publish import archive
from tests.support import (
    assert_sound,
    compact,
    expire,
    forget_old_metadata,
    ids,
    java_table,
    metadata,
    metadata_file,
    rollback,
    values,
)


class Killed(BaseException):
    pass


class Forgetful(dict):
    def __setitem__(self, key, value):
        pass


@pytest.fixture(autouse=True)
def each_call_as_a_new_process(monkeypatch):
    monkeypatch.setattr(archive, "_whole", Forgetful())


def many(name, count=1001):
    return [f"{name} {number}" for number in range(count)]


def publish(table, tokens, **options):
    with table.wap(token=tokens, **options) as stage:
        pass
    return stage.result


def side_of(lake, ns):
    (found,) = (table for table in lake.tables(ns) if "_ice_tokens_" in table.name)
    return found


def test_they_follow_undo_and_rollback_and_outlive_other_tools(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.range(1))
    first = table.append(spark.range(1, 2), token=many("a")).snapshot_id
    second = table.append(spark.range(2, 3), token=many("b")).snapshot_id
    assert len(json.dumps(metadata(spark, table))) < 15_000
    assert publish(table, many("a")).snapshot_id == first
    with pytest.raises(ice.PublishConflict, match="'a 7'"):
        publish(table, ["new", "a 7"])

    undone = table.undo("a 500").snapshot_id
    assert ids(table) == [0, 2] and not table.published("a 0") and table.published("b 0")
    publish(table, "later")
    table.undo(undone)
    assert ids(table) == [0, 1, 2] and publish(table, many("a")).already_published
    table.create_branch("copy")
    assert table.published("b 0", target="copy")
    table.drop_branch("copy")

    rollback(spark, table, first)
    third = publish(table, many("c")).snapshot_id
    side = side_of(lake, ns)
    compact(spark, side)
    for each in (table, side):
        expire(spark, each)
        forget_old_metadata(spark, each)
        actions = spark._jvm.org.apache.iceberg.spark.actions.SparkActions.get(spark._jsparkSession)
        actions.deleteOrphanFiles(java_table(spark, each)).olderThan(2**62).execute()
    assert [publish(table, many(name)).snapshot_id for name in "ac"] == [first, third]
    again = publish(table, many("b"))
    assert again.published and again.snapshot_id != second
    assert side.verify(depth="rows").ok


def test_a_kill_and_a_rival_between_the_side_table_and_the_publish(lake, spark, ns, monkeypatch):
    table, append, commit = lake.create_table(f"{ns}.t", spark.range(1)), SmallTable.append, LoadedTable.commit
    publish(table, many("old", 1000))

    def then(action):
        def once(*given):
            monkeypatch.setattr(SmallTable, "append", append)
            rows = append(*given)
            action()
            return rows

        monkeypatch.setattr(SmallTable, "append", once)

    def die():
        raise Killed

    then(die)
    with pytest.raises(Killed):
        publish(table, "killed")
    assert not table.published("killed") and table.published("old 0")

    # The rival takes the very place in the ledger that the beaten bundle's rows claim.
    then(lambda: publish(table, "rival"))
    assert publish(table, "beaten").published
    then(lambda: table.append(spark.range(1, 2), token=many("same")))
    assert table.append(spark.range(2, 3), token=many("same")).already_published
    assert ids(table) == [0, 1] and not table.published("killed")
    assert all(map(table.published, ["old 999", "rival", "beaten", "same 0"]))

    def lost_reply(loaded, edit):
        commit(loaded, edit)
        if edit.draft:
            raise ice.CommitStateUnknown("no reply")

    monkeypatch.setattr(LoadedTable, "commit", lost_reply)
    assert publish(table, many("unanswered")).published and table.published("unanswered 0")


def test_renames_drops_and_losses(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id bigint")
    publish(table, many("a"))
    side = side_of(lake, ns)
    spark.sql(f"ALTER TABLE {table.name} RENAME TO {ns}.renamed")
    namesake, table = lake.create_table(f"{ns}.t", "id bigint"), lake.table(f"{ns}.renamed")
    assert table.published("a 0") and not namesake.published("a 0")
    before = side.history()[0].snapshot_id
    publish(table, many("b"))
    whole = side_of(lake, ns).history()[0].snapshot_id

    def refused():
        with pytest.raises(ice.ReceiptUnprovable, match="_ice_tokens_") as raised:
            publish(table, "new")
        assert raised.value.token == "new"
        return str(raised.value)

    rollback(spark, side, before)
    refused()
    rollback(spark, side, whole)
    spark.sql(f"DELETE FROM {side.name} WHERE ordinal = 5")
    refused()
    rollback(spark, side, whole)
    file = Path(side.metadata("data_files").first().file_path.removeprefix("file:"))
    content = file.read_bytes()
    file.with_name(f".{file.name}.crc").unlink(missing_ok=True)  # an object store has none
    file.write_bytes(content[:200] + bytes(20) + content[220:])
    refused()
    file.write_bytes(content)
    assert table.published("b 5")

    spark.sql(f"DROP TABLE {side.name}")
    bundle = refused().split("again, add ")[1].split()[0]
    assert publish(table, None, tag="needs_no_token").published
    table.set_properties({"spark-ice.lost-tokens": bundle})
    assert publish(table, many("b")).published and table.published("b 0") and not table.published("a 0")


def test_tokens_stay_in_the_ledger_while_the_side_table_cannot_be_written(lake, spark, ns, caplog):
    table = lake.create_table(f"{ns}.t", "id bigint")
    suffix = hashlib.sha256(metadata(spark, table)["table-uuid"].encode()).hexdigest()[:8]
    other = lake.create_table(f"{ns}.t_ice_tokens_{suffix}", "id bigint")
    assert publish(table, many("a")).published and table.published("a 0")
    assert "can't be written" in caplog.text and max(map(len, table.properties.values())) <= 4000
    other.drop()
    publish(table, "next")
    assert table.published("a 0") and len(json.dumps(table.properties)) < 2000


def test_the_side_table_merges_its_files_and_forgets_what_is_over(lake, spark, ns, monkeypatch):
    monkeypatch.setattr(archive, "MOST_IN_LEDGER", 1)
    monkeypatch.setattr(archive, "_CLOCK_SKEW_MS", 0)
    table = lake.create_table(f"{ns}.t", "id bigint")
    publish(table, many("0", 2))
    publish(table, many("brief", 2), token_span=dt.timedelta(seconds=1))
    with monkeypatch.context() as later:
        now = archive.now_ms
        later.setattr(archive, "now_ms", lambda: now() + 2000)
        for number in range(1, 9):
            publish(table, many(number, 2))
    side = side_of(lake, ns)
    assert side.metadata("data_files").count() <= 2 and side.read().count() == 18
    assert publish(table, [token for number in range(9) for token in many(number, 2)]).already_published
    assert_sound(side)


def test_a_quarantine_does_not_repeat_every_token(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", "id bigint, v string")
    options = {"audits": [audits.not_null("v")], "on_failure": ice.Quarantine(max_share=1)}
    assert table.append(values(spark, "(1, 'a'), (2, NULL)"), token=many("a"), **options).quarantined == 1
    assert Path(metadata_file(spark, table).removeprefix("file:")).stat().st_size < 10_000
    table.undo("a 0")
    assert ids(lake.table(f"{ns}.t_quarantine")) == []
