"""Several staged writes become one snapshot that is right in every respect."""

import os

import pytest

import spark_ice as ice
from spark_ice import audits
from tests.support import bag, ids, settings


@pytest.mark.core
def test_staged_rows_take_the_sequence_number_of_their_publish_and_others_keep_theirs(lake, spark, ns, rows):
    table = lake.create_table(f"{ns}.t", rows("(0, 'old'), (5, 'old')"), format_version=3)
    lineage = f"SELECT id, _last_updated_sequence_number, _row_id FROM {table.name}"
    before = {row[0]: tuple(row) for row in spark.sql(lineage).collect()}
    with table.wap(audits=[audits.unique("id")]) as stage:
        stage.append(rows("(1, 'a'), (2, 'a')"))
        stage.update({"v": "'b'"}, "id IN (2, 5)")
        spark.sql(f"INSERT INTO {table.name} VALUES (9, 'theirs')")
    after = {row[0]: tuple(row) for row in spark.sql(lineage).collect()}
    assert sorted(key for key, row in after.items() if row[1] > after[9][1]) == [1, 2, 5]
    assert after[0] == before[0] and after[5][2] == before[5][2] and len({row[2] for row in after.values()}) == 5
    assert bag(table.read()) == bag([(0, "old"), (1, "a"), (2, "b"), (5, "b"), (9, "theirs")])


def test_deletes_are_written_again_after_an_upgrade_of_the_format(lake, spark, ns):
    table = lake.create_table(f"{ns}.t", spark.range(0, 4, 1, 1), mode="merge-on-read")
    with table.wap() as stage:
        stage.delete("id = 1")
        table.set_properties({"format-version": "3"})
    assert ids(table) == [0, 2, 3] and stage.result.reruns == 1


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_no_file_of_a_publish_is_left_without_a_snapshot(lake, spark, ns, rows, mode):
    table = lake.create_table(f"{ns}.t", rows("(0, 'a')"), partition_by="v", mode=mode)
    batch = rows("(0, 'a'), (1, 'a'), (2, 'a'), (-3, 'a'), (4, 'b')")
    table.merge(batch, "id", audits=[audits.holds("id >= 0")], on_failure=ice.Quarantine(max_share=0.5))
    with table.wap() as stage:
        stage.append(rows("(5, 'a'), (6, 'a'), (7, 'a')"))
        stage.delete("id = 6")
        stage.delete("id = 7")
    assert ids(table) == [0, 1, 2, 4, 5] and list(table.verify().findings) == []


def test_the_quarantines_share_is_of_the_rows_given_and_not_of_those_that_differ(lake, spark, ns):
    table, dump = lake.create_table(f"{ns}.t", "id long"), spark.range(-1, 99)
    options = {"audits": [audits.holds("id >= 0")], "on_failure": "quarantine"}
    results = [table.append(dump, **options), table.merge(dump, "id", **options), table.overwrite(dump, **options)]
    assert [result.quarantined for result in results] == [1, 1, 1] and ids(table) == list(range(99))


@pytest.mark.parametrize(("zone", "unit"), [("Asia/Shanghai", "day"), ("America/Lima", "month")])
def test_overwriting_a_local_period_does_not_remove_part_of_its_neighbour(lake, spark, ns, zone, unit):
    table = lake.create_table(f"{ns}.t", "ts timestamp", partition_by=f"{unit}(ts)")

    def hours_of(day):
        return spark.sql(f"SELECT TIMESTAMP '{day}' + make_dt_interval(0, int(id)) ts FROM range(24)")

    with settings(spark, {"spark.sql.session.timeZone": zone}):
        for _ in range(2):
            table.overwrite_partitions(hours_of("2026-01-31"))
        with pytest.raises(ice.UsageError, match=f"{unit}s in UTC.*overwrite"):
            table.overwrite_partitions(hours_of("2026-02-01"))
    assert table.read().count() == 24 and not table.stages()


def test_a_write_past_the_stage_in_its_own_block_is_warned_of(table, rows, recwarn):
    with table.wap(), pytest.warns(UserWarning, match="stage.append") as warned:
        table.append(rows("(3L, 'c')"))
    table.append(rows("(4L, 'd')"))
    assert warned[0].filename == __file__ and not [item for item in recwarn if "stage.append" in str(item.message)]


def test_a_stage_that_could_not_be_discarded_goes_with_the_next(table, rows):
    folder = table.location.removeprefix("file:") + "/metadata"
    with pytest.raises(ice.SparkIceError), table.wap() as stage:
        os.rename(folder, f"{folder}.away")
        stage.append(rows("(3L, 'c')"))
    os.rename(f"{folder}.away", folder)
    assert [info.state for info in table.stages()] == ["writing"]
    table.append(rows("(4L, 'd')"))
    assert ids(table) == [1, 2, 4] and not table.stages()
