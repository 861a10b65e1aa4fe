"""What a run did to one table, and what may be kept of a failure."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, replace
from typing import Literal

from spark_ice import errors
from spark_ice.audits import AuditReport
from spark_ice.common.results import Result, counted
from spark_ice.config import redact
from spark_ice.derived import SyncResult
from spark_ice.iceberg.state import TableState
from spark_ice.wap.record import PublishNote

Mode = Literal["noop", "incremental", "full", "loaded", "streamed", "failed", "skipped", "removed"]
UNFINISHED = ("failed", "skipped")
_LONGEST = 400
# Their messages are about names, settings and services. Any other may quote a row's value.
_WITHOUT_VALUES = (
    errors.ConfigError,
    errors.ServiceError,
    errors.SparkStopped,
    errors.CommitStateUnknown,
    errors.CheckpointMismatch,
    errors.ReceiptUnprovable,
)
_OTHER_NAMES = re.compile("Did you mean|Its columns are")  # after a pivot, columns are named by values
_SPARKS_CLASS = re.compile(r"\[([A-Z]+(?:[_.][A-Z]+)+)\] ")


@dataclass(frozen=True)
class Failure(Result):
    """A failure without any value of a row. `error` is its class, and `file` the data file or model at fault."""

    error: str
    message: str
    audits: tuple[str, ...] = ()
    file: str | None = None
    exit_status: int = errors.SparkIceError.exit_status

    @classmethod
    def of(cls, failure: BaseException, file: str | None = None) -> Failure:
        """`file` counts where the failure names none. It commits nothing."""
        if isinstance(summary := getattr(failure, "summary", None), Failure):
            return summary
        report, audits = getattr(failure, "report", None), dict[str, str]()
        for found in report.failures if isinstance(report, AuditReport) else ():
            audits[found.name] = counted(found.offending, "offending row") if found.offending else found.status
        message = "; ".join(f"{name}: {verdict}" for name, verdict in audits.items()) or _told(failure)
        if isinstance(failure, errors.DataError | errors.AuditFailed) and failure.path:
            file = failure.path + (f":{line}" if (line := getattr(failure, "line", None)) else "")
        status = failure.exit_status if isinstance(failure, errors.SparkIceError) else cls.exit_status
        names = tuple(map(_short, list(audits)[:10]))
        return cls(type(failure).__name__, _short(message), names, file and _short(file), status)

    def __str__(self) -> str:
        return f"{self.error}: {self.message}" + (f" ({self.file})" if self.file else "")


@dataclass(frozen=True)
class TableRun(Result):
    """What a run did to a table. `rows` counts those that it wrote, and `warnings` are the audits that only warned.

    `inputs` are the tables, files or topics that it read. After a failure, `reason` is the error's whole message.
    """

    table: str
    mode: Mode
    reason: str = ""
    rows: int = 0
    quarantined: int = 0
    seconds: float = 0
    inputs: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    failure: Failure | None = None


def failed(table: object, failure: BaseException, file: str | None = None) -> TableRun:
    told = str(failure) if isinstance(failure, errors.SparkIceError) else f"{type(failure).__name__}: {failure}"
    return TableRun(str(table), "failed", redact(told), failure=Failure.of(failure, file))


def synced(result: SyncResult, state: TableState, before: int | None, inputs: tuple[str, ...]) -> TableRun:
    """`before` is where the table's main was when the run began."""
    run = TableRun(result.target, result.mode, result.reason, inputs=inputs)
    history = () if result.mode == "noop" else state.ancestors(result.snapshot_id)
    for commit in itertools.takewhile(lambda commit: commit.id != before, history):
        note = PublishNote.of(commit)
        warnings = AuditReport.restore(note.report).warnings if note and note.report else ()
        run = replace(
            run,
            rows=run.rows + commit.count("added-records") * (commit.operation != "replace"),
            quarantined=run.quarantined + (note.quarantined if note else 0),
            warnings=(*run.warnings, *(f"{one.name}: {one.message}" for one in warnings)),
        )
    return run


def together(earlier: TableRun | None, later: TableRun) -> TableRun:
    """Two batches, or two attempts, as one. An attempt that ends well makes up for one that did not."""
    if earlier is None:
        return later
    return replace(
        earlier if later.mode == "noop" and earlier.mode not in UNFINISHED else later,
        rows=earlier.rows + later.rows,
        quarantined=earlier.quarantined + later.quarantined,
        seconds=round(earlier.seconds + later.seconds, 3),
        inputs=later.inputs or earlier.inputs,
    )


def beside(other: TableRun | None, run: TableRun) -> TableRun:
    """A table's outcome once `run` has ended too. The `other` had different work, so its failure stands."""
    if other is None or other.failure is None or run.failure is not None:
        return run
    return replace(run, mode=other.mode, reason=other.reason, failure=other.failure)


def _told(failure: BaseException) -> str:
    if isinstance(failure, _WITHOUT_VALUES) or _is_about_names(failure):
        return _OTHER_NAMES.split(str(failure))[0]
    if isinstance(failure, errors.DataError):
        return "The data was refused. The job's log has the message."
    if isinstance(failure, errors.CommitConflict):
        return "Another writer got there first."
    known = _SPARKS_CLASS.search(str(failure)) if isinstance(failure, errors.SparkIceError) else None
    return f"{f'[{known[1]}] ' if known else ''}The job's log has the message."


def _is_about_names(failure: BaseException) -> bool:
    """The kit's own refusal, or that of Spark's analyzer."""
    cause = failure.__cause__
    if not isinstance(failure, errors.UsageError):
        return False
    return cause is None or type(cause).__name__ in ("AnalysisException", "ParseException") or _is_about_names(cause)


def _short(text: str) -> str:
    text = " ".join(redact(text).split())
    return text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "..."
