"""What each kind of measure stores, how signed rows change that, and how the measure follows from it. Pure SQL text."""

from __future__ import annotations

import re
from dataclasses import dataclass

from pyspark.sql import types as T

from spark_ice.changes import SIGN
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.rowsql import type_sql
from spark_ice.errors import DataError, UsageError
from spark_ice.names import literal, quote

ROWS = "_ice_rows"
APPROXIMATE = "approx_count_distinct"
# A float sum is recomputed once its rounding error may be this many times that of a fresh sum.
_DRIFT_LIMIT = 1024
_CALL = re.compile(
    r"\s*(count|sum|avg|mean|min|max|approx_count_distinct)\s*\(\s*(distinct\b)?(.*)\)\s*", re.IGNORECASE | re.DOTALL
)


@dataclass(frozen=True)
class Measure:
    """`argument` is SQL over a source row; None for `count(*)`."""

    name: str
    function: str
    argument: str | None

    @classmethod
    def parse(cls, name: str, text: str) -> Measure:
        call = _CALL.fullmatch(text) if isinstance(text, str) else None
        if call is None or (call[2] and call[1].lower() != "count"):
            raise not_a_measure(name, text)
        function, argument = call[1].lower().replace("mean", "avg"), call[3].strip()
        if argument == "*" and function == "count" and not call[2]:
            return cls(name, function, None)
        return cls(name, "count_distinct" if call[2] else function, argument)


class NotAMeasure(UsageError):
    """A summary has no state columns for this aggregate."""


def not_a_measure(name: str, text: object) -> NotAMeasure:
    return NotAMeasure(
        f"The measure {name!r} is {text!r}, but must be one count, sum, avg, min, max or approx_count_distinct of one"
        " expression."
    )


@dataclass(frozen=True)
class Additive:
    """A stored column that is the sum of `value` over a group's rows, so that signed rows simply add to it."""

    name: str
    value: str
    type: T.DataType
    signed: bool = True
    is_count: bool = False

    @property
    def delta(self) -> str:
        negated = f"-({self.value})"
        if isinstance(self.type, T.DecimalType) and self.type.precision > 34 and not self.value.startswith("CAST"):
            # Spark's minus rounds a decimal to 34 digits, so a longer one has its sign turned as text.
            text, kind = f"CAST({self.value} AS STRING)", type_sql(self.type)
            turned = f"CAST(IF({self.value} < 0, substr({text}, 2), concat('-', {text})) AS {kind})"
            negated = f"IF(length({text}) > 34, {turned}, {negated})"
        return f"IF({SIGN} > 0, {self.value}, {negated})" if self.signed else self.value

    def total(self, values: str) -> str:
        summed = f"sum({values})"
        if not isinstance(self.type, T.DecimalType):
            return summed
        # Without ANSI mode an overflow is a null, which the next sum would skip.
        return f"IF(count({values}) > 0, {fitted(summed, self.type, self.name)}, NULL)"


@dataclass(frozen=True)
class Argument:
    """One distinct expression that measures aggregate. In queries it is the column `column`."""

    index: int
    sql: str
    type: T.DataType

    @property
    def column(self) -> str:
        return f"_ice_arg{self.index}"

    @property
    def is_float(self) -> bool:
        return isinstance(self.type, T.FloatType | T.DoubleType)

    @property
    def count(self) -> Additive:
        return Additive(f"_ice_count{self.index}", f"IF({self.column} IS NULL, 0L, 1L)", T.LongType(), is_count=True)

    @property
    def sum(self) -> Additive:
        name, column = f"_ice_sum{self.index}", self.column
        if isinstance(self.type, T.DecimalType):
            return Additive(name, column, T.DecimalType(min(38, self.type.precision + 10), self.type.scale))
        if isinstance(self.type, T.LongType):  # the sum may fit a long where a partial sum does not
            return Additive(name, f"CAST({column} AS DECIMAL(20, 0))", T.DecimalType(38, 0))
        kind = T.DoubleType() if self.is_float else T.LongType()
        return Additive(name, f"CAST({column} AS {type_sql(kind)})", kind)

    @property
    def magnitude(self) -> Additive:
        """The sum of the live values' sizes: what a fresh sum's rounding error is proportional to."""
        return Additive(f"_ice_size{self.index}", f"abs({self.sum.value})", T.DoubleType())

    @property
    def churn(self) -> Additive:
        """The sizes of all that passed through the running sum: what its rounding error is proportional to."""
        return Additive(f"_ice_churn{self.index}", f"abs({self.sum.value})", T.DoubleType(), signed=False)

    def drifted(self, retracted: str) -> str:
        """Whether the float sum must be recomputed. A NaN or an infinity can't be subtracted out again."""
        size = self.magnitude.name
        unbounded = f"isnan({size}) OR abs({size}) = CAST('Infinity' AS DOUBLE)"
        return f"IF({unbounded}, {retracted}, {self.churn.name} > {_DRIFT_LIMIT} * {size})"


