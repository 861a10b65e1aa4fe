"""Random writes and table operations. After each, the replica equals the source and the summary DuckDB's recompute."""

import os
import random

import duckdb
import pytest

from tests.support import MODES, bag, compact, equality_delete, expire, metadata, rollback

MEASURES = {"n": "count(*)", "total": "sum(x)", "mean": "avg(f)", "low": "min(x)", "high": "max(f)"}
TOTALS = {"n": "count(*)", "total": "sum(x)", "mean": "avg(x)"}  # these are written anew, and not merged
QUICK = "position-deletes"
SEEDS = range(int(os.environ.get("SPARK_ICE_SEEDS", "1")))


class Player:
    def __init__(self, lake, spark, ns, mode, seed):
        self.lake, self.spark, self.ns, self.chance = lake, spark, ns, random.Random(f"{mode}{seed}")
        self.source = lake.create_table(f"{ns}.source", "id bigint, g string, x int, f double", **MODES[mode])
        self.name, self.next_id, self.partitioned, self.added = self.source.name, 0, False, 0

    def rows(self, keys):
        choices = (["NULL", "'a'", "'b'", "'c'"], ["NULL", "-3", "1", "8"], ["NULL", "0.5", "-2.25", "64"])
        cells = (f"({key}, {', '.join(map(self.chance.choice, choices))})" for key in keys)
        typed = "CAST(id AS bigint) id, CAST(g AS string) g, CAST(x AS int) x, CAST(f AS double) f"
        return self.spark.sql(f"SELECT {typed} FROM VALUES {', '.join(cells)} t(id, g, x, f)")

    def some(self):
        return f"id % 3 = {self.chance.randrange(3)} AND id > {self.chance.randrange(self.next_id) - 2}"

    def append(self):
        self.next_id += 6
        self.source.append(self.rows(range(self.next_id - 6, self.next_id)))

    def merge(self):
        self.source.merge(self.rows(["NULL", *self.chance.sample(range(self.next_id), 3)]), keys=["id"])

    def update(self):
        self.spark.sql(f"UPDATE {self.name} SET g = IF(x > 0, 'd', NULL), x = -x, f = f * 2 WHERE {self.some()}")

    def delete(self):
        self.spark.sql(f"DELETE FROM {self.name} WHERE {self.chance.choice([self.some(), 'g IS NULL', 'x < 2'])}")

    def delete_by_equality(self):
        if not self.partitioned:
            equality_delete(self.spark, self.source, self.chance.sample(range(self.next_id), 3))

    def roll_back(self):
        rollback(self.spark, self.source, self.chance.choice(self.source.history()).snapshot_id)

    def evolve(self):
        self.added += 1
        self.spark.sql(f"ALTER TABLE {self.name} ADD COLUMN extra{self.added} int")
        self.spark.sql(f"UPDATE {self.name} SET extra{self.added} = x WHERE {self.some()}")

    def repartition(self):
        self.spark.sql(f"ALTER TABLE {self.name} {'DROP' if self.partitioned else 'ADD'} PARTITION FIELD g")
        self.partitioned = not self.partitioned

    def upkeep(self):
        for table in (self.source, self.lake.table(f"{self.ns}.{self.chance.choice(['copy', 'summary', 'totals'])}")):
            compact(self.spark, table)
            expire(self.spark, table)

    def roll_back_a_target(self):
        target = self.lake.table(f"{self.ns}.{self.chance.choice(['copy', 'summary', 'totals'])}")
        rollback(self.spark, target, self.chance.choice(metadata(self.spark, target)["snapshots"])["snapshot-id"])

    def catch_up(self):
        modes = [self.source.replicate_to(f"{self.ns}.copy", keys=["id"]).mode]
        rows = self.spark.table(self.name).collect()
        assert bag(self.spark.table(f"{self.ns}.copy")) == bag(rows)
        oracle = duckdb.connect().execute("CREATE TABLE t (g varchar, x int, f double)")
        for row in rows:
            oracle.execute("INSERT INTO t VALUES (?, ?, ?)", [row.g, row.x, row.f])
        for name, measures in ((f"{self.ns}.summary", MEASURES), (f"{self.ns}.totals", TOTALS)):
            modes.append(self.source.summarize_to(name, by=["g"], measures=measures).mode)
            expected = oracle.execute(f"SELECT g, {', '.join(measures.values())} FROM t GROUP BY g").fetchall()
            assert bag(self.spark.table(name).select("g", *measures)) == bag(expected)
        return modes


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", [*(pytest.param(m, marks=pytest.mark.heavy) for m in MODES if m != QUICK), QUICK])
def test_derived_tables_equal_a_recompute_after_every_step(lake, spark, ns, mode, seed):
    player = Player(lake, spark, ns, mode, seed)
    player.append()
    player.append()
    player.catch_up()
    steps = [
        "append",
        "merge",
        "update",
        "delete",
        "delete_by_equality",
        "roll_back",
        "evolve",
        "repartition",
        "upkeep",
    ]
    steps += ["roll_back_a_target", player.chance.choice(steps[:4])]
    player.chance.shuffle(steps)
    for step in steps:
        getattr(player, step)()
        assert "full" not in player.catch_up() or step == "roll_back_a_target", step
    for name in ("source", "copy", "summary", "totals"):
        assert lake.table(f"{ns}.{name}").verify(depth="rows").ok
