"""What the jobs are given. None of it depends on the kit."""

import json
import random

import pyarrow as pa

EVENT = pa.schema([("id", pa.int64()), ("person", pa.int64()), ("kind", pa.string()), ("amount", pa.int64())])
PERSON = ("id", "email", "city", "credit")
KINDS, CITIES = ("a", "b", "c", None), ("Lima", "Oslo", "Rome", None)
BATCH_IDS, MISTAKE_IDS, STREAM_IDS = 100, 10**8, 10**9
EVENTS_PER_FEED, PEOPLE, LARGE = 3400, 40, 950
VICTIMS = range(10)
"""The people who may be erased. No event deletes them, and their addresses all begin with `ERASED`."""
ERASED = "anastasia.silva"


def batch_rows(number):
    """The events of a WAP batch. Every fifth batch has a negative amount, and must be refused."""
    draw, first = random.Random(number), number * BATCH_IDS
    rows = [(first + at, draw.randrange(PEOPLE), draw.choice(KINDS), draw.randrange(1000)) for at in range(20)]
    return [*rows[:-1], (*rows[-1][:2], "bad", -1)] if is_bad(number) else rows


def is_bad(number):
    return number % 5 == 4


def raised_id(number):
    """The earlier row to whose amount this batch adds one, which would show if it were done twice."""
    return (number - 1) * BATCH_IDS if number % 5 in (1, 3) else None


def mistake_rows(*, corrected=False):
    """The events that are published only to be undone. A second publish corrects the first of them."""
    return [(MISTAKE_IDS + at, 20 + at, "a", 2000 + at + 500 * (corrected and not at)) for at in range(3)]


def email(person):
    return f"{ERASED}{person}@example.org" if person in VICTIMS else f"person{person}@example.org"


def as_arrow(events):
    return pa.Table.from_pylist([dict(zip(EVENT.names, row, strict=True)) for row in events], EVENT)


class Workload:
    """`events` and `changes` are all that was sent, in order. The people in `victims` are to be erased."""

    def __init__(self, seed, victims):
        self.batches, self.events, self.changes = 0, as_arrow([]), []
        self.victims, self._lsn = list(VICTIMS[:victims]), 0
        self._random = random.Random(seed)

    def more_events(self):
        """Each JSON record for the stream, with its partition. Those with a negative amount are to be quarantined."""
        draw, first = self._random, STREAM_IDS + len(self.events)
        keys = range(first, first + EVENTS_PER_FEED)
        new = as_arrow((key, draw.randrange(PEOPLE), draw.choice(KINDS), draw.randrange(-5, 1000)) for key in keys)
        self.events = pa.concat_tables([self.events, new]).combine_chunks()
        return [(json.dumps(row), row["id"] % 2) for row in new.to_pylist()]

    def more_changes(self):
        """JSON change events: new ones out of order, and some old ones again. Each victim gets a new one."""
        others = [self._random.randrange(len(VICTIMS), PEOPLE) for _ in range(10)]
        new = [self._change(person) for person in (*self.victims, *others)]
        sent = new + self._random.sample(self.changes + new, 3)
        self._random.shuffle(sent)
        self.changes = self.changes + sent
        return [json.dumps(event) for event in sent]

    def _change(self, person):
        draw, self._lsn = self._random, self._lsn + 1
        row = dict(zip(PERSON, (person, email(person), draw.choice(CITIES), draw.randrange(1000)), strict=True))
        return row | {"lsn": self._lsn, "op": "d" if person not in VICTIMS and draw.random() < 0.2 else "u"}
