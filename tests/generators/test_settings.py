"""Random calls under random Spark settings, from several threads at once, against a plain Python model.

A call must give the model's rows, or be refused for a reason that its settings give and change nothing. Rows are made
in a session with default settings, and tables are read back with PyIceberg.
"""

import csv
import datetime as dt
import itertools
import json
import os
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from decimal import Decimal
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pandas
import pytest
from pyiceberg.table import StaticTable
from pyspark.sql import functions as F

import spark_ice as ice
from spark_ice import audits
from spark_ice.loading import load_files
from spark_ice.streaming import FolderSource
from tests.support import metadata_file, settings

SEED, OPERATIONS = int(os.environ.get("SPARK_ICE_SEED", 1)), int(os.environ.get("SPARK_ICE_OPERATIONS", 12))
THREADS, CALLS_A_ROUND, ROUNDS_A_TABLE = 3, 2, 15
SETTINGS = {
    "ansi.enabled": ["false"],
    "ansi.doubleQuotedIdentifiers": ["true"],
    "ansi.enforceReservedKeywords": ["true"],
    "ansi.relationPrecedence": ["true"],
    "storeAssignmentPolicy": [*["ANSI"] * 5, "STRICT", "STRICT", "LEGACY"],
    "caseSensitive": ["true"],
    "parser.escapedStringLiterals": ["true"],
    "parser.quotedRegexColumnNames": ["true"],
    "variable.substitute": ["false"],
    "session.timeZone": ["America/New_York", "Asia/Kathmandu", "Pacific/Apia"],
    "timestampType": ["TIMESTAMP_NTZ"],
    "datetime.java8API.enabled": ["true"],
    "groupByOrdinal": ["false"],
    "orderByOrdinal": ["false"],
    "groupByAliases": ["false"],
    "lateralColumnAlias.enableImplicitResolution": ["false"],
    "decimalOperations.allowPrecisionLoss": ["false"],
    "function.concatBinaryAsString": ["true"],
    "jsonGenerator.ignoreNullFields": ["false"],
    "mapKeyDedupPolicy": ["LAST_WIN"],
    "binaryOutputStyle": ["HEX"],
    "columnNameOfCorruptRecord": ["id"],
    "sources.partitionOverwriteMode": ["dynamic"],
    "legacy.timeParserPolicy": ["LEGACY", "EXCEPTION"],
    "legacy.sizeOfNull": ["false"],
    "legacy.followThreeValuedLogicInArrayExists": ["false"],
    "legacy.nullInEmptyListBehavior": ["true"],
    "legacy.castComplexTypesToString.enabled": ["true"],
    "legacy.createEmptyCollectionUsingStringType": ["true"],
    "legacy.exponentLiteralAsDecimal.enabled": ["true"],
    "legacy.literal.pickMinimumPrecision": ["false"],
    "legacy.typeCoercion.datetimeToString.enabled": ["true"],
    "legacy.interval.enabled": ["true"],
    "legacy.setopsPrecedence.enabled": ["true"],
    "legacy.ctePrecedencePolicy": ["LEGACY"],
    "legacy.parser.havingWithoutGroupByAsWhere": ["true"],
    "legacy.json.allowEmptyString.enabled": ["true"],
    "legacy.charVarcharAsString": ["true"],
}
POLICY_REFUSALS = {"LEGACY": "LEGACY store assignment", "STRICT": "Cannot safely cast"}
NAMES = ("id", "cost(usd)", "It's", "order", "tags")
SCHEMA = "id int NOT NULL, `cost(usd)` decimal(9, 2), `It's` string, `order` timestamp_ltz, tags array<string>"
TEXTS = ["a", "A", "it's", "a\\b", "\\d", '"q"', "${java.version}", "1\n2", "7", "é😀", None]
# Two share a local time in New York, and the others lie near a midnight somewhere.
INSTANTS = ["2026-11-01T05:30:00", "2026-11-01T06:30:00", "2026-10-31T23:59:59.999999", "2026-11-01T18:20:00"]
TIMES = [*(dt.datetime.fromisoformat(f"{text}+00:00") for text in INSTANTS), None]
EPOCH, STEP = dt.datetime.fromtimestamp(0, dt.timezone.utc), dt.timedelta(minutes=20)


class Row(NamedTuple):
    id: int
    cost: Decimal | None
    text: str | None
    at: dt.datetime | None
    tags: tuple | None


def sql_of(value, kind):
    if isinstance(value, tuple):
        return f"CAST(array({', '.join(sql_of(item, 'string') for item in value)}) AS {kind})"
    if isinstance(value, dt.datetime):
        return f"timestamp_micros({(value - EPOCH) // dt.timedelta(microseconds=1)})"
    shown = "NULL" if value is None else f"X'{value.encode().hex()}'" if isinstance(value, str) else value
    return f"CAST({shown} AS {kind})"


