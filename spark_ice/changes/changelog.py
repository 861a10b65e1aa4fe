"""Net changes in the form of Iceberg's changelog."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import DataFrame

from spark_ice.changes.changeset import ChangeSet
from spark_ice.changes.netting import SIGN
from spark_ice.engine.failures import raise_sql
from spark_ice.engine.rowsql import row_text
from spark_ice.engine.session import view
from spark_ice.errors import DuplicateKey, UsageError
from spark_ice.names import literal, pick_columns, quote_all

CHANGE_TYPE = "_change_type"


def handed_out(changes: ChangeSet, keys: str | Sequence[str] = ()) -> DataFrame:
    """The changelog for a user, which stays readable after `changes` is closed."""
    rows = changes.engine.adopt(changelog(changes, keys))
    changes.close_when_unused()
    return rows


def changelog(changes: ChangeSet, keys: str | Sequence[str] = ()) -> DataFrame:
    """INSERT and DELETE rows; with keys, a key that has one of each becomes UPDATE_BEFORE and UPDATE_AFTER."""
    name, columns = changes.table.name, changes.table.state.columns
    keys = pick_columns(keys, columns, name)
    if CHANGE_TYPE in columns:
        raise UsageError(f"{name} has a column {CHANGE_TYPE} of its own. Rename it to read the table's changes.")
    rows, views = view("rows"), {"rows": changes.net()}
    plain = f"IF({SIGN} > 0, 'INSERT', 'DELETE')"
    if not keys:
        return changes.engine.sql(f"SELECT {quote_all(columns)}, {plain} AS {CHANGE_TYPE} FROM {rows}", views)
    window = f"OVER (PARTITION BY {quote_all(keys)})"
    counted = f"SELECT *, count_if({SIGN} > 0) {window} AS _ice_came, count_if({SIGN} < 0) {window} AS _ice_went"
    message = (literal(f"Changes of {name} can't be paired, as several rows have the key "), row_text(keys))
    paired = f"IF(_ice_came = _ice_went, IF({SIGN} > 0, 'UPDATE_AFTER', 'UPDATE_BEFORE'), {plain})"
    repeated = raise_sql(DuplicateKey, *message, table=literal(str(name)), key=row_text(keys))
    result = changes.engine.sql(
        f"SELECT {quote_all(columns)}, {paired} AS {CHANGE_TYPE} FROM ({counted} FROM {rows})"
        f" WHERE IF(_ice_came > 1 OR _ice_went > 1, {repeated}, true)",
        views,
    )
    if changes.files:  # fail now and with the kit's error, not in the caller's next action with Spark's
        changes.engine.rows(f"SELECT count(*) FROM {view('rows')}", {"rows": result})
    return result
