"""Kafka records as Debezium writes them: captured ones from `samples/`, and made-up ones."""

from __future__ import annotations

import base64
import json
from pathlib import Path

from tests.cdc.frames import frame

SAMPLES = Path(__file__).parent / "samples"
PUBLIC = Path(__file__).parents[3] / "shared" / "data" / "public" / "debezium"
UNCHANGED = "__debezium_unavailable_value"


def captured(name: str) -> list[dict]:
    """Records that were saved without their place lie in the first partition of the topic `t`."""
    lines = (SAMPLES / f"{name}.jsonl").read_text().splitlines()
    return [{"topic": "t", "partition": 0, "offset": at, **json.loads(line)} for at, line in enumerate(lines)]


def as_kafka(spark, records, *, headers=True):
    """In the layout of Spark's Kafka source."""
    schema = "topic string, partition int, offset bigint, key string, value string, headers map<string, string>"
    rows = [
        tuple(record.get(name) for name in ("topic", "partition", "offset", "key", "value", "headers"))
        for record in records
    ]
    columns = ["topic", "partition", "offset", "CAST(key AS BINARY) AS key", "CAST(value AS BINARY) AS value"]
    if headers:
        columns.append("CAST(map_entries(headers) AS array<struct<key: string, value: binary>>) AS headers")
    return frame(spark, schema, rows).selectExpr(*columns)


def unscaled(number: int) -> str:
    size = (number + (number < 0)).bit_length() // 8 + 1
    return base64.b64encode(number.to_bytes(size, "big", signed=True)).decode()


def field(name: str, physical: str, logical: str | None = None, **more) -> dict:
    return {"type": physical, "optional": True, "field": name, **({"name": logical} if logical else {}), **more}


def decimal(name: str, precision: int, scale: int) -> dict:
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    return field(name, "bytes", "org.apache.kafka.connect.data.Decimal", parameters=parameters)


class Topic:
    """Writes the events of a PostgreSQL table whose key is `id`; with schemas if `fields` is given."""

    def __init__(self, name: str, fields: list[dict] | None = None, partitions: int = 1) -> None:
        self.name, self.fields, self.partitions = name, fields, partitions
        self.records: list[dict] = []
        self.lsn, self._taken = 1000, 0

    def take(self) -> list[dict]:
        """The records written since the last call."""
        new, self._taken = self.records[self._taken :], len(self.records)
        return new

    def raw(self, key, value, headers=None) -> None:
        partition = key % self.partitions if isinstance(key, int) else 0
        offset = sum(record["partition"] == partition for record in self.records)
        key_text = None if key is None else self._wrapped({"id": key}, [field("id", "int32")])
        place = {"topic": self.name, "partition": partition, "offset": offset}
        self.records.append({**place, "key": key_text, "value": value, "headers": headers})

    def event(self, op: str, after=None, before=None, *, source=None, headers=None, step=10) -> None:
        self.lsn += step
        source = source or {"lsn": self.lsn, "sequence": json.dumps([str(self.lsn - 1), str(self.lsn)]), "ts_ms": 1}
        images = [field(side, "struct", fields=self.fields) for side in ("before", "after")]
        value = self._wrapped({"before": before, "after": after, "source": source, "op": op}, images)
        self.raw((after or before or {}).get("id"), value, headers)

    def delete(self, key: int, **options) -> None:
        self.event("d", before={"id": key}, **options)
        self.raw(key, None)

    def move(self, old: int, after: dict) -> None:
        self.delete(old, headers={"__debezium.newkey": json.dumps({"id": after["id"]})})
        self.event("c", after, headers={"__debezium.oldkey": json.dumps({"id": old})}, step=0)

    def _wrapped(self, payload: dict, fields: list[dict]) -> str:
        whole = {"schema": {"type": "struct", "fields": fields}, "payload": payload} if self.fields else payload
        return json.dumps(whole, separators=(",", ":"))
