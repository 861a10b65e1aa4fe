"""Reads JSON Lines and JSON arrays exactly, keeping each value's spelling and JSON type."""

from __future__ import annotations

from collections.abc import Sequence

from spark_ice.decoding.columns import FileRows, Sighting
from spark_ice.decoding.files.json_arrays import elements
from spark_ice.decoding.files.reader import Faults, Reader, group_name
from spark_ice.decoding.files.scan import FileScan
from spark_ice.decoding.json_text import has_lone_surrogate, has_twice, key_twice, record
from spark_ice.decoding.sql import matches
from spark_ice.names import literal

_FAULTS = {
    "array": "it starts a JSON array, in a file that has one object a line. Load the array from a file of its own.",
    "stray": "the file is not one whole JSON array of objects. It may be cut short, lack a comma, have one too many, "
    "or hold a value that is no object.",
    "syntax": "it is not one complete JSON object. JSON Lines has an object on each line, and no comments or "
    "trailing commas; jq -c . converts JSON that spans lines. For another format, pass --format.",
    "element": "it is not one complete JSON object. JSON has no comments, single quotes or trailing commas.",
    "surrogate": "it has half of a \\uD800 surrogate pair, which no text can store. Fix the export.",
}
_REASONS = {"twice": "It has the same key twice.", "surrogate": "It has half of a surrogate pair."}


def read_json(reader: Reader, group: Sequence[FileScan]) -> FileRows:
    """Rows whose frame has each object as the tagged map `record`. Their columns are still to be found."""
    texts = [one.text for one in group if one.text]
    lines = reader.lines(group, texts[0], together=texts[0].starts_array)
    if texts[0].starts_array:
        objects, broken = elements(lines), "'element'"
    else:
        objects = lines.selectExpr("*", "1 AS span", "CAST(NULL AS string) AS stray")
        broken = "IF(ltrim(text) LIKE '[%', 'array', 'syntax')"
    checked = objects.selectExpr("*", f"{record('text', 'exact')} AS record").selectExpr(
        "file",
        "line",
        "span",
        "text",
        "record",
        matches("text", r"\s*+") + " AS blank",
        "CASE WHEN stray IS NOT NULL THEN array('stray', stray) WHEN text IS NULL THEN NULL "
        f"WHEN record IS NULL THEN array({broken}, left(text, 99)) "
        f"WHEN {has_lone_surrogate('text')} THEN array('surrogate', left(text, 99)) "
        f"WHEN {has_twice('record')} THEN array('twice', {key_twice('record')}) END AS fault",
    )
    reason = f"coalesce(try_element_at({literal(_REASONS)}, fault[0]), 'It is not one JSON object.')"
    faults = Faults(_explain, reason, "fault[0] = 'stray'")
    frame, rows = reader.records(checked, group, sum(text.lines for text in texts), faults)
    return FileRows(group[0].file.name, group_name(group), frame, rows, {}, {}, sparse=True)


def _explain(fault: str, at: Sighting) -> str:
    if fault == "twice":
        return f"the key {at.shown} appears twice in one object, so one value would be lost. Fix the export."
    return f"can't read {at.shown}: {_FAULTS[fault]}"
