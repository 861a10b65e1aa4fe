"""Turns the JVM's exceptions into the kit's errors."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.errors import PySparkException

from spark_ice import errors
from spark_ice.common.stopped import jvm_is_gone, lost_the_jvm
from spark_ice.engine.interrupts import held_back
from spark_ice.launch.setup_errors import explain_failure, redact
from spark_ice.names import literal

_RAISED = re.compile(r"<spark-ice (\w+)>(.*?)</spark-ice>", re.DOTALL)
# Iceberg has one ValidationException for lost races and for bad arguments; a REST server wraps it again.
_LOST_RACE = re.compile(
    r"conflicting|Cannot commit|concurrently added|Missing required files|Cannot determine history"
    r"|older than last sequence number|first-row-id is behind|Runtime file filtering is not possible"
)
_NO_ANSWER = re.compile(r"^An error occurred while calling \S+$")
_STOPPED = re.compile(r"on a stopped SparkContext|SparkContext (?:has been|was) shut ?down")
_NULL = re.compile(r"NULL value appeared in non-nullable field:\s*(.*?)\s*If the schema is inferred", re.I | re.S)
_OVERFLOW = re.compile(r"\[CAST_OVERFLOW_IN_TABLE_INSERT\].*?column (?:or variable )?`(.*?)` due to", re.S)
_NOT_FOUND = re.compile(r"NoSuchTableException|NoSuchIcebergTableException|TABLE_OR_VIEW_NOT_FOUND")


def raise_sql(error: type[errors.SparkIceError], *message: str, **facts: str) -> str:
    """A SQL expression that fails its query with one of the kit's errors. Each part of the message is SQL.

    `facts` are SQL too, and become the error's attributes.
    """
    parts = ", ".join(f"coalesce(CAST({part} AS STRING), 'null')" for part in message)
    for name, value in facts.items():
        parts += f", '<fact {name}>', coalesce(CAST({value} AS STRING), 'null')"
    return f"raise_error(concat({literal(f'<spark-ice {error.__name__}>')}, {parts}, '</spark-ice>'))"


@contextmanager
def translated() -> Iterator[None]:
    """Wrap every call that reaches Spark or Iceberg in this."""
    try:
        with held_back():
            yield
    except (Py4JJavaError, PySparkException) as failure:
        chain = _causes(failure)
        text = "\n".join(f"{name}: {message}" for name, message in chain)
        # A cause that holds a secret is left out, since a traceback would print it.
        raise _translate(chain, text) from (failure if redact(text) == text else None)
    except Py4JError as failure:
        if lost_the_jvm(failure) or _NO_ANSWER.search(str(failure)):
            raise jvm_is_gone() from failure
        raise errors.QueryError(f"This Spark or Iceberg does not take a call that the kit made: {failure}") from failure
    except ConnectionError as failure:
        if lost_the_jvm(failure):
            raise jvm_is_gone() from failure
        raise


def _causes(failure: Exception) -> list[tuple[str, str]]:
    cause: Any = getattr(failure, "java_exception", None) or getattr(failure, "_origin", None)
    chain: list[tuple[str, str]] = []
    while cause is not None and len(chain) < 12:
        chain.append((cause.getClass().getName(), cause.getMessage() or ""))
        cause = cause.getCause()
    return chain or [(type(failure).__name__, str(failure))]


def _translate(chain: list[tuple[str, str]], text: str) -> errors.SparkIceError:
    first_name, first_message = chain[0]
    is_analysis = bool(re.search(r"Analysis|Parse|catalyst\.analysis", first_name))
    if not is_analysis and (raised := _RAISED.search(chain[-1][1])):
        kind: type[errors.SparkIceError] = getattr(errors, raised[1], errors.DataError)
        message, *facts = re.split(r"<fact (table|key|column|path)>", raised[2])
        error = kind(message)
        vars(error).update(zip(facts[::2], facts[1::2], strict=False))
        return error
    if not is_analysis and (unfit := _unfit_value(text)):
        return unfit
    if _STOPPED.search(first_message):
        return errors.SparkStopped("The SparkSession was stopped. Connect again, and take new handles from that lake.")
    for name, message in chain:
        if name.endswith("CommitStateUnknownException"):
            return errors.CommitStateUnknown(f"The commit may or may not have landed: {_brief(message)}")
        lost = name.startswith("org.apache.iceberg.exceptions") and _LOST_RACE.search(message)
        if lost or name.endswith("CommitFailedException"):
            return errors.CommitConflict(f"Another writer committed first, so this commit failed: {_brief(message)}")
    if explained := explain_failure(text):
        return explained
    if _NOT_FOUND.search(f"{first_name} {first_message[:200]}"):
        return errors.TableNotFound(_brief(first_message))
    if re.search("TableAlreadyExists|ViewAlreadyExists|[Tt]able already exists|Table was created concurrently", text):
        return errors.TableExists(_brief(first_message))
    if is_analysis or first_name.endswith(("IllegalArgumentException", "ValidationException")):
        return errors.UsageError(_brief(first_message))
    name, message = chain[-1]
    outer = "" if len(chain) == 1 or message in first_message else f" (while: {_brief(first_message)})"
    return errors.QueryError(f"{name.rsplit('.', 1)[-1]}: {_brief(message)}{outer}")


def _unfit_value(text: str) -> errors.DataError | None:
    """Spark names a nested field with one part on each line."""
    if found := _NULL.search(text):
        column = ".".join(found[1].splitlines())
        message = f"The column {column!r} is required, and a row has a null in it. Nothing was written."
        return errors.DataError(f"{message} Fix or drop such rows, or make the column optional.", column=column)
    if found := _OVERFLOW.search(text):
        column = found[1].replace("`.`", ".")
        message = f"A row's value is too large for the column {column!r}. Nothing was written."
        return errors.DataError(f"{message} Widen the column, or fix such rows.", column=column)
    return None


def _brief(message: str) -> str:
    """A JVM message without the query plan or stack trace that follows it."""
    return redact(re.split(r";\n|\n\s+at |\n== DataFrame|\nDriver stacktrace", message)[0]).strip()[:1500]
