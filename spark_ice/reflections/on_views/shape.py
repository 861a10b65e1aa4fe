"""The joins of a reflection, and whether a query's are the same, or leave out only what changes no row."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from spark_ice.engine.catalyst.expressions import Expr, Index
from spark_ice.engine.catalyst.joins import Flat, Joins
from spark_ice.reflections.matching import NoFit

# Two values of these types that compare as equal are the same, so one can stand for the other.
_IDENTICAL = ("int", "bigint", "string", "date", "timestamp", "timestamp_ntz", "boolean", "binary")
_MOST_PAIRINGS = 24
Key = Mapping[str, frozenset[int]]
"""A table's columns that its join sets equal, each with the other tables that have an equal column."""


@dataclass(frozen=True)
class Proved:
    """By the tables' places: those whose key is `unique`, and whether each row of `root` is in the join just once."""

    root: int | None = None
    unique: Collection[int] = ()
    lossless: bool = False


class Shape:
    """In `flat`, and in a query that is put in its terms, one column stands for all that a join makes equal."""

    def __init__(self, joins: Joins) -> None:
        self.tables = joins.tables
        self._place = {column.identity: at for at, table in enumerate(self.tables) for column in table.columns}
        self._columns = {column.identity: column for table in self.tables for column in table.columns}
        self._as_they_are = joins.column_swaps(list(self._columns.values()))
        self._plain = joins.flat(self.tables, self._as_they_are)
        self._equal = _classes(filter(None, map(self._equated, self._plain.where)))
        self._merged = joins.column_swaps([self._columns[min(self._equal.get(one, {one}))] for one in self._columns])
        self.flat = joins.flat(self.tables, self._merged)
        self._rest = [
            pair for pair in zip(self._plain.where, self.flat.where, strict=True) if not self._equated(pair[0])
        ]

    def pairings(self, query: Joins) -> Iterator[tuple[int, ...]]:
        """The ways to give each of the query's tables the place of a like one. A table may be joined twice."""
        choices = [
            [at for at, own in enumerate(self.tables) if (own.relation.uuid, own.is_optional) == like]
            for like in ((table.relation.uuid, table.is_optional) for table in query.tables)
        ]
        distinct = (places for places in itertools.product(*choices) if len(set(places)) == len(places))
        return itertools.islice(distinct, _MOST_PAIRINGS)

    def in_its_terms(self, query: Joins, places: Sequence[int], proved: Proved) -> Expr:
        """The query's expressions, with the filters that the reflection has not applied. Raises NoFit."""
        layout, used = list(self.tables), set(places)
        for table, at in zip(query.tables, places, strict=True):
            layout[at] = table
        plain, merged = query.flat(layout, self._as_they_are), query.flat(layout, self._merged)
        theirs = _classes(filter(None, map(self._equated, plain.where)))
        for group in self._equal.values():
            within = {column for column in group if self._place[column] in used}
            if len(within) > 1 and not within <= theirs.get(min(within), set()):
                raise NoFit(f"the query does not join on {' = '.join(str(self._columns[one]) for one in within)}")
        self._require_same_left_joins(merged, places)
        if left_out := set(range(len(self.tables))) - used:
            self._require_idle(left_out, proved)
        applied = [own for plain, own in self._rest if self._read(plain) <= used]
        given = Index(merged.expressions.catalyst, merged.where)
        if missing := [condition for condition in applied if given.find(condition) is None]:
            raise NoFit(f"it only has the rows where {missing[0]}")
        known = Index(merged.expressions.catalyst, applied)
        # Spark tests the conditions on one table before it joins, and so those may guard the others.
        pairs = sorted(zip(plain.where, merged.where, strict=True), key=lambda pair: len(self._read(pair[0])) > 1)
        return merged.filtered_by(
            [own for plain, own in pairs if not self._is_joined_on(plain) and known.find(own) is None]
        )

    def keys(self, root: int) -> dict[int, Key]:
        """For each table that can be reached from the root, the columns by which it is first reached."""
        found: dict[int, Key] = {at: self._left_key(at) for at, table in enumerate(self.tables) if table.is_optional}
        reached = {root}
        while nearest := {at: key for at in self._inner - reached if (key := self._inner_key(at, reached))}:
            found, reached = found | nearest, reached | nearest.keys()
        return {at: key for at, key in found.items() if key}

    def conditions_on(self, at: int) -> list[Expr]:
        """Those that read no other table."""
        return [plain for plain, _ in self._rest if self._read(plain) <= {at}]

    @property
    def _inner(self) -> set[int]:
        return {at for at, table in enumerate(self.tables) if not table.is_optional}

    def _require_same_left_joins(self, query: Flat, places: Sequence[int]) -> None:
        for theirs, at in zip(query.on, places, strict=True):
            ours, catalyst = self.flat.on[at], query.expressions.catalyst
            for one, other in ((ours, theirs), (theirs, ours)) if ours or theirs else ():
                known = Index(catalyst, one)
                if any(known.find(condition) is None for condition in other):
                    raise NoFit(f"the query joins {self.tables[at].relation.name} in another way")

    def _require_idle(self, left_out: set[int], proved: Proved) -> None:
        used = set(range(len(self.tables))) - left_out
        keys = {} if proved.root is None else self.keys(proved.root)
        is_whole = proved.lossless and proved.root in used and set(proved.unique) >= keys.keys()
        # A table that the query keeps must still be found by its key, or it might repeat rows there.
        reached = {proved.root}
        while more := {
            at
            for at in (used & self._inner) - reached
            if all(by & reached for by in keys.get(at, {"": frozenset()}).values())
        }:
            reached |= more
        filtered = {at for plain, _ in self._rest for at in self._read(plain)}
        for at in sorted(left_out):
            is_idle = self.tables[at].is_optional and at in proved.unique and at not in filtered
            if not (is_idle or (is_whole and reached >= used & self._inner)):
                name = self.tables[at].relation.name
                raise NoFit(f"the query leaves out {name}, and that join is not proved to keep each row once")
        if any(not self._read(condition) <= used for at in used for condition in self._plain.on[at]):
            raise NoFit("the query leaves out a table that one of its left joins rests on")

    def _inner_key(self, at: int, reached: set[int]) -> Key:
        own = (column for column in self.tables[at].columns if column.identity in self._equal)
        others = {c.name: frozenset(self._place[one] for one in self._equal[c.identity]) - {at} for c in own}
        return {name: tables for name, tables in others.items() if tables & reached}

    def _left_key(self, at: int) -> Key:
        sides = (
            pair for one in self._plain.on[at] if one.kind == "EqualTo" for pair in (one.children, one.children[::-1])
        )
        return {
            own.name: frozenset(self._read(other))
            for own, other in sides
            if own.kind == "AttributeReference"
            and self._read(own) == {at}
            and at not in self._read(other)
            and _is_exact(own)
        }

    def _read(self, condition: Expr) -> set[int]:
        return {self._place[column.identity] for column in condition.columns}

    def _is_joined_on(self, condition: Expr) -> bool:
        pair = self._equated(condition)
        return pair is not None and pair[1] in self._equal.get(pair[0], ())

    def _equated(self, condition: Expr) -> tuple[int, int] | None:
        """The two columns, if it sets a column of one inner table equal to one of another."""
        if condition.kind != "EqualTo" or any(side.kind != "AttributeReference" for side in condition.children):
            return None
        left, right = condition.children
        places = {self._place.get(left.identity), self._place.get(right.identity)}
        is_join = len(places) == 2 and places <= self._inner and left.type == right.type and _is_exact(left)
        return (left.identity, right.identity) if is_join else None


def _is_exact(column: Expr) -> bool:
    return column.type in _IDENTICAL or column.type.startswith("decimal")


def _classes(pairs: Iterator[tuple[int, int]]) -> dict[int, set[int]]:
    """For each column, all that the equalities make equal to it."""
    found: dict[int, set[int]] = {}
    for pair in pairs:
        group = set(pair).union(*(found.get(column, ()) for column in pair))
        found |= dict.fromkeys(group, group)
    return found
