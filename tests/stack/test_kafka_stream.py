"""The stream job takes a real Kafka topic to a table on MinIO, each record once."""

from __future__ import annotations

import json
import shutil

import pytest
from confluent_kafka import Producer

import spark_ice as ice
from spark_ice.runner.files import load_job
from spark_ice.runner.job import Context
from spark_ice.runner.loop import run_job
from spark_ice.streaming import CheckpointMismatch
from tests.stack.services.kafka import Record
from tests.support import bag

pytestmark = pytest.mark.stack

TOPIC = "stream.events"
JOB = """
kind = "stream"
table = "{table}"
stream = "events"
checkpoint = "checkpoint"
schema = "id bigint, kind string"
partition_by = "kind"
evolve = true
upkeep = {{ every_commits = 2, keep_snapshots = 1 }}
dead_letters = {dead_letters}
source = {{ type = "kafka", bootstrap_servers = "{servers}", topics = "{topic}", max_records_per_batch = 12 }}
"""


def events(keys, **more):
    return [Record(json.dumps({"id": key, "kind": "ab"[key % 2], **more}), partition=key % 2) for key in keys]


def send_and_abort(kafka, record):
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers, "transactional.id": "aborted"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(TOPIC, record.value, partition=record.partition)
    assert producer.flush(60) == 0
    producer.abort_transaction(60)


def test_each_record_becomes_one_row_or_one_dead_letter(lake, ns, kafka, tmp_path):
    table, checkpoint = lake.table(f"{ns}.events"), tmp_path / "checkpoint"

    def run(dead_letters="true"):
        path, log = tmp_path / "job.toml", []
        servers = kafka.bootstrap_servers
        path.write_text(JOB.format(table=table.name, dead_letters=dead_letters, servers=servers, topic=TOPIC))
        run_job(load_job(path), lake, Context("events", write=log.append))
        return [event for event in log if event["event"] == "batch"]

    kafka.create_topic(TOPIC, partitions=2)
    kafka.produce(TOPIC, [Record(b'{"id": \xff', "k", partition=0), Record(None, "gone", partition=1)])
    send_and_abort(kafka, *events([99]))
    kafka.produce(TOPIC, events(range(16)))
    with pytest.raises(ice.DataError, match=f"{TOPIC}/0/0 can't be used"):
        run(dead_letters="false")
    assert table.snapshot_id is None

    batches = run()
    assert len(batches) > 1 and all(batch["lag"] > batch["duration"] for batch in batches)
    assert [batches[-1][name] for name in ("total_rows", "total_dead_letters", "records_behind")] == [16, 2, 0]

    for marker in (checkpoint / "commits").glob(f"*{batches[-1]['batch_id']}*"):  # as a crash just before it would
        marker.unlink()
    kafka.produce(TOPIC, events(range(16, 30), note="new"))
    batches = run()
    assert batches[0]["records_behind"] == 14 - batches[0]["rows"] > 0
    assert bag(table.read()) == bag([(key, "ab"[key % 2], "new" if key >= 16 else None) for key in range(30)])
    assert table.metadata("snapshots").count() <= batches[-1]["batch_id"]
    letters = lake.table(f"{table.name}_dead_letters").read().select("origin", "key", "payload", "reason")
    assert bag(letters) == bag(
        [
            (f"{TOPIC}/0/0", b"k", b'{"id": \xff', "It is not UTF-8."),
            (f"{TOPIC}/1/0", b"gone", None, "It has no value."),
        ]
    )

    assert all(each.verify(depth="rows").ok for each in lake.tables(ns))

    shutil.rmtree(checkpoint)
    with pytest.raises(CheckpointMismatch, match="another checkpoint"):
        run()
