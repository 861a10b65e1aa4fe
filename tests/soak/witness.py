"""Follows main of the two source tables with PyIceberg, and checks every snapshot that was ever its head."""

import time
from collections import Counter
from dataclasses import dataclass

from tests.soak import model, workload
from tests.soak.snapshots import SnapshotReader
from tests.soak.workload import EVENT, MISTAKE_IDS, PERSON, STREAM_IDS, VICTIMS


@dataclass
class State:
    """A head of main. It was published between the times `after` and `before`."""

    content: frozenset
    after: float
    before: float


class History:
    """`check` takes a snapshot's rows, and returns what to keep of them and what is wrong with them.

    `missed` counts the gaps: heads that expired before they could be read.
    """

    def __init__(self, stack, name, columns, check):
        self._stack, self._name, self._check, self._reader = stack, name, check, SnapshotReader(columns)
        self.states, self.wrong, self.missed = [State(frozenset(), 0, 0)], [], 0
        self.looked_at, self._seen = 0, set()

    def look(self):
        began, table, loaded = time.time(), self._stack.table(self._name), time.time()
        for entry in table.metadata.snapshot_log:  # it also lists the heads that an undo went back to
            if (key := (entry.snapshot_id, entry.timestamp_ms)) not in self._seen:
                snapshot = table.snapshot_by_id(entry.snapshot_id)
                self.missed += snapshot.parent_snapshot_id not in {None, *(seen for seen, _ in self._seen)}
                try:
                    rows = self._reader.rows(table, snapshot)
                except FileNotFoundError:  # it has expired since the table was loaded
                    self.missed += 1
                else:
                    content, wrong = self._check(rows)
                    self.wrong += [f"snapshot {entry.snapshot_id} of {self._name} {what}" for what in wrong]
                    self.states.append(State(content, self.looked_at, loaded))
                self._seen.add(key)
        self.looked_at = began

    def during(self, began, ended):
        """What main may have held at some moment in that time, the newest first."""
        states = self.states[:]
        replaced = [*(state.before for state in states[1:]), ended]
        possible = [one for one, end in zip(states, replaced, strict=True) if one.after <= ended and end >= began]
        return list(dict.fromkeys(state.content for state in reversed(possible)))


class Witness:
    """`erasing` are the people whose erasure was ordered, and `gone` those of them who have left the table."""

    def __init__(self, stack, tables, work):
        self._work, self._progress = work, model.Progress(0, 0, 0)
        self.erasing, self.gone, self._present = set(), set(), set()
        self.events = History(stack, tables.events, EVENT.names, self._check_events)
        self.people = History(stack, tables.people, PERSON, self._check_people)

    def look(self):
        self.events.look()
        self.people.look()

    @property
    def looked_at(self):
        return min(self.events.looked_at, self.people.looked_at)

    @property
    def wrong(self):
        return self.events.wrong + self.people.wrong

    def _check_events(self, rows):
        """The rows show how far the loads had come, and must be exactly the model's for that point."""
        rows = workload.as_arrow([]) if rows is None else rows
        progress, groups, wrong = model.Progress.shown_by(rows), model.grouped(rows), []
        mistakes = sorted(model.tuples(rows.filter((model.ID >= MISTAKE_IDS) & (model.ID < STREAM_IDS))).elements())
        if unaudited := len(rows.filter(model.AMOUNT < 0)):
            wrong.append(f"shows {unaudited} rows that an audit refuses")
        if mistakes not in model.MISTAKES:
            wrong.append(f"has a part of a publish that was undone: {mistakes}")
        if any(now < then for now, then in zip(progress, self._progress, strict=True)):
            wrong.append(f"went back from {self._progress} to {progress}")
        if groups != model.grouped(expected := model.events(self._work, progress, mistakes)):
            wrong.append(f"has {len(rows):,} rows, which are not the model's {len(expected):,} at {progress}")
        self._progress = progress
        return groups, wrong

    def _check_people(self, rows):
        """Once a key is blocked its row stands still, so one that is being erased may be any version that was sent."""
        rows, changes, erasing = Counter() if rows is None else model.tuples(rows), self._work.changes, {*self.erasing}
        people, wrong = {row[0]: row for row in rows}, []

        def others(everyone):
            return {key: row for key, row in everyone.items() if key not in erasing}

        if len(people) != rows.total():
            wrong.append("has a key twice")
        if others(people) not in map(others, model.people_in_turn(changes)) or {*rows} - {*map(model.person, changes)}:
            wrong.append("has rows that no beginning of the change events gives")
        if back := self.gone & people.keys():
            wrong.append(f"has the erased people {sorted(back)} again")
        self._present |= people.keys() & VICTIMS
        self.gone = self.gone | (self._present - people.keys())
        return frozenset(rows), wrong
