"""Parses the records of one layout, from JSON or Avro, into the values that the codecs take."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from spark_ice.cdc.debezium import positions
from spark_ice.cdc.debezium.avro import as_wire
from spark_ice.cdc.debezium.codecs import NUMBER_TAG, Codec, wire_struct
from spark_ice.cdc.debezium.layouts import NOT_JSON, RecordLayout
from spark_ice.decoding import avro_records, json_text
from spark_ice.decoding.sql import any_true
from spark_ice.engine.rowsql import type_sql
from spark_ice.engine.session import Engine, view
from spark_ice.names import literal, quote

MISMATCH = "A value is not of the type that its schema or declaration gives."
CUT_SHORT = "The value is cut short, and so is not a JSON object."
TYPED_AVRO = True
"""Tests turn this off, so that Avro takes the plain way through JSON."""

_MAY_BE_NUMBER = literal(r"\A(?:-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?|\"?(?:NaN|-?Infinity)\"?)\z")
_NONE = {"_ice_none": Codec(T.StringType(), T.StringType())}


@dataclass(frozen=True)
class Parsed:
    """`rows` has `partition`, `offset`, `announced` (a header tells of a key change) and `damage`, a reason or NULL.

    The rest is SQL over those rows. `before`, `after` and `key` give each column that the old row, the new row and
    the record's key have, as its codec in `codecs` takes it. `fields` gives the operation and what unwrapping added.
    """

    rows: DataFrame
    codecs: Mapping[str, Codec]
    before: Mapping[str, str]
    after: Mapping[str, str]
    fields: Mapping[str, str]
    sources: Mapping[str, str]
    key: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Parser:
    """`codecs` covers the layout's columns and key. With `explains`, a mismatch names its column, which is slow."""

    engine: Engine
    layout: RecordLayout
    codecs: Mapping[str, Codec]
    keys: Sequence[str]
    explains: bool = False

    def parse(self, unpacked: DataFrame) -> Parsed:
        layout, text = self.layout, f"SELECT * FROM {view('records')} WHERE layout = {self.layout.id}L"
        records = self.engine.sql(text, {"records": unpacked})
        if layout.avro is None:
            return self._with_key(self._json(records, "payload", "NULL"))
        records = avro_records.read(records, "value", layout.avro, "avro", logical=False)
        typed = self._typed(records) if TYPED_AVRO and layout.form != "document" else None
        return self._with_key(typed or self._json(records, "to_json(avro)", "avro_damage"))

    def explained(self, unpacked: DataFrame) -> DataFrame:
        rows = replace(self, explains=True).parse(unpacked).rows
        columns = "`partition` AS _ice_partition, `offset` AS _ice_offset, damage AS _ice_problem"
        return self.engine.sql(f"SELECT {columns} FROM {view('rows')}", {"rows": rows})

    def _sides(self) -> dict[str, dict[str, Codec]]:
        """The columns to read of each image. Of the old row only the key counts, or whether it was sent at all."""
        row = {name: self.codecs[name] for name in self.layout.columns if name in self.codecs}
        if self.layout.form != "envelope":
            return {"": row}
        wants_all = any(codec.vanishes for codec in row.values())
        return {"before": {name: row[name] for name in row if wants_all or name in self.keys}, "after": row}

    def _others(self) -> tuple[dict[str, str], dict[str, str]]:
        """The fields beside the row, and those that give its position."""
        layout = self.layout
        if layout.form in ("envelope", "document"):
            told = layout.sources if layout.form == "envelope" else ("ts_ms",)
            return {"op": "event.op"}, {name: f"event.source.{quote(name)}" for name in told}
        added = {name: f"event.{quote(name)}" for name in layout.added}
        spellings = ((name, prefix + name) for prefix in ("__", "__source_") for name in positions.SOURCE_FIELDS)
        return added, {name: added[spelled] for name, spelled in spellings if spelled in added}

    def _path(self, root: str, side: str, name: str) -> str:
        own = "after" if self.layout.form == "document" else self.layout.spelling(name)
        return quote(*filter(None, (root, side, own)))

    def _typed(self, records: DataFrame) -> Parsed | None:
        """Avro's values as they are, if each has the type in which its JSON would be read."""
        images: dict[str, dict[str, str]] = {}
        for side, row in self._sides().items():
            kind = records.schema["avro"].dataType
            kind = kind[side].dataType if isinstance(kind, T.StructType) and side in kind.names else kind
            images[side] = {}
            for name, codec in row.items():
                own = self.layout.spelling(name)
                if not (isinstance(kind, T.StructType) and own in kind.names):
                    return None
                if not (value := as_wire(self._path("event", side, name), kind[own].dataType, codec.wire)):
                    return None
                images[side][name] = value
        carried = "`partition`, `offset`, key, key_payload, changes_key AS announced"
        text = f"SELECT {carried}, avro AS event, avro_damage AS damage FROM {view('records')}"
        after = images.get("after", images.get("", {}))
        rows = self.engine.sql(text, {"records": records})
        return Parsed(rows, self.codecs, images.get("before", after), after, *self._others())

    def _json(self, records: DataFrame, payload: str, damage: str) -> Parsed:
        sides, (fields, sources) = self._sides(), self._others()
        wires = {side: {name: codec.spelled or codec for name, codec in row.items()} for side, row in sides.items()}
        others = _texts(list(fields))
        if self.layout.form in ("envelope", "document"):
            others.add("source", _texts(list(sources) or list(_NONE)))
        event = json_text.typed_as_spelled("payload", T.StructType([*self._wire(wires), *others]))
        carried = "`partition`, `offset`, key, key_payload"
        texts = f"SELECT {carried}, changes_key, {payload} AS payload, {damage} AS damage FROM {view('records')}"
        # inline() parses once; in a plain projection Spark would repeat the parse for each field, and lose the errors.
        parsed = f"SELECT *, inline(array(named_struct('event', {event}))) FROM ({texts})"
        cause = self._mismatch(wires) if self.explains else literal(MISMATCH)
        text = f"""
            SELECT {carried}, changes_key AS announced, event, {self._spelled("payload", "event", sides)} AS spelled,
                coalesce(damage, IF(event.{json_text.CORRUPT} IS NULL, NULL, {cause})) AS damage
            FROM ({parsed})"""
        images = {side: self._values("event", "spelled", side, row) for side, row in sides.items()}
        after, codecs = images.get("after", images.get("", {})), {n: c.spelled or c for n, c in self.codecs.items()}
        rows = self.engine.sql(text, {"records": records})
        return Parsed(rows, codecs, images.get("before", after), after, fields, sources)

    def _with_key(self, parsed: Parsed) -> Parsed:
        """The record's key is parsed only where the row lacks a value of it."""
        layout, engine = self.layout, self.engine
        key = {name: self.codecs[name] for name in layout.key if name in self.keys and name in self.codecs}
        if not key:
            return parsed
        pairs = ((parsed.before.get(name, "NULL"), parsed.after.get(name, "NULL")) for name in key)
        lacks = " OR ".join(f"IF({parsed.fields.get('op', 'NULL')} <=> 'd', {o}, {n}) IS NULL" for o, n in pairs)
        rows = engine.sql(f"SELECT *, {lacks} AS needs_key FROM {view('rows')}", {"rows": parsed.rows})
        payload, damage = "IF(needs_key, key_payload, NULL)", "damage"
        if layout.key_avro is not None:
            rows = avro_records.read(rows, "key", layout.key_avro, "avro_key", logical=False, only="needs_key")
            payload, damage = "to_json(avro_key)", "coalesce(damage, avro_key_damage)"
        wires = {name: parsed.codecs[name] for name in key}
        image = json_text.typed_as_spelled("key_text", wire_struct({layout.spelling(n): c for n, c in wires.items()}))
        kept = ", ".join(name for name in parsed.rows.columns if name in ("announced", "event", "spelled"))
        texts = f"SELECT `partition`, `offset`, {kept}, {damage} AS damage, {payload} AS key_text FROM {view('rows')}"
        images = f"SELECT *, IF(key_text IS NULL, NULL, {image}) AS key_image FROM ({texts})"
        decimals = {name: codec for name, codec in key.items() if codec.spelled and wires[name] is codec.spelled}
        spelled = self._spelled("key_text", "key_image", {"": decimals})
        rows = engine.sql(f"SELECT *, {spelled} AS key_spelled FROM ({images})", {"rows": rows})
        values = {name: quote("key_image", layout.spelling(name)) for name in key}
        values |= self._values("key_image", "key_spelled", "", decimals)
        return replace(parsed, rows=rows, key=values)

    def _wire(self, sides: Mapping[str, Mapping[str, Codec]]) -> T.StructType:
        if self.layout.form == "document":
            return _texts(["after"])
        rows = {s: wire_struct({self.layout.spelling(n): c for n, c in r.items()} or _NONE) for s, r in sides.items()}
        return rows[""] if "" in rows else T.StructType([T.StructField(side, row) for side, row in rows.items()])

    def _values(self, root: str, spelled: str, side: str, row: Mapping[str, Codec]) -> dict[str, str]:
        def value(name: str) -> str:
            plain = self._path(root, side, name)
            return f"coalesce({self._path(spelled, side, name)}, {plain})" if row[name].spelled else plain

        return {name: value(name) for name in row}

    def _spelled(self, text: str, root: str, sides: Mapping[str, Mapping[str, Codec]]) -> str:
        """A record's decimals, parsed again if one may be a JSON number, which Spark would pass through a double."""
        decimals = {side: {n: c.spelled for n, c in row.items() if c.spelled} for side, row in sides.items()}
        found = [(side, name, codec) for side, row in decimals.items() for name, codec in row.items()]
        if not found:
            return "CAST(NULL AS STRING)"
        tests = (
            f"{self._path(root, side, name)} RLIKE {_MAY_BE_NUMBER}" if isinstance(codec.wire, T.StringType) else "true"
            for side, name, codec in found
        )
        own = dict.fromkeys(self.layout.spelling(name) for _, name, _ in found)
        names = "|".join(name if re.fullmatch(r"\w+", name, re.ASCII) else "" for name in own)  # or it may be escaped
        is_number = literal(rf"""(?:{names})["']\s*:\s*[\[0-9NI-]""")
        parsed = json_text.typed(json_text.quote_numbers(text, NUMBER_TAG), self._wire(decimals))
        return f"IF({any_true(tests)} AND {text} RLIKE {is_number}, {parsed}, NULL)"

    def _mismatch(self, sides: Mapping[str, Mapping[str, Codec]]) -> str:
        """Why a record did not parse, found by parsing it for one column at a time."""

        def fails(schema: T.StructType) -> str:
            return f"{json_text.typed('payload', schema)}.{json_text.CORRUPT} IS NOT NULL"

        causes = [(json_text.is_cut_short("payload"), CUT_SHORT)]
        causes.append((fails(_texts(list(_NONE))), NOT_JSON))
        for side in filter(None, sides):
            causes.append((fails(self._wire({side: {}})), f"The field {side!r} is not a JSON object."))
        for side, name, codec in ((side, *item) for side, row in sides.items() for item in row.items()):
            wanted = "base64" if isinstance(codec.wire, T.BinaryType) else type_sql(codec.wire)
            reason = f"The value of {name!r} is not of the type that its schema or declaration gives, {wanted}."
            causes.append((fails(self._wire({side: {name: codec}})), reason))
        cases = " ".join(f"WHEN {test} THEN {literal(reason)}" for test, reason in causes)
        otherwise = literal("The field 'source' is not a JSON object.")
        return f"CASE {cases} ELSE {otherwise} END"


def _texts(names: Sequence[str]) -> T.StructType:
    return T.StructType([T.StructField(name, T.StringType()) for name in names])
