"""The encodings of Debezium's values, each with the Spark SQL that undoes it.

An expression gives NULL for a value that it can't decode exactly, and never fails its query, so that one bad record
can be set aside. None depends on the session's time zone or ANSI mode.
"""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pyspark.sql import types as T

from spark_ice.decoding import scalars
from spark_ice.decoding.sql import let, lost, matches, named_struct, replace
from spark_ice.names import literal, quote

Sql = Callable[[str], str]

PER_SECOND = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}
_FIRST_MICROS, _LAST_MICROS = -62135596800_000000, 253402300799_999999  # the years 1 and 9999
_FIRST_DAY, _LAST_DAY = -719162, 2932896
# PostgreSQL's driver has numbers for infinity, which Debezium's releases take for microseconds or for milliseconds.
_INFINITE_COUNTS = f"9223372036825200000, {2**63 - 1}", f"-9223372036832400000, {-(2**63)}L"
_INFINITE_MILLIS = ", 9223372036825200", ", -9223372036832400"
_INFINITE_TEXTS = (
    r"infinity|(?:\+[0-9]{9}-|\+294247-01-10T04:00:25|-5877611-06-21).*",
    r"-infinity|(?:-[0-9]{9}-|-290308-12-21T19:59:27|-5877611-06-22).*",
)
_INFINITE_DAYS = "2146033979, -2147472692", "-2147472691"  # overflowed counts, all outside PostgreSQL's range
_PLAIN_NUMBER = r"[+-]?[0-9]+(?:\.[0-9]*)?"
_LIMB = 10**15
_UNFIT_NUMBER = "it has more digits than that holds, before or after the point, or is no number"
NUMBER_TAG = "#"  # no character of base64


@dataclass(frozen=True)
class Codec:
    """`wire` is the type in which Spark's JSON parser reads a value, and `decode` turns that into `type`.

    Attributes:
        spelled: The codec to use where each JSON number can be had as text, behind `NUMBER_TAG`.
        fallback: The codec to use if the table already has the column in that one's type.
        vanishes: PostgreSQL's connector sends an unchanged TOAST value of this type as null, not as a placeholder.
        marks_arrays: It does have a placeholder for arrays of this type.
        cut: The codec to use where digits below a microsecond may be dropped.
        uncast: The codec whose values this one casts to another type.
        refuses: What is wrong with a value that it can't decode.
    """

    wire: T.DataType
    type: T.DataType
    decode: Sql = str
    spelled: Codec | None = None
    fallback: Codec | None = None
    vanishes: bool = False
    marks_arrays: bool = False
    cut: Codec | None = None
    uncast: Codec | None = None
    refuses: str = "it is out of that type's range, or is not encoded as its schema or declaration says"

    def fails(self, value: str) -> str:
        return "false" if self.decode(value) == value else lost(value, self.decode(value))

    def is_placeholder(self, value: str, placeholder: str) -> str | None:
        """The condition that the database left this value out as unchanged; None for types that it never leaves out."""
        if self.uncast:
            return self.uncast.is_placeholder(value, placeholder)
        raw = bytes.fromhex(placeholder[4:]) if placeholder.startswith("hex:") else placeholder.encode()
        placeholder, wire = raw.decode(errors="replace"), self.wire
        texts = [placeholder, base64.b64encode(raw).decode(), raw.hex(), f'{{"{placeholder}":"{placeholder}"}}']
        as_uuid = uuid.UUID(bytes=hashlib.md5(raw, usedforsecurity=False).digest(), version=3)
        if isinstance(wire, T.StringType) and isinstance(self.type, T.StringType | T.BinaryType):
            return f"{value} IN ({', '.join(map(literal, texts))})"
        if isinstance(wire, T.MapType):
            return f"map_keys({value}) = {literal([placeholder])}"
        if isinstance(wire, T.ArrayType) and isinstance(wire.elementType, T.StringType):
            return f"{value} IN ({', '.join(literal([text]) for text in (*texts, str(as_uuid)))})"
        if isinstance(wire, T.ArrayType) and isinstance(wire.elementType, T.IntegerType | T.LongType):
            return f"{value} = CAST({literal(memoryview(raw).cast('b').tolist())} AS {wire.simpleString()})"
        return None


def plain(kind: T.DataType) -> Codec:
    return Codec(kind, kind, marks_arrays=isinstance(kind, T.StringType | T.IntegerType | T.LongType))


