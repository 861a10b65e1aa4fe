"""Random queries as materialized views, refreshed after random changes, against Spark's own answer."""

import os
import random
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.generators.queries import Queries
from tests.support import MODES, bag, compact, rollback

SEED, OPERATIONS = int(os.environ.get("SPARK_ICE_SEED", 1)), int(os.environ.get("SPARK_ICE_OPERATIONS", 8))
ROUNDS = 4
MOST_QUERIES = 6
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


@contextmanager
def sized(number):
    """Each odd view is kept as if its tables were large."""
    with pytest.MonkeyPatch.context() as patch:
        if number % 2:
            patch.setattr("spark_ice.views.evaluation.NARROW_FROM", 0)
            patch.setattr("spark_ice.views.evaluation._MANY_FILES", 2)
            patch.setattr("spark_ice.changes.changeset.ONE_TASK_ROWS", number % 3 * 10)
            patch.setattr("spark_ice.views.keeping.RERUN_BELOW", 0)
            patch.setattr("spark_ice.derived.totals.BROADCAST_ROWS", number % 4 - 1)
        yield


def test_a_view_always_equals_its_query(lake, spark, ns):
    failures, modes, count = [], Counter(), min(MOST_QUERIES, OPERATIONS // ROUNDS)
    for seed in range(SEED, SEED + OPERATIONS // (ROUNDS * count)):
        sources = Sources(lake, ns, seed)
        chance, names = sources.chance, [table.name for table in sources.tables]
        queries = {at: Queries(chance, names).query(chance.choice([1, 2, 2, 3])) for at in range(count)}
        for round_number in range(1 + ROUNDS):
            for table in chance.sample(sources.tables, chance.choice([2, 3, 3])) if round_number else ():
                sources.change(table)
            for at, query in list(queries.items()):
                name = f"{ns}.view{seed}_{at}"
                try:
                    with sized(at):
                        result = lake.refresh(name)[name] if round_number else lake.materialize(name, query)
                    if round_number:
                        modes[result.mode] += 1
                        assert result.mode in ("incremental", "noop"), result.reason
                        assert bag(spark.table(name)) == bag(spark.sql(query))
                except Exception as failure:
                    what = f"{type(failure).__name__}: {failure}"[:2000]
                    failures.append(f"SPARK_ICE_SEED={seed}, view {at}: {queries.pop(at)}\n{sources.log}\n{what}")
        print(f"up to seed {seed}, {modes.total()} operations: {dict(modes)}; {len(failures)} failed", flush=True)
    assert not failures, "\n\n".join(failures)
