"""The demo's six steps."""

from __future__ import annotations

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame

from spark_ice import audits
from spark_ice.common.results import Result
from spark_ice.config import load_profile, locate_table
from spark_ice.demo.data import data_folder, read_airlines, read_airports, read_flights
from spark_ice.errors import AuditFailed, UsageError
from spark_ice.lake import Lake, connect
from spark_ice.records.keys import DEMO
from spark_ice.verify import verify

FLIGHTS, AIRPORTS, SUMMARY, REPLICA = (f"demo.{name}" for name in ("flights", "airports", "by_carrier", "replica"))
AIRLINES, ROUTES = "demo.airlines", "demo.routes"
ROUTES_QUERY = f"""
    SELECT l.name AS airline, p.name AS airport, count(*) AS flights, round(avg(arr_delay), 1) AS mean_delay
    FROM {FLIGHTS} f JOIN {AIRLINES} l USING (carrier) JOIN {AIRPORTS} p ON f.dest = p.faa
    GROUP BY l.name, p.name"""
# Date, carrier and number repeat 24 times, as a flight can leave two of the airports on one day.
KEYS = ["year", "month", "day", "carrier", "flight", "origin"]
MEASURES = {"flights": "count(*)", "miles": "sum(distance)", "mean_delay": "avg(arr_delay)", "worst": "max(arr_delay)"}
_MISSING_AIRPORTS = (
    "VALUES ('BQN', 'Rafael Hernandez'), ('PSE', 'Mercedita'), ('SJU', 'Luis Munoz Marin Intl'),"
    " ('STT', 'Cyril E King') t(faa, name)"
)


@dataclass(frozen=True)
class Narrator:
    say: Callable[[str], None] = lambda _: None
    show: Callable[[Sequence[str], Iterable[Sequence[Any]]], None] = lambda *_: None


@dataclass(frozen=True)
class DemoResult(Result):
    ok: bool
    loaded: int
    refused_rows: int
    rows: int
    catch_ups: list[str]
    summary_equals_recompute: bool
    replica_equals_source: bool
    tables_sound: dict[str, bool]
    seconds: float
    view_refreshes: tuple[str, ...] = ()
    view_equals_query: bool = False


def run_demo(warehouse: Path, narrator: Narrator) -> DemoResult:
    began = time.monotonic()
    data_folder()
    narrator.say(f"Starting Spark on the embedded lake in {warehouse} (the first start fetches Iceberg's jars)")
    with connect(warehouse=warehouse) as lake, tempfile.TemporaryDirectory() as scratch:
        story = _Story(lake, narrator)
        source = story.set_up(read_flights(lake.spark, Path(scratch)))
        refused = story.refuse(source)
        loaded = story.load(source)
        story.correct()
        refreshes, view = story.join()
        sound = story.verify(warehouse)
        summary, replica, rows = story.compare()
    ok = bool(refused) and summary and replica and view and all(sound.values())
    seconds = round(time.monotonic() - began, 1)
    narrator.say(f"\n{'All checks passed' if ok else 'A CHECK FAILED'} in {seconds:.0f} s. To look around:")
    narrator.say(f"  spark-ice tree {FLIGHTS} --warehouse {warehouse}")
    narrator.say(f"  spark-ice sql 'SELECT carrier, flights FROM {SUMMARY}' --warehouse {warehouse}")
    return DemoResult(ok, loaded, refused, rows, story.modes, summary, replica, sound, seconds, refreshes, view)


