from pyspark.sql import functions as F

from spark_ice import pipelines


@pipelines.materialized_view(name="gold.airlines")
@pipelines.expect_or_fail("flew", "miles > 0")
def airlines(spark):
    from_base = (F.col("origin") == F.col("base")).cast("int")
    measures = [F.count("*").alias("flights"), F.sum("distance").alias("miles"), F.sum(from_base).alias("from_base")]
    return spark.table("gold.flight_facts").groupBy("airline").agg(*measures)
