"""python interrupted.py JOB.toml HOW: runs a job, and is killed or held up at its second commit to its table."""

import itertools
import os
import signal
import sys

from spark_ice.engine.loaded import LoadedTable
from spark_ice.runner.loop import run_file

path, how = sys.argv[1:]
real, numbers = LoadedTable.commit, itertools.count(1)


def commit(table, edit):
    is_chosen = table.name.namespace != ("spark_ice",) and next(numbers) == 2
    if is_chosen and how == "hold":
        print("holding", flush=True)
        sys.stdin.readline()
    if not (is_chosen and how == "kill-before"):
        real(table, edit)
    if is_chosen and how != "hold":
        os.killpg(os.getpid(), signal.SIGKILL)  # this process leads its own group, which has the JVM too


LoadedTable.commit = commit
sys.exit(run_file(path))
