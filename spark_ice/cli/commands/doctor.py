"""`spark-ice doctor`: checks the set-up, and says what to fix."""

from __future__ import annotations

import typer

from spark_ice.cli import options


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(profile: options.Profile = None, warehouse: options.Warehouse = None, as_json: options.Json = False) -> None:
    """Check Java, PySpark, the jars, each catalog and a write to its storage."""
    from spark_ice.cli.output import print_json
    from spark_ice.common.results import printable
    from spark_ice.launch.doctor import Diagnosis, run_checks

    checks = []
    for check in run_checks(profile, warehouse=warehouse):
        checks.append(check)
        if not as_json:
            message = ("\n" + " " * 9).join(map(printable, check.message.splitlines()))
            print(f"{check.status:<8} {printable(check.name)}: {message}", flush=True)
    diagnosis = Diagnosis.of(checks)
    if as_json:
        print_json(diagnosis)
    raise typer.Exit(0 if diagnosis.ok else 1)
