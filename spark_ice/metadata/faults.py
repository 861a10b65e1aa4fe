"""The three ways in which reading a file fails. The first two are the table's fault; the third is not."""

from __future__ import annotations

import re

from spark_ice.metadata import limits


class FileFault(Exception):
    """A file could not be read to its end."""


class Missing(FileFault):
    """Storage says that there is no such file."""

    def __init__(self, message: str = "no such file") -> None:
        super().__init__(message)


class Damaged(FileFault):
    """The bytes are not what the format allows, or go beyond a limit."""


class Unreadable(FileFault):
    """Nothing is known about the file: no permission, no connection, encryption, or a store out of reach."""


def memory_fault(error: BaseException) -> FileFault:
    """A reader that runs out of memory has found no damage, unless it asked for more than any page or stripe holds."""
    asked = re.search(r"alloc of size (\d+)", str(error))
    if asked and int(asked[1]) > limits.ALLOCATION_BYTES:
        return Damaged(f"a length in it, {int(asked[1]):,} bytes, is beyond the limit")
    return Unreadable("its reader ran out of memory; allow more, or use fewer workers")


def brief(value: object, width: int = 200) -> str:
    """A value's text, cut so that a damaged file can't fill a report."""
    text = str(value)
    return text if len(text) <= width else text[: width - 1] + "…"
