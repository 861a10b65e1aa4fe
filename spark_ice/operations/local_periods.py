"""Notices an overwrite of partitions that reached beyond the days, months or years that its caller wrote.

Iceberg cuts instants into periods in UTC. In any other zone a day's rows fall into two partitions, each shared with a
neighbouring day, so replacing those partitions would remove part of both neighbours.
"""

from __future__ import annotations

from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.engine.jvm.scans import FileReader
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.iceberg.fields import walk
from spark_ice.names import display, quote

_UTC = ("UTC", "Etc/UTC", "GMT", "Z", "+00:00")


def require_written_periods(engine: Engine, before: LoadedTable, branch: str) -> None:
    """Call it after the overwrite, on a branch whose last write can still be taken back."""
    instants = {field["id"]: path for path, field in walk(before.state.fields) if field["type"] == "timestamptz"}
    periods = [
        (instants[part["source-id"]], part["transform"])
        for part in before.state.partition_fields
        if part["source-id"] in instants and part["transform"] in ("year", "month", "day", "hour")
    ]
    if not periods or engine.time_zone in _UTC:
        return
    after = engine.load(before.name)
    files, reader = (
        Comparison(after, before.state.head(branch), after.state.head(branch)).diff,
        FileReader(engine, after),
    )
    try:
        for path, unit in periods if files.removed and files.added else ():
            period = f"SELECT CAST(date_trunc('{unit}', {quote(*path)}) AS STRING) AS p FROM"
            lost = f"SELECT min(p) FROM ({period} {view('gone')} EXCEPT {period} {view('new')})"
            if first := engine.rows(lost, {"gone": reader.read(files.removed), "new": reader.read(files.added)})[0][0]:
                raise UsageError(
                    f"The partitions of {before.name} are {unit}s in UTC, and the session's zone is {engine.time_zone}."
                    f" Replacing them would also remove rows of the local {unit} from {first}, for which no row was"
                    f" given. Nothing was written. Use overwrite(rows, where=...) with a range of {display(*path)}.",
                    table=before.name,
                )
    finally:
        reader.close()
