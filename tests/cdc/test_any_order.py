"""Any order, repetition and batching of the events gives the table that the plain model gives."""

from __future__ import annotations

import datetime as dt
import os
import random
from collections import Counter

import pytest

from tests.cdc import model
from tests.cdc.frames import contents, frame

SEED = int(os.environ.get("SPARK_ICE_SEED", "20260131"))
COPY_ON_WRITE = {f"write.{verb}.mode": "copy-on-write" for verb in ("merge", "update", "delete")}
OPTIONS = {
    "keys": ["id", "part"],
    "sequence_by": ["major", "minor"],
    "apply_as_deletes": "op = 'delete'",
    "apply_as_truncates": "op = 'truncate'",
    "except_column_list": ["major", "minor", "op", "same"],
}


def run(spark, table, batches, expected, *columns, **options):
    """Every prefix of the batches is itself a set of events, so the table is checked after each."""
    seen = []
    for batch in batches:
        table.apply_changes(frame(spark, model.SCHEMA, [event.row() for event in batch]), **OPTIONS, **options)
        seen += batch
        assert Counter(contents(table, *columns)) == Counter(expected(seen))
    assert len(expected(seen)) > 50


@pytest.mark.core
def test_latest_rows_do_not_depend_on_delivery(spark, lake, ns):
    rng = random.Random(SEED)
    batches = model.deliveries(rng, model.random_events(rng, keys=300, partial=False), 4)
    batches[1].append(model.Event(None, (2, 2), "truncate"))
    run(spark, lake.table(f"{ns}.t"), batches, model.latest, partition_by=["colour"])


def test_partial_updates_do_not_depend_on_delivery(spark, lake, ns):
    rng = random.Random(SEED + 1)
    batches = model.deliveries(rng, model.random_events(rng, keys=400, partial=True, truncates=1), 4)
    run(spark, lake.table(f"{ns}.t"), batches, model.latest, unchanged_columns="same", properties=COPY_ON_WRITE)


def test_soft_deletes_do_not_depend_on_delivery(spark, lake, ns):
    rng = random.Random(SEED + 2)
    batches = model.deliveries(rng, model.random_events(rng, keys=400, partial=True, truncates=2), 3)
    options = {"unchanged_columns": "same", "soft_deletes": "is_deleted"}
    run(spark, lake.table(f"{ns}.t"), batches, lambda seen: model.latest(seen, soft=True), **options)


@pytest.mark.core
def test_history_does_not_depend_on_delivery(spark, lake, ns):
    rng = random.Random(SEED + 3)
    batches = model.deliveries(rng, model.random_events(rng, keys=400, partial=True, truncates=2), 4)
    options = {"unchanged_columns": "same", "stored_as_scd_type": 2, "track_history_except_column_list": ["note"]}
    run(spark, lake.table(f"{ns}.t"), batches, lambda seen: model.versions(seen, ("colour", "size")), **options)


def test_history_goes_on_from_its_stored_versions_once_the_events_are_forgotten(spark, lake, ns):
    rng = random.Random(SEED + 4)
    events = model.random_events(rng, keys=200, partial=True)
    batches = [[event for event in events if event.sequence[0] // 4 == third] for third in range(3)]
    options = {"unchanged_columns": "same", "stored_as_scd_type": 2, "track_history_column_list": ["size"]}
    table, expected = lake.table(f"{ns}.t"), lambda seen: model.versions(seen, ("size",))
    run(spark, table, batches, expected, remember_deletes_for=dt.timedelta(0), **options)


def test_history_from_snapshots_does_not_depend_on_their_order(spark, lake, ns):
    rng, table, events = random.Random(SEED + 5), lake.table(f"{ns}.t"), []
    for version in (2, 4, 1, 3):
        rows = [(key, "x", rng.choice(["red", None]), 1, rng.choice("ab")) for key in range(200) if rng.random() < 0.7]
        source = frame(spark, "id int, part string, colour string, size int, note string", rows)
        table.apply_snapshot(
            source, keys=["id", "part"], version=version, stored_as_scd_type=2, track_history_column_list=["colour"]
        )
        present = {row[:2]: tuple(zip(model.COLUMNS, row[2:], strict=True)) for row in rows}
        for key in ((number, "x") for number in range(200)):
            events.append(model.Event(key, version, "upsert" if key in present else "delete", present.get(key, ())))
        assert Counter(contents(table)) == Counter(model.versions(events, ("colour",)))
