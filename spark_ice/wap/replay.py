"""Decides whether staged files may be put on a head that they were not written against."""

from __future__ import annotations

from collections.abc import Sequence

from spark_ice.changes import ChangeSet
from spark_ice.engine.jvm import drafts
from spark_ice.engine.jvm.manifests import Comparison
from spark_ice.engine.jvm.scans import FileReader
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.session import Engine, view
from spark_ice.errors import UsageError
from spark_ice.names import expression, same_keys
from spark_ice.wap.record import Step


def obstacle(
    engine: Engine, table: LoadedTable, staged: Comparison, steps: Sequence[Step], base: int | None, head: int | None
) -> str | None:
    """Why a replay might differ from running the writes now, or None if it provably would not.

    It would not if the target still has every file that the stage changed, with the same deletes, and no row that
    came or went on the target is one that the writes would have looked at.
    """
    reading = [step for step in steps if step.reads != "nothing"]
    if not reading and drafts.only_appends(staged):
        return None
    if drafts.equality_delete_sequences(staged):
        return "the stage has equality deletes, which would also hit the target's new rows"
    if staged.diff.touched & Comparison(table, base, head).diff.touched:
        return "files that the stage changed were changed or compacted there too"
    if reading and all(step.looks_again for step in reading):
        return None
    with ChangeSet(engine, table, base, head) as theirs:
        if not theirs.files:
            return None
        if not reading or any(step.reads == "anything" for step in reading):
            return "its rows changed, and the stage's writes may depend on any of them"
        if not _keys_are_all_staged(steps):
            return "its rows changed, and the stage no longer holds every key that it merged"
        if not all(step.means_the_same(engine.time_zone, engine.settings.of_values()) for step in reading):
            return "its rows changed, and the stage was written in another time zone or under other settings"
        reader = FileReader(engine, table)
        try:
            views = {"theirs": theirs.net()}
            tests = [expression(step.where) for step in reading if step.where is not None]
            for keys in {tuple(step.keys) for step in reading if step.reads == "keys"}:
                if not staged.diff.added:
                    continue
                views["ours"] = reader.read(staged.diff.added)
                tests.append(f"EXISTS (SELECT 1 FROM {view('ours')} o WHERE {same_keys(keys, 'o', 't')})")
            seen = f"SELECT 1 FROM {view('theirs')} t WHERE {' OR '.join(tests) or 'false'} LIMIT 1"
            return "rows that the stage's writes would match changed there" if engine.rows(seen, views) else None
        except UsageError:
            return "its columns changed"
        finally:
            reader.close()


def _keys_are_all_staged(steps: Sequence[Step]) -> bool:
    """A merge's keys are looked up in the staged files, so no later write may have removed or changed one."""
    return all(
        later.verb == "append" or (later.reads == "keys" and set(later.keys) == set(step.keys))
        for index, step in enumerate(steps)
        if step.reads == "keys"
        for later in steps[index + 1 :]
    )
