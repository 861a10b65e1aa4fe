"""Other processes, each with a Spark session of its own, and the work that they and the test's process all do."""

from __future__ import annotations

import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor, wait
from threading import BrokenBarrierError

import spark_ice as ice
from spark_ice import audits

PATIENCE = 300


class Rivals:
    """Runs this module's functions in other processes, on the profile `rival`. A process serves many races."""

    def __init__(self) -> None:
        self._context = multiprocessing.get_context("spawn")
        self._manager = self._context.Manager()
        self._pools: list[ProcessPoolExecutor] = []

    def race(self, lake, work, ours, *theirs):
        """Run `work(lake, barrier, *arguments)` here, and in a process for each of `theirs`. Returns all results."""
        self._pools += [ProcessPoolExecutor(1, self._context) for _ in theirs[len(self._pools) :]]
        barrier = self._manager.Barrier(1 + len(theirs), timeout=PATIENCE)
        there = [pool.submit(_call, work, barrier, given) for pool, given in zip(self._pools, theirs, strict=False)]
        try:
            here = work(lake, barrier, *ours)
        except BaseException as error:
            barrier.abort()
            wait(there, PATIENCE)
            if isinstance(error, BrokenBarrierError):
                for other in there:
                    other.result(0)  # raises what stopped that side
            raise
        return [here, *(other.result(PATIENCE) for other in there)]

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown()
        self._manager.shutdown()


@functools.cache
def _lake():
    return ice.connect("rival")


def _call(work, barrier, arguments):
    try:
        return work(_lake(), barrier, *arguments)
    except BrokenBarrierError:
        return None  # The side that broke it reports why.
    except Exception as error:
        barrier.abort()
        # An error that holds a JVM object can't be sent between processes. Its traceback is, as text.
        raise RuntimeError(f"A rival failed: {error}") from error


def publish(lake, barrier, name, token, key):
    """Stage one row. All sides have branched from the same head before any publishes."""
    with lake.table(name).wap(audits=[audits.unique("id")], token=token) as stage:
        stage.sql(f"INSERT INTO {{table}} VALUES ({key}, 'EU', 1)")
        barrier.wait()
    return stage.result.published


def publish_each(lake, barrier, name, keys):
    return [publish(lake, barrier, name, f"row {key}", key) for key in keys]


def materialize(lake, barrier, name, query):
    barrier.wait()
    return lake.materialize(name, query).mode


def summarize(lake, barrier, source, target):
    table = lake.table(source)
    barrier.wait()
    return table.summarize_to(target, by=["region"], measures={"n": "count(*)", "revenue": "sum(total)"}).mode
