"""The lineage as one HTML page. It has no script, and its policy forbids loading anything."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import mean

from spark_ice.common.graphs import depths, readers
from spark_ice.common.results import brief, counted
from spark_ice.iceberg.state import instant, now_ms
from spark_ice.monitoring.graph import with_inputs
from spark_ice.monitoring.results import JobStatus, LakeStatus, TableStatus
from spark_ice.verify.render.fragments import document, text

_WIDTH, _HEIGHT, _GAP, _LINE_GAP, _LETTERS = 210, 44, 50, 14, 25
_BADGES = {"failed": "error", "lost": "error", "late": "error", "skipped": "warning", "behind": "warning", "ok": "good"}
_STYLE = """
body.ice { max-width: 1700px; } .ice svg a { color: inherit; }
.ice .graph { max-height: none; margin-top: 16px; } .ice svg path { fill: none; stroke: #888a; stroke-width: 1.3; }
.ice svg rect { fill: Canvas; stroke: #889; stroke-width: 2; } .ice svg .under { opacity: .75; font-size: 11px; }
.ice svg .outside rect { stroke-width: 1; stroke-dasharray: 4 3; } .ice svg .good rect { stroke: #237a3b; }
.ice svg .warning rect { stroke: #d08000; } .ice svg .error rect { stroke: var(--error); }
.ice section { padding: 2px 10px 10px; } .ice section:target { background: #2f7ed822; border-radius: 6px; }
.ice a { color: var(--accent); } .ice h3 { overflow-wrap: anywhere; margin-bottom: 4px; } .ice p { margin: 4px 0; }
"""
_Places = Mapping[str, tuple[int, int]]


def page(status: LakeStatus, target: str | None) -> str:
    anchors = {one.table: f"t{at}" for at, one in enumerate(status.tables)}
    reads, title = with_inputs(status), f"Lineage of {target}" if target else "Lineage"
    feeds = readers(reads)
    verdict = (
        _badge("ok", "nothing is late or failed") if status.ok else _badge("failed", "something is late or failed")
    )
    parts = [
        f"<h1>{text(title)}</h1><p>{verdict} {counted(len(status.tables), 'table')}, at {brief(instant(now_ms()))}</p>",
        _graph({name: sources for name, sources in reads.items() if sources or name in feeds}, status, anchors),
        "<h2>Tables</h2>",
        *(_table(one, feeds.get(one.table, ()), anchors) for one in status.tables),
        *(["<h2>Jobs</h2>", *map(_job, status.jobs)] if status.jobs else []),
    ]
    return document(title, "".join(parts), _STYLE)


def _placed(reads: Mapping[str, Sequence[str]]) -> _Places:
    """A column for each depth. A node lies as near as it can to the height of what it reads."""
    depth, columns, rows = depths(reads), defaultdict(list), dict[str, int]()
    for name in sorted(reads):
        columns[depth[name]].append(name)
    for _, names in sorted(columns.items()):
        wanted = {name: mean([rows[one] for one in reads[name] if one in rows] or [0]) for name in names}
        row = -1
        for name in sorted(names, key=wanted.__getitem__):
            rows[name] = row = max(row + 1, round(wanted[name]))
    return {name: (2 + depth[name] * (_WIDTH + _GAP), 2 + rows[name] * (_HEIGHT + _LINE_GAP)) for name in reads}


def _graph(reads: Mapping[str, Sequence[str]], status: LakeStatus, anchors: Mapping[str, str]) -> str:
    if not reads:
        return '<p class="dim">No table is made from another.</p>'
    places, tables = _placed(reads), {one.table: one for one in status.tables}
    lines = (_line(places[source], places[name]) for name, sources in reads.items() for source in sources)
    boxes = (_box(name, place, tables.get(name), anchors.get(name)) for name, place in places.items())
    width, height = (max(place[axis] for place in places.values()) for axis in (0, 1))
    size = f'width="{width + _WIDTH + 4}" height="{height + _HEIGHT + _LINE_GAP}"'
    return f'<div class="graph"><svg {size} role="img">{"".join(lines)}{"".join(boxes)}</svg></div>'


def _line(start: tuple[int, int], end: tuple[int, int]) -> str:
    """One that passes other columns runs between two rows, so that it does not seem to end at a box there."""
    x, y, last_x, last_y = start[0] + _WIDTH, start[1] + _HEIGHT // 2, end[0], end[1] + _HEIGHT // 2
    path = f"M{x} {y}"
    if last_x - x > _GAP:
        lane = end[1] + _HEIGHT + _LINE_GAP // 2
        path += f"C{x + _GAP // 2} {y} {x + _GAP // 2} {lane} {x + _GAP} {lane}H{last_x - _GAP}"
        x, y = last_x - _GAP, lane
    return f'<path d="{path}C{x + _GAP // 2} {y} {last_x - _GAP // 2} {last_y} {last_x} {last_y}"/>'


def _box(name: str, place: tuple[int, int], table: TableStatus | None, anchor: str | None) -> str:
    short = name.partition(".")[2] if table else name
    short = short if len(short) <= _LETTERS else "…" + short[1 - _LETTERS :]
    facts = (table.kind, table.state, table.lag and brief(table.lag)) if table else ("outside",)
    body = (
        f'<g class="{_BADGES.get(table.state, "") if table else "outside"}" transform="translate{place}">'
        f'<title>{text(name)}</title><rect width="{_WIDTH}" height="{_HEIGHT}" rx="6"/>'
        f'<text x="10" y="18">{text(short)}'
        f'</text><text class="under" x="10" y="35">{text(" · ".join(str(fact) for fact in facts if fact))}</text></g>'
    )
    return f'<a href="#{anchor}">{body}</a>' if anchor else body


def _table(table: TableStatus, feeds: Sequence[str], anchors: Mapping[str, str]) -> str:
    def links(label: str, names: Sequence[str]) -> str:
        each = (f'<a href="#{anchors[name]}">{text(name)}</a>' if name in anchors else text(name) for name in names)
        return f"<p>{label} {', '.join(each)}</p>" if names else ""

    facts = {"lag": table.lag is not None and brief(table.lag), "freshness": table.freshness and brief(table.freshness)}
    facts["last commit"] = table.committed_at and brief(table.committed_at)
    runs = (
        (
            brief(run.at),
            run.job,
            run.mode,
            f"{run.rows:,}",
            f"{run.quarantined:,}",
            f"{run.seconds:.1f} s",
            run.failure or "",
        )
        for run in table.runs
    )
    return "".join(
        [
            f'<section id="{anchors[table.table]}"><h3>{text(table.table)} {_badge(table.state)}</h3><p>',
            " ".join(f'<span class="fact">{text(fact)}</span>' for fact in (table.kind, *_said(facts))),
            "</p>",
            *(f"<p><b>{state}:</b> {text(why)}</p>" for state, why in table.findings.items()),
            links("Reads", (*table.sources, *table.inputs)) + links("Feeds", feeds),
            _rows(("run", "job", "mode", "rows written", "set aside", "time", "failure"), list(runs)),
            "</section>",
        ]
    )


def _job(job: JobStatus) -> str:
    runs = [
        (brief(run.started_at), run.status, f"{run.rows:,}", f"{run.seconds:.1f} s", run.token or "", run.failure or "")
        for run in job.runs
    ]
    rows = _rows(("started", "status", "rows written", "time", "token", "failure"), runs)
    return f"<section><h3>{text(job.job)} {_badge(job.state)}</h3><p>{text(job.reason)}</p>{rows}</section>"


def _rows(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    head = "".join(f"<th>{column}</th>" for column in columns)
    body = "".join("<tr>" + "".join(f"<td>{text(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>" if rows else ""


def _said(facts: Mapping[str, object]) -> Iterable[str]:
    return (f"{label} {value}" for label, value in facts.items() if value)


def _badge(state: str, label: str | None = None) -> str:
    return f'<span class="badge {_BADGES.get(state, "info")}">{text(label or state)}</span>'
