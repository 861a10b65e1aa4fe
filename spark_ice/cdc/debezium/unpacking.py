"""Cuts Kafka records into their parts, and gives alike ones the same `layout`.

Most of a JSON record with a schema is that schema. So one that has been seen before is kept only as its hash.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping

from spark_ice.decoding import avro_records, json_text
from spark_ice.decoding.sql import named_struct
from spark_ice.names import literal

_START, _PAYLOAD = '{"schema":', ',"payload":'
_ENVELOPE_END = r'\.Envelope"(?:,"version":[0-9]++)?\}' + _PAYLOAD + r"\z"
_MOST_SCHEMAS = 2000
_OUTLINE = (
    "schema",
    "key_schema",
    "empty",
    "fields",
    "key_fields",
    "row_fields",
    "is_mongo",
    "avro",
    "key_avro",
    "head",
)

_seen: dict[int, str] = {}
_lock = threading.Lock()


def seen_schemas() -> Mapping[int, str]:
    """The schemas of envelopes that this process has met, by the hash that Spark gave each."""
    with _lock:
        return dict(_seen)


def remember(head: int, schema: str) -> None:
    with _lock:
        if len(_seen) >= _MOST_SCHEMAS:
            _seen.clear()
        if "\ufffd" not in schema:  # or its bytes could not be put back
            _seen[head] = schema


def unpack_sql(records: str, changes_key: str, seen: Iterable[int]) -> str:
    """The records with the `payload` of their value and key, and their `outline`. `value_sql` gives the value back."""
    text, key_text = "CAST(value AS STRING)", "CAST(key AS STRING)"
    tail = f"octet_length(substring_index({text}, {literal(_PAYLOAD)}, -1))"
    measured = f"""
        SELECT *, IF(startswith({text}, '{_START}{{"type":'), length(value) - {tail}, NULL) AS size,
            {avro_records.schema_id("value")} AS avro, {avro_records.schema_id("key")} AS key_avro
        FROM (
            SELECT topic, `partition`, `offset`, CAST(key AS BINARY) AS key, CAST(value AS BINARY) AS value,
                coalesce({changes_key}, false) AS changes_key
            FROM {records})"""
    # Connect's own envelope is cut by its bytes, and not parsed here at all.
    is_envelope = f"""size > 60 AND substring(value, size + 1, 1) = X'7B' AND substring(value, -1) = X'7D'
        AND CAST(substring(value, size - 47, 48) AS STRING) RLIKE {literal(_ENVELOPE_END)}"""
    hashed = f"SELECT *, IF({is_envelope}, xxhash64(substring(value, 1, size)), NULL) AS head FROM ({measured})"
    is_seen = f"(head IN ({', '.join(f'{head}L' for head in sorted(seen)) or 'NULL'})) <=> true"
    schema = f"CAST(substring(value, {len(_START) + 1}, size - {len(_START) + len(_PAYLOAD)}) AS STRING)"
    cut = _both(
        f"IF({is_seen}, NULL, {schema})", "CAST(substring(value, size + 1, length(value) - size - 1) AS STRING)"
    )
    parts = f"""
        SELECT topic, `partition`, `offset`, key, IF({is_seen}, NULL, value) AS value, changes_key,
            head, avro, key_avro,
            CASE WHEN head IS NOT NULL THEN {cut} WHEN avro IS NULL THEN {_parts(text)} END AS parts,
            IF(key_avro IS NULL, {_parts(key_text)}, NULL) AS key_parts
        FROM ({hashed})"""
    described = f"""
        SELECT topic, `partition`, `offset`, key, value, changes_key, parts.payload, key_parts.payload AS key_payload,
            {_outline()} AS outline
        FROM ({parts})"""
    # A hash passes over nulls, so they and the lengths of lists are hashed too.
    shape = [f"outline.{name} IS NULL" for name in _OUTLINE] + [f"size(outline.{name})" for name in _OUTLINE[3:6]]
    return f"SELECT *, xxhash64(topic, outline, {', '.join(shape)}) AS layout FROM ({described})"


def layouts_sql(unpacked: str) -> str:
    return f"""
        SELECT layout, topic, outline, count(*) AS records, min(`offset`) AS earliest
        FROM {unpacked} GROUP BY layout, topic, outline"""


def value_sql(schemas: Mapping[int, str]) -> str:
    """An unpacked record's value as Kafka gave it. `schemas` has those of the records, by their hashes."""
    heads = "".join(f" WHEN {head}L THEN {literal(_START + schema + _PAYLOAD)}" for head, schema in schemas.items())
    return f"coalesce(value, CAST(concat(CASE outline.head{heads} END, payload, '}}') AS BINARY))" if heads else "value"


def _outline() -> str:
    payload, is_bare = "parts.payload", "head IS NULL AND parts.schema IS NULL"
    row = f"coalesce(get_json_object({payload}, '$.after'), get_json_object({payload}, '$.before'))"
    is_mongo = f"contains({payload}, '\"mongodb\"') AND get_json_object({payload}, '$.source.connector') = 'mongodb'"
    members = (
        "parts.schema",
        "key_parts.schema",
        f"{payload} IS NULL AND avro IS NULL",
        f"IF(head IS NULL, json_object_keys({payload}), NULL)",
        "IF(key_parts.schema IS NULL, json_object_keys(key_parts.payload), NULL)",
        f"IF({is_bare}, json_object_keys({row}), NULL)",
        f"IF(head IS NULL, ({is_mongo}) <=> true, false)",
        *_OUTLINE[-3:],
    )
    return named_struct(zip(_OUTLINE, members, strict=True))


def _parts(text: str) -> str:
    # Connect's own spelling is cut by position, which spares parsing the schema.
    before = f"substring_index({text}, {literal(_PAYLOAD)}, 1)"
    compact = f"""startswith({text}, '{_START}{{"type":') AND endswith({text}, '}}')
        AND contains({text}, {literal(_PAYLOAD)})"""
    start = f"octet_length({before}) + {len(_PAYLOAD) + 1}"
    rest = f"CAST(substring(CAST({text} AS BINARY), {start}, octet_length({text}) - ({start})) AS STRING)"
    cut = _both(f"CAST(substring(CAST({before} AS BINARY), {len(_START) + 1}) AS STRING)", rest)
    wrapped = f"contains({text}, '\"payload\"') AND sort_array(json_object_keys({text})) = array('payload', 'schema')"
    parsed = _both(f"get_json_object({text}, '$.schema')", json_text.member_as_spelled(text, "payload"))
    return f"CASE WHEN {compact} THEN {cut} WHEN {wrapped} THEN {parsed} ELSE {_both('NULL', text)} END"


def _both(schema: str, payload: str) -> str:
    return f"named_struct('schema', CAST({schema} AS STRING), 'payload', IF({payload} = 'null', NULL, {payload}))"
