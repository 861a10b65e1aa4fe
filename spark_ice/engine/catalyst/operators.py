"""A query as a tree of a few operators. It is plain data, on which passes can work without asking Spark.

Each column has a name of the form `_c12` that is unique in its query, so no expression needs a qualifier.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

Columns = Mapping[str, T.DataType]
JoinKind = Literal["inner", "left", "semi", "anti", "exists", "single"]


class Unsupported(Exception):
    """The message names the part of a query that has no place in the tree."""


@dataclass(frozen=True, eq=False)
class Formula:
    """An expression over named columns. Equal `text` means equal values. `name` is set if it is just that column."""

    make: Callable[[], Column]
    type: T.DataType
    reads: frozenset[str]
    text: str
    name: str | None = None

    @classmethod
    def of(cls, name: str, kind: T.DataType) -> Formula:
        return cls(lambda: F.col(name), kind, frozenset([name]), name, name)

    @classmethod
    def null(cls, kind: T.DataType) -> Formula:
        return cls(lambda: F.lit(None).cast(kind), kind, frozenset(), f"null {kind.simpleString()}")

    @classmethod
    def call(cls, label: str, make: Callable[..., Column], kind: T.DataType, parts: Sequence[Formula]) -> Formula:
        text = f"{label}({', '.join(part.text for part in parts)})"
        return cls(lambda: make(*(part.column for part in parts)), kind, reads(parts), text)

    @cached_property
    def column(self) -> Column:
        return self.make()


def reads(formulas: Collection[Formula | None]) -> frozenset[str]:
    return frozenset(name for formula in formulas if formula for name in formula.reads)


def passed(columns: Columns) -> dict[str, Formula]:
    return {name: Formula.of(name, kind) for name, kind in columns.items()}


class Operator:
    @property
    def inputs(self) -> Sequence[Operator]:
        return ()

    @property
    def columns(self) -> Columns:
        raise NotImplementedError

    def over(self, *inputs: Operator) -> Operator:
        """The same operator on other inputs."""
        return self

    def walk(self) -> Iterator[Operator]:
        yield self
        for below in self.inputs:
            yield from below.walk()


@dataclass(frozen=True, eq=False)
class Scan(Operator):
    """`picks` maps each column to the table's name for it. `skip_by` is SQL that all rows which matter satisfy."""

    source: str
    picks: Mapping[str, str]
    types: Columns
    skip_by: str = "true"

    @cached_property
    def columns(self) -> Columns:
        return {name: self.types[name] for name in self.picks}


@dataclass(frozen=True, eq=False)
class Constant(Operator):
    rows: DataFrame
    text: str

    @cached_property
    def columns(self) -> Columns:
        return {field.name: field.dataType for field in self.rows.schema}


@dataclass(frozen=True, eq=False)
class Unary(Operator):
    child: Operator

    @property
    def inputs(self) -> Sequence[Operator]:
        return (self.child,)

    @cached_property
    def columns(self) -> Columns:
        return self.child.columns

    def over(self, *inputs: Operator) -> Operator:
        return replace(self, child=inputs[0])


@dataclass(frozen=True, eq=False)
class Filter(Unary):
    condition: Formula


@dataclass(frozen=True, eq=False)
class Project(Unary):
    items: Mapping[str, Formula]

    @cached_property
    def columns(self) -> Columns:
        return {name: item.type for name, item in self.items.items()}


@dataclass(frozen=True, eq=False)
class Explode(Unary):
    """Each row, once for each that `generator` makes of it."""

    generator: Formula
    made: Columns

    @cached_property
    def columns(self) -> Columns:
        return {**self.child.columns, **self.made}


@dataclass(frozen=True, eq=False)
class Call:
    """An aggregate. If a summary can keep it, `measure` is the function there and `argument` what that takes."""

    whole: Formula
    measure: str | None = None
    argument: Formula | None = None


@dataclass(frozen=True, eq=False)
class Aggregate(Unary):
    keys: Sequence[str]
    calls: Mapping[str, Call]

    @cached_property
    def columns(self) -> Columns:
        keys = {key: self.child.columns[key] for key in self.keys}
        return keys | {name: call.whole.type for name, call in self.calls.items()}


@dataclass(frozen=True, eq=False)
class Window(Unary):
    """No window reaches beyond the rows that share these `keys`."""

    keys: Sequence[str]
    items: Mapping[str, Formula]

    @cached_property
    def columns(self) -> Columns:
        return {**self.child.columns, **{name: item.type for name, item in self.items.items()}}


@dataclass(frozen=True, eq=False)
class Top(Unary):
    """ORDER BY, OFFSET and LIMIT."""

    order: Sequence[Formula]
    offset: int = 0
    limit: int | None = None


@dataclass(frozen=True, eq=False)
class Union(Operator):
    """The parts have the same columns."""

    parts: Sequence[Operator]

    @property
    def inputs(self) -> Sequence[Operator]:
        return self.parts

    @cached_property
    def columns(self) -> Columns:
        return self.parts[0].columns

    def over(self, *inputs: Operator) -> Operator:
        return Union(inputs)


@dataclass(frozen=True, eq=False)
class Equality:
    left: Formula
    right: Formula
    takes_nulls: bool


@dataclass(frozen=True, eq=False)
class Join(Operator):
    """`equalities` follow from the condition. An `exists` join adds the column `flag`; a `single` one is a left join
    that fails at a second match."""

    left: Operator
    right: Operator
    kind: JoinKind
    condition: Formula | None = None
    equalities: Sequence[Equality] = ()
    flag: str = ""

    @property
    def inputs(self) -> Sequence[Operator]:
        return (self.left, self.right)

    @cached_property
    def columns(self) -> Columns:
        if self.kind == "exists":
            return {**self.left.columns, self.flag: T.BooleanType()}
        return self.left.columns if self.kind in ("semi", "anti") else {**self.left.columns, **self.right.columns}

    def over(self, *inputs: Operator) -> Operator:
        return replace(self, left=inputs[0], right=inputs[1])

    def mirrored(self, kind: JoinKind) -> Join:
        turned = [Equality(one.right, one.left, one.takes_nulls) for one in self.equalities]
        return Join(self.right, self.left, kind, self.condition, turned)
