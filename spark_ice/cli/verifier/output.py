"""Reports, trees and progress in a terminal, and the HTML page on disk."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

from spark_ice.cli.output import write_html
from spark_ice.cli.verifier.targets import TableAddress
from spark_ice.common.results import printable
from spark_ice.verify import Node, Report, Tree
from spark_ice.verify.render.fragments import affected, summary
from spark_ice.verify.scan.subject import Progress

_MOST_OF_A_KIND = 10
_COLOURS = {"error": "red", "broken": "red", "problem": "red", "warning": "yellow", "sound": "green", "info": "blue"}


def _say(line: str = "", mark: str = "", colour: str | None = None, lead: str = "") -> None:
    """Prints `mark` in colour and then `line`. Only `line` may come from a table."""
    import typer

    encoding = sys.stdout.encoding or "utf-8"
    coloured = typer.style(mark, fg=colour or _COLOURS.get(mark, "cyan"), bold=True) + " " if mark else ""
    typer.echo((lead + coloured + printable(line)).rstrip().encode(encoding, "replace").decode(encoding))


def print_report(report: Report) -> None:
    for (severity, rule), group in itertools.groupby(report.findings, key=lambda item: (item.severity, item.rule)):
        findings = list(group)
        shown = findings[:_MOST_OF_A_KIND]
        for finding, following in zip(shown, [*shown[1:], None], strict=True):
            _say(f"{rule}  {finding.message}", severity)
            _say(f"  file     {finding.path}")
            if reach := affected(finding):
                _say(f"  affects  {reach}")
            if following is None or following.action != finding.action:
                _say(f"  to do    {finding.action}")
        if len(findings) > len(shown):
            _say(f"  … {len(findings) - len(shown):,} more of {rule}; --json lists them")
        _say()
    for gap in report.not_checked[:_MOST_OF_A_KIND]:
        _say(f"{gap.what}: {gap.reason}", "not checked", "yellow")
        _say(f"  file     {gap.path}")
    if left := len(report.not_checked[_MOST_OF_A_KIND:]):
        _say(f"  … {left:,} more were not checked; --json lists them")
    if report.not_checked:
        _say()
    _print_recovery(report)
    _say(f"{report.table}: {summary(report)}", report.verdict, _COLOURS.get(report.verdict, "yellow"))


def _print_recovery(report: Report) -> None:
    for way in report.recovery:
        if way.call is None:
            _say(way.gives_up)
        else:
            state = (
                f"metadata file is {way.metadata_location}"
                if way.metadata_location
                else f"snapshot of {way.ref} is {way.snapshot_id}"
            )
            _say(f"The newest intact {state}. To go back to it, run in Spark SQL:")
            _say(f"  {way.call}")
            _say(f"This gives up {way.gives_up}")
        _say()


def print_tree(node: Node, lead: str = "", indent: str = "") -> None:
    _say("  ".join(filter(None, [node.name, " · ".join(filter(None, node.facts))])), node.kind, lead=lead)
    for place, child in enumerate(node.children, 1):
        last = place == len(node.children) and not node.omitted
        print_tree(child, indent + ("└─ " if last else "├─ "), indent + ("   " if last else "│  "))
    if node.omitted:
        _say(f"… {node.omitted:,} more", lead=indent + "└─ ")


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """A bar on standard error, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.TextColumn("{task.description}"), progress.BarColumn(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("metadata", total=None)

        def update(stage: str, done: int, total: int) -> None:
            if total < 1000 or done % 100 == 1 or done == total:
                bar.update(task, description=stage, completed=done, total=total)

        yield update


def write_page(file: Path, target: TableAddress, report: Report, outline: Tree | None) -> None:
    from spark_ice.verify.render.page import page

    write_html(file, page(report, outline, **target.access))
