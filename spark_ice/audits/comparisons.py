"""SQL that compares a column with a user's constant, where neither is rounded to fit the other.

Spark would cast both to one type, which can round either, and it compares some mismatches as null, which passes.
"""

from __future__ import annotations

import decimal
from collections.abc import Sequence
from decimal import Decimal

from pyspark.sql import types as T

from spark_ice.audits.model import Value
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.names import literal

_EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def exceeds(engine: Engine, column: str, kind: T.DataType, sign: str, bound: Value) -> str:
    """That the column lies below (`<`) or above (`>`) the bound."""
    if not isinstance(kind, T.IntegralType | T.DecimalType):
        return f"{column} {sign} {_constant(engine, kind, bound)}"
    number = _number(kind, bound)
    nearest = _held(kind, number, decimal.ROUND_CEILING if sign == "<" else decimal.ROUND_FLOOR)
    if nearest is None:  # the bound lies beyond every value of the type
        return f"{column} IS NOT NULL" if (sign == "<") == (number > 0) else "false"
    return f"{column} {sign} {_exact_literal(kind, nearest)}"


def is_none_of(engine: Engine, column: str, kind: T.DataType, values: Sequence[Value]) -> str:
    if isinstance(kind, T.IntegralType | T.DecimalType):
        numbers = [_number(kind, value) for value in values]
        constants = [_exact_literal(kind, n) for n in numbers if _held(kind, n, decimal.ROUND_FLOOR) == n]
    else:
        constants = [_constant(engine, kind, value) for value in values]
    return f"{column} NOT IN ({', '.join(constants)})" if constants else f"{column} IS NOT NULL"


def _number(kind: T.DataType, value: Value) -> Decimal:
    """A float counts as the decimal that it is written as."""
    try:
        if not (number := Decimal(str(value))).is_nan():
            return number
    except decimal.InvalidOperation:
        pass
    raise UsageError(f"{value!r} is not a value of the type {kind.simpleString()}.")


def _held(kind: T.IntegralType | T.DecimalType, number: Decimal, rounding: str) -> Decimal | None:
    """The nearest number in that direction with the column's scale; None if the column can't hold that."""
    if not number.is_finite() or number.adjusted() > 40:
        return None
    if isinstance(kind, T.DecimalType):
        rounded = number.quantize(Decimal(1).scaleb(-kind.scale), rounding, _EXACT)
        return rounded if rounded.copy_abs() < 10 ** (kind.precision - kind.scale) else None
    rounded = number.quantize(Decimal(1), rounding, _EXACT)
    return rounded if -(2**63) <= rounded < 2**63 else None


def _exact_literal(kind: T.DataType, number: Decimal) -> str:
    return (
        f"CAST({literal(format(number, 'f'))} AS {kind.simpleString()})"
        if isinstance(kind, T.DecimalType)
        else f"{int(number)}L"
    )


def _constant(engine: Engine, kind: T.DataType, value: Value) -> str:
    name = kind.simpleString()
    if isinstance(value, str) and name != "string":
        converted = f"try_cast({literal(value)} AS {name})"
        cut = f"try_cast({literal(value)} AS timestamp_ntz) <> CAST({converted} AS timestamp_ntz)"
        if engine.rows(f"SELECT {converted} IS NULL OR {cut if name == 'date' else 'false'}")[0][0]:
            raise UsageError(f"{value!r} is not a value of the type {name}.")
        return converted
    if name == "string" and not isinstance(value, str):
        raise UsageError(f"The column holds strings, and {value!r} is not one.")
    if getattr(value, "tzinfo", True) is None and name == "timestamp":
        raise UsageError(f"The time {value!s} has no zone, and the column holds instants.")
    # As a double, 0.1 differs from the 0.1 that a float column holds.
    return f"CAST({literal(value)} AS FLOAT)" if name == "float" else literal(value)
