"""A warm `ice.connect()` beside a hand-configured SparkSession with local jars, and `spark-ice --help`.

Each start is a fresh process, timed from its first import. Targets: 0.75 of the baseline's time, and 0.4 s.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import OUT, Bench, Measurement, timed
from spark_ice.config import Profile
from spark_ice.launch.class_archive import SWITCH
from spark_ice.launch.jars import cache_folder, resolve_jars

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
assert spark.sql("SELECT count(*) FROM n.t").collect()[0][0] == 0
print(json.dumps([ready - began, time.perf_counter() - began]))
"""


def start(program: str, **variables: str) -> list[float]:
    """Seconds until there is a session, and until it has made a table and counted its rows."""
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/lake")
        profile = Profile.embedded(f"{folder}/lake")
        # The baseline gets the kit's savings too: no UI, and no look-up of the host's name.
        settings = profile.spark_settings() | {"spark.jars": ",".join(map(str, resolve_jars(profile)))}
        settings["spark.ui.enabled"] = "false"
        command = [sys.executable, "-c", TIMED.format(start=program), json.dumps(settings)]
        environment = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable, **variables}
        # Both sides get compiled Python, as after an ordinary install, even where the shell forbids writing it.
        environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(OUT / "bytecode")}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def show_help() -> None:
    subprocess.run([sys.executable, "-m", "spark_ice", "--help"], check=True, capture_output=True)


def cache_with_an_archive(folder: Path) -> str:
    """A new cache that has the jars, as it is once two starts have been made and their archive is built."""
    resolve_jars(Profile.embedded(folder / "lake"))
    (folder / "jars").symlink_to(cache_folder() / "jars")
    for _ in range(2):
        start(BY_KIT, SPARK_ICE_CACHE=str(folder))
    while not (built := list(folder.glob("classes/*/*[0-9]-*"))):
        time.sleep(1)
    if built[0].suffix != ".jsa":
        raise AssertionError("Java refused to build the class-data archive.")
    return str(folder)


def run(bench: Bench) -> None:
    cache = cache_with_an_archive(bench.folder)
    ways = {
        "by hand": lambda: start(BY_HAND),
        "archive": lambda: start(BY_KIT, SPARK_ICE_CACHE=cache),
        "none": lambda: start(BY_KIT, **{SWITCH: "off"}),
    }
    rounds = [{way: ways[way]() for way in sorted(ways, reverse=number % 2 == 1)} for number in range(bench.runs)]
    for work, way, at, target in (
        ("ice.connect(), until the session is ready", "archive", 0, None),
        ("ice.connect(), until the first result", "archive", 1, 1 / 0.75),
        ("ice.connect() with no class-data archive yet, until the first result", "none", 1, None),
    ):
        ours, theirs = (statistics.median(each[side][at] for each in rounds) for side in (way, "by hand"))
        bench.record(Measurement(work, "a hand-configured session", ours, theirs, target))
    shown = statistics.median(timed(show_help)[0] for _ in range(9))
    bench.record(Measurement("spark-ice --help", "the limit", shown, 0.4, 1))
