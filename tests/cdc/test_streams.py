"""Changes from a stream, and the Debezium job's file and guards. The stack test runs the job on real services."""

from __future__ import annotations

import datetime as dt
import json
from pathlib import Path

import pytest

from spark_ice.cdc.debezium import Ingestion, Route
from spark_ice.errors import ConfigError, UsageError
from spark_ice.runner import load_job
from spark_ice.streaming import CheckpointMismatch, DeadLetters
from tests import support
from tests.cdc.frames import contents
from tests.cdc.records import Topic, field

JOB = """
kind = "debezium"
checkpoint = "checkpoint"
namespace = "shop"
columns = { id = "int" }
remember_deletes_for = "forever"
source = { bootstrap_servers = "127.0.0.1:9", topics = ["pg.public.a", "pg.public.b-2"] }
"""


def drop_in(folder: Path, records) -> None:
    folder.mkdir(exist_ok=True)
    (folder / f"{len(list(folder.iterdir()))}.json").write_text("\n".join(map(json.dumps, records)))


def test_a_stream_of_changes_goes_on_from_its_checkpoint(spark, lake, ns, tmp_path):
    table, options = lake.table(f"{ns}.t"), {"keys": "id", "sequence_by": "lsn", "apply_as_deletes": "lsn = 20"}
    for events in ([(1, 20), (2, 5)], [(1, 10), (2, 6), (3, 1)]):
        drop_in(tmp_path / "in", [{"id": key, "lsn": lsn} for key, lsn in events])
        stream = spark.readStream.schema("id int, lsn bigint").json(str(tmp_path / "in"))
        query = table.apply_changes(stream, checkpoint=tmp_path / "checkpoint", trigger="available_now", **options)
        query.awaitTermination()
    assert contents(table) == [(2, 6), (3, 1)]
    with pytest.raises(UsageError, match="needs checkpoint="):
        table.apply_changes(stream, **options)


def test_ingestion_keeps_dead_letters_and_notices_a_table_that_went_back(spark, lake, ns, tmp_path):
    table, letters, topic = lake.table(f"{ns}.t"), lake.table(f"{ns}.bad"), Topic("pg.t", [field("id", "int32")])

    def run(checkpoint="first", **options):
        schema = "topic string, partition int, offset bigint, key string, value string"
        stream = spark.readStream.schema(schema).json(str(tmp_path / "in"))
        route, progress = Route(table.handle), lake.table(f"{ns}.progress").handle
        ingestion = Ingestion("job", progress, lambda _: route, DeadLetters(letters.handle))
        ingestion.start(stream, checkpoint=tmp_path / checkpoint, trigger="available_now", **options).awaitTermination()

    topic.event("c", {"id": 1}), topic.raw(1, "{oops")
    drop_in(tmp_path / "in", topic.take())
    run()
    assert contents(letters, "origin", "payload") == [("pg.t/0/1", b"{oops")]
    before = table.snapshot_id
    topic.event("c", {"id": 2})
    drop_in(tmp_path / "in", topic.take())
    run()
    support.rollback(spark, table, before)
    with pytest.raises(CheckpointMismatch, match="lacks changes of pg.t"):
        run()
    run("second", take_over=True)
    assert contents(table) == [(1,), (2,)]


def test_a_topic_s_settings_add_to_the_job_s(lake, tmp_path):
    more = '[topics."pg.public.a"]\ntable = "crm.x"\nstored_as_scd_type = 2\ncolumns = { day = "date" }'
    (tmp_path / "job.toml").write_text(JOB + more)
    first, second = (load_job(tmp_path / "job.toml").route(lake, f"pg.public.{name}") for name in ("a", "b-2"))
    assert [route.table.name.parts[1:] for route in (first, second)] == [("crm", "x"), ("shop", "b-2")]
    assert (first.format.columns, second.format.columns) == ({"id": "int", "day": "date"}, {"id": "int"})
    assert [
        (route.options["stored_as_scd_type"], route.options["remember_deletes_for"]) for route in (first, second)
    ] == [(2, None), (1, None)]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('[topics."pg.public.a"]\ncolumns = { at = "timestamp" }', "does not say how its values are encoded"),
        ('[topics."pg.public.a"]\nstored_as_scd_type = 2\nsoft_deletes = true', "soft_deletes is for type 1"),
        ('[topics."pg.public.c"]\nkeys = "id"', "source.topics does not list"),
        ("dead_leters = 'x'", "dead_letters"),
    ],
)
def test_a_wrong_job_file_is_refused_before_anything_starts(tmp_path, more, message):
    (tmp_path / "job.toml").write_text(JOB + more)
    with pytest.raises(ConfigError, match=message):
        load_job(tmp_path / "job.toml")


def test_the_example_job_file_loads():
    job = load_job(Path(__file__).parents[2] / "conf" / "jobs" / "debezium.toml")
    assert (job.trigger, [chained.kind for chained in job.then]) == (dt.timedelta(seconds=10), ["summarize"])
