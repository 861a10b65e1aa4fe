"""An audit says what to check. Prepared against a table's columns it becomes a check of one of five forms."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal

from pyspark.sql import DataFrame

from spark_ice.audits.batch import Batch, Scope
from spark_ice.common.options import public
from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.errors import UsageError

Severity = Literal["block", "warn"]
Value = bool | float | Decimal | str | bytes | dt.date


@public
@dataclass(frozen=True)
class RowCheck:
    """`violation` is SQL over one row. `proof` tells from the added files' statistics that no row violates it."""

    violation: str
    proof: Callable[[Comparison], bool] | None = None


@dataclass(frozen=True)
class ReferenceCheck:
    """`other` holds the rows referred to; None stands for the staged table itself."""

    columns: Sequence[str]
    other: DataFrame | None
    other_columns: Sequence[str]


@dataclass(frozen=True)
class UniqueCheck:
    columns: Sequence[str]


@dataclass(frozen=True)
class Verdict:
    passed: bool
    message: str
    from_manifests: bool = False


@dataclass(frozen=True)
class MeasureCheck:
    """An aggregate over the new rows, computed in the shared pass."""

    aggregate: str
    judge: Callable[[Any], Verdict]


@dataclass(frozen=True)
class BatchCheck:
    """Anything else. A DataFrame that `run` returns holds the offending rows.

    `plan` gives its query, if it has one, with the given rows in the place of the table's.
    """

    run: Callable[[Batch], Verdict | DataFrame]
    reads_table: bool = True
    plan: Callable[[DataFrame], DataFrame] | None = None


Check = RowCheck | ReferenceCheck | UniqueCheck | MeasureCheck | BatchCheck


@public
@dataclass(frozen=True)
class Audit:
    """`options` are the arguments of the function named `kind` that made it; None if they hold code or data."""

    kind: str
    name: str
    options: Mapping[str, object] | None
    prepare: Callable[[Scope], Check] = field(repr=False, compare=False)
    severity: Severity = "block"
    tolerate: float = 0.0

    def __post_init__(self) -> None:
        if self.severity not in ("block", "warn"):
            raise UsageError(f"The severity of {self.name} must be 'block' or 'warn', not {self.severity!r}.")
        require_share(self.tolerate, f"The tolerated share of {self.name}")

    @property
    def blocking(self) -> bool:
        """Whether a failure stops the publish."""
        return self.severity == "block"


def audit_list(audits: Audit | Iterable[Audit]) -> list[Audit]:
    listed = list(audits) if isinstance(audits, Iterable) else [audits]
    if not all(isinstance(audit, Audit) for audit in listed):
        raise UsageError("audits is a list of audits, such as [audits.not_null('id')].")
    return listed


def require_share(value: float, what: str) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise UsageError(f"{what} must be a number from 0 to 1, not {value!r}.")


def column_list(kind: str, columns: Sequence[str | Sequence[str]]) -> list[str]:
    """`"a", "b"` and `["a", "b"]` mean the same."""
    names: list[Any] = [name for item in columns for name in (item if isinstance(item, list | tuple) else [item])]
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{kind} needs the names of one or more columns.")
    return names


def require_bounds(kind: str, low: Any, high: Any) -> str:
    """The bounds in words."""
    try:
        wrong = (low is None and high is None) or (low is not None and high is not None and low > high)
    except TypeError:
        wrong = True
    if wrong:
        raise UsageError(f"{kind} needs min, max or both, with min at most max; got {low!r} and {high!r}.")
    return f"at most {high}" if low is None else f"at least {low}" if high is None else f"{low} to {high}"
