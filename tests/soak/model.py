"""What the tables and the answers must be, worked out from the workload with plain Python and PyArrow."""

from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tests.soak import workload
from tests.soak.workload import BATCH_IDS, LARGE, MISTAKE_IDS, PERSON, STREAM_IDS

ID, AMOUNT = pc.field("id"), pc.field("amount")
IS_ODD = pc.bit_wise_and(ID, 1) == 1
MISTAKES = ([], workload.mistake_rows(), workload.mistake_rows(corrected=True))


class Progress(NamedTuple):
    """How far the loads of the events have come: the batches, and the last id in each partition of the topic."""

    batches: int
    even: int
    odd: int

    @classmethod
    def shown_by(cls, events):
        ids = events.select(["id"])
        parts = (ID < MISTAKE_IDS, (ID >= STREAM_IDS) & ~IS_ODD, (ID >= STREAM_IDS) & IS_ODD)
        loaded, even, odd = (pc.max(ids.filter(part)["id"]).as_py() for part in parts)
        return cls(0 if loaded is None else loaded // BATCH_IDS + 1, even or 0, odd or 0)

    @classmethod
    def at_the_end(cls, work):
        return cls(work.batches, 2 * STREAM_IDS, 2 * STREAM_IDS)


def events(work, progress, mistakes=()):
    good = [number for number in range(progress.batches) if not workload.is_bad(number)]
    raised = {workload.raised_id(number) for number in good}
    loaded = [(*row[:3], row[3] + (row[0] in raised)) for number in good for row in workload.batch_rows(number)]
    has_arrived = (IS_ODD & (progress.odd >= ID)) | (~IS_ODD & (progress.even >= ID))
    return pa.concat_tables([workload.as_arrow([*loaded, *mistakes]), work.events.filter(has_arrived & (AMOUNT >= 0))])


def quarantine(work):
    return work.events.filter(AMOUNT < 0)


def people_in_turn(changes):
    """The people after each change event, by their ids."""
    last = {}
    yield {}
    for event in changes:
        if event["lsn"] > last.get(event["id"], {"lsn": 0})["lsn"]:
            last[event["id"]] = event
            yield {key: person(one) for key, one in last.items() if one["op"] != "d"}


def person(event):
    return tuple(event[column] for column in PERSON)


def tuples(table):
    return Counter(zip(*(column.to_pylist() for column in table.columns), strict=True))


def grouped(events):
    """All that any question needs of the events, and the sum of their ids. It has a few hundred rows."""
    measures = [("id", "count"), ("amount", "sum"), ("amount", "max"), ("id", "sum")]
    marked = events.append_column("is_large", pc.greater_equal(events["amount"], LARGE))
    groups = marked.group_by(["person", "kind", "is_large"], use_threads=False).aggregate(measures)
    return frozenset(
        tuples(groups.select(["person", "kind", "is_large", *(f"{name}_{how}" for name, how in measures)]))
    )


def totals(parts):
    """From rows of a key, a count, a sum and a maximum: one such row for each key."""
    found = {}
    for key, *measures in parts:
        found.setdefault(key, []).append(measures)
    columns = {key: list(zip(*rows, strict=True)) for key, rows in found.items()}
    return Counter((key, sum(counts), sum(sums), max(most)) for key, (counts, sums, most) in columns.items())


def by_kind(groups, _):
    return totals((kind, n, total, most) for _, kind, _, n, total, most, _ in groups)


def by_city(groups, people):
    cities = {key: city for key, _, city, _ in people}
    return totals((cities[key], n, total, most) for key, _, _, n, total, most, _ in groups if key in cities)


def spenders(groups, people):
    large = totals((key, n, total, most) for key, kind, is_large, n, total, most, _ in groups if is_large and kind)
    spent = {key: measures for key, *measures in large}
    return Counter((email, *spent.get(key, (0, None, None))) for key, email, _, _ in people)


ANSWERS = {"by kind": by_kind, "by city": by_city, "spenders": spenders}
