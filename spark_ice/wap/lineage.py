"""Keeps `_last_updated_sequence_number` true through a squash, on tables of format version 3.

A row inherits that number from the commit that adds its file, but a rewrite that carries the row over writes the number
into the new file. So a row that one staged write added and the next carried would keep the number of a staged snapshot,
and a reader that asks for all rows since the last number it saw could miss it.
"""

from __future__ import annotations

from spark_ice.changes import SIGN, ChangeSet, net
from spark_ice.iceberg.state import TableState
from spark_ice.operations.writes import Destination
from spark_ice.wap.calls import Action
from spark_ice.wap.row_delta import touch_rows


def correction(state: TableState, base: int | None, head: int) -> Action | None:
    """The write after which the stage's own rows inherit their number again; None if they all do."""
    commits = (state.between(base, head) or []) if state.format_version >= 3 else []
    carries = [at for at, c in enumerate(commits) if c.count("deleted-data-files") and c.count("added-data-files")]
    if not carries or not any(commit.count("added-data-files") for commit in commits[: carries[-1]]):
        return None
    if state.properties.get("write.spark.accept-any-schema", "").lower() == "true":  # Spark can't UPDATE such a table
        return None

    def touch(to: Destination) -> None:
        with ChangeSet(to.engine, to.table, base, head) as changes:
            touch_rows(to, net(to.engine, changes.signed).where(f"{SIGN} > 0").drop(SIGN))

    return touch
