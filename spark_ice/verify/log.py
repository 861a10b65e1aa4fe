"""Collects findings with the snapshots that they hit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from spark_ice.metadata.faults import FileFault, Missing, Unreadable
from spark_ice.verify.report import Finding, NotChecked, Note, error

MOST_PER_RULE = 1000


def fault_note(rule: str, path: str, what: str, fault: FileFault) -> Note:
    """A finding if the file is at fault, and a gap if nothing is known about it."""
    if isinstance(fault, Unreadable):
        return NotChecked(what, path, str(fault))
    if isinstance(fault, Missing):
        return replace(error(rule, path, f"The {what} is missing", "a file", fault), _vanished=True)
    return error(rule, path, f"The {what} can't be read", f"a valid {what}", f"that {fault}")


def is_error(note: Note) -> bool:
    return isinstance(note, Finding) and note.severity == "error"


def _kind(note: Note) -> tuple[str, str]:
    if isinstance(note, NotChecked):
        return note.what, ""
    return note.rule, "loss" if note.shows_loss else note.severity


def _more(like: Note, count: int, path: str) -> Note:
    text = f"{count:,} more of this kind are not listed"
    if isinstance(like, NotChecked):
        return NotChecked(like.what, path, text, count)
    return replace(like, path=path, message=text, expected="none", found=f"{count:,} more", _stands_for=count)


def capped(notes: Iterable[Note], path: str, most: int = MOST_PER_RULE) -> list[Note]:
    """At most `most` notes of each kind, and then one at `path` that counts the rest."""
    listed, left_out = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    kept, examples = [], {}
    for note in notes:
        kind = _kind(note)
        if listed[kind] < most:
            listed[kind] += 1
            kept.append(note)
        else:
            left_out[kind] += note.stands_for
            examples[kind] = note
    return kept + [_more(examples[kind], count, path) for kind, count in left_out.items()]


class Log:
    def __init__(self) -> None:
        self.notes: dict[Note, set[int]] = {}
        self.broken: set[int] = set()
        self.partial: set[int] = set()

    def add(self, notes: Iterable[Note], snapshots: Iterable[int] = ()) -> None:
        hit = set(snapshots)
        for note in notes:
            self.notes.setdefault(note, set()).update(hit, getattr(note, "snapshots", ()))
            if isinstance(note, NotChecked):
                self.partial |= hit
            elif note.severity == "error":
                self.broken |= hit

    def widen(self, other: Log) -> None:
        """Takes over what `other` knows about the reach of this log's own findings."""
        for note, snapshots in other.notes.items():
            if note in self.notes:
                self.notes[note] |= snapshots
