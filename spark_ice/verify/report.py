"""What a verification returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from spark_ice.common.results import Result
from spark_ice.metadata.faults import brief
from spark_ice.metadata.manifests import Entry
from spark_ice.metadata.types import Schema
from spark_ice.verify.rules import RULES

SEVERITIES = ("error", "warning", "info")


@dataclass(frozen=True)
class Finding(Result):
    """One broken rule. An error means that some reader fails or returns wrong rows."""

    rule: str
    severity: str
    path: str
    message: str
    expected: str
    found: str
    action: str
    snapshots: tuple[int, ...] = ()
    refs: tuple[str, ...] = ()
    _stands_for: int = field(default=1, repr=False)  # more than one, if it counts findings that are not listed
    _vanished: bool = field(default=False, repr=False)  # the file is gone, which a concurrent expiry could explain
    _shows_loss: bool = field(default=False, repr=False)  # readers don't fail, but files seem to have dropped out


@dataclass(frozen=True)
class NotChecked(Result):
    """Something that was left out. Nothing is known about it."""

    what: str
    path: str
    reason: str
    _stands_for: int = field(default=1, repr=False)


@dataclass(frozen=True)
class Recovery(Result):
    """A way back to an intact state. The verifier only prints `call`; it never runs it."""

    ref: str | None
    snapshot_id: int | None
    metadata_location: str | None
    call: str | None
    gives_up: str
    lost_snapshots: tuple[int, ...] = ()


@dataclass(frozen=True)
class Report(Result):
    """`ok` says that no error was found; `complete` that nothing at this depth was left out.

    `rows` and `checksum` describe the live rows of `snapshot_id`. They are set at depth `rows`, if all could be read.
    """

    table: str
    metadata_location: str
    depth: str
    findings: tuple[Finding, ...] = ()
    not_checked: tuple[NotChecked, ...] = ()
    snapshot_id: int | None = None
    snapshots: tuple[int, ...] = ()
    rows: int | None = None
    checksum: str | None = None
    recovery: tuple[Recovery, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)
    compared_with_spark: bool = False
    _refs: tuple[str, ...] = field(default=(), repr=False, compare=False)
    _schema: Schema | None = field(default=None, repr=False, compare=False)
    _live_files: Callable[[], Iterator[Entry]] | None = field(default=None, repr=False, compare=False)

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def ok(self) -> bool:
        return not self.errors

    @property
    def complete(self) -> bool:
        return not self.not_checked

    @property
    def verdict(self) -> str:
        """`sound`, `not fully checked`, `suspect` (it reads, but files seem to have dropped out of it) or `broken`."""
        if not self.ok:
            return "broken"
        if any(finding._shows_loss for finding in self.findings):
            return "suspect"
        return "sound" if self.complete else "not fully checked"

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, "verdict": self.verdict, **super().to_dict()}

    def _repr_html_(self) -> str:
        from spark_ice.verify.fragments import notebook, report_html

        return notebook(report_html(self))


Note = Finding | NotChecked


def _maker(severity: str) -> Callable[..., Finding]:
    def make(rule: str, path: str, subject: str, expected: object, found: object, action: str = "") -> Finding:
        wanted, seen = brief(expected, 400), brief(found, 400)
        message = f"{brief(subject, 400)}: expected {wanted}, found {seen}"
        return Finding(rule, severity, path, message, wanted, seen, action or RULES[rule].action)

    return make


error, warning, info = map(_maker, SEVERITIES)


def loss(rule: str, path: str, subject: str, expected: object, found: object) -> Finding:
    """A warning that may be the only trace of lost rows or deletes."""
    return replace(warning(rule, path, subject, expected, found, RULES["A-DELTA"].action), _shows_loss=True)
