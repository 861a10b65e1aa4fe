"""Options of a stage that are more than one value."""

from __future__ import annotations

import datetime as dt
from dataclasses import dataclass
from typing import Any

from spark_ice.audits.model import require_share
from spark_ice.common.durations import parse_duration
from spark_ice.iceberg.state import TableState

TOKEN_SPAN_PROPERTY = "spark-ice.token-span"
_TOKEN_SPAN = dt.timedelta(days=30)


@dataclass(frozen=True)
class Quarantine:
    """Move offending rows to `table` (by default `<name>_quarantine`) and publish the rest.

    If more than `max_share` of the new rows offend, the stage fails as it would without quarantine.
    """

    max_share: float = 0.1
    table: str | None = None

    def __post_init__(self) -> None:
        require_share(self.max_share, "The max_share of a quarantine")


@dataclass(frozen=True)
class Position:
    """A small JSON value that is stored with the publish, under a name: how far a consumer or a stream has come.

    `after` is the snapshot id of the receipt whose value this one follows (None: there is none). If that is not the
    standing receipt at the moment of the commit, another copy got there first and the publish is refused.
    `force` skips that check, for work that replaces whatever is there.
    """

    name: str
    value: Any
    after: int | None
    force: bool = False


def default_token_span(state: TableState) -> dt.timedelta:
    return parse_duration(state.properties.get(TOKEN_SPAN_PROPERTY, _TOKEN_SPAN))
