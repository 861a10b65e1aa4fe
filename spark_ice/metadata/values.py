"""Single values in one comparable form.

Dates, times and timestamps are counts of their unit, decimals are unscaled integers, and strings and UUIDs are
bytes, so that Python's order is Iceberg's.
"""

from __future__ import annotations

import datetime as dt
import decimal
import functools
import re
import struct
import uuid
from collections.abc import Callable
from typing import Any

from spark_ice.metadata.types import BYTES, FLOATS, TIMESTAMPS, UNORDERED, Type

NAN = "NaN"  # stands for NaN in partition tuples, which must equal themselves
_EPOCH = dt.date(1970, 1, 1)
_INT, _LONG, _FLOAT, _DOUBLE = (struct.Struct(f"<{code}").unpack for code in "iqfd")
_CLOCK = re.compile(r"(\d\d):(\d\d)(?::(\d\d)(?:\.(\d{1,9}))?)?(Z|[+-]00:00)?")


def per_second(kind: Type) -> int:
    return 10**9 if kind.name.endswith("_ns") else 10**6


def bound_decoder(kind: Type) -> Callable[[bytes], Any] | None:
    """What decodes this type's bounds, raising `ValueError` or `struct.error`; None for types with no order.

    Four bytes under a wider type were written before the column was promoted.
    """
    name = kind.name
    if name in UNORDERED:
        return None
    if name in BYTES:
        return bytes
    if name in ("int", "date"):
        return lambda raw: _INT(raw)[0]
    if name in FLOATS:
        return lambda raw: (_FLOAT if len(raw) == 4 or name == "float" else _DOUBLE)(raw)[0]
    if name == "boolean":
        return lambda raw: struct.unpack("?", raw)[0]
    if name == "decimal":
        return _unscaled
    unit = 86400 * per_second(kind) if name in TIMESTAMPS else 1
    return lambda raw: _INT(raw)[0] * unit if len(raw) == 4 else _LONG(raw)[0]


def decode_bound(kind: Type, raw: bytes | None) -> Any:
    """A bound's value, or None if there is none or it does not decode."""
    decode = bound_decoder(kind)
    try:
        return decode(raw) if decode and raw is not None else None
    except (ValueError, struct.error):
        return None


def unscaled_bytes(number: int) -> bytes:
    """A decimal as bounds and hashes have it: in the fewest bytes of two's complement."""
    return number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, "big", signed=True)


def _unscaled(raw: bytes) -> int:
    if not 0 < len(raw) <= 32:
        raise ValueError(f"a decimal of {len(raw)} bytes")
    return int.from_bytes(raw, "big", signed=True)


def from_avro(kind: Type | None, value: Any) -> Any:
    """A partition value as a manifest stores it."""
    name = kind.name if kind else None
    if isinstance(value, str):
        return bytes.fromhex(value.replace("-", "")) if name == "uuid" else value.encode()
    if isinstance(value, bytes) and name == "decimal":
        return _unscaled(value)
    return NAN if value != value else value


def from_json(kind: Type, value: Any) -> Any:
    """A default value. A struct becomes a dict by field id, and a map a list of pairs. Raises `ValueError`."""
    try:
        return None if value is None else _from_json(kind, value)
    except (TypeError, KeyError, AttributeError, ArithmeticError, struct.error) as error:
        raise ValueError(str(error)) from error


def _from_json(kind: Type, value: Any) -> Any:
    name = kind.name
    if name == "struct" and isinstance(value, dict):
        return {f.id: from_json(f.type, value.get(str(f.id), f.initial_default)) for f in kind.fields}
    if name == "list" and isinstance(value, list):
        return [from_json(kind.fields[0].type, item) for item in value]
    if name == "map":
        key, item = (field.type for field in kind.fields)
        return [(from_json(key, k), from_json(item, v)) for k, v in zip(value["keys"], value["values"], strict=True)]
    if name == "boolean" and isinstance(value, bool):
        return value
    if name in ("int", "long") and type(value) is int:
        struct.pack("<i" if name == "int" else "<q", value)
        return value
    if name in FLOATS and (type(value) in (int, float) or value in ("NaN", "Infinity", "-Infinity")):
        return _FLOAT(struct.pack("<f", float(value)))[0] if name == "float" else float(value)
    if isinstance(value, str):
        return _from_text(kind, value)
    raise ValueError(f"not a {kind}")


def _from_text(kind: Type, text: str) -> Any:
    name = kind.name
    if name == "string":
        return text.encode()
    if name == "uuid":
        return uuid.UUID(text).bytes
    if name == "binary" or (name == "fixed" and len(text) == 2 * kind.size):
        return bytes.fromhex(text)
    if name == "decimal":
        unscaled = decimal.Decimal(text).scaleb(kind.scale, decimal.Context(prec=80))
        if unscaled.adjusted() < max(kind.size, kind.scale + 1) and unscaled == int(unscaled):
            return int(unscaled)
    if name == "date":
        return (dt.date.fromisoformat(text) - _EPOCH).days
    day, _, clock = text.rpartition("T")
    if (name in TIMESTAMPS or name == "time") and (found := _CLOCK.fullmatch(clock)):
        days = 0 if name == "time" else (dt.date.fromisoformat(day) - _EPOCH).days
        time = dt.time(int(found[1]), int(found[2]), int(found[3] or 0))
        seconds = days * 86400 + time.hour * 3600 + time.minute * 60 + time.second
        return seconds * per_second(kind) + int((found[4] or "").ljust(9, "0")) * per_second(kind) // 10**9
    raise ValueError(f"not a {kind}")


def show(kind: Type | None, value: Any) -> str:
    """A value as people write it."""
    if value is None:
        return "null"
    name = kind.name if kind else None
    if isinstance(value, bytes):
        if name == "uuid" and len(value) == 16:
            return str(uuid.UUID(bytes=value))
        text = value[:80].decode(errors="backslashreplace") if name == "string" else "0x" + value[:40].hex()
        return text + ("…" if len(value) > (80 if name == "string" else 40) else "")
    if isinstance(value, bool):
        return str(value).lower()
    if kind and isinstance(value, int):
        try:
            return _show_count(kind, value)
        except (OverflowError, ValueError):
            pass
    return f"{value:.7g}" if name == "float" and isinstance(value, float) else str(value)


@functools.lru_cache(maxsize=1024)
def _show_count(kind: Type, value: int) -> str:
    if kind.name == "decimal":
        return f"{decimal.Decimal(f'{value}e-{kind.scale}'):f}"
    if kind.name == "date":
        return (_EPOCH + dt.timedelta(days=value)).isoformat()
    if kind.name not in TIMESTAMPS and kind.name != "time":
        return str(value)
    seconds, fraction = divmod(value, per_second(kind))
    moment = dt.datetime.combine(_EPOCH, dt.time()) + dt.timedelta(seconds=seconds)
    text = moment.time().isoformat() if kind.name == "time" else moment.isoformat()
    digits = f".{fraction:0{9 if kind.name.endswith('_ns') else 6}d}" if fraction else ""
    return text + digits + ("Z" if "tz" in kind.name else "")
