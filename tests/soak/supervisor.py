"""Feeds the jobs, injects the faults, lets the jobs finish, and judges the tables."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.soak.proxy import Proxy
from tests.soak.witness import Witness
from tests.soak.workload import Workload, totals
from tests.stack import services

WORKERS = (("wap", "stream", "summary", "reflection"), ("wap", "cdc", "replica", "maintenance"))
FAULTS = ("lost reply", "kill -9", "catalog restart", "lost reply", "store restart", "lost reply")
PATIENCE = 300
ROW = ("id", "kind", "amount")


class Soak:
    def __init__(self, folder, store, postgres, kafka, *, seed, fence=True):
        self.folder, self.store, self.postgres, self.kafka = Path(folder), store, postgres, kafka
        self.fence, self.random, self.work = fence, random.Random(seed), Workload(seed)
        self.witness, self.faults, self.workers = Witness(postgres, store), Counter(), {}
        self.phase = "faults"

    def run(self, faults):
        """Returns what is wrong with the tables in the end: nothing, it is hoped."""
        for topic in ("events", "changes"):
            self.kafka.create_topic(topic, partitions=2)
        self._order()
        with ExitStack() as cleanup:
            self.proxy = cleanup.enter_context(Proxy(self.postgres.port))
            cleanup.callback(lambda: [self._kill(index) for index in list(self.workers)])
            self._start(0, "setup")
            self._start(1)
            self._await("the tables", lambda passes: "setup" in self._succeeded(passes))
            while self.faults.total() < faults:
                self._feed()
                self._await_progress()
                self._inject(FAULTS[self.faults.total() % len(FAULTS)])
            self._finish("loads", {"wap", "stream", "cdc"})
            self._finish("followers", {"summary", "replica", "reflection", "maintenance"})
        return self._judge()

    def passes(self):
        log = self.folder / "passes.jsonl"
        return [json.loads(line) for line in log.read_text().split("\n")[:-1]] if log.exists() else []

    def _feed(self):
        self.work.batches += self.faults.total() % 2 == 0
        self.kafka.produce("events", map(services.Record, self.work.more_events()))
        self.kafka.produce("changes", map(services.Record, self.work.more_changes()))
        self._order()

    def _order(self):
        orders = {"phase": self.phase, "batches": self.work.batches, "kafka": self.kafka.bootstrap_servers, "pause": 2}
        (self.folder / "orders.next").write_text(json.dumps(orders))
        (self.folder / "orders.next").replace(self.folder / "orders.json")

    def _await_progress(self):
        """A fault counts only if it meets jobs at work."""
        seen = len(self.passes())

        def has_worked(passes):
            return self._succeeded(entry for entry in passes[seen:] if entry.get("result") != "noop") - {"wap"}

        self._await("any job", has_worked)
        time.sleep(self.random.uniform(0, 2))

    def _inject(self, fault):
        if fault == "kill -9":
            self._kill(index := self.faults[fault] % len(WORKERS))
            self._start(index)
        elif fault == "lost reply":
            if not self.proxy.lose_a_reply(timeout=15):
                return
        else:
            (self.postgres if fault == "catalog restart" else self.store).restart(kill=True)
        self.faults[fault] += 1
        print(f"fault {self.faults.total()}: {fault}", flush=True)

    def _finish(self, phase, roles):
        self.phase = phase
        self._order()
        self._await(phase, lambda passes: roles <= self._succeeded(p for p in passes if p["phase"] == phase))

    def _await(self, what, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition(self.passes()):
            if time.monotonic() > deadline or any(worker.poll() is not None for worker in self.workers.values()):
                raise AssertionError(f"Gave up waiting for {what}. See the logs in {self.folder}. {self.passes()[-9:]}")
            time.sleep(0.5)
        self.witness.watch()

    @staticmethod
    def _succeeded(passes):
        """A replica that refuses a doubled key has done all that it can. The judge will find the key."""
        return {entry["role"] for entry in passes if entry.get("error") in (None, "DuplicateKey")}

    def _environment(self, postgres_port):
        return (
            os.environ
            | services.aws_environment(self.store.endpoint)
            | {
                "SPARK_ICE_CONFIG": str(Path(__file__).with_name("spark-ice.toml")),
                "SPARK_LOCAL_IP": "127.0.0.1",
                "SOAK_FOLDER": str(self.folder),
                "SOAK_FENCE": "on" if self.fence else "off",
                "POSTGRES_URI": self.postgres.jdbc_uri().replace(str(self.postgres.port), str(postgres_port)),
                "DATABASE_PASSWORD": self.postgres.password,
                "S3_ENDPOINT": self.store.endpoint,
                "S3_ACCESS_KEY": self.store.access_key,
                "S3_SECRET_KEY": self.store.secret_key,
            }
        )

    def _start(self, index, *first):
        command = [sys.executable, "-m", "tests.soak.worker", self.folder, *first, *WORKERS[index]]
        with (self.folder / f"worker{index}.log").open("ab") as log:
            options = {"stdout": log, "stderr": log, "stdin": subprocess.DEVNULL, "cwd": Path(__file__).parents[2]}
            environment = self._environment(self.proxy.port)
            self.workers[index] = subprocess.Popen(command, env=environment, start_new_session=True, **options)

    def _kill(self, index):
        worker = self.workers.pop(index)
        with suppress(ProcessLookupError):
            os.killpg(worker.pid, signal.SIGKILL)  # the group holds Python and its JVM
        worker.wait()

    def _judge(self):
        rows, events, stock = self.witness.rows, self.work.expected_events(), self.work.expected_stock()
        self.witness.watch()
        answer = [p["result"] for p in self.passes() if p["role"] == "reflection" and "error" not in p][-1]
        pairs = {
            "events": (rows("events", *ROW), events),
            "the quarantine": (rows("events_quarantine", *ROW), self.work.expected_quarantine()),
            "the replica": (rows("events_replica", *ROW), events),
            "stock": (rows("stock", *ROW), stock),
            "the summary": (rows("stock_summary", "kind", "n", "total", "most"), totals(stock)),
            "the reflection's answer": (Counter(map(tuple, answer["rows"])), totals(events)),
        }
        wrong = [
            f"{name}: {(want - have).total()} rows lost, and {(have - want).total()} too many"
            for name, (have, want) in pairs.items()
            if have != want
        ]
        wrong += [f"snapshot {snapshot} showed the refused rows of {path}" for snapshot, path in self.witness.exposed]
        wrong += [] if answer["used"] else ["the reflection was not used"]
        wrong += sorted({f"{p['role']} crashed with {p['error']}" for p in self.passes() if not p.get("foreseen", 1)})
        command = [sys.executable, "-m", "spark_ice", "verify", "soak", "--profile", "soak", "--depth", "rows"]
        verifier = subprocess.run(command, env=self._environment(self.postgres.port), capture_output=True, text=True)
        return wrong + ([f"the verifier: {verifier.stdout}{verifier.stderr}"] if verifier.returncode else [])