class World:
    """One table and what follows it, used by one thread. Each public method is a call and its effect on the model."""

    def __init__(self, lake, neutral, name, folder, chance):
        self.lake, self.neutral, self.name, self.folder, self.chance = lake, neutral, name, folder, chance
        self.table = lake.create_table(name, SCHEMA, mode=chance.choice(["copy-on-write", "merge-on-read"]))
        self.rows, self.events, self.chosen, self.log = {}, {}, {}, []
        self.numbers, self.counts = itertools.count(1), Counter()
        (folder / "in").mkdir(parents=True)
        self._add(rows := self._new(4), lambda: self.table.append(self._frame(rows)))

    def append(self):
        rows = self._new(2)
        given = pandas.DataFrame([(*row[:4], row.tags and list(row.tags)) for row in rows], columns=NAMES)
        is_typed = all(any(row[at] for row in rows) for at in range(5))  # pandas can't tell the type of nothing
        self._add(rows, lambda: self.table.append(given if is_typed else self._frame(rows)))

    def audited_append(self):
        rows, text, instant = self._new(2), self.chance.choice(TEXTS[:-1]), self.chance.choice(TIMES[:-1])
        allowed = [row.text for row in rows[: self.chance.randint(1, 2)] if row.text] + [text]
        choices = [
            (audits.accepted_values("It's", allowed), lambda row: row.text in (None, *allowed)),
            (audits.matches("It's", r"\D+"), lambda row: not re.search(r"\d", row.text or "")),
            (audits.in_range("order", min=instant), lambda row: (row.at or instant) >= instant),
            (audits.not_null("cost(usd)"), lambda row: row.cost is not None),
            (audits.holds(F.col("order") != instant), lambda row: row.at != instant),
        ]
        audit, passes = self.chance.choice(choices)
        options = {"audits": [audit, audits.unique("id")], "on_failure": ice.Quarantine(max_share=1.0)}
        result = self.table.append(self._frame(rows), **options)
        self.rows |= {row.id: row for row in rows if passes(row)}
        assert result.quarantined == sum(not passes(row) for row in rows)

    def null_key(self):
        with pytest.raises(ice.DataError, match="'id' is required"):
            self.table.append(self._frame([self._new(1)[0]._replace(id=None)]))

    def merge(self):
        rows = [*self._new(1), *(self._new(1)[0]._replace(id=row.id) for row in self._some(2))]
        self._add(rows, lambda: self.table.merge(self._frame(rows), keys="ID"))

    def merge_by_time(self):
        times = Counter(row.at for row in self.rows.values())
        if old := next((row for row in self._some(9) if times[row.at] == 1), None):
            new = old._replace(text=self.chance.choice(TEXTS))
            self._add([new], lambda: self.table.merge(self._frame([new]), keys=["order"]))

    def delete(self):
        with self._condition() as (where, matches):
            self.table.delete(where)
            self.rows = {key: row for key, row in self.rows.items() if not matches(row)}

    def update(self):
        with self._condition() as (where, matches):
            self.table.update({"It's": F.to_json(F.struct(F.col("id").alias("key")))}, where)
            self._change(matches, lambda row: row._replace(text=f'{{"key":{row.id}}}'))

    def overwrite(self):
        with self._condition() as (where, matches):
            rows = [row for row in self._new(4) if matches(row)]
            self.table.overwrite(self._frame(rows), where)
            self.rows = {row.id: row for row in (*(row for row in self.rows.values() if not matches(row)), *rows)}

    def stage_under_another_writer(self):
        theirs = self._new(2)
        with self._condition() as (where, matches):
            with self.table.wap(name="waiting", replace=True, publish=False) as stage:
                stage.sql("UPDATE {table} SET tags = array('x') WHERE id % 2 = 0")
                stage.delete(where)
            self._add(theirs, lambda: self.table.append(self._frame(theirs)))
            stage.publish()
            self._change(lambda row: row.id % 2 == 0, lambda row: row._replace(tags=("x",)))
            self.rows = {key: row for key, row in self.rows.items() if not matches(row)}

    def changes(self):
        start, before = self.table.snapshot_id, set(self.rows.values())
        self.merge()
        found = self.table.changes(start, keys="id").toDF("id", "cost", "text", "at", "tags", "change")
        seen = Counter((row.id, row.text, row.change in ("INSERT", "UPDATE_AFTER")) for row in found.collect())
        after = set(self.rows.values())
        assert seen == Counter((row.id, row.text, row in after) for row in before ^ after)

    def replicate(self):
        self.table.replicate_to(f"{self.name}_copy", keys="id", where="`cost(usd)` IS NOT NULL")
        assert self._read(f"{self.name}_copy") == Counter(row for row in self.rows.values() if row.cost is not None)

    def summarize(self):
        by, measures = {"day": "to_date(`order`)", "size": "size(tags)"}, {"n": "count(*)", "top": "max(`It's`)"}
        self.table.summarize_to(f"{self.name}_sums", by=by, measures=measures)
        null_size = -1 if self._is("ansi.enabled", "false") and not self._is("legacy.sizeOfNull", "false") else None
        groups = {}
        for row in self.rows.values():
            key = (row.at and row.at.astimezone(self._zone).date(), null_size if row.tags is None else len(row.tags))
            groups.setdefault(key, []).append(row.text)
        expected = ((*key, len(texts), max(filter(None, texts), default=None)) for key, texts in groups.items())
        assert self._read(f"{self.name}_sums", ("day", "size", "n", "top")) == Counter(expected)

    def reflect(self):
        if not self.table.reflections.list():
            self.table.reflections.create("r", dimensions=["It's"], measures={"cost(usd)": ["sum"]})
        if self._names_work:
            totals = {row.text: None for row in self.rows.values()}
            for row in (row for row in self.rows.values() if row.cost is not None):
                totals[row.text] = (totals[row.text] or 0) + row.cost
            found = self.lake.sql(f"SELECT `It's`, sum(`cost(usd)`) FROM {self.name} GROUP BY `It's`").collect()
            assert Counter(map(tuple, found)) == Counter(totals.items())

    def apply_changes(self):
        rows = [row._replace(id=key, at=TIMES[0] + row.id * STEP) for key, row in enumerate(self._new(3))]
        options = {"keys": "id", "sequence_by": "order", "apply_as_deletes": "tags IS NULL"}
        options |= {"ignore_null_updates": ["It's"]}
        self.lake.table(f"{self.name}_cdc").apply_changes(self._frame(rows), **options)
        for row in rows:
            old = self.events.pop(row.id, row)
            self.events |= {} if row.tags is None else {row.id: row._replace(text=row.text or old.text)}
        assert self._read(f"{self.name}_cdc", NAMES) == Counter(self.events.values())

    def apply_snapshot(self):
        version = TIMES[0] + next(self.numbers) * STEP
        dump = self._frame(self.rows.values())
        self.lake.table(f"{self.name}_dump").apply_snapshot(dump, keys="id", version=version, allow_empty=True)
        assert self._read(f"{self.name}_dump", NAMES) == Counter(self.rows.values())

    def load_csv(self):
        rows = [row._replace(tags=None) for row in self._new(3)]
        with (path := self.folder / f"{rows[0].id}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([NAMES[:4], *((*row[:3], row.at and row.at.isoformat()) for row in rows)])
        self._add(rows, lambda: load_files(self.table, path, missing_columns="null"))

    def load_json(self):
        path = self._json_file(rows := self._new(3), self.folder)
        self._add(rows, lambda: load_files(self.table, path))

    def stream(self):
        if not self._is("storeAssignmentPolicy", "LEGACY"):  # a batch that failed would come again with the next
            self._json_file(rows := self._new(2), self.folder / "in")
            source, options = FolderSource(path=str(self.folder / "in")), {"trigger": "available_now"}
            self._add(rows, self.table.append_stream(source, checkpoint=self.folder / "k", **options).awaitTermination)

    def maintain(self):
        self.table.procedures.rewrite_data_files(options={"rewrite-all": "true"})
        assert self.table.maintain(checksum=True).ok and self.table.verify(depth="rows").ok

    def run(self, chosen, calls):
        self.chosen, reason = chosen, POLICY_REFUSALS.get(chosen.get("storeAssignmentPolicy"))
        for name in self.chance.choices(CALLS, k=calls):
            self.log.append(name)
            try:
                getattr(self, name)()
                self.counts["right"] += 1
            except ice.SparkIceError as refusal:
                if not (reason and reason in str(refusal)):
                    raise
                self.counts["refused"] += 1
            assert self._read(self.name) == Counter(self.rows.values())

    @contextmanager
    def _condition(self):
        """A condition as a user would write it for this session, and what it means there."""
        text, instant, local = self.chance.choice(TEXTS[:-1]), self.chance.choice(TIMES[:-1]), "2026-11-01 03:00:00"
        begins = dt.datetime.fromisoformat(local).replace(tzinfo=self._zone)
        is_raw, is_ntz = self._is("parser.escapedStringLiterals", "true"), self._is("timestampType", "TIMESTAMP_NTZ")
        quotes_names = self._is("ansi.doubleQuotedIdentifiers", "true") and not self._is("ansi.enabled", "false")
        name, slashed = '"It\'s"' if quotes_names else "`It's`", r"'a\b'" if is_raw else r"'a\\b'"
        choices = [
            (F.col("order") < instant, lambda row: row.at is not None and row.at < instant, False),
            (F.array_contains("tags", text), lambda row: text in (row.tags or ()), False),
            (f"{name} = {slashed}", lambda row: row.text == "a\\b", is_raw),
            (
                f"{name} NOT IN ('a', '7') AND id % 2 = 1",
                lambda row: row.text not in ("a", "7", None) and row.id % 2,
                False,
            ),
            (f"`order` >= TIMESTAMP '{local}'", lambda row: row.at is not None and row.at >= begins, is_ntz),
            ("ID % 3 = 0", lambda row: row.id % 3 == 0, self._is("caseSensitive", "true")),
            ("`cost(usd)` > 5", lambda row: (row.cost or 0) > 5, False),
        ]
        where, matches, is_refused = self.chance.choice(choices)
        self.log.append(str(where))
        try:
            yield where, matches
        except ice.UsageError:
            if not is_refused:
                raise
            self.counts.update(right=-1, refused=1)

    @property
    def _zone(self):
        return ZoneInfo(self.chosen.get("session.timeZone", "UTC"))

    @property
    def _names_work(self):
        """Otherwise the user's own query or Column takes these names for patterns."""
        return not self._is("parser.quotedRegexColumnNames", "true")

    def _is(self, key, value):
        return self.chosen.get(key) == value

    def _new(self, count):
        pick, costs = self.chance.choice, [Decimal("0.10"), Decimal("-9999999.99"), Decimal("7.00"), None]
        tags = [None, (), (pick(TEXTS[:-1]),), (pick(TEXTS[:-1]), None)]
        return [Row(next(self.numbers), pick(costs), pick(TEXTS), pick(TIMES), pick(tags)) for _ in range(count)]

    def _some(self, count):
        return self.chance.sample(list(self.rows.values()), min(count, len(self.rows)))

    def _add(self, rows, write):
        write()
        self.rows |= {row.id: row for row in rows}

    def _change(self, matches, changed):
        self.rows = {key: changed(row) if matches(row) else row for key, row in self.rows.items()}

    def _frame(self, rows):
        kinds, rows = ("int", "decimal(9, 2)", "string", "timestamp_ltz", "array<string>"), list(rows)
        listed = ", ".join(f"({', '.join(map(sql_of, row, kinds))})" for row in rows or [Row(0, *[None] * 4)])
        return self.neutral.sql(f"VALUES {listed} LIMIT {len(rows)}").toDF(*NAMES).coalesce(1)

    def _json_file(self, rows, folder):
        plain = (
            (row.id, row.cost and float(row.cost), row.text, row.at and row.at.isoformat(), row.tags) for row in rows
        )
        path = folder / f"{rows[0].id}.json"
        path.write_text("".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in plain))
        return path

    def _read(self, name, columns=NAMES):
        location = metadata_file(self.lake.spark, self.lake.table(name))
        found = StaticTable.from_metadata(location).scan().to_arrow().to_pylist()
        return Counter(tuple(tuple(v) if isinstance(v := row[n], list) else v for n in columns) for row in found)


