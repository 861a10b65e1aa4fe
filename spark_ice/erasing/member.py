"""One table within an erasure: how its rows are judged, what its files are known to hold, and what was done to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame

from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import LoadedTable
from spark_ice.erasing.condition import Condition
from spark_ice.erasing.results import ErasedTable, Holder, HolderKind, Role
from spark_ice.metadata.locations import base_name
from spark_ice.metadata.storage import Storage
from spark_ice.records.model import digest
from spark_ice.verify.search import FileSearch, Finding

if TYPE_CHECKING:
    from spark_ice.erasing.survey import Survey

Test = Callable[[LoadedTable, DataFrame], DataFrame]
"""Adds the column `MATCH` to rows of the table."""


@dataclass(eq=False)
class Member:
    """With a `test`, the condition tells its rows apart, but for those in `doubt`.

    One that `is_opaque` may hold them in any form.
    `ids` are its field ids for the condition's columns. They are `exact` if they are known to be the same columns, and
    not only of the same names. `reads` has the UUIDs of the tables that its rows are made from. `owners` are the views
    whose state or quarantine it is. It `is_active` once it or a table above it was found to hold something.

    `matches` counts the rows to go in each file that was tested. `retired` are the files that a commit has removed.
    `held` has digests of the files that are left with a value. `surveyed` is its last survey.
    """

    handle: TableHandle
    uuid: str
    role: Role
    condition: Condition
    ids: Mapping[str, int]
    test: Test | None = None
    doubt: Test | None = None
    exact: bool = False
    is_opaque: bool = False
    reads: frozenset[str] = frozenset()
    owners: list[Member] = field(default_factory=list)
    is_active: bool = False
    matches: dict[str, int] = field(default_factory=dict)
    retired: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    holders: list[Holder] = field(default_factory=list)
    surveyed: Survey | None = None
    _search: FileSearch | None = None

    def __post_init__(self) -> None:
        self.done = ErasedTable(str(self.handle.name), self.role)

    @property
    def is_derived(self) -> bool:
        return self.role in ("replica", "summary", "reflection", "view", "state")

    def search(self, loaded: LoadedTable) -> FileSearch:
        """It remembers each file that it has read, for as long as the same is sought."""
        if self._search is None or self._search.sought.texts is not self.condition.texts:
            storage = Storage(self.handle.engine.io_properties(self.handle.name.catalog))
            self._search = FileSearch(storage, loaded.state.raw, self.condition.sought(self.ids))
        self._search.describe(loaded.state.raw)
        return self._search

    def forget_matches(self) -> None:
        """For when its `test` has come to mean more rows."""
        self.matches, self.surveyed = {}, None

    def is_hit(self, path: str, finding: Finding) -> bool:
        return finding.has_text or (finding.has_row and self.exact) or self.was_held(path)

    def was_held(self, path: str) -> bool:
        return digest(base_name(path)) in self.condition.held

    def note_held(self, paths: Iterable[str]) -> None:
        self.held |= {digest(base_name(path)) for path in paths}

    def count(self, **more: Any) -> None:
        """Add to the numbers and lists of what was done."""
        self.done = replace(self.done, **{name: getattr(self.done, name) + value for name, value in more.items()})

    def hold(self, kind: HolderKind, message: str, advice: str) -> None:
        hide = self.condition.texts.hidden_in
        if (holder := Holder(self.done.table, kind, hide(message), hide(advice))) not in self.holders:
            self.holders.append(holder)
