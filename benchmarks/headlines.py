"""python -m benchmarks.headlines: draws the README's table of speeds as docs/images/speed.png."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
ROW = re.compile(r"^\| (.+?) \| ([\d.]+) s \| ([\d.]+) s\b.*\|$", re.MULTILINE)


def main() -> None:
    rows = [(work, float(ours), float(theirs)) for work, ours, theirs in ROW.findall((ROOT / "README.md").read_text())]
    chart = Figure(figsize=(9, 0.9 + 0.62 * len(rows)), layout="constrained")
    axes = chart.add_subplot()
    ratios = [theirs / ours for _, ours, theirs in rows]
    bars = axes.barh([textwrap.fill(row[0], 48) for row in rows], ratios, color="#1f6feb", height=0.6)
    labels = [
        f"{theirs / ours:.2g}\N{MULTIPLICATION SIGN}  ({ours:g} s against {theirs:g} s)" for _, ours, theirs in rows
    ]
    axes.bar_label(bars, labels, padding=5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, 1.75 * max(ratios)), xlabel="Times faster than the usual way. The line marks equal speed.")
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    chart.savefig(ROOT / "docs" / "images" / "speed.png", dpi=100)


if __name__ == "__main__":
    main()
