"""Reads JSON Lines exactly, keeping each value's spelling and JSON type."""

from __future__ import annotations

from collections.abc import Sequence

from spark_ice.decoding.columns import FileRows, Sighting
from spark_ice.decoding.files.reader import Reader, group_name
from spark_ice.decoding.files.scan import FileScan
from spark_ice.decoding.json_text import has_lone_surrogate, has_twice, key_twice, record
from spark_ice.decoding.sql import matches

_FAULTS = {
    "array": "it starts a JSON array, not one object a line. Convert the file: jq -c '.[]'",
    "syntax": "it is not one complete JSON object. JSON Lines has an object on each line, and no comments or "
    "trailing commas; jq -c . converts JSON that spans lines. For another format, pass --format.",
    "surrogate": "it has half of a \\uD800 surrogate pair, which no text can store. Mend the export.",
}


def read_json(reader: Reader, group: Sequence[FileScan]) -> FileRows:
    """Rows whose frame has each line's object as the tagged map `record`. Their columns are still to be found."""
    texts = [one.text for one in group if one.text]
    parsed = reader.lines(group, texts[0]).selectExpr("*", f"{record('text', 'exact')} AS record")
    checked = parsed.selectExpr(
        "file",
        "line",
        "1 AS span",
        "record",
        matches("text", r"\s*+") + " AS blank",
        "CASE WHEN record IS NULL THEN array(IF(ltrim(text) LIKE '[%', 'array', 'syntax'), left(text, 99)) "
        f"WHEN {has_lone_surrogate('text')} THEN array('surrogate', left(text, 99)) "
        f"WHEN {has_twice('record')} THEN array('twice', {key_twice('record')}) END AS fault",
    )
    frame, rows = reader.records(checked, group, sum(text.lines for text in texts), _explain)
    return FileRows(group[0].file.name, group_name(group), frame, rows, {}, {}, sparse=True)


def _explain(fault: str, at: Sighting) -> str:
    if fault == "twice":
        return f"the key {at.shown} appears twice in one object, so one value would be lost. Mend the export."
    return f"can't read {at.shown}: {_FAULTS[fault]}"
