"""Every call that can skip work, on every column type, file format and write mode, against a plain Python model.

The model knows a value only by its rank. Tables are read whole and without a filter, so no shortcut judges another.
"""

import os
from collections import Counter, defaultdict

from spark_ice import audits
from tests.generators.typed_table import TypedTable
from tests.support import compact

SEED, OPERATIONS = int(os.environ.get("SPARK_ICE_SEED", 1)), int(os.environ.get("SPARK_ICE_OPERATIONS", 20))
CALLS = Counter(merge=2, audit=3, delete=2, update=1, overwrite=1, replay=1, undo=1)
CALLS += Counter(changes=1, replicate=3, summarize=3, capture=2)


class Game(TypedTable):
    def __init__(self, lake, ns, seed):
        super().__init__(lake, ns, seed)
        self.events, self.keys = {}, ["k", "id"] if self.type.is_ordered else ["id"]
        self.filters = [self.condition() if self.chance.random() < 0.7 else (None, lambda *_: True) for _ in range(2)]
        self.by_value = self.type.is_ordered and self.chance.random() < 0.6

    def begin(self):
        self.table = self.create(self.name, self.partition)
        self.insert()
        self.insert()
        self.versions = [(self.table.snapshot_id, self.shown(self.rows))]

    def upserts(self):
        known = self.chance.sample(sorted(self.rows), min(len(self.rows), self.chance.randint(1, 2)))
        rows = {id: (self.rows[id][0] + 1, self.rows[id][1]) for id in known}
        return rows | (self.new_rows(1) if not rows or self.chance.random() < 0.4 else {})

    def merge(self):
        rows = self.upserts()
        result = self.table.merge(self.spark.sql(self.query(rows)), keys=self.keys)
        self.rows |= rows
        return result

    def audit(self):
        rows = self.new_rows(2)
        ranks = [k.rank for _, k in rows.values()]
        checks = [(audits.not_null("k", severity="warn"), ranks.count(None))]
        if self.type.is_ordered:
            copies = Counter(k.rank for _, k in (self.rows | rows).values() if k.rank is not None)
            checks.append((audits.unique("k", severity="warn"), sum(copies[rank] > 1 for rank in ranks)))
        for _ in range(4 if self.type.bound else 0):
            low, high = sorted(self.chance.choices(self.constants, k=2))
            outside = sum(rank is not None and not low.rank <= rank <= high.rank for rank in ranks)
            bounds = (self.type.bound(value.shown) for value in (low, high))
            checks.append((audits.in_range("k", *bounds, severity="warn", name=f"range{len(checks)}"), outside))
        report = self.table.append(self.spark.sql(self.query(rows)), audits=[audit for audit, _ in checks]).report
        self.rows |= rows
        assert [outcome.offending for outcome in report.outcomes] == [count for _, count in checks], report

    def delete(self):
        text, test = self.where()
        self.table.delete(text)
        self.rows = {id: row for id, row in self.rows.items() if not test(*row)}

    def update(self):
        (text, test), value = self.where(), self.chance.choice(self.values)
        self.table.update({"k": value.sql, "v": "v + 1"}, text)
        self.rows |= {id: (v + 1, value) for id, (v, k) in self.rows.items() if test(v, k)}

    def overwrite(self):
        text, test = self.where()
        rows = {id: row for id, row in self.new_rows(4).items() if test(*row)}
        self.table.overwrite(self.spark.sql(self.query(rows)) if rows else self.table.read().limit(0), text)
        self.rows = {id: row for id, row in self.rows.items() if not test(*row)} | rows

    def changes(self):
        (start, before), (end, after) = self.chance.choice(self.versions), self.chance.choice(self.versions[-2:])
        sides = (("INSERT", after - before), ("DELETE", before - after))
        expected = Counter((*row, change) for change, rows in sides for row in rows)
        assert self.read(self.table.changes(start, end), "_change_type") == expected

    def followed(self, call, name, text, **definition):
        properties = {"write.format.default": self.layout["file_format"]}
        self.log.append(f"where {text}"[:300])
        result = call(name, where=text, properties=properties, **definition)
        assert result.mode != "full" or result.reason == "first run", result
        return self.spark.table(name)

    def replicate(self):
        text, test = self.filters[0]
        copy = self.followed(self.table.replicate_to, f"{self.name}_copy", text, keys=self.keys)
        assert self.read(copy) == self.shown({id: row for id, row in self.rows.items() if test(*row)})

    def summarize(self):
        (text, test), groups = self.filters[1], defaultdict(list)
        for v, k in self.rows.values():
            if test(v, k):
                groups[k.rank if self.by_value else v % 2].append((v, k.rank))
        measures = {"n": "count(*)", "total": "sum(v)", "known": "count(k)"}
        if self.type.is_ordered and (not self.by_value or self.layout.get("mode")):  # these are merged, not rewritten
            measures |= {"top": "max(v)", "kinds": "count(DISTINCT k)", "low": "min(k)", "high": "max(k)"}
        by = {"g": "k" if self.by_value else "v % 2"}
        summary = self.followed(self.table.summarize_to, f"{self.name}_sums", text, by=by, measures=measures)
        expected = Counter()
        for group, rows in groups.items():
            vs, ranks = [v for v, _ in rows], [rank for _, rank in rows if rank is not None]
            extremes = (min(ranks, default=None), max(ranks, default=None))
            expected[
                (group, len(vs), sum(vs), len(ranks), max(vs), len(set(ranks)), *extremes)[: 1 + len(measures)]
            ] += 1
        ranked = {"low", "high", *(["g"] if self.by_value else [])}
        columns = [f"{self.type.shown.format(c)} AS {c}" if c in ranked else c for c in ("g", *measures)]
        found = (row.asDict().items() for row in summary.selectExpr(*columns).collect())
        assert Counter(tuple(self.ranks[x] if c in ranked else x for c, x in row) for row in found) == expected

    def capture(self):
        """Change events by `k`, in any order. The id is their sequence, and a `v` of 0 a delete."""
        name, key = f"{self.name}_events", "k" if self.type.is_ordered else "v"
        if not self.events:
            self.create(name)
        known = [k for _, _, k in self.events.values()]
        rows = {self.chance.randrange(10**6): self.cells() for _ in range(3)}
        rows |= {self.chance.randrange(10**6): (self.chance.randrange(3), k) for k in known[-2:]}
        target = self.lake.table(name)
        target.apply_changes(self.spark.sql(self.query(rows)), keys=key, sequence_by="id", apply_as_deletes="v = 0")
        for id, (v, k) in rows.items():
            place = k.rank if key == "k" else v
            self.events[place] = max((id, v, k), self.events.get(place, (-1,)))
        assert self.read(target.read()) == self.shown({id: (v, k) for id, v, k in self.events.values() if v})

    def replay(self):
        """Whether it is replayed or run again, a stage has the effect of coming after the other writer."""
        rows, (text, test), merges = self.upserts(), self.where(), self.chance.random() < 0.5
        with self.table.wap() as stage:
            stage.merge(self.spark.sql(self.query(rows)), keys=self.keys) if merges else stage.delete(text)
            if merges and (new := {id: (9, k) for id, (_, k) in rows.items() if id not in self.rows}):
                self.spark.sql(f"INSERT INTO {self.name} {self.query(new)}")
            else:
                self.insert()
        self.rows = self.rows | rows if merges else {id: row for id, row in self.rows.items() if not test(*row)}

    def undo(self):
        """After a compaction, the merge can only be taken back row by row."""
        before = dict(self.rows)
        merged = self.merge().snapshot_id
        self.rows = before
        self.insert()
        compact(self.spark, self.table)
        self.table.undo(merged)

    def play(self, call):
        if len(self.rows) < 4 or self.chance.random() < 0.15:
            self.insert()
        self.log.append(call.upper())
        getattr(self, call)()
        if call not in ("changes", "replicate", "summarize", "capture"):
            assert self.read(self.spark.table(self.name)) == self.shown(self.rows)
            self.versions.append((self.table.snapshot_id, self.shown(self.rows)))


def test_every_shortcut_gives_what_the_model_does(lake, ns):
    failures, done, each = [], 0, CALLS.total()
    for first in range(0, OPERATIONS, each):
        game = Game(lake, ns, SEED + first // each)
        try:
            game.begin()
            for call in game.chance.sample(list(CALLS.elements()), each)[: OPERATIONS - first]:
                done += 1
                game.play(call)
        except Exception as failure:  # the other tables still tell whether it is the type, the format or the call
            failures.append(game.describe(failure))
    print(f"{done} operations")
    assert not failures, "\n\n".join(failures)
