"""The ways in for queries: SQL text, a DataFrame, and the explanation of either."""

from __future__ import annotations

import datetime as dt
from collections.abc import Mapping, Sequence
from typing import Any, cast

from pyspark.sql import DataFrame

from spark_ice.common.durations import Age, parse_duration
from spark_ice.common.options import public
from spark_ice.engine.catalyst.analysis import statement
from spark_ice.engine.catalyst.plans import in_session
from spark_ice.engine.failures import translated
from spark_ice.engine.session import Engine
from spark_ice.errors import UsageError
from spark_ice.reflections import ddl, statements
from spark_ice.reflections.results import Explanation
from spark_ice.reflections.rewriter import QueryRewriter

Arguments = Mapping[str, object] | Sequence[object] | None
"""The values of a statement's parameters: by name for `:name`, or in order for `?`."""


@public
def run_sql(
    engine: Engine,
    query: str,
    *,
    args: Arguments = None,
    reflections: bool = True,
    max_staleness: Age | None = None,
) -> DataFrame:
    """Run a statement as `spark.sql` does, with `args` for its parameters; a query's aggregations read reflections.

    Answers are exact. `max_staleness` accepts a reflection's stored rows if it has missed no change older than that,
    and `reflections=False` reads the tables themselves. A query commits nothing. A statement that writes commits
    as it does in Spark, and one about reflections as the matching call of `Reflections` does.
    """
    staleness = _checked(query, max_staleness)
    if (ours := ddl.parse(query)) is not None:
        return statements.run(engine, ours)
    rows = _analyzed(engine, query, args)
    if not reflections:
        return rows
    return QueryRewriter(engine, staleness=staleness, run=True, just_analyzed=True).apply(rows)


@public
def accelerate(engine: Engine, rows: DataFrame, *, max_staleness: Age | None = None) -> DataFrame:
    """A DataFrame with the same rows and schema that reads reflections where it can; else `rows` itself.

    `max_staleness` is as in `run_sql`. It commits nothing.
    """
    staleness = _checked("", max_staleness)
    if not _is_ours(engine, rows):
        return rows
    return QueryRewriter(engine, staleness=staleness, run=True, just_analyzed=False).apply(rows)


@public
def explain(
    engine: Engine, query: str | DataFrame, *, args: Arguments = None, max_staleness: Age | None = None
) -> Explanation:
    """Which reflection would answer the query, or why each one would not. Nothing is run or committed."""
    staleness = _checked("", max_staleness)
    if isinstance(query, str):
        if ddl.parse(query) is not None or not statement(engine, query).is_query:
            return Explanation(None, "Only queries are answered from reflections, and this statement is none.")
        rows = _analyzed(engine, query, args)
    elif _is_ours(engine, query):
        rows = query
    else:
        return Explanation(None, "The DataFrame belongs to another SparkSession, whose settings may differ.")
    rewrite = QueryRewriter(engine, staleness=staleness, run=False, just_analyzed=isinstance(query, str))
    rewrite.apply(rows)
    verdicts = sorted(dict.fromkeys(rewrite.verdicts), key=lambda verdict: not verdict.used)
    lines = [f"{v.reflection} on {v.source} is {'used' if v.used else 'not used'}: {v.reason}." for v in verdicts]
    nothing = f"No reflection is used: {rewrite.failure or 'the tables that the query reads have none'}."
    used = verdicts[0].reflection if verdicts and verdicts[0].used else None
    return Explanation(used, "\n".join(lines) or nothing, tuple(verdicts))


def _analyzed(engine: Engine, query: str, args: Arguments) -> DataFrame:
    with translated():
        return engine.spark.sql(query, cast(Any, args))


def _is_ours(engine: Engine, rows: DataFrame) -> bool:
    if not isinstance(rows, DataFrame):
        raise UsageError(f"Expected a Spark DataFrame, not {type(rows).__name__}.")
    return in_session(engine, rows)


def _checked(query: str, max_staleness: Age | None) -> dt.timedelta | None:
    if not isinstance(query, str):
        raise UsageError(f"A statement is a string, not a {type(query).__name__}. For a DataFrame, use accelerate.")
    span = None if max_staleness is None else parse_duration(max_staleness)
    if span is not None and span < dt.timedelta():
        raise UsageError(f"max_staleness can't be negative: {max_staleness!r}.")
    return span
