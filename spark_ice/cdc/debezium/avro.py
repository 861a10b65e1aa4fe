"""Reads an Avro schema as the Kafka Connect schema from which the converter made it."""

from __future__ import annotations

from typing import Any

from pyspark.sql import types as T

from spark_ice.decoding.avro_schemas import Node, UnreadableSchema, not_null
from spark_ice.decoding.sql import rebuilt, variable
from spark_ice.engine.rowsql import type_sql
from spark_ice.names import quote

_CONNECT = "org.apache.kafka.connect.data."
_PHYSICAL = {"int": "int32", "long": "int64", "enum": "string", "null": "string", "fixed": "bytes", "record": "struct"}
_LOGICAL = {
    "date": _CONNECT + "Date",
    "decimal": _CONNECT + "Decimal",
    "time-millis": _CONNECT + "Time",
    "time-micros": "io.debezium.time.MicroTime",
    **dict.fromkeys(("timestamp-millis", "local-timestamp-millis"), _CONNECT + "Timestamp"),
    **dict.fromkeys(("timestamp-micros", "local-timestamp-micros"), "io.debezium.time.MicroTimestamp"),
    **dict.fromkeys(("timestamp-nanos", "local-timestamp-nanos"), "io.debezium.time.NanoTimestamp"),
}


def connect_schema(avro: Node) -> dict[str, Any]:
    node = not_null(avro)
    kind = node["type"]
    if kind == "union":
        raise UnreadableSchema("has a union of several types, which Debezium does not write")
    schema: dict[str, Any] = {
        "type": node.get("connect.type") or _PHYSICAL.get(kind, kind),
        "name": node.get("connect.name") or _LOGICAL.get(node.get("logicalType", "")),
        "parameters": dict(node.get("connect.parameters") or {}),
    }
    if node.get("logicalType") == "decimal" and "scale" not in schema["parameters"]:
        schema["parameters"] |= {"scale": node.get("scale", 0), "connect.decimal.precision": node.get("precision", 38)}
    if kind == "record":
        schema["name"] = schema["name"] or ".".join(filter(None, (node.get("namespace"), node["name"])))
        schema["fields"] = [{**connect_schema(field["type"]), "field": field["name"]} for field in node["fields"]]
    elif kind == "array":
        schema["items"] = connect_schema(node["items"])
    elif kind == "map":
        schema |= {"keys": {"type": "string"}, "values": connect_schema(node["values"])}
    return schema


def as_wire(value: str, kind: T.DataType, wire: T.DataType) -> str | None:
    """An Avro value as parsing its JSON into the type `wire` would give it; None where that is not known for sure."""
    if type_sql(kind) == type_sql(wire):
        return value
    if isinstance(kind, T.IntegerType) and isinstance(wire, T.LongType):
        return f"CAST({value} AS BIGINT)"
    if isinstance(kind, T.BinaryType) and isinstance(wire, T.StringType):
        return f"replace(base64({value}), CAST(X'0D0A' AS STRING), '')"
    if isinstance(kind, T.ArrayType) and isinstance(wire, T.ArrayType):
        element = as_wire(item := variable(), kind.elementType, wire.elementType)
        return element and f"transform({value}, {item} -> {element})"
    if isinstance(kind, T.StructType) and isinstance(wire, T.StructType) and kind.names == wire.names:
        members = [as_wire(f"{value}.{quote(f.name)}", f.dataType, wire[f.name].dataType) for f in kind]
        return rebuilt(value, zip(kind.names, members, strict=True)) if all(members) else None
    return None
