"""What the jobs are given, and in plain Python what the tables must hold at the end."""

import json
import random
from collections import Counter

KINDS = ("a", "b", "c", None)
STREAM_IDS = 10**9


def batch_rows(number):
    """The rows of a WAP batch: id, kind, amount. Every fifth batch has a negative amount, and must be refused."""
    draw = random.Random(number)
    rows = [(number * 100 + at, draw.choice(KINDS), draw.randrange(1000)) for at in range(20)]
    return [*rows[:-1], (rows[-1][0], "bad", -1)] if is_bad(number) else rows


def is_bad(number):
    return number % 5 == 4


def raised_id(number):
    """The earlier row to whose amount this batch adds one, which would show if it were done twice."""
    return (number - 1) * 100 if number % 5 in (1, 3) else None


class Workload:
    def __init__(self, seed):
        self.batches, self.events, self.changes = 0, [], []
        self._random = random.Random(seed)

    def more_events(self):
        """JSON records for the stream. The few with a negative amount belong in the quarantine."""
        draw, first = self._random, STREAM_IDS + len(self.events)
        new = [(key, draw.choice(KINDS), draw.randrange(-20, 1000)) for key in range(first, first + 10)]
        self.events += new
        return [json.dumps(dict(zip(("id", "kind", "amount"), row, strict=True))) for row in new]

    def more_changes(self):
        """JSON change events: new ones out of order, and some old ones again."""
        draw, first = self._random, len(self.changes)
        new = [
            {"id": draw.randrange(40), "kind": draw.choice(KINDS), "amount": draw.randrange(1000), "lsn": lsn}
            | {"op": "d" if draw.random() < 0.2 else "u"}
            for lsn in range(first, first + 10)
        ]
        self.changes += new
        sent = new + draw.sample(self.changes, 3)
        draw.shuffle(sent)
        return [json.dumps(event) for event in sent]

    def expected_events(self):
        good = [number for number in range(self.batches) if not is_bad(number)]
        raised = {raised_id(number) for number in good}
        loaded = [(key, kind, amount + (key in raised)) for n in good for key, kind, amount in batch_rows(n)]
        return Counter(loaded + [row for row in self.events if row[2] >= 0])

    def expected_quarantine(self):
        return Counter(row for row in self.events if row[2] < 0)

    def expected_stock(self):
        last = {event["id"]: event for event in self.changes}
        return Counter((key, event["kind"], event["amount"]) for key, event in last.items() if event["op"] != "d")


def totals(rows):
    """For each kind: the number of rows, the sum of their amounts and the largest."""
    amounts = {}
    for _, kind, amount in rows.elements():
        amounts.setdefault(kind, []).append(amount)
    return Counter((kind, len(values), sum(values), max(values)) for kind, values in amounts.items())
