"""`spark-ice tree`."""

from __future__ import annotations

from typing import Annotated

import typer

from spark_ice.cli.options import Json, Profile, Warehouse
from spark_ice.cli.verifier.options import Depth, Html, Remap, Snapshot
from spark_ice.errors import UsageError


def register(app: typer.Typer) -> None:
    app.command("tree")(tree)


def tree(
    target: Annotated[str, typer.Argument(help="A table's name, its folder or one metadata file.")],
    snapshot: Snapshot = None,
    added: Annotated[
        bool, typer.Option("--added", help="Only what that snapshot, or main's head, added and removed.")
    ] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", min=1, help="The most children under a node: 5, or 20 on the page.")
    ] = None,
    html: Html = None,
    depth: Annotated[Depth, typer.Option("--depth", help="How deep to check for the page's findings.")] = Depth.files,
    remap: Remap = None,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Show a table's metadata file, snapshots, manifests and files, with decoded partitions and bounds."""
    from spark_ice import verify
    from spark_ice.cli.output import print_json
    from spark_ice.cli.verifier import run
    from spark_ice.cli.verifier.output import print_tree
    from spark_ice.cli.verifier.targets import TableFinder

    found = TableFinder(profile, warehouse, remap).find(target)
    if isinstance(found, list):
        raise UsageError(
            f"{target} is a namespace. Name one of its tables: {', '.join(map(str, found[:10])) or 'it has none'}."
        )
    if html:
        report = run.verify_target(found, {"depth": depth.value, "snapshot": snapshot})
        run.save_page(html, found, report, snapshot=snapshot, added=added, limit=limit or run.PAGE_LIMIT)
        if not as_json:
            return
    outline = verify.tree(found.location, **found.access, snapshot=snapshot, added=added, limit=limit or 5)
    if as_json:
        print_json(outline)
    else:
        print_tree(outline.root)
