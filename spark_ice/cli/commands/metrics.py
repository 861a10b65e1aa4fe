"""`spark-ice metrics`"""

from __future__ import annotations

import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from spark_ice.cli.options import Profile, Warehouse, option
from spark_ice.common.extras import require_extra
from spark_ice.errors import SparkIceError, UsageError

_REUSE_SECONDS = 10


def register(app: typer.Typer) -> None:
    app.command()(metrics)


def metrics(
    file: Annotated[Path | None, option("--file", "FILE", "Replace this file, for a text file collector.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Serve on this port until stopped.")] = None,
    address: Annotated[str, typer.Option(help="The address to serve on.")] = "127.0.0.1",
    profile: Profile = None,
    warehouse: Warehouse = None,
) -> None:
    """The lake's lags, last successes, failures and rows as Prometheus metrics. By default it prints them."""
    require_extra("prometheus_client", "prometheus")
    from prometheus_client import generate_latest, start_http_server, write_to_textfile

    from spark_ice.cli.lake_status import read_status
    from spark_ice.config import load_profile
    from spark_ice.monitoring.prometheus import registry

    if file and port is not None:
        raise UsageError("Pass --file or --port, not both.")
    load_profile(profile, warehouse=warehouse)  # a wrong profile ends the command, and is not told as an outage
    made = registry(lambda: read_status(profile, warehouse), _REUSE_SECONDS)
    try:
        if port is None:
            write_to_textfile(str(file), made) if file else print(generate_latest(made).decode(), end="")
            raise typer.Exit(0 if made.get_sample_value("spark_ice_up") else SparkIceError.exit_status)
        server, _ = start_http_server(port, address, made)
    except OSError as error:
        raise UsageError(f"Can't use {file or f'port {port} of {address}'}: {error.strerror}.") from None
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    print(f"Serving on http://{address}:{server.server_port}/metrics", flush=True)
    stop.wait()
    server.shutdown()