def fitted(value: str, kind: T.DataType, label: str) -> str:
    message = literal(f"A sum ({label}) does not fit the type {kind.simpleString()}. Cast its argument to a wider one.")
    return f"coalesce(try_cast({value} AS {type_sql(kind)}), {raise_sql(DataError, message)})"


def is_derivable(measure: Measure, argument: Argument | None) -> bool:
    """Whether the measure follows from sums and counts. If not, its own column is its state."""
    if argument is None or measure.function == "count":
        return True
    if measure.function in ("sum", "avg") and not isinstance(argument.type, T.NumericType):
        raise UsageError(f"The measure {measure.name!r} needs a number, not a {argument.type.simpleString()}.")
    if measure.function == "avg" and isinstance(argument.type, T.DecimalType):
        return argument.type.precision <= 27 and argument.type.scale <= 8  # else Spark's division drops digits
    return measure.function in ("sum", "avg")


def finished(measure: Measure, argument: Argument | None) -> str:
    """The measure from the stored columns, with the value and type that Spark's own aggregate gives."""
    if argument is None:
        return ROWS
    if not is_derivable(measure, argument):
        return quote(measure.name)
    count, total = argument.count.name, argument.sum.name
    if measure.function == "count":
        return count
    if measure.function == "avg":
        return f"IF({count} > 0, {average(total, count, argument.type)}, NULL)"
    value = fitted(total, T.LongType(), measure.name) if argument.type == T.LongType() else total
    return f"IF({count} > 0, {value}, NULL)"


def averages_as_double(kind: T.DataType) -> bool:
    """Spark's optimizer averages narrow decimals through doubles too, which shows in how ties are rounded."""
    return not isinstance(kind, T.DecimalType) or kind.precision <= 11


def average(total: str, count: str, kind: T.DataType) -> str:
    """`total / count`, rounded as `avg` of that type rounds it."""
    if not isinstance(kind, T.DecimalType):
        return f"CAST({total} AS DOUBLE) / {count}"
    if averages_as_double(kind):
        unscaled = f"CAST(CAST({total} * {10**kind.scale} AS DECIMAL(38, 0)) AS DOUBLE)"
        return f"CAST({unscaled} / {count} / {10**kind.scale}D AS DECIMAL({kind.precision + 4}, {kind.scale + 4}))"
    # Dividing the whole sum would round twice. The whole part is exact, and the remainder has digits to spare.
    digits, scale = kind.precision - kind.scale, kind.scale
    divisor = f"CAST({count} AS DECIMAL(13, 0))"
    rest = f"CAST({total} % {divisor} AS DECIMAL({13 + scale}, {scale}))"
    whole = f"CAST(({total} - {rest}) / {divisor} AS DECIMAL({digits + 1}, 0))"
    fraction = f"CAST({rest} / {divisor} AS DECIMAL({scale + 5}, {scale + 4}))"
    return f"CAST({whole} + {fraction} AS DECIMAL({kind.precision + 4}, {scale + 4}))"


@dataclass(frozen=True)
class Kept:
    """A measure that can't be subtracted from. Net changed values tell whether its stored value still holds."""

    measure: Measure
    argument: Argument

    @property
    def fresh(self) -> str:
        function = self.measure.function
        return (
            f"count(DISTINCT {self.argument.column})"
            if function == "count_distinct"
            else f"{function}({self.argument.column})"
        )

    def combined(self, label: str) -> tuple[list[str], str, str]:
        """Aggregates over a group's stored row and net changes; then the new value, and whether it is unknown."""
        name, value, function = quote(self.measure.name), self.argument.column, self.measure.function
        old, came, went = (f"_ice_{part}{label}" for part in ("old", "came", "went"))
        if function not in ("min", "max"):
            items = [f"max({name}) AS {old}", f"bool_or({SIGN} <> 0 AND {value} IS NOT NULL) AS {came}"]
            return items, f"coalesce({old}, 0L)" if function == "count_distinct" else old, came
        items = [f"{function}({name}) AS {old}"]
        items += [
            f"{function}(IF({SIGN} {sign} 0, {value}, NULL)) AS {alias}" for sign, alias in ((">", came), ("<", went))
        ]
        best, as_good = ("least", "<=") if function == "min" else ("greatest", ">=")
        unknown = f"{went} {as_good} {old} AND NOT coalesce({came} {as_good} {old}, false)"
        if self.argument.is_float:  # the changed values are grouped, which makes 0.0 of -0.0
            items.append(f"bool_or({value} = 0) AS _ice_zero{label}")
            unknown = f"({unknown}) OR (_ice_zero{label} AND {best}({old}, {came}) = 0)"
        return items, f"{best}({old}, {came})", unknown
