"""What a table must hold, by replaying the events one at a time in their true order. It shares no code with the kit."""

from __future__ import annotations

import random
from dataclasses import dataclass

COLUMNS = ("colour", "size", "note")
SCHEMA = (
    "id int, part string, major int, minor int, op string, colour string, size int, note string, same array<string>"
)


@dataclass(frozen=True)
class Event:
    """`values` has only the columns that the event sets."""

    key: tuple | None
    sequence: tuple[int, int]
    op: str
    values: tuple[tuple[str, object], ...] = ()

    def row(self) -> tuple:
        values = dict(self.values)
        same = [name for name in COLUMNS if name not in values]
        junk = {"colour": "junk", "size": -1, "note": "junk"}
        return (*(self.key or (None, None)), *self.sequence, self.op, *({**junk, **values}[c] for c in COLUMNS), same)


def _in_order(events):
    return sorted(set(events), key=lambda event: (event.sequence, event.op != "truncate"))


def latest(events, *, soft=False) -> set[tuple]:
    rows, deleted = {}, set()
    for event in _in_order(events):
        if event.op == "truncate":
            deleted |= rows.keys()
        elif event.op == "delete":
            deleted |= rows.keys() & {event.key}
        else:
            base = rows[event.key] if event.key in rows.keys() - deleted else dict.fromkeys(COLUMNS)
            rows[event.key] = {**base, **dict(event.values)}
            deleted.discard(event.key)
    if soft:
        return {(*key, *row.values(), key in deleted) for key, row in rows.items()}
    return {(*key, *row.values()) for key, row in rows.items() if key not in deleted}


def versions(events, tracked=COLUMNS) -> set[tuple]:
    done, current = set(), {}

    def close(key, at):
        if key in current:
            row, start = current.pop(key)
            done.add((*key, *row.values(), start, at))

    for event in _in_order(events):
        if event.op != "upsert":
            for key in list(current) if event.op == "truncate" else [event.key]:
                close(key, event.sequence)
            continue
        old, start = current.get(event.key, (None, None))
        row = {**(old or dict.fromkeys(COLUMNS)), **dict(event.values)}
        if old is None or any(old[name] != row[name] for name in tracked):
            close(event.key, event.sequence)
            start = event.sequence
        current[event.key] = row, start
    for key in list(current):
        close(key, None)
    return done


def random_events(rng: random.Random, *, keys: int, partial: bool, truncates: int = 0) -> list[Event]:
    """Short lives for many keys, from few values, so that each run meets most orders of most histories."""
    places = [(major, minor) for major in range(10) for minor in (2, 10)]
    events = [Event(None, place, "truncate") for place in rng.sample(places[2:10], truncates)]
    choices = {"colour": ["red", "blue", None], "size": [1, 2], "note": ["a", "b", "c", None]}
    for number in range(keys):
        key = (number // 3, ("x", "y", None)[number % 3])
        for place in rng.sample(places, rng.randint(1, 7)):
            names = [name for name in COLUMNS if not partial or rng.random() < 0.6]
            values = tuple((name, rng.choice(choices[name])) for name in names)
            events.append(Event(key, place, "delete") if rng.random() < 0.25 else Event(key, place, "upsert", values))
    return events


def deliveries(rng: random.Random, events: list[Event], count: int) -> list[list[Event]]:
    """The events in random batches and order, a third of them more than once."""
    batches = [[] for _ in range(count)]
    for event in events + rng.sample(events, len(events) // 3):
        rng.choice(batches).append(event)
    for batch in batches:
        rng.shuffle(batch)
    return batches
