"""Events whose positions alone do not tell their order."""

from __future__ import annotations

import json

import pytest

from spark_ice.cdc.debezium import Format
from spark_ice.errors import ConfigError, DataError
from tests.cdc.frames import contents
from tests.cdc.records import captured

BY_POSITION = Format(keys="id", columns={"id": "int", "v": "string"})
BY_ROW = Format(keys="id", columns=BY_POSITION.columns, order_by="row")
BY_OFFSET = Format(keys="id", columns=BY_POSITION.columns, order_by="offset")


@pytest.fixture
def table(lake, ns):
    return lake.table(f"{ns}.t")


def binlog(offset, key, value, *, pos=100, row=0, partition=0):
    """An update of MySQL, or without a value a delete, in a record without a key."""
    image, source = {"id": key, "v": value}, {"file": "bin.000001", "pos": pos, "row": row}
    event = {"before": image, "after": image if value else None, "op": "u" if value else "d", "source": source}
    place = {"topic": "t", "partition": partition, "offset": offset}
    return {**place, "value": json.dumps(event)}


def test_a_compressed_transaction_keeps_its_order_across_batches(table, apply):
    records = captured("mysql_compressed_transaction")
    apply(records[:3])
    apply(records[2:])
    assert [(key, value[:4]) for key, value in contents(table)] == [(1, "new "), (2, "paid")]


@pytest.mark.heavy
def test_a_compressed_transaction_leaves_its_versions_though_its_end_comes_first(table, apply):
    records = captured("mysql_compressed_transaction")
    for batch in (records[3:], records):
        apply(batch, stored_as_scd_type=2)
    versions = [(key, value[:4], end is None) for key, value, _, end in contents(table)]
    assert versions == [(1, "new ", True), (2, "new ", False), (2, "paid", True), (3, "new ", False)]


def test_an_incremental_read_loses_to_a_transaction_that_began_before_it(table, apply):
    apply(captured("postgres_read_only_snapshot"))
    assert contents(table) == [(1, "new")]


def test_positions_stored_with_row_numbers_keep_their_place_among_new_events(table, apply):
    apply([binlog(3, 1, None, row=3), binlog(4, 2, None, row=4), binlog(5, 3, "stored", row=5)], BY_ROW)
    assert contents(table, "_ice_sequence")[0][0][:4] == (1, 100, 5, 5)  # as the first release wrote it
    late = [binlog(0, 1, "late", pos=90), binlog(1, 1, "late", row=1), binlog(2, 3, "late", row=2)]
    new = [binlog(6, 2, "next statement"), binlog(7, 4, "x", pos=200, row=1), binlog(8, 4, None, pos=200)]
    apply(late + new, BY_POSITION)
    assert contents(table) == [(2, "next statement"), (3, "stored")]


@pytest.mark.heavy
def test_offsets_of_two_partitions_are_never_compared(table, apply):
    apply([binlog(5000, 1, "old"), binlog(5001, 2, None), binlog(7, 3, "new", partition=1)], BY_OFFSET)
    strays = {
        1: [binlog(8, 1, None, partition=1)],
        2: [binlog(8, 2, "new", partition=1)],
        3: [binlog(5002, 3, "from a partition that lags")],
        4: [binlog(5002, 4, "old"), binlog(8, 4, "new", partition=1)],
    }
    for key, batch in strays.items():
        with pytest.raises(DataError, match=f'{{"id":{key}}} has events in two partitions'):
            apply(batch, BY_OFFSET)
    apply([binlog(5002, 1, "new"), binlog(8, 3, None, partition=1), binlog(9, 5, "new", partition=1)], BY_OFFSET)
    assert contents(table) == [(1, "new"), (5, "new")]


@pytest.mark.parametrize("key", [None, '{"id": 1}'])
def test_a_key_that_one_statement_changes_in_two_partitions_is_refused(apply, key):
    records = [binlog(5000, 1, None, partition=1), binlog(3, 1, "taken over", row=1)]
    with pytest.raises(DataError, match='two partitions.*order_by = "row"'):
        apply([{**record, "key": key} for record in records], BY_POSITION)


@pytest.mark.heavy
def test_a_key_whose_stored_change_came_from_another_partition_is_refused(apply):
    first, second = ({**binlog(0, 1, v, row=row, partition=1 - row), "key": '{"id": 1}'} for row, v in enumerate("ab"))
    apply([first], BY_POSITION)
    with pytest.raises(DataError, match="two partitions"):
        apply([second], BY_POSITION)


@pytest.mark.heavy
def test_a_binlog_event_that_comes_again_adds_no_versions(table, apply):
    # Each change is a value, or "-" for a delete, and its row number. The bar ends the first batch.
    expected = {
        "a0 b1 | a0 b1": "ab",
        "| a0 b1 a0 b1 a0 b1": "ab",
        "a0 b1 a0 b1 | a0 b1 c2": "abc",
        "a0 b1 c2 | b1 c2": "abc",
        "-0 a1 | -0 a1": "a",
        "a0 b1 a0 | b1": "abab",  # a resend that the batches cut in two
        "a0 b0 | a0 b0": "abab",  # the rest are compressed transactions
        "a0 b1 | a0": "aba",
        "a0 b1 | a0 c1": "abac",
        "a0 b1 | c0 b1": "abcb",
    }
    batches = [], []
    for key, changes in enumerate(expected):
        for at, change in enumerate(changes.split()):
            if change != "|":
                record = binlog(100 * key + at, key, change[0].strip("-"), row=int(change[1]))
                batches[at > changes.split().index("|")].append(record)
    for batch in batches:
        apply(batch, BY_POSITION, stored_as_scd_type=2)
    versions = table.read().orderBy("__START_AT").collect()
    found = {changes: "".join(row.v for row in versions if row.id == key) for key, changes in enumerate(expected)}
    assert found == expected


@pytest.mark.heavy
def test_records_without_keys_may_come_again_in_another_partition(table, apply):
    apply([binlog(5000, 1, "a"), binlog(5001, 2, None)], BY_POSITION)
    again = [binlog(0, 1, "a", partition=1), binlog(1, 2, None, partition=1)]
    apply([*again, binlog(2, 1, "b", pos=200, partition=1)], BY_POSITION)
    assert contents(table) == [(1, "b")]
    with pytest.raises(ConfigError, match="would outrank every offset"):
        apply([binlog(3, 1, "c", partition=1)], BY_OFFSET)


@pytest.mark.heavy
def test_row_numbers_order_one_statement_across_partitions_on_request(table, apply):
    apply([binlog(5000, 1, None), binlog(3, 1, "taken over", row=1, partition=1)], BY_ROW)
    assert contents(table) == [(1, "taken over")]
