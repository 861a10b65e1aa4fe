"""A model: a view's name, its query and its options, and where they were written."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyspark.sql import DataFrame

from spark_ice.audits import Audit
from spark_ice.audits.model import audit_list
from spark_ice.errors import UsageError
from spark_ice.names import TableName
from spark_ice.views import MaterializeOptions
from spark_ice.views.statements import guarding
from spark_ice.wap.options import OnFailure, Quarantine, failure_policy

Function = Callable[..., DataFrame]
_SPARKS_PLACE = re.compile(r"[;.]? ?\(?\bline (\d+),? pos \d+\)?")


@dataclass(frozen=True)
class Model:
    """`query_line` is where the text of a SQL query begins, and `audit_lines` go by the audits' names."""

    name: TableName
    query: str | Function
    options: MaterializeOptions
    path: Path
    line: int
    query_line: int = 0
    audit_lines: Mapping[str, int] = field(default_factory=dict)

    @property
    def audits(self) -> list[Audit]:
        return audit_list(self.options.get("audits", ()))

    @property
    def place(self) -> str:
        return place(self.path, self.line)

    def place_of(self, failure: BaseException) -> str:
        """The line that a failure is about, as far as it tells."""
        told, line = str(failure), line_in(self.path, failure)
        audit = next((at for name, at in self.audit_lines.items() if f"The audit {name} can't run" in told), None)
        report = getattr(failure, "report", None)
        audit = audit or next((self.audit_lines.get(one.name) for one in getattr(report, "failures", ())), None)
        found = None if told.startswith("The audit ") else _SPARKS_PLACE.search(told)
        if found and isinstance(self.query, str) and int(found[1]) <= self.query.count("\n") + 1:
            line = self.query_line + int(found[1]) - 1
        return place(self.path, audit or line or self.line)


def without_place(message: str) -> str:
    """Spark counts lines from the query's start, and repeats the query."""
    return _SPARKS_PLACE.sub("", message.partition("\n\n== SQL")[0].partition("\n== SQL")[0], count=1)


def place(path: Path, line: int | None = None) -> str:
    shown = os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
    return shown if line is None else f"{shown}:{line}"


def line_in(path: Path, failure: BaseException | None) -> int | None:
    """The last line of that Python file that ran before the failure."""
    while failure is not None:
        lines = [at for frame, at in traceback.walk_tb(failure.__traceback__) if frame.f_code.co_filename == str(path)]
        if lines:
            return lines[-1]
        failure = failure.__cause__ or failure.__context__
    return None


def also_guarded(options: MaterializeOptions, audits: Sequence[Audit], on_failure: OnFailure) -> MaterializeOptions:
    """The options with further audits. Those that were there keep what they do with a bad row."""
    if not audits:
        return options
    own, before = audit_list(options.get("audits", ())), failure_policy(options.get("on_failure", "discard"))
    after, names = failure_policy(on_failure), [audit.name for audit in (*own, *audits)]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"Two audits have the name {repeated[0]}. Give one of them another.")
    if "keep" in (before, after):
        raise UsageError("A model keeps no failed stage, since its next run makes the rows again.")
    groups = [(policy, each) for policy, each in ((before, own), (after, audits)) if isinstance(policy, Quarantine)]
    dropping = [audit.name for policy, each in groups for audit in each if policy.takes(audit)]
    table = next((policy.table for policy, _ in groups if policy.table), None)
    strictest = min((policy for policy, _ in groups), key=lambda policy: policy.max_share, default=None)
    return {**options, **guarding([*own, *audits], dropping, strictest and replace(strictest, table=table))}
