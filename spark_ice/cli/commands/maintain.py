"""`spark-ice maintain`"""

from __future__ import annotations

from typing import Annotated, Any

import typer

from spark_ice.cli.options import Json, Profile, Warehouse, option
from spark_ice.cli.output import print_json, print_lines
from spark_ice.common.results import printable
from spark_ice.errors import UsageError

_LISTS = ("only", "skip")


def register(app: typer.Typer) -> None:
    app.command()(maintain)


def maintain(
    target: Annotated[str, typer.Argument(help="A table or a namespace.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show the plan, and change nothing.")] = False,
    show_files: Annotated[bool, typer.Option("--files", help="With --dry-run: name each file.")] = False,
    only: Annotated[list[str] | None, option("--only", "STEP,...", "Run just these steps.")] = None,
    skip: Annotated[list[str] | None, option("--skip", "STEP,...", "Leave out these steps.")] = None,
    checksum: Annotated[bool | None, typer.Option(help="Prove that the rewrites changed no row.")] = None,
    keep_for: Annotated[str | None, option("--keep-for", "AGE", "Keep younger snapshots, such as 7d.")] = None,
    keep_snapshots: Annotated[int | None, option("--keep-snapshots", "N", "And at least so many.")] = None,
    orphan_age: Annotated[str | None, option("--orphan-age", "AGE", "Spare younger files. At least 24h.")] = None,
    strategy: Annotated[str | None, option("--strategy", "NAME", "binpack, sort or zorder.")] = None,
    sort_by: Annotated[list[str] | None, option("--sort-by", "FIELD", "Such as 'ts DESC'. Repeatable.")] = None,
    where: Annotated[str | None, option("--where", "CONDITION", "Compact only files that may match.")] = None,
    others: Annotated[list[str] | None, option("--set", "KEY=VALUE", "Any key of the policy. Repeatable.")] = None,
    save: Annotated[bool, typer.Option("--save", help="Store these options on the table, and run nothing.")] = False,
    profile: Profile = None,
    warehouse: Warehouse = None,
    as_json: Json = False,
) -> None:
    """Compact, expire and clean up, as far as that is worth doing, and give the reason for each step and skip.

    Steps: metadata, stages, compaction, position_deletes, dangling_deletes, manifests, expiry, orphans.
    """
    given = dict(locals())
    import spark_ice
    from spark_ice import maintenance

    if (save and dry_run) or (show_files and not dry_run):
        raise UsageError("--files goes with --dry-run, and --save goes without it.")
    policy = maintenance.Policy(**_options(given, others or []))
    with spark_ice.connect(profile, warehouse=warehouse) as lake:
        tables = maintenance.tables_in(lake.engine, target)
        if save:
            saved = {str(table.name): maintenance.save_policy(table, policy).to_dict() for table in tables}
            lines = [f"{name} has the policy {printable(keys)}" for name, keys in saved.items()]
            return print_json(saved) if as_json else print_lines(lines)
        is_one_table = [table.name for table in tables] == [lake.engine.resolve(target)]
        if is_one_table:
            running = iter([maintenance.maintain(tables[0], policy, dry_run=dry_run)])
        else:
            running = maintenance.maintain_all(tables, policy, dry_run=dry_run)
        results = []
        for result in running:
            results.append(result)
            if not as_json:
                files = [f"    {step.step}: {path}" for step in result.steps for path in step.paths if show_files]
                print_lines([*str(result).split("\n"), *files])
    ok = all(result.ok for result in results)
    if as_json:
        print_json(results[0] if is_one_table else {"ok": ok, "tables": results})
    elif not results:
        print_lines([f"{target} has no table."])
    if not ok:
        raise maintenance.MaintenanceIncomplete(results)
    return None


def _options(flags: dict[str, Any], pairs: list[str]) -> dict[str, Any]:
    from spark_ice.maintenance import Policy

    options = {key: flags[key] for key in Policy.model_fields if flags.get(key) not in (None, [])}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        key = key.strip().replace("-", "_")
        if not equals or key in options:
            raise UsageError(f"--set takes KEY=VALUE, once for each key that has no flag yet; {pair!r} is not that.")
        options[key] = [value] if key in _LISTS else value
    for key in options.keys() & _LISTS:
        options[key] = [step.strip().replace("-", "_") for item in options[key] for step in item.split(",") if step]
    return options