CALLS = [name for name, member in vars(World).items() if callable(member) and name[0] != "_" and name != "run"]


def test_every_call_gives_the_models_rows_or_a_reasoned_refusal(lake, spark, ns, tmp_path):
    neutral, counts, a_round = spark.newSession(), Counter(), THREADS * CALLS_A_ROUND
    rounds = -(-OPERATIONS // a_round)
    for seed, first in enumerate(range(0, rounds, ROUNDS_A_TABLE), SEED):
        chance, names = random.Random(seed), [f"t{seed}_{number}" for number in range(THREADS)]
        worlds = [World(lake, neutral, f"{ns}.{name}", tmp_path / name, random.Random(name)) for name in names]
        for _ in range(min(ROUNDS_A_TABLE, rounds - first)):
            chosen = {key: chance.choice(options) for key, options in SETTINGS.items() if chance.random() < 0.35}
            try:
                with (
                    settings(spark, {f"spark.sql.{key}": value for key, value in chosen.items()}),
                    ThreadPoolExecutor(THREADS) as pool,
                ):
                    others = [pool.submit(world.run, chosen, CALLS_A_ROUND) for world in worlds[1:]]
                    worlds[0].run(chosen, CALLS_A_ROUND)
                    for other in others:
                        other.result()
            except Exception as failure:
                last = [world.log[-3:] for world in worlds]
                raise AssertionError(f"SPARK_ICE_SEED={seed} failed under {chosen} in one of {last}") from failure
        counts = sum((world.counts for world in worlds), counts)
    print(f"{counts.total()} operations, of which {counts['refused']} were refused")
