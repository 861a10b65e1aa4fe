import json
import os
import shutil
import time
from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice.erasing.survey import Survey
from tests.erasing.oracle import ANA, IS_ANA, folder_of, holding, make_people, people, person
from tests.support import MODES, bag, data_files, equality_delete, expire, ids, metadata, run_command

heavy = pytest.mark.heavy
LAYOUTS = {
    "copy-on-write": {},
    "deletion-vectors": {**MODES["deletion-vectors"], "partition_by": "city"},
    "position-deletes": MODES["position-deletes"],
    "named folders": {**MODES["position-deletes"], "partition_by": "email"},
    "orc": {**MODES["position-deletes"], "file_format": "orc"},
    "avro": {"file_format": "avro", "sort_by": "email"},
    "version 1": {"format_version": 1, "partition_by": "bucket(2, id)"},
}


@pytest.mark.core
@pytest.mark.parametrize(
    "layout", [name if name == "deletion-vectors" else pytest.param(name, marks=heavy) for name in LAYOUTS]
)
def test_no_file_has_her_afterwards_and_nothing_else_changes(lake, spark, ns, layout):
    table = make_people(lake, ns, **LAYOUTS[layout])
    table.update({"total": "total + 1"}, where="id = 7")
    table.create_branch("audit")
    table.append(people(spark, person(9, ANA), person(10)), target="audit")
    first, lineage = table.history()[-1].snapshot_id, ", _row_id" if layout == "deletion-vectors" else ""
    read = {ref: f"SELECT *{lineage} FROM {table.name} VERSION AS OF '{ref}'" for ref in ("main", "audit")}
    others = {ref: bag(spark.sql(f"{text} WHERE NOT {IS_ANA}")) for ref, text in read.items()}
    hers = {Path(path).name for path in holding(folder_of(table))}
    spared = {path for path in data_files(spark, table) if Path(path).name not in hers}
    before = metadata(spark, table)

    plan = table.erase(IS_ANA, dry_run=True)
    assert metadata(spark, table) == before
    result = table.erase(IS_ANA)

    assert result.ok and plan.ok, str(result)
    assert holding(folder_of(table)) == []
    assert {ref: bag(spark.sql(text)) for ref, text in read.items()} == others
    assert [(one.rows, one.tables[0].rows_elsewhere) for one in (plan, result)] == [(1, 2)] * 2
    assert plan.tables[0].snapshots_expired == 4 and plan.tables[0].lost_from == result.tables[0].lost_from
    assert spared <= data_files(spark, table) and ids(table.read(snapshot=first)) == [1, 2]
    assert table.append(people(spark, person(7, ANA)), token="second").already_published
    assert ANA not in json.dumps(result.to_dict()) + str(result) and not any("eras" in key for key in table.properties)
    after = metadata(spark, table)
    assert table.erase(IS_ANA).ok and metadata(spark, table) == after


def test_what_cannot_be_reached_is_named_and_a_rerun_finishes(lake, spark, ns, capsys, monkeypatch):
    table = make_people(lake, ns)
    table.create_tag("year_end")
    seen = []
    table.consume("mailer", lambda changes: seen.extend(changes.collect()))
    orphan = Path(table.location.removeprefix("file:"), "data", "orphan.parquet")
    shutil.copy(next(path for path in holding(folder_of(table)) if path.endswith(".parquet")), orphan)

    status, out, _ = run_command(lake, capsys, monkeypatch, "erase", table.name, "--where", IS_ANA, "--json")

    report = json.loads(out)
    assert status == 1 and sorted(one["kind"] for one in report["holders"]) == ["consumer", "file", "tag"]
    assert 7 not in ids(table) and 7 in ids(table.read(ref="year_end")) and orphan.exists()
    assert any("mailer" in note for note in report["out_of_reach"]) and ANA not in out
    table.consume("mailer", lambda changes: seen.extend(changes.collect()))
    assert [row._change_type.lower() for row in seen if row.id == 7] == ["insert", "delete"]
    os.utime(orphan, (time.time() - 90_000,) * 2)
    status, out, _ = run_command(lake, capsys, monkeypatch, "erase", table.name, "--where", IS_ANA, "--remove-tags")
    assert status == 0 and "tags removed: year_end" in out
    assert holding(folder_of(table)) == []


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("rand() < 2 AND id = 7", "depends on"),
        ("id", "true or false"),
        ("true", "columns"),
        ("id = 1; DROP", "(?i)syntax"),
    ],
)
def test_a_condition_that_does_not_name_rows_is_refused(lake, ns, where, words):
    table = lake.create_table(f"{ns}.t", "id bigint")
    with pytest.raises(ice.UsageError, match=words):
        table.erase(where)


