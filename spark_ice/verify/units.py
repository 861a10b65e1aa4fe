"""Sizes and times as people read them."""

from __future__ import annotations

import datetime as dt


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(size) < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} {unit}" if size == int(size) or size >= 100 else f"{size:.1f} {unit}"


def time_text(milliseconds: int | None) -> str:
    try:
        return f"{dt.datetime.fromtimestamp((milliseconds or 0) / 1000, dt.timezone.utc):%Y-%m-%d %H:%M:%S}Z"
    except (ValueError, OverflowError, OSError):
        return f"{milliseconds} ms"
