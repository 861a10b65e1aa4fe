"""Reads the items of a definition: dimensions, measures, partition fields and sort columns.

The statement and the Python call share this, so both take the same forms and give the same errors.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from spark_ice.common.lexer import Cursor, MalformedStatement
from spark_ice.names import find_column, quote
from spark_ice.reflections.definition import FUNCTIONS, NAME, ROW_COUNT, Definition, Dimension, MeasureColumn, Partition

_APPROXIMATE = ("APPROXIMATE COUNT DISTINCT", "APPROX COUNT DISTINCT", "APPROX DISTINCT", "APPROX_DISTINCT", "NDV")
_SPELLINGS = {name.upper(): name for name in FUNCTIONS} | dict.fromkeys(_APPROXIMATE, "approx_count_distinct")
_KNOWN = "COUNT, SUM, AVG, MIN, MAX or APPROXIMATE COUNT DISTINCT"
_TIME_TRANSFORMS = ("year", "month", "day", "hour")


@dataclass
class ParsedDefinition:
    """A definition as it was written. `places` has, for the SQL of each expression, where it stands."""

    name: str
    dimensions: list[Dimension] = field(default_factory=list)
    measures: list[MeasureColumn] = field(default_factory=list)
    partition_by: list[Partition] = field(default_factory=list)
    sort_by: list[str] = field(default_factory=list)
    places: dict[str, tuple[str, int]] = field(default_factory=dict)

    @property
    def definition(self) -> Definition:
        lists = (tuple(self.partition_by), tuple(self.sort_by))
        return Definition(self.name, tuple(self.dimensions), tuple(self.measures), *lists)

    @property
    def expressions(self) -> list[str]:
        return list(
            dict.fromkeys([*(item.sql for item in self.dimensions), *(item.argument for item in self.measures)])
        )

    def fault(self, problem: str, sql: str) -> MalformedStatement:
        return MalformedStatement(f"{problem} Nothing was changed.", *self.places[sql])

    def add_dimension(self, item: Cursor) -> None:
        alias = _alias(item)
        by_day = len(item.tokens) > 2 and item.tokens[-2].word == "BY"
        if by_day:
            item.split_off(-2).expect("BY DAY")
            alias = alias or _alias(item)
        sql, label = self._expression(item, "a dimension")
        name = self._claim(alias or label, item)
        self.dimensions.append(Dimension(name, sql, by_day))

    def add_measure(self, item: Cursor) -> None:
        alias = _alias(item)
        if call := _call(item):
            function, item = call
            sql, label = self._expression(item, "a column or an expression")
            self._keep(alias or f"{label}_{function}", function, sql, item)
            return
        functions = _functions(item) or ["sum", "count"]
        alias = alias or _alias(item)
        sql, label = self._expression(item, "a measure")
        for function in functions:
            self._keep(f"{alias or label}_{function}", function, sql, item)

    def add_partition(self, item: Cursor) -> None:
        if len(item.tokens) < 2:
            self.partition_by.append(Partition(self._dimension(item)))
            return
        at, transform = item.position, item.name("a dimension or a transform").lower().removesuffix("s")
        sized = transform in ("bucket", "truncate")
        if not sized and transform not in _TIME_TRANSFORMS:
            raise item.fault("Expected a dimension, or year, month, day, hour, bucket or truncate of one.", at)
        arguments = item.items()
        item.finish("',' or ')'")
        sizes = [
            part for part in arguments if len(part.tokens) == 1 and re.fullmatch(r"[1-9]\d{0,8}", part.tokens[0].text)
        ]
        if len(sizes) != sized or len(arguments) != 1 + sized:
            raise item.fault(f"Expected {transform}({'size, ' if sized else ''}dimension).", at)
        column = self._dimension(next(part for part in arguments if part not in sizes))
        self.partition_by.append(Partition(column, transform, int(sizes[0].tokens[0].text) if sized else None))

    def add_sort(self, item: Cursor) -> None:
        self.sort_by.append(self._dimension(item))

    def _keep(self, name: str, function: str, sql: str, item: Cursor) -> None:
        if sql == "*" and function != "count":
            raise item.fault("Only COUNT takes '*'.")
        if sql not in ("*", "1") or function != "count":  # every reflection counts its rows
            self.measures.append(MeasureColumn(self._claim(name, item), function, sql))

    def _expression(self, item: Cursor, what: str) -> tuple[str, str]:
        """Its SQL, and a name made of its words."""
        if not item.tokens:
            raise item.expected(what)
        first, last = item.tokens[0], item.tokens[-1]
        if first is last and first.name:
            sql, label = quote(first.name), first.name
        else:
            sql = item.text[first.start : last.end]
            label = "_".join(re.findall(r"[^\W_]+", sql)).lower()[:60] or "value"
        self.places.setdefault(sql, (item.text, first.start))
        return sql, label

    def _claim(self, name: str, item: Cursor) -> str:
        taken = [ROW_COUNT, *(known.name for known in self.dimensions), *(known.name for known in self.measures)]
        if name.lower() in map(str.lower, taken):
            raise item.fault(f"The reflection already has a column {name!r}. Leave this out, or name it with AS.")
        if name.lower().startswith("_ice_"):
            raise item.fault("Names that start with _ice_ are the kit's own. Give this another name with AS.")
        return name

    def _dimension(self, item: Cursor) -> str:
        at, names = item.position, [known.name for known in self.dimensions]
        wanted = item.name("the name of a dimension")
        item.finish("',' or ')'")
        if (found := find_column(wanted, names)) is None:
            raise item.fault(f"{wanted!r} is not one of the dimensions ({', '.join(names)}).", at)
        return found


def reflection_name(cursor: Cursor) -> str:
    at = cursor.position
    if cursor.at("USING DIMENSIONS") or cursor.at("USING MEASURES"):
        raise cursor.expected("the reflection's name")
    name = cursor.name("the reflection's name")
    if not NAME.fullmatch(name):
        raise cursor.fault("A reflection's name has up to 100 letters, digits and inner underscores.", at)
    return name


def _alias(item: Cursor) -> str | None:
    if len(item.tokens) < 3 or item.tokens[-2].word != "AS":
        return None
    tail = item.split_off(-2)
    tail.expect("AS")
    return tail.name("a name")


def _call(item: Cursor) -> tuple[str, Cursor] | None:
    """`sum(total)`, as opposed to `total (SUM)`."""
    if item.last_group() != 1 or (function := _SPELLINGS.get(item.tokens[0].word)) is None:
        return None
    arguments = Cursor(item.text, item.tokens[1:]).items()
    if arguments and all(_words(argument) in _SPELLINGS for argument in arguments):
        return None  # a column named like a function: count (SUM)
    if len(arguments) != 1:
        raise item.fault(f"{function} takes one argument here.")
    if arguments[0].at("DISTINCT"):
        raise arguments[0].fault("For an exact distinct count, make the column a dimension.")
    return function, arguments[0]


def _functions(item: Cursor) -> Sequence[str]:
    """The list of functions that ends the item, if there is one."""
    if not (opened := item.last_group()):
        return ()
    before, bracket = item.tokens[opened - 1 : opened + 1]
    listed = Cursor(item.text, item.tokens[opened:]).items()
    is_spaced_name = before.name is not None and before.end < bracket.start and before.word not in ("IN", "AND", "OR")
    is_aliased = opened > 1 and item.tokens[opened - 2].word == "AS"
    if not (is_spaced_name or is_aliased or before.text == ")" or any(_words(part) in _SPELLINGS for part in listed)):
        return ()  # a call, as in abs(total), or a bracket, as in total * (1 - discount)
    if not listed:
        raise item.fault(f"Expected {_KNOWN}.", bracket.end)
    for part in listed:
        if _words(part) not in _SPELLINGS:
            raise part.expected(_KNOWN)
    item.split_off(opened)
    return list(dict.fromkeys(_SPELLINGS[_words(part)] for part in listed))


def _words(item: Cursor) -> str:
    return " ".join(token.word for token in item.tokens)
