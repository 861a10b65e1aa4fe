"""Pipelines: a folder of models, each a materialized view, that runs in the order which their queries imply.

    @pipelines.materialized_view(name="silver.orders")
    @pipelines.expect_or_drop("paid", "total > 0")
    def orders(spark):
        return spark.table("bronze.orders").dropDuplicates(["id"])

A job of the kind `pipeline` runs the folder.
"""

from spark_ice.pipelines.decorators import expect, expect_or_drop, expect_or_fail, materialized_view
from spark_ice.pipelines.results import PipelineFailed, PipelineRun

__all__ = ["PipelineFailed", "PipelineRun", "expect", "expect_or_drop", "expect_or_fail", "materialized_view"]
