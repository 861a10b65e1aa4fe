"""The results of a run as a table and a chart."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Sequence

import pyspark

from benchmarks.harness import OUT, Measurement

COLOURS = {True: "#2e7d32", False: "#c62828", None: "#90a4ae"}


def write_report(scale: float, topics: Sequence[str]) -> None:
    files = (OUT / f"{topic}-scale-{scale:g}.json" for topic in topics)
    results = [Measurement(**raw) for file in files if file.exists() for raw in json.loads(file.read_text())]
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    lines = [f"# Benchmarks at scale {scale:g}", "", f"{machine}, PySpark {pyspark.__version__}.", ""]
    lines += ["| Work | spark-ice | Baseline | Its figure | Baseline / spark-ice | Target | Note |", "|---" * 7 + "|"]
    lines += map(table_row, results)
    (OUT / "report.md").write_text("\n".join([*lines, "", "![Baseline / spark-ice](report.png)", ""]))
    draw(results)
    print(f"Wrote {OUT / 'report.md'}")


def table_row(found: Measurement) -> str:
    target = "none" if found.met is None else f"{found.at_least:.3g}: {'met' if found.met else '**missed**'}"
    ours, theirs = (f"{figure(value)} {found.unit}" for value in (found.ours, found.baseline))
    return f"| {found.work} | {ours} | {found.baseline_name} | {theirs} | {found.ratio:.3g} | {target} | {found.note} |"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def draw(results: Sequence[Measurement]) -> None:
    from matplotlib.figure import Figure

    chart = Figure(figsize=(13, 1 + 0.4 * len(results)), layout="constrained")
    axes, places = chart.add_subplot(xscale="log"), range(len(results))
    axes.barh(places, [found.ratio - 1 for found in results], left=1, color=[COLOURS[found.met] for found in results])
    targets = [(found.at_least, place) for place, found in enumerate(results) if found.at_least]
    axes.plot([x for x, _ in targets], [y for _, y in targets], "k|", markersize=16, markeredgewidth=2)
    axes.axvline(1, color="black", linewidth=0.5)
    axes.set_yticks(places, [f"{found.work}\nagainst {found.baseline_name}" for found in results], fontsize=8)
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_xlabel("Baseline / spark-ice; further right is better. A tick marks the target; red misses it.")
    chart.savefig(OUT / "report.png", dpi=110)
