"""The two files by which the processes talk: the supervisor's orders, and the journal of what the jobs did."""

import json
import threading
import time


def give_orders(folder, orders):
    (folder / "orders.next").write_text(json.dumps(orders))
    (folder / "orders.next").replace(folder / "orders.json")


def read_orders(folder):
    return json.loads((folder / "orders.json").read_text())


def note(folder, **entry):
    with (folder / "journal.jsonl").open("a") as journal:
        journal.write(json.dumps({"at": round(time.time(), 1), **entry}) + "\n")


class Journal:
    """A pass is one run of a role. It has an entry as it begins, and one with `outcome` as it ends.

    The outcome is `worked`, `idle` if there was nothing to do, or the name of an error.
    """

    def __init__(self, folder):
        self._path, self._position, self._lock = folder / "journal.jsonl", 0, threading.Lock()
        self._path.touch()
        self._passes, self._open = [], {}

    def passes(self, since=0):
        """Those that have ended."""
        self._read()
        return self._passes[since:]

    def running(self, process):
        """The role that each lane of the process is in the middle of."""
        self._read()
        return {lane: role for (owner, lane), role in self._open.items() if owner == process}

    def forget(self, process):
        for lane in self.running(process):
            del self._open[process, lane]

    def _read(self):
        with self._lock, self._path.open("rb") as journal:
            journal.seek(self._position)
            for line in journal.read().split(b"\n")[:-1]:
                self._position += len(line) + 1
                entry = json.loads(line)
                if "outcome" in entry:
                    self._passes.append(entry)
                    self._open.pop((entry["process"], entry.get("lane")), None)
                else:
                    self._open[entry["process"], entry["lane"]] = entry["role"]
