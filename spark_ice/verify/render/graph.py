"""The snapshots and refs of a table, drawn like a commit graph with the newest on top."""

from __future__ import annotations

import re
from collections.abc import Iterator

from spark_ice.common.results import counted
from spark_ice.metadata.model import Snapshot, TableMetadata
from spark_ice.verify.render.fragments import text
from spark_ice.verify.units import time_text

_MOST = 100
_ROW, _LANE, _LETTER = 26, 18, 8  # pixels
_COLOURS = ("#2f7ed8", "#e8890c", "#2f9e44", "#9c36b5", "#0c8599", "#868e96")


def graph_html(table: TableMetadata, broken: set[int], checked: set[int]) -> str:
    ordered = table.newest_first
    heads = set(table.heads.values())
    keep = {*ordered[:_MOST], *[item for item in ordered if item.id in heads][:_MOST]}
    shown = [item for item in ordered if item in keep]
    if not shown:
        return "<p>The table has no snapshots.</p>"
    links = {item.id: _shown_ancestor(table, item, keep) for item in shown}
    lanes = _lanes(table, shown, links)
    points = {item.id: (12 + lanes[item.id] * _LANE, 14 + row * _ROW) for row, item in enumerate(shown)}
    left, widest, edges, marks = 32 + max(lanes.values()) * _LANE, 0, [], []
    for item in shown:
        (x, y), colour = points[item.id], _COLOURS[lanes[item.id] % len(_COLOURS)]
        if (link := links[item.id]) is not None:
            dashes = "" if link == item.parent_id else ' stroke-dasharray="3 4"'
            route = f"M{x} {y} V{points[link][1] - _ROW * 0.8:.0f} L{points[link][0]} {points[link][1]}"
            edges.append(f'<path d="{route}" fill="none" stroke="{colour}" stroke-width="2"{dashes}/>')
        ring = "#c92a2a" if item.id in broken else colour
        fill = ring if item.id in broken or item.id in checked else "Canvas"
        marks.append(f'<circle cx="{x}" cy="{y}" r="4.5" fill="{fill}" stroke="{ring}" stroke-width="2"/>')
        label = "".join(_label(table, item, item.id in broken))
        widest = max(widest, len(re.sub("<[^>]*>", "", label)))
        marks.append(f'<text x="{left}" y="{y + 4}">{label}</text>')
    size = f'width="{left + widest * _LETTER}" height="{len(shown) * _ROW + 4}"'
    notes = ["Hollow snapshots were not checked."] * any(item.id not in broken | checked for item in shown)
    notes += [f"{len(ordered) - len(shown):,} older snapshots are left out."] * (len(ordered) > len(shown))
    drawing = f'<svg role="img" aria-label="Snapshots" {size}>{"".join(edges + marks)}</svg>'
    return f'<div class="graph">{drawing}</div><p class="dim">{" ".join(notes)}</p>'


def _shown_ancestor(table: TableMetadata, snapshot: Snapshot, shown: set[Snapshot]) -> int | None:
    return next((item.id for item in table.ancestors(snapshot.parent_id) if item in shown), None)


def _lanes(table: TableMetadata, shown: list[Snapshot], links: dict[int, int | None]) -> dict[int, int]:
    """Main keeps the first lane. Every other line takes the first one that is free over all its rows."""
    rows, lanes, taken = {item.id: row for row, item in enumerate(shown)}, dict[int, int](), list[set[int]]()
    for start in (table.current_id, *rows):
        line, at = [], start
        while at in rows and at not in lanes and at not in line:
            line.append(at)
            at = links[at]
        if line:
            span = set(range(rows[line[0]], max(rows[line[-1]] + 1, rows.get(at, 0))))  # type: ignore[arg-type]
            lane = next((n for n, used in enumerate(taken) if n and not used & span), len(taken))
            taken += [set()] * (lane == len(taken))
            taken[lane] |= span
            lanes |= dict.fromkeys(line, lane)
    return lanes


def _label(table: TableMetadata, snapshot: Snapshot, broken: bool) -> Iterator[str]:
    changes = [
        sign + counted(number, noun)
        for key, sign, noun in (
            ("added-records", "+", "row"),
            ("deleted-records", "-", "row"),
            ("added-delete-files", "+", "delete file"),
        )
        if (number := snapshot.count(key))
    ]
    yield text(f"{snapshot.id:<20} {time_text(snapshot.timestamp)}  {snapshot.operation or '':<9} {' '.join(changes)}")
    kinds = {ref.name: ref.kind for ref in table.refs}
    for name in (name for name, head in table.heads.items() if head == snapshot.id):
        yield f'<tspan class="ref">  {kinds.get(name, "branch")} {text(name)}</tspan>'
    if broken:
        yield '<tspan class="bad">  broken</tspan>'
