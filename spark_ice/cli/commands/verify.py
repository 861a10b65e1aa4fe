"""`spark-ice verify`."""

from __future__ import annotations

from typing import Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse
from spark_ice.cli.verifier.options import Depth, HowDeep, Html, Remap, Snapshot, Workers
from spark_ice.errors import UsageError


def register(app: typer.Typer) -> None:
    app.command("verify")(verify)


def verify(
    target: Annotated[str, typer.Argument(help="A table's name, a namespace, a table's folder or a metadata file.")],
    depth: HowDeep = Depth.files,
    remap: Remap = None,
    snapshot: Snapshot = None,
    all_snapshots: Annotated[
        bool, typer.Option("--all-snapshots", help="Every retained snapshot, not only the refs' heads.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail if suspect or not fully checked.")] = False,
    workers: Workers = None,
    html: Html = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Check an Iceberg table, and say what is wrong and how to go back. Needs no Java, and never writes to it."""
    from spark_ice.cli.output import print_json
    from spark_ice.cli.verifier import run
    from spark_ice.cli.verifier.output import print_report
    from spark_ice.cli.verifier.targets import TableFinder

    options = {"depth": depth.value, "snapshot": snapshot, "all_snapshots": all_snapshots, "workers": workers}
    targets = TableFinder(profile, warehouse, remap)
    found = targets.find(target)
    if isinstance(found, list):
        if html or snapshot:
            raise UsageError(f"{target} is a namespace, but --html and --snapshot are for one table. Name a table.")
        raise typer.Exit(run.verify_namespace(found, targets, options, as_json, strict))
    report = run.verify_target(found, options)
    if as_json:
        print_json(report)
    else:
        print_report(report)
    if html:
        run.save_page(html, found, report, snapshot=snapshot, limit=run.PAGE_LIMIT)
    raise typer.Exit(0 if run.passes(report, strict) else 1)
