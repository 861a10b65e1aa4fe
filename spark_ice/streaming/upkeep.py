"""Keeps the files, manifests, snapshots and metadata files of a table that commits often within bounds."""

from __future__ import annotations

import datetime as dt
import logging
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from spark_ice.common.durations import parse_duration
from spark_ice.common.results import Result
from spark_ice.config.model import Settings
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.jvm.uncommitted import expire
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.maintenance.listing import Store
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.state import TableState, now_ms
from spark_ice.procedures import Procedures
from spark_ice.records.model import dump, parse
from spark_ice.streaming.retention import Retention, plan_retention

log = logging.getLogger(__name__)
LAST_RUN_PROPERTY = "spark-ice.upkeep"
_CLEAN_METADATA = "write.metadata.delete-after-commit.enabled"
# Only files of like size are merged. So a row is rewritten a few times in all, however large its table grows.
_SIZE_CLASSES = (256 << 10, 4 << 20, 48 << 20)
_FILES_TO_MERGE = 8
_MOST_FILES_AT_ONCE = 2000
_MOST_MANIFESTS = 120  # Iceberg's appends merge them at 100, unless a table has turned that off


class Upkeep(Settings):
    """After `every_commits` commits: compact, and expire all but the last `keep_snapshots` and the last `keep_for`.

    A table's own `history.expire.*` properties and main's own retention are followed where they keep more.
    """

    every_commits: int = Field(default=25, gt=0)
    keep_snapshots: int = Field(default=50, gt=0)
    keep_for: Annotated[dt.timedelta, BeforeValidator(parse_duration)] | None = None
    compact: bool = True


@dataclass(frozen=True)
class UpkeepResult(Result):
    """`untracked_metadata_files` is counted once, when their clean-up is turned on. Orphan removal deletes them."""

    table: str
    compacted_files: int
    expired_snapshots: int
    untracked_metadata_files: int | None


def upkeep(
    table: TableHandle, policy: Upkeep | None = None, *, force: bool = False, state: TableState | None = None
) -> UpkeepResult | None:
    """Call this after each commit. It returns None until it is due, and with a recent `state` that costs nothing."""
    policy, state = policy or Upkeep(), state or table.load().state
    last = _last_run_ms(state)
    if not force and sum(s.timestamp_ms > last for s in state.ancestors(state.head())) < policy.every_commits:
        return None
    may_delete = state.properties.get("gc.enabled", "true").lower() != "false"
    turns_on = may_delete and _CLEAN_METADATA not in state.properties
    # Noted first, so that a step which keeps failing is not tried again after every batch.
    noted = {LAST_RUN_PROPERTY: dump({"at_ms": now_ms()}), **({_CLEAN_METADATA: "true"} if turns_on else {})}
    table.edit(lambda _: Edit(properties=noted))
    try:
        compacted = _compact(table) if policy.compact else 0
    finally:
        expired = _expire(table, policy) if may_delete else 0
    result = UpkeepResult(str(table.name), compacted, expired, _untracked(table.load()) if turns_on else None)
    log.info("Upkeep of %s compacted %d files and expired %d snapshots.", table.name, compacted, expired)
    if result.untracked_metadata_files:
        message = "%s has %d metadata files that it no longer tracks. `spark-ice maintain` removes them as orphans."
        log.warning(message, table.name, result.untracked_metadata_files)
    return result


def try_upkeep(table: TableHandle, policy: Upkeep | None, state: TableState | None = None) -> None:
    """Upkeep inside a job, where a failure is only a warning. With no policy, nothing."""
    try:
        if policy is not None:
            upkeep(table, policy, state=state)
    except SparkIceError as failure:
        log.warning("The upkeep of %s failed, and is tried again later. No row is affected. %s", table.name, failure)


def _last_run_ms(state: TableState) -> int:
    text = state.properties.get(LAST_RUN_PROPERTY)
    return 0 if text is None else int(parse(text, f"The table property {LAST_RUN_PROPERTY}").get("at_ms", 0))


def _compact(table: TableHandle) -> int:
    loaded, procedures, compacted = table.load(), Procedures(table), 0
    state, head = loaded.state, loaded.state.head()
    if head is None:
        return 0
    target = int(state.properties.get("write.target-file-size-bytes", 512 << 20))
    for limit in sorted({min(size, target // 2) for size in _SIZE_CLASSES}):
        options: dict[str, Any] = {
            "min-file-size-bytes": limit,
            "max-file-size-bytes": 2**62,
            "min-input-files": _FILES_TO_MERGE,
            "max-files-to-rewrite": _MOST_FILES_AT_ONCE,
        }
        is_sorted = bool(state.raw.get("default-sort-order-id"))
        done = procedures.rewrite_data_files(strategy="sort" if is_sorted else None, options=options)
        compacted += done.rewritten_data_files_count
    if state.format_version == 2 and state.snapshots[head].count("total-position-deletes"):
        compacted += procedures.rewrite_position_delete_files().rewritten_delete_files_count
    if not compacted and len(loaded.manifest_authors(head)) > _MOST_MANIFESTS:
        procedures.rewrite_manifests()
    return compacted


def _expire(table: TableHandle, policy: Upkeep) -> int:
    def plan(state: TableState) -> Retention:
        return plan_retention(state, policy.keep_snapshots, policy.keep_for, now_ms())

    table.edit(lambda state: Edit(refs=plan(state).refs))
    loaded = table.load()
    held = {ref.snapshot_id for ref in loaded.state.refs.values()}
    if going := plan(loaded.state).expire - held:
        expire(loaded, going)
    return len(going)


def _untracked(loaded: LoadedTable) -> int | None:
    state, store = loaded.state, Store(loaded)
    folder = state.metadata_location.rpartition("/")[0]
    if not store.can_list(folder):
        return None
    known = {path.rpartition("/")[2] for path in (*state.earlier_metadata, state.metadata_location)}
    names = (file.location.rpartition("/")[2] for file in store.files(folder))
    return sum(name.endswith((".metadata.json", ".metadata.json.gz")) and name not in known for name in names)