class _Story:
    def __init__(self, lake: Lake, narrator: Narrator) -> None:
        self.lake, self.say, self.show = lake, narrator.say, narrator.show
        self.flights = lake.table(FLIGHTS)
        self.checks = [audits.not_null(KEYS), audits.unique(KEYS), audits.holds("distance > 0")]
        self.checks.append(audits.references("dest", AIRPORTS, "faa"))
        self.modes: list[str] = []

    def set_up(self, source: DataFrame) -> DataFrame:
        names = (ROUTES, REPLICA, SUMMARY, FLIGHTS, AIRLINES, AIRPORTS)
        earlier = [table for name in names if (table := self.lake.table(name)).exists()]
        if theirs := [table.name for table in earlier if DEMO not in table.properties]:
            raise UsageError(f"{theirs[0]} is not the demo's own table, so it was left alone. Use another --warehouse.")
        for table in earlier:
            table.drop(purge=True)
        self.lake.create_table(AIRPORTS, read_airports(self.lake.spark), properties={DEMO: True})
        self.lake.create_table(AIRLINES, read_airlines(self.lake.spark), properties={DEMO: True})
        self.flights.create(source.schema, partition_by=["month"], mode="merge-on-read", properties={DEMO: True})
        return source.localCheckpoint()

    def refuse(self, source: DataFrame) -> int:
        self.say("\n1. An audit refuses the first batch, for a real defect in the data")
        try:
            with self.flights.wap(audits=self.checks, token="2013-01..04", on_failure="discard") as stage:
                stage.append(source.where("month <= 4"))
        except AuditFailed as failed:
            outcome = failed.report.failures[0]
            self.say(f"   {outcome.name}: {outcome.message}, such as")
            columns = [*KEYS, "dest"]
            self.show(columns, [[row[column] for column in columns] for row in outcome.samples[:3]])
            self.say(
                f"   Main is unchanged: its snapshot is {self.flights.snapshot_id}. Adding the 4 missing airports."
            )
            self.lake.table(AIRPORTS).append(self.lake.sql(_MISSING_AIRPORTS))
            return outcome.offending or 0
        return 0

    def load(self, source: DataFrame) -> int:
        self.say("\n2. Three batches go through write-audit-publish, and a summary and a replica follow")
        total = 0
        for first in (1, 5, 9, 9):
            token = f"2013-{first:02}..{first + 3:02}"
            with self.flights.wap(audits=self.checks, token=token) as stage:
                stage.append(source.where(f"month BETWEEN {first} AND {first + 3}"))
            if stage.already_published or stage.result.report is None:
                self.say(f"   {token} again: its token is used, so nothing is written")
                continue
            total += stage.result.report.rows or 0
            self.say(
                f"   {token}: {stage.result.report.rows:,} rows passed {len(self.checks)} audits and are published"
            )
        self.follow()
        return total

    def correct(self) -> None:
        self.say("\n3. One publish corrects July's departures at 2400 to 0, and deletes February's cancelled flights")
        start = self.flights.snapshot_id
        with self.flights.wap(audits=self.checks, token="corrections") as stage:
            stage.sql("UPDATE {table} SET dep_time = 0 WHERE dep_time = 2400 AND month = 7")
            stage.delete("dep_time IS NULL AND month = 2")
        changes = self.flights.changes(start, keys=KEYS).groupBy("_change_type").count()
        self.show(["change", "rows"], sorted(changes.collect()))
        self.say("4. The summary and the replica catch up from those changes alone")
        self.follow()
        self.follow()
        top = self.lake.sql(
            f"SELECT carrier, flights, miles, round(mean_delay, 2), worst FROM {SUMMARY} ORDER BY 2 DESC"
        )
        self.show(["carrier", *MEASURES], top.take(4))

    def follow(self) -> None:
        ours = {DEMO: "true"}
        for result in (
            self.flights.summarize_to(SUMMARY, by=["carrier"], measures=MEASURES, properties=ours),
            self.flights.replicate_to(REPLICA, keys=KEYS, partition_by=["month"], properties=ours),
        ):
            self.modes.append(result.mode)
            self.say(f"   {result.target}: {result.mode} ({result.reason})")

    def join(self) -> tuple[tuple[str, ...], bool]:
        self.say("5. A view joins flights to airlines and airports, and follows a correction to each of the three")
        results = [self.lake.materialize(ROUTES, ROUTES_QUERY, properties={DEMO: True})]
        self.flights.update({"arr_delay": "0"}, "arr_delay IS NULL AND month = 3")
        self.lake.table(AIRLINES).update({"name": "'Delta Air Lines'"}, "carrier = 'DL'")
        self.lake.table(AIRPORTS).update({"name": "'Atlanta Hartsfield-Jackson'"}, "faa = 'ATL'")
        results.append(self.lake.refresh(ROUTES)[ROUTES])
        for result in (*results, *(self.lake.refresh(name)[name] for name in (SUMMARY, REPLICA))):
            self.say(f"   {result.target}: {result.mode} ({result.reason})")
        rows = self.lake.table(ROUTES).read()
        self.show(rows.columns, rows.orderBy(rows.flights.desc()).take(3))
        is_equal = Counter(rows.collect()) == Counter(self.lake.spark.sql(ROUTES_QUERY).collect())
        self.say(f"   The view {'equals' if is_equal else 'DIFFERS FROM'} its query.")
        return tuple(result.mode for result in results), is_equal

    def verify(self, warehouse: Path) -> dict[str, bool]:
        self.say("6. The verifier checks the tables in plain Python, without the JVM")
        reports = {}
        for name in (FLIGHTS, AIRLINES, AIRPORTS, SUMMARY, REPLICA, ROUTES):
            found = locate_table(load_profile(warehouse=warehouse), name)
            reports[name] = verify(found.metadata_location, depth="rows", in_place=True)
        rows = [
            (name, "sound" if r.ok else "DAMAGED", f"{r.rows or 0:,}", len(r.findings)) for name, r in reports.items()
        ]
        self.show(["table", "verdict", "live rows", "findings"], rows)
        return {name: report.ok and not report.not_checked for name, report in reports.items()}

    def compare(self) -> tuple[bool, bool, int]:
        sql = self.lake.spark.sql
        recomputed = sql(f"SELECT carrier, {', '.join(MEASURES.values())} FROM {FLIGHTS} GROUP BY carrier").collect()
        summary = sorted(recomputed) == sorted(sql(f"SELECT carrier, {', '.join(MEASURES)} FROM {SUMMARY}").collect())
        source, copy = (
            sql(f"SELECT count(*), sum(CAST(xxhash64(*) AS DECIMAL(38))) FROM {name}").collect()[0]
            for name in (FLIGHTS, REPLICA)
        )
        self.say(f"   The summary {'equals' if summary else 'DIFFERS FROM'} a full recompute.")
        self.say(f"   The replica's checksum {'equals' if source == copy else 'DIFFERS FROM'} the source's.")
        return summary, source == copy, source[0]
