"""A job's log for a person: a pipeline's progress while it runs, and then a table."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from typing_extensions import Self

from spark_ice.cli.output import print_table, print_text
from spark_ice.common.results import counted, printable
from spark_ice.config import redact

Event = Mapping[str, Any]


class TextLog:
    """`write` takes the events of the JSON log, from any thread."""

    def __init__(self) -> None:
        self._lock, self._console = threading.Lock(), Console()
        self._bar: Progress | None = None
        self._building: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def write(self, event: Event) -> None:
        kind, outcome = event["event"], event.get("result") or event.get("report")
        with self._lock:
            if kind == "planned":
                self._start(event["tables"])
            elif kind in ("building", "table"):
                self._advance(event)
            elif isinstance(outcome, Mapping) and "dry_run" in outcome and "tables" in outcome:
                self._stop()
                self._summarize(outcome)
            if kind == "failed":
                self._stop()
            elif kind == "waiting":
                self._say(f"The next run is at {event['until']}.")
            elif kind == "applied":
                self._say("\n".join(f"{event['time']} {_applied(table)}" for table in event["tables"]))
            elif "message" in event:
                self._say(f"{kind}: {event['message']}")
            elif kind == "ran" and event["kind"] != "pipeline":
                self._say(f"The {event['kind']} job ran in {event['seconds']:.1f} s.")

    def _start(self, tables: int) -> None:
        self._stop()
        if self._console.is_terminal:
            names = TextColumn("{task.description}", markup=False)
            columns = (SpinnerColumn(), BarColumn(20), MofNCompleteColumn(), TimeElapsedColumn(), names)
            self._bar, self._building = Progress(*columns, console=self._console, transient=True), []
            self._bar.add_task("", total=tables)
            self._bar.start()

    def _advance(self, event: Event) -> None:
        has_ended, others = event["event"] == "table", [name for name in self._building if name != event["table"]]
        self._building = others if has_ended else [*others, event["table"]]
        if self._bar:
            self._bar.update(self._bar.task_ids[0], advance=has_ended, description=printable(", ".join(self._building)))

    def _summarize(self, run: Event) -> None:
        if run["dry_run"]:
            print_table(("table", "would be", "why"), ((t["table"], t["mode"], _note(t)) for t in run["tables"]))
            return
        rows = ((t["table"], t["mode"], f"{t['rows']:,}", f"{t['seconds']:.1f} s", _note(t)) for t in run["tables"])
        print_table(("table", "mode", "rows written", "time", "note"), rows)

    def _say(self, text: str) -> None:
        print_text(redact(text))

    def _stop(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


class CheckLog(TextLog):
    """For `--check`, whose faults are in the job's error."""

    def __init__(self, job: Path) -> None:
        super().__init__()
        self._job = job

    def _summarize(self, run: Event) -> None:
        if run["ok"]:
            checked = [table for table in run["tables"] if table["mode"] not in ("skipped", "removed")]
            for table in (table for table in run["tables"] if table not in checked):
                self._say(f"{table['table']} was not checked: {table['reason']}.")
            self._say(f"{self._job} is a valid pipeline job, with {counted(len(checked), 'table')} checked.")


def _applied(table: Event) -> str:
    events = counted(table["upserts"] + table["deletes"] + table["truncates"], "event")
    lag = [] if table["lag"] is None else [f"{table['lag']:,.1f} s behind the database"]
    return f"{table['table']}: {', '.join([events, *lag, *table['schema_changes']])}"


def _note(table: Event) -> str:
    if failure := table["failure"]:
        return ", ".join(filter(None, (failure["error"], *failure["audits"], failure["file"])))
    aside = [f"{counted(table['quarantined'], 'row')} set aside"] if table["quarantined"] else []
    return redact("; ".join([table["reason"], *aside, *table["warnings"]]))
