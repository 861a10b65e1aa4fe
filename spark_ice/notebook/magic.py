"""The `%%sql` cell magic."""

from __future__ import annotations

import argparse
import keyword
from typing import Any, NoReturn

from IPython.core.error import UsageError as CellError

from spark_ice.common.durations import parse_duration
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.lake import Lake
from spark_ice.names import split_statements
from spark_ice.notebook.display import SHOWN_ROWS, Preview


class _MagicParser(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(prog="%%sql", add_help=False, allow_abbrev=False)
        self.add_argument("--into", metavar="NAME")
        self.add_argument("--limit", type=int, default=SHOWN_ROWS, metavar="ROWS")
        self.add_argument("--lake", metavar="NAME")
        self.add_argument("--max-staleness", metavar="AGE")
        self.add_argument("--no-reflections", action="store_true")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. The SQL starts on the cell's second line.\n{self.format_usage().strip()}")


class SqlMagic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell

    def sql(self, line: str, cell: str) -> Preview | None:
        """Run the cell's statements through `lake.sql`, and show the first rows of the last one.

        --into NAME          keep the last statement's DataFrame in this variable, and show nothing
        --limit ROWS         how many rows to show (20)
        --lake NAME          the variable that holds the Lake, if there are several and none is called `lake`
        --max-staleness AGE  accept a reflection that is this far behind, such as 5m
        --no-reflections     read the tables themselves
        """
        try:
            return self._run(_MagicParser().parse_args(line.split()), split_statements(cell))
        except SparkIceError as failure:
            # This fails the cell with the message alone. A traceback through the kit would say nothing about the SQL.
            raise CellError(str(failure)) from None

    def _run(self, options: argparse.Namespace, statements: list[str]) -> Preview | None:
        if not statements:
            raise UsageError("The cell has no statement to run.")
        if options.limit < 1:
            raise UsageError(f"--limit is at least 1, not {options.limit}.")
        if options.into is not None and (not options.into.isidentifier() or keyword.iskeyword(options.into)):
            raise UsageError(f"--into takes the name of a variable, not {options.into!r}.")
        lake = self._lake(options.lake)
        staleness = None if options.max_staleness is None else parse_duration(options.max_staleness)
        for number, statement in enumerate(statements, 1):
            try:
                rows = lake.sql(statement, max_staleness=staleness, reflections=not options.no_reflections)
            except SparkIceError as failure:
                if number > 1:
                    failure.args = (f"Statement {number} failed, after {number - 1} ran. {failure}",)
                raise
        if options.into is not None:
            self._shell.user_ns[options.into] = rows
            return None
        return Preview.of(rows, options.limit) if rows.columns else None

    def _lake(self, wanted: str | None) -> Lake:
        lakes = {name: value for name, value in self._shell.user_ns.items() if isinstance(value, Lake)}
        if (found := lakes.get(wanted or "lake")) is not None:
            return found
        named = sorted(name for name in lakes if not name.startswith("_"))  # IPython keeps outputs in _, _1, ...
        if wanted is None and len({id(lakes[name]) for name in named}) == 1:
            return lakes[named[0]]
        if not named:
            raise UsageError("%%sql needs a lake. Run `lake = spark_ice.connect()` first.")
        raise UsageError(f"Choose a lake with --lake: {', '.join(named)}.")
