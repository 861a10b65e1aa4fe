"""Runs under spark-submit, with the jars from --jars and none on the system classpath."""

from observe import note
from pyspark.sql import SparkSession

from spark_ice.config import GlueCatalog, Profile
from spark_ice.config.profile import EXTENSIONS
from spark_ice.launch.preflight import check_session
from spark_ice.launch.start import start_session

lake = Profile.embedded("../lake")
note("lacking jars", lambda: start_session(Profile(catalogs={"g": GlueCatalog(warehouse="s3://b/w")})))
spark = start_session(lake.model_copy(update={"master": "local[2]"}))
note("first statement", lambda: spark.sql("CREATE TABLE n.t AS SELECT 1 AS x") and spark.table("n.t").count())
note("settings", lambda: [spark.sparkContext.master, spark.conf.get("spark.sql.shuffle.partitions")])
spark.stop()

spark = SparkSession.builder.config("spark.sql.extensions", "com.example.Missing").getOrCreate()
note("no extensions", lambda: check_session(spark))
note("connect without extensions", lambda: start_session(lake))
spark.stop()

spark = SparkSession.builder.config(map=lake.spark_settings()).config("spark.sql.extensions", EXTENSIONS).getOrCreate()
before = spark.sql("SET").collect()
note("adopt", lambda: [check_session(spark), spark.sql("SET").collect() == before])
note("same name", lambda: start_session(Profile.embedded("../other")))
