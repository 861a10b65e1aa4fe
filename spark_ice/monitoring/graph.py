"""The lineage within a lake's status: what lies around a table, and in what order."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from spark_ice.common.graphs import depths, downstream, upstream
from spark_ice.common.results import brief
from spark_ice.errors import TableNotFound
from spark_ice.monitoring.judging import summed
from spark_ice.monitoring.results import LakeStatus
from spark_ice.names import split


def edges(status: LakeStatus) -> dict[str, tuple[str, ...]]:
    return {one.table: one.sources for one in status.tables}


def named(status: LakeStatus, target: str) -> set[str]:
    """The table of that name, or the tables in and under that namespace. The catalog may be left out."""
    wanted = split(target.lower())
    paths = {one.table: split(one.table.lower()) for one in status.tables}
    found = {name for name, path in paths.items() if wanted in (path[: len(wanted)], path[1 : len(wanted) + 1])}
    if not found:
        raise TableNotFound(f"There is no table in or named {target}. Check the name and the profile.", table=target)
    return found


def around(status: LakeStatus, target: str) -> LakeStatus:
    """With all that feeds it, and all that it feeds."""
    chosen = named(status, target)
    return narrowed(status, upstream(edges(status), chosen) | downstream(edges(status), chosen))


def narrowed(status: LakeStatus, tables: Collection[str]) -> LakeStatus:
    """These tables, and the jobs that write them."""
    jobs = [job for job in status.jobs if any(table in tables for table in job.tables)]
    return summed([one for one in status.tables if one.table in tables], jobs)


def with_inputs(status: LakeStatus) -> dict[str, tuple[str, ...]]:
    """The graph with files and topics, and with the sources that the status leaves out, as nodes that read nothing."""
    reads = {one.table: (*one.sources, *one.inputs) for one in status.tables}
    return {source: () for sources in reads.values() for source in sources} | reads


def outline(status: LakeStatus) -> Iterator[str]:
    """Each table in the order of a run, with what it reads."""
    depth = depths(edges(status))
    for table in sorted(status.tables, key=lambda one: (depth[one.table], one.table)):
        lag = f", lag {brief(table.lag)}" if table.lag else ""
        yield f"{table.table} ({table.kind}, {table.state}{lag})"
        yield from (f"  <- {source}" for source in (*table.sources, *table.inputs))