def only_null(kind: T.DataType) -> Codec:
    """For a column whose encoding is not known. Its nulls must still reach the table."""
    return Codec(T.StringType(), kind, lambda _: "NULL", vanishes=isinstance(kind, T.ArrayType | T.StructType))


def binary(encoding: str = "base64") -> Codec:
    def decode(value: str) -> str:
        return f"try_to_binary({value}, {literal(encoding)})"

    return Codec(T.StringType(), T.BinaryType(), decode, marks_arrays=True, refuses=f"it is not {encoding}")


def bits(kind: T.DataType) -> Codec:
    """A BIT(n) of up to 64 bits, sent with its lowest byte first, as a number."""

    def number(raw: str) -> str:
        digits = f"array_join(reverse(regexp_extract_all(hex({raw}), '..', 0)), '')"
        return f"IF(length({raw}) <= 8, try_cast(conv(lpad({digits}, 16, '0'), 16, 10) AS {kind.simpleString()}), NULL)"

    return Codec(T.StringType(), kind, lambda value: let(binary().decode(value), number))


def unsigned() -> Codec:
    """MySQL's BIGINT UNSIGNED, whose upper half is sent as negative numbers."""

    def decode(value: str) -> str:
        return f"CAST(CAST({value} AS decimal(20,0)) + IF({value} < 0, {2**64}BD, 0) AS decimal(20,0))"

    lower_half = Codec(T.LongType(), T.LongType(), lambda value: f"IF({value} < 0, NULL, {value})")
    return Codec(T.LongType(), T.DecimalType(20, 0), decode, fallback=lower_half)


def date() -> Codec:
    def decode(days: str) -> str:
        return (
            f"date_from_unix_date(CASE WHEN {days} IN ({_INFINITE_DAYS[0]}) THEN {_LAST_DAY}"
            f" WHEN {days} IN ({_INFINITE_DAYS[1]}) THEN {_FIRST_DAY}"
            f" WHEN {days} BETWEEN -2440588 AND 106751991 THEN {days} END)"
        )

    return Codec(T.IntegerType(), T.DateType(), decode, marks_arrays=True)


def iso_date() -> Codec:
    def decode(text: str) -> str:
        return (
            f"try_cast(CASE WHEN {matches(text, _INFINITE_TEXTS[0])} THEN '9999-12-31'"
            f" WHEN {matches(text, _INFINITE_TEXTS[1])} THEN '0001-01-01'"
            f" WHEN {scalars.spelled_as_time(text, T.DateType(), 'wire')} THEN left({text}, 10) END AS DATE)"
        )

    return Codec(T.StringType(), T.DateType(), decode)


def timestamp(unit: str) -> Codec:
    """A wall-clock time, counted from 1970 as if in UTC."""

    last, first = (_INFINITE_COUNTS[at] + (_INFINITE_MILLIS[at] if unit == "millis" else "") for at in (0, 1))

    def decode(count: str, cuts: bool = False) -> str:
        micros = (
            f"CASE WHEN {count} IN ({last}) THEN {_LAST_MICROS}"
            f" WHEN {count} IN ({first}) THEN {_FIRST_MICROS} ELSE {_micros(count, unit, cuts)} END"
        )
        return scalars.wall_clock(micros)

    codec = Codec(T.LongType(), T.TimestampNTZType(), decode, refuses="it is out of that type's range")
    cut = dataclasses.replace(codec, decode=lambda count: decode(count, cuts=True))
    return dataclasses.replace(codec, cut=cut) if unit == "nanos" else codec


def iso_timestamp(*, zoned: bool) -> Codec:
    kind = T.TimestampType() if zoned else T.TimestampNTZType()

    def decode(text: str) -> str:
        return (
            f"try_cast(CASE WHEN {matches(text, _INFINITE_TEXTS[0])} THEN '9999-12-31T23:59:59.999999Z'"
            f" WHEN {matches(text, _INFINITE_TEXTS[1])} THEN '0001-01-01T00:00:00Z'"
            # Java writes a whole minute without its seconds, which Spark does not read before a zone.
            f" WHEN {scalars.spelled_as_time(text, kind, 'wire')} THEN {replace(text, '(T..:..)(?!:)', '$1:00')} END"
            f" AS {kind.simpleString()})"
        )

    codec = Codec(T.StringType(), kind, decode, refuses=f"it is not a time in ISO 8601{' with an offset' * zoned}")
    cut = dataclasses.replace(codec, decode=lambda text: let(replace(text, r"(\.[0-9]{6})[0-9]+", "$1"), decode))
    return dataclasses.replace(codec, cut=cut)


