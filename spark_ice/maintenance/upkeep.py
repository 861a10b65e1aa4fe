"""Runs maintenance under an `Upkeep`, for a job that tidies its own table."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import dataclass

from spark_ice.common.results import Result
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.maintenance.listing import Store
from spark_ice.errors import SparkIceError
from spark_ice.iceberg.state import TableState, now_ms
from spark_ice.maintenance.executor import execute
from spark_ice.maintenance.orphans import untracked_metadata
from spark_ice.maintenance.policy import STEPS, Policy, Upkeep
from spark_ice.maintenance.results import StepResult
from spark_ice.maintenance.steps import Run
from spark_ice.maintenance.turns import CalledOff, Turn
from spark_ice.metadata.locations import parent
from spark_ice.records import keys
from spark_ice.records.model import Record

log = logging.getLogger(__name__)
_FAILED = "The upkeep of %s failed, and is tried again later. %s"


@dataclass(frozen=True)
class UpkeepNote(Record):
    """When upkeep last began."""

    at_ms: int = 0


@dataclass(frozen=True)
class UpkeepResult(Result):
    """`untracked_metadata_files` is counted once, when their clean-up is turned on. Orphan removal deletes them."""

    steps: tuple[StepResult, ...]
    untracked_metadata_files: int | None


def run_upkeep(
    table: TableHandle,
    upkeep: Upkeep,
    state: TableState | None = None,
    *,
    force: bool = False,
    turn: Turn | None = None,
) -> UpkeepResult | None:
    """Call this after each commit. It returns None until it is due, and with a recent `state` that costs nothing."""
    if not force and not is_due(state or table.load().state, upkeep):
        return None
    state = table.load().state
    run = Run(table, upkeep.policy(Policy.stored(state)), dry_run=False, upkeep=upkeep, turn=turn)
    # Each commit before this step may leave a metadata file that the table no longer tracks.
    (metadata,) = execute(run, state, STEPS[:1])
    # Noted before the long steps, so that one which keeps failing is not tried again after every batch.
    with run.between_batches():
        table.edit(lambda _: Edit(properties={keys.UPKEEP: UpkeepNote(now_ms()).text()}))
    steps = (metadata, *execute(run, state, STEPS[1:]))
    if metadata.status == "done":
        with suppress(CalledOff), run.between_batches():  # or a batch's new metadata file would count
            return UpkeepResult(steps, _untracked(table.load()))
    return UpkeepResult(steps, None)


def try_upkeep(
    table: TableHandle,
    upkeep: Upkeep | None,
    state: TableState | None = None,
    *,
    force: bool = False,
    turn: Turn | None = None,
) -> None:
    """Upkeep inside a job, which logs what it did and where a failure is only a warning. With None, nothing."""
    try:
        result = run_upkeep(table, upkeep, state, force=force, turn=turn) if upkeep else None
    except SparkIceError as failure:
        log.warning(_FAILED, table.name, failure)
        return
    if result is None:
        return
    for step in result.steps:
        if step.error:
            log.warning(_FAILED, table.name, f"{step.step}: {step.error}")
        elif step.status == "done":
            log.info("Upkeep of %s, %s: %s.", table.name, step.step, step.reason)
    if result.untracked_metadata_files:
        message = "%s has %d metadata files that it no longer tracks. `spark-ice maintain` removes them as orphans."
        log.warning(message, table.name, result.untracked_metadata_files)


def is_due(state: TableState, upkeep: Upkeep) -> bool:
    last = UpkeepNote.find(state.properties, keys.UPKEEP) or UpkeepNote()
    return sum(commit.timestamp_ms > last.at_ms for commit in state.ancestors(state.head())) >= upkeep.every_commits


def _untracked(loaded: LoadedTable) -> int | None:
    store, folder = Store(loaded), parent(loaded.state.metadata_location)
    return untracked_metadata(loaded.state, store.files(folder)) if store.can_list(folder) else None
