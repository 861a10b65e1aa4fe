"""Tells a wrong entry from a wrong file. An entry is corrected only where the file is shown to be the one it meant."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Literal, NamedTuple

from spark_ice.metadata import puffin
from spark_ice.metadata.faults import Damaged, FileFault, Missing
from spark_ice.metadata.locations import absolute
from spark_ice.metadata.manifests import DATA, Entry, Metrics
from spark_ice.repairing.avro_files import NO_METRICS, by_column
from spark_ice.repairing.bench import Bench
from spark_ice.repairing.plan import Unproved
from spark_ice.repairing.reading import Measured, Reader
from spark_ice.verify.report import Finding

_CORRECTABLE = {"F-SIZE", "D-ROWS", "A-METRICS", "D-STATS", "R-BOUNDS", "R-PARTITION"}


class Gone(Exception):
    """The file is missing, or its bytes are not those that were written."""


class Witnesses(NamedTuple):
    """Whether the snapshot's summary counts the file as this entry does, and whether any delete may apply to it."""

    in_summary: Callable[[Entry], bool]
    has_deletes: Callable[[Entry], bool]


class Correction(NamedTuple):
    """`changes` names what differs in `entry`. `on_trust`: the file only resembles the one that was meant."""

    entry: Entry
    changes: list[str]
    on_trust: bool = False


def corrected_entry(bench: Bench, reader: Reader, entry: Entry, witnesses: Witnesses) -> Correction:
    if not (errors := reader.errors(entry)):
        return Correction(entry, [])
    if not bench.exists(entry.path):
        raise Gone("it is missing")
    right = _found_in_footer(bench, entry) if entry.is_vector else _with_its_format(bench, reader, entry)
    errors = errors if right == entry else reader.errors(right)
    on_trust = False
    if errors:
        _require_readable(right, errors)
        right, on_trust = _measured(bench, reader, right, errors, witnesses)
        if left := reader.errors(right):
            raise Unproved(left[0].message)
    names = {"rows": "row count", "metrics": "statistics", "length": "vector's size", "offset": "vector's offset"}
    fields = zip(Entry._fields, entry, right, strict=True)
    return Correction(right, [names.get(name, name) for name, old, new in fields if old != new], on_trust)


def _with_its_format(bench: Bench, reader: Reader, entry: Entry) -> Entry:
    found = reader.format_of(entry.path)
    return entry._replace(format=found) if found and bench.size(entry.path) == entry.size else entry


def _found_in_footer(bench: Bench, vector: Entry) -> Entry:
    """A Puffin file's footer names the data file and the cardinality of each vector."""
    with contextlib.suppress(Missing, Damaged), bench.storage.open(absolute(vector.path)) as file:
        wanted = {"referenced-data-file": vector.target, "cardinality": str(vector.rows)}
        blobs = [blob for blob in puffin.read_blobs(file) if wanted.items() <= blob.properties.items()]
        if len(blobs) == 1:
            return vector._replace(offset=blobs[0].offset, length=blobs[0].length, size=bench.size(vector.path))
    return vector


def _require_readable(entry: Entry, errors: list[Finding]) -> None:
    rules = {finding.rule for finding in errors}
    for finding in errors:
        is_unreadable = finding.rule in ("D-OPEN", "R-DECODE") and finding.expected != "no null"
        # The footer and the manifest agree with each other, and against the pages.
        is_altered = (
            finding.rule == "R-BOUNDS" and entry.format != "avro" and rules.isdisjoint(("D-STATS", "A-METRICS"))
        )
        if is_unreadable or (is_altered and "NaN" not in finding.message) or entry.is_vector:
            raise Gone(finding.message)
    if other := next((finding for finding in errors if finding.rule not in _CORRECTABLE), None):
        raise Unproved(f"{other.message}. The file can be read, so it is not dropped")


def _measured(
    bench: Bench, reader: Reader, entry: Entry, errors: list[Finding], witnesses: Witnesses
) -> tuple[Entry, bool]:
    try:
        measured = reader.measure(entry)
    except FileFault as fault:
        raise Unproved(f"it can't be measured: {fault}") from None
    rules, old = {finding.rule for finding in errors}, entry.metrics or NO_METRICS
    right = entry._replace(size=bench.size(entry.path), rows=measured.rows)
    likeness = _likeness(entry, right, rules, _bounds_in_common(reader, entry, measured), witnesses)
    if likeness == "other" or (likeness == "alike" and not bench.wishes.accept_loss):
        advice = "Restore a copy, or move the file away to have it dropped"
        advice += ". With --accept-loss its rows are taken as they are" * (likeness == "alike")
        raise Unproved(f"{errors[0].message}. Another file may lie in its place. {advice}")
    if rules & {"A-METRICS", "D-STATS", "R-BOUNDS"}:
        # Only columns that had statistics get them, since the table's owner may have turned the others off.
        pairs = zip(by_column(old), by_column(measured.metrics), strict=True)
        kept = ({key: value for key, value in new.items() if key in had} for had, new in pairs)
        right = right._replace(metrics=Metrics._make((*kept, old.split_offsets)))
    if "R-PARTITION" in rules:
        if entry.content != DATA or measured.partition is None:
            raise Unproved("its rows belong to several partitions. Write them to the table anew")
        right = right._replace(partition=measured.partition)
    return right, likeness == "alike"


def _likeness(
    entry: Entry, right: Entry, rules: set[str], bounds: tuple[int, int], witnesses: Witnesses
) -> Literal["same", "alike", "other"]:
    """An older version of a file often has its bounds, and the files of one table often have one size.

    Neither says anything of the rows' order, which deletes go by.
    """
    agreeing, differing = bounds
    if right.size != entry.size:
        fits = right.rows == entry.rows and rules == {"F-SIZE"}
        is_same, is_alike = fits and witnesses.in_summary(right), fits and agreeing > differing == 0
    elif right.rows != entry.rows:
        is_counted = right.rows in (entry.metrics or NO_METRICS).values.values() or witnesses.in_summary(right)
        is_same, is_alike = not differing and is_counted, agreeing > differing == 0
    else:
        is_same, is_alike = differing <= 1, differing <= agreeing
    if is_same:
        return "same"
    return "alike" if is_alike and right.content == DATA and not witnesses.has_deletes(right) else "other"


def _bounds_in_common(reader: Reader, entry: Entry, measured: Measured) -> tuple[int, int]:
    """How many of the entry's bounds are an end of the file's values, and how many are not.

    All files of a partition share its value, so that column tells nothing.
    """
    terms = reader.definition.specs[entry.spec_id or 0].terms
    shared = {term.source_id for term in terms if term.transform.name == "identity"}
    old, new = entry.metrics or NO_METRICS, measured.metrics
    found = [
        bound in (new.lower[key], new.upper[key])
        for side in (old.lower, old.upper)
        for key, bound in side.items()
        if key in new.lower and key not in shared
    ]
    return sum(found), len(found) - sum(found)
