"""The way in: a SparkSession that is known to work with Iceberg, and the tables that it can reach."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from spark_ice import reflections
from spark_ice.audits import Audit
from spark_ice.config import Profile, load_profile
from spark_ice.engine.handle import TableHandle
from spark_ice.engine.session import Engine
from spark_ice.launch.preflight import check_session
from spark_ice.launch.start import start_session
from spark_ice.operations import catalog
from spark_ice.table import Table
from spark_ice.wap.together import StageGroup


def connect(
    profile: str | Profile | None = None,
    *,
    warehouse: str | Path | None = None,
    spark_conf: Mapping[str, str] | None = None,
) -> Lake:
    """Start Spark from a profile of `spark-ice.toml`, or on the embedded lake in the folder `warehouse`.

    With neither: the profile that SPARK_ICE_PROFILE names, else the file's default; with no file, embedded in ./lake.
    """
    return Lake(start_session(load_profile(profile, warehouse=warehouse), spark_conf=spark_conf))


class Lake:
    """Adopts a SparkSession, and changes none of its settings."""

    def __init__(self, spark: SparkSession) -> None:
        check_session(spark)
        self.spark = spark
        self.engine = Engine(spark)
        self.engine.remember_secrets()

    def table(self, name: str) -> Table:
        """A handle by its Spark SQL name, backticks included. The table need not exist yet."""
        return Table(TableHandle(self.engine, self.engine.resolve(name)))

    def create_table(self, name: str, schema: StructType | str | DataFrame, **options: Any) -> Table:
        """Make a table, and its namespace if need be, from a schema, DDL text, or a DataFrame with its rows.

            lake.create_table("shop.orders", "id bigint, ts timestamp", partition_by=["days(ts)"], mode="merge-on-read")

        Options: `partition_by`, `sort_by`, `identifier_fields`, `properties`, `format_version`, `file_format`, `mode`,
        `location`, and `replace` or `if_not_exists`. It is one commit, so a failure leaves no table.
        """
        table = self.table(name)
        table.create(schema, **options)
        return table

    def tables(self, namespace: str | None = None) -> list[Table]:
        return [Table(TableHandle(self.engine, name)) for name in catalog.list_tables(self.engine, namespace)]

    def namespaces(self, parent: str | None = None) -> list[str]:
        """The namespaces of the current catalog, or under the catalog or namespace `parent`."""
        return catalog.list_namespaces(self.engine, parent)

    def create_namespace(self, name: str, properties: Mapping[str, object] | None = None) -> None:
        """Make the namespace if it is missing, and set these properties on it."""
        catalog.ensure_namespace(self.engine, name, properties or {})

    def namespace_properties(self, name: str) -> dict[str, str]:
        return catalog.namespace_properties(self.engine, name)

    def drop_namespace(self, name: str, *, if_exists: bool = False) -> None:
        """Drop an empty namespace."""
        catalog.drop_namespace(self.engine, name, if_exists=if_exists)

    def create_view(self, name: str, query: str, *, replace: bool = False) -> None:
        catalog.create_view(self.engine, name, query, replace=replace)

    def drop_view(self, name: str, *, if_exists: bool = False) -> None:
        catalog.drop_view(self.engine, name, if_exists=if_exists)

    def views(self, namespace: str | None = None) -> list[str]:
        return catalog.list_views(self.engine, namespace)

    def sql(self, query: str, **options: Any) -> DataFrame:
        """As `spark.sql`, but it also takes the reflection statements, and answers aggregates from reflections.

        Answers are exact. Options: `args`, `max_staleness` (accept a reflection that is so far behind) and
        `reflections=False`.
        """
        return reflections.run_sql(self.engine, query, **options)

    def explain(self, query: str | DataFrame, **options: Any) -> reflections.Explanation:
        """Which reflection would answer the query, or why each one would not. Nothing is run."""
        return reflections.explain(self.engine, query, **options)

    def accelerate(self, rows: DataFrame, **options: Any) -> DataFrame:
        """A DataFrame with the same rows and schema that reads reflections where it can."""
        return reflections.accelerate(self.engine, rows, **options)

    def wap(self, tables: Mapping[str, Sequence[Audit]], *, token: str, **options: Any) -> StageGroup:
        """Stage several tables, each with its audits. None publishes unless all pass.

            with lake.wap({"shop.orders": checks, "shop.items": []}, token="2026-01-31") as stages:
                stages["shop.orders"].append(orders)

        On a REST catalog they land in one transaction. Elsewhere they land in turn, and a rerun finishes the rest.
        """
        return StageGroup(self.engine, tables, token, **options)

    def close(self) -> None:
        """Let go of what the DataFrames of `changes` hold. The SparkSession stays: `lake.spark.stop()` ends it."""
        self.engine.resources.close()

    def __enter__(self) -> Lake:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