def time(unit: str) -> Codec:
    """Spark has no type for a time of day, so it becomes text that sorts. MySQL's may be negative or past 24 hours."""
    second, digits = PER_SECOND[unit], 9 if unit == "nanos" else 6

    def decode(count: str) -> str:
        size = f"abs({count})"
        parts = f"{size} div {3600 * second}, {size} div {60 * second} % 60, {size} div {second} % 60"
        fraction = f"{size} % {second} * {10**digits // second}"
        text = f"format_string('%s%02d:%02d:%02d.%0{digits}d', IF({count} < 0, '-', ''), {parts}, {fraction})"
        return f"IF({count} BETWEEN {-839 * 3600 * second} AND {839 * 3600 * second}, {text}, NULL)"

    return Codec(T.LongType(), T.StringType(), decode)


def scaled_decimal(kind: T.DataType, scale: int) -> Codec:
    """Base64 of the unscaled number in two's complement. `kind` is a decimal, or text for more than 38 digits.

    With the converter's `decimal.format=NUMERIC` the same schema stands beside a JSON number.
    """

    def from_bytes(value: str) -> str:
        if isinstance(kind, T.DecimalType) and kind.scale == scale and kind.precision <= 18 and scale <= 17:
            return _short_decimal(value, kind)
        return _decimal(_unscaled(value), str(scale), kind)

    def from_either(text: str) -> str:
        number, raw = _number(f"substring({text}, 2)", kind), binary().decode(text)
        encoded = let(raw, from_bytes)
        return f"IF(startswith({text}, '{NUMBER_TAG}'), {number}, {encoded})"

    spelled = Codec(T.StringType(), kind, from_either, refuses=_UNFIT_NUMBER)
    return Codec(T.BinaryType(), kind, from_bytes, spelled=spelled, refuses=_UNFIT_NUMBER)


def variable_decimal(kind: T.DataType) -> Codec:
    wire = T.StructType([T.StructField("scale", T.IntegerType()), T.StructField("value", T.BinaryType())])
    return Codec(wire, kind, lambda v: _decimal(_unscaled(f"{v}.value"), f"{v}.scale", kind), refuses=_UNFIT_NUMBER)


def text_decimal(kind: T.DecimalType) -> Codec:
    """Digits, as a JSON string or number."""
    spelled = Codec(T.StringType(), kind, lambda t: _number(replace(t, f"^{NUMBER_TAG}"), kind), refuses=_UNFIT_NUMBER)
    return dataclasses.replace(spelled, spelled=spelled)


def array(element: Codec) -> Codec:
    spelled, vanishes = element.spelled and array(element.spelled), not element.marks_arrays
    codec = Codec(T.ArrayType(element.wire), T.ArrayType(element.type), spelled=spelled, vanishes=vanishes)
    codec = dataclasses.replace(codec, cut=element.cut and array(element.cut), refuses=element.refuses)
    if element.decode("e") == "e":
        return codec
    fails, decoded = element.fails("e"), element.decode("e")
    return dataclasses.replace(
        codec, decode=lambda all: f"IF(exists({all}, e -> {fails}), NULL, transform({all}, e -> {decoded}))"
    )


def mapping(value: Codec) -> Codec:
    def decode(whole: str) -> str:
        fails = f"exists(map_values({whole}), e -> {value.fails('e')})"
        return f"IF({fails}, NULL, transform_values({whole}, (k, e) -> {value.decode('e')}))"

    wire, kind = (T.MapType(T.StringType(), held) for held in (value.wire, value.type))
    return Codec(wire, kind, decode, cut=value.cut and mapping(value.cut), refuses=value.refuses)


def struct(members: Mapping[str, Codec]) -> Codec:
    def decode(whole: str) -> str:
        fails = " OR ".join(codec.fails(f"{whole}.{quote(name)}") for name, codec in members.items())
        values = ((name, codec.decode(f"{whole}.{quote(name)}")) for name, codec in members.items())
        return f"IF({whole} IS NULL OR {fails}, NULL, {named_struct(values)})"

    kind = T.StructType([T.StructField(name, codec.type) for name, codec in members.items()])
    cut = {name: codec.cut or codec for name, codec in members.items()}
    return Codec(wire_struct(members), kind, decode, cut=None if cut == members else struct(cut))


