"""What a derived table stores of how it is made, so that any process can refresh it."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from spark_ice.audits import Audit, from_spec
from spark_ice.audits.model import audit_list
from spark_ice.audits.specs import to_spec
from spark_ice.common.durations import Age
from spark_ice.consumers.pins import pin_age
from spark_ice.derived.target import SourcePosition, TargetPosition
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.loaded import Edit, LoadedTable
from spark_ice.engine.session import Engine
from spark_ice.iceberg.state import MAIN, TableState, millis
from spark_ice.names import TableName
from spark_ice.publish.ledger import Ledger
from spark_ice.publish.receipts import Evidence
from spark_ice.records import keys
from spark_ice.records.model import Json, Record
from spark_ice.wap.options import OnFailure, Quarantine

Strategy = Literal["auto", "incremental", "full"]
Name = tuple[str, ...]
"""The parts of a name. The catalog is empty for the table's own, which each session may call what it likes."""


@dataclass(frozen=True)
class Definition(Record):
    """A view has a `query`, whose names are looked up in `namespace`. Other kinds have their call's `arguments`.

    `unstored` names a part that could not be stored, without which there is no refresh. `analysis` is a digest of the
    view's meaning and its sources' columns, if nothing else went into that meaning.
    """

    kind: Literal["view", "replica", "summary"]
    settings: Mapping[str, str]
    namespace: Name
    sources: tuple[Name, ...] = ()
    query: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    ref: str = MAIN
    audits: tuple[Mapping[str, Any], ...] = ()
    quarantine: Quarantine | None = None
    strategy: Strategy = "auto"
    partition_by: tuple[str, ...] = ()
    sort_by: tuple[str, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)
    pin_ms: int | None = None
    states: tuple[Name, ...] = ()
    unstored: str | None = None
    analysis: str | None = None
    keeps_failed: bool = False
    former_sources: tuple[Name, ...] = ()

    @classmethod
    def of(cls, state: TableState) -> Definition | None:
        return cls.find(state.properties, keys.DEFINITION)

    @classmethod
    def in_force(cls, table: Evidence) -> Definition | None:
        """None also for a table that someone has replaced with their own, since that keeps its properties.

        Where its history no longer tells, it must have the columns of its last publish.
        """
        state = table.state
        if (stored := cls.of(state)) is None or keys.REPLACED in state.properties:
            return stored
        standing = TargetPosition.of(table)
        if standing.unprovable:
            receipts = [one for one in Ledger.read(state, MAIN).receipts if one.positions.get(keys.SOURCE_POSITION)]
            last = receipts[-1].position(keys.SOURCE_POSITION, SourcePosition) if receipts else None
            return stored if last and last.fits(state) else None
        is_unborn = state.head() is None and keys.LEDGER_PREFIX + MAIN not in state.properties
        return stored if standing.receipt or is_unborn else None

    def is_like(self, other: Definition) -> bool:
        """Whether the same call made both, whatever it then found."""
        return self == replace(other, sources=self.sources, states=self.states, analysis=self.analysis)

    def succeeding(self, before: Definition) -> Definition:
        """As it is stored until the last one's state tables are dropped and its sources unpinned."""
        states = tuple(name for name in before.states if name not in self.states)
        sources = tuple(name for name in before.pinned_sources if name not in self.sources)
        if not (states or sources):
            return self
        return replace(self, states=self.states + states, former_sources=sources, analysis=None)

    @property
    def pinned_sources(self) -> tuple[Name, ...]:
        return self.sources + self.former_sources

    def _to_fields(self) -> Json:
        return {key: value for key, value in super()._to_fields().items() if value or key != "former_sources"}

    @property
    def checks(self) -> list[Audit]:
        return [from_spec(spec) for spec in self.audits]

    @property
    def on_failure(self) -> OnFailure:
        return self.quarantine or ("keep" if self.keeps_failed else "discard")

    @property
    def pinning(self) -> dict[str, Any]:
        """As the options `pin` and `pin_for`."""
        return {"pin": False} if self.pin_ms is None else {"pin_for": dt.timedelta(milliseconds=self.pin_ms)}

    def engine(self, engine: Engine, owner: TableName) -> Engine:
        return engine.configured(self.settings, (self.namespace[0] or owner.catalog, *self.namespace[1:]))


def common_parts(
    engine: Engine, owner: TableName, audits: Audit | Sequence[Audit], pin: bool, pin_for: Age
) -> dict[str, Any]:
    """The fields of a definition that every kind takes from its session and its options."""
    specs, age = (
        {index: (audit, to_spec(audit)) for index, audit in enumerate(audit_list(audits))},
        pin_age(pin_for, pin),
    )
    lacking = (
        f"its audit {audit.name} is Python code or holds a DataFrame" for audit, spec in specs.values() if not spec
    )
    return {
        "settings": engine.settings.of_meaning(),
        "namespace": relative(engine.namespace(None), owner),
        "audits": tuple(spec for _, spec in specs.values() if spec),
        "pin_ms": age and millis(age),
        "unstored": next(lacking, None),
    }


def relative(parts: Sequence[str], owner: TableName) -> Name:
    return ("" if parts[0] == owner.catalog else parts[0], *parts[1:])


def absolute(name: Name, owner: TableName) -> TableName:
    return TableName(name[0] or owner.catalog, tuple(name[1:-1]), name[-1])


def store(target: TableHandle, before: LoadedTable | None, definition: Definition) -> None:
    """After the publish, so that a definition whose rows were refused is not kept. Until then the last one holds."""
    text = definition.text()
    if (
        before is None
        or before.state.properties.get(keys.DEFINITION) != text
        or keys.REPLACED in before.state.properties
    ):
        target.edit(lambda _: Edit(properties={keys.DEFINITION: text, keys.REPLACED: None}))
