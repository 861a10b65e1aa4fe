"""Random calls of the whole API on one table, with another writer in between, against a plain Python model."""

import itertools
import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import spark_ice as ice
from spark_ice import audits
from tests.support import MODES, bag, compact, expire, values

SEED, OPERATIONS = int(os.environ.get("SPARK_ICE_SEED", 1)), int(os.environ.get("SPARK_ICE_OPERATIONS", 20))
OPERATIONS_A_TABLE = 40


@dataclass(frozen=True)
class Version:
    """Main after one commit: its rows of (id, v), the tokens that stand, and the token of that commit."""

    snapshot: int | None
    rows: Counter
    tokens: frozenset = frozenset()
    token: str | None = None


@dataclass
class Machine:
    lake: ice.Lake
    name: str
    chance: random.Random
    column: str = "v"
    rejects: dict = field(default_factory=dict)
    consumed: Counter = field(default_factory=Counter)
    events: dict = field(default_factory=dict)
    waiting: tuple | None = None
    has_expired: bool = False

    def __post_init__(self):
        self.spark, self.numbers, self.log = self.lake.spark, itertools.count(100), []
        mode = self.chance.choice(list(MODES.values()))
        self.table = self.lake.create_table(self.name, "id int, v int", **mode)
        self.landing = self.lake.create_table(f"{self.name}_landing", "id int, v int")
        self.history = [Version(None, Counter())]

    @property
    def now(self):
        return self.history[-1]

    def note(self, rows, token=None, freed=None):
        tokens = (self.now.tokens | {token}) - {None, freed}
        self.history.append(Version(self.table.snapshot_id, +rows, tokens, token))

    def some_rows(self):
        return [(key, self.chance.randrange(5)) for key in self.chance.sample(range(6), 2)]

    def frame(self, rows):
        return values(self.spark, ", ".join(map(str, rows)), f"id, {self.column}")

    def a_write(self, *, in_stage):
        """A call on a table or a stage, and what it makes of the rows."""
        rows, key, column = self.some_rows(), self.chance.randrange(6), self.column
        fresh, given = [(next(self.numbers), v) for _, v in rows], dict(rows)

        def merged(old):
            updated = Counter((id, given.get(id, v)) for id, v in old.elements())
            return updated + Counter(row for row in rows if row[0] not in {id for id, _ in old})

        def without(old, gone):
            return Counter(row for row in old.elements() if not gone(*row))

        def from_landing(stage):
            self.spark.sql(f"INSERT OVERWRITE {self.landing.name} VALUES {', '.join(map(str, fresh))}")
            stage.sql(f"INSERT INTO {{table}} (id, {column}) SELECT * FROM {self.landing.name}")
            if key % 2:
                self.spark.sql(f"TRUNCATE TABLE {self.landing.name}")

        writes = {
            f"append {fresh}": (lambda to, **o: to.append(self.frame(fresh), **o), lambda old: old + Counter(fresh)),
            f"merge {rows}": (lambda to, **o: to.merge(self.frame(rows), "id", **o), merged),
            f"delete id {key}": (
                lambda to, **o: to.delete(f"id = {key}", **o),
                lambda old: without(old, lambda id, _: id == key),
            ),
            f"delete v >= {key}": (
                lambda to, **o: to.delete(f"{column} >= {key}", **o),
                lambda old: without(old, lambda _, v: v >= key),
            ),
            f"update id <= {key}": (
                lambda to, **o: to.update({column: f"{column} + 1"}, f"id <= {key}", **o),
                lambda old: Counter((id, v + (id <= key)) for id, v in old.elements()),
            ),
            f"overwrite {rows[0]}": (
                lambda to, **o: to.overwrite(self.frame(rows[:1]), f"id = {rows[0][0]}", **o),
                lambda old: without(old, lambda id, _: id == rows[0][0]) + Counter(rows[:1]),
            ),
        }
        writes |= {f"from landing {fresh}": (from_landing, lambda old: old + Counter(fresh))} if in_stage else {}
        self.log.append(words := self.chance.choice(list(writes)))
        return writes[words]

    def a_token(self):
        return f"day {self.chance.randrange(12)}"

    def write(self):
        (call, effect), token = self.a_write(in_stage=False), self.a_token()
        assert call(self.table, token=token).already_published == (token in self.now.tokens)
        if token not in self.now.tokens:
            self.note(effect(self.now.rows), token)

    def other_writer(self):
        rows, key = self.some_rows(), self.chance.randrange(6)
        self.log.append((kind := self.chance.choice(["insert", "insert", "delete", "compact"]), rows, key))
        if kind == "insert":
            self.spark.sql(f"INSERT INTO {self.name} (id, {self.column}) VALUES {', '.join(map(str, rows))}")
            self.note(self.now.rows + Counter(rows))
        elif kind == "delete":
            self.spark.sql(f"DELETE FROM {self.name} WHERE id = {key}")
            self.note(Counter(row for row in self.now.rows.elements() if row[0] != key))
        elif self.now.snapshot:
            compact(self.spark, self.table)
            self.note(self.now.rows)

    def stage(self):
        """Several writes, then another writer, and a publish now or in a later step."""
        if self.waiting:
            return self.publish()
        token, effects = f"stage {next(self.numbers)}", []
        with self.table.wap(name="n", token=token, publish=False) as stage:
            for call, effect in (self.a_write(in_stage=True) for _ in range(self.chance.randint(2, 3))):
                call(stage)
                effects.append(effect)
        self.waiting = (stage if self.chance.random() < 0.8 else self.table.stage("n"), token, effects)
        self.other_writer()
        return self.publish() if self.chance.random() < 0.7 else None

    def publish(self):
        (stage, token, effects), rows, self.waiting = self.waiting, self.now.rows, None
        try:
            stage.publish()
        except ice.PublishConflict:
            self.log.append("refused")
            return stage.discard()
        for effect in effects:
            rows = effect(rows)
        return self.note(rows, token)

    def quarantine(self):
        good, bad, token = (next(self.numbers), 1), (next(self.numbers), -1), f"checked {self.chance.randrange(3)}"
        options = {"audits": [audits.in_range(self.column, min=0)], "on_failure": ice.Quarantine(max_share=0.5)}
        self.table.append(self.frame([good, bad]), token=token, **options)
        if token not in self.now.tokens:
            self.note(self.now.rows + Counter([good]), token)
            self.rejects[token] = bad[0]

    def undo(self):
        standing = {v.token: at for at, v in enumerate(self.history) if v.token in self.now.tokens}
        if not standing:
            return
        self.log.append(token := self.chance.choice(sorted(standing)))
        before, version = self.history[standing[token] - 1], self.history[standing[token]]
        added, is_head = version.rows - before.rows, version.snapshot == self.now.snapshot and before.snapshot
        try:
            undone = self.table.undo(token).snapshot_id
        except ice.SnapshotNotFound:
            assert self.has_expired
        except ice.PublishConflict:
            assert added - self.now.rows
        else:
            assert not added - self.now.rows
            rejects = {token: self.rejects.pop(token)} if token in self.rejects else {}
            if is_head and self.table.snapshot_id == before.snapshot:
                del self.history[standing[token] :]
            else:
                self.note(self.now.rows - added + (before.rows - version.rows), freed=token)
                if self.chance.random() < 0.3:
                    self.redo(undone, token, version.rows, before.rows)
                    self.rejects |= rejects

    def redo(self, undone, token, after, before):
        """Undo an undo, from behind another writer's row."""
        self.log.append(("redo", row := (next(self.numbers), 0)))
        self.spark.sql(f"INSERT INTO {self.name} (id, {self.column}) VALUES {row}")
        self.note(self.now.rows + Counter([row]))
        self.table.undo(undone)
        self.note(self.now.rows - (before - after) + (after - before), token)

    def rollback(self):
        at = max(0, len(self.history) - self.chance.randint(2, 4))
        self.log.append(at - len(self.history))
        try:
            if snapshot := self.history[at].snapshot:
                self.table.rollback(snapshot)
                del self.history[at + 1 :]
        except (ice.SnapshotNotFound, ice.UsageError):
            assert self.has_expired

    def maintain(self):
        self.has_expired = True
        if self.chance.random() < 0.5:
            assert self.table.maintain(keep_for="0s", keep_snapshots=3, min_input_files=2).ok
        elif self.now.snapshot:
            expire(self.spark, self.table)
        self.note(self.now.rows)

    def evolve(self):
        number = next(self.numbers)
        if self.waiting or self.chance.random() < 0.5:
            return self.table.evolve(add={f"c{number}": "string"})
        self.table.evolve(rename={self.column: f"v{number}"})
        self.column = f"v{number}"
        return None

    def summarize(self):
        self.table.summarize_to(f"{self.name}_sum", by="id", measures={"n": "count(*)", "top": f"max({self.column})"})
        keys = Counter(id for id, _ in self.now.rows.elements())
        expected = [(key, count, max(v for id, v in self.now.rows if id == key)) for key, count in keys.items()]
        assert bag(self.spark.sql(f"SELECT id, n, top FROM {self.name}_sum")) == bag(expected)

    def replicate(self):
        repeats = len({id for id, _ in self.now.rows}) < self.now.rows.total()
        with suppress(*[ice.DuplicateKey] * repeats):
            self.table.replicate_to(f"{self.name}_copy", keys="id")
            assert (
                not repeats and bag(self.spark.sql(f"SELECT id, {self.column} FROM {self.name}_copy")) == self.now.rows
            )

    def consume(self):
        def take(changes):
            for id, v, kind in changes.select("id", self.column, "_change_type").collect():
                self.consumed[id, v] += 1 if kind == "INSERT" else -1

        self.table.consume("model", take)
        assert {row: count for row, count in self.consumed.items() if count} == dict(self.now.rows)

    def apply_changes(self):
        """Events in any order on a second table; one batch in three is undone at once, behind a compaction."""
        target, events = self.lake.table(f"{self.name}_cdc"), dict(self.events)
        batch = [(id, v, self.chance.randrange(50) * 10_000 + next(self.numbers)) for id, v in self.some_rows()]
        options = {"keys": "id", "sequence_by": "at", "apply_as_deletes": "v = 0"}
        result = target.apply_changes(values(self.spark, ", ".join(map(str, batch)), "id, v, at"), **options)
        self.log.append(batch)
        events |= {id: max((at, v), events.get(id, (0, 0))) for id, v, at in batch}
        if self.chance.random() < 0.33:
            compact(self.spark, target)
            target.undo(result.snapshot_id)
        else:
            self.events = events
        assert bag(target.read().select("id", "v")) == bag((id, v) for id, (_, v) in self.events.items() if v)

    def step(self):
        weights = {"write": 5, "stage": 5, "other_writer": 1, "quarantine": 2, "undo": 3, "rollback": 1, "maintain": 1}
        weights |= {"evolve": 1, "summarize": 2, "replicate": 1, "consume": 2, "apply_changes": 2}
        self.log.append(name := self.chance.choices(list(weights), list(weights.values()))[0].upper())
        getattr(self, name.lower())()
        assert bag(self.spark.sql(f"SELECT id, {self.column} FROM {self.name}")) == self.now.rows
        for token in {self.a_token(), *(version.token for version in self.history[-3:] if version.token)}:
            assert self.table.published(token) == (token in self.now.tokens)
        if name in ("QUARANTINE", "UNDO") and (side := self.lake.table(f"{self.name}_quarantine")).exists():
            assert sorted(row.id for row in side.read().select("id").collect()) == sorted(self.rejects.values())


def test_the_tables_always_equal_the_model(lake, ns):
    for first in range(0, OPERATIONS, OPERATIONS_A_TABLE):
        seed = SEED + first // OPERATIONS_A_TABLE
        machine = Machine(lake, f"{ns}.t{seed}", random.Random(seed))
        try:
            for _ in range(min(OPERATIONS_A_TABLE, OPERATIONS - first)):
                machine.step()
        except Exception as failure:
            raise AssertionError(f"SPARK_ICE_SEED={seed} failed after {machine.log}") from failure
    print(f"{OPERATIONS} operations")
