"""What `%load_ext spark_ice` gives a notebook: the `%%sql` magic, and tables for DataFrames and results."""

from __future__ import annotations

from typing import Any

from pyspark.sql import DataFrame

from spark_ice.common.results import Result
from spark_ice.notebook.display import frame_html, list_html, result_html
from spark_ice.notebook.magic import SqlMagic


def load(shell: Any) -> None:
    """Register the magic and the displays with an IPython shell. It commits nothing."""
    shell.register_magic_function(SqlMagic(shell).sql, magic_kind="cell", magic_name="sql")
    formatter = shell.display_formatter.formatters["text/html"]
    formatter.for_type(DataFrame, frame_html)
    formatter.for_type(Result, result_html)
    formatter.for_type(list, list_html)
