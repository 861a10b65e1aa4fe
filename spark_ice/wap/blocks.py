"""The stages of this process: those whose `with` block is running, and those that a failure left half done."""

from __future__ import annotations

import threading
import warnings
import weakref
from contextlib import suppress

from spark_ice.engine.handle import TableHandle
from spark_ice.errors import SparkIceError
from spark_ice.wap.record import StageRecord
from spark_ice.wap.workspace import Workspace

_running: weakref.WeakKeyDictionary[Workspace, int] = weakref.WeakKeyDictionary()
_left: list[Workspace] = []
_owing: list[Workspace] = []
_lock = threading.Lock()


def enter(stage: Workspace) -> None:
    with _lock:
        _running[stage] = threading.get_ident()


def leave(stage: Workspace) -> None:
    with _lock:
        _running.pop(stage, None)


def warn_if_inside(table: TableHandle, target: str, verb: str) -> None:
    """A write on the table within its stage's block is most likely meant for the stage."""
    with _lock:
        mine = [stage for stage, thread in _running.items() if thread == threading.get_ident()]
    if any((stage.table.name, stage.record.branch.target) == (table.name, target) for stage in mine):
        warnings.warn(
            f"table.{verb} goes straight to {target} of {table.name}, past the audits of the stage whose block this is."
            f" To write to the stage, call stage.{verb}.",
            stacklevel=5,
        )


def discard_later(stage: Workspace) -> None:
    """For a stage that a full disk or an outage kept from being discarded."""
    with _lock:
        _left.append(stage)


def take_back(stage: Workspace, before: StageRecord) -> None:
    """If it fails now, it is tried again when this process next opens a stage of the table."""
    stage.take_back(before)
    with _lock:
        if stage.broken and stage not in _owing:
            _owing.append(stage)


def discard_left(table: TableHandle) -> None:
    with _lock:
        owing = [stage for stage in _owing if stage.table == table]
        due = [stage for stage in _left if stage.table == table]
    for stage in owing:
        with suppress(ValueError):  # another thread was first
            if stage.settle():
                _owing.remove(stage)
    for stage in due:
        with suppress(SparkIceError, ValueError):  # it is tried again with the next stage; or another thread was first
            stage.discard()
            _left.remove(stage)
