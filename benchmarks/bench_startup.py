"""A warm `ice.connect()` beside a hand-configured SparkSession with local jars, and `spark-ice --help`.

Each start is a fresh process, timed from its first import. Targets: 1.15 times the baseline, and 0.4 s.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks.harness import Bench, Measurement, timed
from spark_ice.config import Profile
from spark_ice.launch.jars import resolve_jars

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
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def show_help() -> None:
    subprocess.run([sys.executable, "-m", "spark_ice", "--help"], check=True, capture_output=True)


def run(bench: Bench) -> None:
    times: dict[str, list[list[float]]] = {BY_KIT: [], BY_HAND: []}
    for round_number in range(1 + bench.runs):
        for program in (BY_KIT, BY_HAND) if round_number % 2 else (BY_HAND, BY_KIT):
            times[program].append(start(program))
    for at, until in enumerate(("the session is ready", "the first statement has run")):
        # The first round only warms the disk cache.
        ours, theirs = (statistics.median(each[at] for each in times[program][1:]) for program in (BY_KIT, BY_HAND))
        bench.record(Measurement(f"ice.connect(), until {until}", "a hand-configured session", ours, theirs, 1 / 1.15))
    shown = statistics.median(timed(show_help)[0] for _ in range(9))
    bench.record(Measurement("spark-ice --help", "the limit", shown, 0.4, 1))
