"""What `verify` and `tree` return."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from spark_ice.common.results import Result
from spark_ice.metadata.faults import brief
from spark_ice.metadata.manifests import Entry
from spark_ice.metadata.types import Schema
from spark_ice.verify.rulebook import RULES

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
    _stands_for: int = field(default=1, repr=False)
    _vanished: bool = field(default=False, repr=False)
    _shows_loss: bool = field(default=False, repr=False)

    @property
    def stands_for(self) -> int:
        """One, unless this finding counts others of its kind that are not listed."""
        return self._stands_for

    @property
    def vanished(self) -> bool:
        """Whether the file is gone, which a concurrent expiry could explain."""
        return self._vanished

    @property
    def shows_loss(self) -> bool:
        """Whether files seem to have dropped out of the table, though readers don't fail."""
        return self._shows_loss


@dataclass(frozen=True)
class NotChecked(Result):
    """Something that was left out. Nothing is known about it."""

    what: str
    path: str
    reason: str
    _stands_for: int = field(default=1, repr=False)

    @property
    def stands_for(self) -> int:
        """One, unless this entry counts others of its kind that are not listed."""
        return self._stands_for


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
    def refs(self) -> tuple[str, ...]:
        """The branches and tags at `snapshot_id`. They are known from depth `manifests`, if all could be read."""
        return self._refs

    @property
    def schema(self) -> Schema | None:
        """The schema in which `checksum` was taken; None unless every row was read."""
        return self._schema

    def live_files(self) -> Iterator[Entry]:
        """The data and delete files that gave `checksum`; none unless every row was read. It commits nothing."""
        return self._live_files() if self._live_files else iter(())

    @property
    def errors(self) -> tuple[Finding, ...]:
        """The findings that make some reader fail or return wrong rows."""
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def ok(self) -> bool:
        """Whether no error was found."""
        return not self.errors

    @property
    def complete(self) -> bool:
        """Whether nothing at this depth was left out."""
        return not self.not_checked

    @property
    def verdict(self) -> Literal["sound", "not fully checked", "suspect", "broken"]:
        """`sound`, `not fully checked`, `suspect` (it reads, but files seem to have dropped out of it) or `broken`."""
        if not self.ok:
            return "broken"
        if any(finding.shows_loss for finding in self.findings):
            return "suspect"
        return "sound" if self.complete else "not fully checked"

    def to_dict(self) -> dict[str, object]:
        """The report as plain values that `json.dumps` takes, with `ok` and `verdict`."""
        return {"ok": self.ok, "verdict": self.verdict, **super().to_dict()}

    def _repr_html_(self) -> str:
        return notebook_html(self)


@dataclass(frozen=True)
class Node(Result):
    """One part of a table, such as a snapshot or a file. `omitted` counts the children that were left out."""

    kind: str
    name: str
    facts: tuple[str, ...] = ()
    children: tuple[Node, ...] = ()
    omitted: int = 0
    path: str | None = None


@dataclass(frozen=True)
class Tree(Result):
    """A table from its metadata file, the `root`, down to its data files."""

    root: Node

    def _repr_html_(self) -> str:
        return notebook_html(self)


@functools.singledispatch
def notebook_html(result: Result) -> str:
    """A result's display. The renderer, which imports the results, registers its own here."""
    return Result._repr_html_(result)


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
