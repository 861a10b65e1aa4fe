"""Feeds the jobs, injects the faults, lets the jobs finish, and has the lake judged."""

import itertools
import math
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager

from tests.soak import judge
from tests.soak.crew import PROCESSES, WORKERS, Crew
from tests.soak.faults import Faults
from tests.soak.housekeeper import free_abandoned_locks
from tests.soak.journal import Journal, give_orders
from tests.soak.readers import Readers
from tests.soak.tables import Tables
from tests.soak.witness import Witness
from tests.soak.workload import Workload
from tests.stack.services import Record
from tests.stack.services.base import free_port

LOADS, FOLLOWERS = ("wap", "undo", "stream", "cdc"), ("summary", "replica", "reflections", "pipeline")
SHORTCUTS = ("answer from the cache", "answer from by_kind", "answer from by_person")
ROLES = (*LOADS, *FOLLOWERS, "maintenance", "erasure", *SHORTCUTS)
STRETCH = 50
"""In each stretch of so many faults, one person is erased and every role must get work done."""
PATIENCE = 900


class Stopped(Exception):
    """Something is wrong already, so the run need not go on."""


class Soak:
    def __init__(self, stack, *, faults, seed, off=()):
        self._stack, self._folder, self._wanted, self.tables = stack, stack.folder, faults, Tables(seed)
        self._orders = {"seed": seed, "off": off, "port": free_port(), "kafka": stack.kafka.bootstrap_servers}
        self._crew, self.journal = Crew(stack.folder, stack.environment()), Journal(stack.folder)
        self.work, self._feeds, self._turns = Workload(seed, math.ceil(faults / STRETCH)), 0, None
        self.witness, self.faults = (
            Witness(stack, self.tables, self.work),
            Faults(stack, self._crew, self.journal, seed),
        )
        self.readers = Readers(self._orders["port"], self.tables.questions, self.witness)
        self.locks_freed, self._again = 0, set()

    def run(self):
        """Returns what is wrong: nothing, it is hoped."""
        try:
            with self._crew, ExitStack() as chores:
                self._set_up()
                chores.enter_context(self._repeating(self._keep_house, 5))
                chores.enter_context(self._repeating(self._watch, 1))
                questions = itertools.cycle(self.tables.questions)
                chores.enter_context(self._repeating(lambda: self.readers.ask(next(questions)), 2))
                for stretch, victim in enumerate(self.work.victims, start=1):
                    self._stretch(victim, self._wanted * stretch // len(self.work.victims))
                answers = self._finish()
        except Stopped as stop:
            return [*self._wrong(), *stop.args]
        return [
            *self._wrong(),
            *judge.contents(self._stack, self.tables, self.work, answers),
            *judge.erased_values(self._stack, self.tables),
            *judge.verifier(self._stack, self.tables),
        ]

    def _set_up(self):
        self._stack.kafka.create_topic("events", partitions=2)
        self._stack.kafka.create_topic("changes")
        (self._folder / "models").mkdir()
        (self._folder / "models" / "views.sql").write_text(self.tables.models())
        (self._folder / "pipeline.toml").write_text('kind = "pipeline"\nmodels = "models"\n')
        self._turns = {}
        self._feed()
        for process in PROCESSES:
            self._crew.start(process)
        self._run_once("setup")

    def _stretch(self, victim, last_fault):
        began, self._turns = len(self.journal.passes()), None
        erasure_at = self.faults.hits.total() + min(5, (last_fault - self.faults.hits.total()) // 3)
        while self.faults.hits.total() < last_fault:
            if self.faults.hits.total() >= erasure_at:
                self.witness.erasing.add(victim)
            seen = len(self.journal.passes())
            self._feed()
            self._await("any job", lambda seen=seen: any(p["process"] in WORKERS for p in self._worked(seen)))
            self.faults.inject()
        self._await_each_role(began, victim)

    def _await_each_role(self, since, victim):
        def lacking():
            done = {entry["role"] for entry in self._worked(since) if entry.get("victims", [victim]) == [victim]}
            return [role for role in ROLES if role not in done]

        def is_done():
            self._again = {"maintenance", "undo"} & {*lacking()}  # each may have had its turn with nothing to show
            return not lacking()

        print(f"{time.strftime('%X')} waiting for: {', '.join(lacking()) or 'nothing'}", flush=True)
        self._await(lacking, is_done)

    def _finish(self):
        """Each victim gets one more change event, which comes after every erasure."""
        self._turns = {}
        self._feed()
        self._run_once(*LOADS, "maintenance")
        self._run_once(*FOLLOWERS)
        for _ in range(2):  # a chain of derived tables may need a second run
            if not (holders := self._run_once("last_erasure")[-1]["holders"]):
                break
        else:
            raise Stopped(*(f"the erasure is incomplete: {holder}" for holder in holders))
        answers, ended = [self.readers.ask(question) for question in self.tables.questions], time.time()
        if None in answers:
            raise Stopped(f"the server does not answer: {self.readers.last_failure}")
        self._await("the witness", lambda: self.witness.looked_at > ended)
        return answers

    def _feed(self):
        self._feeds += 1
        self.work.batches += self._feeds % 2
        events = (Record(value, partition=partition) for value, partition in self.work.more_events())
        self._stack.kafka.produce("events", events)
        self._stack.kafka.produce("changes", map(Record, self.work.more_changes()))
        self._order()

    def _order(self):
        """A role runs again when its turn changes: a load after each feed, and a follower every few seconds."""
        feeds, victims, now = self._feeds, sorted(self.witness.erasing), f"at {int(time.time()) // 5}"
        turns = {**dict.fromkeys(LOADS, feeds), "undo": feeds // 10, "maintenance": feeds // 10}
        turns |= dict.fromkeys((*FOLLOWERS, *self._again), now) | ({"erasure": len(victims)} if victims else {})
        changing = {"batches": self.work.batches, "victims": victims}
        give_orders(self._folder, self._orders | changing | {"turns": turns if self._turns is None else self._turns})

    def _run_once(self, *roles):
        """Only these roles run, each until it has succeeded on every worker that has it. Returns those passes."""
        seen, turn = len(self.journal.passes()), f"once at {time.time()}"
        wanted = {(name, role) for name, lanes in WORKERS.items() for lane in lanes for role in lane if role in roles}
        print(f"{time.strftime('%X')} running: {', '.join(roles)}", flush=True)
        self._turns = dict.fromkeys(roles, turn)

        def succeeded():
            return [
                entry for entry in self.journal.passes(seen) if entry.get("turn") == turn and "message" not in entry
            ]

        self._await(roles, lambda: wanted <= {(entry["process"], entry["role"]) for entry in succeeded()})
        return succeeded()

    def _worked(self, since):
        return [entry for entry in self.journal.passes(since) if entry["outcome"] == "worked"]

    def _await(self, what, condition):
        deadline = time.monotonic() + PATIENCE
        while not self._wrong():
            self._order()
            if condition():
                return
            if dead := self._crew.dead():
                raise Stopped(f"{dead[0]} ended by itself")
            if time.monotonic() > deadline:
                raise Stopped(f"gave up waiting for {what() if callable(what) else what}")
            time.sleep(0.5)
        raise Stopped

    def _wrong(self):
        crashes = (entry for entry in self.journal.passes() if entry.get("crashed"))
        unforeseen = [f"{entry['role']} crashed with {entry['outcome']}: {entry['message']}" for entry in crashes]
        return self.witness.wrong + self.readers.wrong + unforeseen

    def _watch(self):
        self.witness.look()
        self.readers.judge()

    def _keep_house(self):
        self.locks_freed += free_abandoned_locks(self._stack.catalogs["hive"].port)

    @contextmanager
    def _repeating(self, chore, pause):
        """In a thread. A chore meets the outages too, so its failures are only logged."""

        def repeat():
            while not stop.wait(pause):
                try:
                    chore()
                except Exception:
                    with (self._folder / "supervisor.log").open("a") as log:
                        log.write(f"{time.strftime('%X')} {traceback.format_exc()}")

        stop, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(30)
