"""A second process with a Spark session of its own, and the work that it and the test's process both do."""

from __future__ import annotations

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from threading import BrokenBarrierError

import spark_ice as ice
from spark_ice import audits

PATIENCE = 180
_own = {}


class Rival:
    """Runs this module's functions in another process, on the profile `rival`."""

    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._barrier = context.Barrier(2, timeout=PATIENCE)
        self._pool = ProcessPoolExecutor(1, context, initializer=_connect, initargs=(self._barrier,))

    def call(self, work, *arguments):
        """Run `work(lake, barrier, *arguments)` there."""
        return self._pool.submit(_call, work, arguments).result(PATIENCE)

    def race(self, lake, work, ours, theirs):
        """Run `work` here and there at once, each with its own arguments, and return both results."""
        self._barrier.reset()
        there = self._pool.submit(_call, work, theirs)
        try:
            here = work(lake, self._barrier, *ours)
        except BrokenBarrierError:
            there.result(PATIENCE)  # raises what stopped the other side
            raise
        except BaseException:
            self._barrier.abort()
            there.exception(PATIENCE)
            raise
        return here, there.result(PATIENCE)

    def close(self) -> None:
        self._pool.shutdown()


def _connect(barrier):
    _own.update(lake=ice.connect("rival"), barrier=barrier)


def _call(work, arguments):
    try:
        return work(_own["lake"], _own["barrier"], *arguments)
    except Exception as error:
        _own["barrier"].abort()
        # An error that holds a JVM object can't be sent between processes. Its traceback is, as text.
        raise RuntimeError(f"The rival failed: {error}") from error


def publish(lake, barrier, name, token, key):
    """Stage one row. Both sides have branched from the same head before either publishes."""
    with lake.table(name).wap(audits=[audits.unique("id")], token=token) as stage:
        stage.sql(f"INSERT INTO {{table}} VALUES ({key}, 'EU', 1)")
        barrier.wait()
    return stage.result.published


def summarize(lake, barrier, source, target):
    table = lake.table(source)
    barrier.wait()
    return table.summarize_to(target, by=["region"], measures={"n": "count(*)", "revenue": "sum(total)"}).mode


def jars(lake, _):
    settings = lake.spark.sparkContext.getConf()
    return settings.get("spark.jars", "") + settings.get("spark.repl.local.jars", "")


def find_orphans(lake, _, name):
    result = lake.table(name).procedures.remove_orphan_files(older_than=timedelta(days=2), dry_run=True)
    return list(result.orphan_file_location)
