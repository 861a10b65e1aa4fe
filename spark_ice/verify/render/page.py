"""One self-contained HTML page about a table. It has no script, and its policy forbids loading anything."""

from __future__ import annotations

import contextlib
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from spark_ice.common.results import counted
from spark_ice.metadata.faults import FileFault
from spark_ice.metadata.model import Snapshot, show_partition
from spark_ice.metadata.storage import Storage
from spark_ice.verify.render.fragments import document, findings_html, text, tree_html, verdict_html
from spark_ice.verify.render.graph import graph_html
from spark_ice.verify.report import Report, Tree
from spark_ice.verify.rules.deletes import live_data
from spark_ice.verify.scan.inventory import Inventory
from spark_ice.verify.scan.subject import Access, Subject, open_subject
from spark_ice.verify.units import size_text

_MOST_PARTITIONS = 15


def page(
    report: Report,
    outline: Tree | None,
    *,
    io_properties: Mapping[str, str] | None = None,
    remap: Mapping[str, str] | None = None,
    in_place: bool = False,
) -> str:
    """The findings, the snapshot graph, file sizes, partition skew and the tree, for the state that `report` is of."""
    access = Access(Storage(io_properties), dict(remap or {}), in_place)
    subject = open_subject(os.fspath(report.metadata_location), access)[0]
    parts = [
        f'<h1>{text(report.table)}</h1><code class="dim">{text(report.metadata_location)}</code>{verdict_html(report)}',
        f"<h2>Findings</h2>{findings_html(report)}",
    ]
    if subject:
        broken = {key for finding in report.errors for key in finding.snapshots}
        checked = {*report.snapshots, *(way.snapshot_id for way in report.recovery if way.snapshot_id is not None)}
        parts.append(f"<h2>Snapshots and refs</h2>{graph_html(subject.table, broken, checked)}")
        if report.snapshot_id is not None:
            parts.append(_charts(subject, subject.snapshot(report.snapshot_id)))
    if outline and subject:
        parts.append(f"<h2>Metadata tree</h2>{tree_html(outline.root, _errors_by_file(report, subject))}")
    return document(report.table, "".join(parts))


def _errors_by_file(report: Report, subject: Subject) -> Callable[[str], list[str]]:
    rules = defaultdict(set)
    for finding in report.errors:
        rules[finding.path].add(finding.rule)

    def errors_in(recorded: str) -> list[str]:
        with contextlib.suppress(FileFault):
            return sorted(rules.get(recorded) or rules.get(subject.locator.resolve(recorded)) or ())
        return []

    return errors_in


def _charts(subject: Subject, snapshot: Snapshot) -> str:
    inventory = Inventory(subject)
    inventory.load([snapshot])
    classes, sizes, files = Counter[int](), Counter[Any](), Counter[Any]()
    for entry in live_data(snapshot, inventory):
        classes[max(entry.size.bit_length() - 1, 0) // 2] += 1
        sizes[entry.spec_id, entry.partition] += entry.size
        files[entry.spec_id, entry.partition] += 1
    caveat = "" if inventory.is_whole(snapshot) else " Manifests that can't be read are left out."
    if not files:
        return f"<h2>File sizes</h2><p>No data files were found.{caveat}</p>"
    count, total, columns = files.total(), sizes.total(), inventory.definition(snapshot).columns
    histogram = [
        (f"{size_text(4**step)} to {size_text(4 ** (step + 1))}", classes[step], counted(classes[step], "file"))
        for step in range(min(classes), max(classes) + 1)
    ]
    largest = [
        (
            show_partition(subject.table.spec(key[0]), columns, key[1]) or "unpartitioned",
            size,
            f"{size_text(size)} in {counted(files[key], 'file')}",
        )
        for key, size in sizes.most_common(_MOST_PARTITIONS)
    ]
    skew = largest[0][1] / max(statistics.median(sizes.values()), 1)
    return (
        f'<div class="charts"><section><h2>File sizes</h2><p>{counted(count, "data file")}: {size_text(total)} in all, '
        f"{size_text(total / count)} on average.{caveat}</p>{_bars(histogram)}</section>"
        f"<section><h2>Partition skew</h2><p>{counted(len(sizes), 'partition')}. "
        f"The largest is {skew:,.1f} times the median.</p>{_bars(largest)}</section></div>"
    )


def _bars(rows: list[tuple[str, int, str]]) -> str:
    most = max(1, *(value for _, value, _ in rows))
    cells = (
        f'<span>{text(label)}</span><div class="bar" style="width:{100 * value / most:.1f}%"></div><span>{note}</span>'
        for label, value, note in rows
    )
    return f'<div class="bars">{"".join(cells)}</div>'
