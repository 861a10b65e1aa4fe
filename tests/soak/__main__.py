"""python -m tests.soak [--faults 100] [--seed 1] [--fence off]"""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.soak.supervisor import Soak
from tests.stack.services import Kafka, MinIO, PostgreSQL


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fence", choices=("on", "off"), default="on", help="off shows that the run can fail")
    given, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="spark-ice-soak-"))
    print(f"Logs are in {folder}", flush=True)
    with MinIO(folder / "minio") as store, PostgreSQL(folder / "postgres") as postgres, Kafka(folder / "k") as kafka:
        soak = Soak(folder, store, postgres, kafka, seed=given.seed, fence=given.fence == "on")
        wrong = soak.run(given.faults)
    print("Faults:", dict(soak.faults))
    print("Passes:", dict(sorted(Counter(f"{p['role']} {p.get('error', 'ok')}" for p in soak.passes()).items())))
    print(f"{soak.work.expected_events().total():,} rows; {len(soak.witness.snapshots)} snapshots of main were watched")
    print("\n".join(f"WRONG: {line}" for line in wrong) or "Every table is right.")
    if not wrong:
        shutil.rmtree(folder)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
