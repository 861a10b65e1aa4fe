"""Has Spark analyze a model on an overlay, where a model that is not ready can't be read.

That is how the order comes from the queries, also for a read within a logical view, an audit or a `collect()`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pyspark.sql import DataFrame

from spark_ice.audits.auditor import prepare
from spark_ice.audits.batch import Scope
from spark_ice.engine.catalyst.analysis import statement
from spark_ice.engine.overlay import Overlay
from spark_ice.errors import SparkIceError, UsageError
from spark_ice.iceberg.terms import partition_term, sort_term
from spark_ice.names import pick_columns
from spark_ice.pipelines.functions import Functions
from spark_ice.pipelines.model import Model
from spark_ice.pipelines.scheduling import Waiting
from spark_ice.views.keeping import like_stored


class Analyst:
    """Its calls raise `Waiting` for a table that is barred."""

    def __init__(self, overlay: Overlay, namespace: Sequence[str]) -> None:
        self._overlay, self._engine = overlay, overlay.engine
        self.functions = Functions(overlay, namespace)

    def rows(self, model: Model) -> DataFrame:
        with self._waiting():
            if not isinstance(model.query, str):
                return self.functions.call(model.query).rows()
            if not statement(self._engine, model.query).is_query:
                raise UsageError("A model is made from a query, and this is another statement.")
            return self._engine.stored_sql(model.query)

    def check_options(self, model: Model, rows: DataFrame) -> None:
        """Refuses an audit or a layout that does not fit the rows."""
        for option, term in (("partition_by", partition_term), ("sort_by", sort_term)):
            given = model.options.get(option, ())
            for text in [given] if isinstance(given, str) else given:  # type: ignore[attr-defined]
                if (column := term(text, rows.columns).column) not in rows.columns:
                    pick_columns(column.partition(".")[0], rows.columns, f"The model's {option} is wrong: it")
        scope = Scope(self._engine, like_stored(self._engine, rows), model.name) if model.audits else None
        for audit in model.audits:
            assert scope is not None
            try:
                with self._waiting():
                    prepare(scope, [audit])
            except Waiting as waiting:
                if waiting.name != model.name:  # an audit may compare the new rows with the table's
                    raise

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            yield
        except SparkIceError as failure:
            if name := self._overlay.barred_in(failure):
                raise Waiting(name) from None
            raise
