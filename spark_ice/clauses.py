"""The WHEN clauses of a merge. Conditions and values are SQL over the aliases `target` and `source`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from spark_ice.common.options import public

__all__ = [
    "UPSERT",
    "Clause",
    "matched_delete",
    "matched_update",
    "not_matched_by_source_delete",
    "not_matched_by_source_update",
    "not_matched_insert",
]


@public
@dataclass(frozen=True)
class Clause:
    """With no `values`, an update or insert takes every column that the source and the table share."""

    when: Literal["MATCHED", "NOT MATCHED", "NOT MATCHED BY SOURCE"]
    action: Literal["UPDATE", "DELETE", "INSERT"]
    values: Mapping[str, str] | None = None
    where: str | None = None


@public
def matched_update(values: Mapping[str, str] | None = None, *, where: str | None = None) -> Clause:
    """Set columns of a row that the source has too; with no `values`, all that the two share."""
    return Clause("MATCHED", "UPDATE", values, where)


@public
def matched_delete(*, where: str | None = None) -> Clause:
    """Delete a row that the source has too."""
    return Clause("MATCHED", "DELETE", None, where)


@public
def not_matched_insert(values: Mapping[str, str] | None = None, *, where: str | None = None) -> Clause:
    """Insert a row of the source that the table lacks."""
    return Clause("NOT MATCHED", "INSERT", values, where)


@public
def not_matched_by_source_update(values: Mapping[str, str], *, where: str | None = None) -> Clause:
    """Set columns of a row that the source lacks."""
    return Clause("NOT MATCHED BY SOURCE", "UPDATE", values, where)


@public
def not_matched_by_source_delete(*, where: str | None = None) -> Clause:
    """Delete a row that the source lacks."""
    return Clause("NOT MATCHED BY SOURCE", "DELETE", None, where)


UPSERT = (matched_update(), not_matched_insert())
