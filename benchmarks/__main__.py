"""python -m benchmarks [--scale 1] [--runs 3] [TOPIC ...]: each topic in a process of its own, then the report."""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks.harness import OUT, Bench

TOPICS = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))


def run_topic(topic: str, scale: float, runs: int) -> None:
    bench = Bench(scale, runs)
    try:
        importlib.import_module(f"benchmarks.bench_{topic}").run(bench)
    finally:
        OUT.mkdir(exist_ok=True)
        (OUT / f"{topic}-scale-{scale:g}.json").write_text(json.dumps([asdict(found) for found in bench.results]))
        bench.close()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"of: {', '.join(TOPICS)}")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.topics) - set(TOPICS):
        parser.error(f"no such topic: {', '.join(unknown)}")
    if len(given.topics) == 1:
        run_topic(given.topics[0], given.scale, given.runs)
        return 0
    from benchmarks.report import write_report

    topics, options = given.topics or TOPICS, ["--scale", str(given.scale), "--runs", str(given.runs)]
    failed = [
        topic for topic in topics if subprocess.run([sys.executable, "-m", "benchmarks", topic, *options]).returncode
    ]
    write_report(given.scale, topics)
    if failed:
        print(f"These benchmarks failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