@heavy
def test_a_version_is_surveyed_once_for_the_same_values(lake, ns, monkeypatch):
    table, made, make = make_people(lake, ns), [], Survey.__init__

    def noting(found, member, loaded):
        made.append((loaded.state.metadata_location, member.condition.texts))
        make(found, member, loaded)

    monkeypatch.setattr(Survey, "__init__", noting)
    assert table.erase(IS_ANA).ok
    assert len({(version, id(texts)) for version, texts in made}) == len(made) > 2


@heavy
@pytest.mark.parametrize("where", ["id = 7", "email LIKE 'anast%'", f"upper(email) = '{ANA.upper()}'", "total > 100"])
def test_any_condition_on_the_row_will_do(lake, ns, where):
    table = make_people(lake, ns, **MODES["position-deletes"])
    assert table.erase(where).ok
    assert ids(table) == [1, 2, 3, 4, 5, 8] and holding(folder_of(table)) == []


@heavy
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("expired", [False, True])
def test_rows_that_were_deleted_long_ago_go_too(lake, spark, ns, mode, expired):
    table = make_people(lake, ns, **MODES[mode])
    table.delete(IS_ANA)
    if expired:
        expire(spark, table)
    assert holding(folder_of(table))
    result = table.erase(IS_ANA)
    assert result.ok and result.rows == 0, str(result)
    assert ids(table) == [1, 2, 3, 4, 5, 8] and holding(folder_of(table)) == []


@heavy
def test_an_equality_delete_that_names_the_key_goes(lake, spark, ns):
    table = make_people(lake, ns)
    equality_delete(spark, table, [7, 1])
    assert table.erase("id = 7").ok
    assert ids(table) == [2, 3, 4, 5, 8] and holding(folder_of(table)) == []
    assert not list(folder_of(table).rglob("*equality.parquet"))


@heavy
def test_a_dropped_column_is_cleared_and_another_row_that_has_the_value_is_reported(lake, spark, ns):
    table = make_people(lake, ns)
    spark.sql(f"ALTER TABLE {table.name} ADD COLUMNS (old string, friends array<struct<mail: string>>)")
    spark.sql(f"INSERT INTO {table.name} VALUES (20, 'x', 'Rome', 1, '{ANA}', NULL)")
    spark.sql(f"INSERT INTO {table.name} VALUES (21, 'y', 'Rome', 1, NULL, array(struct('to {ANA}.')))")
    spark.sql(f"ALTER TABLE {table.name} DROP COLUMN old")
    result = table.erase(IS_ANA)
    assert [(one.kind, "friends.element.mail" in one.message) for one in result.holders] == [("rows", True)]
    assert ids(table) == [1, 2, 3, 4, 5, 8, 20, 21]
    table.update({"friends": "NULL"}, where="id = 21")
    assert table.erase(IS_ANA).ok and holding(folder_of(table)) == []


@heavy
def test_files_that_are_not_the_tables_own_are_left(lake, ns):
    table = make_people(lake, ns, properties={"gc.enabled": "false"})
    files = holding(folder_of(table))
    result = table.erase(IS_ANA)
    assert not result.ok and "gc.enabled" in str(result) and 7 not in ids(table)
    assert all(Path(path).exists() for path in files)


@heavy
def test_a_row_that_the_delete_would_take_along_stops_it(lake, ns, monkeypatch):
    from spark_ice.operations import writes

    table, delete = make_people(lake, ns), writes.delete
    monkeypatch.setattr(writes, "delete", lambda to, where: delete(to, f"{where} OR id = 3"))
    with pytest.raises(ice.DataError, match="checksum"):
        table.erase(IS_ANA)
    assert ids(table) == [1, 2, 3, 4, 5, 7, 8]
