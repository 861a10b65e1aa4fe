"""Depth `manifests`: a manifest against its row in a manifest list."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from spark_ice.metadata.manifests import ADDED, DELETED, EXISTING, FieldSummary, ListRow
from spark_ice.metadata.model import Term, source_type
from spark_ice.metadata.types import Type
from spark_ice.metadata.values import NAN, decode_bound
from spark_ice.verify.report import Finding, error, warning
from spark_ice.verify.scan.entry_rules import TableDefinition
from spark_ice.verify.scan.manifests import ManifestScan

_COUNTS = [f"{status} {unit}" for unit in ("files", "rows") for status in ("added", "existing", "deleted")]


def check_manifest(row: ListRow, scan: ManifestScan, definition: TableDefinition) -> Iterator[Finding]:
    yield from _header(row, scan)
    yield from _content(row, scan, definition)
    yield from _counts(row, scan)
    yield from _sequences(row, scan)
    if row.summaries is None or scan.spec_id is None:
        return
    terms = definition.specs[scan.spec_id].terms
    if len(row.summaries) != len(terms):
        yield error("A-PARTSUM", row.path, "The number of partition summaries", len(terms), len(row.summaries))
        return
    for term, summary, values in zip(terms, row.summaries, scan.partitions, strict=True):
        source = source_type(term, definition.columns)
        if not (found := _uncovered(term, source, summary, values)):
            continue
        if term.transform.result(source) == Type("uuid") and not _uncovered(term, source, *_signed(summary, values)):
            action = "Java writes and reads them so. Readers that compare bytes may miss rows if they filter on it."
            yield warning("A-PARTSUM", row.path, f"The summary of {term.name} orders UUIDs as signed", *found, action)
        else:
            yield error("A-PARTSUM", row.path, f"The summary of {term.name} leaves out a live file", *found)


def _signed(summary: FieldSummary, values: set[Any]) -> tuple[FieldSummary, set[Any]]:
    """UUIDs as bytes that sort as Java's do: as two signed longs."""

    def flipped(value: Any) -> Any:
        return value and bytes(byte ^ 0x80 * (at % 8 == 0) for at, byte in enumerate(value))

    return summary._replace(lower=flipped(summary.lower), upper=flipped(summary.upper)), set(map(flipped, values))


def _header(row: ListRow, scan: ManifestScan) -> Iterator[Finding]:
    header, needed = scan.header, ["schema", "partition-spec"]
    if row.sequence:
        # Java leaves out schema-id, which the schema itself holds.
        needed += ["partition-spec-id", "format-version", "content"]
    if absent := [key for key in needed if key not in header]:
        yield warning("A-HEADER", row.path, "The manifest's header is incomplete", ", ".join(absent), "no such keys")
    listed = {"partition-spec-id": row.spec_id, "content": ("data", "deletes")[row.content]}
    for key, value in listed.items():
        if value is not None and header.get(key, str(value)) != str(value):
            yield warning("A-HEADER", row.path, f"The header's {key} is not the list's", value, header[key])


def _content(row: ListRow, scan: ManifestScan, definition: TableDefinition) -> Iterator[Finding]:
    own, other = ("delete", "data") if row.content else ("data", "delete")
    if strays := scan.total((EXISTING, ADDED, DELETED), f"{other}-files"):
        yield error(
            "A-CONTENT", row.path, f"The list calls this a {own} manifest", f"{own} files", f"{strays} {other} files"
        )
    if row.content and definition.version < 2:
        yield error("A-CONTENT", row.path, "A delete manifest", "format version 2", definition.version)


def _counts(row: ListRow, scan: ManifestScan) -> Iterator[Finding]:
    real = dict(zip(_COUNTS, scan.counts, strict=True))
    wrong = [
        (name, count, said)
        for (name, count), said in zip(real.items(), row.counts, strict=True)
        if said not in (None, count)
    ]
    if wrong:
        skipped = row.counts[:2] == (0, 0) and real["added files"] + real["existing files"] > 0
        subject = (
            "The list's counts make planners skip this manifest" if skipped else "The list miscounts this manifest"
        )
        expected, found = (", ".join(f"{item[side]} {item[0]}" for item in wrong) for side in (1, 2))
        yield (error if skipped else warning)("A-COUNTS", row.path, subject, expected, found)


def _sequences(row: ListRow, scan: ManifestScan) -> Iterator[Finding]:
    numbers = []
    for (status, data, file), example in scan.sequences.items():
        subject = f"The sequence numbers of {example}"
        if status == ADDED or row.sequence == 0:
            data, file = (row.sequence if number is None else number for number in (data, file))
        if data is None:
            yield error("A-SEQ", row.path, subject, "a number, as only added files inherit one", "null")
            continue
        numbers.append(data)
        if not 0 <= data <= (data if file is None else file) <= row.sequence:
            found = f"data {data}, file {file}, manifest {row.sequence}"
            yield error("A-SEQ", row.path, subject, "0 ≤ data ≤ file ≤ manifest", found)
    if numbers and row.min_sequence > min(numbers):
        yield warning("A-MINSEQ", row.path, "min_sequence_number", f"at most {min(numbers)}", row.min_sequence)


def _uncovered(term: Term, source: Type | None, summary: FieldSummary, values: set[Any]) -> tuple[str, str] | None:
    if None in values and not summary.contains_null:
        return "contains_null", "false"
    if NAN in values and summary.contains_nan is False:
        return "contains_nan", "false"
    kind, ordered = term.transform.result(source), values - {None, NAN}
    if kind is None or not ordered:
        return None
    lower, upper = decode_bound(kind, summary.lower), decode_bound(kind, summary.upper)
    if lower is not None and upper is not None and lower <= min(ordered) and max(ordered) <= upper:
        return None
    low, high, least, most = (
        term.transform.show(source, value) for value in (lower, upper, min(ordered), max(ordered))
    )
    return f"bounds around {least} to {most}", f"{low} to {high}"
