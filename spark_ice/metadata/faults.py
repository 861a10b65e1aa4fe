"""The three ways in which reading a file fails. The first two are the table's fault; the third is not."""

from __future__ import annotations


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


def brief(value: object, width: int = 200) -> str:
    """A value's text, cut so that a damaged file can't fill a report."""
    text = str(value)
    return text if len(text) <= width else text[: width - 1] + "…"
