"""Judges the lake once every job has caught up. Each function returns what is wrong."""

import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow.compute as pc

from tests.erasing.oracle import holding
from tests.soak import model
from tests.soak.workload import ERASED, EVENT, LARGE, PERSON


def contents(stack, tables, work, answers):
    """Every table, row by row, and the readers' last answers."""
    events = model.events(work, model.Progress.at_the_end(work))
    *_, everyone = model.people_in_turn(work.changes)
    people = Counter(row for key, row in everyone.items() if key not in work.victims)
    groups, all_events, measures = model.grouped(events), model.tuples(events), ("n", "total", "most")
    large = events.filter((model.AMOUNT >= LARGE) & pc.field("kind").is_valid())
    labelled = Counter((key, person, kind.upper(), amount) for key, person, kind, amount in model.tuples(large))
    expected = {
        tables.events: (EVENT.names, all_events),
        tables.quarantine: (EVENT.names, model.tuples(model.quarantine(work))),
        tables.replica: (EVENT.names, all_events),
        tables.people: (PERSON, people),
        tables.summary: (("city", *measures), model.totals((city, 1, credit, credit) for _, _, city, credit in people)),
        tables.large: (("id", "person", "label", "amount"), labelled),
        tables.spenders: (("email", *measures), model.spenders(groups, people)),
    }
    wrong = []
    for name, (columns, rows) in expected.items():
        found = stack.table(name).scan(selected_fields=tuple(columns)).to_arrow().select(columns)
        wrong += _difference(name, model.tuples(found), rows)
    for answer in answers:
        rows = model.ANSWERS[answer.question](groups, people)
        wrong += _difference(f"the last answer to {answer.question!r}", answer.rows, rows)
    return wrong


def _difference(name, have, want):
    return [] if have == want else [f"{name}: {(want - have).total()} rows lost, and {(have - want).total()} too many"]


def erased_values(stack, tables):
    """Every object of the bucket. The same search must find the addresses that were not erased."""
    folder, store, client = stack.folder / "bucket", stack.store, stack.store.client()

    def download(name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with client.get_object(store.bucket, name) as response:
            (folder / name).write_bytes(response.read())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(download, (name for name in store.objects() if not name.endswith("/"))))
    wrong = [f"an erased address is in {path}" for path in holding(folder, ERASED)]
    people = folder / stack.table(tables.people).location().split("/", 3)[3]
    return wrong if holding(people, "@example.org") else [*wrong, "the search finds no address at all"]


def verifier(stack, tables):
    wrong = []
    for namespace in tables.namespaces:
        command = [sys.executable, "-m", "spark_ice", "verify", namespace, "--profile", "soak", "--depth", "rows"]
        done = subprocess.run(command, env=stack.environment(), capture_output=True, text=True)
        wrong += [f"the verifier on {namespace}: {done.stdout}{done.stderr}"] if done.returncode else []
    return wrong
