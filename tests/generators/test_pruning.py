"""Random filters and key ranges, as the kit hands them to Iceberg, on many small files of awkward values.

These only read, so many more conditions can be tried here than `test_shortcuts.py` can write with.
"""

import os

import pytest

from spark_ice.engine.catalyst.filters import exact_filter
from spark_ice.engine.rowsql import KeyRange
from tests.generators.typed_table import TypedTable
from tests.support import settings

SEED, OPERATIONS = int(os.environ.get("SPARK_ICE_SEED", 1)), int(os.environ.get("SPARK_ICE_OPERATIONS", 30))
OPERATIONS_A_TABLE, COMMITS = 120, 7


class Reader(TypedTable):
    def begin(self):
        table = self.create(self.name, self.partition)
        for _ in range(COMMITS):
            self.insert()
        self.state, self.stored = table.handle.load().state, table.read()

    def found(self, condition):
        return {row.id for row in self.stored.where(condition).select("id").collect()}

    def filter(self):
        text, test = self.where()
        exact = exact_filter(self.lake.engine, self.state, self.stored, text)
        assert self.found(exact) == {id for id, row in self.rows.items() if test(*row)}

    def key_range(self):
        batch = self.new_rows()
        rows = self.spark.sql(self.query(batch))
        span = KeyRange.of(["k", "v"], rows.schema, self.state.fields)
        condition = span.condition(rows.selectExpr(*span.aggregates()).first().asDict())
        keys = {(v, k.rank) for v, k in batch.values()}
        values, ranks = {v for v, _ in keys}, {rank for _, rank in keys}
        assert self.found(condition) >= {id for id, (v, k) in self.rows.items() if v in values and k.rank in ranks}


@pytest.fixture(autouse=True)
def interpreted(spark):
    """Compiling each condition would take longer than reading by it."""
    with settings(spark, {"spark.sql.codegen.factoryMode": "NO_CODEGEN", "spark.sql.adaptive.enabled": "false"}):
        yield


def test_no_filter_or_key_range_hides_a_row(lake, ns):
    failures, done = [], 0
    for first in range(0, OPERATIONS, OPERATIONS_A_TABLE):
        reader = Reader(lake, ns, SEED + first // OPERATIONS_A_TABLE)
        try:
            reader.begin()
            for _ in range(min(OPERATIONS_A_TABLE, OPERATIONS - first)):
                done += 1
                reader.key_range() if reader.chance.random() < 0.15 else reader.filter()
        except Exception as failure:
            failures.append(reader.describe(failure))
    print(f"{done} operations")
    assert not failures, "\n\n".join(failures)
