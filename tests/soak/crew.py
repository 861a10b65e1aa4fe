"""The three Spark processes: which roles each has, and how they are started, signalled and killed."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

WORKERS = {
    "worker1": (("setup", "pipeline"), ("wap",), ("stream",), ("summary", "reflections", "maintenance")),
    "worker2": (("erasure", "undo", "replica", "last_erasure"), ("wap",), ("cdc",), ("pipeline",)),
}
"""Each worker's lanes. A lane is a thread that runs its roles in turn; the first is the one that gets Ctrl-C.

A role that both workers have gets a lane to itself, so that its two copies start together and race.
"""
PROCESSES = (*WORKERS, "server")


class Crew:
    def __init__(self, folder, environment):
        self._folder, self._environment, self._processes = folder, environment, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self._processes):
            self.kill(name)

    def start(self, name):
        command = [sys.executable, "-m", f"tests.soak.{'worker' if name in WORKERS else name}", self._folder, name]
        with (self._folder / f"{name}.log").open("ab") as log:
            options = {"stdout": log, "stderr": log, "stdin": subprocess.DEVNULL, "cwd": Path(__file__).parents[2]}
            self._processes[name] = subprocess.Popen(command, env=self._environment, start_new_session=True, **options)

    def signal(self, name, number):
        os.killpg(self._processes[name].pid, number)  # the group holds Python and its JVM, as a terminal's would

    def kill(self, name):
        with suppress(ProcessLookupError):
            self.signal(name, signal.SIGKILL)
        self._processes.pop(name).wait()

    def dead(self):
        return [name for name, process in self._processes.items() if process.poll() is not None]
