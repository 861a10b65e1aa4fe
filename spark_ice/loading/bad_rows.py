"""Keeps a load's side tables true: each row that it set aside is there once, however often the load was tried."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence

from pyspark.sql import DataFrame

from spark_ice.decoding.files.reader import Rejects, full_path, full_path_sql
from spark_ice.decoding.files.scan import FileScan
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.session import view
from spark_ice.errors import SparkIceError
from spark_ice.names import literal
from spark_ice.publish.receipts import Receipts
from spark_ice.records.keys import DEAD_LETTERS, DEAD_LETTERS_SUFFIX
from spark_ice.records.model import digest
from spark_ice.streaming.dead_letters import DeadLetters
from spark_ice.wap import Stage, write_once
from spark_ice.wap.quarantine import SideTable
from spark_ice.wap.record import StageRecord, records

log = logging.getLogger(__name__)


def letters_table(table: TableHandle) -> TableHandle:
    return TableHandle(table.engine, table.name.sibling(table.name.name + DEAD_LETTERS_SUFFIX))


class Letters:
    """The records that could not be read. Each is filed under its file's content, so a rerun takes their place."""

    def __init__(self, table: TableHandle, files: Sequence[FileScan]) -> None:
        self.side = letters_table(table)
        self._batches = {full_path(one.file): digest(f"load {one.token}") for one in files}
        self._stored: set[str] = set()

    def store(self, rejects: Rejects) -> None:
        """Before the publish, so that a kill between the two loses no record."""
        engine, path = self.side.engine, full_path_sql("file")
        bad = {"bad": functools.reduce(DataFrame.union, rejects.frames)}
        paths = engine.rows(f"SELECT DISTINCT {path} FROM {view('bad')}", bad)
        batches = {path: self._batches[path] for (path,) in paths}
        text = f"""
            SELECT 'load_files' AS stream, concat({path}, IF(line > 0, concat(':', line), '')) AS origin, key,
                payload, reason, current_timestamp() AS failed_at, {literal(batches)}[{path}] AS _ice_batch
            FROM {view("bad")}"""

        def write(stage: Stage) -> None:
            stage.publisher.writes.is_one_call = True
            stage.delete(_among(set(batches.values())))
            stage.append(engine.sql(text, bad))

        DeadLetters(self.side).create()
        write_once(self.side, write)
        self._stored = set(batches.values())

    def clear_outdated(self) -> None:
        """After the publish: an earlier try may have set rows aside that this one could read."""
        whole = set(self._batches.values()) - self._stored
        try:
            is_there = whole and (found := self.side.find()) and DEAD_LETTERS in found.state.properties
            if is_there and self.side.engine.rows(f"SELECT 1 FROM {self.side.name.sql} WHERE {_among(whole)} LIMIT 1"):
                write_once(self.side, lambda stage: stage.delete(_among(whole)))
        except SparkIceError as failure:  # the load itself has landed
            log.warning("%s may keep records that have now been loaded: %s", self.side.name, failure)


def _among(batches: set[str]) -> str:
    return f"_ice_batch IN ({', '.join(map(literal, sorted(batches)))})"


def withdraw_beaten(table: TableHandle, own: StageRecord) -> None:
    """Removes what was quarantined by a try at some of these files that can no longer publish.

    Such rows wait for a rerun with the same tokens, and none comes once another group of files has used one of them.
    """
    loaded = table.load()
    receipts, tried = Receipts(loaded), {tuple(record.tokens): record for record in (*records(loaded.state), own)}
    for tokens, record in tried.items():
        if record.quarantine is None or record.branch.target != own.branch.target or set(tokens).isdisjoint(own.tokens):
            continue
        used = receipts.tokens(tokens)
        snapshots = [loaded.state.snapshots.get(id_) for id_ in {receipt.snapshot_id for receipt in used.values()}]
        is_whole = len(used) == len(tokens) and len(snapshots) == 1
        if used and not (is_whole and (snapshots[0] is None or len(receipts.carried_by(snapshots[0])) == len(tokens))):
            SideTable(table, record, Stage).clear_from(0)
