"""Depth `manifests`: the rules that need only one entry."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from spark_ice.metadata.manifests import EQUALITY_DELETES, PATH_ID, POSITION_DELETES, POSITION_ID, Entry, Metrics
from spark_ice.metadata.model import Layout
from spark_ice.metadata.types import BYTES, FLOATS, NESTED, TIMESTAMPS, Field, Placed, Type
from spark_ice.metadata.values import bound_decoder, show
from spark_ice.verify.report import Finding, error, warning

PATH_COLUMN = Placed(Field(PATH_ID, "file_path", Type("string")), "file_path", None, False, False)
POSITION_COLUMN = Placed(Field(POSITION_ID, "pos", Type("long")), "pos", None, False, False)


# Built-in functions that order the usual bounds, at a fraction of the cost of decoding them.
_SORT_KEYS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(BYTES, bytes),
    **dict.fromkeys(("int", "date"), struct.Struct("<i").unpack),
    **dict.fromkeys(("long", "time", *TIMESTAMPS), struct.Struct("<q").unpack),
    "double": struct.Struct("<d").unpack,
}


class TableDefinition(NamedTuple):
    """What a worker needs to know about the table to judge a manifest."""

    version: int
    columns: dict[int, Placed]
    specs: dict[int, Layout]
    sort_order_ids: frozenset[int]


def is_plain(column: Placed) -> bool:
    """Whether the column has one value for each row. Writers disagree on how to count all others."""
    return not (column.repeated or column.under_optional or column.field.type.name in NESTED)


class EntryRules:
    def __init__(self, definition: TableDefinition) -> None:
        self._definition = definition
        self._columns = definition.columns | {PATH_ID: PATH_COLUMN, POSITION_ID: POSITION_COLUMN}
        self._decoders = {key: bound_decoder(column.field.type) for key, column in self._columns.items()}
        self._sort_keys = {key: _SORT_KEYS.get(column.field.type.name) for key, column in self._columns.items()}
        self._plain = {key for key, column in definition.columns.items() if is_plain(column)}

    def check(self, entry: Entry, metrics: Metrics) -> Iterator[Finding]:
        yield from self._counts(entry, metrics)
        yield from self._bounds(entry, metrics)
        offsets, order = metrics.split_offsets, entry.sort_order_id
        if offsets and (offsets[0] < 0 or any(a >= b for a, b in itertools.pairwise([*offsets, entry.size]))):
            yield warning("A-SPLITS", entry.path, "The split offsets", f"a rise from 0 to below {entry.size}", offsets)
        if order and (entry.content == POSITION_DELETES or order not in self._definition.sort_order_ids):
            wanted = (
                "null" if entry.content == POSITION_DELETES else f"one of {sorted(self._definition.sort_order_ids)}"
            )
            yield warning("A-SPLITS", entry.path, "The sort order id", wanted, order)
        if entry.content:
            yield from self._deletes(entry)

    def _name(self, key: int) -> str:
        return self._columns[key].path if key in self._columns else f"field {key}"

    def _counts(self, entry: Entry, metrics: Metrics) -> Iterator[Finding]:
        nulls, nans, rows = metrics.nulls, metrics.nans, entry.rows
        if not any(nulls.values()) and not any(nans.values()) and set(metrics.values.values()) <= {rows}:
            return
        if min(nulls.values(), default=0) < 0 or min(nans.values(), default=0) < 0:
            yield error("A-METRICS", entry.path, "The null and NaN counts", "none below 0", f"{nulls} and {nans}")
        for key, count in metrics.values.items():
            if count != rows and key in self._plain and entry.content != POSITION_DELETES:
                yield error("A-METRICS", entry.path, f"The value count of {self._name(key)}", rows, count)
            elif (absent := nulls.get(key, 0) + nans.get(key, 0)) > count:
                yield error(
                    "A-METRICS", entry.path, f"The nulls and NaNs of {self._name(key)}", f"at most {count}", absent
                )

    def _doubtful(self, lowers: dict[int, bytes], uppers: dict[int, bytes]) -> Iterable[int]:
        """The fields whose bounds need a closer look."""
        order = self._sort_keys
        try:
            if len(lowers) == len(uppers):
                return [key for key, low in lowers.items() if not ((of := order[key]) and of(low) <= of(uppers[key]))]
        except (KeyError, struct.error):
            pass
        return lowers | uppers

    def _bounds(self, entry: Entry, metrics: Metrics) -> Iterator[Finding]:
        lowers, uppers = metrics.lower, metrics.upper
        for key in self._doubtful(lowers, uppers):
            if (decode := self._decoders.get(key)) is None:
                continue
            try:
                low = decode(lowers[key] if key in lowers else uppers[key])
                high = decode(uppers[key]) if key in uppers else low
            except (ValueError, struct.error):
                sizes = " and ".join(str(len(side[key])) for side in (lowers, uppers) if key in side)
                wanted = f"values of type {self._columns[key].field.type}"
                yield error("A-METRICS", entry.path, f"The bounds of {self._name(key)}", wanted, f"{sizes} bytes")
                continue
            if not low <= high:
                kind = self._columns[key].field.type
                found = f"{show(kind, low)} and {show(kind, high)}"
                yield error("A-METRICS", entry.path, f"The bounds of {self._name(key)}", "lower ≤ upper, no NaN", found)

    def _deletes(self, entry: Entry) -> Iterator[Finding]:
        needed = 3 if entry.is_vector else 2
        if self._definition.version < needed:
            subject = "A deletion vector" if entry.is_vector else "A delete file"
            yield error("A-CONTENT", entry.path, subject, f"format version {needed}", self._definition.version)
        if entry.is_vector and None in (entry.target, entry.offset, entry.length):
            found = f"{entry.target}, {entry.offset} and {entry.length}"
            yield error("A-DV", entry.path, "A deletion vector", "a data file, an offset and a size", found)
        if entry.content != EQUALITY_DELETES:
            return
        if not entry.equality_ids:
            yield error("A-EQIDS", entry.path, "An equality delete file", "equality ids", "none")
        for key in entry.equality_ids:
            column = self._definition.columns.get(key)
            if column is None or column.repeated or column.field.type.name in ("list", "map"):
                found = "no such field" if column is None else f"{column.path}, a list or map or part of one"
                yield error("A-EQIDS", entry.path, f"Equality id {key}", "a column with one value a row", found)
            elif column.field.type.name in FLOATS:
                action = "Engines may compare NaN and -0.0 differently. Choose other identifier columns."
                yield warning("A-EQIDS", entry.path, f"Equality id {key}", "no float", column.field.type, action)
