"""A table with one column of a type under test, its model, and random rows and conditions for both."""

import itertools
import operator
import random
from collections import Counter
from typing import NamedTuple

from tests.generators.column_types import TYPES
from tests.support import MODES, bag, java_table

COMPARISONS = {"=": operator.eq, "<>": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt}


class Value(NamedTuple):
    rank: int | None
    sql: str
    shown: str | None


class TypedTable:
    """One table of (id, v, k), where `k` has the type under test. `rows` maps each id to its (v, k)."""

    def __init__(self, lake, ns, seed):
        self.lake, self.spark, self.chance, self.name = lake, lake.spark, random.Random(seed), f"{ns}.t{seed}"
        self.seed = seed
        # Any 60 seeds in a row give each of the 20 types in each format. The first is text in ORC.
        self.label = list(TYPES)[(seed + 9) % len(TYPES)]
        self.type = kind = TYPES[self.label]
        self.layout = {
            "file_format": kind.formats[seed % len(kind.formats)],
            **self.chance.choice(list(MODES.values())),
            **({"format_version": 3} if kind.sql == "variant" else {}),
        }
        self.partition = self.chance.choice([(), *kind.partitions]) if self.chance.random() < 0.6 else ()
        ranked = [(rank, sql) for rank, level in enumerate(kind.levels) for sql in level]
        shown = self.spark.sql(f"SELECT {', '.join(kind.shown.format(sql) for _, sql in ranked)}").first()
        self.constants = [Value(rank, sql, text) for (rank, sql), text in zip(ranked, shown, strict=True)]
        self.values = [*self.constants, Value(None, f"CAST(NULL AS {kind.sql})", None)]
        self.ranks = {value.shown: value.rank for value in self.values}
        self.ids, self.rows, self.log = itertools.count(), {}, []

    def create(self, name, partition=()):
        own = "" if self.type.iceberg else f", k {self.type.sql}"
        table = self.lake.create_table(name, f"id int, v int{own}", partition_by=partition, **self.layout)
        if self.type.iceberg:
            kind = self.type.iceberg(self.spark._jvm.org.apache.iceberg.types.Types)
            java_table(self.spark, table).updateSchema().addColumn("k", kind).commit()
        return table

    def new_rows(self, most=3):
        return {next(self.ids): self.cells() for _ in range(self.chance.randint(1, most))}

    def cells(self):
        return self.chance.randrange(5), self.chance.choice(self.values)

    def query(self, rows):
        text = ", ".join(f"({id}, {v}, {k.sql})" for id, (v, k) in rows.items())
        self.log.append(str({id: (v, k.sql[:60]) for id, (v, k) in rows.items()}))
        return f"SELECT /*+ COALESCE(1) */ * FROM VALUES {text} t(id, v, k)"

    def condition(self, depth=2):
        """SQL, and a function of (v, k) that gives its value: True, False or None."""
        shape = self.chance.choice(["NOT", "AND", "OR", "k", "k", "k", "k", "list", "null", "v"][0 if depth else 3 :])
        if shape == "NOT":
            text, test = self.condition(depth - 1)
            return f"NOT ({text})", lambda *row: {True: False, False: True}.get(test(*row))
        if shape in ("AND", "OR"):
            (one, first), (other, second), wins = self.condition(depth - 1), self.condition(depth - 1), shape == "OR"

            def both(*row):
                found = (first(*row), second(*row))
                return wins if wins in found else None if None in found else not wins

            return f"({one}) {shape} ({other})", both
        if shape == "null":
            return "k IS NULL", lambda v, k: k.rank is None
        if shape == "v" or not self.type.is_ordered:
            limit = self.chance.randrange(4)
            return f"v > {limit}", lambda v, k: v > limit
        if shape == "list":
            listed = self.chance.choices(self.constants, k=2)
            ranks = {value.rank for value in listed}
            text = f"k IN ({', '.join(value.sql for value in listed)})"
            return text, lambda v, k: None if k.rank is None else k.rank in ranks
        sign, value = self.chance.choice([*COMPARISONS, "<=>"]), self.chance.choice(self.constants)
        if sign == "<=>":
            return f"k <=> {value.sql}", lambda v, k: k.rank == value.rank
        return f"k {sign} {value.sql}", lambda v, k: None if k.rank is None else COMPARISONS[sign](k.rank, value.rank)

    def where(self):
        text, test = self.condition()
        self.log.append(text[:300])
        return text, test

    def shown(self, rows):
        return Counter((id, v, k.shown) for id, (v, k) in rows.items())

    def read(self, rows, *more):
        return bag(rows.selectExpr("id", "v", self.type.shown.format("k"), *more))

    def insert(self):
        """Another writer's."""
        rows = self.new_rows(4)
        self.spark.sql(f"INSERT INTO {self.name} {self.query(rows)}")
        self.rows |= rows

    def describe(self, failure):
        steps, table = "\n  ".join(self.log[-8:]), f"{self.label}, {self.layout}, partitioned by {self.partition}"
        return f"SPARK_ICE_SEED={self.seed} ({table})\n  {steps}\n{type(failure).__name__}: {failure}"[:4000]
