"""A warm `ice.connect()` beside a hand-configured SparkSession with local jars, and `spark-ice --help`.

Each start is a fresh process, timed from its first import. Targets: 1.15 times the baseline, and 0.4 s.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

from spark_ice.config import Profile
from spark_ice.engine.jars import resolve_jars

BY_HAND = """
from pyspark.sql import SparkSession
spark = SparkSession.builder.master("local[*]").config(map=json.loads(sys.argv[1])).getOrCreate()
"""
BY_KIT = """
import spark_ice as ice
spark = ice.connect(warehouse="lake").spark
"""
TIMED = """
import json, sys, time
began = time.perf_counter()
{start}
ready = time.perf_counter()
spark.sql("CREATE TABLE n.t (x INT)")
print(json.dumps([ready - began, time.perf_counter() - began]))
"""


def start(program: str) -> list[float]:
    """Seconds until there is a session, and until its first statement has run."""
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/lake")
        profile = Profile.embedded(f"{folder}/lake")
        # The baseline gets the kit's savings too: no UI, and no look-up of the host's name.
        settings = profile.spark_settings() | {"spark.jars": ",".join(map(str, resolve_jars(profile)))}
        settings["spark.ui.enabled"] = "false"
        command = [sys.executable, "-c", TIMED.format(start=program), json.dumps(settings)]
        environment = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def help_seconds() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "spark_ice", "--help"], check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    pairs = [(start(BY_HAND), start(BY_KIT)) for _ in range(runs)]
    ratios = []
    for at, label in enumerate(("session ready", "first statement done")):
        hand, kit = (statistics.median(pair[side][at] for pair in pairs) for side in (0, 1))
        ratios.append(kit / hand)
        print(f"{label:<21} by hand {hand:5.2f} s   ice.connect {kit:5.2f} s   ratio {kit / hand:.2f} (target 1.15)")
    shown = statistics.median(help_seconds() for _ in range(9))
    print(f"{'spark-ice --help':<21} {shown:.2f} s (target 0.40)")
    sys.exit(0 if max(ratios) <= 1.15 and shown < 0.4 else "A target was missed.")


if __name__ == "__main__":
    main()
