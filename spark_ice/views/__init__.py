"""Materialized views: any query, kept current from the changes of the tables that it reads."""

from spark_ice.views.calls import MaterializeOptions, materialize, refresh
from spark_ice.views.run import RefreshRun

__all__ = ["MaterializeOptions", "RefreshRun", "materialize", "refresh"]
