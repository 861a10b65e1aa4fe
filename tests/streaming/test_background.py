"""Upkeep beside the batches of a stream that appends."""

import os
import signal
import threading
import time
from contextlib import contextmanager, suppress

import pytest
from py4j.protocol import Py4JError

from spark_ice import Lake, audits
from spark_ice.engine.loaded import LoadedTable
from spark_ice.engine.maintenance.swapping import Swap
from spark_ice.errors import QueryError
from spark_ice.maintenance import Policy, rewrites
from spark_ice.maintenance.background import THREAD_NAME
from spark_ice.streaming import Upkeep, write_stream
from tests import support
from tests.maintenance.tables import local, on_disk
from tests.support import ids

pytestmark = pytest.mark.timeout(600)
OFTEN = Upkeep(every_commits=2, keep_snapshots=1)


def threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith(THREAD_NAME)]


def wait_until(is_true):
    end = time.monotonic() + 120
    while not is_true():
        assert time.monotonic() < end
        time.sleep(0.02)


def batches(feed, count):
    feed.table.create("id bigint, v string", properties=Policy(min_input_files=2).properties())
    for key in range(count):
        feed.add(key)
    return feed.frame(maxFilesPerTrigger=1)


@pytest.fixture
def gate(monkeypatch):
    """Holds each compaction back, once it is planned, until `open` is set."""
    real = rewrites.Compaction.apply

    class Gate:
        reached, open = threading.Event(), threading.Event()

    def apply(*arguments):
        Gate.reached.set()
        Gate.open.wait()
        return real(*arguments)

    monkeypatch.setattr(rewrites.Compaction, "apply", apply)
    yield Gate
    Gate.open.set()


@contextmanager
def compaction_waiting_for_a_core(spark, gate):
    """Another job takes both cores, so that the compaction's own job stays active for as long as nobody cancels it."""
    context = spark.sparkContext

    def occupy():
        context.setJobGroup("occupying", "", interruptOnCancel=True)
        with suppress(Py4JError):
            spark.range(0, 2, 1, 2).selectExpr("reflect('java.lang.Thread', 'sleep', 900000L + id)").collect()

    def has_jobs(count):
        return lambda: len(context.statusTracker().getActiveJobsIds()) == count

    gate.reached.wait()
    wait_until(has_jobs(0))
    (other := threading.Thread(target=occupy)).start()
    try:
        wait_until(has_jobs(1))
        gate.open.set()
        wait_until(has_jobs(2))
        yield other
    finally:
        context.cancelJobGroup("occupying")
        other.join()


@pytest.mark.heavy
@pytest.mark.parametrize("checks", [(), audits.unique("id")], ids=["plain", "audited"])
def test_batches_go_on_beside_a_compaction_until_they_are_a_round_ahead(spark, feed, gate, caplog, checks):
    seen = []
    query = feed.start(batches(feed, 10), upkeep=OFTEN, audits=checks, on_batch=seen.append)
    gate.reached.wait()
    wait_until(lambda: len(seen) == 5)  # upkeep began after the third
    assert query.awaitTermination(2) is False and len(seen) == 5
    gate.open.set()
    query.awaitTermination()
    assert not threads() and "failed" not in caplog.text and "no longer tracks" not in caplog.text
    tracked = support.metadata(spark, feed.table)["metadata-log"]
    assert len(on_disk(feed.table, "*.metadata.json")) == len(tracked) + 1  # a commit that loses a race leaves one
    assert ids(feed.table) == list(range(10)) and len(support.data_files(spark, feed.table)) <= 4
    support.assert_sound(feed.table)


@pytest.mark.core
def test_the_end_of_a_run_waits_for_its_upkeep(spark, feed, gate):
    query = feed.start(batches(feed, 3), upkeep=OFTEN)
    wait_until(lambda: not query.isActive)
    assert query.awaitTermination(1) is False and threads()
    gate.open.set()
    assert query.awaitTermination(500) is True and not threads()
    assert set(on_disk(feed.table, "*.parquet")) == set(map(local, support.data_files(spark, feed.table)))
    assert len(on_disk(feed.table, "*.parquet")) == 1 and ids(feed.table) == [0, 1, 2]


@pytest.mark.heavy
@pytest.mark.parametrize("how", ["stop", "ctrl-c"])
def test_a_stop_or_an_interruption_cancels_the_compaction(spark, feed, gate, how):
    query = feed.start(batches(feed, 3), upkeep=OFTEN, trigger=None)
    with compaction_waiting_for_a_core(spark, gate) as other:
        if how == "stop":
            query.stop()
        else:  # Python's own handler, since PySpark's would cancel every job by itself
            before = signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                query.awaitTermination()
            signal.signal(signal.SIGINT, before)
        assert not threads() and other.is_alive()
    query.stop()
    assert len(on_disk(feed.table, "*.parquet")) == 3 and ids(feed.table) == [0, 1, 2]
    for key in (3, 4, 5):
        feed.add(key)
    feed.run(feed.frame(maxFilesPerTrigger=1), upkeep=OFTEN)
    assert ids(feed.table) == list(range(6)) and len(support.data_files(spark, feed.table)) <= 2
    support.assert_sound(feed.table)


