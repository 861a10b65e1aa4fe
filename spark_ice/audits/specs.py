"""Audits as data: how job files write them, and how a stage remembers them for another process."""

from __future__ import annotations

import datetime as dt
import decimal
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from spark_ice.audits import key_audits, row_audits, table_audits
from spark_ice.audits.model import Audit
from spark_ice.common.durations import parse_duration
from spark_ice.common.options import public
from spark_ice.errors import UsageError
from spark_ice.names import suggestion

KINDS: dict[str, Callable[..., Audit]] = {
    name: function
    for module in (row_audits, key_audits, table_audits)
    for name, function in vars(module).items()
    if inspect.isfunction(function) and function.__module__ == module.__name__ and not name.startswith("_")
}
_TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "$datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "$date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "$decimal": (decimal.Decimal, str, decimal.Decimal),
    "$seconds": (dt.timedelta, dt.timedelta.total_seconds, lambda seconds: dt.timedelta(seconds=seconds)),
    "$bytes": (bytes, bytes.hex, bytes.fromhex),
}


@public
def from_spec(spec: Mapping[str, object]) -> Audit:
    """An audit from its kind and its function's arguments: `{"kind": "in_range", "column": "total", "min": 0}`."""
    options = {key: _untag(value) for key, value in spec.items()}
    kind = str(options.pop("kind", ""))
    if kind not in KINDS:
        raise UsageError(f"{kind!r} is no kind of audit. {suggestion(kind, list(KINDS), 'Kinds')}")
    positional = []
    if kind in ("not_null", "unique"):
        positional = [options.pop("columns" if "columns" in options else "column", [])]
    if "max_age" in options:
        options["max_age"] = parse_duration(options["max_age"])
    if isinstance(options.get("function"), str):
        options["function"] = _imported(options["function"])
    return KINDS[kind](*positional, **options)


def to_spec(audit: Audit) -> dict[str, Any] | None:
    """None for an audit that holds code or a DataFrame."""
    if audit.options is None:
        return None
    spec = {"kind": audit.kind, "name": audit.name, "severity": audit.severity, **audit.options}
    return {
        key: _tag(value) for key, value in {**spec, **({"tolerate": audit.tolerate} if audit.tolerate else {})}.items()
    }


def _imported(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as failure:
        raise UsageError(f"The audit function {path!r} (module:function) can't be imported: {failure}") from None


def _tag(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_tag(item) for item in value]
    return next(({tag: write(value)} for tag, (kind, write, _) in _TAGGED.items() if isinstance(value, kind)), value)


def _untag(value: Any) -> Any:
    if isinstance(value, list):
        return [_untag(item) for item in value]
    if isinstance(value, Mapping) and len(value) == 1 and (tag := next(iter(value))) in _TAGGED:
        return _TAGGED[tag][2](value[tag])
    return value
