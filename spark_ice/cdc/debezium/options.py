"""What the user says about a topic's events."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from spark_ice.cdc.debezium.codecs import Codec
from spark_ice.cdc.debezium.columns import from_declaration
from spark_ice.common.options import public
from spark_ice.errors import ConfigError

_CHOICES = {
    "undeclared": ("ask", "literal"),
    "order_by": ("position", "offset", "row"),
    "toast_nulls": ("ask", "unchanged", "null"),
}


@public
@dataclass(frozen=True, kw_only=True)
class Format:
    """How to read one topic.

    Attributes:
        keys: The columns that name a row. By default, the fields of the record's key.
        columns: Each column's type and encoding, such as `"decimal(10,2) as base64"`. Events without schemas need
            them; with schemas they override.
        skip: Columns to leave out. They are not decoded.
        undeclared: `"literal"` states that the other columns of events without schemas are what they seem in JSON.
        order_by: `"offset"` orders each key's events as Kafka holds them, for events that carry no position.
            `"row"` orders those at one position of MySQL by their row numbers, which a compressed transaction repeats.
        placeholder: The connector's `unavailable.value.placeholder`.
        toast_nulls: What a null means in an update that lacks the old row, for the types whose unchanged TOAST values
            PostgreSQL's connector sends as null: `"unchanged"`, or `"null"`. By default such an event is refused.
    """

    keys: Sequence[str] = ()
    columns: Mapping[str, str] = field(default_factory=dict)
    skip: Sequence[str] = ()
    undeclared: Literal["ask", "literal"] = "ask"
    order_by: Literal["position", "offset", "row"] = "position"
    placeholder: str = "__debezium_unavailable_value"
    toast_nulls: Literal["ask", "unchanged", "null"] = "ask"

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if getattr(self, name) not in allowed:
                raise ConfigError(f"{name} must be {' or '.join(map(repr, allowed))}, not {getattr(self, name)!r}.")
        if not re.fullmatch(r"(?s)hex:([0-9a-fA-F]{2})+|(?!hex:).+", self.placeholder):
            raise ConfigError("The placeholder for unchanged values can't be empty, and after hex: it takes bytes.")
        for name in ("keys", "skip"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, (getattr(self, name),))
        _ = self.declared

    @cached_property
    def declared(self) -> dict[str, Codec]:
        """The encoding of each column in `columns`."""
        return {name: from_declaration(name, text) for name, text in self.columns.items()}