@pytest.mark.heavy
def test_a_stop_cancels_the_compaction_that_the_stream_waits_for(spark, feed, gate):
    seen = []
    query = feed.start(batches(feed, 5), upkeep=OFTEN, on_batch=seen.append, trigger=None)
    wait_until(lambda: len(seen) == 5)
    with compaction_waiting_for_a_core(spark, gate):
        (stopping := threading.Thread(target=query.stop)).start()
        stopping.join(60)
        assert not stopping.is_alive() and not threads()
    assert ids(feed.table) == list(range(5))


@pytest.mark.heavy
def test_a_catalog_that_caches_shows_a_batch_during_which_upkeep_loaded_the_table(spark, profile, feed, monkeypatch):
    session, real = spark.newSession(), LoadedTable.commit
    for key, value in profile.spark_settings().items():
        if key.startswith("spark.sql.catalog.") or key == "spark.sql.defaultCatalog":
            session.conf.set(key, value)
    session.conf.set("spark.sql.catalog.local.cache-enabled", "true")
    feed.spark, feed.table = session, Lake(session).table(feed.table.name)
    stream = batches(feed, 2)
    monkeypatch.setattr(LoadedTable, "commit", lambda *arguments: (feed.table.handle.load(), real(*arguments)))
    feed.run(stream)
    assert ids(session.table(feed.table.name)) == [0, 1]


@pytest.mark.heavy
def test_a_failure_is_a_warning_and_a_fault_of_the_kit_is_raised(feed, monkeypatch, caplog):
    def fail(*_):
        raise failure

    monkeypatch.setattr(rewrites.Compaction, "apply", fail)
    failure = QueryError("The disk is full.")
    feed.run(batches(feed, 3), upkeep=OFTEN)
    assert "failed, and is tried again later" in caplog.text and "The disk is full." in caplog.text
    failure = ZeroDivisionError()
    feed.add(3)
    feed.add(4)
    with pytest.raises(ZeroDivisionError):
        feed.run(feed.frame(maxFilesPerTrigger=1), upkeep=Upkeep(every_commits=1))
    assert ids(feed.table) == [0, 1, 2, 3, 4] and not threads()


@pytest.mark.heavy
def test_nothing_is_committed_during_a_batch_and_a_batch_may_stop_its_own_query(spark, feed, gate, monkeypatch):
    real, written, seen = Swap.rewrite, threading.Event(), []
    monkeypatch.setattr(Swap, "rewrite", lambda *arguments, **named: (real(*arguments, **named), written.set())[0])

    def on_batch(status):
        if status.batch_id == 3:
            gate.open.set()
            written.wait()
            time.sleep(2)
            seen.append(feed.table.snapshot_id == status.snapshot_id)
            try:
                query.stop()
            finally:
                seen.append(threads())

    query = feed.start(batches(feed, 3), upkeep=OFTEN, on_batch=on_batch, trigger=None)
    gate.reached.wait()
    feed.add(3)
    wait_until(lambda: len(seen) == 2)
    assert seen == [True, []] and ids(feed.table) == [0, 1, 2, 3] and len(support.data_files(spark, feed.table)) == 1


@pytest.mark.core
@pytest.mark.heavy
def test_a_sorted_table_keeps_its_order_and_its_row_ids(spark, feed, caplog):
    properties = {**Policy(min_input_files=2).properties(), "format-version": 3}
    feed.table.create("id bigint, v string", sort_by="id desc", properties=properties)
    for key in range(3):
        feed.add(key)
    feed.run(feed.frame(maxFilesPerTrigger=1), upkeep=OFTEN)
    rows = spark.sql(f"SELECT id, _row_id, _pos FROM {feed.table.name}")
    assert sorted(map(tuple, rows.collect())) == [(0, 0, 2), (1, 1, 1), (2, 2, 0)] and "failed" not in caplog.text
    support.assert_sound(feed.table)


@pytest.mark.heavy
def test_a_stream_that_merges_is_tidied_between_its_batches(spark, feed, monkeypatch):
    real, merging, compacting = rewrites.Compaction.apply, set(), set()
    monkeypatch.setattr(rewrites.Compaction, "apply", lambda *a: compacting.add(threading.get_ident()) or real(*a))

    def upsert(rows, stage):
        merging.add(threading.get_ident())
        stage.merge(rows, keys=["id"])

    options = {"checkpoint": feed.checkpoint, "trigger": "available_now", "upkeep": OFTEN}
    write_stream(feed.table.handle, batches(feed, 3), upsert, **options).awaitTermination()
    assert compacting == merging and ids(feed.table) == [0, 1, 2]
