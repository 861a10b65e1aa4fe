"""The faults. Each says whether it hit a job at work, and only one that did is counted."""

import itertools
import random
import signal
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.soak.crew import PROCESSES, WORKERS
from tests.soak.tables import CATALOGS

ROUND = (
    "lost reply", "Ctrl-C", "full disk", "lost reply", "frozen store",
    "kill -9", "catalog restart", "lost reply", "store restart", "Ctrl-C",
)  # fmt: skip
PATIENCE = 20


class Faults:
    """`hits` and `misses` count by the kind of fault and its target. Each kind takes its targets in turn."""

    def __init__(self, stack, crew, journal, seed):
        self._stack, self._crew, self._journal, self._random = stack, crew, journal, random.Random(seed)
        self.hits, self.misses = Counter(), Counter()

        def in_turn(targets):
            return itertools.islice(itertools.cycle(targets), (seed - 1) % len(targets), None)

        self._kinds = {
            "lost reply": (self._lose_a_reply, in_turn(CATALOGS)),
            "Ctrl-C": (self._interrupt, in_turn(WORKERS)),
            "kill -9": (self._kill, in_turn(PROCESSES)),
            "catalog restart": (self._restart_catalog, in_turn(CATALOGS)),
            "store restart": (self._restart_store, in_turn(["minio"])),
            "full disk": (self._fill, in_turn(["minio"])),
            "frozen store": (self._freeze, in_turn(["minio"])),
        }

    def inject(self):
        """Try the next fault. After a miss, the same kind comes again."""
        kind = ROUND[self.hits.total() % len(ROUND)]
        action, targets = self._kinds[kind]
        time.sleep(self._random.uniform(0, 2))
        evidence = action(target := next(targets))
        (self.hits if evidence else self.misses)[kind, target] += 1
        name = f"fault {self.hits.total()}" if evidence else "missed"
        print(f"{time.strftime('%X')} {name}: {kind}, {target}" + (f" ({evidence})" if evidence else ""), flush=True)

    def _lose_a_reply(self, catalog):
        return self._stack.proxies[catalog].lose_a_reply(PATIENCE) and "a commit had landed"

    def _interrupt(self, worker):
        if not _soon(lambda: self._journal.running(worker).get(0)):
            return None
        seen = len(self._journal.passes())
        self._crew.signal(worker, signal.SIGINT)
        ended = _soon(
            lambda: [p for p in self._journal.passes(seen) if (p["process"], p.get("lane")) == (worker, 0)], 90
        )
        return ended and ended[0]["outcome"] in ("KeyboardInterrupt", "StillRunning") and f"in {ended[0]['role']}"

    def _kill(self, process):
        seen = len(self._journal.passes())

        def work_in_hand():
            if process in WORKERS:
                return ", ".join(self._journal.running(process).values())
            return any(entry["process"] == process for entry in self._journal.passes(seen)) and "a reader's session"

        if not (work := _soon(work_in_hand)):
            return None
        self._crew.kill(process)
        self._journal.forget(process)
        self._crew.start(process)
        return f"in {work}"

    def _restart_catalog(self, name):
        was_asked = self._stack.proxies[name].is_asked(PATIENCE)
        self._stack.catalogs[name].restart(kill=True)
        return was_asked and "a job had just sent a request"

    def _restart_store(self, _):
        """The store is frozen until a request waits for it, and then crashes with that request unanswered."""
        self._stack.store.freeze()
        evidence = _soon(self._waiting)
        self._stack.store.restart(kill=True)
        return evidence

    def _fill(self, _):
        seen = len(self._journal.passes())
        self._stack.set_quota(1)
        try:
            failed = _soon(lambda: [entry for entry in self._journal.passes(seen) if entry.get("store_was_full")])
            time.sleep(self._random.uniform(0, 2))
        finally:
            self._stack.set_quota(0)
        return failed and f"{failed[0]['role']} could not write"

    def _freeze(self, _):
        with self._stack.store.frozen():
            evidence = _soon(self._waiting)
            time.sleep(self._random.uniform(1, 10))
        return evidence

    def _waiting(self):
        """Whether the store has requests that it has not read. Those of the witness, in this process, don't count."""
        own = {connection.laddr.port for connection in psutil.Process().net_connections("tcp")}
        count = len(_unread_from(self._stack.store.port) - own)
        return count and f"requests left waiting: {count}"


def _unread_from(port):
    """The ports of the clients whose bytes lie unread in Linux's queues for that port."""
    tables = (path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists())
    rows = (line.split() for path in tables for line in path.read_text().splitlines()[1:])
    numbers = ([int(field.rpartition(":")[2], 16) for field in row[1:5]] for row in rows)
    return {remote for local, remote, state, unread in numbers if local == port and state == 1 and unread}


def _soon(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return found
