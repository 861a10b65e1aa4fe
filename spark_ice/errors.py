"""Every error that the kit raises. A message says what failed, the state of the table, and what to do next."""

from __future__ import annotations

from typing import Any


class SparkIceError(Exception):
    """The root of all the kit's errors."""

    exit_status = 3


class ConfigError(SparkIceError):
    """A profile, a job file or the machine (Java, PySpark, jars) is not set up right."""

    exit_status = 2


class UsageError(SparkIceError, ValueError):
    """An argument is wrong. Nothing was changed."""

    exit_status = 2


class TableNotFound(UsageError):
    """The catalog has no such table."""


class TableExists(UsageError):
    """The catalog has a table of that name already."""


class SnapshotNotFound(UsageError):
    """The table has no such snapshot or ref, or none at that time."""


class ServiceError(SparkIceError):
    """A catalog or a store can't be reached, or refuses the request."""


class QueryError(SparkIceError):
    """Spark failed while it ran a statement. The JVM's exception is the cause."""


class DataError(SparkIceError):
    """The data itself can't be taken as it is."""

    exit_status = 1


class DuplicateKey(DataError):
    """A key that must name one row names several."""


class AuditFailed(SparkIceError):
    """A blocking audit found offending rows, so nothing was published. `report` has the details."""

    exit_status = 1

    def __init__(self, message: str, report: Any = None, stage: str | None = None) -> None:
        super().__init__(message)
        self.report = report
        self.stage = stage


class CommitConflict(SparkIceError):
    """Another writer got there first. This commit did not land, so it is safe to run it again."""


class PublishConflict(CommitConflict):
    """The target moved, and the staged work can't safely be put on top of it. `stage` names the kept stage."""

    def __init__(self, message: str, stage: str | None = None) -> None:
        super().__init__(message)
        self.stage = stage


class CheckpointMismatch(SparkIceError):
    """A stream's checkpoint and its table disagree on how far it has come. Going on could skip or double rows."""


class PartialPublish(SparkIceError):
    """Of several tables that publish together, only some did. A rerun with the same token does the rest."""


class CommitStateUnknown(SparkIceError):
    """The catalog did not say whether the commit landed. A rerun with the same token is safe."""


class ReceiptUnprovable(SparkIceError):
    """Outside changes leave it unknown whether an earlier publish is still part of the table."""
