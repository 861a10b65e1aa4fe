"""python -m tests.soak [--faults 300] [--seed 1] [--off GUARD]"""

import argparse
import logging
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.soak.guards import GUARDS
from tests.soak.stack import Stack
from tests.soak.supervisor import Soak


def report(soak):
    def listed(counts):
        return ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "none"

    for title, pairs in (
        ("Faults that hit", soak.faults.hits),
        ("Faults that missed, and were tried again", soak.faults.misses),
        ("Passes", Counter((entry["role"], entry["outcome"]) for entry in soak.journal.passes())),
    ):
        print(f"{title}:" + ("" if pairs else " none"))
        for group in sorted({group for group, _ in pairs}):
            print(f"  {group}: {listed(Counter({name: n for (of, name), n in pairs.items() if of == group}))}")
    histories = (soak.witness.events, soak.witness.people)
    checked, missed = sum(len(one.states) - 1 for one in histories), sum(one.missed for one in histories)
    print(f"Right answers: {listed(soak.readers.right)}. Errors instead of an answer: {soak.readers.failed.total()}")
    print(
        f"Events: {len(soak.work.events):,} streamed, {soak.work.batches} batches, {len(soak.work.changes):,} changes"
    )
    print(f"Snapshots of main: {checked:,} checked, with {missed} gaps where some had expired")
    print(f"People erased: {len(soak.witness.gone)}. Abandoned Hive locks freed: {soak.locks_freed}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak")
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--off",
        choices=GUARDS,
        action="append",
        default=[],
        help="switch this guard off, to show that the run then fails",
    )
    parser.add_argument("--fence", choices=("on", "off"), default="on", help="off is the same as --off fence")
    if (given := parser.parse_args()).faults < 1:
        parser.error("--faults is at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers and servers are stopped too
    logging.getLogger("thrift").setLevel(logging.CRITICAL)  # it logs each connection that an outage refuses
    folder, began = Path(tempfile.mkdtemp(prefix="spark-ice-soak-")), time.monotonic()
    print(f"Logs are in {folder}", flush=True)
    with Stack(folder) as stack:
        off = given.off + ["fence"] * (given.fence == "off")
        soak = Soak(stack, faults=given.faults, seed=given.seed, off=off)
        wrong = soak.run()
    report(soak)
    print(f"Minutes: {(time.monotonic() - began) / 60:.0f}")
    print("\n".join(f"WRONG: {line}" for line in wrong) or "Every table and every answer is right.")
    if not wrong:
        shutil.rmtree(folder)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
