"""Tells from metadata alone that a view has nothing new. Analyzing its query would take ten times as long."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from spark_ice.consumers.pins import consumer_records, is_running_out
from spark_ice.derived.catch_up import SyncResult
from spark_ice.derived.definition import Definition, absolute
from spark_ice.derived.target import TargetPosition, fingerprint
from spark_ice.derived.version import Version
from spark_ice.engine.loaded import LoadedTable
from spark_ice.records import keys

Refreshed = tuple[SyncResult, Mapping[str, int | None]]
"""What came of a refresh, and the version of every table that is now in the result, by UUID."""


def analysis_of(meaning: str, sources: Sequence[Version]) -> str:
    """It includes the position's `meaning`, since a kill may leave the last definition with the next one's rows."""
    return fingerprint({"meaning": meaning, "sources": [[one.uuid, one.table.state.fields] for one in sources]})


def as_analyzed(found: LoadedTable, wanted: Definition) -> Definition | None:
    """The stored definition, if it is the wanted one and the outcome of its analysis is known."""
    stored = Definition.of(found.state)
    if stored is None or stored.analysis is None or stored.unstored or keys.REPLACED in found.state.properties:
        return None
    return stored if stored.is_like(wanted) else None


def nothing_new(found: LoadedTable, stored: Definition, sources: Sequence[Version]) -> Refreshed | None:
    """None where there may be work, be it only a pin to renew."""
    standing = TargetPosition.of(found)
    if standing.lost or (progress := standing.progress) is None or not progress.fits(found.state):
        return None
    upstream = dict(progress.made_from)
    if stored.analysis != analysis_of(progress.definition, sources):
        return None
    if {pair for source in sources for pair in source.lineage.items()} != set(upstream.items()):
        return None
    owners = {str(found.name), *(str(absolute(name, found.name)) for name in stored.states)}
    if stored.pin_ms and not all(_stays_pinned(source, owners, stored.pin_ms) for source in sources):
        return None
    pinned = bool(stored.pin_ms) and all(source.head is not None for source in sources)
    names, head = ", ".join(str(one.table.name) for one in sources), sources[0].head if len(sources) == 1 else None
    return SyncResult(names, str(found.name), "noop", "nothing new", head, found.state.head(), pinned), upstream


def _stays_pinned(source: Version, owners: set[str], age_ms: int) -> bool:
    state = source.table.state
    records = (one for one in consumer_records(state) if one.name in owners and one.snapshot == source.head)
    tags = [state.refs.get(record.tag) for record in records]
    return source.head is None or (bool(tags) and all(tag and not is_running_out(state, tag, age_ms) for tag in tags))
