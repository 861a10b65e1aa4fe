"""Counts the kinds of value in each column of text or JSON, over all rows. Only the counts leave Spark."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from pyspark.sql import functions as F
from pyspark.sql import types as T

from spark_ice.decoding import json_text, scalars
from spark_ice.decoding.causes import MISSING, SPELLED_DATE, SPELLED_NUMBER
from spark_ice.decoding.columns import FileRows, SourceColumn, Tally
from spark_ice.decoding.files.reader import Reader
from spark_ice.decoding.matching import Path
from spark_ice.decoding.options import ReadOptions
from spark_ice.decoding.scalars import ColumnOptions
from spark_ice.decoding.sql import among, extract, let, matches, stripped
from spark_ice.decoding.time_formats import ISO
from spark_ice.errors import DataError
from spark_ice.names import literal

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Gives a child's path and the type that is already settled for it. The name is None for an element or a map's value.
Resolve = Callable[[Path, T.DataType | None, str | None], tuple[Path, T.DataType | None]]
_MAX_TALLIES = 10_000
_MAX_DEPTH = 20


def profile_text(reader: Reader, batch: FileRows, names: list[str], options: ReadOptions) -> None:
    """Fills in the tallies of the named text columns."""
    values = ", ".join(batch.access[name] for name in names)
    cells = batch.frame.selectExpr("file", "line", f"posexplode(array({values})) AS (node, raw)")
    # Most columns repeat their values, and a file's rows are together, so this costs no shuffle.
    cells = cells.groupBy("file", "node", "raw").agg(F.expr("min(line) AS line"), F.expr("count(*) AS times"))
    cells = cells.selectExpr("*", "0 AS pos", "'' AS key", f"{stripped('raw')} AS value")
    cells = cells.where(f"NOT {among('value', ('', *options.null_markers))}")
    cells = cells.selectExpr("*", f"{scalars.plain_number('value', options)} AS plain")
    kind = (
        f"coalesce({_time_kind('value', options)}, {_number_kind('plain')}, CASE "
        f"WHEN lower(value) IN ('true', 'false') THEN 'boolean' WHEN {matches('value', MISSING)} THEN 'missing' "
        f"WHEN {matches('value', SPELLED_DATE)} THEN 'spelled date' "
        f"WHEN {matches('value', SPELLED_NUMBER)} THEN 'spelled number' ELSE 'text' END)"
    )
    if not (options.date_format or options.timestamp_format):
        kind = f"IF({scalars.canonical('value', T.LongType(), ColumnOptions(options))}, 'whole', {kind})"
    for node, _, tally in _tallies(reader, batch, cells.selectExpr("*", f"{kind} AS kind"), options):
        batch.columns[names[node]].tallies.append(tally)


def profile_json(
    reader: Reader, batch: FileRows, options: ReadOptions, schema: T.DataType | None, resolve: Resolve
) -> None:
    """Finds every key of every line, with one Spark job for each level of nesting."""
    root = SourceColumn("json")
    nodes: list[tuple[SourceColumn, Path, T.DataType | None]] = [(root, (), schema)]
    cells = batch.frame.selectExpr("file", "line", "0 AS node", "posexplode(record) AS (pos, key, raw)")
    for _ in range(_MAX_DEPTH):
        children: dict[str, int] = {}
        nested: dict[str, int] = {}
        for node, key, tally in _tallies(reader, batch, _json_kinds(cells, options), options):
            if (label := f"{node}:{key}") not in children:
                parent, path, settled = nodes[node]
                children[label] = len(nodes)
                nodes.append((child := SourceColumn("json"), *resolve(path, settled, key[1:] if key else None)))
                if key:
                    parent.fields[key[1:]] = child
                else:
                    parent.element = child
            held, _, settled = nodes[children[label]]
            held.tallies.append(tally)
            if tally.kind in ("object", "array") and not isinstance(settled, T.AtomicType):
                nested[label] = children[label]
        if not nested:
            batch.columns = root.fields
            batch.access = {key: json_text.member("record", key) for key in root.fields}
            return
        cells = _children(cells, nested, [at for at in nested.values() if isinstance(nodes[at][2], T.MapType)])
    raise DataError(
        f"{batch.name} nests more than {_MAX_DEPTH} levels deep. Keep it as JSON with --type COLUMN=string."
    )


def _children(cells: DataFrame, nested: Mapping[str, int], maps: list[int]) -> DataFrame:
    """The members and elements of the nested cells. Elements and the values of maps have the key ''."""
    node = f"try_element_at({literal(nested)}, concat(node, ':', key)) AS node"
    key = f"IF(node IN ({', '.join(map(str, [-1, *maps]))}), '', e.key)"
    members = f"transform(map_entries({json_text.as_object('raw')}), e -> named_struct('key', {key}, 'raw', e.value))"
    elements = f"transform({json_text.as_array('raw')}, e -> named_struct('key', '', 'raw', e))"
    parents = cells.selectExpr("file", "line", node, "raw").where("node IS NOT NULL AND left(raw, 1) IN ('{', '[')")
    inner = f"posexplode(IF(left(raw, 1) = '[', {elements}, {members})) AS (pos, child)"
    return parents.selectExpr("file", "line", "node", inner).selectExpr("file", "line", "node", "pos", "child.*")


def _json_kinds(cells: DataFrame, options: ReadOptions) -> DataFrame:
    kind = (
        "CASE left(raw, 1) WHEN '{' THEN 'object' WHEN '[' THEN 'array' "
        "WHEN 't' THEN 'boolean' WHEN 'f' THEN 'boolean' "
        f"WHEN 'n' THEN coalesce(nullif({_number_kind('value')}, 'code'), 'exponent') "
        f"WHEN 's' THEN coalesce({_time_kind('value', options)}, 'text') ELSE 'null' END"
    )
    kind = f"IF({among('raw', json_text.tagged(options.null_markers))}, 'null', {kind})"
    valued = cells.selectExpr("*", "1 AS times", f"{json_text.content('raw')} AS value")
    return valued.selectExpr("*", "IF(left(raw, 1) = 'n', value, '') AS plain", f"{kind} AS kind")


def _number_kind(text: str) -> str:
    kinds = {
        "-?(?:0|[1-9][0-9]*)": f"IF(try_cast({text} AS bigint) IS NULL, 'long whole', 'whole')",
        r"[+-]?0[0-9]+(?:\.[0-9]+)?|\+[0-9]+|[0-9]+E[0-9]+|[0-9]{2,}e[0-9]+": "'code'",
        r"[+-]?[0-9]*\.[0-9]+0": "'padded'",
        r"[+-]?[0-9]*\.[0-9]+": "'fraction'",
        f"(?=.*[eE]){scalars.NUMBER}": "'exponent'",
        scalars.NOT_FINITE: "'not finite'",
    }
    return f"CASE {' '.join(f'WHEN {matches(text, pattern)} THEN {kind}' for pattern, kind in kinds.items())} END"


def _time_kind(text: str, options: ReadOptions) -> str:
    return let(
        scalars.iso_time(text, options),
        lambda iso: (
            f"CASE WHEN NOT {matches(iso, ISO.pattern)} THEN NULL WHEN length({iso}) = 10 THEN 'date' "
            f"WHEN {extract(iso, ISO.pattern, len(ISO.parts))} = '' THEN 'local time' ELSE 'instant' END"
        ),
    )


def _tallies(reader: Reader, batch: FileRows, cells: DataFrame, options: ReadOptions) -> list[tuple[int, str, Tally]]:
    scale = "IF(kind IN ('padded', 'fraction'), length(substring_index(plain, '.', -1)), 0)"
    numeric = "kind IN ('whole', 'long whole', 'padded', 'fraction')"
    double = let("plain", lambda plain: scalars.number(plain, T.DoubleType(), ColumnOptions(options)))
    found = cells.groupBy("node", "key", "kind").agg(
        F.expr("sum(times) AS rows"),
        # With this aggregate Spark hashes. For min(struct) alone it would sort every cell.
        F.expr("collect_set(kind) AS kinds"),
        F.expr("min(struct(file, line, left(value, 99), pos)) AS first"),
        F.expr(
            f"max(IF({numeric}, length(substring_index(plain, '.', 1)) - int(ascii(plain) IN (43, 45)), 0)) AS digits"
        ),
        F.expr(f"min({scale}) AS low"),
        F.expr(f"max({scale}) AS high"),
        F.expr(f"bool_and(IF({numeric} AND length(plain) > 15, {double} IS NOT NULL, true)) AS fits"),
    )
    rows = found.limit(_MAX_TALLIES + 1).collect()
    if len(rows) > _MAX_TALLIES:
        raise DataError(
            f"{batch.name} has thousands of different keys, such as {rows[-1].key[1:]!r}. If they are data, "
            "load their object with --type 'COLUMN=map<string,string>'."
        )
    rows.sort(key=lambda row: (row.node, row.first[0], row.first[1], row.first[3], row.kind))
    return [
        (
            row.node,
            row.key,
            Tally(row.kind, row.rows, reader.sighting(row.first), row.digits, row.low, row.high, row.fits),
        )
        for row in rows
    ]
