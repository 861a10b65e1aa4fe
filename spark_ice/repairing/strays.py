"""Finds the files that a lost manifest added, among those on the store that no manifest names."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from spark_ice.metadata import puffin
from spark_ice.metadata.faults import Damaged, Missing
from spark_ice.metadata.locations import absolute, base_name, is_remote
from spark_ice.metadata.manifests import DATA, PATH_ID, POSITION_DELETES, Entry
from spark_ice.metadata.model import TableMetadata
from spark_ice.repairing.avro_files import added_entry
from spark_ice.repairing.bench import Bench
from spark_ice.repairing.plan import Unproved
from spark_ice.repairing.reading import Reader
from spark_ice.repairing.traces import WRITE_ID

_MOST_CHOICES = 500_000


def stray_entries(bench: Bench, reader: Reader, table: TableMetadata, named: set[str], like: str) -> Iterator[Entry]:
    """An entry for each such file or vector, with only what its footer tells.

    `named` has the other files' paths. `like` is a path that the same writer spelled.
    """
    folders = {f"{table.location}/data", table.properties.get("write.data.path")} - {None}
    taken = set(map(absolute, named))
    for folder in sorted(str(folder).rstrip("/") for folder in folders):
        for file in bench.storage.list(absolute(folder), recursive=True):
            if file.location not in taken and not base_name(file.location).startswith((".", "_")):
                taken.add(file.location)
                with contextlib.suppress(Missing, Damaged):
                    yield from _described(bench, reader, _spelled(file.location, like), file.size)


def _spelled(location: str, like: str) -> str:
    place = absolute(like).removeprefix("s3:")
    is_alike = like.endswith(place) and is_remote(like) == is_remote(location)
    return like.removesuffix(place) + location.removeprefix("s3:") if is_alike else location


def _described(bench: Bench, reader: Reader, path: str, size: int) -> Iterator[Entry]:
    if (form := reader.format_of(path)) is None:
        return
    entry = added_entry(path, form, 0, size)
    if form != "puffin":
        with reader.opened(path, form) as file:
            is_delete = any(column.id == PATH_ID for column in file.root.walk())
            yield entry._replace(rows=file.rows, content=POSITION_DELETES if is_delete else DATA)
        return
    with bench.storage.open(absolute(path)) as opened:
        for blob in puffin.read_blobs(opened):
            target, count = (str(blob.properties.get(key)) for key in ("referenced-data-file", "cardinality"))
            if blob.type == "deletion-vector-v1" and count.isdecimal():
                vector = entry._replace(content=POSITION_DELETES, rows=int(count), target=target)
                yield vector._replace(offset=blob.offset, length=blob.length)


def only_set(files: Sequence[Entry], count: int, rows: int, size: int | None) -> list[Entry]:
    """The one set of `count` files that has these rows and bytes."""
    files = [file for file in files if file.rows <= rows and (size is None or file.bytes <= size)]

    def fits(chosen: Sequence[Entry]) -> bool:
        is_full = len(chosen) == count and sum(file.rows for file in chosen) == rows
        return is_full and size in (None, sum(file.bytes for file in chosen))

    found = list(itertools.islice(filter(fits, _choices(files, count)), 2))
    if len(found) != 1:
        weight = "" if size is None else f" and {size:,} bytes"
        how_many = "more than one set" if found else "no set"
        raise Unproved(f"{how_many} of the files that are left has its {count:,} files, {rows:,} rows{weight}")
    return list(found[0])


def _choices(files: Sequence[Entry], count: int) -> Iterable[Sequence[Entry]]:
    """Where there are too many sets to try, only all the files of one write, which share an id in their names."""
    if math.comb(len(files), count) * max(count, 1) <= _MOST_CHOICES * 10:
        return itertools.combinations(files, count)
    writes = defaultdict(list)
    for file in files:
        if found := WRITE_ID.search(base_name(file.path)):
            writes[found[0]].append(file)
    return writes.values()