def wire_struct(members: Mapping[str, Codec]) -> T.StructType:
    return T.StructType([T.StructField(name, codec.wire) for name, codec in members.items()])


def _micros(count: str, unit: str, cuts: bool) -> str:
    if unit == "nanos" and cuts:  # toward the past, as leaving out a clock's last digits does
        return f"({count} div 1000 - IF({count} % 1000 < 0, 1, 0))"
    if unit == "nanos":
        return f"IF({count} % 1000 = 0, {count} div 1000, NULL)"
    return f"try_multiply({count}, {10**6 // PER_SECOND[unit]}L)"


def _number(text: str, kind: T.DataType) -> str:
    if isinstance(kind, T.DecimalType):
        return f"IF({matches(text, scalars.NUMBER)}, {scalars.fixed_point(text, kind, 'wire')}, NULL)"
    return f"IF({matches(text, _PLAIN_NUMBER)}, {text}, NULL)"


def _short_decimal(value: str, kind: T.DecimalType) -> str:
    """For up to 18 digits, which fit 64 bits. Any further bytes may only repeat the sign."""
    digits = f"hex({value})"
    fits = f"length({value}) BETWEEN 1 AND 8 OR {matches(digits, '(?:00)*[0-7].{15}|(?:FF)*[89A-F].{15}')}"
    padded = f"lpad(hex(substring({value}, -least(length({value}), 8))), 16, IF({value} >= X'80', 'F', '0'))"
    unit = f"{10.0**-kind.scale:.{kind.scale}f}BD"
    return f"IF({fits}, try_cast(CAST(conv({padded}, 16, -10) AS BIGINT) * {unit} AS {kind.simpleString()}), NULL)"


def _unscaled(value: str) -> str:
    """The decimal digits, with their sign, of a two's complement number of any length."""
    negative, size = f"hex({value}) >= '8'", f"length({value})"
    short = f"conv(lpad(hex({value}), 16, IF({negative}, 'F', '0')), 16, -10)"
    # Beyond 64 bits: long multiplication, a byte at a time, on limbs of 15 digits. -x is x inverted, plus one.
    byte = f"CAST(conv(hex(substring({value}, i, 1)), 16, 10) AS BIGINT)"
    carried = (
        f"named_struct('done', slice(limbs, 1, 0), 'carry', IF({negative}, IF(i = {size}, 256, 255) - {byte}, {byte}))"
    )
    total = "(limb * 256 + s.carry)"
    step = f"named_struct('done', concat(s.done, array({total} % {_LIMB})), 'carry', {total} div {_LIMB})"
    finish = "IF(s.carry > 0, concat(s.done, array(s.carry)), s.done)"
    shifted = f"aggregate(limbs, {carried}, (s, limb) -> {step}, s -> {finish})"
    limbs = f"aggregate(sequence(1, {size}), CAST(array(0) AS array<bigint>), (limbs, i) -> {shifted})"
    digits = f"array_join(transform(reverse({limbs}), limb -> lpad(CAST(limb AS STRING), 15, '0')), '')"
    long = f"concat(IF({negative}, '-', ''), regexp_replace({digits}, '^0+(?=.)', ''))"
    return f"CASE WHEN {size} > 8 THEN {long} WHEN {size} > 0 THEN {short} END"


def _decimal(unscaled: str, scale: str, kind: T.DataType) -> str:
    def scaled(number: str) -> str:
        if isinstance(kind, T.DecimalType):
            text = f"concat({number}, 'E', CAST(0L - {scale} AS STRING))"
            return scalars.fixed_point(text, kind, "wire", rounds=scale == str(kind.scale))  # then no digit can go
        digits, sign = f"replace({number}, '-', '')", f"IF({number} LIKE '-%', '-', '')"
        whole = f"IF(length({digits}) > {scale}, left({digits}, length({digits}) - {scale}), '0')"
        pointed = f"concat({sign}, {whole}, '.', right(concat(repeat('0', {scale}), {digits}), {scale}))"
        return f"IF({scale} > 0, {pointed}, concat({number}, repeat('0', -{scale})))"

    # 16383 is PostgreSQL's greatest scale.
    return let(unscaled, lambda number: f"IF({scale} BETWEEN -1000 AND 16383, {scaled(number)}, NULL)")
