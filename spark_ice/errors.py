"""Every error that the kit raises. A message says what failed, the state of the table, and what to do next.

The facts in a message are attributes too, so that no caller has to read its text. One that is not known is None.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from spark_ice.audits import AuditReport


class SparkIceError(Exception):
    """The root of all the kit's errors. `table` is the full name of the table that the error is about."""

    exit_status = 3

    def __init__(self, *message: object, table: object = None) -> None:
        super().__init__(*message)
        self.table: str | None = None if table is None else str(table)


class ConfigError(SparkIceError):
    """A profile, a job file, a stored record or the machine (Java, PySpark, jars) is not as it must be."""

    exit_status = 2


class UsageError(SparkIceError, ValueError):
    """An argument is wrong. Nothing was changed."""

    exit_status = 2


class WrongCall(UsageError, TypeError):
    """A call lacks an argument, or has one too many. Like Python's own error for that, it is a TypeError."""


class UnknownOption(WrongCall, ConfigError):
    """A call has no option named `option`. `nearest` is the one that was probably meant.

    It is a ConfigError too, since the options of a profile or a policy are also the keys of its file.
    """

    def __init__(self, message: str, option: str | None = None, nearest: str | None = None) -> None:
        super().__init__(message)
        self.option = option
        self.nearest = nearest


class TableNotFound(UsageError):
    """The catalog has no such table."""


class TableExists(UsageError):
    """The catalog has a table of that name already."""


class SnapshotNotFound(UsageError):
    """The table has no such snapshot or ref, or none at that time. `point` is the id, name or time that was sought."""

    def __init__(self, message: str, *, table: object = None, point: object = None) -> None:
        super().__init__(message, table=table)
        self.point = point


class ServiceError(SparkIceError):
    """A catalog or a store can't be reached, or refuses the request."""


class SparkStopped(SparkIceError):
    """Spark's JVM is gone, so this process can do no more. A rerun with the same token is safe."""


class QueryError(SparkIceError):
    """Spark failed while it ran a statement. The JVM's exception is the cause."""


class DataError(SparkIceError):
    """The data itself can't be taken as it is. `path`, `line` and `column` say where."""

    exit_status = 1

    def __init__(
        self,
        message: str,
        *,
        table: object = None,
        path: str | None = None,
        line: int | None = None,
        column: str | None = None,
    ) -> None:
        super().__init__(message, table=table)
        self.path = path
        self.line = line
        self.column = column


class DuplicateKey(DataError):
    """A key that must name one row names several. `key` is its columns and their values, as JSON text."""

    def __init__(self, message: str, *, table: object = None, key: str | None = None) -> None:
        super().__init__(message, table=table)
        self.key = key


class AuditFailed(SparkIceError):
    """A blocking audit found offending rows, so nothing was published. `report` has the details of `stage`.

    After a load, `path` names its files.
    """

    exit_status = 1

    def __init__(
        self,
        message: str,
        report: AuditReport | None = None,
        stage: str | None = None,
        *,
        table: object = None,
        path: str | None = None,
    ) -> None:
        super().__init__(message, table=table)
        self.report = cast("AuditReport", report)  # the kit always gives one
        self.path = path
        self.stage = stage


class CommitConflict(SparkIceError):
    """Another writer got there first. This commit did not land, so it is safe to run it again."""


class PublishConflict(CommitConflict):
    """The target moved, and the staged work can't safely be put on top of it.

    `stage` names the stage if it is kept, and `reason` is the message without the advice about it. `can_redo` is true
    where writing the same rows to a new stage may succeed; it is false where another copy of the job took them.
    """

    def __init__(
        self,
        message: str,
        stage: str | None = None,
        *,
        table: object = None,
        reason: str | None = None,
        can_redo: bool = False,
    ) -> None:
        super().__init__(message, table=table)
        self.stage = stage
        self.reason = reason or message
        self.can_redo = can_redo or stage is not None


class CheckpointMismatch(SparkIceError):
    """A `stream`'s `checkpoint` and its table disagree on how far it has come. Going on could skip or double rows."""

    def __init__(
        self, message: str, *, table: object = None, stream: str | None = None, checkpoint: str | None = None
    ) -> None:
        super().__init__(message, table=table)
        self.stream = stream
        self.checkpoint = checkpoint


class PartialPublish(SparkIceError):
    """Of several tables that publish together, `published` did and `waiting` did not. A rerun does the rest."""

    def __init__(self, message: str, *, published: Sequence[str] = (), waiting: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.published = tuple(published)
        self.waiting = tuple(waiting)


class CommitStateUnknown(SparkIceError):
    """The catalog did not say whether the commit landed. A rerun with the same token is safe."""


class ReceiptUnprovable(SparkIceError):
    """Outside changes leave it unknown whether the publish of a `token` or `position` is still part of the table."""

    def __init__(
        self, message: str, *, table: object = None, token: str | None = None, position: str | None = None
    ) -> None:
        super().__init__(message, table=table)
        self.token = token
        self.position = position
