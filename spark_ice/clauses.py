"""The WHEN clauses of a merge. Conditions and values are SQL over the aliases `target` and `source`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

__all__ = [
    "UPSERT",
    "Clause",
    "matched_delete",
    "matched_update",
    "not_matched_by_source_delete",
    "not_matched_by_source_update",
    "not_matched_insert",
]


@dataclass(frozen=True)
class Clause:
    """With no `values`, an update or insert takes every column that the source and the table share."""

    when: Literal["MATCHED", "NOT MATCHED", "NOT MATCHED BY SOURCE"]
    action: Literal["UPDATE", "DELETE", "INSERT"]
    values: Mapping[str, str] | None = None
    where: str | None = None


def matched_update(values: Mapping[str, str] | None = None, *, where: str | None = None) -> Clause:
    return Clause("MATCHED", "UPDATE", values, where)


def matched_delete(*, where: str | None = None) -> Clause:
    return Clause("MATCHED", "DELETE", None, where)


def not_matched_insert(values: Mapping[str, str] | None = None, *, where: str | None = None) -> Clause:
    return Clause("NOT MATCHED", "INSERT", values, where)


def not_matched_by_source_update(values: Mapping[str, str], *, where: str | None = None) -> Clause:
    return Clause("NOT MATCHED BY SOURCE", "UPDATE", values, where)


def not_matched_by_source_delete(*, where: str | None = None) -> Clause:
    return Clause("NOT MATCHED BY SOURCE", "DELETE", None, where)


UPSERT = (matched_update(), not_matched_insert())
