"""Restores damaged data and delete files: from the user's copy, or from their own first bytes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from spark_ice.metadata.faults import Missing
from spark_ice.metadata.locations import absolute
from spark_ice.metadata.manifests import Entry
from spark_ice.repairing.bench import Bench
from spark_ice.repairing.plan import Unproved
from spark_ice.repairing.reading import Reader
from spark_ice.repairing.results import Action


def restore(bench: Bench, reader: Reader, entry: Entry, table_location: str | None) -> bool:
    """Bytes are taken only if the verifier finds nothing between them and the entry, down to the rows."""
    with contextlib.suppress(Unproved):
        for source, detail in _sources(bench, entry, table_location):
            with bench.trying({entry.path: source}):
                fits = not reader.errors(entry)
            if fits and reader.errors(entry):
                bench.put(entry.path, source, Action("restore_file", entry.path, detail))
                return True
    return False


def _sources(bench: Bench, entry: Entry, table_location: str | None) -> Iterator[tuple[str, str]]:
    if copy := bench.in_copy(entry.path, table_location):
        yield copy, f"restore the file from {copy}"
    with contextlib.suppress(Missing):
        if (size := bench.size(entry.path)) > entry.size:
            with open(start := bench.scratch(), "wb") as output:
                output.writelines(bench.storage.chunks(absolute(entry.path), entry.size))
            yield start, f"cut off the {size - entry.size:,} bytes that follow the file's end"
