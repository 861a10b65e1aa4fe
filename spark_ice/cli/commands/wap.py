"""`spark-ice wap`"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from spark_ice.cli.options import Json, Profile, Warehouse
from spark_ice.cli.output import print_json, print_table, print_text
from spark_ice.common.results import brief, printable
from spark_ice.errors import AuditFailed, UsageError

if TYPE_CHECKING:
    from spark_ice.table import Table
    from spark_ice.wap import PublishResult, StageInfo

TableName = Annotated[str, typer.Argument(help="The table.")]
StageName = Annotated[str, typer.Argument(help="The stage, as `wap list` names it.")]
AuditFile = Annotated[Path | None, typer.Option("--audits", help="A TOML file with [[audits]] to use instead.")]


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="List, inspect, audit, publish and discard stages.")
    group.command("list")(list_stages)
    for command in (show, diff, audit, publish, discard, adopt, undo):
        group.command()(command)
    app.add_typer(group, name="wap")


def list_stages(table: TableName, profile: Profile = None, warehouse: Warehouse = None, as_json: Json = False) -> None:
    """The table's open stages. Needs no Java."""
    stages = _stages(table, profile, warehouse)
    if as_json:
        print_json(stages)
    elif not stages:
        print(f"{printable(table)} has no open stage.")
    else:
        rows = [(s.name, s.state, s.owner, brief(s.age), s.target, s.rows_added, s.behind) for s in stages]
        print_table(["stage", "state", "owner", "age", "target", "rows added", "behind"], rows)


def show(
    table: TableName, stage: StageName, profile: Profile = None, warehouse: Warehouse = None, as_json: Json = False
) -> None:
    """One stage, with its last audit. Needs no Java."""
    from spark_ice.audits import AuditReport

    stages = {info.name: info for info in _stages(table, profile, warehouse)}
    if stage not in stages:
        raise UsageError(f"{table} has no open stage {stage!r}. Open stages: {', '.join(stages) or 'none'}.")
    info = stages[stage]
    if as_json:
        print_json(info)
        return
    ages = {"age": brief(info.age), "idle": brief(info.idle)}
    print_table(["", ""], [item for item in {**info.to_dict(), **ages}.items() if item[0] != "report"])
    print_text(AuditReport.restore(info.report) if info.report else "  not audited yet")


