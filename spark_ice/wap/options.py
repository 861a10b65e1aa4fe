"""The options of a stage."""

from __future__ import annotations

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from spark_ice.audits.model import Audit, require_share
from spark_ice.common.durations import Age, parse_duration
from spark_ice.common.options import public, require_choice
from spark_ice.iceberg.state import TableState
from spark_ice.records import keys
from spark_ice.records.model import Flag

_TOKEN_SPAN = dt.timedelta(days=30)


@public
@dataclass(frozen=True)
class Quarantine:
    """Move offending rows to `table` (by default `<name>_quarantine`) and publish the rest.

    If more than `max_share` of the new rows offend, the stage fails as it would without quarantine. With `only`, just
    the audits of these names move rows; the others judge what is left, and fail the stage.
    """

    max_share: float = 0.1
    table: str | None = None
    only: Sequence[str] | None = None

    def __post_init__(self) -> None:
        require_share(self.max_share, "The max_share of a quarantine")
        if self.only is not None:
            object.__setattr__(self, "only", (self.only,) if isinstance(self.only, str) else tuple(self.only))

    def takes(self, audit: Audit) -> bool:
        """Whether the rows that fail this audit are moved. It commits nothing."""
        return audit.blocking and (self.only is None or audit.name in self.only)


@dataclass(frozen=True)
class Position:
    """A small JSON value that is stored with the publish, under a name: how far a consumer or a stream has come.

    `after` is the snapshot id of the receipt whose value this one follows (None: there is none). If that is not the
    standing receipt at the moment of the commit, another copy got there first and the publish is refused.
    `force` skips that check, for work that replaces whatever is there. `starts_over` says that this work takes
    the place of all earlier work under the name.
    """

    name: str
    value: object
    after: int | None
    force: Flag = False
    starts_over: bool = False


OnFailure = Literal["keep", "discard", "quarantine"] | Quarantine


class LifecycleOptions(TypedDict, total=False):
    """How a stage remembers its token, whom it names, and what it does when it meets others."""

    token_span: Age | None
    on_conflict: Literal["retry", "fail"]
    owner: str | None
    replace: bool


class _Publishing(LifecycleOptions, total=False):
    tag: str | None
    on_failure: OnFailure
    publish: bool


class _Guarded(_Publishing, total=False):
    audits: Audit | Sequence[Audit]
    token: str | Sequence[str] | None


class WapOptions(LifecycleOptions, total=False):
    """The further options of `Table.wap`."""

    allow_schema_change: bool
    position: Position | None


class GroupOptions(_Publishing, WapOptions, total=False):
    """The options of `Lake.wap`, which hold for each of its stages."""

    name: str | None
    target: str


class AdoptOptions(_Guarded, total=False):
    """The options of the stage through which a branch is adopted."""

    name: str | None
    allow_schema_change: bool


class ConsumeOptions(_Guarded, total=False):
    """The options of the stage that a consumer writes to."""

    allow_schema_change: bool
    target: str


class WriteOptions(_Guarded, total=False):
    """The options of a write that may `evolve` the table. They mean what they do in `Table.wap`."""

    name: str | None
    target: str
    position: Position | None


class StageOptions(WriteOptions, total=False):
    """The options of a single write. They mean what they do in `Table.wap`."""

    allow_schema_change: bool


def failure_policy(on_failure: OnFailure) -> Literal["keep", "discard"] | Quarantine:
    if not isinstance(on_failure, Quarantine):
        require_choice("on_failure, unless it is a Quarantine,", on_failure, ("keep", "discard", "quarantine"))
    return Quarantine() if on_failure == "quarantine" else on_failure


def quarantine_of(on_failure: OnFailure) -> Quarantine | None:
    return policy if isinstance(policy := failure_policy(on_failure), Quarantine) else None


def default_token_span(state: TableState) -> dt.timedelta:
    return parse_duration(state.properties.get(keys.TOKEN_SPAN, _TOKEN_SPAN))
