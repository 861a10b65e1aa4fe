"""A CALL statement from typed arguments. It has only literals, which is all that Spark 3.5's CALL takes."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from spark_ice.errors import UsageError
from spark_ice.names import literal, quote, split

When = dt.datetime | dt.timedelta
"""An instant with a zone, or an age: so long before now."""

Pairs = Mapping[str, str | int | float | bool]
"""Options or properties. Iceberg gets each value as text."""

Location = str | PurePath


def call_sql(catalog: str, procedure: str, arguments: Mapping[str, object]) -> str:
    """Arguments go by name. Those that are None or empty are left out."""
    values = {name: _KINDS.get(name, _text)(name, value) for name, value in arguments.items() if value is not None}
    listed = ", ".join(f"{quote(name)} => {literal(value)}" for name, value in values.items() if value not in ({}, []))
    return f"CALL {quote(catalog, 'system', procedure)}({listed})"


def _wrong(name: str, wanted: str, value: object) -> UsageError:
    return UsageError(f"{name} must be {wanted}, not {value!r}. Nothing was changed.")


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | PurePath) or not str(value):
        raise _wrong(name, "a string that is not empty", value)
    return str(value)


def _table(name: str, value: object) -> str:
    return quote(*split(_text(name, value)))


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise _wrong(name, "True or False", value)
    return value


def _whole(name: str, value: object) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or abs(value) >= 2**63:
        raise _wrong(name, "a whole number of at most 64 bits", value)
    return value


def _instant(name: str, value: object) -> dt.datetime:
    if isinstance(value, dt.timedelta) and value >= dt.timedelta():
        return dt.datetime.now(dt.timezone.utc) - value
    if not isinstance(value, dt.datetime) or value.utcoffset() is None:
        raise _wrong(name, "a datetime with a zone, or an age as a timedelta that is not negative", value)
    return value


def _pairs(name: str, value: object) -> dict[str, str]:
    if not isinstance(value, Mapping) or any(item is None for item in value.values()):
        raise _wrong(name, "a mapping without None in it", value)
    return {_text(name, key): str(item).lower() if isinstance(item, bool) else str(item) for key, item in value.items()}


def _many(kind: Callable[[str, object], Any]) -> Callable[[str, object], list[Any]]:
    def convert(name: str, value: object) -> list[Any]:
        items = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
        if not items:  # left out, it would mean "all of them"
            raise _wrong(name, "None or a list that is not empty", value)
        return [kind(name, item) for item in items]

    return convert


_KINDS: dict[str, Callable[[str, object], Any]] = {
    name: kind
    for kind, names in (
        (_table, "source_table"),
        (_instant, "timestamp older_than"),
        (_whole, "snapshot_id retain_last max_concurrent_deletes spec_id parallelism"),
        (_flag, "stream_results clean_expired_metadata dry_run prefix_listing use_caching create_file_list"),
        (_flag, "ignore_missing_files drop_backup check_duplicate_files compute_updates net_changes"),
        (_pairs, "options properties equal_schemes equal_authorities partition_filter"),
        (_many(_whole), "snapshot_ids"),
        (_many(_text), "sort_by identifier_columns columns"),
    )
    for name in names.split()
}