def diff(
    table: TableName,
    stage: StageName,
    key: Annotated[list[str] | None, typer.Option(help="A key column, to pair updates by.")] = None,
    limit: Annotated[int, typer.Option(min=0, help="How many changed rows to show.")] = 20,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """The rows that publishing the stage would add and remove."""
    import json

    from spark_ice.cli.rows import print_rows

    with _table(table, profile, warehouse, as_json) as found, found.handle.engine.running():
        changes = found.stage(stage).changes(key or ())
        counts = dict(sorted(map(tuple, changes.groupBy("_change_type").count().collect())))
        if as_json:
            rows = changes.limit(limit).selectExpr("to_json(struct(*), map('ignoreNullFields', 'false'))").collect()
            print_json({"counts": counts, "rows": [json.loads(row[0]) for row in rows]})
        else:
            print(", ".join(f"{count:,} {kind}" for kind, count in counts.items()) or "No row changes.")
            print_rows(changes.limit(limit), "table", limit)


def audit(
    table: TableName,
    stage: StageName,
    audits: AuditFile = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Run the stage's audits, and remember the snapshot that passed."""
    checks = _audits(audits)
    with _table(table, profile, warehouse, as_json) as found:
        report = found.stage(stage, audits=checks).audit()
    print_json(report) if as_json else print_text(report)


def publish(
    table: TableName,
    stage: StageName,
    audits: AuditFile = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Publish the stage, auditing it first unless that is done."""
    checks = _audits(audits)
    with _table(table, profile, warehouse, as_json) as found:
        _report(found.stage(stage, audits=checks).publish(), as_json)


def discard(
    table: TableName,
    stage: Annotated[str | None, typer.Argument(help="The stage.")] = None,
    idle: Annotated[str | None, typer.Option(help="Instead: every stage untouched for this long, such as 7d.")] = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Drop a stage, or all abandoned ones."""
    from spark_ice.common.durations import parse_duration

    if (stage is None) == (idle is None):
        raise UsageError("Name a stage, or pass --idle.")
    span = None if idle is None else parse_duration(idle)
    with _table(table, profile, warehouse, as_json) as found:
        if span is None:
            found.stage(str(stage), audits=[]).discard()
        names = [str(stage)] if span is None else [info.name for info in found.discard_stages(idle_for=span)]
    print_json({"discarded": names}) if as_json else print_text(f"Discarded: {', '.join(names) or 'nothing'}.")


def adopt(
    table: TableName,
    branch: Annotated[str, typer.Argument(help="The branch to take new rows from.")],
    target: Annotated[str, typer.Option(help="The branch to publish to.")] = "main",
    key: Annotated[list[str] | None, typer.Option(help="A key column, to match rows by.")] = None,
    since: Annotated[int | None, typer.Option(help="The branch's last snapshot that is not new.")] = None,
    audits: AuditFile = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Audit and publish what a branch gained since it was last adopted."""
    checks = _audits(audits) or []
    with _table(table, profile, warehouse, as_json) as found:
        name = f"adopt {branch} into {target}"
        _report(found.adopt(branch, target=target, keys=key or None, since=since, audits=checks, name=name), as_json)


def undo(
    table: TableName,
    snapshot: Annotated[int | None, typer.Option(help="The publish's snapshot id.")] = None,
    token: Annotated[str | None, typer.Option(help="The publish's token.")] = None,
    target: Annotated[str, typer.Option(help="The branch that it was published to.")] = "main",
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Take back one publish. Later commits stay."""
    if (snapshot is None) == (token is None):
        raise UsageError("Pass --snapshot or --token.")
    with _table(table, profile, warehouse, as_json) as found:
        result = found.undo(str(token) if snapshot is None else snapshot, target=target)
        head = found.handle.load().state.head(target)
    print_json(result) if as_json else print_text(f"Undone. {result.table} is at snapshot {head}.")


def _stages(table: str, profile: str | None, warehouse: Path | None) -> list[StageInfo]:
    from spark_ice.config import load_profile, locate_table
    from spark_ice.iceberg.state import TableState
    from spark_ice.metadata import read_metadata_json
    from spark_ice.wap import record

    found = locate_table(load_profile(profile, warehouse=warehouse), table)
    raw = read_metadata_json(found.metadata_location, found.io_properties)
    return record.list_stages(TableState(raw, found.metadata_location))


def _audits(file: Path | None) -> Any:
    from spark_ice.audits import from_spec
    from spark_ice.config import read_toml

    if file is None:
        return None
    specs = read_toml(file).get("audits")
    if not isinstance(specs, list) or not specs or not all(isinstance(spec, dict) for spec in specs):
        raise UsageError(f"{file} has no audits. Write each under [[audits]], with double brackets.")
    return [from_spec(spec) for spec in specs]


@contextmanager
def _table(name: str, profile: str | None, warehouse: Path | None, as_json: bool) -> Iterator[Table]:
    import spark_ice

    with spark_ice.connect(profile, warehouse=warehouse) as lake:
        try:
            yield lake.table(name)
        except AuditFailed as failed:
            if as_json:
                print_json(failed.report)
            raise


def _report(result: PublishResult, as_json: bool) -> None:
    if as_json:
        print_json(result)
    elif result.published:
        print_text(f"{result.report}\nPublished to {result.target} of {result.table} as snapshot {result.snapshot_id}.")
    else:
        print_text(f"Nothing to publish: {result.target} of {result.table} has it already.")
