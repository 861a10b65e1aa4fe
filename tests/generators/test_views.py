"""Random queries as materialized views, refreshed after random changes, against Spark's own answer."""

import os
import random
from collections import Counter

from tests.generators.queries import Queries
from tests.support import MODES, bag, compact, rollback

SEED, OPERATIONS = int(os.environ.get("SPARK_ICE_SEED", 1)), int(os.environ.get("SPARK_ICE_OPERATIONS", 12))
REFRESHES_A_QUERY = 4
VALUES = ([0, 1, 2, 3, 900, "NULL"], ["'a'", "'a'", "'b'", "NULL"], [0, 1, 1, 2, 3, "NULL"])


class Sources:
    def __init__(self, lake, ns, seed):
        self.spark, self.chance, self.log = lake.spark, random.Random(seed), []
        self.tables = [
            lake.create_table(
                f"{ns}.{name}{seed}", self.spark.sql(self.rows(8)), **self.chance.choice(list(MODES.values()))
            )
            for name in "abc"
        ]
        self.first = {table.name: table.snapshot_id for table in self.tables}

    def rows(self, most):
        count = self.chance.randint(most // 2, most)
        rows = ["(int({}), string({}), int({}))".format(*map(self.chance.choice, VALUES)) for _ in range(count)]
        return f"SELECT /*+ COALESCE(1) */ * FROM VALUES {', '.join([*rows, rows[0]])} t(k, g, v)"

    def change(self, table):
        where = self.chance.choice(["k = 1", "k IS NULL", "v = 2", "g = 'b'", "k > 2", "v = 0"])
        statement = self.chance.choices(
            [
                f"INSERT INTO {table.name} {self.rows(3)}",
                f"DELETE FROM {table.name} WHERE {where}",
                f"UPDATE {table.name} SET {self.chance.choice(['v = (v + 1) % 4', 'k = v', 'g = NULL'])} WHERE {where}",
                f"DELETE FROM {table.name}",
                "compact",
                "rollback",
            ],
            [8, 4, 5, 1, 1, 1],
        )[0]
        self.log.append(statement)
        if statement == "rollback":
            rollback(self.spark, table, self.first[table.name])
        else:
            compact(self.spark, table) if statement == "compact" else self.spark.sql(statement)


def test_a_view_always_equals_its_query(lake, spark, ns, monkeypatch):
    failures, modes = [], Counter()
    for seed in range(SEED, SEED + OPERATIONS // REFRESHES_A_QUERY):
        sources = Sources(lake, ns, seed)
        chance, name = sources.chance, f"{ns}.view{seed}"
        query = Queries(chance, [table.name for table in sources.tables]).query(chance.choice([1, 2, 2, 3]))
        read = [table for table in sources.tables if str(table.name) in query]
        if seed % 2:  # as if every table were large
            monkeypatch.setattr("spark_ice.views.evaluation.NARROW_FROM", 0)
            monkeypatch.setattr("spark_ice.views.evaluation._MANY_FILES", 2)
            monkeypatch.setattr("spark_ice.views.deltas.ONE_TASK_ROWS", seed % 3 * 10)
            monkeypatch.setattr("spark_ice.views.keeping.RERUN_BELOW", 0)
            monkeypatch.setattr("spark_ice.derived.totals.BROADCAST_ROWS", seed % 4 - 1)
        try:
            lake.materialize(name, query)
            for _ in range(REFRESHES_A_QUERY):
                for table in chance.sample(read, chance.randint(1, len(read))):
                    sources.change(table)
                result = lake.refresh(name)[name]
                modes[result.mode] += 1
                assert result.mode in ("incremental", "noop"), result.reason
                assert bag(spark.table(name)) == bag(spark.sql(query))
        except Exception as failure:
            failures.append(
                f"SPARK_ICE_SEED={seed}: {query}\n{sources.log}\n{type(failure).__name__}: {failure}"[:4000]
            )
        monkeypatch.undo()
    print(f"{modes.total()} operations: {dict(modes)}")
    assert not failures, "\n\n".join(failures)
