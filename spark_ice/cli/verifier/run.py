"""What `verify` and `tree` do once their targets are known."""

from __future__ import annotations

import contextlib
from collections import Counter
from pathlib import Path
from typing import Any

from spark_ice.cli.output import print_json
from spark_ice.cli.verifier.output import print_report, progress_bar, write_page
from spark_ice.cli.verifier.targets import TableAddress, TableFinder
from spark_ice.common.results import printable
from spark_ice.errors import DataError, SparkIceError
from spark_ice.names import TableName
from spark_ice.verify import Report, tree, verify

PAGE_LIMIT = 20


def verify_target(target: TableAddress, options: dict[str, Any]) -> Report:
    with progress_bar() as progress:
        return verify(
            target.location, name=target.name, refresh=target.refresh, progress=progress, **target.access, **options
        )


def save_page(file: Path, target: TableAddress, report: Report, **view: Any) -> None:
    outline = None
    with contextlib.suppress(DataError):  # a metadata file beyond reading still has findings to show
        outline = tree(report.metadata_location, **target.access, **view)
    write_page(file, target, report, outline)


def passes(report: Report, strict: bool) -> bool:
    return report.verdict == "sound" if strict else report.ok


def verify_namespace(
    names: list[TableName], targets: TableFinder, options: dict[str, Any], as_json: bool, strict: bool
) -> int:
    """Verifies each table, even after one that can't be reached, and gives the exit status."""
    reports, failures = [], []
    for name in names:
        try:
            reports.append(verify_target(targets.table(name.sql), options))
        except SparkIceError as error:
            failures.append({"table": str(name), "what": "table", "path": str(name), "reason": str(error)})
            if not as_json:
                print(printable(f"not checked {name}: {error}"))
        else:
            if not as_json:
                print_report(reports[-1])
    broken = sum(not report.ok for report in reports)
    if as_json:
        findings = [{"table": report.table, **item.to_dict()} for report in reports for item in report.findings]
        gaps = [{"table": report.table, **item.to_dict()} for report in reports for item in report.not_checked]
        rows = None if failures or any(r.rows is None for r in reports) else sum(r.rows or 0 for r in reports)
        print_json(
            {"ok": not broken, "rows": rows, "findings": findings, "not_checked": gaps + failures, "tables": reports}
        )
    else:
        verdicts = Counter(report.verdict for report in reports)
        partial, suspect = len(failures) + verdicts["not fully checked"], verdicts["suspect"]
        tally = f"{verdicts['sound']} sound, {broken} broken, {partial} not fully checked"
        print(f"\nTables: {tally}" + f", {suspect} suspect" * bool(suspect))
    return 1 if not all(passes(report, strict) for report in reports) else 3 if failures else 0
