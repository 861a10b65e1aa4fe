"""`spark-ice serve`"""

from __future__ import annotations

import getpass
import logging
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from spark_ice.cli.options import Profile, Warehouse, option
from spark_ice.common.extras import require_extra


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    config: Annotated[Path | None, option("--config", "FILE", "The server's users, TLS and limits.")] = None,
    port: Annotated[int | None, option("--port", "PORT", "For the binary transport; by default 10000.")] = None,
    http_port: Annotated[int | None, option("--http-port", "PORT", "Also serve over HTTP.")] = None,
    address: Annotated[str | None, option("--address", "ADDRESS", "By default loopback. Another needs users.")] = None,
    write: Annotated[bool, typer.Option("--write", help="With no users, let every client write.")] = False,
    hash_password: Annotated[bool, typer.Option("--hash-password", help="Only read a password, and hash it.")] = False,
    profile: Profile = None,
    warehouse: Warehouse = None,
) -> None:
    """Serve BI tools over HiveServer2's protocol, from reflections where they fit. SIGTERM lets queries finish."""
    import spark_ice
    from spark_ice import serving

    if hash_password:
        print(serving.hash_password(getpass.getpass() if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")))
        return
    require_extra("TCLIService.ttypes", "serve")
    given = {"port": port, "http_port": http_port, "address": address, "write": write or None}
    settings = serving.load_settings(config, {key: value for key, value in given.items() if value is not None})
    logging.getLogger("spark_ice").addHandler(logging.StreamHandler())
    stop = threading.Event()
    with spark_ice.connect(profile, warehouse=warehouse) as lake, serving.Server(lake, settings) as server:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        also = "" if server.http_port is None else f", and over HTTP on port {server.http_port}"
        print(f"Serving jdbc:hive2://{settings.address}:{server.port}{also}", flush=True)
        while not stop.wait(5):
            lake.engine.setting("spark.app.id")  # which fails, and so ends the server, once Spark is gone
