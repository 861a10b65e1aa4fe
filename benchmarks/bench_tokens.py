"""A publish to a table that remembers 100,000 tokens, against one that remembers none."""

from __future__ import annotations

import hashlib
import itertools
import json
from pathlib import Path

import spark_ice as ice
from benchmarks.harness import Bench, Measurement
from spark_ice.engine.loaded import Edit
from spark_ice.publish import archive
from spark_ice.records.keys import LEDGER_PREFIX
from spark_ice.records.model import digest

TOKENS, SPAN, ROUNDS, WARM_UP = 100_000, "3650d", 11, 4
LEDGER = LEDGER_PREFIX + "main"


def run(bench: Bench) -> None:
    few, many = (bench.lake.create_table(f"tokens.{name}", "id bigint") for name in ("few", "many"))
    for start in range(0, TOKENS, 2000):
        publish(few, [token(number) for number in range(start, start + 2000)])
    publish(many, "first")
    for start in range(0, TOKENS, 1000):
        enter(many, range(start, start + 1000))
        publish(many, f"after {start}")
    many.procedures.expire_snapshots(older_than=many.history()[0].committed_at)
    # The ledger is at its largest just before its tokens move to the side table.
    enter(many, range(TOKENS, TOKENS + archive.MOST_IN_LEDGER - 2 * (ROUNDS + WARM_UP)))

    for table, source in ((few, "50 publishes"), (many, "as many publishes")):
        assert all(table.published(token(number)) for number in (0, TOKENS // 2, TOKENS - 1))
        compare(bench, table, f"A publish after 100,000 tokens from {source}", lambda _: None)
        compare(bench, table, f"The same with the side table unread, after {source}", lambda _: archive._whole.clear())
        size = Path(table.handle.load().state.metadata_location.removeprefix("file:")).stat().st_size
        bench.record(Measurement(f"The metadata file, after {source}", "the limit", size / 1000, 1000, 1, unit="kB"))
    compare_large(bench, few)


def compare(bench: Bench, table: ice.Table, work: str, before) -> None:
    fresh = bench.lake.create_table(f"tokens.none_{len(bench.results)}", "id bigint")
    row, numbers = bench.spark.range(1).coalesce(1), itertools.count()
    bench.compare(
        work,
        lambda: table.append(row, token=f"{work} {next(numbers)}").published,
        "the same on a new table",
        lambda: fresh.append(row, token=f"{work} {next(numbers)}").published,
        at_least=1 / 2,
        before=before,
        runs=ROUNDS,
        warm_up=WARM_UP,
    )


def compare_large(bench: Bench, table: ice.Table) -> None:
    """Each of these writes to a side table, which the baseline also has to make."""
    row, fresh, tokens = bench.spark.range(1).coalesce(1), [], []

    def before(number: int) -> None:
        fresh.append(bench.lake.create_table(f"tokens.large_{number}", "id bigint"))
        tokens[:] = (token(-1 - 2000 * number - n) for n in range(2000))

    bench.compare(
        "A publish of 2,000 tokens after 100,000",
        lambda: table.append(row, token=tokens).published,
        "the same on a new table",
        lambda: fresh[-1].append(row, token=tokens).published,
        at_least=1 / 2,
        before=before,
        runs=ROUNDS,
    )


def token(number: int) -> str:
    return hashlib.sha256(str(number).encode()).hexdigest()


def publish(table: ice.Table, tokens: str | list[str]) -> None:
    with table.wap(token=tokens, token_span=SPAN):
        pass


def enter(table: ice.Table, numbers: range) -> None:
    """Give the ledger the receipts of expired publishes with one token each. Making 100,000 would take hours."""
    state = table.handle.load().state
    ledger = json.loads(state.properties[LEDGER])
    line, number, *_, sequence, at = ledger["receipts"][-1]
    ends = at + 3650 * 86_400_000
    rows = [[line, number, {digest(token(n)): ends + n}, {}, int(token(n)[:15], 16), sequence, at - n] for n in numbers]
    text = json.dumps({**ledger, "receipts": rows + ledger["receipts"]}, separators=(",", ":"))
    table.handle.edit(lambda _: Edit(properties={LEDGER: text}))
