"""Sorts Kafka records by their layout: the schema that they carry, or else the names of their fields."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from spark_ice.cdc.debezium.codecs import Codec
from spark_ice.cdc.debezium.columns import members
from spark_ice.decoding import json_text
from spark_ice.names import literal

Form = Literal["envelope", "unwrapped", "tombstone", "other", "bad"]

_ADDED_FIELD = re.compile(
    r"__(deleted|op|table|db|schema|lsn|txId|ts_[mun]s|name|connector|version|snapshot|sequence|xmin|file|pos|row"
    r"|gtid|server_id|thread|query|source_\w+|transaction_\w+)"
)
_ENVELOPE = {"op", "before", "source", "transaction", "ts_ms", "ts_us", "ts_ns"}
_PAYLOAD = ',"payload":'


def unpack_sql(records: str, *, headers: bool) -> str:
    """The records with `schema` and `payload` cut out of their value and key, and a `layout` that alike ones share."""
    moves = "exists(headers, h -> h.key IN ('__debezium.newkey', '__debezium.oldkey'))" if headers else "false"
    texts = f"SELECT *, CAST(value AS STRING) AS _text, CAST(key AS STRING) AS _key_text FROM {records}"
    parts = f"""
        SELECT topic, `partition`, `offset`, key, value, coalesce({moves}, false) AS changes_key,
            {_parts("_text")} AS parts, {_parts("_key_text")} AS key_parts
        FROM ({texts})"""
    row = "coalesce(get_json_object(parts.payload, '$.after'), get_json_object(parts.payload, '$.before'))"
    described = f"""
        SELECT topic, `partition`, `offset`, key, value, changes_key, parts.payload, key_parts.payload AS key_payload,
            named_struct(
                'schema', parts.schema, 'key_schema', key_parts.schema, 'empty', parts.payload IS NULL,
                'fields', json_object_keys(parts.payload), 'key_fields', json_object_keys(key_parts.payload),
                'row_fields', IF(parts.schema IS NULL, json_object_keys({row}), NULL)
            ) AS outline
        FROM ({parts})"""
    return f"SELECT *, md5(concat(topic, to_json(outline))) AS layout FROM ({described})"


def layouts_sql(unpacked: str) -> str:
    return f"""
        SELECT layout, first(topic) AS topic, first(outline) AS outline, count(*) AS records, min(`offset`) AS earliest
        FROM {unpacked} GROUP BY layout ORDER BY earliest, layout"""


def _parts(text: str) -> str:
    # Connect's own spelling is cut by position, which spares parsing the schema, most of each record.
    at = f"instr({text}, {literal(_PAYLOAD)})"
    compact = f"startswith({text}, '{{\"schema\":{{\"type\":') AND endswith({text}, '}}') AND {at} > 0"
    start = f"{at} + {len(_PAYLOAD)}"
    cut = f"substring({text}, 11, {at} - 11)", f"substring({text}, {start}, length({text}) - ({start}))"
    wrapped = f"contains({text}, '\"payload\"') AND sort_array(json_object_keys({text})) = array('payload', 'schema')"
    parsed = f"get_json_object({text}, '$.schema')", json_text.member_as_spelled(text, "payload")
    both = "named_struct('schema', {}, 'payload', nullif({}, 'null'))".format
    return f"CASE WHEN {compact} THEN {both(*cut)} WHEN {wrapped} THEN {both(*parsed)} ELSE {both('NULL', text)} END"


@dataclass(frozen=True)
class RecordLayout:
    """Records that one query decodes. A column's codec is None where the records carry no schema."""

    id: str
    topic: str
    records: int
    form: Form
    columns: Mapping[str, Codec | None] = field(default_factory=dict)
    key: Mapping[str, Codec | None] = field(default_factory=dict)
    added: Sequence[str] = ()
    problem: str | None = None

    @classmethod
    def parse(cls, row: Mapping[str, Any]) -> RecordLayout:
        """From a row of `layouts_sql`."""
        outline, known = row["outline"], (row["layout"], row["topic"], row["records"])
        fields = outline["fields"]
        if fields is None and not outline["empty"]:
            return cls(*known, "bad", problem="The value is not a JSON object.")
        is_unwrapped = any(map(_ADDED_FIELD.fullmatch, fields or ()))
        if fields is not None and not is_unwrapped and _is_housekeeping(set(fields)):
            return cls(*known, "other")
        try:
            key = _columns(outline["key_schema"], outline["key_fields"])
            if outline["empty"]:
                return cls(*known, "tombstone", key=key)
            if not is_unwrapped and _is_envelope(outline):
                return cls(*known, "envelope", _columns(outline["schema"], outline["row_fields"], "after"), key)
            columns = _columns(outline["schema"], fields)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as failure:
            return cls(*known, "bad", problem=f"The schema is not one of Kafka Connect's ({failure!r}).")
        added = [name for name in columns if _ADDED_FIELD.fullmatch(name)]
        return cls(*known, "unwrapped", {k: v for k, v in columns.items() if k not in added}, key, added)


def _is_envelope(outline: Mapping[str, Any]) -> bool:
    """A table may have columns named `op` and `after` too, and a transform may add fields to an envelope."""
    fields = set(outline["fields"])
    others = fields - {"after", *_ENVELOPE}
    if "op" not in fields or (others and "after" not in fields):
        return False
    if outline["schema"] is not None:
        parts = json.loads(outline["schema"])["fields"]
        return any(part["field"] == "after" and part["type"] == "struct" for part in parts)
    has_row = outline["row_fields"] is not None or {"before", "source"} <= fields
    return not others or (has_row and others.isdisjoint(outline["key_fields"] or ()))


def _is_housekeeping(fields: set[str]) -> bool:
    """Heartbeats, transaction marks, schema history and logical messages: they share a prefix with the tables."""
    marks = ({"status", "id", "event_count", "data_collections"}, {"source", "ddl", "databaseName"})
    is_message = {"op", "source", "message"} <= fields <= {"message", *_ENVELOPE}
    return fields == {"ts_ms"} or any(mark <= fields for mark in marks) or is_message


def _columns(schema: str | None, names: Sequence[str] | None, member: str | None = None) -> Mapping[str, Codec | None]:
    if schema is None:
        return dict.fromkeys(names or ())
    parsed = json.loads(schema)
    if member is not None:
        parsed = {field["field"]: field for field in parsed["fields"]}[member]
    return members(parsed) if parsed["type"] == "struct" else {}
