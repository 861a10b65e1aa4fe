"""Repairs a table in a process of its own, and kills that process and its JVM at one step.

python -m tests.repairing.victim TABLE STEP COPY [PROFILE | --warehouse FOLDER]
"""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import spark_ice as ice
from spark_ice.repairing import applying, repair


class Stopped(BaseException):
    pass


def stop():
    raise Stopped


@contextlib.contextmanager
def dying_at(step, die):
    """The steps are the middle of each write, the end of each write, and the end of the commit."""
    steps, put, commit = itertools.count(), applying.put, applying.commit

    def reach():
        if next(steps) == step:
            die()

    def halved(chunks):
        data = b"".join(chunks)
        yield data[: len(data) // 2]
        reach()
        yield data[len(data) // 2 :]

    def dying_put(entry, location, chunks):
        put(entry, location, halved(chunks))
        reach()

    def dying_commit(*arguments):
        commit(*arguments)
        reach()

    with mock.patch.multiple(applying, put=dying_put, commit=dying_commit):
        yield


def stop_at_each_step(ordeal_for):
    """Each time on a new table, until a repair gets through. Returns how many steps there are."""
    for step in itertools.count():
        ordeal = ordeal_for(step)
        try:
            with dying_at(step, stop):
                assert ordeal.repair().ok
            break
        except Stopped:
            ordeal.assert_a_rerun_finishes()
    return step


def run_killed(table, step, copy, *lake):
    """Whether the process was killed. If not, the repair has fewer steps, and is done."""
    words = [sys.executable, "-m", __name__, table, str(step), str(copy), *map(str, lake)]
    ended = subprocess.run(words, cwd=Path(__file__).parents[2], start_new_session=True, capture_output=True, text=True)
    assert ended.returncode in (0, -signal.SIGKILL), ended.stderr[-3000:]
    return bool(ended.returncode)


if __name__ == "__main__":
    name, step, copy, *place = sys.argv[1:]
    assert os.getpgrp() == os.getpid()
    with ice.connect(warehouse=place[1]) if place[0] == "--warehouse" else ice.connect(place[0]) as lake:
        with dying_at(int(step), lambda: os.killpg(os.getpid(), signal.SIGKILL)):
            result = repair(lake.table(name).handle, dry_run=False, accept_loss=True, copy=copy)
        sys.exit(0 if result.ok else str(result))
