"""python -m tests.soak.worker FOLDER NAME: runs a worker's roles as the orders say, and notes each pass."""

import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from pyspark.errors import StreamingQueryException

import spark_ice as ice
from tests.soak import guards, journal
from tests.soak.crew import WORKERS
from tests.soak.roles import Roles
from tests.soak.tables import Tables

FORESEEN = (ice.SparkIceError, StreamingQueryException, KeyboardInterrupt)


def one_pass(roles, orders, **entry):
    """Says whether it succeeded."""
    journal.note(roles.folder, **entry)
    began, notes = time.monotonic(), {}
    try:
        notes["outcome"] = "worked" if getattr(roles, entry["role"])(orders, notes) else "idle"
    except (Exception, KeyboardInterrupt) as failure:
        trace = traceback.format_exc()
        notes |= {"outcome": type(failure).__name__, "message": str(failure)[:300]}
        notes |= {"crashed": not isinstance(failure, FORESEEN), "store_was_full": "quota exceeded" in trace.lower()}
        lines = (line for line in trace.splitlines() if not line.startswith("\tat "))
        print(time.strftime("%X"), entry["role"], "\n".join(lines), file=sys.stderr, flush=True)
    journal.note(roles.folder, **entry, **notes, seconds=round(time.monotonic() - began, 1))
    return "message" not in notes


def run_lane(roles, process, lane):
    """Each role has a turn in the orders, and runs until it has succeeded in that turn."""
    done = {}
    while True:
        with suppress(KeyboardInterrupt):  # Ctrl-C ends the pass and not the process, as in a notebook
            for role in WORKERS[process][lane]:
                orders = journal.read_orders(roles.folder)
                turn = orders["turns"].get(role)
                if turn not in (None, done.get(role)):
                    if one_pass(roles, orders, process=process, lane=lane, role=role, turn=turn):
                        done[role] = turn
                    else:
                        time.sleep(1)
            time.sleep(0.5)


def connect():
    """As a scheduler would, try again if the start falls into an outage."""
    while True:
        try:
            return ice.connect("soak")
        except ice.ServiceError:
            time.sleep(1)


def main(folder, process):
    orders = journal.read_orders(folder := Path(folder))
    guards.switch_off(orders["off"])
    roles = Roles(connect(), folder, Tables(orders["seed"]))
    for lane in range(1, len(WORKERS[process])):
        threading.Thread(target=run_lane, args=(roles, process, lane), daemon=True).start()
    run_lane(roles, process, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
