"""Every column type with its awkward values, in Spark's order, so that a model can compare them by their ranks."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

FORMATS = ("parquet", "orc", "avro")


@dataclass(frozen=True)
class ColumnType:
    """`levels` ascend, and the SQL constants within one are equal. `bound` makes a Python value of a level's text."""

    sql: str
    levels: tuple[tuple[str, ...], ...]
    partitions: tuple[str, ...] = ()
    shown: str = "CAST({} AS string)"
    is_ordered: bool = True
    bound: Callable[[str], object] | None = None
    formats: tuple[str, ...] = FORMATS
    iceberg: Callable | None = None


def cast(kind, texts, partitions=(), **facts):
    levels = tuple(tuple(f"CAST('{one}' AS {kind})" for one in level.split("=")) for level in texts.split(", "))
    return ColumnType(kind, levels, partitions, **facts)


def raw(kind, items, partitions=(), **facts):
    data = sorted(item if isinstance(item, bytes) else item.encode() for item in items)
    return ColumnType(kind, tuple((f"CAST(X'{one.hex()}' AS {kind})",) for one in data), partitions, "hex({})", **facts)


def built(kind, constants, **facts):
    return ColumnType(kind, tuple((f"CAST({one} AS {kind})",) for one in constants), **facts)


NUMBERS = ("k", "bucket(3, k)", "truncate(10, k)")
TIMES = ("k", "bucket(3, k)", "years(k)", "months(k)", "days(k)")
INSTANTS = (
    "0001-01-01 00:00:00, 1582-10-10 12:00:00, 1899-12-31 23:59:59.999999, 1969-12-31 23:59:58.000001,"
    " 1970-01-01 00:00:00, 1970-01-01 00:00:01, 2024-03-10 02:30:00.000001, 2024-03-10 02:30:00.000999,"
    " 2024-03-11 00:00:00, 2262-04-12 00:00:00, 9999-12-31 23:59:59.999999"
)
SHORT_TEXTS = ("", " ", "A", "a", "a\x00", "a'b\\", "a~", "a\xe9", "b", "~~", "\x7f", "\xe9", "\uff21", "\U0001f600")
LONG_TEXTS = ("a" * 16 + "b", "a" * 16 + "c", "z" * 1100, "z" * 1100 + "y", "\U0010ffff" * 17, "a\uffff", "a\U00010000")
NINES = "9" * 28 + "." + "9" * 10
UUIDS = [f"{first}-0000-4000-8000-{last:012x}" for first in ("00000000", "7fffffff", "80000000") for last in (0, 255)]

TYPES = {
    "boolean": cast("boolean", "false, true", ("k",)),
    "int": cast("int", "-2147483648, -2147483647, -11, -1, 0, 5, 10, 2147483647", NUMBERS, bound=int),
    "bigint": cast("bigint", f"{-(2**63)}, -2147483649, -1, 0, 7, {2**53 + 1}, {2**63 - 1}", NUMBERS, bound=int),
    "float": cast("float", "-Infinity, -3.4028235E38, -0.0=0.0, 1.4E-45, 0.1, Infinity, NaN"),
    "double": cast("double", "-Infinity, -1.5, -0.0=0.0, 4.9E-324, 100, 1.7976931348623157E308, Infinity, NaN"),
    "decimal": cast("decimal(9,2)", "-9999999.90, -1.28, -0.01, 0, 1.28, 10, 9999999.99", NUMBERS, bound=Decimal),
    "wide decimal": cast("decimal(38,10)", f"-{NINES}, -1, 0, 0.0000000001, 1, {NINES}", NUMBERS[:2], bound=Decimal),
    "date": cast(
        "date",
        "0001-01-01, 1582-10-04, 1582-10-10, 1582-10-15, 1583-01-01, 1969-12-31, 1970-01-01, 2024-02-29, 9999-12-31",
        TIMES,
        bound=dt.date.fromisoformat,
    ),
    "timestamp": cast("timestamp", INSTANTS, (*TIMES, "hours(k)")),
    "timestamp_ntz": cast("timestamp_ntz", INSTANTS, (*TIMES, "hours(k)")),
    "string": raw("string", SHORT_TEXTS, ("k", "bucket(3, k)", "truncate(1, k)")),
    "long string": raw("string", (*LONG_TEXTS, "a", "\uff21"), ("bucket(3, k)", "truncate(2, k)")),
    "bad UTF-8": raw("string", ("a", "b", "\xe9", "\ufffd", "\U0001f600", b"a\x80", b"\x80", b"\xc3", b"\xff")),
    "binary": raw("binary", (b"", b"\x00", b"\x7f", b"\x80", b"\xff" * 17, b"\xff" * 18), ("bucket(3, k)",)),
    "fixed": raw("binary", (b"\0\0", b"\x7f\xff", b"\x80\0", b"\xff\xff"), iceberg=lambda t: t.FixedType.ofLength(2)),
    "uuid": raw("string", UUIDS, iceberg=lambda types: types.UUIDType.get()),
    "array": built("array<double>", ("array()", "array(NULL)", "array(1)", "array(1, 2)", "array(double('NaN'))")),
    "struct": built("struct<a: int, b: string>", ("(NULL, NULL)", "(NULL, 'a')", "(1, NULL)", "(1, '\uff21')")),
    "map": built("map<int, double>", ("map()", "map(1, NULL)", "map(1, 0D)", "map(1, -0D, 2, 1)"), is_ordered=False),
    "variant": built(
        "variant",
        [f"parse_json('{text}')" for text in ("null", "1", '"1"', "1.5", '{"a": [1]}', "[]")],
        shown="to_json({})",
        is_ordered=False,
        formats=("parquet",),
    ),
}
