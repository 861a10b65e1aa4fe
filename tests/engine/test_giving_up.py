"""Ctrl-C, a time limit, a full disk and a killed JVM: nothing lands later, and the stage can be used again."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

import spark_ice as ice
from spark_ice.engine import interrupts
from spark_ice.operations import writes
from spark_ice.wap.publisher import Publisher
from spark_ice.wap.record import Step
from tests.support import ids


@pytest.fixture
def table(lake, spark, ns):
    """With row 0, and row 1 in a waiting stage."""
    table = lake.create_table(f"{ns}.t", spark.range(1))
    with table.wap(name="n", publish=False) as stage:
        stage.append(spark.range(1, 2))
    return table


@contextmanager
def signalled(number, within, delay=0.0):
    """Send a signal once the main thread waits for the JVM, in a call whose text has `within`."""
    over = threading.Event()

    def is_waiting():
        frame = sys._current_frames()[threading.main_thread().ident]
        while frame and not (frame.f_code.co_name == "send_command" and within in str(frame.f_locals.get("command"))):
            frame = frame.f_back
        return frame is not None

    def watch():
        while not over.wait(0.0005):
            if is_waiting():
                return over.wait(delay) or os.kill(os.getpid(), number)
        return None

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def slow(spark, seconds):
    """Row 2, after so long. It comes in small steps, between which its task can be cancelled."""
    pause = "java_method('java.lang.Thread', 'sleep', 10L + id * 0)"
    return spark.range(0, seconds * 100, 1, 1).where(f"{pause} IS NULL OR id = 2")


def assert_goes_on(table, spark, stage):
    assert [info.state for info in table.stages()] == ["written"]
    stage.append(spark.range(2, 3))
    stage.publish()
    assert ids(table) == [0, 1, 2]


def wait_until_idle(spark):
    deadline = time.monotonic() + 5
    while spark.sparkContext.statusTracker().getActiveJobsIds():
        assert time.monotonic() < deadline, "a job goes on"
        time.sleep(0.05)


@pytest.mark.core
def test_an_interrupted_write_is_cancelled_and_taken_back(table, spark):
    stage, handler = table.stage("n"), signal.getsignal(signal.SIGINT)
    moments = [("INSERT INTO", 0), ("INSERT INTO", 0.7), ("\ncommit\n", 0)]  # before its job, in it, and in a commit
    for moment in moments:
        began = time.monotonic()
        with pytest.raises(KeyboardInterrupt), signalled(signal.SIGINT, *moment):
            stage.append(slow(spark, 60))
        assert time.monotonic() - began < 30
        wait_until_idle(spark)
    assert signal.getsignal(signal.SIGINT) is handler
    assert_goes_on(table, spark, table.stage("n"))


def test_ctrl_c_is_a_keyboard_interrupt_in_any_call_to_the_jvm(lake, spark):
    with pytest.raises(KeyboardInterrupt), signalled(signal.SIGINT, "\ncollectToPython\n", 1):
        slow(spark, 60).collect()
    wait_until_idle(spark)
    assert lake.sql("SELECT 1").first()[0] == 1


def test_a_block_interrupted_as_it_opens_or_ends_leaves_no_stage(lake, spark, ns, monkeypatch):
    table = lake.create_table(f"{ns}.t", spark.range(1))
    with pytest.raises(KeyboardInterrupt), signalled(signal.SIGINT, "\ncommit\n"):
        table.wap()
    monkeypatch.setattr(Publisher, "audit", lambda *_: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt), table.wap() as stage:
        stage.append(spark.range(1, 2))
    with pytest.raises(KeyboardInterrupt), lake.wap({table.name: []}, token="t") as stages:
        stages[table.name].append(spark.range(1, 2))
    assert not table.stages() and ids(table) == [0]


def test_another_handlers_exception_waits_too_and_a_quiet_one_cancels_nothing(table, spark):
    def give_up(*_):
        raise TimeoutError

    stage, heard, before = table.stage("n"), [], signal.signal(signal.SIGTERM, give_up)
    try:
        with pytest.raises(TimeoutError), signalled(signal.SIGTERM, "INSERT INTO"):
            stage.append(slow(spark, 60))
        wait_until_idle(spark)
        signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
        with signalled(signal.SIGTERM, "INSERT INTO"):
            assert_goes_on(table, spark, stage)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard


def test_a_call_that_does_not_stop_leaves_its_stage_unpublishable(table, lake, monkeypatch):
    monkeypatch.setattr(interrupts, "_PATIENCE_SECONDS", 1.1)
    stage = table.stage("n")

    def stuck(_):
        with interrupts.held_back():
            lake.spark._jvm.Thread.sleep(3000)

    with (
        pytest.raises(KeyboardInterrupt, match="may still be running"),
        signalled(signal.SIGINT, "\nsleep\n", 0.1),
    ):
        stage.apply(Step("append", "nothing"), stuck)
    with pytest.raises(ice.UsageError, match="halfway"):
        table.stage("n").publish()


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process")
@pytest.mark.parametrize("reopened", [False, True])
def test_a_write_on_a_full_disk_is_taken_back_once_there_is_room(table, spark, reopened):
    stage, jvm = table.stage("n"), spark._jvm.ProcessHandle.current().pid()
    limits = resource.prlimit(jvm, resource.RLIMIT_FSIZE)

    def filling(to):
        writes.append(to, spark.range(7, 8))
        resource.prlimit(jvm, resource.RLIMIT_FSIZE, (0, limits[1]))  # no file can grow any more
        writes.append(to, spark.range(8, 9))

    try:
        with pytest.raises(ice.SparkIceError, match="too large"):
            stage.apply(Step("append", "nothing"), filling)
    finally:
        resource.prlimit(jvm, resource.RLIMIT_FSIZE, limits)
    assert [info.state for info in table.stages()] == ["writing"]
    stage = table.stage("n") if reopened else stage
    stage.info()
    assert_goes_on(table, spark, stage)


KILLED = """
import os, signal, sys, threading
import spark_ice as ice
from tests.engine.test_giving_up import slow

lake = ice.connect(warehouse=sys.argv[1], spark_conf={"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"})
table, rows, later = lake.create_table("ns.t", "id bigint"), slow(lake.spark, 60), lake.spark.range(1)
stage = table.wap()
threading.Timer(1, os.kill, (lake.spark._jvm.ProcessHandle.current().pid(), signal.SIGKILL)).start()
for call in (
    lambda: stage.append(rows),
    table.read,
    lambda: table.schema,
    lambda: lake.sql("SELECT 1"),
    lambda: table.merge(later, "id"),
    lambda: ice.audits.split(later, []),
    lambda: ice.Lake(lake.spark),
):
    try:
        call()
    except Exception as failure:
        print(type(failure).__name__)
"""


@pytest.mark.process
@pytest.mark.heavy
def test_a_killed_jvm_is_a_typed_error(tmp_path):
    run = subprocess.run([sys.executable, "-c", KILLED, tmp_path], capture_output=True, text=True, check=False)
    assert run.stdout.split() == ["SparkStopped"] * 7, run.stderr[-3000:]
