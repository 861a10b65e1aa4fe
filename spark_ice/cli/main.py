"""The entry point: finds the commands, and turns errors into exit statuses."""

from __future__ import annotations

import codecs
import importlib
import io
import os
import pkgutil
import sys

import typer

from spark_ice.cli import commands
from spark_ice.errors import SparkIceError


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def root() -> None:
        """Apache Iceberg on PySpark, safe to run in production.

        Exit status: 0 fine, 1 a check failed, 2 usage or configuration, 3 a failure at run time.
        Set SPARK_ICE_DEBUG=1 to see tracebacks.
        """

    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").register(app)
    return app


def _widen_ascii_output() -> None:
    """An ASCII locale says nothing about other letters, and an escaped one would be another name or password."""
    if isinstance(sys.stdout, io.TextIOWrapper) and codecs.lookup(sys.stdout.encoding).name == "ascii":
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")


def main(argv: list[str] | None = None) -> None:
    _widen_ascii_output()
    try:
        build_app()(args=argv, prog_name="spark-ice")
    except Exception as error:
        if os.environ.get("SPARK_ICE_DEBUG"):
            raise
        if isinstance(error, SparkIceError):
            print(f"error: {error}", file=sys.stderr)
            sys.exit(error.exit_status)
        print(f"error: {type(error).__name__}: {error}\nSet SPARK_ICE_DEBUG=1 for the traceback.", file=sys.stderr)
        sys.exit(SparkIceError.exit_status)
